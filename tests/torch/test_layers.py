import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close
from transformers.pytorch_utils import Conv1D

from secateur.torch.model.attention import unfuse_attention
from secateur.torch.model.layers import make_layer


def assert_is_a_matrix_product(module, layer_input):
    layer, output, weight = make_layer("", module), module(layer_input), module.weight.clone()
    indices = torch.arange(layer.count_samples(output))
    product = layer.gather_inputs(layer_input, indices) @ layer.get_weights().mT + layer.get_bias()
    assert_close(product, layer.gather_outputs(output, indices))
    layer.set_weights(2 * layer.get_weights())
    assert_close(module.weight, 2 * weight)


@given(
    axes=st.integers(1, 3),
    groups=st.sampled_from([1, 2, 4]),
    sizes=st.tuples(st.integers(1, 3), st.integers(1, 2), st.integers(0, 1)),
    dilation=st.integers(1, 2),
    mode=st.sampled_from(["zeros", "reflect", "circular", "transposed"]),
    batch=st.sampled_from([(), (2,)]),
)
def test_a_convolution_is_a_matrix_product(axes, groups, sizes, dilation, mode, batch):
    options = {"groups": groups, "dilation": dilation}
    if mode == "transposed":
        module = getattr(nn, f"ConvTranspose{axes}d")(4, 8, *sizes, **options)
    else:
        module = getattr(nn, f"Conv{axes}d")(4, 8, *sizes, padding_mode=mode, **options)
    assert_is_a_matrix_product(module, torch.randn(*batch, 4, *(5, 6, 7)[:axes]))


@pytest.mark.parametrize("module", [nn.Linear(5, 3), nn.Linear(5, 3, bias=False), Conv1D(3, 5)])
@pytest.mark.parametrize("shape", [(5,), (2, 4, 5)])
def test_a_linear_layer_is_a_matrix_product(module, shape):
    assert_is_a_matrix_product(module, torch.randn(shape))


@pytest.mark.parametrize(
    "options",
    [{}, {"kdim": 6, "vdim": 6, "bias": False}, {"add_bias_kv": True, "batch_first": True}],
)
def test_unfused_attention_computes_the_same(options, snapshot_model):
    attention = nn.MultiheadAttention(8, 2, **options).eval()
    for parameter in attention.parameters():
        nn.init.normal_(parameter)
    query, key = torch.randn(3, 3, 8), torch.randn(3, 3, attention.kdim)
    mask = torch.tensor([False, False, True]).expand(3, 3)
    expected, check = attention(query, key, key, key_padding_mask=mask), snapshot_model(attention)
    with unfuse_attention(attention):
        duplicate = copy.deepcopy(attention)
        assert_close(attention(query, key, key, key_padding_mask=mask), expected)
    assert_close(duplicate(query, key, key, key_padding_mask=mask), expected)
    check()
