"""Copies, reductions, scans and atomics on the vector core's own memory that stand outside any region.

TileLang prints such a copy as scalar code but orders it as vector work, so it races; the others it cannot print.
Each becomes a region. A copy of elements that no lane holds becomes plain scalar loops. In `T.SimtVF`, a copy that
TileLang would pair wrongly, or let race with itself, becomes parallel loops.
"""

from __future__ import annotations

import functools
from typing import Any

from tilelang.ascend.pipeline import allow_autoschedule
from tilelang.layout import make_ascend_compact_nz_layout
from tvm import tirx

from tilelang_pto import tir
from tilelang_pto.diagnostics import refusal
from tilelang_pto.isa.machine import EVENT_IDS
from tilelang_pto.tir.outline import Outline, Site, outside_simd
from tilelang_pto.tir.regions import FILLS_VERSIONS, in_region
from tilelang_pto.tir.tiles import extents_of, is_reshape, is_tile, may_reshape, unstretched
from tilelang_pto.transform.kernel.element_copies import element_copy, overlaps

_COPIES = ("copy", "ascend_copy")
_COMBINING = ("reduce", "cumsum", "cummax", "atomicadd", "atomicmax", "atomicmin")
_VECTOR_WORK = (*_COPIES, "transpose", *_COMBINING)
_NZ_CONVERSIONS = {("float32", "bfloat16"): 64, ("bfloat16", "float32"): 128}
"""The casts in TileLang's packing for the cube, each with the number of columns that it takes at once."""


def _operation(stmt: Any) -> str:
    return tir.call_name(stmt).removeprefix("tl.tileop.")


def _transposes(stmt: Any) -> bool:
    return _operation(stmt) in _COPIES and bool(int(stmt.value.annotations.get("transpose", 0)))


def _is_nz_packing(stmt: Any, layouts: dict[Any, Any]) -> bool:
    """Whether TileLang has vector code of its own for this copy."""
    if _operation(stmt) not in _COPIES or _transposes(stmt):
        return False
    source, target = (region.args[0].buffer for region in stmt.value.args[:2])
    if source in layouts or source.scope() not in tir.UB_SCOPES or target not in layouts or len(target.shape) < 2:
        return False
    shapes = [[getattr(extent, "value", None) for extent in extents_of(region)] for region in stmt.value.args[:2]]
    *leading, rows, columns = [1, *shapes[0]]
    if rows is None or columns is None or {*leading, *shapes[1][:-2]} != {1} or shapes[1][-2:] != [rows, columns]:
        return False
    types = str(source.dtype), str(target.dtype)
    unit = 256 // source.dtype.bits if types[0] == types[1] else _NZ_CONVERSIONS.get(types)
    if unit is None or rows % 16 or columns % unit or columns != int(source.shape[-1]):
        return False
    whole_blocks = int(target.shape[-1]) * target.dtype.bits % 256 == 0
    return whole_blocks and bool(layouts[target].is_equal(make_ascend_compact_nz_layout(target)))


def _is_unprintable_fill(stmt: Any) -> bool:
    """TileLang fills UB by broadcasts, which it can print for three types only."""
    if _operation(stmt) != "fill" or not is_tile(stmt.value.args[0]) or FILLS_VERSIONS in stmt.value.annotations:
        return False
    buffer = stmt.value.args[0].args[0].buffer
    return buffer.scope() in tir.UB_SCOPES and str(buffer.dtype) not in ("float32", "float16", "bfloat16")


def _threads_go_wrong(stmt: Any) -> bool:
    if _operation(stmt) not in _COPIES or _transposes(stmt):
        return False
    regions = unstretched(*stmt.value.args[:2])
    in_ub = regions[0].args[0].buffer.scope() in tir.UB_SCOPES
    return is_reshape(*regions) or may_reshape(*regions) or (in_ub and overlaps(*regions))


def _fenced(stmt: Any, pipe: str, kernel: Outline) -> Any:
    """`stmt`, which runs on `pipe`, ordered as work of both the vector and the scalar unit.

    An author who sets the flags may have taken the copy for either.
    """
    other = "S" if pipe == "V" else "V"
    flags = [site.stmt.value for site in kernel.walk(outside_simd) if tir.call_name(site.stmt) == "tl.ascend_set_flag"]

    def handshake(event: str) -> list[Any]:
        taken = {getattr(call.args[1], "value", None) for call in flags if tir.text(call.args[0]) == event}
        number = max(set(range(EVENT_IDS)) - taken, default=EVENT_IDS - 1)
        return tir.handshake(event, number)

    return tirx.SeqStmt([*handshake(f"{other}_{pipe}"), stmt, *handshake(f"{pipe}_{other}")])


def operations_in_regions(kernel: Any, layouts: dict[Any, Any]) -> Any:
    """The fragments of SIMT threads, and the packing of a tile for the cube, are left to TileLang."""
    outline = Outline(kernel)
    sites = list(outline.walk(outside_simd))
    threads = {use.buffer.data for site in sites if site.region for use in tir.accesses(site.nodes)}
    added: list[Any] = []

    def is_reachable(buffer: Any) -> bool:
        fragment = buffer.scope() in tir.FRAGMENT_SCOPES and buffer.data not in threads
        return fragment or buffer.scope() in (*tir.UB_SCOPES, *tir.VARIABLE_SCOPES)

    def by_elements(site: Site, kind: tirx.ForKind) -> Any:
        stmt = site.stmt
        transposes = _transposes(stmt) or _operation(stmt) == "transpose"
        loops, buffers = element_copy(stmt, transposes, kind, site.span)
        added.extend(buffers)
        return loops

    def rewritten(site: Site, stmt: Any) -> Any:
        if site.region and _threads_go_wrong(stmt):
            return by_elements(site, tirx.ForKind.PARALLEL)
        if not (_operation(stmt) in _VECTOR_WORK or _is_unprintable_fill(stmt)) or _is_nz_packing(stmt, layouts):
            return stmt
        buffers = [arg.args[0].buffer for arg in stmt.value.args if is_tile(arg)]
        is_ours = all(map(is_reachable, buffers)) and site.region is None
        in_lanes = _operation(stmt) in _COMBINING or all(8 <= buffer.dtype.bits <= 32 for buffer in buffers)
        moves = _operation(stmt) in (*_COPIES, "transpose") and min(b.dtype.bits for b in buffers) >= 8
        if _transposes(stmt) and not (is_ours and moves) and not any(".l" in b.scope() for b in buffers):
            raise refusal(
                "unknown-call",
                site.span,
                "this copy cannot transpose",
                cause="only the cube's copies, and those of whole bytes within UB outside T.SimtVF, can",
                fix="copy to UB as it lies, and transpose from one UB buffer to another",
            )
        if not is_ours or not (in_lanes or moves):
            return stmt
        work, pipe = (in_region(stmt), "V") if in_lanes else (by_elements(site, tirx.ForKind.SERIAL), "S")
        by_hand = not allow_autoschedule() or any(isinstance(up.stmt, tirx.SBlock) for up in site.ancestors[1:])
        return _fenced(work, pipe, outline) if by_hand and (moves or _operation(stmt) == "fill") else work

    operations = (site for site in sites if tir.call_name(site.stmt).startswith("tl.tileop."))
    kernel = outline.rebuild({site: functools.partial(rewritten, site) for site in operations})
    return tir.replace(kernel, alloc_buffers=[*kernel.alloc_buffers, *added])
