"""ResNet pruned by Torch-Pruning, and then distilled without labels for a given CPU time."""

import copy
import time
from collections.abc import Sequence

import torch
import torch_pruning
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from secateur.torch.calibration.augmentation import Augmenter
from secateur.torch.calibration.batches import read_batches

PRUNING_STEPS = 100
LEARNING_RATE = 1e-3
WARMUP_FRACTION = 0.05


def count_flops(model: nn.Module, image: Tensor) -> int:
    with FlopCounterMode(display=False) as counter:
        model(image)
    return counter.get_total_flops()


def prune_resnet(dense: nn.Module, image: Tensor, flops_reduction: float) -> nn.Module:
    """Remove the blocks' inner channels by group magnitude, so the final features still match."""
    model = copy.deepcopy(dense)
    ignored = [
        module
        for name, module in model.named_modules()
        if isinstance(module, nn.Conv2d | nn.Linear) and not name.endswith(".conv1")
    ]
    importance = torch_pruning.importance.GroupMagnitudeImportance(p=2)
    pruner = torch_pruning.pruner.BasePruner(
        model,
        image,
        importance,
        pruning_ratio=0.99,
        iterative_steps=PRUNING_STEPS,
        ignored_layers=ignored,
        round_to=8,
    )
    max_flops = (1 - flops_reduction) * count_flops(dense, image)
    while count_flops(model, image) > max_flops:
        pruner.step()
    return model


def distill_resnet(
    model: nn.Module, dense: nn.Module, images: Sequence[Tensor], cpu_seconds: float
) -> None:
    """Match the final feature map on Secateur's augmentation, with Adam and BatchNorm updates."""
    batches = read_batches(images, has_labels=False)
    augmenter = Augmenter(dense, batches)
    optimizer = torch.optim.Adam(model.train().parameters())
    start, step = time.process_time(), 0
    while (elapsed := (time.process_time() - start) / cpu_seconds) < 1:
        (inputs,) = augmenter.augment_batch(batches[step % len(batches)]).args
        with torch.no_grad():
            expected = dense.forward_features(inputs)
        optimizer.zero_grad()
        nn.functional.mse_loss(model.forward_features(inputs), expected).backward()
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * min(
            elapsed / WARMUP_FRACTION, 1 - elapsed
        )
        optimizer.step()
        step += 1
    model.eval()
