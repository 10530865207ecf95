"""A vector function ready to run: its code laid out in memory, and the stream of each way through it."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tilelang_pto.isa.costs import Cost, cost_of
from tilelang_pto.lower.allocate import allocate
from tilelang_pto.lower.function import lower
from tilelang_pto.lower.physical import cost, file_of, mnemonic, mode_of
from tilelang_pto.mir.program import Block, Op, Value, reachable
from tilelang_pto.sim.timing.stream import Instruction, Marker, Stream


def _is_unrolled(loop: Op) -> bool:
    """The device compiler writes out an innermost loop of two trips, to judge by the cycles of TileLang's examples."""
    return loop.attrs["trips"] == 2 and not any(op.regions for op in loop.regions[0].ops)


class Rates(NamedTuple):
    """Departures from the cost table: a factor on every assumed cost, and the slow rate for gathers and scatters."""

    scale: float = 1.0
    slow_gathers: bool = False

    def applied(self, price: Cost) -> Cost:
        return (price.at_slow_rate() if self.slow_gathers else price).scaled(self.scale)


TABLE_RATES = Rates()


class Function:
    """One vector function, lowered and allocated."""

    def __init__(self, scope: Op, rates: Rates = TABLE_RATES) -> None:
        self._body = body = lower(scope)
        self.allocation = allocate(body)
        self._rates = rates
        self._addresses = itertools.count()
        self._free_inputs: dict[Value, list[Value]] = {}
        self._names = dict(self.allocation.names)
        for op in body.walk():
            for result in () if op.regions else op.results:
                if mnemonic(op):
                    self._names.setdefault(result, f"{file_of(result)}{len(self._names)}")
                else:
                    self._free_inputs.setdefault(result, []).extend(op.inputs)
        #: What runs when an operation is reached, and what runs again after each trip or `while` test of a loop.
        self._entry: defaultdict[Op, Stream] = defaultdict(list)
        self._latch: defaultdict[Op, Stream] = defaultdict(list)
        self._lay_out(body)
        self.size = next(self._addresses)

    def _sources(self, registers: Sequence[Value]) -> list[str]:
        """The names that an instruction waits for, looking through free scalar arithmetic."""
        found = reachable(registers, lambda register: self._free_inputs.get(register, ()))
        return [self._names[register] for register in found if register in self._names]

    def _place(self, op: Op) -> Instruction:
        """The instruction of `op`. That of a loop or a branch is its jump."""
        if op.regions:
            name, price, results, inputs = "branch", cost_of("branch"), [], op.conditions
        else:
            name, price, results, inputs = mnemonic(op), cost(op), [self._names[x] for x in op.results], op.inputs
        address = next(self._addresses)
        return Instruction(
            name, self._rates.applied(price), results, self._sources(inputs), address, mode_of(op), op.line
        )

    def _lay_out(self, block: Block) -> None:
        for op in block.ops:
            kind = op.attrs["kind"] if op.regions else None
            guarded = kind == "software" and op.name != "while" and any(x.const is None for x in op.conditions)
            if kind == "hardware" and not _is_unrolled(op):
                next(self._addresses)  # the instruction that opens the loop
                self._entry[op], self._latch[op] = [Marker.OPEN], [Marker.BACK_EDGE]
            elif guarded or mnemonic(op):
                self._entry[op] = [self._place(op)]
            for region in op.regions:
                self._lay_out(region)
            if kind == "software" and op.name != "if":
                self._latch[op] = [self._place(op)]

    def stream(self, decisions: Sequence[int]) -> Stream:
        """The instructions that run when loops and branches go as `decisions` says."""
        return list(self._follow(self._body, iter(decisions)))

    def _follow(self, block: Block, decisions: Iterator[int]) -> Iterator[Instruction | Marker]:
        for op in block.ops:
            yield from self._entry[op]
            if op.name == "if":
                yield from self._follow(op.regions[0 if next(decisions) else 1], decisions)
            elif op.name == "for":
                for _ in range(next(decisions)):
                    yield from self._follow(op.regions[0], decisions)
                    yield from self._latch[op]
            elif op.name == "while":
                while True:
                    yield from self._follow(op.regions[0], decisions)
                    yield from self._latch[op]
                    if not next(decisions):
                        break
                    yield from self._follow(op.regions[1], decisions)
