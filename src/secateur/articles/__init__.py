"""The experiments of the two articles that Secateur grew from."""
