"""Loading, measuring and saving Hugging Face models."""
