"""One vector function, with what the code around it tells the compiler."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any, NamedTuple

from tilelang_pto.diagnostics import Span
from tilelang_pto.ir.expr import Var
from tilelang_pto.ir.stmt import Block, Buffer


@dataclass(frozen=True)
class Region:
    """`parameters` maps each scalar from outside to its TIR. `overwritten` buffers keep none of their old contents."""

    span: Span
    body: Block
    lanes: int
    parameters: dict[Var, Any]
    overwritten: frozenset[Buffer] = frozenset()
    spare_bytes: int = 0
    """UB that the kernel is sure to leave free for scratch."""

    def but(self, **changes: Any) -> Region:
        return dataclasses.replace(self, **changes)


@dataclass(frozen=True)
class Lowered:
    """A region as TIR again."""

    body: Any
    variables: list[Any]
    """The `local.var` buffers that the region allocates."""
    buffers: list[Any]
    """The UB allocations that it uses, new scratch among them."""


class Estimate(NamedTuple):
    """About how long a region runs, for how much of that time its busiest unit works, and its most live registers."""

    cycles: float
    busy: float
    registers: int = 0
