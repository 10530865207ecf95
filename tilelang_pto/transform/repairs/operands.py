"""Loads from UB, before a copy, the scalars that the copy is placed by.

The scalar unit does such a load, but TileLang counts it as the copy's own, and has the wrong pipe wait for the data.

Before:  copy(X[rows[k], :], x)
After:   row = rows[k];  copy(X[row, :], x)
"""

from __future__ import annotations

from typing import Any

from tilelang import tvm
from tilelang.ir import get_stmt_span
from tvm import tirx

from tilelang_pto.transform.frontend import tir


def _with_named_operands(stmt: Any) -> Any:
    if tir.is_region(stmt):
        return stmt
    if not tir.call_name(stmt).startswith("tl.tileop."):
        return None
    span, names = get_stmt_span(stmt), list[Any]()

    def name(value: Any) -> Any:
        """A load, or a choice that may guard one. Equal ones share a name, so that extents still provably agree."""
        lazy = isinstance(value, (tirx.And, tirx.Or)) or tir.call_name(value) == "tirx.if_then_else"
        if not (lazy or isinstance(value, tirx.BufferLoad)) or not tir.reads_ub(value):
            return None
        if not any(tvm.ir.structural_equal(bind.value, value) for bind in names):
            names.append(tirx.Bind(tirx.Var("operand", value.dtype), value, span))
        return next(bind.var for bind in names if tvm.ir.structural_equal(bind.value, value))

    def named(value: Any) -> Any:
        kinds = ["tirx.BufferLoad", "tirx.Call", "tirx.And", "tirx.Or"]
        return tirx.stmt_functor.ir_transform(tirx.Evaluate(value), name, None, kinds).value

    def operand(arg: Any) -> Any:
        if not tir.call_name(arg).endswith(".region"):
            return arg
        origin, mode, *extents = arg.args
        start = tirx.BufferLoad(origin.buffer, list(map(named, origin.indices)))
        return tirx.Call(arg.dtype, arg.op, [start, mode, *map(named, extents)], arg.annotations)

    call = stmt.value
    args = list(map(operand, call.args))
    if not names:
        return stmt
    return tirx.SeqStmt([*names, tirx.Evaluate(tirx.Call(call.dtype, call.op, args, call.annotations), span)])


def named_operands(body: Any) -> Any:
    return tirx.stmt_functor.ir_transform(body, _with_named_operands, None, ["tirx.SBlock", "tirx.Evaluate"])
