"""The state of one launch on a group of cores, and what stays in registers after it.

A scalar is an int or `Lanes`, as in the engine, with one column for each thread or a single column where the threads
agree. A short vector is a tuple of scalars. A mask says which threads run, and broadcasts in the same way.
"""

from __future__ import annotations

import dataclasses
import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from tilelang_pto.isa import numerics
from tilelang_pto.isa.machine import WARP
from tilelang_pto.isa.types import Array
from tilelang_pto.mir.program import Block, Launch, Op, Value
from tilelang_pto.sim import scalars
from tilelang_pto.sim.engine import lanes
from tilelang_pto.sim.engine.cores import Cores, Env
from tilelang_pto.sim.engine.lanes import Lanes, as_lanes
from tilelang_pto.sim.errors import hazard_between
from tilelang_pto.sim.simt import races
from tilelang_pto.sim.simt.types import LocalArray, VecType

Scalar = int | Lanes
ALL_THREADS: Array = np.ones((1, 1), np.bool_)


def parts(value: Any, count: int) -> tuple[Scalar, ...]:
    """The elements of a short vector. A constant one is held as a single scalar."""
    return value if isinstance(value, tuple) else (value,) * count


def blend(mask: Array, on: Any, off: Any, t: Any) -> Any:
    """`on` in the threads of `mask`, and `off` in the others."""
    if mask is ALL_THREADS or on is off:
        return on
    if isinstance(t, VecType):
        return tuple(_blend(mask, a, b, t.dtype) for a, b in zip(parts(on, t.size), parts(off, t.size), strict=True))
    return _blend(mask, on, off, scalars.element(t))


def _blend(mask: Array, on: Scalar, off: Scalar, dtype: str) -> Lanes:
    arms = [as_lanes(on, dtype), as_lanes(off, dtype)]
    (taint,) = lanes.spread(arms, lambda planes: np.where(mask, *planes))
    return Lanes(numerics.select(mask, arms[0].data, arms[1].data), taint)


def shared(array: Array) -> Array:
    """One row, if all cores have the same."""
    return array[:1] if len(array) > 1 and (array == array[0]).all() else array


class ThreadDoubt(NamedTuple):
    """A running branch or loop that undefined data decides in some `threads`, and whether it is in its `first` arm."""

    branch: Op
    cause: lanes.Undefined
    first: bool
    threads: Array


def blocks_of(scope: Op) -> list[Block]:
    return [region for op in Block(ops=[scope]).walk() for region in op.regions]


class Kept(NamedTuple):
    value: Scalar
    op: Op
    dims: tuple[int, ...]


@dataclasses.dataclass
class Registers:
    """What threads leave for the next launch."""

    slots: dict[int, Kept] = dataclasses.field(default_factory=dict)
    #: For each slot that was once kept, the launch that let it go.
    dropped: dict[int, Op] = dataclasses.field(default_factory=dict)
    fragments: dict[LocalArray, list[Scalar]] = dataclasses.field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.slots or self.dropped or self.fragments)

    def for_rows(self, rows: Array) -> Registers:
        return Registers(
            {slot: kept._replace(value=lanes.value_for_rows(kept.value, rows)) for slot, kept in self.slots.items()},
            dict(self.dropped),
            {array: [lanes.value_for_rows(x, rows) for x in items] for array, items in self.fragments.items()},
        )


class SimtLaunch:
    def __init__(self, cores: Cores, env: Env, dims: tuple[int, ...]) -> None:
        self.cores, self.env, self.dims = cores, env, dims
        self.threads = math.prod(dims)
        self.shape = (len(cores.ids), self.threads)
        self.mask = ALL_THREADS
        self.doubts: list[ThreadDoubt] = []
        self.registers: Registers = cores.extras.setdefault("simt", Registers())
        self.kept: dict[int, Kept] = {}
        self.arrays: dict[LocalArray, list[Scalar]] = {}
        #: The accesses since the last barrier, by memory: None for UB, else the identity of a global region.
        self.logs: dict[int | None, list[races.ThreadAccess]] = {}
        #: The latest execution of each memory operation.
        self.latest: dict[Op, list[races.ThreadAccess]] = {}
        self.clock = itertools.count(1)
        cores.check_bytes = 0
        self.joined = np.zeros((1, 1), np.int64)
        #: In a timed run: how often each warp of each core has run each block.
        self._passes: dict[Block, Array] = {}

    def count_pass(self, block: Block) -> None:
        running = np.broadcast_to(self.mask, (len(self.mask), self.threads))
        self._passes[block] = self._passes.get(block, 0) + np.logical_or.reduceat(
            running, range(0, self.threads, WARP), 1
        )

    def count(self, scope: Op) -> None:
        """Tell the time model of the passes."""
        passes = [self._passes.get(block, np.zeros((1, 1), np.int64)) for block in blocks_of(scope)]
        table = np.stack(np.broadcast_arrays(*(total for x in passes for total in (x.max(1), x.sum(1)))), axis=1)
        for row in dict.fromkeys(map(tuple, table.tolist())):
            ids = self.cores.ids[np.broadcast_to((table == row).all(axis=1), len(self.cores.ids))]
            self.cores.run.events.append((self.cores.member, ids, Launch(scope, row), ()))

    def lanes(self, value: Value) -> Lanes:
        return as_lanes(self.env[value.id], scalars.element(value.type))

    def defined(self, op: Op, value: Value, role: str) -> int | Array:
        """An integer that must be defined in every running thread: an int if they all agree."""
        known = self.env[value.id]
        if not isinstance(known, Lanes):
            return known
        self.cores.use(op, known.taint, self.mask, role)
        return shared(known.data.astype(np.int64, copy=False))

    def narrowed(self, condition: Any) -> Array | None:
        """The running threads in which `condition` holds; None if there are none."""
        mask = self.mask & condition
        return ALL_THREADS if mask.all() else shared(mask) if mask.any() else None

    def running_cores(self) -> int:
        return self.shape[0] if len(self.mask) == 1 else int(self.mask.any(axis=1).sum())

    def first(self, flagged: Any) -> str:
        """For messages: the first running thread that is flagged."""
        flagged = np.broadcast_to(flagged & self.mask, self.shape)
        return f"thread {np.argwhere(flagged)[0][1]}{self.cores.on_core(flagged)}"

    def report_races(self, synchronized: Any = ALL_THREADS) -> None:
        """Examine the logged accesses, and forget those of the cores that have reached a barrier."""
        run = self.cores.run
        for memory, log in self.logs.items():
            for race in races.find_races(log, *self.shape):
                place = "global memory" if memory else f"UB byte {race.address}"
                core = f" of core {self.cores.ids[race.core]}" if run.grid > 1 else ""
                where = f"{place}, threads {race.threads[0]} and {race.threads[1]}{core} race"
                cure = "put pto.syncthreads() between them"
                if race.earlier is race.later:
                    cure = "give each thread an address of its own, or use an atomic"
                run.report(hazard_between(run.program, race.kind, race.earlier.op, race.later.op, where, cure))
        if synchronized.all():
            self.logs.clear()
            self.cores.check_bytes = 0
        for access in (access for log in self.logs.values() for access in log):
            access.mask = access.mask & ~synchronized
