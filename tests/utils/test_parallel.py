import os
import subprocess
import sys

FORK_SCRIPT = """
import os, signal, threading
import numpy as np
from secateur.utils.parallel import limit_blas_threads

def multiply_matrices():
    with limit_blas_threads():
        np.ones((50, 50)) @ np.ones((50, 50))

def multiply_forever():
    while True:
        multiply_matrices()

threading.Thread(target=multiply_forever, daemon=True).start()
for _ in range(30):
    if not os.fork():
        signal.alarm(20)
        multiply_matrices()
        os._exit(0)
    assert os.wait()[1] == 0
os._exit(0)
"""
LATE_IMPORT_SCRIPT = """
import numpy
from threadpoolctl import threadpool_info
from secateur.utils.parallel import limit_blas_threads

def get_thread_counts():
    return {library["num_threads"] for library in threadpool_info()}

original = get_thread_counts()
with limit_blas_threads():
    import scipy.linalg
    with limit_blas_threads():
        assert get_thread_counts() == {1}
assert get_thread_counts() == original
"""


def run_script(script):
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "2", "OMP_NUM_THREADS": "2"}
    return subprocess.call([sys.executable, "-c", script], env=environment, timeout=120)


def test_fork_while_another_thread_holds_the_limit():
    assert run_script(FORK_SCRIPT) == 0


def test_limit_covers_blas_that_is_loaded_later():
    assert run_script(LATE_IMPORT_SCRIPT) == 0
