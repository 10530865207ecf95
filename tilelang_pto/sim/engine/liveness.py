"""Which places of the environment may still be read, from each step on."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

from tilelang_pto import isa
from tilelang_pto.mir.program import LOOPS, Block, Op, Value
from tilelang_pto.sim import scalars
from tilelang_pto.sim.engine import bounds, doubt, extents
from tilelang_pto.sim.engine.code import Code

#: A place, and its dtype if it holds an integer scalar.
Slot = tuple[int, str | None]


def _integer(t: Any) -> str | None:
    scalar = isinstance(t, isa.ScalarType | isa.PtrType)
    return scalars.element(t) if scalar and isa.is_integer(scalars.element(t)) else None


def _reads(code: Code, op: Op) -> Iterator[Value]:
    """An operation that is one step reads all that its regions do."""
    whole = any(inner not in code.spans for region in op.regions for inner in region.ops[:1])
    for inner in Block(ops=[op]).walk() if whole else (op,):
        yield from (*inner.inputs, *extents.also_read(code.program, inner))
        doubtful = doubt.decided_by(code.program, inner) or doubt.address_parts(code.program, inner)
        yield from bounds.consulted(code.program, doubtful)
        yield from (value for region in inner.regions for value in region.results)


@functools.lru_cache(maxsize=16)
def _intervals(code: Code) -> list[tuple[int, int, Slot]]:
    """The steps over which each value must be kept. One that a loop takes from outside is kept until the loop ends."""
    born = dict.fromkeys(code.program.params.values(), 0)
    dies: dict[Value, int] = {}

    def visit(block: Block, loops: tuple[range, ...]) -> None:
        for op in (op for op in block.ops if op in code.spans):
            span = code.spans[op]
            for value in (value for region in op.regions for value in region.args):
                born[value], dies[value] = span.start + 1, span.stop
            for region in op.regions:
                visit(region, (*loops, span) if op.name in LOOPS else loops)
            for value in _reads(code, op):
                if value in born:
                    end = next((loop.stop for loop in loops if loop.start >= born[value]), span.stop)
                    dies[value] = max(dies.get(value, 0), end)
            born.update(dict.fromkeys(op.results, span.stop))

    visit(code.program.body, ())
    values = [(born[value], end, (value.id, _integer(value.type))) for value, end in dies.items()]
    return values + [(code.spans[op].start + 1, code.spans[op].stop, (slot, "index")) for slot, op in code.counters]


@functools.lru_cache(maxsize=4096)
def live_at(code: Code, pc: int) -> list[Slot]:
    return [slot for born, dies, slot in _intervals(code) if born <= pc < dies]
