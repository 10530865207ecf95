"""Which copies find their bytes in L2. It starts empty, and drops what was used longest ago."""

from __future__ import annotations

from collections import OrderedDict

import numpy as np

from tilelang_pto.isa.types import Array
from tilelang_pto.sim.engine.gm import RANGE_BITS
from tilelang_pto.sim.timing.prices import SECTOR_BYTES


def _evicted(tiles: Array, sizes: Array, capacity: float) -> list[bool]:
    held: OrderedDict[int, int] = OrderedDict()
    missed, used = [], 0
    for tile, size in zip(tiles.tolist(), sizes.tolist(), strict=True):
        missed.append(tile not in held)
        if missed[-1]:
            held[tile], used = size, used + size
            while used > capacity:
                used -= held.popitem(last=False)[1]
        else:
            held.move_to_end(tile)
    return missed


def misses(addresses: Array, sizes: Array, spans: Array, loads: Array, capacity: float) -> Array:
    """For each copy, in the order of time, the share of its bytes that goes to or comes from memory.

    A tile is known by its first sector and its size. Each that is stored has to be written back once.
    """
    shapes = np.unique(sizes, return_inverse=True)[1]
    sectors = np.unique(addresses // SECTOR_BYTES, return_inverse=True)[1]
    _, firsts, tiles = np.unique(sectors * len(sizes) + shapes, return_index=True, return_inverse=True)
    missed = np.zeros(len(sizes))
    missed[firsts] = 1
    if len(firsts) < len(sizes) and sizes[firsts].sum() > capacity:
        missed[:] = _evicted(tiles, sizes, capacity)
    stores = np.flatnonzero(~loads)
    missed[stores[np.unique(tiles[stores], return_index=True)[1]]] = 1
    # Different tiles may overlap. An array that fits L2 is still written once, and read once unless stored before.
    arrays, fresh = addresses >> RANGE_BITS, np.zeros(len(sizes), np.bool_)
    fresh[firsts] = True
    for array in np.unique(arrays[firsts]):
        inside = arrays == array
        extent = (addresses[inside] + spans[inside]).max() - addresses[inside].min()
        if extent <= capacity:
            read, written = fresh & inside & loads, fresh & inside & ~loads
            stored_before = sizes[written & (read.cumsum() == 0)].sum()
            for side, most in ((read, extent - stored_before), (written, extent)):
                missed[side] *= min(1.0, max(most, SECTOR_BYTES * (most > 0)) / max(sizes[side].sum(), 1))
    return missed
