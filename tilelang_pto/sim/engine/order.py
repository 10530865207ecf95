"""The order of UB accesses inside one launch of a vector function.

Each access to one physical register is an event with a bit of its own, and a set of events is a Python int. An
event comes after the set that barriers have put before its class, and after the set that its operands carry. Those
sets include what their members come after, which makes the order transitive.
"""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import NamedTuple

from tilelang_pto.isa.types import Array
from tilelang_pto.mir.program import BARRIERS, Op
from tilelang_pto.sim.engine.overlaps import Access, CleanSequences, Event, Overlaps
from tilelang_pto.sim.engine.spans import Spans
from tilelang_pto.sim.engine.ub import Footprint

_CLASSES = ("VLD", "VST", "LD", "ST")


class Path(NamedTuple):
    """The order as one way through a branch or loop has left it."""

    before: dict[str, int]
    so_far: dict[str, int]
    #: The events of other paths, up to number `seen`. All later ones are of other paths too.
    foreign: int
    seen: int


class Unsure(Exception):
    """An order that groups of cores share cannot clear this access: it may race, or only seem to."""

    def __init__(self, op: Op) -> None:
        self.op = op


class ScopeOrder:
    """That of a launch on the cores in some `rows` of a batch.

    If they split, the groups take turns to add their paths to it, which lets them join again. It then finds every race
    but may find more. If one is between accesses that meet on some core, it gives up, and the run starts again with
    a copy for each group.
    """

    def __init__(self, known: CleanSequences, rows: Array) -> None:
        self.cores, self.shared = len(rows), False
        #: The rows in their batch of the cores that are running.
        self.rows, self._row_count, self._spans = rows, int(rows[-1]) + 1, Spans()
        #: How many events there have been.
        self.count = 0
        self._before = dict.fromkeys(_CLASSES, 0)
        #: For each class, its events so far and all that they come after.
        self._so_far = dict.fromkeys(_CLASSES, 0)
        self._overlaps = Overlaps(known)
        self._foreign = 0
        #: Whether another path runs beside this one, so that a store here does not replace those before it.
        self.partial = False

    def for_rows(self, rows: Array) -> ScopeOrder:
        twin = copy.copy(self)
        twin._before, twin._so_far = dict(self._before), dict(self._so_far)
        twin.cores = len(rows)
        twin._overlaps = self._overlaps.for_rows(rows)
        return twin

    def leave(self) -> Path:
        """The running path, to come back to after others have added their events."""
        return Path(dict(self._before), dict(self._so_far), self._foreign, self.count)

    def foreign(self, path: Path) -> int:
        """The events that do not happen on `path`."""
        return path.foreign | (1 << self.count) - (1 << path.seen)

    def enter(self, paths: Sequence[Path]) -> None:
        """Go on from all of `paths`. An event comes before another if it does on each path that it happens on."""
        self._before, self._so_far, self._foreign = dict.fromkeys(_CLASSES, -1), dict.fromkeys(_CLASSES, -1), -1
        for path in paths:
            absent = self.foreign(path)
            self._foreign &= absent
            for kind in _CLASSES:
                self._before[kind] &= path.before[kind] | absent
                self._so_far[kind] &= path.so_far[kind] | absent

    def barrier(self, kind: str) -> None:
        earlier, later = BARRIERS[kind]
        for held in later:
            for awaited in earlier:
                self._before[held] |= self._so_far[awaited]

    def closed(self, kind: str, number: int, after: int) -> int:
        """The set of an event and all that it comes after."""
        return self._before[kind] | after | 1 << number

    def add(self, op: Op, kind: str, where: Footprint, after: int) -> tuple[int, list[Event]]:
        """Add an event. Returns its closed set, and the unordered events that may overlap it."""
        closed = self.closed(kind, self.count, after)
        self.count += 1
        self._so_far[kind] |= closed
        if kind[0] != "V":
            self._before["LD"] |= closed
            self._before["ST"] |= closed
        found = self._overlaps.add([Access(op, kind, where, (0, where.nbytes), closed)], 1, self.partial)
        if not self.shared:
            return closed, found
        self._spans.add(self.count - 1, [where], 1, self.rows, None)
        if found and self._spans.may_meet([event.number for event in found], self.count - 1, self._row_count):
            raise Unsure(op)
        return closed, []

    def add_trips(self, accesses: Sequence[Access], trips: int, alive: Array | None) -> bool:
        """Add the vector accesses of several trips of a loop, unless one overlaps something unordered."""
        if not accesses:
            return True
        if self._overlaps.add(accesses, trips, self.partial or alive is not None):
            return False
        self.shared |= alive is not None
        if self.shared:
            self._spans.add(self.count, [access.where for access in accesses], trips, self.rows, alive)
        first, each = self.count, len(accesses)
        every_trip = ((1 << each * trips) - 1) // ((1 << each) - 1)
        for access in accesses:
            self._so_far[access.kind] |= access.closed | (access.closed >> first) * every_trip << first
        self.count += each * trips
        return True
