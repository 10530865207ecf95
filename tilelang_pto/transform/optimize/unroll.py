"""Unrolling, whole and by a factor. Inner loops and branches of independent iterations are jammed together."""

from __future__ import annotations

from collections.abc import Container, Iterable

from tilelang_pto.ir import build
from tilelang_pto.ir.expr import Expr, Var
from tilelang_pto.ir.stmt import Block, For, If, Stmt, Store, clone, loop_var, rewrite
from tilelang_pto.transform.analysis.cost import code_size
from tilelang_pto.transform.analysis.dependence import is_independent, is_pinned

_MAX_SIZE = 800
"""No loop is unrolled whole into more instructions than about this."""
_SHORT = 4
_PEELED_TRIPS = 16


def _jammed(copies: list[Block]) -> Block:
    """The copies of one body side by side, with each inner loop or branch that they agree on run once for all."""
    out: list[Stmt] = []
    start = 0
    for position, stmts in enumerate(zip(*copies, strict=True)):
        first = stmts[0]
        if not first.blocks:
            continue
        out += [stmt for copy in copies for stmt in copy[start:position]]
        start = position + 1
        if isinstance(first, For) and all(stmt.exprs == first.exprs for stmt in stmts):
            bodies = [clone(s.body, {s.var: first.var}, rename=False) for s in stmts if isinstance(s, For)]
            out.append(first.but(body=_jammed(bodies)))
        elif isinstance(first, If) and all(stmt.exprs == first.exprs for stmt in stmts):
            then, otherwise = (_jammed([stmt.blocks[arm] for stmt in stmts]) for arm in (0, 1))
            out.append(first.but(then=then, otherwise=otherwise))
        else:
            out += stmts
    return (*out, *(stmt for copy in copies for stmt in copy[start:]))


def _iterations(loop: For, indices: list[Expr], jam: bool) -> Block:
    copies = [clone(loop.body, {loop.var: index}) for index in indices]
    return _jammed(copies) if jam and copies else tuple(stmt for copy in copies for stmt in copy)


def unrolled(loop: For, factor: int, jam: bool = False) -> Block:
    """`loop` with `factor` iterations to a round. Those left over follow it."""
    trips = loop.trips
    if trips is not None and trips < 2 * factor:
        groups = [range(start, min(start + factor, trips)) for start in range(0, trips, factor)]
        return tuple(stmt for group in groups for stmt in _iterations(loop, list(map(build.const, group)), jam))
    rounds = build.floordiv(build.maximum(loop.extent, 0), factor)
    var = loop_var(loop.var.name, loop.limit // factor)
    body = _iterations(loop, [build.add(build.mul(var, factor), step) for step in range(factor)], jam)
    main = loop.but(var=var, extent=rounds, body=body)
    if trips is not None:
        return (main, *_iterations(loop, list(map(build.const, range(trips - trips % factor, trips))), jam))
    rest = loop_var(loop.var.name, factor - 1)
    tail = _iterations(loop, [build.add(build.mul(rounds, factor), rest)], False)
    return main, loop.but(var=rest, extent=build.floormod(build.maximum(loop.extent, 0), factor), body=tail)


def peel_accumulating(block: Block) -> Block:
    """Take the first round out of each short loop with many accumulators, which then start from real values."""

    def change(stmt: Stmt) -> Iterable[Stmt]:
        if not isinstance(stmt, For) or not 2 < (stmt.trips or 0) <= _PEELED_TRIPS or any(s.blocks for s in stmt.body):
            return [stmt]
        accumulators = {s.ref.buffer for s in stmt.body if isinstance(s, Store) and s.reduction}
        if len(accumulators) < _SHORT or is_pinned(stmt.body):
            return [stmt]
        var = loop_var(stmt.var.name, stmt.limit - 1)
        rest = stmt.but(var=var, extent=build.const(stmt.limit - 1), body=_iterations(stmt, [build.add(var, 1)], False))
        return [*_iterations(stmt, [build.ZERO], False), rest]

    return rewrite(block, change)


def unroll_whole(block: Block, wanted: Container[Var]) -> Block:
    """Unroll whole each constant loop whose variable is `wanted`, innermost first."""

    def change(stmt: Stmt) -> Iterable[Stmt]:
        if not isinstance(stmt, For) or stmt.var not in wanted or not stmt.trips or is_pinned(stmt.body):
            return [stmt]
        return unrolled(stmt, stmt.trips) if stmt.trips * code_size(stmt.body) <= _MAX_SIZE else [stmt]

    return rewrite(block, change)


def unroll_short(block: Block) -> Block:
    """Unroll the short serial loops outside parallel ones, so that their scalars are forwarded before vectorization."""

    def wanted(loop: For) -> bool:
        if loop.kind != "serial" or not loop.trips or loop.limit > _SHORT or is_pinned(loop.body):
            return False
        nested = any(isinstance(stmt, For) for stmt in loop.flat)
        return loop.trips * code_size(loop.body) <= _MAX_SIZE // 8 and not (nested and is_independent(loop))

    out: list[Stmt] = []
    for stmt in block:
        if not isinstance(stmt, For) or stmt.kind == "serial":
            stmt = stmt.with_blocks(unroll_short)
        out += unrolled(stmt, stmt.limit) if isinstance(stmt, For) and wanted(stmt) else [stmt]
    return tuple(out)
