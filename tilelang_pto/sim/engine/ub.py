"""The unified buffers of a group of cores, and sets of bytes in them."""

from __future__ import annotations

import dataclasses

import numpy as np

from tilelang_pto import isa
from tilelang_pto.isa.types import Array
from tilelang_pto.sim.engine.lanes import Stray, Undefined, of_rows

# Rows of exactly 256 KiB would all fall in the same cache sets.
_ROW_BYTES = isa.UB_BYTES + 320
#: Why some bits of a write are undefined, and which they are.
UndefinedBits = tuple[Undefined, Array]


def _runs(array: Array, size: int) -> Array:
    """A flat view of a contiguous array of bytes, in which element `k` is the `size` bytes from `k` on."""
    return np.ndarray((array.size - size + 1,), f"u{size}" if size in (1, 2, 4, 8) else f"V{size}", array, strides=(1,))


@dataclasses.dataclass(eq=False, slots=True)
class Footprint:
    """The bytes of one access, in the order of its data.

    They are `lo` to `hi` on every core, unless `starts` lists runs of `size` bytes: (rows, runs), with `-size` for
    an inactive run.
    """

    lo: int
    hi: int
    starts: Array | None = None
    size: int = 1
    _columns: Array | None = None

    @classmethod
    def of_bytes(cls, index: Array) -> Footprint:
        return cls.of_elements(index, 1)

    @classmethod
    def of_elements(cls, starts: Array, size: int, active: Array | None = None) -> Footprint:
        """Runs of `size` bytes at `starts`, which is (rows, runs). Active ones must not be negative."""
        if size == 0:
            return cls(0, 0)
        if active is not None and (len(active) > len(starts) or not active.all()):
            starts = np.where(active, starts, -size)
        hi = int(starts.max(initial=-size)) + size
        lo = int(starts.min(initial=hi))
        return cls(lo if lo >= 0 else int(starts.min(initial=hi, where=starts >= 0)), hi, starts, size)

    @property
    def shared(self) -> bool:
        """Whether all cores touch the same bytes."""
        return self.starts is None or len(self.starts) == 1

    @property
    def nbytes(self) -> int:
        """The length of its data on one core."""
        return self.hi - self.lo if self.starts is None else self.starts.shape[1] * self.size

    def addresses(self) -> Array:
        """(rows, bytes), negative for an inactive byte."""
        if self.starts is None:
            return np.arange(self.lo, self.hi)[None]
        return (self.starts[..., None] + np.arange(self.size)).reshape(len(self.starts), -1)

    def columns(self) -> slice | Array:
        """An index for the bytes that any core touches."""
        if self.starts is None:
            return slice(self.lo, self.hi)
        if self._columns is None:
            touched = np.zeros(self.hi - self.lo + self.size, np.bool_)
            runs = _runs(touched, self.size)
            runs[self.starts[self.starts >= 0] - self.lo] = np.ones(self.size, np.uint8).view(runs.dtype)
            self._columns = np.flatnonzero(touched) + self.lo
        return self._columns

    def part(self, start: int, stop: int) -> Footprint:
        """The bytes from position `start` to `stop` of the data."""
        if self.starts is None:
            return Footprint(min(self.lo + start, self.hi), min(self.lo + stop, self.hi))
        run, within = divmod(start, self.size)
        if self.shared and within + stop - start <= self.size and (first := int(self.starts[0, run])) >= 0:
            return Footprint(first + within, first + within + stop - start)
        if within or stop % self.size:
            return Footprint.of_bytes(np.maximum(self.addresses()[:, start:stop], -1))
        return Footprint.of_elements(self.starts[:, run : stop // self.size], self.size)

    def for_rows(self, rows: Array) -> Footprint:
        return self if self.starts is None else Footprint.of_elements(of_rows(self.starts, rows), self.size)

    def covers(self, addresses: Array) -> Array:
        """Which of `addresses`, (rows, bytes), this access touches on the same core."""
        inside = (addresses >= self.lo) & (addresses < self.hi)
        if self.starts is None:
            return inside
        rows = 0 if self.shared else np.arange(len(self.starts))[:, None] * _ROW_BYTES
        return inside & np.isin(addresses + rows, self.addresses() + rows)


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
        self._origins: dict[tuple[type[Undefined], int, str], int] = {}
        #: Set on a path that an undefined condition has chosen: whatever is written there becomes undefined.
        self.doubt: Undefined | None = None
        self._top = 0

    def for_rows(self, rows: Array) -> UnifiedBuffer:
        copy = UnifiedBuffer(len(rows), keep_stale=self.stale is not None)
        top = copy._top = self._top
        for mine, theirs in ((self.data, copy.data), (self._known, copy._known), (self.stale, copy.stale)):
            if mine is not None and theirs is not None:
                theirs[:, :top] = mine[rows, :top]
        copy._defined[:top], copy._origin[:top], copy._origins = self._defined[:top], self._origin[:top], self._origins
        copy.doubt = self.doubt
        return copy

    @staticmethod
    def take(array: Array, where: Footprint) -> Array:
        if where.starts is None:
            return array[:, where.lo : where.hi].copy()
        places = where.starts + np.arange(len(array))[:, None] * _ROW_BYTES
        return _runs(array, where.size)[places.ravel()].view(np.uint8).reshape(len(array), -1)

    @staticmethod
    def _put(array: Array, where: Footprint, data: Array) -> None:
        if where.starts is None:
            array[:, where.lo : where.hi] = data
            return
        runs, places = _runs(array, where.size), where.starts + np.arange(len(array))[:, None] * _ROW_BYTES
        data = np.ascontiguousarray(data).view(runs.dtype)
        if (active := where.starts >= 0).all():
            runs[places] = data
        else:
            active = np.broadcast_to(active, places.shape)
            runs[places[active]] = np.broadcast_to(data, places.shape)[active]

    def undefined_bits(self, where: Footprint) -> Array | None:
        if self._defined_bytes.find(0, where.lo, where.hi) < 0 or self._defined[where.columns()].all():
            return None
        addresses = where.addresses()
        bits = ~self.take(self._known, where)
        bits *= ~self._defined[addresses] & (addresses >= 0)
        return bits if bits.any() else None

    def origin(self, where: Footprint, bits: Array, line: int) -> Undefined:
        """Why the undefined bytes that an access on `line` reads are so: a stray access, else the first one's cause."""
        addresses = where.addresses()
        addresses = addresses[bits != 0] if len(addresses) > 1 else addresses[0, bits.any(axis=0)]
        numbers = self._origin[addresses]
        for (kind, *place), number in self._origins.items():
            if kind is Stray and number in numbers:
                return Stray(*place)  # type: ignore[arg-type]
        if numbers[0]:
            return Undefined(*list(self._origins)[numbers[0] - 1][1:])
        return Undefined(line, f"reads UB byte {addresses[0]}, which nothing has written")

    def write(self, where: Footprint, data: Array, undefined: UndefinedBits | None = None) -> None:
        """`data` and the undefined bits are (rows, bytes), as long as `where` is."""
        self._top = max(self._top, where.hi)
        if self.doubt:
            undefined = self.doubt, np.full((1, where.nbytes), 0xFF, np.uint8)
        columns, bits = where.columns(), undefined and undefined[1]
        if self.stale is not None:
            self._put(self.stale, where, self.take(self.data, where))
        self._put(self.data, where, data)
        if bits is None and (where.shared or self._defined[columns].all()):
            self._defined[columns] = True
            return
        if not where.shared:
            self._known[:, columns[self._defined[columns]]] = 0xFF  # type: ignore[index]
        self._put(self._known, where, np.full((1, where.nbytes), 0xFF, np.uint8) if bits is None else ~bits)
        self._defined[columns] = self._known[:, columns].min(axis=0) == 0xFF
        if undefined:
            key = (type(undefined[0]), undefined[0].line, undefined[0].origin)
            self._origin[columns] = self._origins.setdefault(key, len(self._origins) + 1)
