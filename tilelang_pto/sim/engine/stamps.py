"""When each byte of a memory was last accessed, by each pipe and on each core of a batch."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from tilelang_pto import isa
from tilelang_pto.isa.types import Array

if TYPE_CHECKING:
    from tilelang_pto.sim.engine.ub import Footprint

#: A vector load reads `LANES`: a race on those matters only if the lane is used.
READ, WRITE, LANES = "read", "write", "lanes"
_BLOCK, _WORD = isa.BLOCK_BYTES, 4


class Table:
    """The stamps of one pipe's accesses in one role, for cells of `grain` bytes.

    `newest` has the last stamp of each cell on any core. That is all there is to know of accesses that every core
    makes alike. The others go to a table that also has `each`, with a column for each core.
    """

    def __init__(self, size: int, grain: int, cores: int | None) -> None:
        self.grain, self.latest = grain, 0
        self.newest = np.zeros(-(-size // grain), np.int64)
        self.each = None if cores is None else np.zeros((len(self.newest), cores), np.int64)

    def _cells(self, where: Footprint) -> slice | Array:
        """Where the cores differ, `newest` only rules races out, so all the cells between an access's ends will do."""
        return where.cells(self.grain) if where.shared else slice(where.lo // self.grain, -(-where.hi // self.grain))

    def record(self, where: Footprint, rows: Array, stamp: int) -> None:
        cells = self._cells(where)
        self.latest = max(self.latest, stamp)
        if self.each is None:
            self.newest[cells] = stamp
            return
        self.newest[cells] = np.maximum(self.newest[cells], stamp)  # Other cores may be in a later launch already.
        if where.starts is None:
            self.each[cells, rows] = stamp
        elif where.shared:
            self.each[cells[:, None], rows] = stamp  # type: ignore[index]
        else:
            self.each.put(self._places(where, rows)[0], stamp)

    def _places(self, where: Footprint, rows: Array) -> tuple[Array, Array]:
        """For each active run of whole cells: their flat indices in `each`, and the run's row in the footprint."""
        assert self.each is not None and where.starts is not None
        width, active = self.each.shape[1], np.nonzero(where.starts >= 0)
        firsts = where.starts[active] // self.grain * width + rows[active[0]]
        return firsts[:, None] + np.arange(0, where.size // self.grain * width, width), active[0]

    def after(self, where: Footprint, rows: Array, clock: Array, floor: int) -> Array | None:
        """For each core and byte, its stamp if that is later than the core's `clock`, else 0. None if none is.

        `floor` is the earliest of those clocks.
        """
        cells = self._cells(where)
        newest = self.newest[cells]
        if newest.max(initial=0) <= floor:
            return None
        if self.each is not None and where.shared:
            suspects = np.flatnonzero(newest > floor)
            suspects = suspects + cells.start if isinstance(cells, slice) else cells[suspects]
            if (self.each[suspects].max(axis=0)[rows] <= clock).all():
                return None
        elif self.each is not None and where.edges() % self.grain == 0:
            places, row = self._places(where, rows)
            if (self.each.take(places).max(axis=1) <= np.broadcast_to(clock, len(rows))[row]).all():
                return None
        elif not where.shared and self.newest[where.cells(self.grain)].max(initial=0) <= floor:
            return None
        addresses = where.addresses()
        cell = addresses // self.grain
        stamps = self.newest[cell] if self.each is None else self.each[cell, rows[:, None]]
        racing = (addresses >= 0) & (stamps > clock[:, None])
        return np.where(racing, stamps, 0) if racing.any() else None


class Stamps:
    """An access goes to the coarsest table that holds it exactly."""

    def __init__(self, size: int, cores: int) -> None:
        self._size, self._cores = size, cores
        #: By the pipe's column in a clock, role, grain, and whether the cores are alike.
        self.tables: dict[tuple[int, str, int, bool], Table] = {}
        #: The stamps of the launches of vector functions on this memory, in order.
        self.launches: list[int] = []

    def record(self, column: int, role: str, where: Footprint, rows: Array, stamp: int) -> None:
        alike, edges = len(rows) == self._cores and where.shared, where.edges()
        grain = _BLOCK if edges % _BLOCK == 0 else _WORD if edges % _WORD == 0 else 1
        if grain < _BLOCK and where.starts is None and where.nbytes > 2 * isa.REGISTER_BYTES:
            head, tail = -where.lo % _BLOCK, where.nbytes - where.hi % _BLOCK
            for start, stop in ((0, head), (head, tail), (tail, where.nbytes)):
                self.record(column, role, where.part(start, stop), rows, stamp)
        elif where.lo < where.hi:
            key = (column, role, grain, alike)
            if key not in self.tables:
                self.tables[key] = Table(self._size, grain, None if alike else self._cores)
            self.tables[key].record(where, rows, stamp)
