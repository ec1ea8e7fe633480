"""Learning-rate schedules."""

import numpy as np


def make_linear_decay(n_steps: int, start: float, end: float) -> np.ndarray:
    """Return a learning-rate multiplier per step: linear from `start` to `end`, capped at 1.

    With `start` above 1, the rate is constant at first and then decays.
    """
    return np.minimum(1, np.linspace(start, end, n_steps))
