import copy
from functools import partial

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils import prune as torch_prune
from torch.nn.utils.rnn import pack_padded_sequence
from torch.testing import assert_close

import secateur.torch
from secateur.torch.model.unfusing import unfuse_layers

prune = partial(secateur.torch.prune, steps=0)


@given(
    cell=st.sampled_from(["RNN", "relu", "GRU", "LSTM", "projected"]),
    layout=st.sampled_from(["batched", "unbatched", "packed"]),
    options=st.fixed_dictionaries(
        {name: st.booleans() for name in ("bias", "batch_first", "bidirectional")}
    ),
    has_state=st.booleans(),
)
def test_unfused_recurrent_layer_matches_pytorch(cell, layout, options, has_state):
    rnn = {
        "relu": partial(nn.RNN, nonlinearity="relu"),
        "projected": partial(nn.LSTM, proj_size=2),
    }.get(cell) or getattr(nn, cell)
    rnn = rnn(3, 5, num_layers=2, **options)
    sequences = torch.randn(4, 3) if layout == "unbatched" else torch.randn(6, 6, 3)
    if layout == "packed":
        lengths = [2, 6, 1, 4, 4, 3]
        sequences = pack_padded_sequence(sequences, lengths, rnn.batch_first, enforce_sorted=False)
    state = rnn(sequences)[1] if has_state else None
    expected = rnn(sequences, state)
    with unfuse_layers(rnn):
        assert isinstance(rnn.hh_l1, nn.Linear)
        assert_close(rnn(sequences, state), expected)


@pytest.mark.parametrize("cell_class", [nn.RNNCell, nn.GRUCell, nn.LSTMCell])
def test_unfused_cell_matches_pytorch(cell_class):
    cell, inputs = cell_class(3, 5), torch.randn(4, 3)
    expected = cell(inputs, cell(inputs))
    with unfuse_layers(cell):
        assert isinstance(cell.hh, nn.Linear)
        assert_close(cell(inputs, cell(inputs)), expected)


@pytest.mark.parametrize("rnn_class", [nn.LSTM, nn.GRU])
@pytest.mark.parametrize("steps", [0, 3])
def test_recurrent_error_is_below_magnitude_pruning(rnn_class, steps, rows, device, snapshot_model):
    rnn = rnn_class(16, 12, batch_first=True, bidirectional=True, device=device)
    sequences = rows.view(-1, 8, 16).to(device)
    baseline, assert_unchanged = copy.deepcopy(rnn), snapshot_model(rnn)
    expected = rnn(sequences[96:])[0]
    names = [name for name, _ in rnn.named_parameters() if name.startswith("weight")]
    for name in names:
        torch_prune.l1_unstructured(baseline, name, 0.6)
    summary = prune(rnn, sequences[:96].split(32), 0.6, steps=steps)
    assert_unchanged(check_values=False)
    weights = torch.cat([rnn.get_parameter(name).flatten() for name in names])
    assert (weights == 0).float().mean() == pytest.approx(0.6, abs=0.001)
    assert list(summary.masks) == names
    assert all(0 < layer.error < 1 for layer in summary.layers), summary
    error, baseline_error = ((x(sequences[96:])[0] - expected).var() for x in (rnn, baseline))
    assert error < 0.3 * baseline_error


@pytest.fixture(params=["Mixtral", "GptOss"])  # the second has transposed weights and biases
def mixture(request):
    config = getattr(transformers, f"{request.param}Config")(
        vocab_size=50,
        hidden_size=16,
        intermediate_size=24,
        head_dim=8,
        num_hidden_layers=2,
        num_attention_heads=2,
        num_key_value_heads=1,
        num_local_experts=4,
        num_experts_per_tok=2,
        initializer_range=0.2,
    )
    return getattr(transformers, f"{request.param}ForCausalLM")(config).eval()


def test_unfused_experts_match_transformers(mixture, tokens, snapshot_model):
    expected, assert_unchanged = mixture(tokens).logits, snapshot_model(mixture)
    with unfuse_layers(mixture):
        assert isinstance(
            mixture.get_submodule("model.layers.0.mlp.experts.3.down_proj"), nn.Linear
        )
        assert_close(mixture(tokens).logits, expected, rtol=1e-4, atol=1e-4)
    assert_unchanged()


def test_experts_are_pruned_and_everything_else_is_reported(mixture, tokens, device):
    summary = prune(mixture.to(device), tokens.split(6), 0.5, uniform=True)
    for block in mixture.model.layers:
        for weights in (block.mlp.experts.gate_up_proj, block.mlp.experts.down_proj):
            assert (weights == 0).float().mean((1, 2)).tolist() == [0.5] * 4
    assert all(0 < layer.error < 1 for layer in summary.layers)
    matrices = {
        name: p for name, p in mixture.named_parameters() if p.ndim > 1 and "bias" not in name
    }
    reported = {name.removesuffix(".weight") for name in [*summary.masks, *summary.skipped]}
    assert reported >= {name.removesuffix(".weight") for name in matrices}
    zero_count = sum(int((weights == 0).sum()) for weights in matrices.values())
    assert summary.model_sparsity == zero_count / mixture.num_parameters()
    assert f"{summary.model_sparsity:.1%}" in str(summary)


def test_padding_does_not_affect_experts(mixture, tokens):
    is_token = torch.arange(12) < torch.randint(3, 12, (24, 1))
    models = mixture, copy.deepcopy(mixture)
    for padding_value, model in enumerate(models):
        inputs = tokens.where(is_token, padding_value)
        prune(model, [{"input_ids": inputs, "attention_mask": is_token.long()}], 0.5)
    assert_close(models[0].state_dict(), models[1].state_dict())
