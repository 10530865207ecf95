"""The order of UB accesses inside one launch of a vector function.

Each access to one physical register is an event with a bit of its own, and a set of events is a Python int. An
event comes after the set that barriers have put before its class, and after the set that its operands carry. Those
sets include what their members come after, which makes the order transitive.
"""

from __future__ import annotations

import copy
import functools
import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tilelang_pto.isa.types import Array
from tilelang_pto.mir.program import BARRIERS, Op
from tilelang_pto.sim.engine.ub import Footprint

_BUCKET = 256
_CLASSES = ("VLD", "VST", "LD", "ST")
_NOWHERE = Footprint(0, 0)


class Event(NamedTuple):
    op: Op
    kind: str
    #: Empty for a load, whose lanes only the second pass looks at.
    where: Footprint
    stamp: int
    #: The bytes touched on any core: a bit for each, by bucket.
    buckets: dict[int, int]


class Path(NamedTuple):
    """The order as one way through a branch or loop has left it."""

    before: dict[str, int]
    so_far: dict[str, int]
    #: The events of other paths, up to number `seen`. All later ones are of other paths too.
    foreign: int
    seen: int


def _buckets(where: Footprint) -> dict[int, int]:
    if where.lo >= where.hi:
        return {}
    first, last = where.lo // _BUCKET, (where.hi - 1) // _BUCKET
    if where.starts is None:
        bits = ((1 << where.hi - where.lo) - 1) << where.lo % _BUCKET
        if first == last:
            return {first: bits}
        return {b: bits >> (b - first) * _BUCKET & (1 << _BUCKET) - 1 for b in range(first, last + 1)}
    touched = np.zeros((last + 1 - first, _BUCKET), np.bool_)
    touched.reshape(-1)[where.columns() - first * _BUCKET] = True
    packed = np.packbits(touched, axis=1, bitorder="little")
    return {first + b: int.from_bytes(packed[b], "little") for b in np.flatnonzero(packed.any(axis=1)).tolist()}


class ScopeOrder:
    """Only the last store to each byte is kept: an earlier one is before it, or has been reported by then."""

    def __init__(self) -> None:
        self.events: list[Event] = []
        self._before = dict.fromkeys(_CLASSES, 0)
        #: For each class, its events so far and all that they come after.
        self._so_far = dict.fromkeys(_CLASSES, 0)
        #: By bucket: the bytes touched, and the events that touch them.
        self._loads: dict[int, tuple[int, int]] = {}
        self._stores: dict[int, tuple[int, int]] = {}
        #: By event and bucket: the bytes that a later store has not overwritten, where those are no longer all of them.
        self._open: dict[tuple[int, int], int] = {}
        #: By bucket and bytes: the loads that an earlier store to those bytes has been compared with.
        self._compared: dict[tuple[int, int], int] = {}
        self._foreign = 0
        #: Whether another path runs beside this one, so that a store here does not replace those before it.
        self.partial = False

    def for_rows(self, rows: Array) -> ScopeOrder:
        twin = ScopeOrder()
        vars(twin).update({name: copy.copy(value) for name, value in vars(self).items()})
        twin.events = [e if e.where.shared else e._replace(where=e.where.for_rows(rows)) for e in self.events]
        return twin

    def leave(self) -> Path:
        """The running path, to come back to after others have added their events."""
        return Path(dict(self._before), dict(self._so_far), self._foreign, len(self.events))

    def foreign(self, path: Path) -> int:
        """The events that do not happen on `path`."""
        return path.foreign | (1 << len(self.events)) - (1 << path.seen)

    def enter(self, paths: Sequence[Path]) -> None:
        """Go on from all of `paths`. An event comes before another if it does on each path that it happens on."""

        def on_all(sets: Sequence[int]) -> int:
            return functools.reduce(operator.and_, map(operator.or_, sets, map(self.foreign, paths)))

        self._before = {kind: on_all([path.before[kind] for path in paths]) for kind in _CLASSES}
        self._so_far = {kind: on_all([path.so_far[kind] for path in paths]) for kind in _CLASSES}
        self._foreign = on_all([0] * len(paths))

    def barrier(self, kind: str) -> None:
        earlier, later = BARRIERS[kind]
        for held in later:
            for awaited in earlier:
                self._before[held] |= self._so_far[awaited]

    def _add(self, event: Event, after: int) -> tuple[int, int]:
        """Returns the event's bit, and the set of itself and all that it comes after."""
        bit = 1 << len(self.events)
        self.events.append(event)
        closed = self._before[event.kind] | after | bit
        self._so_far[event.kind] |= closed
        if event.kind[0] != "V":
            self._before["LD"] |= closed
            self._before["ST"] |= closed
        return bit, closed

    def _aliasing(self, events: int, bucket: int, touched: int, *, kill: bool) -> tuple[list[int], int]:
        """Those of `events` that have open bytes among `touched`, and the set that `kill` leaves with none."""
        found, finished = [], 0
        while events:
            position = events.bit_length() - 1
            bit = 1 << position
            events ^= bit
            still_open = self._open.get((position, bucket), self.events[position].buckets[bucket])
            if still_open & touched:
                found.append(position)
                if kill:
                    self._open[position, bucket] = still_open & ~touched
                    finished |= 0 if still_open & ~touched else bit
        return found, finished

    def load(self, op: Op, kind: str, where: Footprint, stamp: int, after: int) -> tuple[int, list[Event]]:
        """Add a load. Returns the set that its value carries, and the unordered stores that may overlap it.

        `after` is what its address comes from. That passes into the value, but does not order the load itself.
        """
        buckets = _buckets(where)
        bit, closed = self._add(Event(op, kind, _NOWHERE, stamp, buckets), 0)
        found: list[int] = []
        for bucket, touched in buckets.items():
            written, writers = self._stores.get(bucket, (0, 0))
            if written & touched and (unordered := writers & ~closed):
                found += self._aliasing(unordered, bucket, touched, kill=False)[0]
            read, readers = self._loads.get(bucket, (0, 0))
            self._loads[bucket] = (read | touched, readers | bit)
        return closed | after, [self.events[position] for position in dict.fromkeys(found)]

    def store(self, op: Op, kind: str, where: Footprint, stamp: int, after: int) -> list[Event]:
        """Add a store. Returns the unordered loads and stores that may overlap it."""
        buckets = _buckets(where)
        bit, closed = self._add(Event(op, kind, where, stamp, buckets), after)
        kill = where.shared and not self.partial
        found: list[int] = []
        for bucket, touched in buckets.items():
            read, readers = self._loads.get(bucket, (0, 0))
            compared = self._compared.get((bucket, touched), 0)
            if read & touched and (unordered := readers & ~(closed | compared)):
                loads, finished = self._aliasing(unordered, bucket, touched, kill=kill)
                found += loads
                self._loads[bucket] = (read, readers ^ finished)
                if kill:
                    self._compared[bucket, touched] = compared | unordered
            written, writers = self._stores.get(bucket, (0, 0))
            if written & touched:
                # A store that kills nothing need not look at the ordered ones.
                candidates = writers if kill else writers & ~closed
                stores, finished = self._aliasing(candidates, bucket, touched, kill=kill)
                found += [position for position in stores if not closed >> position & 1]
                writers ^= finished
            self._stores[bucket] = (written | touched, writers | bit)
        return [self.events[position] for position in dict.fromkeys(found)]
