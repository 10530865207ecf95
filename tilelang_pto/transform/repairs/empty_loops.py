"""Keeps a kernel's loop from running once when it should not run at all.

TileLang simplifies an extent on the assumption that it is positive. With 5 rows for 8 cores, it thus makes
`T.ceildiv(5 - core, 8)` the constant 1, and three cores work on rows that do not exist.

Before:  for t in serial(ceildiv(5 - core, 8)): ...
After:   if 0 < ceildiv(5 - core, 8): for t in serial(ceildiv(5 - core, 8)): ...
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from tilelang import tvm
from tilelang.ir import get_stmt_span
from tvm import tirx

from tilelang_pto.transform.frontend import tir


def _loses_emptiness(extent: Any, facts: Any) -> bool:
    """Whether `extent`, simplified as if it were positive, may be positive where it was not."""
    extent = facts.simplify(extent)
    if facts.can_prove(extent > 0) or facts.can_prove(extent <= 0):
        return False
    if facts.can_prove(extent <= 1):
        return True
    rewritten = facts.simplify(extent > 0)
    with facts.constraint_scope(extent > 0), facts.constraint_scope(rewritten):
        assumed = facts.simplify(extent)
    with facts.constraint_scope(extent <= 0):
        return not (tvm.ir.structural_equal(assumed, extent) or facts.can_prove(assumed <= 0))


def _at_risk(stmt: Any, facts: Any) -> Iterator[Any]:
    """The variables of the loops in `stmt` that need a guard, given what is known where each stands."""
    if isinstance(stmt, tirx.SBlock) and tir.VECTORIZED in stmt.annotations:
        return
    if isinstance(stmt, tirx.IfThenElse):
        for condition, arm in zip((stmt.condition, tirx.Not(stmt.condition)), tir.children(stmt), strict=False):
            with facts.constraint_scope(condition):
                yield from _at_risk(arm, facts)
        return
    with contextlib.ExitStack() as scope:
        if isinstance(stmt, tirx.For):
            if stmt.kind == tirx.ForKind.SERIAL and _loses_emptiness(stmt.extent, facts):
                yield stmt.loop_var
            facts.bind(stmt.loop_var, tvm.ir.Range.from_min_extent(stmt.min, stmt.extent), True)
        elif isinstance(stmt, tirx.AttrStmt) and stmt.attr_key == "thread_extent":
            facts.bind(stmt.node.var, tvm.ir.Range.from_min_extent(0, stmt.value), True)
        elif isinstance(stmt, tirx.Bind) and stmt.var.dtype.lanes == 1 and "int" in str(stmt.var.dtype):
            facts.bind(stmt.var, stmt.value, True)
        for child in tir.children(stmt):
            if tir.call_name(child).endswith(".assume"):
                scope.enter_context(facts.constraint_scope(child.value.args[0]))
            yield from _at_risk(child, facts)


def guarded_loops(body: Any) -> Any:
    """A function's `body` with a guard on each such loop outside vectorized regions, which guard their own."""
    if all(isinstance(loop.extent, tirx.IntImm) for loop in tir.nodes(body, tirx.For)):
        return body
    risky = set(_at_risk(body, tvm.arith.Analyzer()))

    def guard(loop: Any) -> Any:
        return tirx.IfThenElse(loop.extent > 0, loop, None, get_stmt_span(loop)) if loop.loop_var in risky else None

    return tirx.stmt_functor.ir_transform(body, None, guard, ["tirx.For"])
