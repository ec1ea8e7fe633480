"""Without a GPU, the blocks are mirrored in main memory, which runs the same code."""

import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from secateur.torch import prune, pruning
from secateur.torch.model import offloading


@pytest.fixture
def force_offloading(monkeypatch):
    monkeypatch.setattr(offloading, "MAX_SAVED_ACTIVATION_BYTES", 50_000)
    return lambda: monkeypatch.setattr(pruning, "should_offload", lambda *_: True)


@pytest.fixture(params=["llama", "gpt2", "albert", "cnn", "attention"])
def model_and_batches(request, language_model, tokens, cnn, images):
    if request.param == "cnn":
        return cnn, images.split(16)
    if request.param == "attention":
        layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        return nn.TransformerEncoder(layer, 2).eval(), torch.randn(32, 5, 8).split(8)
    return language_model(request.param), tokens.split(6)


def test_offloading_does_not_change_result(
    model_and_batches, device, force_offloading, snapshot_model
):
    model, batches = model_and_batches
    expected = copy.deepcopy(model).to(device)
    expected_summary = prune(expected, batches, 0.5, steps=0)
    assert_unchanged = snapshot_model(model)
    force_offloading()
    summary = prune(model, batches, 0.5, device=device)
    assert_unchanged(check_values=False)
    assert_close(model.state_dict(), expected.cpu().state_dict(), rtol=1e-3, atol=1e-4)
    assert summary.masks.keys() == expected_summary.masks.keys()
    errors = [[layer.error for layer in x.layers] for x in (summary, expected_summary)]
    assert errors[0] == pytest.approx(errors[1], rel=1e-2)


def test_only_current_block_is_on_device(rows, device, force_offloading):
    class Block(nn.ModuleDict):
        def forward(self, x):
            return x + self.linear(x)

    model = nn.Sequential(*(Block({"linear": nn.Linear(16, 16)}) for _ in range(6)))
    layers = [block.linear for block in model]
    host_addresses = [layer.weight.data_ptr() for layer in layers]
    loaded = []

    def record_loaded_blocks(*_):
        pairs = zip(layers, host_addresses, strict=True)
        loaded.append(sum(layer.weight.data_ptr() != address for layer, address in pairs))

    force_offloading()
    prune(model, rows.split(256), device=device, progress=record_loaded_blocks)
    assert loaded == [1] * 6


def test_interrupt_restores_offloaded_model(
    language_model, tokens, device, force_offloading, snapshot_model
):
    def raise_interrupt(completed, total):
        if completed == 10:
            raise KeyboardInterrupt

    model = language_model("llama")
    assert_unchanged = snapshot_model(model)
    force_offloading()
    with pytest.raises(KeyboardInterrupt):
        prune(model, tokens.split(6), device=device, progress=raise_interrupt)
    assert_unchanged()


def test_small_model_is_fine_tuned_on_device_and_returned(mlp, rows, device):
    expected = copy.deepcopy(mlp).to(device)
    prune(expected, rows.split(64), 0.8, steps=300)
    prune(mlp, rows.split(64), 0.8, steps=300, device=device)
    assert_close(mlp.state_dict(), expected.cpu().state_dict())
