"""Model files, and exports to ONNX, C and SQL."""
