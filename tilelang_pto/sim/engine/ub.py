"""The unified buffers of a group of cores, and sets of bytes in them."""

from __future__ import annotations

import dataclasses

import numpy as np

from tilelang_pto import isa
from tilelang_pto.isa.types import Array
from tilelang_pto.sim.engine.lanes import Undefined, of_rows

# Rows of exactly 256 KiB would all fall in the same cache sets.
_ROW_BYTES = isa.UB_BYTES + 320
#: Why some bits of a write are undefined, and which they are.
UndefinedBits = tuple[Undefined, Array]


@dataclasses.dataclass(eq=False, slots=True)
class Footprint:
    """The bytes of one access, in the order of its data.

    They are `lo` to `hi` on every core, unless `index` lists them: (rows, bytes), with -1 for an inactive byte.
    """

    lo: int
    hi: int
    index: Array | None = None

    @classmethod
    def of_bytes(cls, index: Array) -> Footprint:
        hi = int(index.max(initial=-1)) + 1
        return cls(int(index.min(initial=hi, where=index >= 0)), hi, index)

    @classmethod
    def of_elements(cls, starts: Array, size: int, active: Array | None = None) -> Footprint:
        """Runs of `size` bytes at `starts`, which is (rows, runs). Active ones must not be negative."""
        index = starts[..., None] + np.arange(size)
        if active is not None:
            index = np.where(active[..., None], index, -1)
        return cls.of_bytes(index.reshape(len(index), -1))

    @property
    def shared(self) -> bool:
        """Whether all cores touch the same bytes."""
        return self.index is None or len(self.index) == 1

    def addresses(self) -> Array:
        return np.arange(self.lo, self.hi)[None] if self.index is None else self.index

    def columns(self) -> slice | Array:
        """An index for the bytes that any core touches."""
        return slice(self.lo, self.hi) if self.index is None else self.index[self.index >= 0]

    def part(self, start: int, stop: int) -> Footprint:
        """The bytes from position `start` to `stop` of the data."""
        if self.index is None:
            return Footprint(min(self.lo + start, self.hi), min(self.lo + stop, self.hi))
        return Footprint.of_bytes(self.index[:, start:stop])

    def for_rows(self, rows: Array) -> Footprint:
        return self if self.index is None else Footprint.of_bytes(of_rows(self.index, rows))

    def covers(self, addresses: Array) -> Array:
        """Which of `addresses`, (rows, bytes), this access touches on the same core."""
        inside = (addresses >= self.lo) & (addresses < self.hi)
        if self.index is None:
            return inside
        rows = 0 if self.shared else np.arange(len(self.index))[:, None] * _ROW_BYTES
        return inside & np.isin(addresses + rows, self.index + rows)


class UnifiedBuffer:
    """One row of bytes for each core.

    `_defined` marks the bytes that are defined on every core. Only where it is 0 does `_known` matter, which has a 1
    for each defined bit; so a kernel that meets nothing undefined pays one search of a bytearray for each access.
    """

    def __init__(self, cores: int, *, keep_stale: bool) -> None:
        self.data = np.zeros((cores, _ROW_BYTES), np.uint8)
        #: What each byte held before its last write.
        self.stale = np.zeros_like(self.data) if keep_stale else None
        if keep_stale:
            self.data.fill(0xFF)
        self._known = np.zeros((cores, _ROW_BYTES), np.uint8)
        self._defined_bytes = bytearray(_ROW_BYTES)
        self._defined = np.frombuffer(self._defined_bytes, np.bool_)
        self._origin = np.zeros(_ROW_BYTES, np.int32)
        self._origins: dict[tuple[int, str], int] = {}
        self._top = 0

    def for_rows(self, rows: Array) -> UnifiedBuffer:
        copy = UnifiedBuffer(len(rows), keep_stale=self.stale is not None)
        top = copy._top = self._top
        for mine, theirs in ((self.data, copy.data), (self._known, copy._known), (self.stale, copy.stale)):
            if mine is not None and theirs is not None:
                theirs[:, :top] = mine[rows, :top]
        copy._defined[:top], copy._origin[:top], copy._origins = self._defined[:top], self._origin[:top], self._origins
        return copy

    @staticmethod
    def take(array: Array, where: Footprint) -> Array:
        if where.index is None:
            return array[:, where.lo : where.hi].copy()
        if where.shared:
            return np.take(array, where.index[0], axis=1)
        return np.take(array, where.index + np.arange(len(array))[:, None] * _ROW_BYTES)

    def undefined_bits(self, where: Footprint) -> Array | None:
        if self._defined_bytes.find(0, where.lo, where.hi) < 0:
            return None
        addresses = where.addresses()
        bits = np.where(self._defined[addresses] | (addresses < 0), np.uint8(0), ~self.take(self._known, where))
        return bits if bits.any() else None

    def origin(self, where: Footprint, bits: Array, line: int) -> Undefined:
        """Why the first undefined byte that an access on `line` reads is so."""
        address = np.broadcast_to(where.addresses(), bits.shape).flat[np.flatnonzero(bits)[0]]
        if number := self._origin[address]:
            return Undefined(*list(self._origins)[number - 1])
        return Undefined(line, f"reads UB byte {address}, which nothing has written")

    def write(self, where: Footprint, data: Array, undefined: UndefinedBits | None = None) -> None:
        """`data` and the undefined bits are (rows, bytes), as long as `where` is."""
        self._top = max(self._top, where.hi)
        columns = where.columns()
        target: tuple[slice | Array, slice | Array] = (slice(None), columns)
        bits = undefined and undefined[1]
        if where.index is not None:
            active = where.index >= 0
            if where.shared:
                data, bits = data[:, active[0]], None if bits is None else bits[:, active[0]]
            else:
                target = (np.nonzero(active)[0], columns)
                data = np.broadcast_to(data, active.shape)[active]
                bits = None if bits is None else np.broadcast_to(bits, active.shape)[active]
        if self.stale is not None:
            self.stale[target] = self.data[target]
        self.data[target] = data
        if bits is None and (where.shared or self._defined[columns].all()):
            self._defined[columns] = True
            return
        if not where.shared:
            columns = np.unique(columns)  # type: ignore[arg-type]
            self._known[:, columns[self._defined[columns]]] = 0xFF
        self._known[target] = 0xFF if bits is None else ~bits
        self._defined[columns] = (self._known[:, columns] == 0xFF).all(axis=0)
        if undefined:
            key = (undefined[0].line, undefined[0].origin)
            self._origin[columns] = self._origins.setdefault(key, len(self._origins) + 1)
