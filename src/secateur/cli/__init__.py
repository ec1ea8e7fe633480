"""The `secateur` command line."""
