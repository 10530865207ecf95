"""Bytes, the buffers that view them, and the watch for parallel iterations that touch each other's elements."""

from __future__ import annotations

import dataclasses
import enum
import math
from collections.abc import Callable, Sequence

import numpy as np

from tilelang_pto.interpreter.lanes import Expression, Fault, Lanes, Slot, Value
from tilelang_pto.interpreter.numerics import BOOL, FP4, Combiner, bits_of, cast

MAX_BYTES = 1 << 30
BLOCK_BYTES = 32
UNDEFINED_BYTE = 0xFF
"""What memory holds before its first write: a NaN in every float type."""

WATCHES = Slot("watches")
"""The `Watch` of each enclosing parallel loop that has one, outermost first."""


class Use(enum.IntEnum):
    """What an access does to an element. Iterations may share one that they all read, or all combine into."""

    READ = 0
    WRITE = 1
    COMBINE = 2


@dataclasses.dataclass(eq=False)
class Storage:
    """The bytes behind a buffer and its views.

    A variable that is private to an iteration or a thread has one row for each, and the variable `row` picks it.
    """

    data: np.ndarray = dataclasses.field(default_factory=lambda: np.empty(0, np.uint8))
    row_bytes: int = 0
    row: Slot | None = None
    fill: int = UNDEFINED_BYTE
    written: bool = False
    least_bytes: int = 0
    """What the layouts of its views need, padding included."""

    def allocate(self, size: int, fill: int) -> None:
        size = max(size, self.least_bytes)
        self.row, self.row_bytes, self.fill = None, size, fill
        self.data = np.full(_within_limit(size), fill, np.uint8)

    def privatize(self, row: Slot, count: int) -> None:
        """Give each of `count` lanes a copy. Lanes that already have one keep it."""
        if self.row is not row or len(self.data) < count * self.row_bytes:
            self.row, self.data = row, np.resize(self.data, _within_limit(count * self.row_bytes))

    def renew(self, row: Slot, count: int) -> None:
        """Give each of `count` lanes a copy as it was when allocated."""
        self.row, self.data = row, np.full(_within_limit(count * self.row_bytes), self.fill, np.uint8)


def _within_limit(size: int) -> int:
    if size > MAX_BYTES:
        raise Fault(f"a buffer needs {size} bytes; the reference interpreter's limit is {MAX_BYTES}")
    return size


class Collision(Exception):
    """Two iterations of the loop that `watch` guards share an element, so running them together is no valid order."""

    def __init__(self, watch: Watch) -> None:
        self.watch = watch


class Watch:
    """Notices a `Collision` in one run of a parallel loop, and can then undo the run."""

    _SEVERAL = -1

    def __init__(self, iteration: Slot, grains: dict[Storage, int]) -> None:
        """`grains` has each storage that iterations may share, with the bits of the narrowest element used in it."""
        self._iteration = iteration
        self._grains = grains
        self._owners = {s: np.zeros((len(Use), 8 * len(s.data) // grains[s]), np.int32) for s in grains}
        self._saved: dict[tuple[Storage, np.dtype], np.ndarray] = {}
        self._log: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []

    def note(self, lanes: Lanes, storage: Storage, offsets: Value, bits: int, use: Use) -> None:
        if storage not in self._grains:
            return
        parts = bits // self._grains[storage]
        offsets, me = np.broadcast_arrays(offsets, lanes[self._iteration] + 1)
        grains, me = (offsets.reshape(-1, 1) * parts + np.arange(parts)).ravel(), np.repeat(me, parts)
        before, owners = self._owners[storage][:, grains], self._owners[storage][use]
        others = (before != 0) & (before != me)
        owners[grains] = me
        others[use] |= owners[grains] != me
        if use != Use.WRITE:
            owners[grains[others[use]]] = self._SEVERAL
            others[use] = False
        if others.any():
            raise Collision(self)

    def save(self, storage: Storage, elements: np.ndarray, offsets: np.ndarray) -> None:
        key = (storage, elements.dtype)
        if key not in self._saved or len(self._saved[key]) != len(elements):
            self._saved[key] = np.zeros(len(elements), BOOL)
        offsets = offsets.ravel()
        fresh = offsets[~self._saved[key][offsets]]
        if fresh.size:
            self._saved[key][fresh] = True
            self._log.append((elements, fresh, elements[fresh]))

    def undo(self) -> None:
        for elements, offsets, old in reversed(self._log):
            elements[offsets] = old


@dataclasses.dataclass(eq=False)
class View:
    """A TIR buffer. `held` is the type in memory, which is wider than `dtype` for a narrow float reducer."""

    name: str
    scope: str
    dtype: np.dtype
    held: np.dtype
    width: int
    shape: Sequence[Expression]
    strides: Sequence[Expression]
    storage: Storage
    layout: Callable[[Lanes, Sequence[Value]], Value] | None = None
    """Where `T.annotate_layout` puts the element at some indices."""

    @property
    def is_private(self) -> bool:
        """Whether each thread, or each iteration of the loop that declares it, has its own copy."""
        return self.scope in ("local", "local.var")

    @property
    def bits(self) -> int:
        return bits_of(self.held)

    @property
    def capacity(self) -> int:
        """How many elements the storage holds for one lane."""
        return 8 * self.storage.row_bytes // self.bits

    def extents(self, lanes: Lanes) -> list[int]:
        return [int(extent(lanes)) for extent in self.shape]

    def allocate(self, lanes: Lanes) -> None:
        size = -(-math.prod(self.extents(lanes)) * self.width * self.bits // 8)
        self.storage.allocate(size, 0 if self.scope == "local.var" else UNDEFINED_BYTE)

    def locate(self, lanes: Lanes, indices: Sequence[Value]) -> Value:
        """The element offsets of `indices`, with no bounds check."""
        if self.layout:
            return self.layout(lanes, indices).astype(np.int64)
        offsets = np.int64(0)
        if self.strides:
            for index, stride in zip(indices, self.strides, strict=True):
                offsets = offsets + index.astype(np.int64) * stride(lanes)
        else:
            for index, extent in zip(indices, self.extents(lanes), strict=True):
                offsets = offsets * extent + index.astype(np.int64)
        return offsets

    def offsets(self, lanes: Lanes, indices: Sequence[Value]) -> Value:
        """The element offsets of `indices`, each of which must lie inside its own dimension."""
        shape, outside = self.extents(lanes), np.False_
        for index, extent in zip(indices, shape, strict=True):
            outside = outside | (index < 0) | (index.astype(np.int64) >= extent)
        offsets = self.locate(lanes, indices)
        if self.strides:
            outside = outside | (offsets >= self.capacity)
        if outside.any():
            first = np.argmax(outside)
            index = [int(np.broadcast_to(index, outside.shape).flat[first]) for index in indices]
            raise lanes.fault(f"index {index} is outside buffer {self.name} of shape {shape}", outside)
        if self.width > 1 and lanes.count > 1:
            raise Fault(f"the reference has no short vectors in threads or parallel loops, and {self.name} holds them")
        return offsets if self.width == 1 else offsets * self.width + np.arange(self.width)

    def read(self, lanes: Lanes, offsets: Value) -> Value:
        elements, offsets = self._resolve(lanes, offsets, Use.READ)
        return cast(self._take(elements, offsets), self.dtype)

    def write(self, lanes: Lanes, offsets: Value, value: Value) -> None:
        elements, offsets = self._resolve(lanes, offsets, Use.WRITE)
        offsets, value = np.broadcast_arrays(offsets, cast(value, self.dtype))
        self._put(lanes, elements, offsets, value)

    def combine(self, lanes: Lanes, offsets: Value, value: Value, combiner: Combiner) -> None:
        """Fold values into elements. Any number of lanes may name one element."""
        elements, offsets = self._resolve(lanes, offsets, Use.COMBINE)
        offsets, value = np.broadcast_arrays(offsets, cast(cast(value, self.dtype), self.held))
        targets, places = np.unique(offsets.ravel(), return_inverse=True)
        self._put(lanes, elements, targets, combiner.fold_into(self._take(elements, targets), places, value.ravel()))

    def _resolve(self, lanes: Lanes, offsets: Value, use: Use) -> tuple[np.ndarray, Value]:
        storage = self.storage
        if storage.row is not None:
            offsets = offsets + lanes[storage.row] * self.capacity
        for watch in lanes[WATCHES]:
            watch.note(lanes, storage, offsets, self.bits, use)
        return storage.data if self.held == FP4 else storage.data.view(self.held), offsets

    def _take(self, elements: np.ndarray, offsets: Value) -> Value:
        """An even 4-bit element is the low half of its byte."""
        if self.held != FP4:
            return elements[offsets]
        return np.asarray(elements[offsets // 2] >> offsets % 2 * 4 & 15).astype(np.uint8).view(FP4)

    def _put(self, lanes: Lanes, elements: np.ndarray, offsets: np.ndarray, value: Value) -> None:
        for watch in lanes[WATCHES]:
            watch.save(self.storage, elements, offsets // 2 if self.held == FP4 else offsets)
        if self.held == FP4:
            codes = np.array(cast(value, FP4)).view(np.uint8) & 15
            for half in (0, 1):
                at = offsets[offsets % 2 == half] // 2
                elements[at] = elements[at] & (0xF0 >> 4 * half) | codes[offsets % 2 == half] << 4 * half
        else:
            elements[offsets] = cast(value, self.held)
        self.storage.written = True
