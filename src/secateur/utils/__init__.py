"""General utilities, one job per module."""
