"""The number of gradient steps for steps="auto". It does not depend on the speed of a machine."""

import math

from torch import nn

from secateur.torch.calibration.statistics import CalibrationStatistics
from secateur.torch.model.offloading import get_device

# Fine-tuning with Adam, tuned on MLPNet.
MAX_FINETUNING_STEPS = 12_000
MAX_FINETUNING_EPOCHS = 300
SMALL_DATA_STEPS = 2000
MIN_FINETUNING_STEPS = 200  # fewer give no measurable gain
MULTIPLICATION_BUDGET = 1e11  # in the forward passes of all steps
CALL_OVERHEAD = 1e6  # multiplications that take as long as one layer call in Python

# Distillation with SOAP: the FLOPs of all steps. On a CPU, about three minutes of two AVX2 cores.
CPU_FLOPS_BUDGET = 2e13
ACCELERATOR_FLOPS_BUDGET = 1e15
MAX_PARAMETERS = 4e8  # training takes about 36 bytes for each, which must fit a 24 GB GPU
MAX_DISTILLATION_EPOCHS = 100
MAX_DISTILLATION_STEPS = 1000
MIN_DISTILLATION_STEPS = 50  # fewer are not worth the memory of the optimizer

# Tuned on MLPNet, a small CNN, two small transformers and a regression MLP.
FULL_BUDGET_ERROR = 0.1  # the distance from the dense outputs that gets every step of a budget
MIN_SCALED_STEPS = 200


def count_finetuning_steps(
    statistics: CalibrationStatistics, batch_count: int, has_labels: bool
) -> int:
    """Return what fits in `MULTIPLICATION_BUDGET`: at least one epoch over labels, or else 0."""
    if not statistics.has_trainable_layers:
        return 0
    step_cost = statistics.multiplications + CALL_OVERHEAD * statistics.call_count
    budget_steps = MULTIPLICATION_BUDGET / max(step_cost, 1)
    # Without labels, SMALL_DATA_STEPS lowered the held-out error even from one batch of 64 rows.
    data_limit = max(MAX_FINETUNING_EPOCHS * batch_count, 0 if has_labels else SMALL_DATA_STEPS)
    step_count = int(min(MAX_FINETUNING_STEPS, data_limit, budget_steps))
    if has_labels:
        return max(step_count, batch_count)
    return step_count if step_count >= MIN_FINETUNING_STEPS else 0


def count_distillation_steps(model: nn.Module, step_flops: float, batch_count: int) -> int:
    """Return what fits in the FLOPs budget of the model's device, or 0."""
    is_cpu = get_device(model).type == "cpu"
    budget = CPU_FLOPS_BUDGET if is_cpu else ACCELERATOR_FLOPS_BUDGET
    if sum(parameter.numel() for parameter in model.parameters()) > MAX_PARAMETERS:
        return 0
    data_limit = MAX_DISTILLATION_EPOCHS * batch_count
    steps = int(min(MAX_DISTILLATION_STEPS, data_limit, budget / step_flops))
    return steps if steps >= MIN_DISTILLATION_STEPS else 0


def scale_steps(budget_steps: int, error: float) -> int:
    """Return the part of `budget_steps` to spend on a model whose output distance is `error`.

    If n steps leave about error / n to gain, their marginal gain is constant for n ∝ √error.
    """
    fraction = math.sqrt(max(error, 0) / FULL_BUDGET_ERROR) if error < FULL_BUDGET_ERROR else 1
    return min(budget_steps, max(MIN_SCALED_STEPS, round(fraction * budget_steps)))
