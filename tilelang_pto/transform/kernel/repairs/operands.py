"""Loads, before a copy, the scalars that the copy is placed by.

The scalar unit does such a load, but TileLang counts it as the copy's own, and has the wrong pipe wait for the data.

Before:  copy(X[rows[k], :], x)
After:   row = rows[k];  copy(X[row, :], x)
"""

from __future__ import annotations

from typing import Any

from tilelang import tvm
from tilelang.ir import get_stmt_span
from tvm import tirx

from tilelang_pto import tir
from tilelang_pto.tir.tiles import is_tile
from tilelang_pto.transform.kernel.repairs.scheduler import TASK, Awaited, is_one_task


def _named(stmt: Any, names: list[Any], awaited: Awaited) -> Any:
    """A tile operation with names for its loads, whose definitions are added to `names`."""
    span = get_stmt_span(stmt)

    def name(value: Any) -> Any:
        """A load, or a choice that may guard one. Equal ones share a name, so that extents still provably agree."""
        lazy = isinstance(value, (tirx.And, tirx.Or)) or tir.call_name(value) == "tirx.if_then_else"
        if not (lazy or isinstance(value, tirx.BufferLoad)) or not awaited.is_read_by(value):
            return None
        if not any(tvm.ir.structural_equal(bind.value, value) for bind in names):
            names.append(tirx.Bind(tirx.Var("operand", value.dtype), value, span))
        return next(bind.var for bind in names if tvm.ir.structural_equal(bind.value, value))

    def named(value: Any) -> Any:
        kinds = ["tirx.BufferLoad", "tirx.Call", "tirx.And", "tirx.Or"]
        return tirx.stmt_functor.ir_transform(tirx.Evaluate(value), name, None, kinds).value

    def operand(arg: Any) -> Any:
        if not is_tile(arg):
            return arg
        origin, mode, *extents = arg.args
        start = tirx.BufferLoad(origin.buffer, list(map(named, origin.indices)))
        return tir.replace(arg, args=[start, mode, *map(named, extents)])

    return tirx.Evaluate(tir.replace(stmt.value, args=list(map(operand, stmt.value.args))), span)


def named_operands(body: Any, awaited: Awaited) -> Any:
    def repair(stmt: Any) -> Any:
        is_task = isinstance(stmt, tirx.AttrStmt) and stmt.attr_key == TASK  # It waits as one, so the loads go first.
        steps = tir.steps(stmt.body if is_task else stmt)
        if not all(tir.call_name(step).startswith("tl.tileop.") for step in steps):
            return stmt if is_one_task(stmt) else None
        names = list[Any]()
        work = tir.sequence([_named(step, names, awaited) for step in steps])
        return tirx.SeqStmt([*names, tir.replace(stmt, body=work) if is_task else work]) if names else stmt

    return tirx.stmt_functor.ir_transform(body, repair, None, ["tirx.SBlock", "tirx.AttrStmt", "tirx.Evaluate"])
