"""Pruned multilayer perceptron estimators for tables."""
