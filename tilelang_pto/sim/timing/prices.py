"""What each piece of work outside a vector function costs, in cycles. `docs/kernel-time.md` lists the sources.

Measured figures are the vendor's. Inferred ones come from published device timings, or from TileLang's scheduler.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from tilelang_pto import isa
from tilelang_pto.isa.costs import cost_of
from tilelang_pto.isa.cube import CUBE
from tilelang_pto.isa.fractals import Runs, Work
from tilelang_pto.isa.machine import BLOCK_BYTES, FRACTAL_ROWS
from tilelang_pto.isa.types import FP4_PAIRS
from tilelang_pto.mir.program import CONTROL_FLOW, POINTER_OPS, Op, Value
from tilelang_pto.sim import scalars

#: L2 is read and written in pieces of this size. Measured.
SECTOR_BYTES = 128
#: A port takes this long for each row that it loads, however short, from L2 as from memory. Inferred.
LOADED_ROW = 4.4
#: What a load that misses L2 adds to its latency. Assumed.
MISS_LATENCY = 400
#: From a set to its wait: within a core, within a block, and across the grid. Assumed.
FLAG_LATENCY, BLOCK_LATENCY, GRID_LATENCY = 10, 50, 1000
#: Between two blocks on one core. Inferred from the time of an empty kernel with many blocks.
BLOCK_START = 1200
#: The scalar unit: to queue work or a flag, and for arithmetic. Inferred.
QUEUEING, ARITHMETIC = 2.0, 0.5
#: Its access to global memory, through its cache. Assumed.
SCALAR_GLOBAL = 40


class Route(NamedTuple):
    """A copy holds its pipe for `setup` cycles and its bytes at `rate`, and completes `latency` cycles after that."""

    setup: float
    rate: float
    latency: float


#: The rates around the cube are measured, and the rest is inferred. Two vector cores share a port to global memory.
ROUTES = {
    ("gm", "ub"): Route(30, 100, 90),
    ("ub", "gm"): Route(30, 115, 180),
    ("ub", "ub"): Route(30, 256, 0),
    ("gm", "mat"): Route(64, 100, 190),
    ("mat", "mat"): Route(3, 256, 43),
    ("ub", "mat"): Route(3, 256, 43),
    ("mat", "left"): Route(3, 256, 5),
    ("mat", "right"): Route(3, 256, 5),
    ("acc", "ub"): Route(2, 128, 58),
    ("acc", "mat"): Route(2, 128, 58),
    ("acc", "gm"): Route(2, 128, 200),
}
_SCALES = Route(1, 32, 28)


class Traffic(NamedTuple):
    """The side of a copy that is in global memory."""

    loads: bool
    #: Runs of adjacent bytes, and the length of each.
    rows: int
    length: int
    #: From its first byte to its last.
    span: int
    #: The sectors that it touches, in bytes.
    sector_bytes: float

    @property
    def footprint(self) -> int:
        """The bytes that it takes in L2, and in memory if it misses. Long rows share their ends with neighbours."""
        return min(self.rows * max(self.length, SECTOR_BYTES), max(self.span, SECTOR_BYTES))


class Price(NamedTuple):
    setup: float
    #: The cycles for its data. Those of a copy to or from global memory are with the port to itself, and all in L2.
    cycles: float
    latency: float
    traffic: Traffic | None = None


def port_cycles(stored: float, loaded: float) -> float:
    """The least time for these bytes through the port of two vector cores. It works in both directions at once."""
    return max(stored / ROUTES["ub", "gm"].rate, loaded / ROUTES["gm", "ub"].rate)


def scalar_cycles(ops: Sequence[Op]) -> float:
    """The scalar unit's time for a stretch of code outside the vector functions.

    As within them, loads from UB overlap unless one needs the result of another.
    """
    ready: dict[Value, float] = {}
    for op in ops:
        from_ub = op.name == "load" and op.operands[-2].type.space != "gm"
        latency = cost_of("scalar_load").latency if from_ub else _issue_cycles(op)
        ready |= dict.fromkeys(op.results, latency + max((ready.get(value, 0) for value in op.inputs), default=0))
    return max([sum(map(_issue_cycles, ops)), *ready.values()])


def _issue_cycles(op: Op) -> float:
    if op.name in POINTER_OPS[1:] or op.name in ("undefined", "section"):
        return 0
    if op.name in scalars.DIVISIONS and op.operands[1].const is None:
        return cost_of("scalar_divide").latency
    if op.name in ("load", "store"):
        return SCALAR_GLOBAL if op.operands[-2].type.space == "gm" else cost_of(f"scalar_{op.name}").interval
    return ARITHMETIC if op.name in scalars.NAMES or op.name in CONTROL_FLOW else QUEUEING


def _traffic(runs: Runs, alignment: int, *, loads: bool) -> Traffic:
    """The first address is a multiple of `alignment`."""
    levels, length = sorted(((n, step) for n, step in runs.levels if n > 1), key=lambda level: level[1]), runs.length
    span = length + sum((count - 1) * abs(step) for count, step in levels)
    while levels and levels[0][1] == length:
        length *= levels.pop(0)[0]
    offsets = range(0, SECTOR_BYTES, math.gcd(SECTOR_BYTES, alignment, *(step for _, step in levels)))
    sectors = sum(-(-(offset + length) // SECTOR_BYTES) for offset in offsets) / len(offsets)
    rows = math.prod(count for count, _ in levels)
    return Traffic(loads, rows, length, span, rows * sectors * SECTOR_BYTES)


def _copy(source: str, destination: str, runs: Runs, alignment: int) -> Price:
    """`runs` are those in global memory, or else those written."""
    route = _SCALES if runs.scales else ROUTES[source, destination]
    if "gm" not in (source, destination):
        return Price(route.setup, math.prod(runs.shape) / route.rate, route.latency)
    traffic = _traffic(runs, alignment, loads=source == "gm")
    cycles = max(traffic.sector_bytes / route.rate, traffic.loads * traffic.rows * LOADED_ROW)
    return Price(route.setup, cycles, route.latency, traffic)


def cube_rate(bits: int, *, hf32: bool = False) -> int:
    """Operations a cycle on elements of this width: two whole fractals, or in float32 one column of each. Measured."""
    return 2 * FRACTAL_ROWS**2 * (8 * BLOCK_BYTES // bits if bits < 32 or hf32 else 1)


def _product(op: Op, m: int, n: int, k: int) -> Price:
    """Each size is rounded up to whole fractals. The latencies are inferred."""
    dtype = op.operands[0].type.dtype
    bits = 4 if dtype in FP4_PAIRS else 8 * isa.itemsize(dtype)
    units = FRACTAL_ROWS, FRACTAL_ROWS, 8 * BLOCK_BYTES // bits
    operations = 2 * math.prod(size + -size % unit for size, unit in zip((m, n, k), units, strict=True))
    latency = 67 if dtype == "f32" else 25 if "_mx" in op.name else 8
    return Price(0, operations / cube_rate(bits, hf32="tf32_mode" in op.attrs), latency)


def cube_work(op: Op, fields: Sequence[int]) -> Work | None:
    entry = CUBE[op.bare_name]
    return entry.work([value.type.dtype for value in op.operands[: len(entry.pointers)]], op.attrs, fields)


@functools.lru_cache(maxsize=4096)
def price(op: Op, fields: tuple[int, ...], alignment: int) -> Price | None:
    """A DMA or an instruction of the cube, given its operands after the pointers. None if it has nothing to do."""
    spaces = [value.type.space for value in op.operands if isinstance(value.type, isa.PtrType)]
    if not op.name.startswith("cube."):
        steps = fields[2 if spaces[0] == "gm" else 3 :: 3]
        runs = Runs(0, tuple(zip(fields[1::3], steps, strict=True)), fields[0])
        return _copy(spaces[0], spaces[1], runs, alignment) if min(runs.shape) > 0 else None
    if (work := cube_work(op, fields)) is None:
        return None
    if CUBE[op.bare_name].pipe == "M":
        return _product(op, *fields)
    # A store to both vector cores writes their halves side by side.
    return _copy(spaces[0], spaces[-1], (work.reads if spaces[0] == "gm" else work.writes)[0], alignment)
