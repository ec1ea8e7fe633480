"""The time and the peak GPU memory of pruning a model with Llama-2-7B's shapes and random weights.

Requires a CUDA GPU and 32 GB of main memory. Arguments select the sparsities, as in
`torch_llama7b.py 0.5 2:4`.
"""

import sys
from functools import partial

import torch
from harness import print_table, time_call
from transformers import AutoModelForCausalLM, LlamaConfig

import secateur.torch

SEQUENCE_COUNT = 64  # the defaults of `secateur prune`
SEQUENCE_LENGTH = 256
BATCH_SIZE = 4


def make_model(block_count: int = 32) -> torch.nn.Module:
    """Return the model in main memory. Initializing it on the GPU is much faster."""
    torch.manual_seed(0)
    with torch.device("cuda"):
        config = LlamaConfig(num_hidden_layers=block_count)
        return AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval().cpu()


def make_batches() -> tuple[torch.Tensor, ...]:
    generator = torch.Generator().manual_seed(0)
    shape = (SEQUENCE_COUNT, SEQUENCE_LENGTH)
    return torch.randint(LlamaConfig().vocab_size, shape, generator=generator).split(BATCH_SIZE)


def measure_pruning(targets: list[str]):
    for target in targets:
        sparsity = target if ":" in target else float(target)
        prune = partial(secateur.torch.prune, make_model(), make_batches(), sparsity, device="cuda")
        torch.cuda.reset_peak_memory_stats()
        _, seconds = time_call(prune)
        yield target, f"{seconds:.0f} s", f"{torch.cuda.max_memory_allocated() / 1e9:.1f} GB"


if __name__ == "__main__":
    if not torch.cuda.is_available():
        print("Skipped: there is no CUDA GPU.")
        sys.exit()
    title = f"Llama-2-7B's shapes on {torch.cuda.get_device_name()}, PyTorch {torch.__version__}"
    header = ["Sparsity", "Time", "Peak GPU memory"]
    print_table(title, header, measure_pruning(sys.argv[1:] or ["0.5"]))
