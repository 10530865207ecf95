"""Writes out a copy as loops over its elements, for the scalar unit or for SIMT threads."""

from __future__ import annotations

import math
from typing import Any

from tilelang import tvm
from tilelang.ir import get_stmt_span
from tvm import tirx

from tilelang_pto.diagnostics import Span, refusal
from tilelang_pto.tir.spans import name_of
from tilelang_pto.tir.tiles import extents_of, is_reshape, long_axes, may_reshape, transposed_axes, unstretched


def overlaps(source: Any, target: Any) -> bool:
    """Whether a copy between two region operands may write an element that another of its steps reads."""
    a, b = source.args[0], target.args[0]
    if not a.buffer.same_as(b.buffer):
        return bool(a.buffer.data.same_as(b.buffer.data))
    holds = tvm.arith.Analyzer().can_prove
    axes = list(zip(a.indices, b.indices, extents_of(source), extents_of(target), strict=True))
    apart = any(holds(i + m <= j) or holds(j + n <= i) for i, j, m, n in axes)
    return not apart and not all(holds(m == n) and (holds(m == 1) or holds(i == j)) for i, j, m, n in axes)


def _covered(regions: tuple[Any, Any], orders: list[list[int]], flat: bool, span: Span) -> list[list[Any]]:
    """The extents that the copy covers on each side. `orders` are the axes that pair up."""
    shapes = [[extents_of(region)[axis] for axis in order] for region, order in zip(regions, orders, strict=True)]
    if flat and is_reshape(*regions):
        return shapes
    holds, pairs = tvm.arith.Analyzer().can_prove, list(zip(*shapes, strict=False))
    crossed = any(holds(a < b) for a, b in pairs) and any(holds(a > b) for a, b in pairs)
    as_a_whole = flat and may_reshape(*regions)
    if len(shapes[0]) != len(shapes[1]) or (crossed and not as_a_whole):
        source, target = (name_of(region.args[0].buffer) for region in regions)
        raise refusal(
            "shape-mismatch",
            span,
            f"the parts of {source} and {target} differ in shape",
            cause="neither fits in the other",
            fix="give both the same shape, with T.reshape if they hold the same elements",
        )
    common = [tirx.min(a, b) for a, b in pairs]
    if not as_a_whole:
        return [common, common]
    equal = tirx.EQ(*map(math.prod, shapes))
    return [[tirx.Select(equal, *extents) for extents in zip(shape, common, strict=True)] for shape in shapes]


def element_copy(stmt: Any, transposes: bool, kind: tirx.ForKind, span: Span) -> tuple[Any, list[Any]]:
    """The loops, and the UB buffer that holds the source meanwhile if the target may overlap it."""
    regions = unstretched(*stmt.value.args[:2])
    orders = [long_axes(region) for region in regions]
    if transposes:
        first, second = transposed_axes(*regions)
        if {first, second} <= set(orders[0]):
            orders[0] = [{first: second, second: first}.get(axis, axis) for axis in orders[0]]
    shapes = _covered(regions, orders, not transposes, span)
    (source, target), line = (region.args[0] for region in regions), get_stmt_span(stmt)

    def indices(side: int, position: Any) -> list[Any]:
        found, shape = list(regions[side].args[0].indices), shapes[side]
        for at, axis in enumerate(orders[side]):
            found[axis] += position // math.prod(shape[at + 1 :]) % shape[at]
        return found

    def loop(store: Any) -> Any:
        position, count = tirx.Var("element", "int32"), math.prod(shapes[0], start=tirx.const(1))
        return tirx.For(position, 0, count.astype("int32"), kind, store(position), span=line)

    def load(position: Any) -> Any:
        return tirx.BufferLoad(source.buffer, indices(0, position)).astype(target.buffer.dtype)

    def store(position: Any, value: Any) -> Any:
        return tirx.BufferStore(target.buffer, value, indices(1, position), None, line)

    in_place = transposes and source.buffer.data.same_as(target.buffer.data)
    if not (in_place or overlaps(*regions)):
        return loop(lambda at: store(at, load(at))), []
    limits = (getattr(extents_of(regions[0])[axis], "value", source.buffer.shape[axis]) for axis in orders[0])
    size, name = math.prod(map(int, limits)), f"{name_of(source.buffer)}_saved"
    saved = tirx.decl_buffer((max(size, 1),), target.buffer.dtype, name, scope="shared.dyn")
    save = loop(lambda at: tirx.BufferStore(saved, load(at), [at], None, line))
    return tirx.SeqStmt([save, loop(lambda at: store(at, tirx.BufferLoad(saved, [at])))]), [saved]
