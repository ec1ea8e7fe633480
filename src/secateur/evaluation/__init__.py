"""Nested cross-validation, baselines, metrics and leakage checks."""
