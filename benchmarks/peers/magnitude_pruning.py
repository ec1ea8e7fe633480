"""PyTorch's own global magnitude pruning, with no retraining."""

from torch import nn
from torch.nn.utils import prune


def prune_by_magnitude(model: nn.Module, sparsity: float) -> None:
    layers = [layer for layer in model.modules() if isinstance(layer, nn.Conv2d | nn.Linear)]
    weights = [(layer, "weight") for layer in layers]
    prune.global_unstructured(weights, prune.L1Unstructured, amount=sparsity)
