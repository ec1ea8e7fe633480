"""The label-free scores, size and latency of a Hugging Face model, before and after pruning."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from transformers.utils import ModelOutput

from secateur.torch.calibration.batches import Batch, is_out_of_memory
from secateur.torch.calibration.padding import track_padding
from secateur.torch.huggingface.calibration_data import IGNORE_INDEX, Inputs
from secateur.torch.huggingface.pretrained import summarize_error
from secateur.torch.model.offloading import execute_on_device, should_offload
from secateur.torch.model.outputs import Outputs
from secateur.utils.errors import InputError

# The latency is the best of at least this many passes, over at least this long.
MIN_LATENCY_REPEATS = 5
MIN_LATENCY_SECONDS = 0.5


@dataclass(frozen=True)
class Measurements:
    """One model's results on the validation batches."""

    perplexity: float | None  # of a language model
    classes: list[Tensor]  # the top class of each sample, token or pixel, per batch
    values: list[Tensor]  # the first output other than logits, such as boxes, per batch
    nonzero_parameters: int
    byte_count: int
    latency: float | None  # seconds per sample; None if the model is offloaded

    def compute_scores(self, dense: Measurements) -> dict[str, float]:
        """Return the applicable scores by name."""
        if self.perplexity is not None:
            return {"perplexity": self.perplexity}
        scores = {}
        if self.classes:
            agreement = torch.cat(self.classes) == torch.cat(dense.classes)
            scores["top class same as dense"] = float(agreement.float().mean())
        elif all(rows.shape[1] > 1 for rows in self.values):  # for scalars it compares only signs
            pairs = zip(self.values, dense.values, strict=True)
            similarities = torch.cat([torch.cosine_similarity(*pair, dim=-1) for pair in pairs])
            scores["cosine similarity to dense"] = float(similarities.mean())
        if self.values:
            name = "relative error of other outputs" if self.classes else "relative error"
            scores[name] = _compute_relative_error(self.values, dense.values)
        return scores


def _compute_relative_error(values: list[Tensor], dense_values: list[Tensor]) -> float:
    """Return the RMSE over the dense standard deviation, so that an offset hides no error."""
    width = dense_values[0].shape[1]
    if any(rows.shape[1] != width for rows in dense_values) or sum(map(len, dense_values)) == 1:
        width = 1  # columns have no mean of their own
    actual, expected = (
        torch.cat([rows.reshape(-1, width) for rows in batches])
        for batches in (values, dense_values)
    )
    variance = expected.var(0, correction=0).mean()
    return float(((actual - expected).square().mean() / variance).sqrt())


@torch.no_grad()
def measure_model(
    model: nn.Module, batches: Sequence[Inputs], device: torch.device
) -> Measurements:
    """Run `model` on `device` over `batches`."""
    classes, values, losses, label_counts = [], [], [], []
    offload = should_offload(model, device)
    with execute_on_device(model, device, offload), track_padding(model):
        for batch in batches:
            result = _run_batch(model, batch)
            if "labels" in batch:
                losses.append(float(result["loss"]))
                label_counts.append(int((batch["labels"][:, 1:] != IGNORE_INDEX).sum()))
                continue
            outputs = Outputs.from_result(result)
            if outputs.logits is not None:
                classes.append(outputs.logits.argmax(-1).flatten().cpu())
            if outputs.values:
                values.append(_flatten_to_vectors(outputs.values[0]).cpu())
    latency = None if offload else _measure_latency(model, batches[0], device)
    return Measurements(
        math.exp(math.sumprod(losses, label_counts) / sum(label_counts)) if losses else None,
        classes,
        values,
        sum(int(parameter.count_nonzero()) for parameter in model.parameters()),
        sum(tensor.nbytes for tensor in set(model.state_dict(keep_vars=True).values())),
        latency,
    )


def _run_batch(model: nn.Module, batch: Inputs) -> ModelOutput:
    try:
        return Batch((), batch).run_forward(model)
    except Exception as error:  # a missing input raises any type, depending on the model class
        if is_out_of_memory(error):
            raise
        cause = error.__cause__ if isinstance(error, InputError) else error
        raise InputError(
            f"{type(model).__name__} does not run on {' and '.join(batch)} alone "
            f"({summarize_error(cause or error)}). If it needs both text and images, as CLIP does, "
            "pass the model and its batches to secateur.torch.prune or shrink in Python."
        ) from error


def _flatten_to_vectors(output: Tensor) -> Tensor:
    """Return a row for each token of a sequence, or for each image of a feature map."""
    return output.flatten(1) if output.ndim > 3 else output.reshape(-1, output.shape[-1])


def _measure_latency(model: nn.Module, batch: Inputs, device: torch.device) -> float:
    sample = Batch((), {key: value[:1] for key, value in batch.items() if key != "labels"})
    durations: list[float] = []
    while len(durations) < MIN_LATENCY_REPEATS or sum(durations) < MIN_LATENCY_SECONDS:
        start = time.perf_counter()
        sample.run_forward(model)
        torch.get_device_module(device).synchronize(device)
        durations.append(time.perf_counter() - start)
    return min(durations)
