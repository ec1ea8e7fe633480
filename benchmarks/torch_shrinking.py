"""Accuracy and latency of ResNet-18 and DistilBERT, shrunk to a FLOPs budget without labels.

Arguments select among resnet, distilbert and resnet_peer. The last fine-tunes Torch-Pruning's
result for as long as `shrink` takes, and runs only by name or with --full.
"""

import copy
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import timm
import torch
import transformers
from harness import get_data_path, list_photographs, measure_call, print_table, select_names
from images import load_resnet18
from peers.torch_pruning_resnet import count_flops, distill_resnet, prune_resnet
from PIL import Image
from torch import Tensor, nn

import secateur.torch

DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
HEADER = [
    *("FLOPs removed", "Accuracy", "Dense class", "Speed-up, 1", "Speed-up, batch"),
    "Seconds / CPU seconds",
]
LATENCY_REPEATS = 15
PEER_CPU_SECONDS = 630  # about what `shrink` takes on ResNet-18


@torch.no_grad()
def compute_logits(model: nn.Module, batch: Tensor | dict[str, Tensor]) -> Tensor:
    return model(batch) if isinstance(batch, Tensor) else model(**batch).logits


@dataclass
class Task:
    dense: nn.Module
    calibration: Sequence
    test: Sequence
    labels: Tensor
    single_sample: object

    def __post_init__(self) -> None:
        self.dense_classes = self.predict_classes(self.dense)
        print(f"Dense accuracy: {(self.dense_classes == self.labels).float().mean():.1%}")

    def predict_classes(self, model: nn.Module) -> Tensor:
        return torch.cat([compute_logits(model, batch).argmax(1) for batch in self.test])

    def measure_speedup(self, model: nn.Module, batch: object) -> str:
        """Return the ratio of the best wall-clock times, from alternating passes."""
        times = [
            [measure_call(partial(compute_logits, x, batch)).seconds for x in (self.dense, model)]
            for _ in range(LATENCY_REPEATS)
        ]
        dense_time, shrunk_time = torch.tensor(times).amin(0)
        return f"{dense_time / shrunk_time:.2f}"

    def evaluate_model(self, model: nn.Module, reduction: float, times: str) -> list[str]:
        classes = self.predict_classes(model)
        return [
            f"{reduction:.1%}",
            f"{(classes == self.labels).float().mean():.1%}",
            f"{(classes == self.dense_classes).float().mean():.1%}",
            self.measure_speedup(model, self.single_sample),
            self.measure_speedup(model, self.test[0]),
            times,
        ]


def load_resnet() -> Task:
    files = list_photographs()
    dense = load_resnet18()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(dense))
    calibration, test = (
        torch.stack([transform(Image.open(file).convert("RGB")) for file in subset]).split(16)
        for subset in (files[::4], files[1::2])
    )
    return Task(dense, calibration, test, torch.arange(len(files))[1::2], test[0][:1])


def load_distilbert() -> Task:
    calibration = get_data_path("sst2-calibration.txt").read_text().splitlines()[:512]
    calibration.sort(key=len)  # less padding
    lines = get_data_path("sst2-validation.tsv").read_text().splitlines()[1:]
    sentences, labels = zip(*(line.split("\t") for line in lines), strict=True)
    dense = transformers.AutoModelForSequenceClassification.from_pretrained(DISTILBERT)
    tokenizer = transformers.AutoTokenizer.from_pretrained(DISTILBERT)

    def make_batches(texts: Sequence[str]) -> list[dict[str, Tensor]]:
        options = {"padding": True, "return_tensors": "pt", "return_token_type_ids": False}
        return [dict(tokenizer(texts[i : i + 32], **options)) for i in range(0, len(texts), 32)]

    (single_sample,) = make_batches([sentences[2]])
    test, classes = make_batches(list(sentences)), torch.tensor(list(map(int, labels)))
    return Task(dense, make_batches(calibration), test, classes, single_sample)


def measure_shrinking(task: Task, reductions: Sequence[float]) -> Iterator[list[str]]:
    for reduction in reductions:
        model = copy.deepcopy(task.dense)
        run = measure_call(
            partial(secateur.torch.shrink, model, task.calibration, flops_reduction=reduction)
        )
        print(run.result, file=sys.stderr)
        achieved = 1 - run.result.flops_after / run.result.flops_before
        yield task.evaluate_model(model, achieved, run.format_times())


def measure_peer(task: Task) -> Iterator[list[str]]:
    image = task.single_sample
    model = prune_resnet(task.dense, image, 0.5)
    achieved = 1 - count_flops(model, image) / count_flops(task.dense, image)
    yield task.evaluate_model(model, achieved, "0")
    run = measure_call(
        partial(distill_resnet, model, task.dense, task.calibration, PEER_CPU_SECONDS)
    )
    yield task.evaluate_model(model, achieved, run.format_times())


if __name__ == "__main__":
    torch.manual_seed(0)
    names = select_names(["distilbert", "resnet", "resnet_peer"], ["distilbert", "resnet"])
    if "distilbert" in names:
        print_table("DistilBERT on SST-2", HEADER, measure_shrinking(load_distilbert(), [0.5, 0.7]))
    if "resnet" in names:
        print_table("ResNet-18", HEADER, measure_shrinking(load_resnet(), [0.5]))
    if "resnet_peer" in names:
        print_table("ResNet-18 by Torch-Pruning", HEADER, measure_peer(load_resnet()))
