"""Finds the accesses of one launch that touch the same bytes and that nothing orders.

What it finds depends only on the sequence of accesses, and most launches repeat an earlier one's. So sequences that
had no such pair are remembered, and the search starts only where a launch leaves all of them.
"""

from __future__ import annotations

import copy
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tilelang_pto.isa.types import Array
from tilelang_pto.mir.program import Op
from tilelang_pto.sim.engine.ub import Footprint

_BUCKET = 256
_NOWHERE = Footprint(0, 0)
_MEMORY_BYTES = 32 << 20
_ENTRY_BYTES = 400


class Access(NamedTuple):
    """The access to one register, in each trip of a loop or just once.

    `where` has the bytes of the whole instruction, trip after trip, and `register` is its part of each trip's.
    `closed` is the set of the first trip's event and all that it comes after.
    """

    op: Op
    kind: str
    where: Footprint
    register: tuple[int, int]
    closed: int

    def key(self) -> tuple[Any, ...]:
        where = self.where
        runs = b"" if where.starts is None else where.starts.tobytes()
        return self.kind, self.register, self.closed, where.lo, where.hi, where.size, where.nbytes, runs


class Event(NamedTuple):
    op: Op
    kind: str
    #: Empty for a load, whose lanes only the second pass looks at.
    where: Footprint
    number: int
    #: The bytes touched on any core: a bit for each, by bucket.
    buckets: dict[int, int]


def in_trip(events: int, first: int, shift: int) -> int:
    """The set `events` of a loop's first trip, whose own start at number `first`, as it is `shift` events later."""
    return events & (1 << first) - 1 | events >> first << first + shift


def _buckets(where: Footprint) -> dict[int, int]:
    if where.lo >= where.hi:
        return {}
    first, last = where.lo // _BUCKET, (where.hi - 1) // _BUCKET
    if isinstance(columns := where.columns(), slice):
        bits = ((1 << where.hi - where.lo) - 1) << where.lo % _BUCKET
        if first == last:
            return {first: bits}
        return {b: bits >> (b - first) * _BUCKET & (1 << _BUCKET) - 1 for b in range(first, last + 1)}
    touched = np.zeros((last + 1 - first, _BUCKET), np.bool_)
    touched.reshape(-1)[columns - first * _BUCKET] = True
    packed = np.packbits(touched, axis=1, bitorder="little")
    return {first + b: int.from_bytes(packed[b], "little") for b in np.flatnonzero(packed.any(axis=1)).tolist()}


class _Search:
    """Only the last store to each byte is kept: an earlier one is before it, or has been reported by then."""

    def __init__(self) -> None:
        self.events: list[Event] = []
        #: By bucket: the bytes touched, and the events that touch them.
        self._loads: dict[int, tuple[int, int]] = {}
        self._stores: dict[int, tuple[int, int]] = {}
        #: By event and bucket: the bytes that a later store has not overwritten, where those are no longer all of them.
        self._open: dict[tuple[int, int], int] = {}
        #: By bucket and bytes: the loads that an earlier store to those bytes has been compared with.
        self._compared: dict[tuple[int, int], int] = {}

    def copy(self) -> _Search:
        twin = _Search()
        vars(twin).update({name: copy.copy(value) for name, value in vars(self).items()})
        return twin

    def add(self, accesses: Sequence[Access], trips: int, partial: bool) -> Iterator[int]:
        """Yields the numbers of the unordered events that may overlap one of these."""
        first, lengths = len(self.events), [access.where.nbytes // trips for access in accesses]
        for trip in range(trips):
            for (op, kind, where, (start, stop), closed), length in zip(accesses, lengths, strict=True):
                part = register_part(where, trip * length, length, start, stop)
                closed = in_trip(closed, first, trip * len(accesses)) if trip else closed
                loads = kind.endswith("LD")
                event = Event(op, kind, _NOWHERE if loads else part, len(self.events), _buckets(part))
                self.events.append(event)
                kill = part.shared and not partial
                yield from self._load(event, closed) if loads else self._store(event, closed, kill)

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

    def _load(self, event: Event, closed: int) -> list[int]:
        found: list[int] = []
        for bucket, touched in event.buckets.items():
            written, writers = self._stores.get(bucket, (0, 0))
            if written & touched and (unordered := writers & ~closed):
                found += self._aliasing(unordered, bucket, touched, kill=False)[0]
            read, readers = self._loads.get(bucket, (0, 0))
            self._loads[bucket] = (read | touched, readers | 1 << event.number)
        return found

    def _store(self, event: Event, closed: int, kill: bool) -> list[int]:
        found: list[int] = []
        for bucket, touched in event.buckets.items():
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
            self._stores[bucket] = (written | touched, writers | 1 << event.number)
        return found


def register_part(where: Footprint, offset: int, length: int, start: int, stop: int) -> Footprint:
    """Bytes `start` to `stop` of the `length` at `offset` in an access's data. A store may end before them."""
    if start >= length:
        return _NOWHERE
    stop = min(stop, length)
    return where if stop - start == where.nbytes else where.part(offset + start, offset + stop).agreed()


class CleanSequences:
    """A tree of the sequences of accesses in which nothing unordered has overlapped."""

    def __init__(self) -> None:
        self.root: dict[Hashable, Any] = {}
        self._nbytes = 0

    def extend(self, node: dict[Hashable, Any], key: Hashable, nbytes: int) -> dict[Hashable, Any] | None:
        """The node after a new branch. When the tree is full, it starts afresh with the next launch."""
        self._nbytes += nbytes
        if self._nbytes > _MEMORY_BYTES:
            self.root, self._nbytes = {}, 0
            return None
        child: dict[Hashable, Any] = node.setdefault(key, {})
        return child


class Overlaps:
    def __init__(self, known: CleanSequences) -> None:
        self._known, self._search = known, _Search()
        #: Where this launch is in the tree, if it is in it, and the accesses on the way that `_search` has not had.
        self._node: dict[Hashable, Any] | None = known.root
        self._skipped: list[tuple[Sequence[Access], int, bool]] = []

    def _caught_up(self) -> _Search:
        for skipped in self._skipped:
            found = list(self._search.add(*skipped))
            assert not found
        self._skipped = []
        return self._search

    def for_rows(self, rows: Array) -> Overlaps:
        twin = Overlaps(self._known)
        twin._node, twin._search = None, self._caught_up().copy()
        twin._search.events = [e._replace(where=e.where.for_rows(rows)) for e in self._search.events]
        return twin

    def add(self, accesses: Sequence[Access], trips: int, partial: bool) -> list[Event]:
        """The unordered events that may overlap these accesses. If there are any, several `trips` are not added."""
        keys = [access.key() for access in accesses]
        key = (trips, partial, *keys)
        if self._node and key in self._node:
            self._node = self._node[key]
            self._skipped.append((accesses, trips, partial))
            return []
        search = self._caught_up().copy() if trips > 1 else self._caught_up()
        found = [search.events[number] for number in dict.fromkeys(search.add(accesses, trips, partial))]
        if found and trips > 1:
            return found
        self._search = search
        if found or self._node is None:
            self._node = None
        else:
            nbytes = sum(_ENTRY_BYTES + len(search.events) // 8 + len(each[-1]) for each in keys)
            self._node = self._known.extend(self._node, key, nbytes)
        return found
