"""A vector function ready to run: its code laid out in memory, and the stream of each way through it."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator, Sequence

from tilelang_pto.isa.costs import cost_of
from tilelang_pto.lower.allocate import allocate
from tilelang_pto.lower.function import lower
from tilelang_pto.lower.physical import cost, file_of, mnemonic, mode_of
from tilelang_pto.mir.program import Block, Op, Value, reachable
from tilelang_pto.sim.timing.stream import Instruction, Marker, Stream


@dataclasses.dataclass
class _Control:
    """A loop or a branch. `enter` runs when it is reached, and `again` after each trip or `while` test."""

    op: Op
    enter: Stream
    blocks: list[list[_Step]]
    again: Stream


_Step = Stream | _Control


class Function:
    """One vector function, lowered and allocated. `scale` multiplies every assumed cost."""

    def __init__(self, scope: Op, scale: float = 1.0) -> None:
        body = lower(scope)
        self.allocation = allocate(body)
        self._scale = scale
        self._addresses = itertools.count()
        self._free_inputs: dict[Value, list[Value]] = {}
        self._names = dict(self.allocation.names)
        for op in body.walk():
            for result in () if op.regions else op.results:
                if mnemonic(op):
                    self._names.setdefault(result, f"{file_of(result)}{len(self._names)}")
                else:
                    self._free_inputs.setdefault(result, []).extend(op.inputs)
        self._steps = self._lay_out(body)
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
            name, price.scaled(self._scale), results, self._sources(inputs), address, mode_of(op), op.line
        )

    def _lay_out(self, block: Block) -> list[_Step]:
        steps: list[_Step] = []
        for straight, group in itertools.groupby(block.ops, lambda op: not op.regions):
            run = list(group)
            steps += [[self._place(op) for op in run if mnemonic(op)]] if straight else map(self._control, run)
        return steps

    def _control(self, op: Op) -> _Control:
        if op.attrs["kind"] == "hardware":
            next(self._addresses)  # the instruction that opens the loop
            return _Control(op, [Marker.OPEN], [self._lay_out(op.regions[0])], [Marker.BACK_EDGE])
        jumps = op.attrs["kind"] == "software"
        guarded = op.name != "while" and any(value.const is None for value in op.conditions)
        enter: Stream = [self._place(op)] if jumps and guarded else []
        blocks = list(map(self._lay_out, op.regions))
        return _Control(op, enter, blocks, [self._place(op)] if jumps and op.name != "if" else [])

    def stream(self, decisions: Sequence[int]) -> Stream:
        """The instructions that run when loops and branches go as `decisions` says."""
        stream: Stream = []
        _follow(self._steps, iter(decisions), stream)
        return stream


def _follow(steps: list[_Step], decisions: Iterator[int], stream: Stream) -> None:
    for step in steps:
        if isinstance(step, list):
            stream += step
            continue
        stream += step.enter
        if step.op.name == "if":
            _follow(step.blocks[0 if next(decisions) else 1], decisions, stream)
        elif step.op.name == "for":
            for _ in range(next(decisions)):
                _follow(step.blocks[0], decisions, stream)
                stream += step.again
        else:
            while True:
                _follow(step.blocks[0], decisions, stream)
                stream += step.again
                if not next(decisions):
                    break
                _follow(step.blocks[1], decisions, stream)
