"""The sections of the model and evaluation pages. Each function returns a list of blocks."""
