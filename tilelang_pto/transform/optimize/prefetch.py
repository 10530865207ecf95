"""Loads the scalars that decide an iteration's addresses and branches during the iteration before it.

Before:  for t in 8: d = index[t];  y[t] = d < 0 ? 0 : x[d]
After:   next = index[0];  for t in 8: d = next;  next = index[min(t + 1, 7)];  y[t] = index[t] < 0 ? 0 : x[d]

Dispatch stops while a scalar operand is on its way, so nothing hides the latency of a load in its own iteration.
Vector arithmetic keeps the first load, which thereby becomes a broadcast and spares the scalar unit.
"""

from __future__ import annotations

from collections.abc import Iterable

from tilelang_pto.ir import build
from tilelang_pto.ir.expr import Expr, Var
from tilelang_pto.ir.stmt import (
    Block,
    Buffer,
    For,
    If,
    Loop,
    Read,
    Ref,
    Stmt,
    Store,
    declare,
    read,
    rewrite,
    scalar_unit_variables,
)
from tilelang_pto.transform.analysis.dependence import accesses, defined, is_pinned

_MOST = 8
"""Scalar registers that a loop may carry."""


def _indices(loop: For) -> list[Read]:
    """The scalar loads that every iteration makes, of memory that the loop leaves alone, where its counter says.

    One that addresses a store is left out. A barrier ends each such iteration anyway, and TileLang's scheduler takes
    minutes over stores whose addresses come from variables.
    """
    needed, inside, used = scalar_unit_variables(loop.body), defined(loop.body), accesses(loop)
    targets = {var for stmt in loop.flat if isinstance(stmt, Store) for var in stmt.ref.index.free}
    return [
        stmt
        for stmt in loop.body
        if isinstance(stmt, Read) and stmt.var in needed and stmt.var not in targets
        if stmt.var.dtype == "si32" and not stmt.var.lanes
        if stmt.ref == Ref(stmt.ref.buffer, stmt.ref.index, "si32") and not stmt.ref.index.lanes
        if loop.var in stmt.ref.index.free and stmt.ref.index.free.isdisjoint(inside)
        if stmt.ref.buffer in used and not any(use.writes for use in used[stmt.ref.buffer])
    ]


def _on_scalar_unit(stmt: Stmt, change: build.Substitution) -> Stmt:
    """`stmt` with `change` applied to what the scalar unit computes."""
    if not isinstance(stmt, (Read, Store)) or (stmt.ref.buffer.is_register and not stmt.ref.buffer.lanes):
        return stmt.map(change)
    if stmt.ref.indexed or (index := change(stmt.ref.index)) is stmt.ref.index:
        return stmt
    return stmt.but(ref=stmt.ref.but(index=index))


def _one_ahead(loop: Stmt) -> Iterable[Stmt]:
    if not isinstance(loop, For) or loop.limit < 2 or loop.expanded or loop.extent.lanes:
        return [loop]
    if any(isinstance(stmt, Loop) for stmt in loop.flat) or is_pinned(loop.body):
        return [loop]
    loads = _indices(loop)[:_MOST]
    if not loads:
        return [loop]
    at_first = build.Substitution({loop.var: build.ZERO})
    at_next = build.Substitution({loop.var: build.minimum(build.add(loop.var, 1), build.sub(loop.extent, 1))})
    before, head, tail = list[Stmt](), list[Stmt](), list[Stmt]()
    early: dict[Var, Expr] = {}
    for load in loads:
        span, register = load.span, Buffer(f"{load.var.name}_next", "si32")
        cell = declare(span, register, before, read(span, load.ref.map(at_first), before))
        early[load.var] = current = load.var.fresh()
        head.append(Read(span, current, cell))
        tail.append(Store(span, cell, read(span, load.ref.map(at_next), head)))
    change = build.Substitution(early)
    body = rewrite(loop.body, lambda stmt: [_on_scalar_unit(stmt, change)])
    whole = (*before, loop.but(body=(*head, *body, *tail)))
    return whole if loop.extent.lo > 0 else [If(loop.span, build.lt(0, loop.extent), whole)]


def prefetch(block: Block) -> Block:
    return rewrite(block, _one_ahead)
