"""Keeps in order the iterations of a parallel loop that data may bring to one element."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from tilelang_pto.ir.expr import Var
from tilelang_pto.ir.stmt import Block, For, If, Stmt, Store, rewrite, walk
from tilelang_pto.transform.analysis.dependence import accesses, defined


def _conditional_stores(block: Block, counters: set[Var], decided: bool = True) -> Iterator[Store]:
    """The stores that run or not by more than the values of loop variables."""
    for stmt in block:
        if isinstance(stmt, Store) and not decided:
            yield stmt
        known = isinstance(stmt, (For, If)) and stmt.exprs[0].free <= counters
        for inner in stmt.blocks:
            yield from _conditional_stores(inner, counters, decided and known)


def order_likely_races(block: Block) -> Block:
    """Make serial each parallel loop whose iterations read one place and, if their data says so, write it.

    Before:  for i in parallel(n): if x[i] > 0: count = count + 1
    After:   for i in serial(n): if x[i] > 0: count = count + 1

    That is no race if one iteration at most takes the branch, so it cannot be refused. In order it is right either way.
    """

    def change(loop: Stmt) -> Iterable[Stmt]:
        if not isinstance(loop, For) or loop.kind != "parallel" or loop.limit < 2:
            return [loop]
        counters = {stmt.var for stmt in walk([loop]) if isinstance(stmt, For)}
        moving = defined(loop.body) - counters | {loop.var}
        for store in _conditional_stores(loop.body, counters):
            uses = () if store.reduction or store.ref.index.free & moving else accesses(loop).get(store.ref.buffer, ())
            if any(not use.writes and use.ref.index is store.ref.index for use in uses):
                return [loop.but(kind="serial")]
        return [loop]

    return rewrite(block, change)
