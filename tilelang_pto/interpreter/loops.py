"""How loops run: serial ones with a trip count per lane, parallel ones and SIMT threads as more lanes."""

from __future__ import annotations

import collections
import dataclasses
import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
from tilelang import tvm

from tilelang_pto.interpreter.expressions import Access
from tilelang_pto.interpreter.lanes import Expression, Fault, Lanes, Slot, Statement, Value
from tilelang_pto.interpreter.memory import WATCHES, Collision, Storage, Use, Watch

MAX_WHILE_TRIPS, MAX_WHILE_STEPS = 5_000, 100_000
"""A loop with no trip count stops once it is past both."""
MAX_SERIAL_TRIPS = 1 << 22
MAX_LANES = 1 << 25

RUNNING, CONTINUED, BROKE = range(3)

THREAD = Slot("thread")
"""The linear id of a SIMT thread, and 0 elsewhere."""
AMONG_THREADS = Slot("among threads")
"""Whether the lanes are the threads of a SIMT region, which share a parallel loop or a tile operation between them."""

_PROBED_TRIPS = (32, 256, 2048)
_STATES = Slot("states")
_POSITION = Slot("position")


@dataclasses.dataclass
class Clock:
    """Counts the work of a run, in steps."""

    steps: int = 0


@dataclasses.dataclass(frozen=True)
class Axis:
    slot: Slot
    start: Expression
    extent: Expression
    step: int


@dataclasses.dataclass(frozen=True)
class Body:
    run: Statement
    has_jumps: bool

    def __call__(self, lanes: Lanes) -> Value:
        """Run one trip, and say which lanes left the loop with `break`."""
        if not self.has_jumps:
            self.run(lanes)
            return np.False_
        states = np.full(lanes.count, RUNNING)
        lanes = lanes.scope()
        lanes[_STATES], lanes[_POSITION] = [states], np.arange(lanes.count)  # In a list, so that it stays whole.
        self.run(lanes)
        return states == BROKE


def jump(state: int) -> Statement:
    return lambda lanes: lanes[_STATES][0].put(lanes[_POSITION], state)


def still_running(lanes: Lanes) -> Lanes | None:
    """The lanes that have met no `break` or `continue` in this trip."""
    return lanes.where(lanes[_STATES][0][lanes[_POSITION]] == RUNNING)


def _iterate(lanes: Lanes, enter: Callable[[Lanes, int], Value], body: Body) -> None:
    """Run trips until no lane is left. `enter` prepares a trip, and says which lanes want it."""
    alive, trip = np.arange(lanes.count), 0
    while alive.size:
        current = lanes.scope() if alive.size == lanes.count else lanes.take(alive)
        wanted = enter(current, trip)
        entering = current.where(wanted)
        if entering is None:
            return
        if entering is not current:
            alive = alive[wanted]
        left = body(entering)
        if body.has_jumps:
            alive = alive[~left]
        trip += 1


def serial(axis: Axis, body: Body, clock: Clock) -> Statement:
    bounds = Slot("start"), Slot("extent")

    def enter(lanes: Lanes, trip: int) -> Value:
        start = lanes[bounds[0]]
        lanes.set_counter(axis.slot, start + np.int64(trip * axis.step).astype(start.dtype))
        return lanes[bounds[1]] > trip * axis.step

    def run(lanes: Lanes) -> None:
        lanes[bounds[0]], lanes[bounds[1]] = axis.start(lanes), axis.extent(lanes).astype(np.int64)
        trips = lanes[bounds[1]].max()
        if trips > MAX_SERIAL_TRIPS and not body.has_jumps:
            message = f"this loop has {trips} iterations; the reference interpreter's limit is {MAX_SERIAL_TRIPS}"
            raise lanes.fault(message, lanes[bounds[1]] == trips)
        _iterate(lanes, _limited(enter, clock) if trips > MAX_SERIAL_TRIPS else enter, body)

    return run


def repeat(condition: Expression, body: Body, deciding: Collection[Storage], clock: Clock) -> Statement:
    """A `while` loop. `deciding` has all that it writes and on which its end may depend."""

    def run(lanes: Lanes) -> None:
        earlier: object = None

        def enter(lanes: Lanes, trip: int) -> Value:
            nonlocal earlier
            if trip in _PROBED_TRIPS:
                earlier = lanes.count, [storage.data.tobytes() for storage in deciding]
            elif trip - 1 in _PROBED_TRIPS and earlier == (lanes.count, [s.data.tobytes() for s in deciding]):
                raise lanes.fault("this loop never ends: an iteration changes nothing that could end it")
            return condition(lanes) != 0

        _iterate(lanes, _limited(enter, clock), body)

    return run


def _limited(enter: Callable[[Lanes, int], Value], clock: Clock) -> Callable[[Lanes, int], Value]:
    deadline = clock.steps + MAX_WHILE_STEPS

    def checked(lanes: Lanes, trip: int) -> Value:
        wanted = enter(lanes, trip)
        if trip >= MAX_WHILE_TRIPS and clock.steps >= deadline and wanted.any():
            limits = f"{MAX_WHILE_TRIPS} iterations and {MAX_WHILE_STEPS} steps"
            raise lanes.fault(f"this loop seems never to end: it is past the limits of {limits}", wanted)
        return wanted

    return checked


def expand(lanes: Lanes, slot: Slot, start: Value, extent: Value) -> Lanes:
    """One lane for each iteration that each of `lanes` has."""
    counts = np.maximum(lanes.spread(extent), 0).astype(np.int64)
    if counts.sum() > MAX_LANES:
        raise Fault(f"this loop has {counts.sum()} iterations; the reference interpreter's limit is {MAX_LANES}")
    picks = np.repeat(np.arange(lanes.count), counts)
    steps = np.arange(len(picks)) - (np.cumsum(counts) - counts)[picks]
    inner = lanes.take(picks)
    inner.set_counter(slot, (lanes.spread(start)[picks] + steps).astype(start.dtype))
    return inner


def threads(ids: Sequence[tuple[Slot, int]], private: Collection[Storage], body: Statement) -> Statement:
    """Threads run statement by statement together, which honours every barrier among them."""
    count = math.prod(extent for _, extent in ids)

    def run(lanes: Lanes) -> None:
        lanes = lanes.take(np.zeros(count, np.int64))
        lanes[THREAD], lanes[AMONG_THREADS] = np.arange(count), True
        rest = np.arange(count, dtype=np.int32)
        for slot, extent in ids:
            rest, lanes[slot] = np.divmod(rest, np.int32(extent))
            if extent > 1:
                lanes.set_counter(slot, lanes[slot])
        for storage in private:
            storage.privatize(THREAD, count)
        body(lanes)

    return run


@dataclasses.dataclass
class Nest:
    """Directly nested `T.Parallel` loops, of which only the first may load its bounds.

    The iterations run together, statement by statement. That equals running them one after another unless two of them
    share an element that one writes. A `Watch` looks out for this, and the loop then starts again, in order.
    """

    axes: Sequence[Axis]
    variables: Sequence[Any]
    body: Body
    accesses: Sequence[Access]
    outermost: bool
    has_registers: bool
    iteration: Slot = dataclasses.field(default_factory=lambda: Slot("iteration"))
    private: list[Storage] = dataclasses.field(default_factory=list)
    may_alias: dict[Storage, int] = dataclasses.field(default_factory=dict)

    def plan(self, mentions: collections.Counter[Storage], may_own: Callable[[Storage], bool]) -> None:
        """Sort the written buffers. Inner nests go first, and take the variables that they own out of `mentions`."""
        by_storage = collections.defaultdict(list)
        for access in self.accesses:
            by_storage[access.view.storage].append(access)
        for storage, accesses in by_storage.items():
            if storage not in mentions or not any(access.writes for access in accesses):
                continue
            if accesses[0].view.is_private and len(accesses) == mentions[storage] and may_own(storage):
                self.private.append(storage)
                del mentions[storage]
            elif any(access.use != Use.COMBINE for access in accesses) and not self._plainly_disjoint(accesses):
                self.may_alias[storage] = min(access.view.bits for access in accesses)

    def _plainly_disjoint(self, accesses: Sequence[Access]) -> bool:
        """Whether every access is to the same element, and has each loop variable as one of its indices."""
        first = accesses[0]
        return all(
            access.indices is not None
            and access.view is first.view
            and tvm.ir.structural_equal(access.indices, first.indices)
            for access in accesses
        ) and all(any(index.same_as(var) for index in first.indices) for var in self.variables)

    def __call__(self, lanes: Lanes) -> None:
        if self.outermost and lanes[AMONG_THREADS]:
            self._share_among_threads(lanes)
        elif iterations := self._iterations(lanes):
            self._run(iterations)

    def _iterations(self, lanes: Lanes) -> Lanes | None:
        for axis in self.axes:
            lanes = expand(lanes, axis.slot, axis.start(lanes), axis.extent(lanes))
            if not lanes.count:
                return None
        return lanes

    def _share_among_threads(self, lanes: Lanes) -> None:
        """Deal the iterations out in turn. A kernel may rely on some thread taking each, but not on which one does."""
        iterations = self._iterations(next(lanes.each()))
        if iterations is None:
            return
        for first in range(0, iterations.count, lanes.count):
            turn = lanes.take(np.arange(min(lanes.count, iterations.count - first)))
            turn[AMONG_THREADS] = False
            for axis in self.axes:
                turn.set_counter(axis.slot, iterations[axis.slot][first : first + turn.count])
            self._run(turn)

    def _run(self, lanes: Lanes) -> None:
        lanes[self.iteration] = np.arange(lanes.count)
        for storage in self.private:
            storage.renew(self.iteration, lanes.count)
        if self.has_registers or not self._run_together(lanes):
            for lane in lanes.each():
                self._trip(lane)

    def _run_together(self, lanes: Lanes) -> bool:
        lanes, watch = lanes.scope(), Watch(self.iteration, self.may_alias)
        if self.may_alias:
            lanes[WATCHES] = (*lanes[WATCHES], watch)
        try:
            self._trip(lanes)
        except Collision as collision:
            if collision.watch is not watch:
                raise
            watch.undo()
            return False
        return True

    def _trip(self, lanes: Lanes) -> None:
        if self.body(lanes).any():
            raise Fault("break has no meaning in a T.Parallel loop, whose iterations have no order")
