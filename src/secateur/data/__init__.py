"""Reading table, array and image files, and writing tables."""
