"""Figures, and the HTML page that contains them."""
