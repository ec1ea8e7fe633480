"""Elementary functions and random numbers as branch-free float32 code, which LLVM vectorizes."""

from functools import partial
from typing import Any

import numba
import numpy as np

from secateur.utils.jit import compile_cached

f32 = np.float32
u32 = np.uint32
u64 = np.uint64

# Kernels allocate nothing, so reference counting is off: threads would contend for its counters.
# Sums are never reordered, so a result does not depend on which compiled copy produced it.
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "fastmath": {"contract", "nsz"}}
_UNWRAPPED: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
jit_entry = partial(compile_cached, options=_OPTIONS | {"nogil": True})
jit_internal = numba.njit(**_UNWRAPPED)  # called only from other compiled functions
jit_scalar = numba.njit(forceinline=True, **_UNWRAPPED)

EXP_LIMIT = 60  # derived: e^±60 times a 24-bit uniform number is a normal float32


@jit_scalar
def compute_exp(x: np.float32) -> np.float32:
    """Return eˣ as 2ⁿ times a Taylor polynomial, with x clipped to ±EXP_LIMIT."""
    power = min(max(x, f32(-EXP_LIMIT)), f32(EXP_LIMIT)) * f32(1.4426950408889634)
    exponent = np.floor(power + f32(0.5))
    r = (power - exponent) * f32(0.6931471805599453)
    tail = f32(1 / 24) + r * (f32(1 / 120) + r * f32(1 / 720))
    series = f32(1) + r * (f32(1) + r * (f32(1 / 2) + r * (f32(1 / 6) + r * tail)))
    return series * np.int32((np.int32(exponent) + 127) << 23).view(np.float32)


@jit_scalar
def compute_log(x: np.float32) -> np.float32:
    """Return log x for x = 2ⁿ · m > 0, from log m = 2 artanh((m − 1) / (m + 1))."""
    bits = f32(x).view(np.int32)
    exponent = np.int32(np.int32(bits - 0x3F3504F3) >> 23)  # puts m in [√½, √2)
    mantissa = np.int32(bits - (exponent << 23)).view(np.float32)
    s = (mantissa - f32(1)) / (mantissa + f32(1))
    q = s * s
    series = s * (f32(2) + q * (f32(2 / 3) + q * (f32(2 / 5) + q * f32(2 / 7))))
    return series + f32(exponent) * f32(0.6931471805599453)


@jit_scalar
def estimate_sqrt(x: np.float32) -> np.float32:
    """Return √x within 4%, by halving the exponent."""
    return np.int32((f32(x).view(np.int32) >> 1) + 0x1FBB4F2E).view(np.float32)


@jit_scalar
def derive_seed(seed: int, index: int) -> np.int64:
    """Return an independent seed for each `index`: an element of the SplitMix64 sequence."""
    z = u64(seed) + u64(index + 1) * u64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> u64(30))) * u64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> u64(27))) * u64(0x94D049BB133111EB)
    return np.int64(z ^ (z >> u64(31)))


@jit_scalar
def generate_uniform(seed: int, index: int) -> np.float32:
    """Return a uniform number in (0, 1), by hashing. AVX2 multiplies only 32-bit integers."""
    x = u32(u32(u32(index) * u32(0x9E3779B9)) + u32(seed))
    x = u32(u32(x ^ (x >> u32(16))) * u32(0x85EBCA6B))
    x = u32(x ^ u32(seed >> 32))
    x = u32(u32(x ^ (x >> u32(13))) * u32(0xC2B2AE35))
    x = u32(u32(x ^ (x >> u32(16))) * u32(0x9E3779B9))
    return (f32(np.int32(x >> u32(9))) + f32(0.5)) * f32(2.0**-23)


@jit_scalar
def generate_normal(seed: int, index: int) -> np.float32:
    """Return a standard normal number, by the Box–Muller transform."""
    radius = np.sqrt(f32(-2) * compute_log(generate_uniform(seed, index)))
    angle = (generate_uniform(~seed, index) - f32(0.5)) * f32(np.pi)
    q = angle * angle
    tail = f32(1 / 120) - q * (f32(1 / 5040) - q * f32(1 / 362880))
    return radius * angle * (f32(1) - q * (f32(1 / 6) - q * tail))
