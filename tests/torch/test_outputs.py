import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from secateur.torch.model.outputs import Outputs


def compute_distance(actual, expected):
    return Outputs.from_result(actual).compute_distance(Outputs.from_result(expected))


def test_segmentation_logits_have_their_classes_on_the_second_axis():
    dense = torch.randn(2, 5, 7, 9)
    shifted = dense + torch.randn(5, 1, 1)  # constant along the width
    divergence = functional.kl_div(shifted.log_softmax(1), dense.softmax(1), reduction="sum")
    assert_close(compute_distance({"logits": shifted}, {"logits": dense}), divergence / (2 * 7 * 9))


@pytest.mark.parametrize("shape", [(6,), (6, 1), (6, 1, 4, 4)])
def test_a_single_logit_is_compared_by_squared_error(shape):
    dense = torch.randn(shape)
    assert_close(compute_distance({"logits": 1.5 * dense}, {"logits": dense}).item(), 0.25)


def test_boxes_count_and_hidden_states_do_not():
    dense = {key: torch.rand(2, 3, 4) for key in ("logits", "pred_boxes", "last_hidden_state")}
    changed = {key: 1.5 * dense[key] for key in ("pred_boxes", "last_hidden_state")}
    assert compute_distance(dense | changed, dense).item() == pytest.approx(0.25, abs=1e-5)


def test_probes_have_the_hessian_of_the_distance_as_covariance():
    dense = {"logits": torch.randn(3, 4), "pred_boxes": torch.rand(3, 2)}
    change = {key: 0.02 * torch.randn_like(tensor) for key, tensor in dense.items()}
    outputs, generator = Outputs.from_result(dense), torch.Generator().manual_seed(0)
    projections = [
        sum((x * y).sum() for x, y in zip(probes, change.values(), strict=True))
        for probes in (outputs.sample_probes(generator) for _ in range(2000))
    ]
    distance = compute_distance({key: dense[key] + change[key] for key in dense}, dense)
    variance = torch.stack(projections).square().mean().item()
    assert variance / 2 == pytest.approx(3 * distance.item(), rel=0.1)


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: {"logits": x}], ids=["plain", "named"])
def test_a_common_offset_of_scores_counts_as_much_as_one_score(wrap):
    scores = torch.randn(8, 100)
    scores -= scores.mean(1, keepdim=True)
    dense, shifted = (
        Outputs.from_result(wrap(x), center_scores=True) for x in (scores, scores + 1)
    )
    assert float(shifted.compute_distance(dense)) == pytest.approx(
        0.01 / float(scores.square().mean()), 1e-3
    )


def test_centering_leaves_a_single_score_and_token_logits_unchanged():
    result = {"logits": torch.randn(2, 3, 5), "value": torch.randn(2, 1)}
    outputs = Outputs.from_result(result, center_scores=True)
    assert torch.equal(outputs.logits, result["logits"])
    assert torch.equal(outputs.values[0], result["value"])
