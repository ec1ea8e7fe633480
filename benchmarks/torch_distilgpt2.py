"""distilgpt2's perplexity on WikiText-2 when pruned, and when shrunk beside removal by magnitude.

Arguments select the rows, as in `torch_distilgpt2.py 0.5 2:4 shrink`. The default is 0.7, and
`--full` runs all four. Times are CPU times on one thread.
`--uniform` gives every layer the same sparsity, as SparseGPT and ALPS do.
"""

import sys
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from harness import get_data_path, measure_call, print_table, select_names, time_call
from transformers import AutoModelForCausalLM, AutoTokenizer

import secateur.torch

NAME = "distilbert/distilgpt2"
LENGTH = 256


@cache
def load_windows(part: str, count: int) -> torch.Tensor:
    text = get_data_path(f"wikitext-2-{part}.txt").read_text(encoding="utf-8")
    tokens = torch.tensor(AutoTokenizer.from_pretrained(NAME)(text, verbose=False).input_ids)
    starts = np.linspace(0, len(tokens) - LENGTH - 1, count).astype(int)
    return torch.stack([tokens[start : start + LENGTH] for start in starts])


def load_dense_model() -> torch.nn.Module:
    return AutoModelForCausalLM.from_pretrained(NAME)


@torch.no_grad()
def compute_perplexity(model: torch.nn.Module) -> float:
    losses = [model(window, labels=window).loss for window in load_windows("test", 12).split(1)]
    return float(torch.stack(losses).mean().exp())


def load_calibration() -> tuple[torch.Tensor, ...]:
    return load_windows("valid", 32).split(4)


def measure_pruning(targets: list[str], uniform: bool):
    for target in targets:
        model, batches = load_dense_model(), load_calibration()
        sparsity = target if ":" in target else float(target)
        prune = partial(secateur.torch.prune, model, batches, sparsity, uniform=uniform)
        seconds = measure_call(prune).cpu_seconds
        yield target, f"{compute_perplexity(model):.2f}", f"{seconds:.0f} s"


@torch.no_grad()
def drop_by_magnitude(model: torch.nn.Module) -> None:
    """Mask the half of the neurons with the least product of incoming and outgoing norms."""
    for block in model.transformer.h:
        sizes = block.mlp.c_fc.weight.norm(dim=0) * block.mlp.c_proj.weight.norm(dim=1)
        block.mlp.c_proj.weight[sizes.argsort()[: len(sizes) // 2]] = 0


@torch.no_grad()
def measure_size_and_latency(model: torch.nn.Module) -> tuple[str, str, str]:
    with tempfile.TemporaryDirectory() as directory:
        model.save_pretrained(directory)
        size = (Path(directory) / "model.safetensors").stat().st_size
    window = load_windows("test", 12)[:1]
    _, all_logits = time_call(partial(model, window), repeats=7)
    _, last_logits = time_call(partial(model, window, logits_to_keep=1), repeats=7)
    return f"{size / 1e6:.0f} MB", f"{all_logits * 1e3:.0f} ms", f"{last_logits * 1e3:.0f} ms"


def measure_shrinking():
    model = load_dense_model()
    yield "Dense", f"{compute_perplexity(model):.2f}", *measure_size_and_latency(model), ""
    drop_by_magnitude(model)
    yield "By magnitude", f"{compute_perplexity(model):.2f}", "", "", "", ""
    model = load_dense_model()
    seconds = measure_call(
        partial(secateur.torch.shrink, model, load_calibration(), 0.5)
    ).cpu_seconds
    yield (
        "Secateur",
        f"{compute_perplexity(model):.2f}",
        *measure_size_and_latency(model),
        f"{seconds:.0f} s",
    )


if __name__ == "__main__":
    torch.set_num_threads(1)
    selected = select_names(["0.5", "0.7", "2:4", "shrink"], default=["0.7"])
    if targets := [target for target in selected if target != "shrink"]:
        print_table(
            "distilgpt2, pruned",
            ["Sparsity", "Perplexity", "Time"],
            measure_pruning(targets, uniform="--uniform" in sys.argv),
        )
    if "shrink" in selected:
        header = ["Method", "Perplexity", "File", "All logits", "Next token", "Time to shrink"]
        print_table("distilgpt2 with half its feed-forward neurons", header, measure_shrinking())
