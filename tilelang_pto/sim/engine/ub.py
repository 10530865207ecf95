"""The unified buffers of a batch of cores, and sets of bytes in them."""

from __future__ import annotations

import dataclasses

import numpy as np

from tilelang_pto import isa
from tilelang_pto.isa.types import Array
from tilelang_pto.sim.engine.lanes import Stray, Undefined, of_rows
from tilelang_pto.sim.engine.stamps import Stamps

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
    _edges: int | None = None
    _cells: dict[int, Array] | None = None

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

    def edges(self) -> int:
        """A number that a power of two divides if it divides every address at which a run starts or ends."""
        if self.starts is None:
            return self.lo | self.hi
        if self._edges is None:
            self._edges = int(np.bitwise_or.reduce(self.starts, axis=None)) | self.size
        return self._edges

    def columns(self) -> slice | Array:
        """An index for the bytes that any core touches."""
        return self.cells(1)

    def cells(self, grain: int) -> slice | Array:
        """The same for cells of `grain` bytes."""
        if self.starts is None:
            return slice(self.lo // grain, -(-self.hi // grain))
        known = self._cells = self._cells or {}
        if grain not in known and self.edges() % grain:
            known[grain] = np.asarray(self.cells(1)) // grain
        elif grain not in known:
            size = self.size // grain
            touched = np.zeros((self.hi - self.lo) // grain + size, np.bool_)
            runs = _runs(touched, size)
            runs[(self.starts[self.starts >= 0] - self.lo) // grain] = np.ones(size, np.uint8).view(runs.dtype)
            known[grain] = np.flatnonzero(touched) + self.lo // grain
        return known[grain]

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

    def agreed(self) -> Footprint:
        """With one row, if all cores have the same."""
        if self.starts is None or self.shared or (self.starts != self.starts[0]).any():
            return self
        return Footprint(self.lo, self.hi, self.starts[:1].copy(), self.size)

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
    """A row of bytes for each core of a batch, as the cores in `rows` see it.

    `_defined` marks the bytes that are defined on every core. Only where it is 0 does `_known` matter, which has a 1
    for each defined bit; so a kernel that meets nothing undefined pays one search of a bytearray for each access.
    """

    def __init__(self, cores: int, *, keep_stale: bool) -> None:
        self.stamps = Stamps(isa.UB_BYTES, cores)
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
        self._look_at(np.arange(cores))

    def _look_at(self, rows: Array) -> None:
        first, last = int(rows[0]), int(rows[-1])
        self.rows, self._all = rows, len(rows) == len(self.data)
        #: The fastest index for those rows.
        self.index = slice(first, last + 1) if last + 1 - first == len(rows) else rows
        self._bases = rows[:, None] * _ROW_BYTES

    @property
    def used(self) -> int:
        """The end of the bytes that every core has written."""
        return self._defined_bytes.rfind(1) + 1

    def seen_by(self, rows: Array) -> UnifiedBuffer:
        """The same memory, for the cores in these rows of the batch."""
        view = object.__new__(UnifiedBuffer)
        view.__dict__ = self.__dict__.copy()
        view._look_at(rows)
        return view

    def take(self, array: Array, where: Footprint) -> Array:
        if where.starts is None:
            taken = array[self.index, where.lo : where.hi]
            return taken.copy() if isinstance(self.index, slice) else taken
        return _runs(array, where.size)[(where.starts + self._bases).ravel()].view(np.uint8).reshape(len(self.rows), -1)

    def _put(self, array: Array, where: Footprint, data: Array) -> None:
        if where.starts is None:
            array[self.index, where.lo : where.hi] = data
            return
        runs, places = _runs(array, where.size), where.starts + self._bases
        data = np.ascontiguousarray(data).view(runs.dtype)
        if (active := where.starts >= 0).all():
            runs[places] = data
        else:
            active = np.broadcast_to(active, places.shape)
            runs[places[active]] = np.broadcast_to(data, places.shape)[active]

    def _all_defined(self, where: Footprint) -> bool:
        if self._defined_bytes.find(0, where.lo, where.hi) < 0:
            return True
        return where.starts is not None and bool(self._defined[where.columns()].all())

    def undefined_bits(self, where: Footprint) -> Array | None:
        if self._all_defined(where):
            return None
        bits = ~self.take(self._known, where)
        if where.starts is not None and not (active := where.starts >= 0).all():
            bits *= active.repeat(where.size, axis=1)
        if not bits.any():
            return None
        defined = self._defined[where.lo : where.hi]
        if where.starts is not None:
            defined = _runs(self._defined, where.size)[where.starts.ravel()].view(np.bool_).reshape(-1, bits.shape[1])
        bits *= ~defined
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
        if self.doubt:
            undefined = self.doubt, np.full((1, where.nbytes), 0xFF, np.uint8)
        bits, alike = undefined and undefined[1], self._all and where.shared
        if self.stale is not None:
            self._put(self.stale, where, self.take(self.data, where))
        self._put(self.data, where, data)
        if bits is None and self._all_defined(where):
            return
        if bits is None and alike:
            self._defined[where.columns()] = True
            return
        # A slice is much faster than a list of columns, and what follows is right for the bytes between them too.
        span = slice(where.lo, where.hi) if where.hi - where.lo <= 4 * where.nbytes else where.columns()
        if bits is not None and (defined := self._defined[span]).any():
            self._known[:, span] |= defined * np.uint8(0xFF)
        self._put(self._known, where, np.full((1, where.nbytes), 0xFF, np.uint8) if bits is None else ~bits)
        if bits is not None:
            self._defined[span] = self._known[:, span].min(axis=0) == 0xFF
        elif self._known[:, where.hi - 1].min() == 0xFF:  # Else some core has yet to write these bytes.
            self._defined[span] |= self._known[:, span].min(axis=0) == 0xFF
        if undefined:
            key = (type(undefined[0]), undefined[0].line, undefined[0].origin)
            self._origin[where.columns()] = self._origins.setdefault(key, len(self._origins) + 1)
