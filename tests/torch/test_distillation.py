import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from secateur.torch import distillation, shrink
from secateur.torch.calibration.augmentation import Augmenter
from secateur.torch.calibration.batches import read_batches
from secateur.torch.calibration.features import (
    Feature,
    compute_feature_error,
    estimate_fisher_matrices,
)
from secateur.torch.model.channel_groups import build_channel_graph
from secateur.torch.solvers.soap import SoapState


def compute_error(dense, calibration, test, **options):
    model = copy.deepcopy(dense)
    shrink(model, [calibration], flops_reduction=0.6, **options)
    return (model(test) - dense(test)).float().square().mean().item()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_distillation_lowers_the_error_on_new_data(mlp, rows, dtype, device):
    arguments = mlp.to(device, dtype), *rows.to(device, dtype).split(512)
    assert compute_error(*arguments, steps=150) < 0.95 * compute_error(*arguments, steps=0)


def test_a_result_that_validates_worse_is_discarded(mlp, rows, monkeypatch):
    errors = []
    for learning_rate in 0, 100:
        monkeypatch.setattr(distillation, "LEARNING_RATE", learning_rate)
        errors.append(compute_error(mlp, *rows.split(512), steps=5))
    assert errors[0] == errors[1]


def test_training_stops_early_without_a_validation_gain(mlp, rows, monkeypatch, optimizer_states):
    monkeypatch.setattr(distillation, "LEARNING_RATE", 0)
    calls = []
    shrink(mlp, rows.split(64), steps=200, progress=lambda *call: calls.append(call))
    assert {state.step_count for state in optimizer_states} == {50}
    assert calls[-1][0] == calls[-1][1]


def test_default_steps_are_bounded_for_a_tiny_model_and_progress_completes(mlp, rows):
    calls = []
    shrink(mlp, rows.split(64), progress=lambda *call: calls.append(call))
    assert calls[-1][0] == calls[-1][1] == len(calls) < 1100


def test_labels_replace_distillation(mlp, rows):
    labels = rows[:, :4].argmax(1)
    batches = zip(rows.split(64), labels.split(64), strict=True)
    shrink(mlp, batches, flops_reduction=0.5, loss=nn.CrossEntropyLoss(), steps=100)
    assert (mlp(rows).argmax(1) == labels).float().mean() > 0.8


def test_a_batch_without_a_batch_axis_is_not_split():
    class GraphNetwork(nn.Linear):
        def forward(self, features, adjacency):
            return adjacency @ super().forward(features)

    batches = read_batches([(torch.randn(20, 3), torch.eye(20))], has_labels=False)
    assert distillation.split_distillation_data(GraphNetwork(3, 3), batches).train[0] is batches[0]


def test_special_tokens_are_neither_replaced_nor_inserted(language_model, tokens):
    tokens = tokens.clamp(min=3)
    tokens[:, 0], tokens[:, -1] = 1, 2
    (batch,) = batches = read_batches([{"input_ids": tokens}], has_labels=False)
    augmented = Augmenter(language_model("bert"), batches).augment_batch(batch).kwargs["input_ids"]
    assert 0.05 < (augmented != tokens).float().mean() < 0.5
    for special in 1, 2:
        assert_close(augmented == special, tokens == special)


def test_integers_that_are_not_tokens_are_not_augmented(tokens):
    (batch,) = batches = read_batches([tokens], has_labels=False)
    assert_close(Augmenter(nn.Embedding(50, 4), batches).augment_batch(batch).args[0], tokens)


def test_soap_is_faster_than_adam_on_correlated_inputs():
    rotation = torch.linalg.qr(torch.randn(16, 16)).Q
    inputs = torch.randn(256, 16) * torch.logspace(0, -2, 16) @ rotation
    target = torch.randn(8, 16)
    weights, adam_weights = torch.zeros(2, 8, 16).unbind()
    state, adam = SoapState(weights), torch.optim.Adam([adam_weights], betas=(0.9, 0.99))
    for rate in torch.linspace(0.1, 0, 100).tolist():
        weights -= rate * state.compute_direction((weights - target) @ inputs.T @ inputs)
        adam_weights.grad = (adam_weights - target) @ inputs.T @ inputs
        adam.param_groups[0]["lr"] = rate
        adam.step()
    soap_error, adam_error = (((x - target) @ inputs.T).norm() for x in (weights, adam_weights))
    assert soap_error < 0.3 * adam_error


def test_residual_blocks_provide_the_features(language_model, tokens):
    (batch,) = read_batches([tokens], has_labels=False)
    graph = build_channel_graph(language_model("llama").requires_grad_(False), batch, {})
    blocks = {name: output.dim for name, output in graph.block_outputs.items()}
    assert blocks.items() >= {("model.layers.0", 2), ("model.layers.1", 2)}


def test_a_classifier_with_few_samples_only_compensates_for_its_own_inputs(rows):
    model = nn.Sequential(
        nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 4)
    )
    with torch.no_grad():
        model[2].bias[32:] = -1000  # these neurons are always zero
    dense_weight = model[4].weight.clone()
    kept = shrink(model, [rows[:40]], 0.5, steps=0).layers[-1].kept
    assert_close(model[4].weight, dense_weight[:, kept], atol=0.01, rtol=0)


def test_a_feature_error_counts_more_where_it_changes_the_output():
    model = nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 1)).requires_grad_(False)
    model[1].weight.copy_(torch.tensor([[3.0, 4, 0, 0]]))
    batches = read_batches([torch.randn(10, 3)], has_labels=False)
    fisher = estimate_fisher_matrices(model, batches, {"0": Feature(1, torch.arange(3))})["0"]
    direction = torch.tensor([0.6, 0.8, 0])
    assert_close(fisher, 10 * direction.outer(direction))

    expected = torch.randn(1000, 3)
    relevant, irrelevant = (
        compute_feature_error(expected + offset, expected, fisher)
        for offset in (direction, torch.tensor([0, 0, 1.0]))
    )
    assert relevant > 10 * irrelevant > 0
