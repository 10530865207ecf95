"""Leaves to TileLang a fill that stands before the loops which use a multi-buffered array.

Its scheduler stretches such a fill over every version, but only while it is still a fill. So it is not vectorized
before the scheduler, and TileLang's own lowering for AscendC makes its vector code afterwards.
"""

from __future__ import annotations

import math
from typing import Any

from tilelang import tvm
from tilelang.ascend.transform import AscendSimdVFLowerParallel

from tilelang_pto import tir
from tilelang_pto.isa.machine import REGISTER_BYTES
from tilelang_pto.tir import tirx
from tilelang_pto.tir.outline import Outline, Site
from tilelang_pto.tir.regions import FILLS_VERSIONS, in_region, is_vector_code
from tilelang_pto.tir.tiles import extents_of, is_tile
from tilelang_pto.transform.kernel.splitting import split_regions


def _filled(stmt: Any) -> Any:
    is_fill = tir.call_name(stmt) == "tl.tileop.fill" and is_tile(stmt.value.args[0])
    return stmt.value.args[0].args[0].buffer if is_fill else None


def _fills(kernel: Outline) -> list[Site]:
    """Those of an array that the author has given versions, where every other access is in a loop of its own."""
    counts = kernel.root.annotations.get("tl.buffer_versions_map", {})
    versioned = {data for data, count in counts.items() if int(count) > 1}
    for site in kernel.sites:
        if isinstance(site.stmt, tirx.For):
            versioned |= {
                getattr(each, "data", each) for each in site.stmt.annotations.get("multi_buffer_eligible", ())
            }
    fills = [site for site in kernel.sites if (buffer := _filled(site.stmt)) is not None and buffer.data in versioned]

    def is_outside(fill: Site) -> bool:
        others = (
            use.site.region or use.site for use in kernel.accesses_to(_filled(fill.stmt)) if use.site not in fills
        )
        return all(set(other.loops) - set(fill.loops) for other in others)

    return [
        fill for fill in fills if tir.in_ub(_filled(fill.stmt)) and not fill.in_region(tir.SIMT) and is_outside(fill)
    ]


def _left(stmt: Any) -> Any:
    """TileLang has vector code for whole registers of a whole array. Any other fill is the scalar unit's."""
    buffer, extents = _filled(stmt), list(map(tir.constant, extents_of(stmt.value.args[0])))
    size = math.prod(extent or 0 for extent in extents) * buffer.dtype.bits // 8
    in_lanes = buffer.dtype.bits in (8, 16, 32) and "float8" not in str(buffer.dtype) and str(buffer.dtype) != "bool"
    if in_lanes and size and size % REGISTER_BYTES == 0 and extents == list(map(tir.constant, buffer.shape)):
        region = in_region(stmt)
        return tir.replace(region, annotations={**region.annotations, FILLS_VERSIONS: 1})
    annotations = {**stmt.value.annotations, FILLS_VERSIONS: tirx.const(1)}
    return tir.replace(stmt, value=tir.replace(stmt.value, annotations=annotations))


def _ahead_of_regions(kernel: Outline) -> Any:
    """Move fills out of regions with hand-written code, which cannot be split. Their arrays are not used there."""
    moved: dict[Site, list[Site]] = {}
    for fill in _fills(kernel):
        if (region := fill.region) is None or (fill.loops, fill.guards) != (region.loops, region.guards):
            continue
        inside = tir.nodes(region.stmt)
        names = {node.var for node in inside if isinstance(node, tirx.Bind)}
        reads = any(not use.buffer.same_as(_filled(fill.stmt)) for use in tir.accesses(fill.nodes))
        if any(map(is_vector_code, inside)) and not reads and names.isdisjoint(tir.nodes(fill.stmt, tirx.Var)):
            moved.setdefault(region, []).append(fill)
    edits: dict[Site, Any] = {fill: lambda stmt: None for fills in moved.values() for fill in fills}
    for region, fills in moved.items():
        edits[region] = lambda stmt, fills=fills: tir.sequence([*(fill.stmt for fill in fills), stmt])
    return kernel.rebuild(edits)


def with_fills_left(kernel: Any) -> Any:
    if not any(_filled(stmt) is not None for stmt in tir.nodes(kernel, tirx.Evaluate)):
        return kernel
    outline = Outline(kernel)
    fills = {site.stmt for site in _fills(outline)}
    if not fills:
        return kernel
    kernel = _ahead_of_regions(outline)
    outline = Outline(split_regions(kernel, lambda stmt: not fills.isdisjoint(tir.nodes(stmt, tirx.Evaluate))))
    return outline.rebuild({site: _left for site in _fills(outline) if not site.region})


def lower_left_fills(func: Any) -> Any:
    """To run once the arrays have their versions."""

    def lower(block: Any) -> Any:
        if FILLS_VERSIONS not in block.annotations:
            return None
        return AscendSimdVFLowerParallel()(tvm.IRModule({"fill": func.with_body(block)}))["fill"].body

    return tir.rewrite(func, lower, tirx.SBlock)
