"""Copies, reductions, scans and atomics on the vector core's own memory that stand outside any region.

TileLang prints such a copy as scalar code but orders it as vector work, so it races; the others it cannot print.
Each becomes a region. A copy of elements that no lane holds becomes plain scalar loops.
"""

from __future__ import annotations

import math
from typing import Any

from tilelang.ascend.language import ascend_set_flag, ascend_wait_flag
from tilelang.ascend.pipeline import allow_autoschedule
from tilelang.ir import get_stmt_span
from tilelang.layout import make_ascend_compact_nz_layout
from tvm import tirx

from tilelang_pto.diagnostics import Span, refusal
from tilelang_pto.tir import is_reshape
from tilelang_pto.transform.frontend import tir

_COPIES = ("copy", "ascend_copy")
_VECTOR_WORK = (*_COPIES, "transpose", "reduce", "cumsum", "cummax", "atomicadd", "atomicmax", "atomicmin")
_EVENTS = 8


def in_region(stmt: Any) -> Any:
    body = tirx.AttrStmt("simdvf", "tl.simdvf_scope", 1, stmt)
    return tirx.SBlock(
        [],
        [],
        [],
        tir.REGION,
        body,
        annotations={"tl.simdvf_lanes": tirx.IntImm("int64", 64)},
        span=get_stmt_span(stmt),
    )


def _operation(stmt: Any) -> str:
    return tir.call_name(stmt).removeprefix("tl.tileop.")


def _operands(copy: Any) -> list[Any]:
    return [region.args[0].buffer for region in copy.value.args[:2]]


def _transposes(stmt: Any) -> bool:
    return _operation(stmt) in _COPIES and bool(int(stmt.value.annotations.get("transpose", 0)))


def _is_nz_packing(stmt: Any, layouts: dict[Any, Any]) -> bool:
    """Whether TileLang has vector code of its own for this copy."""
    if _operation(stmt) not in _COPIES or _transposes(stmt):
        return False
    source, target = _operands(stmt)
    if source in layouts or source.scope() not in tir.UB_SCOPES or target not in layouts or len(target.shape) < 2:
        return False
    whole_blocks = int(target.shape[-1]) * target.dtype.bits % 256 == 0
    return whole_blocks and bool(layouts[target].is_equal(make_ascend_compact_nz_layout(target)))


def _scalar_copy(stmt: Any) -> Any:
    """Elements are taken in row-major order, and backwards if the target starts later in the source's buffer."""
    span, loads = get_stmt_span(stmt), [region.args[0] for region in stmt.value.args[:2]]
    shapes = [list(region.args)[2:] for region in stmt.value.args[:2]]
    if not is_reshape(*stmt.value.args[:2]):
        axes = ([axis for axis, extent in enumerate(shape) if getattr(extent, "value", None) != 1] for shape in shapes)
        for a, b in zip(*axes, strict=False):
            shapes[0][a] = shapes[1][b] = tirx.min(shapes[0][a], shapes[1][b])
    count, step = math.prod(shapes[0], start=tirx.const(1)), tirx.Var("element", "int32")
    position = step
    if loads[0].buffer.data.same_as(loads[1].buffer.data):
        first, second = (load.buffer.offset_of(load.indices)[0] * load.buffer.dtype.bits for load in loads)
        position = tirx.if_then_else(first < second, count - 1 - step, step)

    def indices(side: int) -> list[Any]:
        starts, shape = loads[side].indices, shapes[side]
        return [start + position // math.prod(shape[axis + 1 :]) % shape[axis] for axis, start in enumerate(starts)]

    value = tirx.BufferLoad(loads[0].buffer, indices(0)).astype(loads[1].buffer.dtype)
    store = tirx.BufferStore(loads[1].buffer, value, indices(1), None, span)
    return tirx.For(step, 0, count.astype("int32"), tirx.ForKind.SERIAL, store, span=span)


def _fenced(stmt: Any, pipe: str, body: Any) -> Any:
    """`stmt`, which runs on `pipe`, ordered as work of both the vector and the scalar unit.

    An author who sets the flags may have taken the copy for either.
    """
    other = "S" if pipe == "V" else "V"
    flags = [call for call in tir.nodes(body, tirx.Call) if tir.call_name(call) == "tl.ascend_set_flag"]

    def handshake(event: str) -> list[Any]:
        taken = {getattr(call.args[1], "value", None) for call in flags if tir.text(call.args[0]) == event}
        number = max(set(range(_EVENTS)) - taken, default=_EVENTS - 1)
        return [tirx.Evaluate(call(event, number)) for call in (ascend_set_flag, ascend_wait_flag)]

    return tirx.SeqStmt([*handshake(f"{other}_{pipe}"), stmt, *handshake(f"{pipe}_{other}")])


def operations_in_regions(body: Any, layouts: dict[Any, Any], span: Span) -> Any:
    """The fragments of SIMT threads, and the packing of a tile for the cube, are left to TileLang."""
    blocks = (block for block in tir.nodes(body, tirx.SBlock) if block.name_hint == tir.THREAD_REGION)
    threads = {use.buffer.data for block in blocks for use in tir.accesses(tir.nodes(block))}
    owners: list[Any] = []

    def is_reachable(buffer: Any) -> bool:
        fragment = buffer.scope() in tir.FRAGMENT_SCOPES and buffer.data not in threads
        return fragment or buffer.scope() in (*tir.UB_SCOPES, *tir.VARIABLE_SCOPES)

    def rewritten(stmt: Any) -> Any:
        if _operation(stmt) not in _VECTOR_WORK or _is_nz_packing(stmt, layouts):
            return stmt
        regions = [arg for arg in stmt.value.args if tir.call_name(arg).endswith(".region")]
        buffers = [region.args[0].buffer for region in regions]
        is_ours = all(map(is_reachable, buffers)) and not any(map(tir.is_region, owners))
        in_lanes = all(8 <= buffer.dtype.bits <= 32 for buffer in buffers)
        if _transposes(stmt) and not (is_ours and in_lanes) and not any(".l" in b.scope() for b in buffers):
            raise refusal(
                "unknown-call",
                tir.span_of(stmt, span),
                "this copy cannot transpose",
                cause="only the cube's copies, and those of 8- to 32-bit elements within UB outside T.SimtVF, can",
                fix="copy to UB as it lies, and transpose from one UB buffer to another",
            )
        if not is_ours or not (in_lanes or (_operation(stmt) in _COPIES and min(b.dtype.bits for b in buffers) >= 8)):
            return stmt
        work, pipe = (in_region(stmt), "V") if in_lanes else (_scalar_copy(stmt), "S")
        by_hand = not allow_autoschedule() or any(isinstance(owner, tirx.SBlock) for owner in owners)
        return _fenced(work, pipe, body) if by_hand and _operation(stmt) in _COPIES else work

    def enter(stmt: Any) -> Any:
        if isinstance(stmt, tirx.Evaluate):
            return rewritten(stmt)
        if stmt.name_hint == tir.REGION:
            return stmt
        owners.append(stmt)
        return None

    def leave(_: Any) -> None:
        owners.pop()

    return tirx.stmt_functor.ir_transform(body, enter, leave, ["tirx.SBlock", "tirx.Evaluate"])
