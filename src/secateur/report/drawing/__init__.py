"""A declarative chart, and its two renderers: inline SVG for pages, matplotlib for `figures`.

Pages do not use matplotlib, because importing it and laying out its axes takes longer than fitting
a small table, and because a page must reflow its charts to the width of the screen.
"""
