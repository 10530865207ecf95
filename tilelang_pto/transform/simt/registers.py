"""An estimate of the registers that a SIMT region needs beside its resident values."""

from __future__ import annotations

import math
from typing import Any

from tilelang_pto.tir import call_name, tirx
from tilelang_pto.tir.outline import Access, Outline, Site

RESERVED = 8  # addresses, counters and temporaries
_BARRIERS = ("tirx.tvm_storage_sync", "tirx.call_extern")  # an all-reduce is an external call


def budget(dims: tuple[int, ...]) -> int:
    """Registers a thread: 128 up to 256 threads, and half as many each time that count doubles."""
    return 128 >> max(0, math.ceil(math.log2(math.prod(dims) / 256)))


def working_set(outline: Outline, region: Site, moved: set[Any]) -> int:
    """The most words that the region's own arrays hold at one time, plus `RESERVED`.

    An array that one statement produces and a single later one consumes, with no barrier between, streams through a
    few registers once the loops are unrolled. An array that only copies loads in `moved` is those same registers.
    """
    barriers = [site.order for call, site in outline.calls if site.region is region and call_name(call) in _BARRIERS]
    held = []
    for allocation in outline.allocations("local", "local.fragment", "local.var"):
        buffer = allocation.stmt.buffer
        accesses = outline.accesses_to(buffer) if allocation.region is region else []
        if all(_copies(access, moved) for access in accesses if access.is_store):
            continue
        first, last = _nest(accesses[0]).order, accesses[-1].site.order
        readers = {_nest(access) for access in accesses if not access.is_store}
        if len(readers) > 1 or any(first < barrier < last for barrier in barriers):
            words = math.prod(map(int, buffer.shape)) * buffer.dtype.lanes * math.ceil(buffer.dtype.bits / 32)
            held.append((first, last, words))
    live = [sum(words for first, last, words in held if first <= moment <= last) for moment, _, _ in held]
    return RESERVED + max(live, default=0)


def _nest(access: Access) -> Site:
    """The region's top-level loop that holds an access, or else its statement."""
    return next((loop for loop in access.site.loops if loop.region is not None), access.site)


def _copies(store: Access, moved: set[Any]) -> bool:
    value = store.node.value
    return (value.value if isinstance(value, tirx.Cast) else value) in moved
