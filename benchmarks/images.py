"""The image data sets that several benchmarks share, as rows from 0 to 1, and ResNet-18."""

from functools import cache

import numpy as np
from harness import get_data_path
lazy import timm
lazy from torch import nn

from secateur.data.formats.images import read_images
lazy from secateur.torch.huggingface.repository import resolve_model_directory


@cache
def load_mnist(part: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the images and labels of `part`, which is "train" or "test"."""
    with np.load(get_data_path("mnist.npz")) as file:
        return file[f"x_{part}"].reshape(-1, 784) / np.float32(255), file[f"y_{part}"].astype(int)


def load_letters() -> np.ndarray:
    images = read_images(get_data_path("letters"), lambda _: None)
    return images.reshape(len(images), -1)


def load_resnet18() -> nn.Module:
    """Download through Secateur, which caps a hub timeout that would overflow."""
    directory = resolve_model_directory("timm/resnet18.a1_in1k")
    return timm.create_model(f"local-dir:{directory}", pretrained=True).eval()
