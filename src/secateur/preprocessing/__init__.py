"""Column types, feature encoding, targets and cross-validation splits."""
