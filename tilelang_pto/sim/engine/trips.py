"""Several trips of a loop as one group, with a row for each core and trip, and with its stores held back."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from tilelang_pto.isa import numerics
from tilelang_pto.isa.types import Array
from tilelang_pto.mir.program import Op, Value
from tilelang_pto.sim import scalars
from tilelang_pto.sim.engine import extents, lanes, memory
from tilelang_pto.sim.engine.cores import Cores, Env
from tilelang_pto.sim.engine.lanes import Cause, Deps, Lanes, Ramp, Stray
from tilelang_pto.sim.engine.overlaps import Access, in_trip
from tilelang_pto.sim.engine.stamps import LANES, WRITE
from tilelang_pto.sim.engine.ub import Footprint, UndefinedBits
from tilelang_pto.sim.tracer.extents import targets

#: A launch with more events goes on trip by trip: trying several copies what is known of the earlier ones.
_MOST_EVENTS = 50_000


class OneByOne(Exception):
    """These trips have to run one after the other. They have changed nothing yet."""


@functools.lru_cache(maxsize=1024)
def _strided(first: int, step: int, trips: int, size: int) -> Footprint:
    if step == size:
        return Footprint(first, first + trips * size)
    return Footprint.of_elements(first + step * np.arange(trips)[None], size)


class Trips(Cores):
    """Events are numbered as in the first trip. A footprint is that of the real cores, trip after trip.

    `alive` says which cores make which trips, if they differ. The others compute them too, but store nothing.
    """

    def __init__(self, cores: Cores, env: Env, count: int, alive: Array | None) -> None:
        assert cores.order is not None
        vars(self).update(vars(cores))
        self.cores, self.width = cores, count
        self.ids, self.rows = cores.ids.repeat(count), cores.rows.repeat(count)
        self.env, self._alive, self.ragged = env.copy(), alive, alive is not None
        self._made = len(self.ids) if alive is None else int(alive.sum())
        self.decisions = []
        self._order, self._first = cores.order, cores.order.count
        self._accesses: list[Access] = []
        self._stores: list[tuple[Op, Footprint, Array, UndefinedBits | None]] = []
        self._bytes_read, self._calls = 0, Counter[str]()

    def reject(self, op: Op, cause: Cause, role: str) -> None:
        raise OneByOne

    def spend(self, loop: Op, steps: int) -> None:
        self.steps += steps * self.width
        self.expect_steps(loop, 0)

    def tally(self, calls: Counter[str], times: int = 1) -> None:
        for name, count in calls.items() if times else ():
            self._calls[name] += count * times * self._made

    def _by_core(self, array: Array) -> Array:
        if len(array) == 1:
            return np.tile(array, self.width)
        return array.reshape(len(self.cores.ids), -1)

    def _by_trip(self, array: Array) -> Array:
        cores = len(self.cores.ids)
        return (array if len(array) == cores else array.repeat(cores, axis=0)).reshape(len(self.ids), -1)

    def footprint(self, starts: Any, size: int, active: Array | None) -> Footprint:
        if isinstance(starts, int):
            return _strided(starts, 0, self.width, size)
        if isinstance(starts, Ramp):
            return _strided(starts.first, starts.step, self.width, size)
        if active is not None:
            starts = np.where(active, starts, -size)
        return self.cores.footprint(self._by_core(starts), size, None)

    def widened(self, value: Any) -> Any:
        """A value from before the loop, in every trip."""
        if not isinstance(value, Lanes):
            return value
        return _with_rows(value, lambda rows: rows.repeat(self.width, axis=0), value.deps)

    def in_trip(self, value: Any, trip: int) -> Any:
        """What a value is in one of the trips, once all their accesses have been made."""
        if isinstance(value, Ramp):
            return value.first + trip * value.step
        if not isinstance(value, Lanes):
            return value
        deps = tuple([in_trip(events, self._first, trip * len(self._accesses)) for events in value.deps])
        return _with_rows(value, lambda rows: rows[trip :: self.width].copy(), deps)

    def _where_alive(self, where: Footprint) -> Footprint:
        if self._alive is None or not where.nbytes:
            return where
        if where.starts is None:
            size = where.nbytes // self.width
            return Footprint.of_elements(where.lo + size * np.arange(self.width)[None], size, self._alive)
        active = self._alive.repeat(where.starts.shape[1] // self.width, axis=1)
        return Footprint.of_elements(where.starts, where.size, active)

    def carried(self, value: Value, new: Any, old: Any, trip: int) -> Any:
        """What a carried value is after one of the trips."""
        if self._alive is None or new is old or (alive := self._alive[:, trip, None]).all():
            return new
        arms = [x if isinstance(x, Lanes) else lanes.as_lanes(x, scalars.element(value.type)) for x in (new, old)]
        (taint,) = lanes.spread(arms, lambda planes: np.where(alive, *planes))
        first, end = (self._first + k * len(self._accesses) for k in (trip, self.width))
        deps = lanes.common_deps(arms, [0, (1 << end) - (1 << first)]) if arms[0].deps else ()
        return Lanes(numerics.select(alive, arms[0].data, arms[1].data), taint, deps)

    def _version(self, op: Op, *, writes: bool) -> Any:
        """An environment with just the value that picks the copy of an access's buffer, which all trips must share."""
        target = targets(self.run.program).get((op, writes))
        if target is None or target.version is None:
            return None
        version = self.env[target.version.id]
        if isinstance(version, Lanes) and len(version.data) > 1:
            by_core = self._by_core(version.data)
            if version.taint or (by_core != by_core[:, :1]).any():
                raise OneByOne
            version = Lanes(by_core[:, :1])
        return {target.version.id: version}

    def _add(self, op: Op, kind: str, where: Footprint, register: tuple[int, int], after: int) -> int:
        closed = self._order.closed(kind, self._first + len(self._accesses), after)
        self._accesses.append(Access(op, kind, where, register, closed))
        if self._first + len(self._accesses) * self.width >= min(_MOST_EVENTS, self.run.limits.scope_accesses):
            raise OneByOne
        return closed

    def read(self, op: Op, where: Footprint, registers: int, after: Deps) -> Lanes:
        """As `memory.scope_read`."""
        size, after = where.nbytes // self.width // registers, lanes.regroup(after, registers)
        deps = [self._add(op, "VLD", where, (k * size, (k + 1) * size), 0) | after[k] for k in range(registers)]
        self._bytes_read += memory.bytes_read(self.cores, self._where_alive(where))
        races = memory.scope_races(self.cores, op, LANES, where)
        value = memory.loaded(self.cores, op, where, races, self._version(op, writes=False), lenient=True)
        if any(isinstance(cause, Stray) and cause.key is None for cause in value.taint or ()):
            raise OneByOne  # It would be blamed for the undefined bits of the other trips too.
        taint = value.taint and {cause: self._by_trip(bits) for cause, bits in value.taint.items()}
        return Lanes(self._by_trip(value.data), taint, tuple(deps))

    def write(self, op: Op, where: Footprint, data: Array, undefined: UndefinedBits | None, deps: Deps) -> None:
        """As `memory.scope_write`."""
        size, length = data.shape[1] // len(deps), where.nbytes // self.width
        for k, after in enumerate(deps):
            self._add(op, "VST", where, (k * size, (k + 1) * size), after)
        if where.starts is not None:
            self.remember(op, where.starts.nbytes)
        stray = undefined and isinstance(undefined[0], Stray)
        if stray or extents.writes_outside(self.cores, op, where, self._version(op, writes=True)):
            raise OneByOne
        undefined = undefined and (undefined[0], self._by_core(undefined[1][:, :length]))
        self._stores.append((op, self._where_alive(where), self._by_core(data[:, :length]), undefined))

    def commit(self) -> None:
        """Make the stores, if no access races: then none has seen or changed the bytes of another trip's store."""
        cores, order, later = self.cores, self._order, self.run.later_writes
        numbers = range(self._first, self._first + len(self._accesses) * self.width)
        if (
            (later and any((cores.launch, number) in later for number in numbers))
            or any(memory.scope_races(cores, op, WRITE, where) for op, where, _, _ in self._stores)
            or not order.add_trips(self._accesses, self.width, self._alive)
        ):
            raise OneByOne
        for _, *store in self._stores:
            cores.ub.write(*store)  # type: ignore[arg-type]
        cores.decisions += self.decisions * self.width
        cores.steps, cores.check_bytes = self.steps, self.check_bytes
        self.run.op_counts.update(self._calls)
        self.run.ub_bytes_read += self._bytes_read


def _with_rows(value: Lanes, change: Callable[[Array], Array], deps: Deps) -> Lanes:
    """`value` with each array that has several rows changed."""
    taint = value.taint and {cause: bits if len(bits) == 1 else change(bits) for cause, bits in value.taint.items()}
    return Lanes(value.data if len(value.data) == 1 else change(value.data), lanes.pruned(taint), deps, value.prefix)
