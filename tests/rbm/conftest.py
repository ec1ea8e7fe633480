import itertools

import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp

from secateur.rbm.parameters import RBMParameters
from secateur.rbm.visible_layout import BINARY, CATEGORICAL, VisibleLayout


class EnumeratedRBM:
    """An RBM with 3 hidden units, and its joint distribution computed from the energy alone."""

    def __init__(self, sizes):
        sizes = np.array(sizes)
        n_visible = sizes.sum()
        rng = np.random.default_rng(0)
        weights = rng.normal(0, 1, (n_visible, 3))
        visible_bias = rng.normal(0, 0.5, n_visible)
        hidden_bias = rng.normal(0, 0.5, 3)
        values = [np.eye(size) if size > 1 else np.array([[0.0], [1.0]]) for size in sizes]
        self.visible = np.array([np.concatenate(state) for state in itertools.product(*values)])
        self.hidden = np.array(list(itertools.product((0.0, 1.0), repeat=3)))
        layout = VisibleLayout(np.where(sizes > 1, CATEGORICAL, BINARY), sizes)
        mean = self.visible.mean(axis=0)
        self.model = RBMParameters(weights, visible_bias, hidden_bias, layout, mean)
        self.parameters = weights.T, visible_bias, hidden_bias
        self.log_z, self.joint = self.compute_distribution(weights, visible_bias, hidden_bias)
        self.marginal = self.joint.sum(axis=1)

    def compute_distribution(self, weights, visible_bias, hidden_bias):
        interactions = self.visible @ weights @ self.hidden.T
        log_joint = (
            interactions + (self.visible @ visible_bias)[:, None] + self.hidden @ hidden_bias
        )
        return logsumexp(log_joint), np.exp(log_joint - logsumexp(log_joint))

    def compute_distance(self, samples, expected=None):
        """Return the total variation distance between the samples' frequencies and p(v)."""
        frequencies = (samples[:, None] == self.visible).all(axis=2).mean(axis=0)
        assert frequencies.sum() == pytest.approx(1)
        return np.abs(frequencies - (self.marginal if expected is None else expected)).sum() / 2


@pytest.fixture(scope="session")
def tiny():
    return EnumeratedRBM([1] * 5)


@pytest.fixture(scope="session", params=[[1] * 5, [1, 3, 1, 2]], ids=["binary", "mixed"])
def enumerated(request):
    return EnumeratedRBM(request.param)


@pytest.fixture(scope="session")
def bars():
    """Images of 6 × 6 in which each row is on as a whole, with probability 0.3."""
    is_on = np.random.default_rng(0).random((600, 6)) < 0.3
    return np.repeat(is_on, 6, axis=1).astype(np.float32)


@pytest.fixture(scope="session")
def clusters():
    """Three tight clusters, in columns of very different scales and offsets."""
    rng = np.random.default_rng(0)
    points = rng.normal(0, 3, (3, 5))[rng.integers(3, size=600)] + rng.normal(0, 0.7, (600, 5))
    return points * [1, 1e-3, 1e4, 10, 1] + [0, 5, 0, 1e8, -3]


@pytest.fixture(scope="session")
def modes():
    """Four equally frequent binary clusters that no Gibbs chain crosses, and their centers."""
    rng = np.random.default_rng(0)
    centers = rng.random((4, 100)) < 0.5
    is_flipped = rng.random((800, 100)) < 0.05
    return (centers[np.arange(800) % 4] ^ is_flipped).astype(np.float32), centers


@pytest.fixture(scope="session")
def customers():
    """A table in which every column depends on the segment."""
    rng = np.random.default_rng(0)
    segment = rng.integers(3, size=600)

    def add_noise(codes):
        return np.where(rng.random(600) < 0.1, rng.integers(3, size=600), codes)

    return pd.DataFrame(
        {
            "plan": np.array(["Basic", "Plus", "Pro"])[add_noise(segment)],
            "region": pd.Categorical.from_codes(add_noise(segment), ["EU", "NA", "APAC", "unused"]),
            "seats": np.array([1, 2, 5])[add_noise(segment)],
            "is_active": add_noise(segment) > 0,
            "has_card": (add_noise(segment) == 2).astype(int),
            "spend": rng.normal(100 + 50 * segment, 10),
            "joined": pd.Timestamp("2020-01-01")
            + pd.to_timedelta(rng.integers(900, size=600), "D"),
        }
    )
