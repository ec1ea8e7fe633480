"""Run tasks in parallel, each with a single BLAS thread.

Multithreaded BLAS changes the last digits of results, and is slower on small matrices.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController
lazy from sklearn.utils.parallel import Parallel, delayed

_lock = threading.Lock()
_limits = ExitStack()
_limited_controllers: list[ThreadpoolController] = []
_holder_thread_ids: list[int] = []  # one entry per open `limit_blas_threads` block


@cache
def _get_controller(is_scipy_loaded: bool) -> ThreadpoolController:
    """Find the loaded BLAS libraries. The argument is a cache key: SciPy brings its own BLAS."""
    return ThreadpoolController()


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread. The limit is process-wide, so it is reference-counted."""
    with _lock:
        controller = _get_controller("scipy.linalg" in sys.modules)
        if controller not in _limited_controllers:
            _limits.enter_context(controller.limit(limits=1, user_api="blas"))
            _limited_controllers.append(controller)
        _holder_thread_ids.append(thread_id := threading.get_ident())
    try:
        yield
    finally:
        with _lock:
            _holder_thread_ids.remove(thread_id)
            if not _holder_thread_ids:
                _limits.close()
                _limited_controllers.clear()


def _reset_after_fork() -> None:
    """Release what other threads held, since only the forking thread exists in the child."""
    thread_id = threading.get_ident()
    _holder_thread_ids[:] = [holder for holder in _holder_thread_ids if holder == thread_id]
    _lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_reset_after_fork
    )


def run_parallel[T](
    function: Callable[..., T], argument_tuples: Iterable[tuple], n_jobs: int | None
) -> list[T]:
    """Return `function(*arguments)` for each tuple, on threads unless joblib is configured."""
    tasks = (delayed(_call_with_limit)(function, *arguments) for arguments in argument_tuples)
    return Parallel(n_jobs=n_jobs, prefer="threads", batch_size=1)(tasks)


def _call_with_limit[T](function: Callable[..., T], *arguments: object) -> T:
    with limit_blas_threads():
        return function(*arguments)
