"""Inspection and modification of a PyTorch module."""
