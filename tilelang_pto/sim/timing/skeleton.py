"""A kernel cut down to what its time depends on: loops, branches, and the scalars that they and the marks read.

If none of those comes from memory, the skeleton runs in place of the kernel, and needs no tensor data.
"""

from __future__ import annotations

import dataclasses
import functools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tilelang_pto.mir.program import CONTROL_FLOW, Block, Launch, Op, Program, Value, reachable
from tilelang_pto.sim import scalars
from tilelang_pto.sim.engine.code import Code, Step, StepBuilder
from tilelang_pto.sim.engine.cores import Cores, Env
from tilelang_pto.sim.timing import events

_QUERIES = ("get_block_", "get_subblock_", "simt.get_")


def _sources(value: Value) -> Iterable[Value]:
    return value.phi or (value.op.inputs if value.op and not value.op.regions else ())


@functools.lru_cache(maxsize=16)
def _needed(program: Program) -> dict[Value, None]:
    roots = [value for mark in events.marks(program).values() for value in mark.inputs]
    for op in program.body.walk():
        roots += op.conditions if op.name in CONTROL_FLOW else op.operands if op.name == "simt" else ()
    return reachable(roots, _sources)


def data_dependence(program: Program) -> Op | None:
    """An operation that reads data on which a branch, a size or a global address depends, if there is one."""
    known = (*CONTROL_FLOW, *scalars.NAMES, "undefined")
    makers = (value.op for value in _needed(program) if value.op)
    return next((op for op in makers if op.name not in known and not op.name.startswith(_QUERIES)), None)


class _Skeleton:
    def __init__(self, program: Program, builders: Mapping[str, StepBuilder]) -> None:
        self._needed, self._marks, self._builders = _needed(program), events.marks(program), builders
        #: For each operation here, the kernel's own; and for each value that those make, ours, which has the same id.
        self._originals: dict[Op, Op] = {}
        self._values: dict[Value, Value] = {}
        self.program = dataclasses.replace(program, body=Block(ops=self._cut(program.body)))
        self._uses = Counter(value.id for value in self.program.body.use_counts().elements())

    def _runs(self, op: Op) -> bool:
        return bool(op.regions) or any(value in self._needed for value in op.results)

    def _cut(self, block: Block) -> list[Op]:
        return [self._copy(op) for op in block.ops if self._runs(op) or op in self._marks]

    def _copy(self, op: Op) -> Op:
        copy = dataclasses.replace(op)
        keep = [result in self._needed for result in op.results] if op.regions else []

        def kept(values: Sequence[Any]) -> list[Any]:
            """Those of the phis stand last."""
            first = len(values) - len(keep)
            return [value for k, value in enumerate(values) if k < first or keep[k - first]]

        def made(values: Sequence[Value]) -> list[Value]:
            return [self._values.setdefault(value, dataclasses.replace(value, op=copy)) for value in kept(values)]

        args = [made(region.args) for region in op.regions]
        regions = zip(args, op.regions, strict=True)
        copy.regions = tuple(Block(own, self._cut(region), kept(region.results)) for own, region in regions)
        if op.name == "while":
            copy.regions[0].results = op.conditions
        copy.operands, copy.results = (
            op.operands if op.name == "if" else tuple(kept(op.operands)),
            tuple(made(op.results)),
        )
        copy.replace_inputs(lambda value: self._values.get(value, value))
        self._originals[copy] = op
        return copy

    def build(self, code: Code, op: Op) -> Step | None:
        if mark := self._marks.get(self._originals[op]):
            code.add(events.recorder(mark))
        if op.name in events.FUNCTIONS:
            self._function(code, op)
            return None
        return self._builders[op.name](code, op) if self._runs(self._originals[op]) else None

    def _function(self, code: Code, op: Op) -> None:
        """A launch goes the way of an earlier one that was given the same integers, and then does not run."""
        alone = Block(ops=[op])
        made = {value for inner in alone.walk() for value in inner.results}
        own = made.union(*(region.args for inner in alone.walk() for region in inner.regions))
        uses = alone.use_counts()
        given = [value.id for value in uses if value not in own and value.const is None]
        escapes = any(self._uses[value.id] > uses[value] for value in made)
        if escapes or any("get_block" in inner.name or "grid" in inner.name for inner in alone.walk()):
            self._builders[op.name](code, op)
            return
        known: dict[tuple[Any, ...], Launch] = {}

        def recall(cores: Cores, env: Env) -> int | None:
            if launch := known.get(tuple([env[slot] for slot in given])):
                cores.count(launch)
                return end
            return None

        def remember(cores: Cores, env: Env) -> None:
            key = tuple([env[slot] for slot in given])
            if all(type(value) is int for value in key):
                known[key] = cores.run.events[-1][2]

        code.add(recall)
        self._builders[op.name](code, op)
        end = code.add(remember) + 1


def skeleton(program: Program, builders: Mapping[str, StepBuilder]) -> Code:
    """The code of a kernel that has no `data_dependence`."""
    cut = _Skeleton(program, builders)
    return Code(cut.program, dict.fromkeys(builders, cut.build))
