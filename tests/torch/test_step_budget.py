import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from secateur.torch import distillation, finetuning, prune, pruning, shrink, step_budget


def test_distillation_steps_on_a_cpu_fit_the_flops_budget():
    model = nn.Linear(1000, 1000)
    assert step_budget.count_distillation_steps(model, step_flops=1e12, batch_count=14) == 0
    assert step_budget.count_distillation_steps(model, step_flops=1e11, batch_count=14) == 200


@pytest.mark.parametrize(
    ("budget_steps", "error", "expected"),
    [
        (10_000, 3.0, 10_000),
        (10_000, 0.001, 1000),
        (10_000, -1e-9, 200),  # a rounded KL divergence
        (10_000, float("nan"), 10_000),
        (60, 0.0, 60),
    ],
)
def test_steps_are_proportional_to_the_root_of_the_error(budget_steps, error, expected):
    assert step_budget.scale_steps(budget_steps, error) == expected


def test_pruning_takes_more_steps_at_a_higher_sparsity(mlp, rows, monkeypatch):
    step_counts = []
    monkeypatch.setattr(
        finetuning.FineTuner, "run", lambda _, layers, steps, on_step: step_counts.append(steps)
    )
    totals = []
    for sparsity in 0.1, 0.9:
        prune(copy.deepcopy(mlp), rows.split(64), sparsity)
        totals.append(sum(step_counts) - sum(totals))
    assert totals[0] == step_budget.MIN_SCALED_STEPS < totals[1]


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(64, 8, batch_first=True)

    def forward(self, images):
        return self.lstm(images.flatten(2))[0]


@pytest.mark.parametrize("is_recurrent", [False, True])
def test_the_one_shot_trial_leaves_no_trace(cnn, images, device, is_recurrent, monkeypatch):
    model = (Recurrent() if is_recurrent else cnn).to(device)
    expected = copy.deepcopy(model)
    monkeypatch.setattr(pruning, "scale_steps", lambda budget_steps, error: 0)
    prune(model, images.split(16), 0.7)
    prune(expected, images.split(16), 0.7, steps=0)
    assert_close(model.state_dict(), expected.state_dict())


@pytest.mark.parametrize(("steps", "expected"), [("auto", 10), (30, 30)])
def test_only_automatic_distillation_is_scaled(
    mlp, rows, monkeypatch, optimizer_states, steps, expected
):
    monkeypatch.setattr(distillation, "MIN_TRIAL_STEPS", 100)
    monkeypatch.setattr(step_budget, "MIN_DISTILLATION_STEPS", 1)
    monkeypatch.setattr(step_budget, "MIN_SCALED_STEPS", 10)
    monkeypatch.setattr(step_budget, "FULL_BUDGET_ERROR", torch.inf)
    calls = []
    shrink(mlp, rows.split(64), steps=steps, progress=lambda *call: calls.append(call))
    assert {state.step_count for state in optimizer_states} == {expected}
    assert calls[-1][0] == calls[-1][1]


def test_default_distillation_improves_a_tiny_model(mlp, rows):
    errors = []
    for steps in 0, "auto":
        model = copy.deepcopy(mlp)
        shrink(model, rows[:512].split(64), 0.75, steps=steps)
        errors.append((model(rows[512:]) - mlp(rows[512:])).square().mean())
    assert errors[1] < 0.8 * errors[0]
