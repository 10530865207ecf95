"""Element types, and the types of PTODSL values. A dtype is PTODSL's name for it, as a string."""

from __future__ import annotations

import dataclasses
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

_SCALAR_INTEGERS = frozenset((*INTEGERS, *INT64, "i1", "index"))
_STORAGE: dict[str, np.dtype[Any]] = {
    name: np.dtype(kind)
    for name, kind in {
        **{name: f"{'i' if name[0] == 's' else 'u'}{int(name.lstrip('sui')) // 8}" for name in INTEGERS + INT64},
        **dict.fromkeys((*FP4_PAIRS, "f8e8m0", "hif8"), np.uint8),
        "i1": np.bool_,
        "index": np.int64,
        "f16": np.float16,
        "bf16": ml_dtypes.bfloat16,
        "f32": np.float32,
        "f8e4m3": ml_dtypes.float8_e4m3fn,
        "f8e5m2": ml_dtypes.float8_e5m2,
        "bf16x2": np.uint32,
    }.items()
}
DTYPES = tuple(_STORAGE)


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
    return dtype in FLOATS or dtype in FP8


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
