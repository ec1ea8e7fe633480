"""Functions that turn a model or its predictions into a `Chart`, independent of the renderer."""
