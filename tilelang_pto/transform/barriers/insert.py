"""The TVM pass, which writes the barriers into the TIR and reports them."""

from __future__ import annotations

import functools
from typing import Any

from tilelang import tvm
from tilelang.ir import get_stmt_span, make_span

from tilelang_pto import tir
from tilelang_pto.diagnostics import Diagnostic, Span, report
from tilelang_pto.tir import tirx
from tilelang_pto.tir.outline import Outline, Site
from tilelang_pto.tir.regions import is_vectorized
from tilelang_pto.transform.barriers import remarks
from tilelang_pto.transform.barriers.model import Access, Barrier
from tilelang_pto.transform.barriers.place import Placer
from tilelang_pto.transform.barriers.reader import BodyEnd, read_functions

_OPERANDS = ("condition", "min", "extent", "value")


def InsertMemBar() -> Any:
    """A pass that gives each `T.SimdVF` the barriers that it lacks. It runs last, once buffers have addresses.

    Before:  x[0:64] = a;  b = x[8:72]
    After:   x[0:64] = a;  mem_bar("VST_VLD");  b = x[8:72]
    """
    return tir.function_pass("InsertMemBar", _insert)


def _insert(func: Any) -> Any:
    outline, added = Outline(func), dict[Site, list[Barrier]]()
    missing = dict[Span, Diagnostic]()  # Unrolling and pipelining copy a region.
    for scope, function in read_functions(outline):
        placer, remarked = Placer(function.body), set[Span]()
        barriers = placer.place()
        by_hand = not (scope.region and is_vectorized(scope.region.stmt))
        if by_hand and (remark := remarks.on_missing(barriers)):
            report(missing.setdefault(remark.span, remark))
        for barrier in barriers:
            place = barrier.node.site
            added.setdefault(place.owner if isinstance(place, BodyEnd) else place, []).append(barrier)
            for diagnostic in remarks.on_inserted(barrier):
                if diagnostic.severity == "note":
                    report(diagnostic)
                elif diagnostic.span not in remarked:  # Unrolling gives one line several barriers with one fix.
                    remarked.add(diagnostic.span)
                    report(diagnostic)
        for barrier in placer.idle_barriers():
            report(remarks.on_idle(barrier))
    func = outline.rebuild({site: functools.partial(_with_barriers, barriers) for site, barriers in added.items()})
    return remarks.noting_missing(func, list(missing.values()))


def _with_barriers(barriers: list[Barrier], stmt: Any) -> Any:
    """Each goes before the statement, between it and the loads in its operands, or at the end of one of its bodies."""
    before, between, bodies = list[Any](), list[Any](), list(map(tir.steps, tir.bodies(stmt)))
    for barrier in barriers:
        assert barrier.reason is not None
        node, span = barrier.node, barrier.reason.later.access.span  # It gets the line of the access that waits for it.
        previous = node.block.nodes[node.index - 1] if node.index else None
        splits = isinstance(previous, Access) and previous.site is node.site
        place = bodies[node.site.arm] if isinstance(node.site, BodyEnd) else between if splits else before
        call = tirx.call_intrin("void", tvm.ir.Op.get("tl.simd.mem_bar"), barrier.name)
        place.append(tirx.Evaluate(call, make_span(span.path, span.line)))
    stmt = tir.with_bodies(stmt, *bodies) if bodies else stmt
    if between and not isinstance(stmt, tirx.While):
        stmt = _with_named_loads(stmt, before)
    return tir.sequence([*before, *between, stmt])


def _with_named_loads(stmt: Any, prelude: list[Any]) -> Any:
    """`stmt` with a name for each operand that reads UB. Their definitions are added to `prelude`."""

    def named(expr: Any) -> Any:
        if isinstance(expr, tirx.Call) and str(expr.dtype) in ("", "void", "handle"):  # a store, or its pointer
            return tir.replace(expr, args=list(map(named, expr.args)))
        uses = tir.nodes(expr, (tirx.BufferLoad, tirx.Call)) if isinstance(expr, tirx.PrimExpr) else ()
        if not any(tir.in_ub(use.buffer) if hasattr(use, "buffer") else str(use.dtype) == "handle" for use in uses):
            return expr
        prelude.append(tirx.Bind(tirx.Var("loaded", expr.dtype), expr, get_stmt_span(stmt)))
        return prelude[-1].var

    fields = {name: named(getattr(stmt, name)) for name in _OPERANDS if hasattr(stmt, name)}
    return tir.replace(stmt, **fields, indices=list(map(named, getattr(stmt, "indices", ()))))
