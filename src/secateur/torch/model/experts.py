"""The fused experts of a transformers mixture-of-experts block as one `Linear` per projection.

The attributes used here are those of transformers' `use_experts_implementation` interface, which
its own expert kernels rely on.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from secateur.torch.calibration.padding import get_output_mask
from secateur.torch.model.views import ExpertView

type Experts = Any  # an nn.Module with that interface


def is_fused_experts(module: nn.Module) -> bool:
    return all(hasattr(module, name) for name in ("has_gate", "has_bias", "is_transposed"))


def make_expert_attributes(experts: Experts) -> dict[str, object]:
    """Return a submodule for each expert, named by its index, and a `forward` that calls them."""
    names = ("gate_up_proj" if experts.has_gate else "up_proj", "down_proj")
    attributes: dict[str, object] = {
        str(index): nn.ModuleDict({name: _make_view(experts, name, index) for name in names})
        for index in range(len(experts.down_proj))
    }
    return attributes | {"forward": partial(_run_experts, experts)}


def _make_view(experts: Experts, name: str, index: int) -> ExpertView:
    weight = getattr(experts, name)[index]
    bias = getattr(experts, f"{name}_bias")[index] if experts.has_bias else None
    return ExpertView(weight.T if experts.is_transposed else weight, bias)


def _run_experts(
    experts: Experts, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor
) -> Tensor:
    # Padding tokens get no output: nothing attends to them, and they must not enter the Hessians.
    is_token = get_output_mask(hidden_states)
    if is_token is not None:
        top_k_index = top_k_index.masked_fill(~is_token[:, None], -1)
    activate = experts._apply_gate if experts.has_gate else experts.act_fn
    result = torch.zeros_like(hidden_states)
    # An expert with no tokens is called too, so that every batch has the same order of calls.
    for index in range(len(experts.down_proj)):
        up, down = experts.get_submodule(str(index)).values()
        tokens, ranks = torch.where(top_k_index == index)
        output = down(activate(up(hidden_states[tokens])))
        if getattr(experts, "has_post_expert_norm", False):
            output = experts._apply_post_expert_norm(output, torch.full_like(tokens, index))
        weighted = output * top_k_weights[tokens, ranks, None]
        result = result.index_add(0, tokens, weighted.to(result.dtype))
    return result
