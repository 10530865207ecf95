"""Searching and joining TIR, for every part that meets it."""

from __future__ import annotations

import math
import os
from typing import Any, NamedTuple

import tilelang
from tilelang import tvm

tirx = tvm.tirx

EXPLICIT_UNROLL = "pragma_unroll_explicit"
UB_SCOPES = ("shared", "shared.dyn")
LAYOUTS = "layout_map"
ALLOCATION_DEPTHS = "pto.allocation_depths"
"""Annotates a kernel's block with the number of loops around each allocation, by the buffer's data variable."""
_STEP_COUNTER = "_tmp"
"""The variable of a loop with a step, which TileLang runs from 0 to `(stop - start + step - 1) // step`."""
_LIBRARY = os.path.dirname(tilelang.__file__) + os.sep


def in_tilelang(path: str) -> bool:
    """Whether a line is not the author's: what a macro of TileLang's builds has that macro's lines."""
    return path.startswith(_LIBRARY)


def nodes(root: Any, kind: Any = object) -> list[Any]:
    """The distinct nodes of one type in a function's body, a statement or an expression, operands first."""
    found: list[Any] = []
    tirx.stmt_functor.post_order_visit(root.body if isinstance(root, tirx.PrimFunc) else root, found.append)
    return [node for node in found if isinstance(node, kind)]


def is_unsigned(value: Any) -> bool:
    return str(value.dtype).startswith("uint")


def _may_wrap(difference: Any) -> bool:
    return is_unsigned(difference) or difference.dtype.bits < 32


def _distance(start: Any, stop: Any) -> Any:
    """`stop - start` without wrapping. It is not positive if `start` is past `stop`."""
    return tirx.max(stop, start) - start if is_unsigned(stop) else stop.astype("int32") - start.astype("int32")


def _stepped_rounds(loop: Any) -> Any:
    match loop.extent:
        case tirx.FloorDiv(a=tirx.Sub(a=tirx.Add(a=gap)) | tirx.Add(a=gap), b=step):
            pass
        case gap:
            step = tirx.const(1, gap.dtype)
    gap = gap.value if isinstance(gap, tirx.Cast) else gap
    match loop.body.seq[0] if isinstance(loop.body, tirx.SeqStmt) else loop.body:
        case tirx.Bind(value=tirx.Add(a=start)) if isinstance(gap, tirx.Sub) and _may_wrap(gap):
            # Without the start, the difference is the author's own bound, which is meant to wrap.
            if any(tvm.ir.structural_equal(start, end.astype(start.dtype)) for end in (gap.a, gap.b)):
                distance = _distance(gap.b, gap.a).astype(step.dtype)
                return distance // step + tirx.min(distance % step, tirx.const(1, step.dtype))
    return loop.extent


def rounds(loop: Any) -> Any:
    """A loop's extent. TileLang subtracts the bounds in their own dtype, which wraps if that is unsigned or narrow."""
    count = loop.extent
    from_zero = isinstance(loop.min, tirx.IntImm) and not int(loop.min)
    if from_zero and loop.loop_var.name == _STEP_COUNTER:
        return _stepped_rounds(loop)
    if from_zero or isinstance(count, tirx.IntImm) or not _may_wrap(count):
        return count
    return _distance(loop.min, loop.min + count)


def sequence(stmts: list[Any]) -> Any:
    """Any number of statements as one."""
    return tirx.SeqStmt(stmts) if len(stmts) > 1 else stmts[0] if stmts else tirx.Evaluate(0)


def steps(stmt: Any) -> list[Any]:
    """The statements of a sequence, of a single statement, or of a missing `else`."""
    return [] if stmt is None else list(stmt.seq) if isinstance(stmt, tirx.SeqStmt) else [stmt]


def children(stmt: Any) -> list[Any]:
    """The statements directly inside `stmt`."""
    if isinstance(stmt, tirx.SeqStmt):
        return list(stmt.seq)
    if isinstance(stmt, tirx.IfThenElse):
        return [stmt.then_case] + ([] if stmt.else_case is None else [stmt.else_case])
    return [stmt.block] if isinstance(stmt, tirx.SBlockRealize) else [stmt.body] if hasattr(stmt, "body") else []


def _own_parts(stmt: Any) -> list[Any]:
    """What `stmt` evaluates itself, before any statement inside it runs."""
    if isinstance(stmt, tirx.For):
        return [stmt.min, stmt.extent]
    return [stmt.condition] if isinstance(stmt, (tirx.IfThenElse, tirx.While)) else [] if children(stmt) else [stmt]


class AllocationSite(NamedTuple):
    """`loops` hold every use of `buffer`, outermost first. The first `depth` of them hold its allocation too."""

    buffer: Any
    loops: tuple[Any, ...]
    depth: int | None
    """None in a kernel that was traced before the plugin was imported."""
    in_region: bool

    def is_inside(self, loop: Any) -> bool | None:
        return None if self.depth is None else any(map(loop.same_as, self.loops[: self.depth]))


def allocation_sites(kernel: Any) -> dict[Any, AllocationSite]:
    """Where a kernel's block allocates its variables and the buffers of its regions, by their data variables."""
    depths = dict(kernel.annotations.get(ALLOCATION_DEPTHS, {}).items())
    wanted = {
        buffer.data: (buffer, in_region)
        for block in nodes(kernel, tirx.SBlock)
        for buffer in block.alloc_buffers
        if (in_region := block.name_hint in ("SIMD_VF", "SIMT_VF")) or buffer.scope() == "local.var"
    }
    around: dict[Any, tuple[Any, ...]] = {}

    def visit(stmt: Any, loops: tuple[Any, ...]) -> None:
        for part in _own_parts(stmt):
            for data in {use.buffer.data for use in nodes(part, (tirx.BufferLoad, tirx.BufferStore))} & wanted.keys():
                pairs = zip(around.get(data, loops), loops, strict=False)
                around[data] = tuple(loop for loop, other in pairs if loop.same_as(other))
        for child in children(stmt):
            visit(child, (*loops, stmt) if isinstance(stmt, (tirx.For, tirx.While)) else loops)

    if wanted:
        visit(kernel, ())
    return {
        data: AllocationSite(wanted[data][0], loops, int(depths[data]) if data in depths else None, wanted[data][1])
        for data, loops in around.items()
    }


def reads_first(stmt: Any, data: Any) -> bool | None:
    """Whether `stmt` may read a variable before it writes it. False: it surely writes it first. None: neither."""
    if any(load.buffer.data.same_as(data) for part in _own_parts(stmt) for load in nodes(part, tirx.BufferLoad)):
        return True
    if isinstance(stmt, tirx.BufferStore):
        return False if stmt.buffer.data.same_as(data) else None
    inner = (reads_first(child, data) for child in children(stmt))
    if isinstance(stmt, tirx.IfThenElse):
        arms = list(inner)
        return False if arms == [False, False] else any(arms) or None
    first = next((verdict for verdict in inner if verdict is not None), None)
    return first or None if isinstance(stmt, (tirx.For, tirx.While)) else first


def ub_layouts(kernel: Any) -> dict[Any, Any]:
    """The layouts that `T.annotate_layout` gives to UB buffers, by view. That of a fragment changes no value."""
    blocks = nodes(kernel, tirx.SBlock)
    owners = {buffer.data: buffer for block in blocks for buffer in block.alloc_buffers}
    found = {
        owners.get(key, key): layout for block in blocks for key, layout in block.annotations.get(LAYOUTS, {}).items()
    }
    return {
        view: layout for view, layout in found.items() if isinstance(view, tirx.Buffer) and view.scope() in UB_SCOPES
    }


def layout_size(view: Any, layout: Any) -> int:
    """The elements that a view takes, padding included. A layout of fewer axes repeats along the leading ones."""
    leading = list(view.shape)[: len(view.shape) - len(layout.get_input_shape())]
    return math.prod(map(int, [*leading, *layout.get_output_shape()]))


def layout_offset(view: Any, layout: Any, indices: list[Any]) -> Any:
    """Where a layout puts the element at `indices`."""
    leading, offset = len(view.shape) - len(layout.get_input_shape()), tirx.const(0, "int32")
    for index, extent in zip(indices[:leading], view.shape, strict=False):
        offset = offset * extent + index
    names = dict(zip(layout.get_forward_vars(), indices[leading:], strict=True))
    for index, extent in zip(layout.get_forward_index(), layout.get_output_shape(), strict=True):
        offset = offset * extent + tirx.stmt_functor.substitute(index, names)
    return offset


def opaque(value: Any) -> Any:
    """A signed integer that TileLang's simplifier cannot look into. It costs no instruction."""
    return tirx.reinterpret(str(value.dtype), tirx.reinterpret(f"u{value.dtype}", value))


def extents_of(region: Any) -> list[Any]:
    return list(region.args)[2:]


def _is_one(extent: Any) -> bool:
    return getattr(extent, "value", None) == 1


def long_axes(region: Any) -> list[int]:
    """The axes that pair up between region operands: those of an extent other than 1."""
    return [axis for axis, extent in enumerate(extents_of(region)) if not _is_one(extent)]


def _shapes(*regions: Any) -> list[list[Any]]:
    return [[e for e in extents_of(r) if not _is_one(e)] if isinstance(r, tirx.Call) else [] for r in regions]


def is_reshape(source: Any, target: Any) -> bool:
    """Whether two region operands have equally many elements in different shapes."""
    shapes = _shapes(source, target)
    if not all(shapes) or tvm.ir.structural_equal(*shapes):
        return False
    equal = tvm.arith.Analyzer().can_prove_equal
    same_shape = len(shapes[0]) == len(shapes[1]) and all(map(equal, *shapes))
    return not same_shape and bool(equal(*map(math.prod, shapes)))


def may_reshape(source: Any, target: Any) -> bool:
    """Whether run-time extents may give two operands of one rank equally many elements in different shapes."""
    shapes = _shapes(source, target)
    if len(shapes[0]) != len(shapes[1]) or len(shapes[0]) < 2 or tvm.ir.structural_equal(*shapes):
        return False
    holds = tvm.arith.Analyzer().can_prove

    def fits(region: Any, other: list[Any]) -> list[bool]:
        extents, sizes = extents_of(region), region.args[0].buffer.shape
        return [holds(extents[a] <= n) or holds(sizes[a] <= n) for a, n in zip(long_axes(region), other, strict=True)]

    unequal = sum(not holds(a == b) for a, b in zip(*shapes, strict=True))
    nested = all(fits(source, shapes[1])) or all(fits(target, shapes[0]))
    return unequal > 1 and not nested and not holds(math.prod(shapes[0]) != math.prod(shapes[1]))


def unstretched(source: Any, target: Any) -> tuple[Any, Any]:
    """The operands of a copy as they were written. TileLang stretches a whole buffer to a slice of another rank."""

    def cut(region: Any) -> Any:
        pairs = zip(extents_of(region), region.args[0].buffer.shape, strict=True)
        return tirx.Call(region.dtype, region.op, [*list(region.args)[:2], *(map(_at_most, pairs))])

    if len({len(shape) for shape in _shapes(source, target)} - {0}) < 2 or is_reshape(source, target):
        return source, target
    written = cut(source), cut(target)
    return written if is_reshape(*written) else (source, target)


def _at_most(pair: tuple[Any, Any]) -> Any:
    return min(pair, key=int) if all(isinstance(extent, tirx.IntImm) for extent in pair) else pair[0]


def transposed_axes(source: Any, target: Any) -> tuple[int, int]:
    """The axes of `source` that change places: the last two, but for one that an index picks, as in `x[:, k, :]`."""
    ones, last = list(map(_is_one, extents_of(source))), len(extents_of(source)) - 1
    kept = [axis for axis, size in enumerate(source.args[0].buffer.shape) if not ones[axis] or _is_one(size)]
    if len(kept) < 2 or ones[:-3:-1] == list(map(_is_one, extents_of(target)))[-2:]:
        return max(last - 1, 0), last
    return kept[-2], kept[-1]
