"""A vector function ready to run: its code laid out in memory, and the stream of each way through it."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator, Sequence

from tilelang_pto.isa.costs import Cost, cost_of
from tilelang_pto.lower.allocate import allocate
from tilelang_pto.lower.code import Branch, Loop, Node, Physical, Register, walk
from tilelang_pto.lower.function import lower
from tilelang_pto.mir.program import Op
from tilelang_pto.sim.timing.stream import Instruction, Marker, Stream


@dataclasses.dataclass
class _Control:
    """A loop or a branch. `enter` runs when it is reached, and `again` after each trip or `while` test."""

    node: Loop | Branch
    enter: Stream
    blocks: list[list[_Step]]
    again: Stream


_Step = Stream | _Control


class Function:
    """One vector function, lowered and allocated. `scale` multiplies every assumed cost."""

    def __init__(self, scope: Op, scale: float = 1.0) -> None:
        self.nodes = lower(scope)
        self.allocation = allocate(self.nodes)
        self._scale = scale
        self._addresses = itertools.count()
        self._free_writers: dict[Register, list[Physical]] = {}
        self._names = dict(self.allocation.names)
        for node in walk(self.nodes):
            for result in node.results if isinstance(node, Physical) else ():
                assert isinstance(node, Physical)
                if node.cost is None:
                    self._free_writers.setdefault(result, []).append(node)
                else:
                    self._names.setdefault(result, f"{result.file}{len(self._names)}")
        self._steps = self._lay_out(self.nodes)
        self.size = next(self._addresses)

    def _sources(self, registers: Sequence[Register]) -> list[str]:
        """The names that an instruction waits for, looking through free scalar arithmetic."""
        names, seen, work = [], set(), list(registers)
        while work:
            register = work.pop()
            if register not in seen:
                seen.add(register)
                names += [self._names[register]] if register in self._names else []
                work += [operand for node in self._free_writers.get(register, ()) for operand in node.operands]
        return names

    def _place(self, node: Node, op: str, cost: Cost, results: Sequence[Register] = (), mode: str = "") -> Instruction:
        names, address = [self._names[result] for result in results], next(self._addresses)
        return Instruction(op, cost.scaled(self._scale), names, self._sources(node.operands), address, mode, node.line)

    def _jump(self, node: Node) -> Stream:
        return [self._place(node, "branch", cost_of("branch"))]

    def _lay_out(self, nodes: list[Node]) -> list[_Step]:
        steps: list[_Step] = []
        for straight, run in itertools.groupby(nodes, lambda node: isinstance(node, Physical)):
            if straight:
                costly = ((node, node.cost) for node in run if isinstance(node, Physical) and node.cost is not None)
                steps.append([self._place(node, node.op, cost, node.results, node.mode) for node, cost in costly])
            else:
                steps += [self._control(node) for node in run if not isinstance(node, Physical)]
        return steps

    def _control(self, node: Loop | Branch) -> _Control:
        if isinstance(node, Branch):
            return _Control(node, self._jump(node) if node.jumps else [], [*map(self._lay_out, node.arms)], [])
        if node.kind == "hardware":
            next(self._addresses)  # the instruction that opens the loop
            return _Control(node, [Marker.OPEN], [self._lay_out(node.body)], [Marker.BACK_EDGE])
        jumps = node.kind == "software"
        enter = self._jump(node) if jumps and node.operands and node.test is None else []
        blocks = [self._lay_out(block) for block in (node.test, node.body) if block is not None]
        return _Control(node, enter, blocks, self._jump(node) if jumps else [])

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
        if isinstance(step.node, Branch):
            _follow(step.blocks[0 if next(decisions) else 1], decisions, stream)
        elif step.node.test is None:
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
