"""Post-training pruning of PyTorch models: unstructured, N:M and structured."""

from secateur.torch.huggingface.pretrained import load_pretrained
from secateur.torch.masks import apply_masks, recover_masks
from secateur.torch.model.restoring import restore
from secateur.torch.pruning import prune
from secateur.torch.shrink_summary import ShrinkSummary
from secateur.torch.shrinking import shrink
from secateur.torch.summary import PruneSummary

__all__ = [
    "PruneSummary",
    "ShrinkSummary",
    "apply_masks",
    "load_pretrained",
    "prune",
    "recover_masks",
    "restore",
    "shrink",
]
