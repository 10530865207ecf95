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

from tilelang_pto.diagnostics import Span, VectorizeError, refusal
from tilelang_pto.isa import BLOCK_BYTES
from tilelang_pto.transform.frontend import tir
from tilelang_pto.transform.loose_operations import in_region
from tilelang_pto.transform.repairs.dma import calls_with_facts
from tilelang_pto.transform.repairs.scheduler import is_one_task

_COPIES = ("tl.tileop.copy", "tl.tileop.ascend_copy")


class _Tile(NamedTuple):
    """An operand of a tile operation."""

    call: Any
    buffer: Any
    starts: list[Any]
    extents: list[Any]

    @classmethod
    def of(cls, call: Any) -> _Tile:
        return cls(call, call.args[0].buffer, list(call.args[0].indices), list(call.args[2:]))

    @property
    def axes(self) -> list[int]:
        """Those along which it has more than one element."""
        return [axis for axis, size in enumerate(self.extents) if not (isinstance(size, tirx.IntImm) and size == 1)]

    def fits(self, axis: int, facts: tvm.arith.Analyzer) -> bool:
        return bool(facts.can_prove(self.starts[axis] + self.extents[axis] <= self.buffer.shape[axis]))

    def room(self, axis: int) -> Any:
        return (self.buffer.shape[axis] - self.starts[axis]).astype("int32")


class _Dma(NamedTuple):
    """`axis` is the innermost axis of the UB buffer that the DMA may cover only a part of."""

    stmt: Any
    ub: _Tile
    gm: _Tile
    loads: bool
    axis: int
    counts: dict[int, Any]


def _is_tile(node: Any) -> bool:
    return tir.call_name(node).endswith(".region")


def _as_dma(stmt: Any, facts: tvm.arith.Analyzer) -> _Dma | None:
    """The DMA that `stmt` is, if it may leave gaps between its rows in UB."""
    if tir.call_name(stmt) not in _COPIES or not all(map(_is_tile, stmt.value.args[:2])):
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
    return _Dma(stmt, ub, gm, loads, axis, counts) if axis > ub.axes[0] else None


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
        elif isinstance(node, tirx.Call) and not _is_tile(node) and _takes_address(node, buffer):
            return False
    return not buffer.strides


def _takes_address(call: Any, buffer: Any) -> bool:
    if not any(isinstance(arg, tirx.BufferLoad) and arg.buffer.same_as(buffer) for arg in call.args):
        return False
    return tir.is_vector_code(call) or str(call.dtype) == "handle"


def _staged(dma: _Dma) -> tuple[Any, list[Any]]:
    """A buffer with legal rows, and the statements that copy through it."""
    ub, span = dma.ub, get_stmt_span(dma.stmt)
    sizes = [
        int(e if isinstance(e, tirx.IntImm) else size) for e, size in zip(ub.extents, ub.buffer.shape, strict=True)
    ]
    stage = _like(ub.buffer, _spaced(sizes, dma.axis, ub.buffer.dtype), f"{ub.buffer.name}_staged")
    tile = tirx.Call(ub.call.dtype, ub.call.op, [stage[(0,) * len(sizes)], *ub.call.args[1:]], ub.call.annotations)
    call = dma.stmt.value
    operands = [dma.gm.call, tile] if dma.loads else [tile, dma.gm.call]
    copy = tirx.Evaluate(tirx.Call(call.dtype, call.op, [*operands, *call.args[2:]], call.annotations), span)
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
    return stage, [copy, region] if dma.loads else [region, copy]


def _scheduled_steps(stmt: Any) -> list[Any]:
    """The statements in order, without looking into those that the scheduler takes as one."""
    if is_one_task(stmt) or not tir.children(stmt):
        return [stmt]
    return [step for child in tir.children(stmt) for step in _scheduled_steps(child)]


def _writes(stmt: Any, buffer: Any) -> bool:
    found = tir.nodes(stmt)
    stores = [node for node in found if isinstance(node, tirx.BufferStore)]
    stores += (node.args[0] for node in found if _is_tile(node) and int(node.args[1]) > 1)
    return any(use.buffer.data.same_as(buffer.data) for use in stores)


def _respaced(root: Any, dmas: list[_Dma], cut: Collection[Any]) -> Any:
    steps = _scheduled_steps(root.body) if allow_autoschedule() else []
    owned = {buffer for block in tir.nodes(root, tirx.SBlock) for buffer in block.alloc_buffers}
    shapes: dict[Any, list[int]] = {}
    staged: dict[Any, tuple[Any, list[Any]]] = {}
    for dma in dmas:
        buffer, pads = dma.ub.buffer, int(dma.stmt.value.annotations.get("data_select", 0))
        place = next((index for index, step in enumerate(steps) if step.same_as(dma.stmt)), None)
        if any(key in {buffer, buffer.data} for key in root.annotations.get("layout_map", {})):
            continue  # A DMA moves such a buffer's bytes as they lie, and a region goes by its indices.
        can_stage = place is not None and not pads and buffer not in cut and 8 <= buffer.dtype.bits <= 32
        can_grow = buffer in owned and buffer not in cut and _is_only_indexed(buffer, root)
        keeps_old_values = dma.loads and any(_writes(step, buffer) for step in steps[: place or 0])
        starts_in_mid_row = not tvm.arith.Analyzer().can_prove_equal(dma.ub.starts[dma.axis], 0)  # Maybe off a block.
        if can_stage and (keeps_old_values or starts_in_mid_row or not can_grow):
            staged[dma.stmt] = _staged(dma)
        elif can_grow:
            shapes[buffer] = _spaced(shapes.get(buffer) or _shape(buffer) or [], dma.axis, buffer.dtype)
    grown = {old: _like(old, shape, old.name) for old, shape in shapes.items()}

    def through_stage(stmt: Any) -> Any:
        return tirx.SeqStmt(staged[stmt][1]) if stmt in staged else None

    def move(node: Any) -> Any:
        if isinstance(node, tirx.SBlock):
            stages = [stage for stage, _ in staged.values()] if node.name_hint == tir.KERNEL else []
            allocations = [grown.get(buffer, buffer) for buffer in node.alloc_buffers]
            return tir.rebuilt_block(node, node.body, allocations + stages, node.annotations)
        if node.buffer not in grown:
            return None
        if isinstance(node, tirx.BufferLoad):
            return tirx.BufferLoad(grown[node.buffer], node.indices)
        return tirx.BufferStore(grown[node.buffer], node.value, node.indices, None, get_stmt_span(node))

    root = tirx.stmt_functor.ir_transform(root, through_stage, None, ["tirx.Evaluate"])
    return tirx.stmt_functor.ir_transform(root, None, move, ["tirx.SBlock", "tirx.BufferLoad", "tirx.BufferStore"])


def _survey(func: Any, names: Collection[str]) -> tuple[list[_Dma], set[Any]]:
    """The DMAs on the named buffers that may have a bad pitch, and the buffers whose shape may cut a copy short."""
    facts, dmas, cut = tvm.arith.Analyzer(), [], set()
    for stmt in calls_with_facts(func.body, facts):
        dma = _as_dma(stmt, facts)
        if dma and dma.ub.buffer.data.name in names and (shape := _shape(dma.ub.buffer)):
            if _spaced(shape, dma.axis, dma.ub.buffer.dtype) != shape:
                dmas.append(dma)
        for tile in map(_Tile.of, filter(_is_tile, getattr(stmt.value, "args", ()))):
            ends = zip(tile.starts, tile.extents, tile.buffer.shape, strict=False)
            if any(
                isinstance(n, tirx.IntImm) and not facts.can_prove(at + n <= size) for at, n, size in list(ends)[1:]
            ):
                cut.add(tile.buffer)
    return dmas, cut


def space_rows(mod: tvm.IRModule, names: Collection[str]) -> tvm.IRModule:
    """Repair, where that can be done, the DMAs on the UB buffers with these names."""

    def apply(func: Any, _mod: Any, _context: Any) -> Any:
        dmas, cut = _survey(func, names)

        def kernel(root: Any) -> Any:
            own = set(tir.nodes(root, tirx.Evaluate))
            return _respaced(root, [d for d in dmas if d.stmt in own], cut) if root.name_hint == tir.KERNEL else None

        return func.with_body(tirx.stmt_functor.ir_transform(func.body, kernel, None, ["tirx.SBlock"]), func.span)

    mod = tilelang.transform.LegalizeNegativeIndex()(mod)  # `x[i, -1]` counts from the end of the user's row.
    return tirx.transform.prim_func_pass(apply, opt_level=0, name="pto.SpaceDmaRows")(mod)


def bad_pitch(mod: tvm.IRModule, name: str, pitch: Any, fallback: Span) -> VectorizeError:
    """The refusal for a buffer that `space_rows` could not repair."""
    dmas = [dma for func in mod.functions.values() for dma in _survey(func, [name])[0]]
    return refusal(
        "dma-pitch",
        tir.span_of(dmas[0].stmt, fallback) if dmas else fallback,
        f"this copy may leave gaps between rows that are {pitch} bytes apart in {name}",
        cause="a DMA's rows in UB are packed, or a multiple of 32 bytes apart; a tile at a tensor's edge is cut short",
        fix=f"make the rows of {name} a multiple of 32 bytes long, and copy the part of them that you use",
    )
