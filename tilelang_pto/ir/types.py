"""Element types, named as PTODSL names them."""

from __future__ import annotations

import functools
import math
from typing import Any

import ml_dtypes
import numpy as np

LANES = 64
"""32-bit lanes in one vector register."""
BLOCK_BYTES = 32
"""The unit of UB alignment."""

NUMPY: dict[str, Any] = {
    "bool": np.bool_,
    "si8": np.int8,
    "si16": np.int16,
    "si32": np.int32,
    "si64": np.int64,
    "ui8": np.uint8,
    "ui16": np.uint16,
    "ui32": np.uint32,
    "ui64": np.uint64,
    "f8e4m3": ml_dtypes.float8_e4m3fn,
    "f8e5m2": ml_dtypes.float8_e5m2,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f32": np.float32,
}
TVM_NAMES = {name: np.dtype(kind).name for name, kind in NUMPY.items()}
_BYTES = {name: np.dtype(kind).itemsize for name, kind in NUMPY.items()}
_NATIVE = {
    "f16": {"add", "sub", "mul", "min", "max", "abs", "neg"},
    "bf16": {"add", "sub", "mul", "min", "max"},
    **{dtype: {"add", "sub", "mul", "min", "max", "and", "or", "xor", "not"} for dtype in ("si16", "ui16")},
    **{dtype: {"add", "sub", "min", "max", "and", "or", "xor", "not"} for dtype in ("si8", "ui8")},
}


def size_of(dtype: str) -> int:
    return _BYTES[dtype]


def bits_of(dtype: str) -> int:
    return 8 * _BYTES[dtype]


def is_int(dtype: str) -> bool:
    return dtype[1] == "i"


def is_signed(dtype: str) -> bool:
    return dtype[0] == "s"


def is_float(dtype: str) -> bool:
    return dtype != "bool" and dtype[1] != "i"


def is_float8(dtype: str) -> bool:
    return dtype.startswith("f8")


def largest(dtype: str) -> float:
    """The largest finite value of a float type."""
    return float(ml_dtypes.finfo(NUMPY[dtype]).max)


def is_narrow(dtype: str) -> bool:
    return dtype != "bool" and _BYTES[dtype] < 4


def is_native(op: str, dtype: str) -> bool:
    """Whether one exact instruction does `op` on a narrow `dtype`, so that it need not be widened."""
    return op in _NATIVE.get(dtype, ())


def widened(dtype: str) -> str:
    """The 32-bit type that holds every value of `dtype`."""
    if not is_narrow(dtype):
        return dtype
    return "f32" if is_float(dtype) else dtype[:2] + "32"


def unsigned(dtype: str) -> str:
    """The unsigned integer type as wide as `dtype`."""
    return f"ui{bits_of(dtype)}"


@functools.cache
def value_range(dtype: str) -> tuple[Any, Any]:
    if dtype == "bool":
        return 0, 1
    if is_float(dtype):
        return -math.inf, math.inf
    info = np.iinfo(NUMPY[dtype])
    return int(info.min), int(info.max)


def represent(value: Any, dtype: str) -> Any:
    """`value` as `dtype` holds it: integers wrap and floats round to nearest."""
    if dtype == "bool":
        return bool(value)
    if is_int(dtype):
        low, high = value_range(dtype)
        return (int(value) - low) % (high - low + 1) + low
    with np.errstate(all="ignore"):
        return float(NUMPY[dtype](np.float32(value)))


def registers(dtype: str, lanes: int) -> int:
    """Physical registers that one value takes."""
    return max(1, lanes * (4 if dtype == "bool" else size_of(dtype)) // (4 * LANES))
