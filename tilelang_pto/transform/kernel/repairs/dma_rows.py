"""Puts the rows of a DMA a multiple of 32 bytes apart in UB. It runs before the vectorizer, which sees the result.

A buffer that is only ever indexed gets longer rows:

Before:  x = alloc(5, 100);  copy(X[:, 200:300], x)
After:   x = alloc(5, 104);  copy(X[:, 200:300], x[:, :100])

Where code depends on its addresses, or on what a load would overwrite with filler, the DMA is staged instead:

After:   copy(X[:, 200:300], staged[:, :100]);  region: for i, j in parallel(5, 50): x[i, j] = staged[i, j]
"""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import Any, NamedTuple

import tilelang
from tilelang import tvm
from tilelang.ascend.pipeline import allow_autoschedule
from tilelang.ir import get_buffer_span, get_stmt_span
from tvm import tirx

from tilelang_pto import tir
from tilelang_pto.diagnostics import Span, VectorizeError, refusal
from tilelang_pto.isa import BLOCK_BYTES
from tilelang_pto.tir.layouts import LAYOUTS
from tilelang_pto.tir.loops import walk_with_facts
from tilelang_pto.tir.outline import Outline, Site, outside_regions, outside_simd, walk
from tilelang_pto.tir.regions import in_region, is_vector_code
from tilelang_pto.tir.spans import span_of
from tilelang_pto.tir.tiles import COPIES, is_tile, long_axes, written
from tilelang_pto.transform.kernel.repairs.dma import calls_with_facts, is_pure_integer
from tilelang_pto.transform.kernel.repairs.scheduler import is_one_task


class _Tile(NamedTuple):
    """An operand of a tile operation."""

    call: Any
    buffer: Any
    starts: list[Any]
    extents: list[Any]
    axes: list[int]
    """Those along which it has more than one element."""

    @classmethod
    def of(cls, call: Any) -> _Tile:
        return cls(call, call.args[0].buffer, list(call.args[0].indices), list(call.args[2:]), long_axes(call))

    def fits(self, axis: int, facts: tvm.arith.Analyzer) -> bool:
        return bool(facts.can_prove(self.starts[axis] + self.extents[axis] <= self.buffer.shape[axis]))

    def room(self, axis: int) -> Any:
        return (self.buffer.shape[axis] - self.starts[axis]).astype("int32")


class _Dma(NamedTuple):
    """`axis` is the innermost axis of the UB buffer that the DMA may cover only a part of."""

    site: Site
    ub: _Tile
    gm: _Tile
    loads: bool
    axis: int
    counts: dict[int, Any]


def _as_dma(site: Site, facts: tvm.arith.Analyzer) -> _Dma | None:
    """The DMA at `site`, if it may leave gaps between its rows in UB."""
    stmt = site.stmt
    if tir.call_name(stmt) not in COPIES or not all(map(is_tile, stmt.value.args[:2])):
        return None
    source, target = map(_Tile.of, stmt.value.args[:2])
    loads = source.buffer.scope() == "global"
    gm, ub = (source, target) if loads else (target, source)
    if gm.buffer.scope() != "global" or ub.buffer.scope() not in tir.UB_SCOPES or not ub.axes:
        return None
    counts = {axis: extent.astype("int32") for axis, extent in enumerate(ub.extents)}
    if len(ub.axes) == len(gm.axes):  # TileLang then cuts the copy to what both buffers have.
        for axis, across in zip(ub.axes, gm.axes, strict=True):
            for tile, own in ((ub, axis), (gm, across)):
                counts[axis] = counts[axis] if tile.fits(own, facts) else tirx.min(counts[axis], tile.room(own))
    partial = [axis for axis, size in enumerate(ub.buffer.shape) if not facts.can_prove_equal(counts[axis], size)]
    axis = len(ub.extents) - 1 if int(stmt.value.annotations.get("data_select", 0)) else max(partial, default=0)
    return _Dma(site, ub, gm, loads, axis, counts) if axis > ub.axes[0] else None


def _spaced(shape: list[int], axis: int, dtype: Any) -> list[int]:
    """`shape`, grown along `axis` until the step of the axis before it is whole blocks."""
    block_bits = 8 * BLOCK_BYTES
    step = block_bits // math.gcd(block_bits, math.prod(shape[axis + 1 :]) * max(dtype.bits, 4) * dtype.lanes)
    return [*shape[:axis], -(-shape[axis] // step) * step, *shape[axis + 1 :]]


def _shape(buffer: Any) -> list[int] | None:
    return [int(size) for size in buffer.shape] if all(isinstance(s, tirx.IntImm) for s in buffer.shape) else None


def _like(buffer: Any, shape: list[int], name: str) -> Any:
    return tirx.decl_buffer(shape, buffer.dtype, name, scope=buffer.scope(), span=get_buffer_span(buffer))


def _is_only_indexed(buffer: Any, root: Any) -> bool:
    """Whether longer rows change nothing: no view, pointer or annotation has the buffer, and no tile is cut to it."""
    for block in tir.nodes(root, tirx.SBlock):
        notes = [note for note in block.annotations.values() if hasattr(note, "keys")]
        if any(key in {buffer, buffer.data} for note in notes for key in note):
            return False
    for node in tir.nodes(root):
        if isinstance(node, (tirx.BufferLoad, tirx.BufferStore)) and node.buffer.data.same_as(buffer.data):
            if not node.buffer.same_as(buffer) or any(index.dtype.lanes > 1 for index in node.indices):
                return False
        elif isinstance(node, tirx.Var) and node.same_as(buffer.data):
            return False
        elif isinstance(node, tirx.Call) and not is_tile(node) and _takes_address(node, buffer):
            return False
    return not buffer.strides


def _takes_address(call: Any, buffer: Any) -> bool:
    if not any(isinstance(arg, tirx.BufferLoad) and arg.buffer.same_as(buffer) for arg in call.args):
        return False
    return is_vector_code(call) or str(call.dtype) == "handle"


def _staged(dma: _Dma) -> tuple[Any, Any]:
    """A buffer with legal rows, and the statements that copy through it."""
    ub, span = dma.ub, get_stmt_span(dma.site.stmt)
    sizes = [
        int(e if isinstance(e, tirx.IntImm) else size) for e, size in zip(ub.extents, ub.buffer.shape, strict=True)
    ]
    stage = _like(ub.buffer, _spaced(sizes, dma.axis, ub.buffer.dtype), f"{ub.buffer.name}_staged")
    tile = tir.replace(ub.call, args=[stage[(0,) * len(sizes)], *ub.call.args[1:]])
    call = dma.site.stmt.value
    operands = [dma.gm.call, tile] if dma.loads else [tile, dma.gm.call]
    copy = tirx.Evaluate(tir.replace(call, args=[*operands, *call.args[2:]]), span)
    indices = [tirx.Var(f"i{axis}", "int32") if axis in ub.axes else 0 for axis in range(len(sizes))]
    places = [start + index for start, index in zip(ub.starts, indices, strict=True)]
    if dma.loads:
        body = tirx.BufferStore(ub.buffer, stage[tuple(indices)], places, None, span)
    else:
        body = tirx.BufferStore(stage, ub.buffer[tuple(places)], indices, None, span)
    inside = [indices[axis] < dma.counts[axis] for axis in ub.axes]
    body = tirx.IfThenElse(tirx.all(*inside), body, None, span)
    for axis in reversed(ub.axes):
        body = tirx.For(indices[axis], 0, sizes[axis], tirx.ForKind.PARALLEL, body, span=span)
    region = in_region(body)
    return stage, tirx.SeqStmt([copy, region] if dma.loads else [region, copy])


def _is_written_before(dma: _Dma, kernel: Site) -> bool:
    earlier = [node for site in walk([kernel]) if site.order < dma.site.order for node in site.nodes]
    return any(buffer.data.same_as(dma.ub.buffer.data) for buffer in written(earlier))


def _may_run_on(buffer: Any, kernel: Site) -> bool:
    """Whether scalar or SIMT code may index past the end of a row, which reaches the next only if they are packed."""
    facts = tvm.arith.Analyzer()
    return any(
        not facts.can_prove(index < size)
        for site in walk_with_facts([kernel], facts, outside_simd, is_pure_integer)
        for node in site.nodes
        if isinstance(node, tir.ACCESSES) and node.buffer.same_as(buffer)
        for index, size in list(zip(node.indices, buffer.shape, strict=True))[1:]
    )


def _respaced(kernel: Site, dmas: list[_Dma], cut: Collection[Any]) -> dict[Site, Any]:
    """The edits to one kernel."""
    root = kernel.stmt
    owned = {buffer for block in tir.nodes(root, tirx.SBlock) for buffer in block.alloc_buffers}
    shapes: dict[Any, list[int]] = {}
    staged: dict[Site, tuple[Any, Any]] = {}
    for dma in dmas:
        buffer, pads = dma.ub.buffer, int(dma.site.stmt.value.annotations.get("data_select", 0))
        in_task = any(is_one_task(up.stmt) for up in dma.site.ancestors if up.inside(kernel))
        scheduled = allow_autoschedule() and not in_task
        if any(key in {buffer, buffer.data} for key in root.annotations.get(LAYOUTS, {})):
            continue  # A DMA moves such a buffer's bytes as they lie, and a region goes by its indices.
        can_stage = scheduled and not pads and buffer not in cut and 8 <= buffer.dtype.bits <= 32
        can_grow = buffer in owned and buffer not in cut and _is_only_indexed(buffer, root)
        can_grow = can_grow and not _may_run_on(buffer, kernel)
        keeps_old_values = dma.loads and _is_written_before(dma, kernel)
        starts_in_mid_row = not tvm.arith.Analyzer().can_prove_equal(dma.ub.starts[dma.axis], 0)  # Maybe off a block.
        if can_stage and (keeps_old_values or starts_in_mid_row or not can_grow):
            staged[dma.site] = _staged(dma)
        elif can_grow:
            shapes[buffer] = _spaced(shapes.get(buffer) or _shape(buffer) or [], dma.axis, buffer.dtype)
    grown = {old: _like(old, shape, old.name) for old, shape in shapes.items()}

    def move(node: Any) -> Any:
        if isinstance(node, tirx.SBlock):
            stages = [stage for stage, _ in staged.values()] if node.name_hint == tir.KERNEL else []
            return tir.replace(node, alloc_buffers=[grown.get(old, old) for old in node.alloc_buffers] + stages)
        return tir.replace(node, buffer=grown[node.buffer]) if node.buffer in grown else None

    edits: dict[Site, Any] = {site: lambda _, new=new: new for site, (_, new) in staged.items()}
    return edits | {kernel: lambda block: tir.rewrite(block, move, tirx.SBlock, *tir.ACCESSES)}


def _survey(func: Outline, names: Collection[str]) -> tuple[list[_Dma], set[Any]]:
    """The DMAs on the named buffers that may have a bad pitch, and the buffers whose shape may cut a copy short."""
    facts, dmas, cut = tvm.arith.Analyzer(), [], set()
    for site in calls_with_facts(func, facts):
        dma = _as_dma(site, facts)
        if dma and dma.ub.buffer.data.name in names and (shape := _shape(dma.ub.buffer)):
            if _spaced(shape, dma.axis, dma.ub.buffer.dtype) != shape:
                dmas.append(dma)
        for tile in map(_Tile.of, filter(is_tile, getattr(site.stmt.value, "args", ()))):
            ends = list(zip(tile.starts, tile.extents, tile.buffer.shape, strict=False))[1:]
            if any(isinstance(n, tirx.IntImm) and not facts.can_prove(at + n <= size) for at, n, size in ends):
                cut.add(tile.buffer)
    return dmas, cut


def space_rows(mod: tvm.IRModule, names: Collection[str]) -> tvm.IRModule:
    """Repair, where that can be done, the DMAs on the UB buffers with these names."""

    def apply(func: Any) -> Any:
        outline, edits = Outline(func), {}
        dmas, cut = _survey(outline, names)
        for kernel in (site for site in outline.walk(outside_regions) if tir.is_block(site.stmt, tir.KERNEL)):
            edits.update(_respaced(kernel, [dma for dma in dmas if dma.site.inside(kernel)], cut))
        return outline.rebuild(edits)

    mod = tilelang.transform.LegalizeNegativeIndex()(mod)  # `x[i, -1]` counts from the end of the user's row.
    return tir.function_pass("SpaceDmaRows", apply)(mod)


def bad_pitch(mod: tvm.IRModule, name: str, pitch: Any, fallback: Span) -> VectorizeError:
    """The refusal for a buffer that `space_rows` could not repair."""
    dmas = [dma for func in mod.functions.values() for dma in _survey(Outline(func), [name])[0]]
    return refusal(
        "dma-pitch",
        span_of(dmas[0].site.stmt, fallback) if dmas else fallback,
        f"this copy may leave gaps between rows that are {pitch} bytes apart in {name}",
        cause="a DMA's rows in UB are packed, or a multiple of 32 bytes apart; a tile at a tensor's edge is cut short",
        fix=f"make the rows of {name} a multiple of 32 bytes long, and copy the part of them that you use",
    )
