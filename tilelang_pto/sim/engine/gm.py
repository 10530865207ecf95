"""Global memory: the caller's arrays, which change only when a run succeeds, and races on them."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tilelang_pto.isa.types import Array
from tilelang_pto.mir.hardware import PIPE_NAMES
from tilelang_pto.mir.program import Op, Program
from tilelang_pto.sim.engine import pipes
from tilelang_pto.sim.engine.signals import Barriers, core_name
from tilelang_pto.sim.errors import Hazard, hazard_between

#: Each argument has an address range of its own, so a pointer is an integer and says which array it came from.
#: Range 0 has the addresses of this process.
RANGE_BITS = 50
_FIRST_OTHER = 1 << 64 - RANGE_BITS
_NEVER = np.zeros(1, np.bool_)


class GmAccess(NamedTuple):
    """`starts` is (cores, runs): where each run of `length` bytes begins in its region; -1 marks an inactive run."""

    op: Op
    #: That of its pipe in a clock.
    column: int
    stamp: int
    clock: pipes.Clock
    writes: bool
    atomic: bool
    blocks: Array
    starts: Array
    length: int | Array
    #: For a store by one of a block's two vector cores: whether each has changed no byte.
    repeats: Array | None = None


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
        wanted = {number: (name, number << RANGE_BITS, arrays[name]) for number, name in enumerate(arrays, 1)}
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
        numbers = (address + (1 << RANGE_BITS - 1)) >> RANGE_BITS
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

    def races(self, program: Program, barriers: Barriers) -> Iterator[Hazard]:
        for window in {id(w.region): w for w in self.windows.values() if w.written}.values():
            yield from _races(program, window, barriers)


def _pieces(accesses: list[GmAccess]) -> tuple[Array, Array, Array] | None:
    """Cut the runs that overlap wherever one starts or ends. Returns each piece's first byte, row and access."""
    starts = np.concatenate([a.starts.ravel() for a in accesses])
    rows = np.concatenate([np.arange(len(a.blocks), dtype=np.int32).repeat(a.starts.shape[1]) for a in accesses])
    owners = np.repeat(np.arange(len(accesses), dtype=np.int32), [a.starts.size for a in accesses])
    order = np.argsort(starts, kind="stable")[np.count_nonzero(starts < 0) :]
    starts, rows, owners = starts[order], rows[order], owners[order]
    if all(isinstance(a.length, int) for a in accesses):
        ends = starts + np.array([a.length for a in accesses])[owners]
    else:
        ends = starts + np.take(*_by_row([np.ravel(a.length) for a in accesses], owners, rows))
    touching = starts[1:] < np.maximum.accumulate(ends)[:-1]
    if not touching.any():
        return None
    keep = np.r_[touching, False] | np.r_[False, touching]
    starts, ends, rows, owners = starts[keep], ends[keep], rows[keep], owners[keep]
    cuts = np.sort(np.concatenate([starts, ends]))  # Many times as fast as `np.union1d`.
    cuts = cuts[np.r_[True, cuts[1:] != cuts[:-1]]]
    first = np.searchsorted(cuts, starts)
    counts = np.searchsorted(cuts, ends) - first
    pieces = np.arange(counts.sum()) + np.repeat(first - (np.cumsum(counts) - counts), counts)
    return cuts[pieces], np.repeat(rows, counts), np.repeat(owners, counts)


def _neighbours(flagged: Array) -> Iterator[tuple[Array, Array]]:
    """Pairs of positions: each with the last flagged one before it, then each with the next flagged one after it."""
    marks, positions = np.flatnonzero(flagged), np.arange(len(flagged))
    before, after = np.searchsorted(marks, positions) - 1, np.searchsorted(marks, positions, side="right")
    yield marks[before[before >= 0]], positions[before >= 0]
    yield positions[after < len(marks)], marks[after[after < len(marks)]]


def _by_row(arrays: Sequence[Array], owner: Array, row: Array) -> tuple[Array, Array]:
    """Each access has an array with one row, or one for each core. Returns all their rows, and that of each piece."""
    distinct = list({id(array): array for array in arrays}.values())
    offsets = dict(zip(map(id, distinct), itertools.accumulate(map(len, distinct), initial=0), strict=False))
    first, several = np.array([(offsets[id(array)], len(array) > 1) for array in arrays]).T
    return np.concatenate(distinct), first[owner] + several[owner] * row


def _races(program: Program, window: Window, barriers: Barriers) -> Iterator[Hazard]:
    """Sorted by byte and time, a race shows between some access and the nearest write on one side of it."""
    accesses = window.region.accesses
    pieces = _pieces(accesses)
    if pieces is None:
        return
    order = np.lexsort((pieces[1], pieces[2], pieces[0]))
    byte, row, owner = (column[order] for column in pieces)
    for dropped in _twins(accesses, byte, row, owner) or [np.zeros(0, np.intp)]:
        yield from _among(program, window, barriers, *(np.delete(column, dropped) for column in (byte, row, owner)))


def _twins(accesses: Sequence[GmAccess], byte: Array, row: Array, owner: Array) -> list[Array]:
    """The stores that the block's other vector core repeats next, and those repeats, if there are any.

    Both make the same stores wherever nothing tells them apart. Those do not race with each other, but each may
    race with anything else.
    """
    if all(a.repeats is None for a in accesses):
        return []
    member = np.array([-1 if a.repeats is None else a.column // pipes.PIPE_COUNT for a in accesses])[owner]
    block = np.take(*_by_row([a.blocks for a in accesses], owner, row))
    repeats = np.take(*_by_row([_NEVER if a.repeats is None else a.repeats for a in accesses], owner, row))
    other = (member[:-1] >= 0) & (member[:-1] != member[1:]) & (block[:-1] == block[1:])
    firsts = np.flatnonzero(other & repeats[1:] & (byte[:-1] == byte[1:]))
    # Several threads of one store may write a byte.
    store = np.cumsum(np.r_[False, (np.diff([byte, row, owner]) != 0).any(axis=0)])
    return [np.flatnonzero(np.isin(store, store[each])) for each in (firsts, firsts + 1) if len(each)]


def _among(
    program: Program, window: Window, barriers: Barriers, byte: Array, row: Array, owner: Array
) -> Iterator[Hazard]:
    accesses = window.region.accesses
    column, stamp, writes, atomic = (
        np.array([getattr(a, field) for a in accesses]) for field in ("column", "stamp", "writes", "atomic")
    )
    clocks, clock = _by_row([a.clock for a in accesses], owner, row)
    block = np.take(*_by_row([a.blocks for a in accesses], owner, row))
    lines, in_order = np.array([a.op.line for a in accesses]), pipes.IN_ORDER[column % pipes.PIPE_COUNT]
    # Atomic writes do not race with each other, so they could hide a plain access from the writes beyond them.
    for flagged in (writes, ~atomic) if atomic.any() else (writes,):
        for left, right in _neighbours(flagged[owner]):
            a, b = owner[left], owner[right]
            meet = (byte[left] == byte[right]) & (writes[a] | writes[b]) & ~(atomic[a] & atomic[b])
            left, right, a, b = left[meet], right[meet], a[meet], b[meet]
            ordered = (clocks[clock[right], column[a]] >= stamp[a]) | ((column[a] == column[b]) & in_order[a])
            ordered &= block[left] == block[right]
            racing = np.flatnonzero(~(ordered | barriers.order(block[left], column[a], stamp[a], clocks, clock[right])))
            _, distinct = np.unique(lines[a[racing]] << 32 | lines[b[racing]], return_index=True)
            for k in racing[distinct]:
                blocks = int(block[left[k]]), int(block[right[k]])
                place = f"global memory ({window.name}, byte {byte[left[k]] - window.offset})"
                yield _hazard(program, accesses[a[k]], accesses[b[k]], blocks, place)


def _hazard(program: Program, first: GmAccess, second: GmAccess, blocks: tuple[int, int], place: str) -> Hazard:
    kind = "WAR" if not first.writes else "WAW" if second.writes else "RAW"
    (one, source), (other, destination) = (divmod(access.column, pipes.PIPE_COUNT) for access in (first, second))
    names = core_name(program.cores, one, blocks[0]), core_name(program.cores, other, blocks[1])
    if names[0] != names[1]:
        both = f"cores {blocks[0]} and {blocks[1]}" if len(program.cores) == 1 else " and ".join(names)
        place = f"{place}, {both} race"
    cure = pipes.cure(first.column, second.column)
    if blocks[0] != blocks[1] or (one != other and kind == "WAW"):
        cure = "give each core its own part of the array, or combine them with an atomic store"
        if first.op is not second.op:
            ends = f"arrive on pipe {PIPE_NAMES[source]} and wait on pipe {PIPE_NAMES[destination]}"
            cure += f", or put a barrier between them: {ends}"
    return hazard_between(program, kind, first.op, second.op, place, cure)
