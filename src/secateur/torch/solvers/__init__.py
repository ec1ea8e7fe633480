"""Layer-wise pruning solvers, on tensors."""
