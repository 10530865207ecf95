"""Joins parallel loops that share data, so that the data can stay in registers.

Before:  for i: t[i] = f(x[i])
         for i: y[i] = g(t[i])
After:   for i: t[i] = f(x[i]); y[i] = g(t[i])
"""

from __future__ import annotations

from collections.abc import Container, Iterable

from tilelang_pto.ir import build
from tilelang_pto.ir.expr import Expr
from tilelang_pto.ir.stmt import Block, Buffer, For, If, Stmt, clone, loop_var, rewrite, walk
from tilelang_pto.transform.analysis.dependence import accesses, block_accesses, conflict, defined, must_follow

_LOOK_BACK = 24
_MAX_BODY = 400
_SMALLEST_GROUP = 8


def _unbranched(block: Block) -> Iterable[Stmt]:
    for stmt in block:
        yield from _unbranched(stmt.then + stmt.otherwise) if isinstance(stmt, If) else [stmt]


def _shape(loop: For) -> tuple[Expr, ...]:
    inner = {_shape(stmt) for stmt in _unbranched(loop.body) if isinstance(stmt, For) and stmt.kind == "parallel"}
    return (loop.extent, *(inner.pop() if len(inner) == 1 else [build.ZERO] * len(inner)))


def _joined(first: For, between: list[Stmt], second: For) -> tuple[list[Stmt], For, list[Stmt]] | None:
    """The fused loop, with the statements between the two split into those before it and those after it."""
    before: list[Stmt] = []
    after: list[Stmt] = []
    for stmt in between:
        stuck = any(must_follow(stmt, earlier) for earlier in (first, *after))
        if stuck and must_follow(second, stmt):
            return None
        (after if stuck else before).append(stmt)
    if second.limit < first.limit:
        first = first.but(var=second.var, body=clone(first.body, {first.var: second.var}, rename=False))
    body = clone(second.body, {second.var: first.var}, rename=False)
    if conflict(accesses(first), block_accesses(body), defined(first.body + body), first.var):
        return None
    return before, first.but(body=first.body + body), after


def fuse(block: Block, whole_nests_only: bool = False) -> Block:
    """With `whole_nests_only`, loops fuse only where the loops inside them match too."""

    def partners(first: Stmt, second: For) -> bool:
        return (
            isinstance(first, For)
            and first.kind == "parallel"
            and first.extent is second.extent
            and len(first.flat) < _MAX_BODY
            and not accesses(first).keys().isdisjoint(accesses(second))
            and (not whole_nests_only or _shape(first) == _shape(second))
        )

    out: list[Stmt] = []
    for stmt in block:
        after: list[Stmt] = []
        position = len(out)
        while isinstance(stmt, For) and stmt.kind == "parallel" and position > max(0, len(out) - _LOOK_BACK):
            position -= 1
            first = out[position]
            joined = (
                _joined(first, out[position + 1 :], stmt) if isinstance(first, For) and partners(first, stmt) else None
            )
            if joined:
                out[position:], stmt, after = joined[0], joined[1], joined[2] + after
                position = len(out)
        out += [stmt, *after]
    return tuple(stmt.with_blocks(lambda inner: fuse(inner, whole_nests_only)) for stmt in out)


def _split_groups(block: Block, computed: Container[Buffer] = ()) -> Block:
    """Make `for j: ... t[j // 32]` a nest over groups if `t` is `computed`, so that it can fuse with what does that.

    An outer loop is always split, since a division in the addresses of its inner loops would cost scalar work there.
    """

    def change(stmt: Stmt) -> Iterable[Stmt]:
        if not isinstance(stmt, For) or stmt.kind != "parallel" or not stmt.trips:
            return [stmt]
        atoms = (
            atom
            for buffer, uses in accesses(stmt).items()
            if buffer in computed or any(isinstance(inner, For) for inner in stmt.body)
            for use in uses
            if not use.writes
            for atom in use.ref.form.terms
        )
        sizes = {atom.args[1].attr for atom in atoms if atom.op == "floordiv" and atom.args[0] is stmt.var}
        size = sizes.pop() if len(sizes) == 1 else None
        if size is None or size < _SMALLEST_GROUP or stmt.trips % size:
            return [stmt]
        group, member = (
            loop_var(f"{stmt.var.name} // {size}", stmt.trips // size),
            loop_var(f"{stmt.var.name} % {size}", size),
        )
        body = clone(stmt.body, {stmt.var: build.add(build.mul(group, size), member)}, rename=False)
        inner = stmt.but(var=member, extent=build.const(size), body=body)
        return [stmt.but(var=group, extent=build.const(stmt.trips // size), body=(inner,))]

    return rewrite(block, change)


def fuse_eagerly(block: Block) -> Block:
    leaves = (uses for stmt in walk(block) if not stmt.blocks for uses in accesses(stmt).values())
    return fuse(_split_groups(block, {use.ref.buffer for uses in leaves for use in uses if use.writes}))


def fuse_whole_nests(block: Block) -> Block:
    return fuse(_split_groups(block), whole_nests_only=True)
