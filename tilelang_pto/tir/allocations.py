"""Which loops a kernel allocates its variables in. TIR lifts every allocation out of them."""

from __future__ import annotations

from typing import Any, NamedTuple

from tilelang_pto import tir
from tilelang_pto.tir import tirx
from tilelang_pto.tir.outline import Outline, Site

ALLOCATION_DEPTHS = "pto.allocation_depths"
"""Annotates a kernel's block with the number of loops around each allocation, by the buffer's data variable."""


class Allocation(NamedTuple):
    """`loops` hold the allocation, outermost first.

    That is not `known` in a kernel traced before the plugin was imported. They are then those that hold every use.
    """

    buffer: Any
    loops: list[Site]
    known: bool
    in_region: bool


def allocations(kernel: Outline) -> dict[Any, Allocation]:
    """Where a kernel's block allocates its variables and the buffers of its regions, by their data variables."""
    depths = {data: int(depth) for data, depth in kernel.root.annotations.get(ALLOCATION_DEPTHS, {}).items()}
    wanted = {
        buffer.data: (buffer, tir.is_region(site.stmt))
        for site in kernel.sites
        for buffer in getattr(site.stmt, "alloc_buffers", ())
        if tir.is_region(site.stmt) or buffer.scope() == "local.var"
    }
    around: dict[Any, list[Site]] = {}
    for site in kernel.sites if wanted else ():
        for data in (use.buffer.data for use in tir.accesses(site.nodes) if use.buffer.data in wanted):
            around[data] = [loop for loop in around.get(data, site.loops) if loop in site.loops]
    return {
        data: Allocation(wanted[data][0], loops[: depths.get(data)], data in depths, wanted[data][1])
        for data, loops in around.items()
    }


def reads_first(body: list[Site], data: Any) -> bool | None:
    """Whether `body` may read a variable before it writes it. False: it surely writes it first. None: neither."""
    for site in body:
        uses = {type(use) for use in tir.accesses(site.nodes) if use.buffer.data.same_as(data)}
        if uses:
            return tirx.BufferLoad in uses
        verdicts = [reads_first(inner, data) for inner in site.bodies]
        if any(verdicts) or (set(verdicts) == {False} and not isinstance(site.stmt, tir.LOOPS)):
            return any(verdicts)
    return None
