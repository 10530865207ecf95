"""Cycles of a SIMT launch: those of its slowest warp, or of the units that all warps share, whichever are more.

The device compiler is assumed to unroll short loops, to fold their indices, and to start loads together as long as no
store, barrier or rolled loop stands between them.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from tilelang_pto import isa
from tilelang_pto.isa.machine import WARP
from tilelang_pto.mir.program import LOOPS, POINTER_OPS, Block, Launch, Op, Value
from tilelang_pto.sim import scalars
from tilelang_pto.sim.simt import warps
from tilelang_pto.sim.simt.launch import blocks_of
from tilelang_pto.sim.simt.types import width
from tilelang_pto.sim.timing import prices

#: Threads a cycle on one core. The first three are measured, and the rest assumed.
RATES = {"arithmetic": 128, "special": 32, "shuffle": 16, "access": 32, "trip": 128, "sync": 32}
#: What each adds to the time of one warp. Inferred: `benchmarks/simt_model.py` fits them to published cycles.
DELAYS = {"launch": 468.0, "wait": 53.5, "access": 2.1, "arithmetic": 3.2, "trip": 23.1}
#: Those that the published cycles do not decide. Assumed.
_OTHER_DELAYS = {"special": 4.0, "shuffle": 4, "sync": 4}
_OTHER_DELAYS["global wait"] = prices.ROUTES["gm", "ub"].latency + prices.MISS_LATENCY
#: A loop with at most so many trips is unrolled. Inferred.
_UNROLLED_TRIPS = 16
_SPECIAL = ("exp", "log", "sqrt", "sin", "cos", "pow", "philox", *scalars.LIBRARY)
_FREE = (*POINTER_OPS, "undefined", "Vec", "extract", "alloc_buffer", "keep", "resume")


class Counts(NamedTuple):
    #: Instructions and waits by kind: of the warp that runs each block most often, and of all warps.
    longest: Counter[str]
    total: Counter[str]
    #: The bytes of global memory that all threads store, and those that they load.
    global_bytes: tuple[int, int]


def _memory(op: Op) -> str | None:
    """The one that an operation reads or writes, unless it is a thread's registers."""
    if op.name in ("load", "store") or op.name.startswith("simt.atomic_"):
        space = str(op.operands[1 if op.name == "store" else 0].type.space)
        return None if space == "local" else space
    return None


def _is_rolled(op: Op) -> bool:
    bounds: list[Any] = [value.const for value in op.conditions] if op.name == "for" else [None]
    short = None not in bounds and ("unroll" in op.attrs or len(range(*bounds)) <= _UNROLLED_TRIPS)
    return op.name in LOOPS and not short


def _ends_loads(op: Op) -> bool:
    """Whether later loads cannot start before `op`."""
    ops = Block(ops=[op]).walk()
    return any(_is_rolled(x) or x.name == "simt.syncthreads" or (_memory(x) and x.name != "load") for x in ops)


def _kind(op: Op, varying: set[Value]) -> str | None:
    name, floats = op.bare_name, any(isa.is_float(scalars.element(x.type)) for x in (*op.inputs, *op.results))
    if _memory(op) or name == "syncthreads":
        return "sync" if name == "syncthreads" else "access"
    if op.name in warps.NAMES:
        return "shuffle"
    if op.regions or name in ("load", "store") or varying.isdisjoint(op.results):
        return None
    if name in _SPECIAL or (name in scalars.DIVISIONS and (floats or op.operands[1].const is None)):
        return "special"
    return "arithmetic" if name not in _FREE or (name == "cast" and floats) else None


@functools.lru_cache(maxsize=256)
def _passes(scope: Op) -> list[tuple[Counter[str], list[int]]]:
    """For each block: what one pass does, and the bytes of global memory that a thread stores and loads in it."""
    found = {block: (Counter[str](), [0, 0]) for block in blocks_of(scope)}
    varying: set[Value] = set()
    loaded: set[Value] = set()

    def visit(block: Block, payer: Counter[str], started: set[str]) -> None:
        """`started` has the memories from which loads are under way. `payer` is charged for a new wait."""
        kinds, moved = found[block]
        for op in block.ops:
            space, moves = _memory(op), (op.results or op.operands or [None])[0]
            if space and op.results and (space not in started or not loaded.isdisjoint(op.inputs)):
                payer["global wait" if space == "gm" else "wait"] += 1
                started.add(space)
            if space or not loaded.isdisjoint(op.inputs):
                loaded.update(op.results)
            if op.regions or op.bare_name in ("load", "resume", "philox") or space or not varying.isdisjoint(op.inputs):
                varying.update(op.results)
            if kind := _kind(op, varying):
                kinds[kind] += width(moves.type) if moves and not space else 1
            if moves and space == "gm":
                moved[op.name == "load"] += width(moves.type) * isa.itemsize(moves.type.dtype)
            for region in op.regions:
                varying.update(region.args[op.name == "for" and not _is_rolled(op) :])
                own = found[region][0]
                own["trip"] += _is_rolled(op) and region is op.regions[-1]
                visit(region, *((own, set()) if _ends_loads(op) else (payer, started)))
            if _ends_loads(op):
                started.clear()
                loaded.clear()

    visit(scope.regions[0], found[scope.regions[0]][0], set())
    return list(found.values())


def counts(launch: Launch) -> Counts:
    longest, total, stored, loaded = Counter({"launch": 1}), Counter[str](), 0, 0
    passes = zip(_passes(launch.scope), launch.decisions[::2], launch.decisions[1::2], strict=True)
    for (kinds, (stores, loads)), most, by_all in passes:
        stored, loaded = stored + stores * by_all * WARP, loaded + loads * by_all * WARP
        for kind, count in kinds.items():
            longest[kind] += most * count
            total[kind] += by_all * count
    return Counts(longest, total, (stored, loaded))


def warp_cycles(found: Counts, delays: Mapping[str, float]) -> float:
    return sum(count * {**_OTHER_DELAYS, **delays}[kind] for kind, count in found.longest.items())


def cycles(found: Counts, delays: Mapping[str, float] = DELAYS) -> float:
    together = delays["launch"] + sum(found.total[kind] * WARP / rate for kind, rate in RATES.items())
    return max(warp_cycles(found, delays), together)
