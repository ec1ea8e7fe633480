"""Network representations, losses, optimizers and OBS updates, on arrays."""
