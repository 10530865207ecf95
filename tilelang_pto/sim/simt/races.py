"""Races between the threads of one launch.

Accesses are logged, and examined at each `syncthreads` and at the end. Two accesses by different threads to the same
bytes race if one writes, unless both are atomic or a collective of their common warp stands between them. Threads that
all store one value do not race with each other, nor with those of them that read it back.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tilelang_pto.isa.machine import SIMT_THREADS, WARP
from tilelang_pto.isa.types import Array
from tilelang_pto.mir.program import Op

READ, WRITE, ATOMIC = range(3)
_CONFLICTS = {READ: (WRITE, ATOMIC), WRITE: (WRITE, ATOMIC, READ), ATOMIC: (WRITE, READ)}
_ENTRY_BYTES = 32


@dataclasses.dataclass(eq=False)
class ThreadAccess:
    """One execution of a load, store or atomic by the threads in `mask`. Arrays broadcast to (cores, threads)."""

    op: Op
    kind: int
    address: Array  # in bytes, of each thread's first element
    mask: Array
    itemsize: int
    count: int
    hull: tuple[int, int]
    data: Array | None  # the bytes that a store writes, thread after thread
    time: int
    joined: Array  # when each thread last took part in a warp collective

    @property
    def nbytes(self) -> int:
        """About the memory that it takes to keep this access and to examine it."""
        return self.address.size * self.count * _ENTRY_BYTES + (0 if self.data is None else self.data.nbytes)


class Race(NamedTuple):
    earlier: ThreadAccess
    later: ThreadAccess
    address: int
    core: int
    threads: tuple[int, int]

    @property
    def kind(self) -> str:
        return "WAR" if self.earlier.kind == READ else "RAW" if self.later.kind == READ else "WAW"


def _entries(access: ThreadAccess, size: int, cores: int, threads: int) -> tuple[Array, Array, Array]:
    """The granule, core and thread of each piece of `size` bytes that an access touches."""
    steps = np.arange(access.count * access.itemsize // size)
    core, thread = np.nonzero(np.broadcast_to(access.mask, (cores, threads)))
    first = np.broadcast_to(access.address, (cores, threads))[core, thread] // size
    return (first[:, None] + steps).ravel(), core.repeat(len(steps)), thread.repeat(len(steps))


def _values(access: ThreadAccess, size: int, cores: int, threads: int) -> Array:
    """The stored granules, in the order of `_entries`."""
    assert access.data is not None
    by_thread = np.broadcast_to(access.data, (cores, access.data.shape[1])).reshape(cores, threads, -1)
    return by_thread[np.broadcast_to(access.mask, (cores, threads))].view(f"u{size}").ravel()


def _overlapping(log: list[ThreadAccess], starts: Array, ends: Array) -> list[ThreadAccess]:
    """The accesses whose hull meets one of the byte ranges."""
    order = np.argsort(starts)
    reach = np.concatenate([[-1], np.maximum.accumulate(ends[order])])
    low, high = np.array([access.hull for access in log]).T
    hit = reach[np.searchsorted(starts[order], high)] > low
    return [access for access, wanted in zip(log, hit, strict=True) if wanted]


def _contested(log: list[ThreadAccess], size: int, threads: int) -> Array:
    """The granules that are written, and that more than one thread of a core touches."""
    cores = max(max(len(access.address), len(access.mask)) for access in log)
    parts = [_entries(access, size, cores, threads) for access in log]
    granule, core, thread = map(np.concatenate, zip(*parts, strict=True))
    if not len(granule):
        return granule
    writes = np.repeat([access.kind != READ for access in log], [len(part[0]) for part in parts])
    key = granule * cores + core
    order = np.argsort(key, kind="stable")
    starts = np.flatnonzero(np.diff(key[order], prepend=-1))
    shared = np.minimum.reduceat(thread[order], starts) != np.maximum.reduceat(thread[order], starts)
    return np.unique(granule[order][starts][shared & np.logical_or.reduceat(writes[order], starts)])


def find_races(log: list[ThreadAccess], cores: int, threads: int) -> Iterator[Race]:
    """The races among the accesses to one memory since the last barrier."""
    written = np.array([access.hull for access in log if access.kind != READ])
    if not len(written):
        return
    log = _overlapping(log, *written.T)
    size = min(access.itemsize for access in log)
    contested = _contested(log, size, threads)
    if not len(contested):
        return
    history = _History(len(contested) * cores)
    log = _overlapping(log, contested * size, (contested + 1) * size)
    for number, access in enumerate(log):
        granule, core, thread = _entries(access, size, cores, threads)
        rank = np.minimum(np.searchsorted(contested, granule), len(contested) - 1)
        kept = contested[rank] == granule
        granule, core, thread = granule[kept], core[kept], thread[kept]
        values = _values(access, size, cores, threads)[kept] if access.kind == WRITE else None
        joined = np.broadcast_to(access.joined, (cores, threads))[core, thread]
        for entry, earlier, other in history.add(number, access, rank[kept] * cores + core, thread, joined, values):
            yield Race(log[earlier], access, int(granule[entry]) * size, int(core[entry]), (other, int(thread[entry])))


class _History:
    """For each contested place and kind of access: the range of threads that made one, and the latest of those."""

    def __init__(self, places: int) -> None:
        self.lowest = np.full((3, places), SIMT_THREADS)
        self.highest = np.full((3, places), -1)
        self.time = np.zeros((3, places), np.int64)
        self.number = np.zeros((3, places), np.int64)
        self.value = np.zeros(places, np.uint64)
        #: `place * SIMT_THREADS + thread` for each thread that has stored a place's present value.
        self.writers = np.zeros(0, np.int64)

    def _ordered(self, kind: int, place: Array, thread: Array, joined: Array) -> Array:
        """Whether all earlier accesses of one kind, if there are any, come before each new one."""
        lowest, highest = self.lowest[kind, place], self.highest[kind, place]
        one_warp = (lowest // WARP == thread // WARP) & (highest // WARP == thread // WARP)
        one_thread = (lowest == thread) & (highest == thread)
        return (highest < 0) | one_thread | (one_warp & (joined > self.time[kind, place]))

    def add(
        self, number: int, access: ThreadAccess, place: Array, thread: Array, joined: Array, values: Array | None
    ) -> Iterator[tuple[int, int, int]]:
        """Record an access. Yields (its entry, the earlier access's number, the other thread) for each race."""
        keys = place * SIMT_THREADS + thread
        if values is not None:
            harmless = (self.highest[WRITE, place] >= 0) & (self.value[place] == values)
        else:
            harmless = np.isin(keys, self.writers) if access.kind == READ else np.zeros(len(keys), bool)
        for kind in _CONFLICTS[access.kind]:
            clashes = ~self._ordered(kind, place, thread, joined) & (~harmless | (kind == ATOMIC))
            for entry in np.flatnonzero(clashes)[:1]:
                ends = {int(self.lowest[kind, place[entry]]), int(self.highest[kind, place[entry]])}
                yield entry, self.number[kind, place[entry]], max(ends, key=lambda end: abs(end - thread[entry]))
        if values is not None:
            stale = np.isin(self.writers // SIMT_THREADS, place[~harmless])
            self.writers = np.union1d(self.writers[~stale], keys)
            self.value[place] = values
            for entry in np.flatnonzero(self.value[place] != values)[:1]:
                yield entry, number, int(thread[(place == place[entry]) & (values != values[entry])][0])
        kind = access.kind
        superseded = place[self._ordered(kind, place, thread, joined)]
        self.lowest[kind, superseded], self.highest[kind, superseded] = SIMT_THREADS, -1
        np.minimum.at(self.lowest[kind], place, thread)
        np.maximum.at(self.highest[kind], place, thread)
        self.time[kind, place], self.number[kind, place] = access.time, number
