"""Numba decorators, with the compiler options that all kernels share."""

import logging
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numba

logger = logging.getLogger(__name__)

# Callees are inlined, so that each entry point contains all of its code. A shared callee would be
# optimized again in each caller, and which copy runs, and so the order of summation, would depend
# on the state of the cache.
_COMMON_OPTIONS: dict[str, Any] = {"forceinline": True, "error_model": "numpy"}
# Entry points release the GIL, so that folds run in parallel on threads.
_ENTRY_POINT_OPTIONS: dict[str, Any] = _COMMON_OPTIONS | {"nogil": True}
# Generating the Python and C wrappers takes much of the compile time.
_CALLEE_OPTIONS: dict[str, Any] = _COMMON_OPTIONS | {
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}
# Sums may be reordered, but NaN and infinity propagate, so that divergence can be detected.
_NAN_SAFE_FASTMATH = {"contract", "reassoc", "arcp", "nsz"}


def compile_cached(function: Callable, options: dict[str, Any]) -> Any:
    """Apply `numba.njit` with `cache=True`, which itself raises if no directory is writable."""
    dispatcher = numba.njit(**options)(function)
    if dispatcher is not function:  # NUMBA_DISABLE_JIT returns the function itself
        try:
            dispatcher.enable_caching()
        except RuntimeError:  # neither the installation nor the home directory is writable
            _log_missing_cache()
    return dispatcher


@cache  # once per process
def _log_missing_cache() -> None:
    logger.info(
        "No writable directory was found for Numba's cache, so every run compiles again. "
        "Set NUMBA_CACHE_DIR to avoid that."
    )


jit_kernel = partial(compile_cached, options=_ENTRY_POINT_OPTIONS | {"fastmath": True})
jit_nan_safe_kernel = partial(
    compile_cached, options=_ENTRY_POINT_OPTIONS | {"fastmath": _NAN_SAFE_FASTMATH}
)
jit_inline = numba.njit(fastmath=True, **_CALLEE_OPTIONS)  # callable only from compiled code
