"""The instruction stream that the core runs: static instructions, with all that the core asks of them worked out."""

from __future__ import annotations

import dataclasses
import enum
import functools
from collections.abc import Sequence

from tilelang_pto.isa.costs import Cost, Unit, forwarding
from tilelang_pto.mir.program import BARRIERS

VECTOR_LOAD, VECTOR_STORE, SCALAR_LOAD, SCALAR_STORE = range(4)
_ACCESS_OF_UNIT = {
    Unit.LOAD: VECTOR_LOAD,
    Unit.GATHER: VECTOR_LOAD,
    Unit.STORE: VECTOR_STORE,
    Unit.SCATTER: VECTOR_STORE,
    Unit.SCALAR_LOAD: SCALAR_LOAD,
    Unit.SCALAR_STORE: SCALAR_STORE,
}
_ACCESS_OF_NAME = {"VLD": VECTOR_LOAD, "VST": VECTOR_STORE, "LD": SCALAR_LOAD, "ST": SCALAR_STORE}


class Marker(enum.Enum):
    """Hardware loop events. They delay dispatch and use no unit."""

    OPEN = enum.auto()
    BACK_EDGE = enum.auto()


@functools.cache
def barrier_sides(kind: str) -> tuple[tuple[int, ...], ...]:
    """The classes of UB access that a barrier waits for, and those that it holds back."""
    return tuple(tuple(_ACCESS_OF_NAME[name] for name in side) for side in BARRIERS[kind])


@functools.cache
def _forwarding_row(cost: Cost) -> tuple[int, ...]:
    return tuple(forwarding(cost, unit) for unit in Unit)


@dataclasses.dataclass(eq=False)
class Instruction:
    """One instruction of a function's code, however often it runs.

    A register's name starts with its file: `v` vector, `p` predicate, `u` unaligned-access state, `s` scalar.
    """

    op: str
    cost: Cost
    results: Sequence[str]
    operands: Sequence[str]
    address: int  # position in the code, in instructions
    mode: str = ""
    line: int | None = None

    def __post_init__(self) -> None:
        self.unit = int(self.cost.unit)
        self.forward = _forwarding_row(self.cost)
        self.access = _ACCESS_OF_UNIT.get(self.cost.unit)
        self.scalars = tuple(name for name in self.operands if name[0] == "s")
        self.registers = tuple(name for name in self.operands if name[0] != "s")
        self.vector_results = sum(name[0] == "v" for name in self.results)
        self.predicate_results = sum(name[0] == "p" for name in self.results)
        # Loads wait in a queue of their own, which has no published limit.
        self.queued = self.cost.unit <= Unit.SCATTER and self.cost.unit is not Unit.LOAD


Stream = list[Instruction | Marker]
