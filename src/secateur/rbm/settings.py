"""Training hyperparameters: their validation, their automatic values, and the tuned constants."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from secateur.utils.errors import InputError
from secateur.utils.validation import check_choice, check_integer, check_real

MAX_WEIGHTS = 200_000_000  # training keeps up to six float32 arrays of this size
MAX_WEIGHT_MAGNITUDE = 1000.0  # training has diverged beyond this
MIN_WORK_PER_THREAD = 500_000  # weights × batch size; below this, synchronization dominates

# Initialization and the optimizer, tuned on MNIST and the letters.
INITIAL_WEIGHT_NORM = 0.3  # of each hidden unit
INITIAL_HIDDEN_BIAS = -2.0  # units that are mostly off learn local features, and are fast to sum
BASE_LEARNING_RATE = 0.013  # for MAX_AUTO_BATCH_SIZE samples and at most SHORT_RUN_UPDATES
SHORT_RUN_UPDATES = 2_000  # a longer run divides the rate by the fourth root of its relative length
CD_RATE_FACTOR = 2  # only persistent chains have to keep up with the weights
ADAPTIVE_BIAS_RATE = 3.0  # relative to the weights; pushes chains out of an overfilled mode
LEARNING_RATE_WARMUP_UPDATES = 20
MAX_PENALTY_WARMUP_UPDATES = 1_000  # the full penalty would erase the random initialization
L1_MOMENTUM = 0.9  # averages the gradient, whose noise would move weights off zero
EMA_RATE = 0.01  # of the hidden offsets and the squared gradients
GRADIENT_FLOOR = 0.02  # a smaller gradient comes from a rarely active unit, and is not scaled up
MAX_NOISE_GRADIENT = 3.0  # limits an outlier's effect on a Gaussian unit's noise
IMPUTATION_STEPS = 4  # Gibbs steps that sample a batch's missing values

# The chains, tuned on the genome and MNIST. Restarts keep every mode of the data occupied.
CHAIN_LIFETIME = 200  # the mean number of updates until a chain restarts from a training sample
LIFETIME_GROWTH = 0.2  # per update, from 0: modes form early, and must not lose their chains
MOVED_CHAIN_FRACTION = 0.1  # moved into a spurious mode when one is found

# Automatic run length and batch size, tuned on the same data.
AUTO_UPDATES = 10_000
MIN_AUTO_EPOCHS = 5
MAX_AUTO_EPOCHS = 1_000
MIN_AUTO_BATCH_SIZE = 10
MAX_AUTO_BATCH_SIZE = 100
AUTO_BATCHES_PER_EPOCH = 10
MIN_CHECKED_STREAM_SAMPLES = 500  # a smaller `partial_fit` costs less than a check for collapse
STREAM_BATCH_SIZE = 50
STREAM_RATE_FACTOR = 0.5
STREAM_DECAY_UPDATES = 300  # the rate of `partial_fit` is ∝ 1 / √(1 + update / this)

# The automatic L1 penalty is a constant over √n_samples, like the sampling error of the gradient.
# This and the stages were tuned on the letters, dna, nips, nltcs, the genome and Kunitz.
SINGLE_RUN_PENALTY = 0.15
FULL_PENALTY_EPOCHS = 100  # a shorter run overfits less, and its penalty is smaller in proportion
FIRST_STAGE_PENALTY = 0.24  # halved by each later stage

N_STAGES = 5  # at most, before the last one on all samples
N_FRESH_STAGES = 2
MAX_FAILED_STAGES = 2  # in a row
STAGE_UPDATES = 2_000
MAX_STAGE_EPOCHS = 200
FIRST_FIXED_STAGE_LENGTH = 1 / 8  # relative to STAGE_UPDATES; doubled by each later stage
STAGE_RATE_FACTOR = 1.5
STAGE_WARMUP_UPDATES = 200  # of the penalty, so that fresh hidden units can grow
MIN_FRESH_UNITS = 16
MIN_UNIT_NORM = 0.1  # a hidden unit with smaller weights is dropped; it is worth under 0.001 nats
MAX_STAGED_SAMPLES = 40_000  # with more, AUTO_UPDATES is too short to overfit
VALIDATION_FRACTION = 0.15
MAX_VALIDATION_SAMPLES = 2_000
BASELINE_STANDARD_ERRORS = 2  # the validation gain that is required over independent units
FINAL_RATE_FACTORS = (1.0, 0.25)  # the last stage is retried at a lower rate if it fails
# A single run is calibrated if that takes a moderate part of its time: its work is updates × batch
# size. A run of many epochs is always calibrated, because on small data both are quick.
MIN_CALIBRATED_WORK = 200_000
MIN_FINELY_CALIBRATED_WORK = AUTO_UPDATES * MAX_AUTO_BATCH_SIZE
MIN_CALIBRATED_EPOCHS = 20


@dataclass(frozen=True)
class TrainingSettings:
    """The hyperparameters of one run, with every "auto" resolved."""

    l1: float
    l2: float
    fit_intercept: bool
    is_persistent: bool
    gibbs_steps: int
    learning_rate: float
    is_adaptive: bool  # each step is divided by the root mean square of its gradient
    momentum: float
    batch_size: int
    n_epochs: int
    n_updates: int | None  # None for `partial_fit`, whose stream has no end
    penalty_warmup_updates: int

    def compute_learning_rates(self, updates: np.ndarray) -> np.ndarray:
        """Return the learning rate at each zero-based update. An explicit rate is constant."""
        if not self.is_adaptive:
            return np.full(len(updates), self.learning_rate)
        rates = self.learning_rate * np.minimum(1, (updates + 1) / LEARNING_RATE_WARMUP_UPDATES)
        if self.n_updates is None:
            return rates * STREAM_RATE_FACTOR / np.sqrt(1 + updates / STREAM_DECAY_UPDATES)
        return rates * (1 - updates / self.n_updates)

    def compute_penalty_fractions(self, updates: np.ndarray) -> np.ndarray:
        """Return the fraction of the penalties that applies at each zero-based update."""
        return np.minimum(1, (updates + 1) / (self.penalty_warmup_updates + 1))


def resolve_settings(
    options: Mapping[str, Any],
    n_samples: int,
    effective_size: float | None = None,
    is_stream: bool = False,
) -> TrainingSettings:
    """Return the settings of a single run, from options that `check_options` accepted."""
    batch_size = _resolve_batch_size(options["batch_size"], n_samples, is_stream)
    n_batches = math.ceil(n_samples / batch_size)
    n_epochs = resolve_epoch_count(options["n_iter"], n_batches, AUTO_UPDATES, MAX_AUTO_EPOCHS)
    if is_stream:
        n_epochs = 1
    n_updates = n_epochs * n_batches
    is_persistent = options["sampler"] != "cd"

    l1 = options["l1"]
    momentum = options["momentum"]
    if momentum == "auto":
        momentum = L1_MOMENTUM if l1 != "auto" and l1 > 0 else 0.0
    if l1 == "auto":
        repetition = min(1, n_epochs / FULL_PENALTY_EPOCHS)
        l1 = SINGLE_RUN_PENALTY * repetition / math.sqrt(effective_size or n_samples)
        l1 = l1 if _has_automatic_penalty(options) else 0.0

    learning_rate = options["learning_rate"]
    is_adaptive = learning_rate == "auto"
    if is_adaptive:
        relative_length = 1 if is_stream else max(1, n_updates / SHORT_RUN_UPDATES)
        learning_rate = BASE_LEARNING_RATE * math.sqrt(min(1, batch_size / MAX_AUTO_BATCH_SIZE))
        learning_rate *= (1 if is_persistent else CD_RATE_FACTOR) / relative_length**0.25
    if is_adaptive or options["momentum"] == "auto":
        learning_rate *= 1 - momentum  # so that momentum only averages the gradient

    max_warmup = MAX_PENALTY_WARMUP_UPDATES
    return TrainingSettings(
        l1=float(l1),
        l2=float(options["l2"]),
        fit_intercept=bool(options["fit_intercept"]),
        is_persistent=is_persistent,
        gibbs_steps=int(options["gibbs_steps"]),
        learning_rate=float(learning_rate),
        is_adaptive=is_adaptive,
        momentum=float(momentum),
        batch_size=batch_size,
        n_epochs=n_epochs,
        n_updates=None if is_stream else n_updates,
        penalty_warmup_updates=max_warmup if is_stream else min(max_warmup, n_updates // 3),
    )


def make_stages(
    options: Mapping[str, Any], n_samples: int, effective_size: float
) -> list[TrainingSettings]:
    """Return the stages to choose from by validation, or none if a single run applies."""
    is_automatic = options["n_iter"] == options["learning_rate"] == "auto"
    is_likelihood = options["sampler"] != "cd" and options["fit_intercept"]
    if not (is_automatic and is_likelihood and n_samples < MAX_STAGED_SAMPLES):
        return []
    n_training = max(1, n_samples - count_validation_samples(n_samples))
    batch_size = _resolve_batch_size(options["batch_size"], n_training, is_stream=False)
    n_epochs = min(STAGE_UPDATES / math.ceil(n_training / batch_size), MAX_STAGE_EPOCHS)
    has_automatic_penalty = _has_automatic_penalty(options)
    stages = []
    for index in range(N_STAGES):
        # With a fixed penalty only the run length can prevent overfitting, so it starts short.
        length = 1 if has_automatic_penalty else FIRST_FIXED_STAGE_LENGTH * 2**index
        settings = resolve_settings({**options, "n_iter": math.ceil(length * n_epochs)}, n_training)
        if has_automatic_penalty:
            l1 = FIRST_STAGE_PENALTY / 2**index / math.sqrt(effective_size)
            settings = replace(settings, l1=l1)
        stages.append(replace(settings, learning_rate=STAGE_RATE_FACTOR * settings.learning_rate))
    return stages


def count_validation_samples(n_samples: int) -> int:
    """Return the size of the split on which the stages are scored."""
    return math.ceil(min(VALIDATION_FRACTION * n_samples, MAX_VALIDATION_SAMPLES))


def _has_automatic_penalty(options: Mapping[str, Any]) -> bool:
    is_automatic = options["l1"] == options["learning_rate"] == "auto"
    return is_automatic and not options["l2"] and options["sampler"] != "cd"


def _resolve_batch_size(batch_size: int | str, n_samples: int, is_stream: bool) -> int:
    if batch_size != "auto":
        return int(batch_size) if is_stream else min(int(batch_size), n_samples)
    if is_stream:
        return STREAM_BATCH_SIZE
    return min(max(n_samples // AUTO_BATCHES_PER_EPOCH, MIN_AUTO_BATCH_SIZE), MAX_AUTO_BATCH_SIZE)


def resolve_epoch_count(
    n_iter: int | str, n_batches: float, n_updates: int, max_epochs: int
) -> int:
    """Return `n_iter`, or for "auto" the epochs that make about `n_updates` updates."""
    if n_iter != "auto":
        return int(n_iter)
    return min(max(math.ceil(n_updates / n_batches), MIN_AUTO_EPOCHS), max_epochs)


def check_options(options: Mapping[str, Any], n_visible: int = 0) -> None:
    """Raise `InputError` for an invalid constructor parameter of `RBM`."""
    check_choice("visible", options["visible"], ("auto", "binary", "categorical", "gaussian"))
    check_choice("sampler", options["sampler"], ("auto", "pcd", "cd"))
    check_integer("n_components", options["n_components"])
    check_integer("gibbs_steps", options["gibbs_steps"])
    check_integer("batch_size", options["batch_size"], allow=["auto"])
    check_integer("n_iter", options["n_iter"], 0, allow=["auto"])
    check_real("l1", options["l1"], allow=["auto"])
    check_real("l2", options["l2"])
    check_real("momentum", options["momentum"], 0, 1, allow=["auto"])
    check_real("learning_rate", options["learning_rate"], closed="neither", allow=["auto"])
    n_jobs = options["n_jobs"]
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise InputError(f"`n_jobs` must be a non-zero integer or None, got {n_jobs!r}.")
    if (n_weights := n_visible * int(options["n_components"])) > MAX_WEIGHTS:
        raise InputError(
            f"{n_visible:,} visible and {options['n_components']:,} hidden units make "
            f"{n_weights:,} weights, and the limit is {MAX_WEIGHTS:,}. Lower `n_components`."
        )
