"""Finds the loops that TileLang may take to run once."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from tilelang import tvm
from tvm import tirx

from tilelang_pto.transform.frontend import tir


class ShortLoops(NamedTuple):
    """Loops outside vectorized regions, by their variables."""

    single: set[Any]
    """Those of at most one trip, which TileLang replaces by their bodies."""
    misjudged: set[Any]
    """Those whose extent, simplified as if it were positive, may be positive where it was not."""


def _gains_trips(extent: Any, facts: Any) -> bool:
    rewritten = facts.simplify(extent > 0)
    with facts.constraint_scope(extent > 0), facts.constraint_scope(rewritten):
        assumed = facts.simplify(extent)
    with facts.constraint_scope(extent <= 0):
        return not (tvm.ir.structural_equal(assumed, extent) or facts.can_prove(assumed <= 0))


def _loops(stmt: Any, facts: Any) -> Iterator[Any]:
    """The serial loops in `stmt`. As each is yielded, `facts` holds what is known where it stands."""
    if isinstance(stmt, tirx.SBlock) and tir.VECTORIZED in stmt.annotations:
        return
    if isinstance(stmt, tirx.IfThenElse):
        for condition, arm in zip((stmt.condition, tirx.Not(stmt.condition)), tir.children(stmt), strict=False):
            if tir.nodes(arm, tirx.For):
                spelled_out = facts.simplify(condition)
                with facts.constraint_scope(condition), facts.constraint_scope(spelled_out):
                    yield from _loops(arm, facts)
        return
    with contextlib.ExitStack() as scope:
        if isinstance(stmt, tirx.For):
            if stmt.kind == tirx.ForKind.SERIAL:
                yield stmt
            facts.bind(stmt.loop_var, tvm.ir.Range.from_min_extent(stmt.min, stmt.extent), True)
        elif isinstance(stmt, tirx.AttrStmt) and stmt.attr_key == "thread_extent":
            facts.bind(stmt.node.var, tvm.ir.Range.from_min_extent(0, stmt.value), True)
        elif isinstance(stmt, tirx.Bind) and stmt.var.dtype.lanes == 1 and _is_integer(stmt.var):
            facts.bind(stmt.var, stmt.value, True)
        for child in tir.children(stmt):
            if tir.call_name(child).endswith(".assume"):
                scope.enter_context(facts.constraint_scope(child.value.args[0]))
            yield from _loops(child, facts)


def _is_integer(var: Any) -> bool:
    return str(var.dtype).startswith(("int", "uint", "bool"))


def short_loops(func: Any) -> ShortLoops:
    loops, facts = tir.nodes(func, tirx.For), tvm.arith.Analyzer()
    if all(isinstance(loop.extent, tirx.IntImm) for loop in loops):
        return ShortLoops({loop.loop_var for loop in loops if int(loop.extent) == 1}, set())
    found = ShortLoops(set(), set())
    sizes = {size for buffer in func.buffer_map.values() for size in buffer.shape if not isinstance(size, tirx.IntImm)}
    with contextlib.ExitStack() as scope:
        for size in sizes:
            scope.enter_context(facts.constraint_scope(size >= 0))
        for loop in _loops(func.body, facts):
            extent = facts.simplify(loop.extent)
            single = facts.can_prove(extent <= 1)
            if single:
                found.single.add(loop.loop_var)
            decided = facts.can_prove(extent > 0) or facts.can_prove(extent <= 0)
            if not decided and (single or _gains_trips(extent, facts)):
                found.misjudged.add(loop.loop_var)
    return found
