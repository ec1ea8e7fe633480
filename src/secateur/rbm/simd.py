"""Vector and atomic operations that Numba cannot express, written in portable LLVM IR.

LLVM splits each vector into registers of the processor's own width. The operations take pointers to
float32 values and check no bounds. Numba's cache does not detect a change in this file, so delete
`__pycache__` after editing it. `Any` stands for Numba's and llvmlite's untyped objects.
"""

import sys
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

# The side of a square block of weights. Derived: 64 float32 sums fit in registers (4 with AVX-512,
# 8 with AVX2, 16 with NEON), 64 flags in one integer, and a block (16 KiB) in the L1 cache.
TILE = 64
TRANSPOSE_SIZE = 8

type Definition = tuple[Any, Callable[..., Any]]

_define_intrinsic: Any = intrinsic  # callers omit the typing context, which its type hints miss
_FLOAT = ir.FloatType()
_INT32 = ir.IntType(32)
_INT64 = ir.IntType(64)

yield_processor = types.ExternalFunction(
    "SwitchToThread" if sys.platform == "win32" else "sched_yield", types.int32()
)


def _load_vector(builder: Any, pointer: Any, length: int) -> Any:
    vector_pointer = builder.bitcast(pointer, ir.VectorType(_FLOAT, length).as_pointer())
    return builder.load(vector_pointer, align=4)


def _store_vector(builder: Any, vector: Any, pointer: Any) -> None:
    builder.store(vector, builder.bitcast(pointer, vector.type.as_pointer()), align=4)


def _shuffle_vectors(builder: Any, first: Any, second: Any, indices: list[int]) -> Any:
    mask = ir.Constant(ir.VectorType(_INT32, len(indices)), indices)
    return builder.shuffle_vector(first, second, mask)


@_define_intrinsic
def get_pointer(_: Any, array: Any, index: Any) -> Definition:
    """Return the address of array[index], where `index` is a tuple of integers."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        structure = context.make_array(array)(context, builder, arguments[0])
        indices = [
            context.cast(builder, value, value_type, types.intp)
            for value, value_type in zip(
                cgutils.unpack_tuple(builder, arguments[1]), index, strict=True
            )
        ]
        return cgutils.get_item_pointer(context, builder, array, structure, indices)

    return types.CPointer(array.dtype)(array, index), generate_code


@_define_intrinsic
def find_nonzero(_: Any, values: Any) -> Definition:
    """Return a bit mask of the non-zero entries of values[:TILE]."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = _load_vector(builder, arguments[0], TILE)
        is_nonzero = builder.fcmp_unordered("!=", vector, ir.Constant(vector.type, None))
        return builder.bitcast(is_nonzero, _INT64)

    return types.int64(values), generate_code


@_define_intrinsic
def accumulate_rows(
    _: Any, mask: Any, coefficients: Any, block: Any, initial: Any, output: Any
) -> Definition:
    """Set output = initial + Σ coefficients[i] · block[i] over the set bits i of `mask`.

    `block` is a contiguous TILE × TILE matrix. `initial` and `output` have TILE entries.
    """

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        mask, coefficients, block, initial, output = arguments
        remaining = cgutils.alloca_once_value(builder, mask)
        total = cgutils.alloca_once_value(builder, _load_vector(builder, initial, TILE))
        with cgutils.for_range(builder, builder.ctpop(mask)):
            bits = builder.load(remaining)
            index = builder.cttz(bits, cgutils.true_bit)
            builder.store(builder.and_(bits, builder.sub(bits, _INT64(1))), remaining)
            coefficient = _load_vector(builder, builder.gep(coefficients, [index]), 1)
            broadcast = _shuffle_vectors(builder, coefficient, coefficient, [0] * TILE)
            row_pointer = builder.gep(block, [builder.mul(index, _INT64(TILE))])
            row = _load_vector(builder, row_pointer, TILE)
            term = builder.fmul(broadcast, row, flags=["contract"])
            builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
        _store_vector(builder, builder.load(total), output)

    return types.void(types.int64, coefficients, block, initial, output), generate_code


# An 8 × 8 transposition in three stages, each of which combines rows a fixed distance apart:
# (distance, indices of the first result, indices of the second). Each shuffle is one instruction.
_TRANSPOSE_STAGES = (
    (2, [0, 8, 1, 9, 4, 12, 5, 13], [2, 10, 3, 11, 6, 14, 7, 15]),
    (1, [0, 8, 1, 9, 4, 12, 5, 13], [2, 10, 3, 11, 6, 14, 7, 15]),
    (4, [0, 1, 2, 3, 8, 9, 10, 11], [4, 5, 6, 7, 12, 13, 14, 15]),
)


@_define_intrinsic
def transpose_square(
    _: Any, source: Any, source_stride: Any, target: Any, target_stride: Any
) -> Definition:
    """Copy a square of side TRANSPOSE_SIZE from `source` to `target`, transposed."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        source, source_stride, target, target_stride = arguments

        def get_row(pointer: Any, stride: Any, index: int) -> Any:
            return builder.gep(pointer, [builder.mul(stride, _INT64(index))])

        rows = [
            _load_vector(builder, get_row(source, source_stride, index), TRANSPOSE_SIZE)
            for index in range(TRANSPOSE_SIZE)
        ]
        for distance, low, high in _TRANSPOSE_STAGES:
            for index in range(TRANSPOSE_SIZE):
                if not index & distance:
                    first, second = rows[index], rows[index + distance]
                    rows[index] = _shuffle_vectors(builder, first, second, low)
                    rows[index + distance] = _shuffle_vectors(builder, first, second, high)
        for index, row in enumerate(rows):
            _store_vector(builder, row, get_row(target, target_stride, index))

    return types.void(source, types.int64, target, types.int64), generate_code


@_define_intrinsic
def load_atomic(_: Any, counter: Any) -> Definition:
    """Return an int64 that other threads update."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load_atomic(arguments[0], "acquire", 8, typ=_INT64)

    return types.int64(counter), generate_code


@_define_intrinsic
def increment_atomic(_: Any, counter: Any) -> Definition:
    """Add 1 to an int64, and publish this thread's earlier writes."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.atomic_rmw("add", arguments[0], _INT64(1), "acq_rel")

    return types.void(counter), generate_code


@_define_intrinsic
def try_increment(_: Any, counter: Any, expected: Any) -> Definition:
    """Add 1 to an int64 if it equals `expected`, atomically. Return whether it did."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        counter, expected = arguments
        result = builder.cmpxchg(
            counter, expected, builder.add(expected, _INT64(1)), "acq_rel", "acquire"
        )
        return builder.extract_value(result, 1)

    return types.boolean(counter, types.int64), generate_code
