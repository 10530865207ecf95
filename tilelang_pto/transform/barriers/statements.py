"""A function's statements as nested lists that barriers can be added to, and the way back to TIR."""

from __future__ import annotations

import dataclasses
from typing import Any

from tilelang import tvm
from tilelang.ir import get_stmt_span

from tilelang_pto.tir import UB_SCOPES, nodes

tirx = tvm.tirx


@dataclasses.dataclass(eq=False)
class Site:
    """One statement with its bodies. Each body ends with a site that has no statement."""

    stmt: Any
    bodies: list[list[Site]]
    before: list[Any] = dataclasses.field(default_factory=list)
    """Statements to put before this one."""
    after_operands: list[Any] = dataclasses.field(default_factory=list)
    """Statements to put between this one and the loads in its operands."""


def sites(stmt: Any) -> list[Site]:
    return [*(Site(each, [sites(body) for body in _bodies(each)]) for each in _flattened(stmt)), Site(None, [])]


def _flattened(stmt: Any) -> list[Any]:
    if isinstance(stmt, tirx.SeqStmt):
        return [each for inner in stmt.seq for each in _flattened(inner)]
    return [] if stmt is None else [stmt]


def _bodies(stmt: Any) -> list[Any]:
    if isinstance(stmt, tirx.IfThenElse):
        return [stmt.then_case, stmt.else_case]
    if isinstance(stmt, tirx.SBlockRealize):
        return [stmt.block]
    return [stmt.body] if isinstance(stmt, (tirx.For, tirx.While, tirx.AttrStmt, tirx.SBlock)) else []


def is_vector_function(stmt: Any) -> bool:
    return isinstance(stmt, tirx.AttrStmt) and stmt.attr_key == "tl.simdvf_scope"


def changed(body: list[Site]) -> bool:
    return any(site.before or site.after_operands or any(map(changed, site.bodies)) for site in body)


def rebuilt(body: list[Site]) -> Any:
    """The statements with what was added to them. None for an empty list."""
    stmts: list[Any] = []
    for site in body:
        stmts += site.before
        if site.after_operands or any(map(changed, site.bodies)):
            stmt = _copy(site, stmts)
            stmts += [*site.after_operands, stmt]
        elif site.stmt is not None:
            stmts.append(site.stmt)
    return tirx.SeqStmt(stmts) if len(stmts) > 1 else next(iter(stmts), None)


def _copy(site: Site, prelude: list[Any]) -> Any:
    """The statement around its new bodies. Operands that must be evaluated first are bound in `prelude`."""
    stmt, bodies = site.stmt, [rebuilt(body) for body in site.bodies]
    span = None if stmt is None else get_stmt_span(stmt)

    def early(expr: Any) -> Any:
        if not site.after_operands or not isinstance(expr, tirx.PrimExpr) or isinstance(expr, _LEAVES):
            return expr
        if isinstance(expr, tirx.Call) and str(expr.dtype) in ("", "void", "handle"):  # a store, or its pointer
            return tirx.Call(expr.dtype, expr.op, [early(arg) for arg in expr.args], expr.annotations)
        if not _reads_ub(expr):
            return expr
        var = tirx.Var("loaded", expr.dtype)
        prelude.append(tirx.Bind(var, expr, span))
        return var

    match stmt:
        case tirx.Evaluate():
            return tirx.Evaluate(early(stmt.value), span)
        case tirx.BufferStore():
            return tirx.BufferStore(stmt.buffer, early(stmt.value), [*map(early, stmt.indices)], stmt.predicate, span)
        case tirx.IfThenElse():
            return tirx.IfThenElse(early(stmt.condition), *bodies, span)
        case tirx.For():
            start, extent = early(stmt.min), early(stmt.extent)
            details = stmt.thread_binding, stmt.annotations, stmt.step
            return tirx.For(stmt.loop_var, start, extent, stmt.kind, *bodies, *details, span)
        case tirx.While():
            return tirx.While(stmt.condition, *bodies, span)
        case tirx.AttrStmt():
            return tirx.AttrStmt(stmt.node, stmt.attr_key, stmt.value, *bodies, span)
        case tirx.SBlockRealize():
            return tirx.SBlockRealize(stmt.iter_values, stmt.predicate, *bodies, span)
    head = stmt.iter_vars, stmt.reads, stmt.writes, stmt.name_hint
    return tirx.SBlock(*head, *bodies, stmt.init, stmt.alloc_buffers, stmt.match_buffers, stmt.annotations, span)


_LEAVES = (tirx.Var, tirx.IntImm, tirx.FloatImm, tirx.StringImm)


def in_ub(scope: str) -> bool:
    return scope in UB_SCOPES


def _reads_ub(expr: Any) -> bool:
    return any(
        in_ub(node.buffer.scope()) if isinstance(node, tirx.BufferLoad) else str(node.dtype) == "handle"
        for node in nodes(expr, (tirx.BufferLoad, tirx.Call))
    )
