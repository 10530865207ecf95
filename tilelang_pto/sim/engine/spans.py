"""Which cores make each access of a launch, and between which addresses, once its cores have gone different ways."""

from __future__ import annotations

import bisect
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tilelang_pto import isa
from tilelang_pto.isa.types import Array
from tilelang_pto.sim.engine.ub import Footprint


def _ends(where: Footprint, trips: int) -> tuple[Array, Array]:
    """The first byte and the end of an access, by core and trip. It is empty where they are not in that order."""
    if where.starts is None:
        starts = where.lo + where.nbytes // trips * np.arange(trips)[None]
        return starts, starts + where.nbytes // trips
    runs = where.starts.reshape(len(where.starts), trips, -1)
    return runs.min(axis=2, initial=isa.UB_BYTES, where=runs >= 0), runs.max(axis=2) + where.size


class _Entry(NamedTuple):
    """The accesses of some trips of a loop, or one access. The cores are `rows` of their batch."""

    accesses: list[Footprint | tuple[Array, Array]]
    trips: int
    rows: Array
    alive: Array | None


class Spans:
    def __init__(self) -> None:
        self._firsts: list[int] = []
        self._entries: list[_Entry] = []

    def add(self, first: int, accesses: Sequence[Footprint], trips: int, rows: Array, alive: Array | None) -> None:
        """The events from number `first` on. A long list of addresses is cut down to its ends at once."""
        self._firsts.append(first)
        self._entries.append(_Entry([x if x.starts is None else _ends(x, trips) for x in accesses], trips, rows, alive))

    def _by_row(self, number: int, count: int) -> Array:
        """The ends of an event on each of `count` rows."""
        index = bisect.bisect(self._firsts, number) - 1
        accesses, trips, rows, alive = self._entries[index]
        trip, position = divmod(number - self._firsts[index], len(accesses))
        access, ends = accesses[position], np.zeros((2, count), np.int64)
        low, high = _ends(access, trips) if isinstance(access, Footprint) else access
        ends[0, rows], ends[1, rows] = low[:, trip], high[:, trip] * (1 if alive is None else alive[:, trip])
        return ends

    def may_meet(self, earlier: Sequence[int], last: int, count: int) -> bool:
        """Whether event `last` may touch the bytes of one of the `earlier` ones on the same core."""
        if min(earlier) < self._firsts[0]:
            return True
        low, high = self._by_row(last, count)
        others = (self._by_row(number, count) for number in earlier)
        return any((np.maximum(low, other[0]) < np.minimum(high, other[1])).any() for other in others)
