"""Flags between cores. Unlike those between pipes, they count.

A block has one core, or a cube and two vector cores. Those are its members, and they are numbered in that order.
"""

from __future__ import annotations

import functools
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tilelang_pto.isa.machine import CROSS_CORE_FLAGS
from tilelang_pto.isa.types import Array
from tilelang_pto.sim.engine.pipes import PIPE_COUNT, Clock

#: The modes: among all cores of a kind; between the vector cores of a block; between both and their cube; between
#: one of them and the cube.
GRID, PAIR, BLOCK, ONE_TO_ONE = 0, 1, 2, 4
_KINDS = ("vector", "cube")
#: What a clock needs to count the barriers across the grid.
BARRIER_COLUMNS = len(_KINDS) * CROSS_CORE_FLAGS


class Signal(NamedTuple):
    """A flag as one member of a block names it."""

    member: int
    mode: int
    number: int


class Barriers:
    """What was complete at each barrier across the grid. A clock names the last one of each flag that it is after."""

    def __init__(self) -> None:
        #: For each barrier, counted from 1: a row for each block, with the columns of its pipes.
        self._known: list[Array] = []
        #: The last barrier of each flag. A flag counts, so the next one is passed only after it.
        self._last = np.zeros(BARRIER_COLUMNS, np.int64)

    def add(self, arrivals: Array, column: int) -> Clock:
        """`arrivals` has the clock that each block brings. Returns the one that each leaves with."""
        own, earlier = arrivals[:, :-BARRIER_COLUMNS], arrivals[:, -BARRIER_COLUMNS:].max(axis=0)
        earlier[column] = self._last[column]
        own = functools.reduce(np.maximum, (self._known[number - 1] for number in earlier[earlier > 0]), own)
        self._known.append(own)
        earlier[column] = self._last[column] = len(self._known)
        return np.hstack([own, np.broadcast_to(earlier, (len(own), BARRIER_COLUMNS))])

    def order(self, blocks: Array, columns: Array, stamps: Array, clocks: Array, picks: Array) -> Array:
        """Which accesses are complete for work on another block, whose clocks are the `picks` of `clocks`."""
        ordered = np.zeros(len(stamps), np.bool_)
        if self._known:
            known, counts = np.stack([0 * self._known[0], *self._known]), clocks[:, -BARRIER_COLUMNS:]
            for flag in np.flatnonzero(counts.any(axis=0)):
                ordered |= known[counts[picks, flag], blocks, columns] >= stamps
        return ordered


class Signals:
    """The sets that no wait has taken yet, on a batch of blocks."""

    def __init__(self, kinds: Sequence[str], blocks: int, barriers: Barriers) -> None:
        self._kinds, self._barriers = kinds, barriers
        #: By the waiter's name for a flag and the member that has set it: for each block, the clock of each set.
        self._sets: defaultdict[tuple[Signal, int], list[deque[Array]]]
        self._sets = defaultdict(lambda: [deque() for _ in range(blocks)])
        #: The same for the cores that have come to a barrier which others have yet to reach.
        self._arrivals: defaultdict[Signal, list[deque[Array]]] = defaultdict(self._sets.default_factory)
        #: Rises with each set.
        self.count = 0

    def partners(self, signal: Signal) -> list[Signal]:
        """Whom a set of this flag reaches, and whom a wait for it waits for."""
        member, mode, number = signal
        kind = self._kinds[member]
        alike = [k for k, other in enumerate(self._kinds) if other == kind]
        others = [k for k, other in enumerate(self._kinds) if other != kind]
        if mode == GRID or (mode == PAIR and len(alike) > 1):
            return [Signal(k, mode, number) for k in alike]
        if mode == BLOCK:
            return [Signal(k, mode, number) for k in others]
        if mode == PAIR or not others:
            return []
        if kind == "cube":
            return [Signal(others[number // CROSS_CORE_FLAGS], mode, number % CROSS_CORE_FLAGS)]
        return [Signal(others[0], mode, number + CROSS_CORE_FLAGS * alike.index(member))]

    def _sources(self, signal: Signal) -> list[int]:
        return [signal.member] if signal.mode == GRID else [partner.member for partner in self.partners(signal)]

    def set(self, signal: Signal, rows: Array, clock: Clock) -> None:
        self.count += 1
        partners, clocks = self.partners(signal), np.broadcast_to(clock, (len(rows), clock.shape[1]))
        own = [self._arrivals[signal]] if signal.mode == GRID else [self._sets[x, signal.member] for x in partners]
        for queues in own:
            for row, each in zip(rows.tolist(), clocks, strict=True):
                queues[row].append(each)
        if signal.mode == GRID and all(all(self._arrivals[partner]) for partner in partners):
            arrivals = np.max([[queue.popleft() for queue in self._arrivals[x]] for x in partners], axis=0)
            column = _KINDS.index(self._kinds[signal.member]) * CROSS_CORE_FLAGS + signal.number
            after = self._barriers.add(arrivals, column)
            for partner in partners:
                for queue, each in zip(self._sets[partner, partner.member], after, strict=True):
                    queue.append(each)

    def ready(self, signal: Signal, rows: Array) -> list[bool]:
        sources = [self._sets[signal, source] for source in self._sources(signal)]
        return [all(queues[row] for queues in sources) for row in rows.tolist()]

    def take(self, signal: Signal, rows: Array) -> Clock:
        sources = [self._sets[signal, source] for source in self._sources(signal)]
        clock: Clock = np.max([[queues[row].popleft() for row in rows.tolist()] for queues in sources], axis=0)
        return clock[:1] if (clock == clock[0]).all() else clock

    def missing(self, signal: Signal, row: int) -> Iterator[tuple[int, int]]:
        """The members and rows whose set a wait on `row` still lacks."""
        for partner in self.partners(signal):
            if signal.mode == GRID:
                yield from ((partner.member, k) for k, queue in enumerate(self._arrivals[partner]) if not queue)
            elif not self._sets[signal, partner.member][row]:
                yield partner.member, row

    def left(self) -> Iterator[tuple[Signal, int]]:
        """The flags that have been set more often than waited for, and by how much."""
        waiting = ((signal, queues) for (signal, _), queues in self._sets.items())
        for signal, queues in (*waiting, *self._arrivals.items()):
            if count := max(map(len, queues)):
                yield signal, count


def core_name(kinds: Sequence[str], member: int, block: int) -> str:
    if len(kinds) == 1:
        return f"core {block}"
    return f"{'the cube' if kinds[member] == 'cube' else f'sub-core {member - 1}'} of block {block}"


def columns(members: int, *, barriers: bool) -> int:
    """The width of a clock."""
    return members * PIPE_COUNT + barriers * BARRIER_COLUMNS
