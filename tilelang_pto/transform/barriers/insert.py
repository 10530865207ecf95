"""The TVM pass, which writes the barriers into the TIR and reports them."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

from tilelang import tvm
from tilelang.ir import get_stmt_span, make_span

from tilelang_pto import tir
from tilelang_pto.diagnostics import Diagnostic, Span, report
from tilelang_pto.tir import tirx
from tilelang_pto.tir.outline import Outline, Site
from tilelang_pto.transform.barriers.model import Access, Barrier, Kind, Loop
from tilelang_pto.transform.barriers.place import Placer
from tilelang_pto.transform.barriers.reader import BodyEnd, read_functions

_OPERANDS = ("condition", "min", "extent", "value")
_NOUNS = {Kind.VLD: "load", Kind.VST: "store", Kind.LD: "scalar load", Kind.ST: "scalar store"}


def InsertMemBar() -> Any:
    """A pass that gives each `T.SimdVF` the barriers that it lacks. It runs last, once buffers have addresses.

    Before:  x[0:64] = a;  b = x[8:72]
    After:   x[0:64] = a;  mem_bar("VST_VLD");  b = x[8:72]
    """
    return tir.function_pass("InsertMemBar", _insert)


def _insert(func: Any) -> Any:
    outline, added = Outline(func), dict[Site, list[Barrier]]()
    for function in read_functions(outline):
        placer, remarked = Placer(function.body), set[Span]()
        for barrier in placer.place():
            place = barrier.node.site
            added.setdefault(place.owner if isinstance(place, BodyEnd) else place, []).append(barrier)
            for diagnostic in _remarks(barrier):
                if diagnostic.severity == "note":
                    report(diagnostic)
                elif diagnostic.span not in remarked:  # Unrolling gives one line several barriers with one fix.
                    remarked.add(diagnostic.span)
                    report(diagnostic)
        for barrier in placer.idle_barriers():
            report(_idle_remark(barrier))
    return outline.rebuild({site: functools.partial(_with_barriers, barriers) for site, barriers in added.items()})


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


def _described(access: Access) -> str:
    buffer = f" {'to' if access.kind.stores else 'of'} {access.buffer.name}" if access.buffer else ""
    return f"the {_NOUNS[access.kind]}{buffer} on line {access.span.line}"


def _remarks(barrier: Barrier) -> Iterator[Diagnostic]:
    assert barrier.reason is not None
    earlier, later, carrier = barrier.reason.earlier.access, barrier.reason.later.access, barrier.reason.carrier
    when = f" in an earlier iteration of the loop on line {carrier.span.line}" if carrier else ""
    verb = "read" if not later.kind.stores else "overwrite"
    did = "writes" if earlier.kind.stores else "reads"
    cause = f"{_described(later)} may {verb} bytes that {_described(earlier)} {did}{when}"
    related = (earlier.span, later.span)
    message = f"{barrier.name} orders {_described(later)} after {_described(earlier)}"
    yield Diagnostic("note", "barrier", later.span, message, cause, related=related)

    loop = barrier.node.block.owner
    if isinstance(loop, Loop) and loop.var.lo < loop.var.hi:
        if any(var.runtime for access in (earlier, later) for var in access.address.variables):
            fix = "if the addresses never collide, read one buffer and write another, or index by the loop variable"
        elif carrier is not None:
            fix = "keep the running value in a fragment or a register, or give each iteration its own row"
        else:
            fix = "pass the value in a fragment or a register, or split the loop so that one barrier between serves"
        message = f"a {barrier.name} barrier runs in every iteration of the loop on line {loop.span.line}"
        yield Diagnostic("remark", "barrier-in-loop", later.span, message, cause, fix, related)


def _idle_remark(barrier: Barrier) -> Diagnostic:
    message = f"this {barrier.name} barrier protects nothing"
    cause = "without it, all accesses that share bytes are still ordered, by their values or by other barriers"
    return Diagnostic("remark", "idle-barrier", barrier.node.span, message, cause, "delete it")
