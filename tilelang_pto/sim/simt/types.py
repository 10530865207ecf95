"""The types and sizes that SIMT code adds."""

from __future__ import annotations

import dataclasses
from typing import Any

from tilelang_pto import isa
from tilelang_pto.mir.program import Op


@dataclasses.dataclass(frozen=True)
class VecType(isa.ScalarType):
    """A short vector in one thread. It is a kind of scalar, because scalar operations apply to each element."""

    size: int

    def __str__(self) -> str:
        return f"{self.dtype}x{self.size}"


def width(t: Any) -> int:
    return t.size if isinstance(t, VecType) else 1


@dataclasses.dataclass(frozen=True, eq=False)
class LocalArray:
    """One `alloc_buffer`. It belongs to a launch, or is persistent if `owner` is None."""

    size: int
    dtype: str
    line: int
    owner: Op | None


@dataclasses.dataclass(frozen=True)
class LocalPtr(isa.PtrType):
    """A byte offset into a local array. Having the array in the type keeps it known through pointer arithmetic."""

    array: LocalArray
