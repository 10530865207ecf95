"""Global memory: the caller's arrays, which change only when a run succeeds, and races on them."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tilelang_pto.isa.types import Array
from tilelang_pto.mir.program import Op, Program
from tilelang_pto.sim.engine import pipes
from tilelang_pto.sim.errors import Hazard, hazard_between

#: Each argument has an address range of its own, so a pointer is an integer and says which array it came from.
#: Range 0 has the addresses of this process.
_RANGE_BITS = 50
_FIRST_OTHER = 1 << 64 - _RANGE_BITS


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
    """One array that the kernel can reach."""

    name: str
    base: int
    original: Array
    region: Region
    offset: int
    written: bool = False


def _address(array: Array) -> int:
    return array.ctypes.data


def _overlapping(arrays: Mapping[int, Array]) -> list[list[int]]:
    """The keys, in groups whose arrays overlap. Each group starts with the longest of those that start first."""
    clusters: list[list[int]] = []
    end = 0
    for key in sorted(arrays, key=lambda key: (_address(arrays[key]), -len(arrays[key]))):
        if not clusters or _address(arrays[key]) >= end:
            clusters.append([])
        clusters[-1].append(key)
        end = max(end, _address(arrays[key]) + len(arrays[key]))
    return clusters


class GlobalMemory:
    def __init__(self, arrays: Mapping[str, Array], others: Sequence[Array] = ()) -> None:
        """`arrays` are the arguments. `others` are reached by their addresses in this process, as `data_ptr()` gives
        them, and do not overlap one another. All are flat views of bytes."""
        self.windows: dict[str, Window] = {}
        self.by_number: dict[int, Window] = {}
        self._others = sorted((other for other in others if len(other)), key=_address)
        self._starts = np.array([*map(_address, self._others)], np.int64)
        self._ends = self._starts + np.array([*map(len, self._others)], np.int64)
        wanted = {number: (name, number << _RANGE_BITS, arrays[name]) for number, name in enumerate(arrays, 1)}
        for array in arrays.values():  # Memory that an argument shares must be in its region from the start.
            for index in np.flatnonzero((self._starts < _address(array) + len(array)) & (self._ends > _address(array))):
                wanted[_FIRST_OTHER + int(index)] = self._other(int(index))
        self._open(wanted)

    def _other(self, index: int) -> tuple[str, int, Array]:
        return f"the tensor at {self._starts[index]:#x}", int(self._starts[index]), self._others[index]

    def _open(self, wanted: Mapping[int, tuple[str, int, Array]]) -> None:
        """Make a window for each name, base and array."""
        arrays = {number: array for number, (_, _, array) in wanted.items()}
        for cluster in _overlapping(arrays):
            offsets = {number: _address(arrays[number]) - _address(arrays[cluster[0]]) for number in cluster}
            size = max(offsets[number] + len(arrays[number]) for number in cluster)
            region = Region(arrays[cluster[0]], private=size > len(arrays[cluster[0]]))
            if region.private:
                region.data = np.empty(size, np.uint8)
            for number, offset in offsets.items():
                name, base, array = wanted[number]
                if region.private:
                    region.data[offset : offset + len(array)] = array
                self.windows[name] = self.by_number[number] = Window(name, base, array, region, offset)

    def number(self, address: Array) -> Array:
        """For each address, the key in `by_number` of the argument that it is nearest to, or of the array it is in."""
        numbers = (address + (1 << _RANGE_BITS - 1)) >> _RANGE_BITS
        if not self._others or numbers.all():
            return numbers
        index = np.searchsorted(self._starts, address, side="right") - 1
        inside = (index >= 0) & (address < self._ends[index])
        for found in np.unique(index[inside]).tolist():
            if _FIRST_OTHER + found not in self.by_number:
                self._open({_FIRST_OTHER + found: self._other(found)})
        return np.where(inside, _FIRST_OTHER + index, numbers)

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
