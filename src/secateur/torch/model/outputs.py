"""The outputs of a model, and their distance from those of the dense model."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from secateur.torch.calibration.batches import iterate_tensors
from secateur.torch.calibration.padding import get_output_mask

# Fields of a Hugging Face output that are not predictions, if the output has logits.
AUXILIARY_FIELDS = re.compile("hidden_state|attentions|loss|past_|cache|router|intermediate")
# Logits with this many axes are (batch, classes, height, width, ...), as cross_entropy takes them.
# With fewer, the class axis is the last: (batch, classes) or (batch, tokens, classes).
MIN_SEGMENTATION_NDIM = 4


@dataclass(frozen=True)
class Outputs:
    """The predictions of a model, without padding and in at least single precision.

    `logits` is the field of that name, with the class axis last, or None if there is none with
    several classes. `values` are the other floating-point outputs, such as a detector's boxes.
    """

    logits: Tensor | None
    values: list[Tensor]

    @classmethod
    def from_result(cls, result: object, center_scores: bool = False) -> Self:
        """With `center_scores`, a (batch, scores) output is a value with a smaller common offset.

        A classifier's offset has no effect, yet can dominate the squared error. Its KL divergence
        depends only on the few classes that a calibration set contains.
        """
        logits = None
        if isinstance(result, Mapping) and isinstance(result.get("logits"), Tensor):
            fields = {key: x for key, x in result.items() if not AUXILIARY_FIELDS.search(str(key))}
            ndim = fields["logits"].ndim
            class_axis = 1 if ndim >= MIN_SEGMENTATION_NDIM else -1
            if ndim > 1 + center_scores and fields["logits"].shape[class_axis] > 1:
                logits = drop_padding(fields.pop("logits").movedim(class_axis, -1))
            result = fields
        values = [x for x in iterate_tensors(result) if x.is_floating_point()]
        if center_scores:
            values = [_reduce_offset(x) if x.ndim == 2 else x for x in values]
        return cls(logits, [drop_padding(x) for x in values])

    @property
    def tensors(self) -> list[Tensor]:
        return self.values if self.logits is None else [self.logits, *self.values]

    def compute_distance(self, dense: Self) -> Tensor:
        """Return the mean KL divergence of the logits plus each value's relative squared error."""
        pairs = zip(self.values, dense.values, strict=True)
        terms = [_compute_relative_error(actual, expected) for actual, expected in pairs]
        if self.logits is not None and dense.logits is not None:
            terms.append(_compute_kl_divergence(self.logits, dense.logits))
        return sum(terms, torch.zeros(()))

    def sample_probes(self, generator: torch.Generator) -> list[Tensor]:
        """Return a random direction for each of `tensors`.

        Their covariance is the Hessian of the distance, times the number of rows of logits.
        """
        probes = []
        row_count = 1 if self.logits is None else self.logits[..., 0].numel()
        for tensor in self.tensors:
            # Rademacher variables have the same covariance as normal ones, and are faster to draw.
            signs = torch.randint(2, tensor.shape, generator=generator, dtype=torch.int8)
            probe = (2 * signs - 1).to(tensor)
            if tensor is self.logits:
                probabilities = tensor.detach().softmax(-1)
                probe *= probabilities.sqrt()
                probe -= probabilities * probe.sum(-1, keepdim=True)
            else:
                probe /= _compute_mean_square(tensor.detach()).sqrt()
                if self.logits is not None:
                    probe *= (2 * row_count / tensor.numel()) ** 0.5
            probes.append(probe)
        return probes

    def sample_differentiable_probes(
        self, generator: torch.Generator
    ) -> list[tuple[Tensor, Tensor]]:
        """Return each of `tensors` that has a gradient, with its probe."""
        pairs = zip(self.tensors, self.sample_probes(generator), strict=True)
        return [(tensor, probe) for tensor, probe in pairs if tensor.requires_grad]


def drop_padding(tensor: Tensor) -> Tensor:
    mask = get_output_mask(tensor)
    if mask is not None and not mask.all():
        tensor = tensor.reshape(len(mask), -1)[mask]
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def _reduce_offset(scores: Tensor) -> Tensor:
    """Scale each row's mean by 1 / √columns. It must still count, if the scores are no logits."""
    scores = scores.to(torch.promote_types(scores.dtype, torch.float32))
    scores = scores.where(~scores.isneginf(), 0)  # masked classes
    return scores - (1 - max(scores.shape[1], 1) ** -0.5) * scores.mean(1, keepdim=True)


def _compute_kl_divergence(logits: Tensor, dense: Tensor) -> Tensor:
    # The clamp avoids 0 × ∞ at masked classes, whose logits are −∞ in both models.
    log_probabilities = logits.log_softmax(-1).clamp(min=torch.finfo(logits.dtype).min)
    return functional.kl_div(log_probabilities, dense.softmax(-1), reduction="none").sum(-1).mean()


def _compute_relative_error(tensor: Tensor, dense: Tensor) -> Tensor:
    return (tensor - dense).square().mean() / _compute_mean_square(dense)


def _compute_mean_square(tensor: Tensor) -> Tensor:
    return tensor.square().mean().clamp(min=1e-12)
