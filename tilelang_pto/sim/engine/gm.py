"""Global memory: the caller's arrays, which change only when a run succeeds, and races on them."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from tilelang_pto.isa.types import Array
from tilelang_pto.mir.program import Op, Program
from tilelang_pto.sim.engine import pipes
from tilelang_pto.sim.errors import Hazard, hazard_between

#: Each array has an address range of its own, so a pointer is an integer and says which array it came from.
_RANGE_BITS = 48


class GmAccess(NamedTuple):
    """`starts` is (cores, runs): where each run of `length` bytes begins in its region; -1 marks an inactive run."""

    op: Op
    pipe: int
    stamp: int
    clock: pipes.Clock
    writes: bool
    atomic: bool
    cores: Array
    starts: Array
    length: int


@dataclasses.dataclass
class Region:
    """The bytes of arrays that overlap one another. `data` is the caller's own memory until the first write."""

    data: Array
    private: bool
    accesses: list[GmAccess] = dataclasses.field(default_factory=list)

    def writable(self) -> Array:
        if not self.private:
            self.data, self.private = self.data.copy(), True
        return self.data


@dataclasses.dataclass
class Window:
    """One array argument."""

    name: str
    base: int
    original: Array
    region: Region
    offset: int
    written: bool = False


class GlobalMemory:
    def __init__(self, arrays: Mapping[str, Array]) -> None:
        """`arrays` are flat views of bytes."""
        bases = {name: (number + 1) << _RANGE_BITS for number, name in enumerate(arrays)}
        starts = {name: array.ctypes.data for name, array in arrays.items()}
        clusters: list[list[str]] = []
        end = 0
        for name in sorted(arrays, key=starts.__getitem__):
            if not clusters or starts[name] >= end:
                clusters.append([])
            clusters[-1].append(name)
            end = max(end, starts[name] + len(arrays[name]))
        self.windows: dict[str, Window] = {}
        for cluster in clusters:
            offsets = {name: starts[name] - starts[cluster[0]] for name in cluster}
            region = Region(arrays[cluster[0]], private=len(cluster) > 1)
            if region.private:
                region.data = np.empty(max(offsets[name] + len(arrays[name]) for name in cluster), np.uint8)
            for name, offset in offsets.items():
                if region.private:
                    region.data[offset : offset + len(arrays[name])] = arrays[name]
                self.windows[name] = Window(name, bases[name], arrays[name], region, offset)
        self.by_number = {window.base >> _RANGE_BITS: window for window in self.windows.values()}

    @staticmethod
    def number(address: Array) -> Array:
        """Which array each address is nearest to."""
        return (address + (1 << _RANGE_BITS - 1)) >> _RANGE_BITS

    def commit(self) -> None:
        for window in self.windows.values():
            if window.written:
                window.original[:] = window.region.data[window.offset : window.offset + len(window.original)]

    def races(self, program: Program) -> Iterator[Hazard]:
        for window in {id(w.region): w for w in self.windows.values() if w.written}.values():
            yield from _races(program, window)


def _pieces(accesses: list[GmAccess]) -> tuple[Array, Array, Array] | None:
    """Cut the runs that overlap wherever one starts or ends. Returns each piece's first byte, core and access."""
    starts = np.concatenate([a.starts.ravel() for a in accesses])
    cores = np.concatenate([np.repeat(a.cores.astype(np.int32), a.starts.shape[1]) for a in accesses])
    owners = np.repeat(np.arange(len(accesses), dtype=np.int32), [a.starts.size for a in accesses])
    order = np.argsort(starts, kind="stable")[np.count_nonzero(starts < 0) :]
    starts, cores, owners = starts[order], cores[order], owners[order]
    ends = starts + np.array([a.length for a in accesses])[owners]
    touching = starts[1:] < np.maximum.accumulate(ends)[:-1]
    if not touching.any():
        return None
    keep = np.r_[touching, False] | np.r_[False, touching]
    starts, ends, cores, owners = starts[keep], ends[keep], cores[keep], owners[keep]
    cuts = np.union1d(starts, ends)
    first = np.searchsorted(cuts, starts)
    counts = np.searchsorted(cuts, ends) - first
    pieces = np.arange(counts.sum()) + np.repeat(first - (np.cumsum(counts) - counts), counts)
    return cuts[pieces], np.repeat(cores, counts), np.repeat(owners, counts)


def _neighbours(flagged: Array) -> Iterator[tuple[Array, Array]]:
    """Pairs of positions: each with the last flagged one before it, then each with the next flagged one after it."""
    marks, positions = np.flatnonzero(flagged), np.arange(len(flagged))
    before, after = np.searchsorted(marks, positions) - 1, np.searchsorted(marks, positions, side="right")
    yield marks[before[before >= 0]], positions[before >= 0]
    yield positions[after < len(marks)], marks[after[after < len(marks)]]


def _races(program: Program, window: Window) -> Iterator[Hazard]:
    """Sorted by byte, core and time, a race shows between some access and the nearest write on one side of it."""
    accesses = window.region.accesses
    pieces = _pieces(accesses)
    if pieces is None:
        return
    order = np.lexsort(pieces[::-1])
    byte, core, owner = (column[order] for column in pieces)
    pipe, stamp, clock, writes, atomic = (
        np.array([getattr(a, field) for a in accesses]) for field in ("pipe", "stamp", "clock", "writes", "atomic")
    )
    # Atomic writes do not race with each other, so they could hide a plain access from the writes beyond them.
    for flagged in (writes, ~atomic) if atomic.any() else (writes,):
        for left, right in _neighbours(flagged[owner]):
            a, b = owner[left], owner[right]
            ordered = (clock[b, pipe[a]] >= stamp[a]) | ((pipe[a] == pipe[b]) & pipes.IN_ORDER[pipe[a]])
            harmless = (atomic[a] & atomic[b]) | ~(writes[a] | writes[b]) | (ordered & (core[left] == core[right]))
            racing = np.flatnonzero((byte[left] == byte[right]) & ~harmless)
            lines = np.array([access.op.line for access in accesses])
            _, distinct = np.unique(lines[a[racing]] << 32 | lines[b[racing]], return_index=True)
            for k in racing[distinct]:
                cores = int(core[left[k]]), int(core[right[k]])
                place = f"global memory ({window.name}, byte {byte[left[k]] - window.offset})"
                yield _hazard(program, accesses[a[k]], accesses[b[k]], cores, place)


def _hazard(program: Program, first: GmAccess, second: GmAccess, cores: tuple[int, int], place: str) -> Hazard:
    kind = "WAR" if not first.writes else "WAW" if second.writes else "RAW"
    if cores[0] == cores[1]:
        return hazard_between(program, kind, first.op, second.op, place, pipes.cure(first.pipe, second.pipe))
    cure = "cores have no mutual order: give each its own part of the array, or combine them with an atomic store"
    return hazard_between(program, kind, first.op, second.op, f"{place}, cores {cores[0]} and {cores[1]} race", cure)
