"""`MultiheadAttention` as four `Linear` calls.

PyTorch passes its weights to one fused function, where no hook sees their inputs.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from secateur.torch.model.views import LinearView, set_temporary_attributes

PROJECTIONS = ("q_proj", "k_proj", "v_proj")


@contextmanager
def unfuse_attention(model: nn.Module) -> Iterator[None]:
    """Give each attention block `q_proj`, `k_proj` and `v_proj` layers, and have it call them."""
    with ExitStack() as undo:
        undo.callback(
            torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled()
        )
        torch.backends.mha.set_fastpath_enabled(False)
        for module in list(model.modules()):
            if (
                isinstance(module, nn.MultiheadAttention)
                and type(module).forward is nn.MultiheadAttention.forward
            ):
                undo.enter_context(set_temporary_attributes(module, _make_attributes(module)))
        yield


def is_unfused_attention(module: nn.Module) -> bool:
    """Return whether `module` multiplies by an identity matrix once for each of its layers."""
    return isinstance(module, nn.MultiheadAttention) and isinstance(
        getattr(module, PROJECTIONS[0], None), LinearView
    )


def _make_attributes(attention: nn.MultiheadAttention) -> dict[str, object]:
    if attention.in_proj_weight is None:
        weights = [getattr(attention, f"{name}_weight") for name in PROJECTIONS]
    else:
        weights = list(attention.in_proj_weight.chunk(3))
    biases = [None] * 3 if attention.in_proj_bias is None else attention.in_proj_bias.chunk(3)
    projections = [LinearView(weight, bias) for weight, bias in zip(weights, biases, strict=True)]
    forward = partial(_run_attention, attention, _make_core_attention(attention))
    return {**dict(zip(PROJECTIONS, projections, strict=True)), "forward": forward}


def _run_attention(
    block: Any,
    core: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *args: Any,
    **kwargs: Any,
) -> tuple[Tensor, Tensor | None]:
    projected = block.q_proj(query), block.k_proj(key), block.v_proj(value)
    core.to(query.device)  # it is no submodule, so it does not move with the model
    context, attention_weights = core(*projected, *args, **kwargs)
    return block.out_proj(context), attention_weights


def _make_core_attention(attention: nn.MultiheadAttention) -> nn.Module:
    """Return the same attention with identity projections."""
    core = nn.MultiheadAttention(
        attention.embed_dim,
        attention.num_heads,
        bias=False,
        add_zero_attn=attention.add_zero_attn,
        batch_first=attention.batch_first,
        device="meta",
    )
    identity = torch.eye(attention.embed_dim).to(attention.out_proj.weight)
    core.in_proj_weight = nn.Parameter(identity.repeat(3, 1), requires_grad=False)
    core.out_proj.weight = nn.Parameter(identity, requires_grad=False)
    core.bias_k, core.bias_v = attention.bias_k, attention.bias_v
    return core.eval()
