import copy
from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils import prune as torch_prune
from torch.testing import assert_close

import secateur.torch
from secateur.torch import finetuning as finetuning

prune = partial(secateur.torch.prune, steps=0)


@torch.no_grad()
def compute_error(model, dense, *inputs):
    target = dense(*inputs).float()
    return float((model(*inputs) - target).square().mean() / target.var(0).mean())


def prune_by_magnitude(model, sparsity):
    model = copy.deepcopy(model)
    weights = [(m, "weight") for m in model.modules() if isinstance(m, nn.Linear | nn.Conv2d)]
    torch_prune.global_unstructured(weights, torch_prune.L1Unstructured, amount=sparsity)
    return model


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("steps", [0, 20])
def test_error_is_far_below_magnitude_pruning(mlp, rows, dtype, device, steps):
    dense, rows = copy.deepcopy(mlp.to(device, dtype)), rows.to(dtype)
    summary = prune(mlp, rows[:768].split(64), 0.7, steps=steps)
    test_rows = rows[768:].to(device)
    assert compute_error(mlp, dense, test_rows) < 0.2 * compute_error(
        prune_by_magnitude(dense, 0.7), dense, test_rows
    )
    assert summary.sparsity == pytest.approx(0.7, abs=0.002)
    assert {(p.dtype, p.device.type) for p in mlp.parameters()} == {(dtype, device)}


@given(
    widths=st.lists(st.integers(6, 20), min_size=2, max_size=4),
    sparsity=st.floats(0.05, 0.9),
    uniform=st.booleans(),
)
def test_summary_counts_requested_zeros(widths, sparsity, uniform):
    model = nn.Sequential(*map(nn.Linear, widths[:-1], widths[1:], strict=True))
    summary = prune(model, [torch.randn(64, widths[0])], sparsity, uniform=uniform)
    zeros = [int((layer.weight == 0).sum()) for layer in model]
    sizes = [layer.weight.numel() for layer in model]
    assert [layer.zeros for layer in summary.layers] == zeros
    assert sum(zeros) == pytest.approx(sparsity * sum(sizes), abs=0.501)
    if uniform:
        assert zeros == pytest.approx([sparsity * size for size in sizes], abs=1)


def test_summary_reports_layer_error(mlp, rows):
    dense, rows = copy.deepcopy(mlp), rows[:256]
    summary = prune(mlp, [rows], 0.7)
    expected = (mlp(rows) - dense(rows)).var(0).sum() / dense(rows).var(0).sum()
    assert summary.layers[-1].error == pytest.approx(expected.item(), rel=1e-3)
    assert f"{expected:.4f}" in str(summary)


def test_n_of_m(cnn, images, device):
    summary = prune(cnn.to(device), images.split(16), "1:4")
    assert summary.skipped == {"3": "its inputs are not a multiple of 4"}
    for layer in cnn[0], cnn[6], cnn[11]:
        assert ((layer.weight != 0).unflatten(1, (-1, 4)).sum(2) == 1).all()


@pytest.mark.parametrize("steps", [0, 20])
def test_batch_norm_statistics_match_inputs(cnn, images, steps, device):
    dense, images = copy.deepcopy(cnn.to(device)), images.to(device)
    prune(cnn, images.split(16), 0.6, steps=steps)
    assert compute_error(cnn, dense, images) < 0.3 * compute_error(
        prune_by_magnitude(dense, 0.6), dense, images
    )
    for index in 1, 4, 7:
        variance, mean = torch.var_mean(cnn[:index](images), (0, 2, 3))
        assert_close(cnn[index].running_mean, mean, rtol=0.01, atol=0.002)
        assert_close(cnn[index].running_var, variance, rtol=0.01, atol=0.002)


def test_no_hooks_or_side_effects_remain(mlp, rows, snapshot_model):
    mlp[0].eval().bias.requires_grad_(False)
    check, random_state, inputs = snapshot_model(mlp), torch.get_rng_state(), rows.clone()
    with torch.inference_mode():
        prune(mlp, iter(rows.split(256)), 0.5, steps=5)
    check(check_values=False)
    assert torch.equal(torch.get_rng_state(), random_state)
    assert torch.equal(rows, inputs)
    compiled = torch.compile(copy.deepcopy(mlp), backend="eager", fullgraph=True)
    assert_close(compiled(rows), mlp(rows))


def test_masks_keep_the_zeros_in_training(mlp, rows):
    summary = prune(mlp, [rows], 0.8)
    optimizer, before = torch.optim.Adam(mlp.parameters()), mlp[0].weight.clone()
    mlp(rows).square().mean().backward()
    optimizer.step()
    summary.apply_masks(mlp)
    assert not torch.equal(mlp[0].weight, before)
    assert [int((x.weight == 0).sum()) for x in mlp[::2]] == [x.zeros for x in summary.layers]


def test_masks_are_recovered_from_a_saved_model(language_model, tokens, tmp_path):
    model = language_model("bert")  # its embedding has a row of zeros for padding
    summary = prune(model, [tokens], 0.6, uniform=True, exclude="classifier")
    model.save_pretrained(tmp_path)
    reloaded = secateur.torch.load_pretrained(tmp_path)
    masks = secateur.torch.recover_masks(reloaded)
    assert_close(masks, summary.masks)
    weight = nn.init.ones_(reloaded.bert.pooler.dense.weight)
    secateur.torch.apply_masks(reloaded, masks)
    assert torch.equal(weight != 0, model.bert.pooler.dense.weight != 0)


def test_gradual_pruning_beats_one_shot(mlp, rows):
    dense, once, reports = copy.deepcopy(mlp), copy.deepcopy(mlp), []
    prune(once, rows[:768].split(64), 0.9)
    prune(mlp, rows[:768].split(64), 0.9, steps=450, progress=lambda *x: reports.append(x))
    assert compute_error(mlp, dense, rows[768:]) < 0.8 * compute_error(once, dense, rows[768:])
    assert reports == [(completed, len(reports)) for completed in range(1, len(reports) + 1)]


def test_loss_trains_on_labels(mlp, rows):
    labels = rows[:, :4].argmax(1)
    pairs = zip(rows[:768].split(64), labels[:768].split(64), strict=True)
    prune(mlp, pairs, 0.5, loss=nn.CrossEntropyLoss(), steps=300)
    assert (mlp(rows[768:]).argmax(1) == labels[768:]).float().mean() > 0.85


def test_finetuning_is_reverted_if_validation_loss_increases(mlp, rows, monkeypatch):
    monkeypatch.setattr(finetuning, "LEARNING_RATE_SCALE", 1e4)
    monkeypatch.setattr(finetuning, "MAX_RELATIVE_LEARNING_RATE", 1e4)
    once = copy.deepcopy(mlp)
    prune(once, rows.split(64), 0.5)
    prune(mlp, rows.split(64), 0.5, steps=10)
    assert_close(mlp.state_dict(), once.state_dict())


@pytest.mark.parametrize("case", ["one row", "zeros", "dead and equal columns", "huge column"])
@pytest.mark.parametrize("operation", [prune, partial(secateur.torch.shrink, steps=0)])
def test_degenerate_calibration_data(mlp, rows, case, operation):
    batch = {
        "one row": rows[:1],
        "zeros": 0 * rows,
        "dead and equal columns": rows[:, :1] * (torch.arange(16) > 5),
        "huge column": rows * torch.tensor([1e6] + [1] * 15),
    }[case]
    expected = mlp(batch)
    operation(mlp, [batch], 0.5)
    assert mlp(rows).isfinite().all()
    assert (mlp(batch) - expected).norm() < 0.2 * expected.norm()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batches": []}, "empty"),
        ({"batches": torch.ones(4, 16)}, "single batch"),
        ({"batches": ["text"]}, "got str"),
        ({"batches": [(torch.ones(4, 16), torch.ones(4))]}, "`loss`"),
        ({"batches": [torch.ones(4, 16), torch.full((4, 16), torch.nan)]}, "NaN"),
        ({"loss": nn.MSELoss()}, "pair"),
        ({"sparsity": "4:2"}, "0 < N < M"),
        ({"sparsity": "2:7"}, "multiple of 7"),
        ({"sparsity": 70}, r"in \(0, 1\)"),
        ({"exclude": ["fc9"]}, "matches no layer"),
        ({"exclude": "*"}, "excluded"),
        ({"device": "abacus"}, "available device"),
        ({"steps": -1}, "integer >= 0"),
    ],
)
def test_invalid_input_raises_and_preserves_model(mlp, rows, options, message, snapshot_model):
    check = snapshot_model(mlp)
    with pytest.raises(ValueError, match=message):
        prune(mlp, **{"batches": [rows]} | options)
    check()


def test_nan_rolls_back_earlier_layers(mlp, rows, snapshot_model):
    mlp[3].forward = torch.log
    check = snapshot_model(mlp)
    with pytest.raises(ValueError, match='"4" are NaN'):
        prune(mlp, rows.split(64))
    check()


@pytest.mark.parametrize("operation", [prune, secateur.torch.shrink])
@pytest.mark.parametrize("interrupt_step", [2, 8])
def test_interrupt_preserves_model(cnn, images, operation, interrupt_step, snapshot_model):
    def raise_interrupt(completed, total):
        if completed == interrupt_step:
            raise KeyboardInterrupt

    check = snapshot_model(cnn.train())
    with pytest.raises(KeyboardInterrupt):
        operation(cnn, images.split(16), steps=10, progress=raise_interrupt)
    check()
    assert torch.is_grad_enabled()
