"""MLPNet's test accuracy on MNIST at high sparsity, beside global magnitude pruning.

The default is 98% sparsity, and `--full` adds 90% and 95%. Times are CPU times on one thread.
"""

from functools import partial

import numpy as np
import torch
from harness import IS_FULL_RUN, get_data_path, measure_call, print_table
from images import load_mnist
from peers.magnitude_pruning import prune_by_magnitude
from torch import nn

import secateur.torch

BATCH = 128
SPARSITIES = (0.9, 0.95, 0.98) if IS_FULL_RUN else (0.98,)


def load_mlpnet() -> nn.Module:
    weights = np.load(get_data_path("mlpnet.npz"))
    layers = []
    for name in "fc1", "fc2", "fc3":
        layer = nn.Linear(*weights[name].shape[::-1], bias=False)
        layer.weight.data = torch.tensor(weights[name], dtype=torch.float32)
        layers += [layer, nn.ReLU()]
    return nn.Sequential(*layers[:-1])


def load_standardized_mnist(part: str) -> tuple[torch.Tensor, torch.Tensor]:
    images, labels = map(torch.tensor, load_mnist(part))
    return (images - 0.1307) / 0.3081, labels


def measure_accuracy():
    images, labels = load_standardized_mnist("train")
    test_images, test_labels = load_standardized_mnist("test")
    unlabelled = images[:5000].split(BATCH)
    labelled = list(zip(images.split(BATCH), labels.split(BATCH), strict=True))
    prune = secateur.torch.prune
    methods = {
        "Global magnitude": prune_by_magnitude,
        "Secateur, 5,000 images": partial(prune, batches=unlabelled),
        "Secateur, 60,000 labels": partial(prune, batches=labelled, loss=nn.CrossEntropyLoss()),
    }
    for name, method in methods.items():
        cells = []
        for sparsity in SPARSITIES:
            model = load_mlpnet()
            seconds = measure_call(partial(method, model, sparsity=sparsity)).cpu_seconds
            cells.append(f"{(model(test_images).argmax(1) == test_labels).float().mean():.2%}")
        yield name, *cells, f"{seconds:.1f} s"


if __name__ == "__main__":
    torch.set_num_threads(1)
    header = ["Method", *(f"{sparsity:.0%}" for sparsity in SPARSITIES), "Time at 98%"]
    print_table("MLPNet: test accuracy", header, measure_accuracy())
