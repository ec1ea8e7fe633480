import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

# The hub's HTTP client hands this timeout to epoll, which overflows past 24 days.
if timeout := os.environ.get("HF_HUB_ETAG_TIMEOUT"):
    os.environ["HF_HUB_ETAG_TIMEOUT"] = str(min(int(timeout), 24 * 3600))


@pytest.fixture(scope="session")
def shared_data():
    directory = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("the public data directory ../shared/data is absent")
    return directory


@pytest.fixture(scope="session")
def require_hub_model():
    """A function that skips the test if the model with a given name cannot be downloaded."""

    def download_config(name):
        hub = pytest.importorskip("huggingface_hub")
        try:
            hub.hf_hub_download(name, "config.json")
        except OSError as error:
            pytest.skip(f"{name} cannot be downloaded from the model hub: {error}")

    return download_config


@pytest.fixture(scope="session")
def loans():
    """A table of mixed column types, its labels, and each row's true probability of "bad"."""
    rng, n = np.random.default_rng(0), 1200
    X = pd.DataFrame(
        {
            "customer": [f"C{number}" for number in range(n)],
            "income": rng.lognormal(10, 0.7, n).round(),
            "late": rng.poisson(1, n),
            "purpose": rng.choice(["car", "house", "holiday"], n),
            "owner": rng.random(n) < 0.5,
            "opened": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(900, size=n), "D"),
            "noise": rng.normal(size=n).round(3),
            "branch": "north",
        }
    )
    logit = 0.9 * X.late - 2 * (np.log(X.income) - 10) + 1.5 * (X.purpose == "holiday") - 2.5
    X.loc[::25, "income"] = np.nan
    risk = 1 / (1 + np.exp(-logit.to_numpy()))
    return X, pd.Series(np.where(rng.random(n) < risk, "bad", "good")), risk
