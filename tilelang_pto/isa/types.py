"""Element types, and the types of PTODSL values. A dtype is PTODSL's name for it, as a string.

The region IR uses the same names, with "bool" for `i1`, and no signless or packed types.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from typing import Any

import ml_dtypes
import numpy as np

from tilelang_pto.isa.machine import REGISTER_BYTES

Array = np.ndarray[Any, Any]


class IsaError(Exception):
    """The assembler would refuse this call."""


def _integers(*widths: int, families: tuple[str, ...] = ("si", "ui", "i")) -> tuple[str, ...]:
    return tuple(f"{family}{width}" for width in widths for family in families)


INT8, INT16, INT32, INT64 = (_integers(width) for width in (8, 16, 32, 64))
INTEGERS = INT8 + INT16 + INT32
SIGNED = _integers(8, 16, 32, families=("si",))
FLOATS = ("f16", "bf16", "f32")
FP8 = ("f8e4m3", "f8e5m2")
FP4_PAIRS = ("f4e2m1x2", "f4e1m2x2")
#: Everything that a vector can hold.
LANE_DTYPES = (*INTEGERS, *FLOATS, *FP8, *FP4_PAIRS, "bf16x2", "f8e8m0", "hif8")
#: Everything that a physical register can hold.
REGISTER_DTYPES = LANE_DTYPES + INT64

_SCALAR_FLOATS = frozenset(FLOATS + FP8)
_SCALAR_INTEGERS = frozenset((*INTEGERS, *INT64, "i1", "index"))
_STORAGE: dict[str, np.dtype[Any]] = {
    name: np.dtype(kind)
    for name, kind in {
        **{name: f"{'i' if name[0] == 's' else 'u'}{int(name.lstrip('sui')) // 8}" for name in INTEGERS + INT64},
        **dict.fromkeys((*FP4_PAIRS, "f8e8m0", "hif8"), np.uint8),
        **dict.fromkeys(("i1", "bool"), np.bool_),
        "index": np.int64,
        "f16": np.float16,
        "bf16": ml_dtypes.bfloat16,
        "f32": np.float32,
        "f8e4m3": ml_dtypes.float8_e4m3fn,
        "f8e5m2": ml_dtypes.float8_e5m2,
        "bf16x2": np.uint32,
    }.items()
}
DTYPES = tuple(dtype for dtype in _STORAGE if dtype != "bool")
#: The dtypes of the region IR, with TVM's name for each.
TVM_NAMES = {
    dtype: _STORAGE[dtype].name for dtype in ("bool", *_integers(8, 16, 32, 64, families=("si", "ui")), *FP8, *FLOATS)
}
#: The other way round. TileLang's `float8_e4m3` is the format without infinities.
FROM_TVM = {name: dtype for dtype, name in TVM_NAMES.items()} | {"float8_e4m3": "f8e4m3", "uint1": "bool"}
#: 32-bit lanes in one vector register.
LANES = REGISTER_BYTES // 4
_NATIVE = {
    "f16": {"add", "sub", "mul", "div", "min", "max", "abs", "neg"},
    "bf16": {"add", "sub", "mul", "min", "max"},
    **{dtype: {"add", "sub", "mul", "min", "max", "and", "or", "xor", "not"} for dtype in ("si16", "ui16")},
    **{dtype: {"add", "sub", "min", "max", "and", "or", "xor", "not"} for dtype in ("si8", "ui8")},
}


def lane_dtype(dtype: str) -> np.dtype[Any]:
    """How a vector lane holds `dtype`. Signless integers are unsigned here; packed types are raw bits."""
    return _STORAGE[dtype]


def scalar_dtype(dtype: str) -> np.dtype[Any]:
    """How a scalar holds `dtype`. Signless integers are signed here."""
    return _STORAGE.get("s" + dtype, _STORAGE[dtype])


def itemsize(dtype: str) -> int:
    """Bytes of one element in memory."""
    return _STORAGE[dtype].itemsize


def bits(dtype: str) -> int:
    return 1 if dtype == "i1" else 8 * itemsize(dtype)


def is_integer(dtype: str) -> bool:
    return dtype in _SCALAR_INTEGERS


def is_float(dtype: str) -> bool:
    return dtype in _SCALAR_FLOATS


def is_signed(dtype: str) -> bool:
    return dtype[0] == "s"


def is_float8(dtype: str) -> bool:
    return dtype in FP8


def largest(dtype: str) -> float:
    """The largest finite value of a float type."""
    return float(ml_dtypes.finfo(_STORAGE[dtype]).max)


def is_narrow(dtype: str) -> bool:
    return dtype != "bool" and itemsize(dtype) < 4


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
    return f"ui{bits(dtype)}"


@functools.cache
def value_range(dtype: str) -> tuple[Any, Any]:
    if dtype == "bool":
        return 0, 1
    if is_float(dtype):
        return -math.inf, math.inf
    info = np.iinfo(_STORAGE[dtype])
    return int(info.min), int(info.max)


def represent(value: Any, dtype: str) -> Any:
    """`value` as `dtype` holds it: integers wrap and floats round to nearest."""
    if dtype == "bool":
        return bool(value)
    if is_integer(dtype):
        low, high = value_range(dtype)
        return (int(value) - low) % (high - low + 1) + low
    with np.errstate(all="ignore"):
        return float(_STORAGE[dtype].type(np.float32(value)))


def registers(dtype: str, lanes: int) -> int:
    """Physical registers that one value takes."""
    return max(1, lanes * (4 if dtype == "bool" else itemsize(dtype)) // REGISTER_BYTES)


def lanes_per_register(dtype: str) -> int:
    return REGISTER_BYTES // itemsize(dtype)


@dataclasses.dataclass(frozen=True)
class VType:
    """A logical vector."""

    lanes: int
    dtype: str

    @property
    def nbytes(self) -> int:
        return self.lanes * itemsize(self.dtype)

    @property
    def registers(self) -> int:
        """Physical registers in the contiguous layout."""
        return -(-self.nbytes // REGISTER_BYTES)

    def __str__(self) -> str:
        return f"vreg<{self.lanes}x{self.dtype}>"


@dataclasses.dataclass(frozen=True)
class MaskType:
    """One boolean for each logical lane."""

    lanes: int

    def __str__(self) -> str:
        return f"mask<{self.lanes}>"


@dataclasses.dataclass(frozen=True)
class ScalarType:
    dtype: str

    def __str__(self) -> str:
        return self.dtype


@dataclasses.dataclass(frozen=True)
class PtrType:
    """A pointer into `"ub"` or `"gm"`."""

    dtype: str
    space: str

    def __str__(self) -> str:
        return f"ptr<{self.dtype}, {self.space}>"


Type = VType | MaskType | ScalarType | PtrType
