"""How often a ResNet-18 pruned to 70% gives the dense model's top class, on unseen photographs.

IMAGENET_SAMPLES names a clone of github.com/EliSchwartz/imagenet-sample-images. Times are CPU
times on one thread.
"""

import copy
from functools import partial
from pathlib import Path

import numpy as np
import timm
import torch
from harness import list_photographs, measure_call, print_table
from images import load_resnet18
from peers.magnitude_pruning import prune_by_magnitude
from PIL import Image
from torch import nn

import secateur.torch

CALIBRATION_SIZE, TEST_SIZE, BATCH = 128, 500, 16


def load_photographs(files: list[Path], model: nn.Module) -> list[tuple[torch.Tensor, ...]]:
    """Return batches to calibrate on, and batches of other photographs."""
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    order = np.random.default_rng(0).permutation(len(files))[: CALIBRATION_SIZE + TEST_SIZE]
    images = torch.stack([transform(Image.open(files[index]).convert("RGB")) for index in order])
    return [part.split(BATCH) for part in images.split([CALIBRATION_SIZE, TEST_SIZE])]


@torch.no_grad()
def predict_classes(model: nn.Module, batches: tuple[torch.Tensor, ...]) -> torch.Tensor:
    return torch.cat([model(batch).argmax(1) for batch in batches])


def measure_agreement(files: list[Path]):
    dense = load_resnet18()
    calibration, test_batches = load_photographs(files, dense)
    expected = predict_classes(dense, test_batches)
    methods = {
        "Global magnitude": prune_by_magnitude,
        "Secateur": partial(secateur.torch.prune, batches=calibration),
    }
    for name, method in methods.items():
        model = copy.deepcopy(dense)
        seconds = measure_call(partial(method, model, sparsity=0.7)).cpu_seconds
        same = int((predict_classes(model, test_batches) == expected).sum())
        yield name, f"{same / TEST_SIZE:.1%}", TEST_SIZE - same, f"{seconds:.0f} s"


if __name__ == "__main__":
    torch.set_num_threads(1)
    header = ["Method", "Same top class", "Disagreements", "Time"]
    print_table("ResNet-18 at 70%", header, measure_agreement(list_photographs()))
