"""Table layout detection, and parsing of cell text."""
