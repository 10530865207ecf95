"""The instruction stream that the core runs: static instructions, with their properties precomputed."""

from __future__ import annotations

import dataclasses
import enum
import functools
from collections.abc import Sequence

from tilelang_pto.isa.costs import Cost, Unit, forwarding

#: The class of UB access that each unit makes, as barriers name it.
_ACCESS_OF_UNIT = {
    Unit.LOAD: "VLD",
    Unit.GATHER: "VLD",
    Unit.STORE: "VST",
    Unit.SCATTER: "VST",
    Unit.SCALAR_LOAD: "LD",
    Unit.SCALAR_STORE: "ST",
}


class Marker(enum.Enum):
    """Hardware loop events. They delay dispatch and use no unit."""

    OPEN = enum.auto()
    BACK_EDGE = enum.auto()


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
