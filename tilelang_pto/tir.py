"""Searching and joining TIR, for every part that meets it."""

from __future__ import annotations

import os
from typing import Any

import tilelang
from tilelang import tvm

tirx = tvm.tirx

EXPLICIT_UNROLL = "pragma_unroll_explicit"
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
