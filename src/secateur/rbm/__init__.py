"""Restricted Boltzmann machines with exact zeros."""
