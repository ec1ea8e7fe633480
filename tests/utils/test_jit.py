import os
import subprocess
import sys

import numba
import pytest
from numba.core import caching

from secateur.rbm.scalar_math import jit_entry
from secateur.utils.jit import jit_kernel

SCRIPT = """
import hashlib
from sklearn.datasets import load_breast_cancer, load_digits
from secateur import RBM, PrunedMLPClassifier

X, y = load_breast_cancer(return_X_y=True)
network = PrunedMLPClassifier(alpha=1, cv=2).fit(X, y)
rbm = RBM(30, l1=0.001, n_iter=2).fit(load_digits().data / 16)
for result in network.predict_proba(X), rbm.components_:
    print(hashlib.sha256(result.tobytes()).hexdigest())
"""


def test_cold_and_warm_cache_give_identical_models(tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-c", SCRIPT]
    first, second = (subprocess.check_output(command, env=environment) for _ in range(2))
    assert any(tmp_path.rglob("*.nbc"))
    assert first == second


@pytest.mark.parametrize("decorator", [jit_kernel, jit_entry])
def test_kernel_runs_without_a_writable_cache_directory(monkeypatch, decorator):
    def raise_read_only(locator):
        raise PermissionError("Read-only file system")

    def add_one(x):
        return x + 1

    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", raise_read_only)
    with pytest.raises(RuntimeError, match="cannot cache"):
        numba.njit(cache=True)(add_one)
    assert decorator(add_one)(1) == 2
