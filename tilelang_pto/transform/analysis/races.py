"""Keeps in order the iterations of a parallel loop that data may bring to one element.

Before:  for i in parallel(n): bins[k[i]] += 1
After:   for i in serial(n): bins[k[i]] += 1

That is no race while the indices differ, so it cannot be refused. In order it is right either way.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from tilelang_pto.arith.formulas import equal
from tilelang_pto.arith.solver import satisfiable
from tilelang_pto.ir import build
from tilelang_pto.ir.expr import Expr, Var
from tilelang_pto.ir.stmt import Block, For, If, Loop, Read, Stmt, Store, rewrite, walk
from tilelang_pto.transform.analysis.dependence import Access, accesses, is_independent, iterations_meet, varying_data
from tilelang_pto.transform.analysis.points import Domain
from tilelang_pto.transform.analysis.presburger import Iteration

_AGAIN = Var("again", "bool")
"""Stands for the test of a `while` loop."""


class _Site(NamedTuple):
    """An access, and the conditions under which it runs."""

    use: Access
    conditions: tuple[Expr, ...]

    @property
    def free(self) -> frozenset[Var]:
        return self.use.ref.index.free.union(*(condition.free for condition in self.conditions))


def _sites(block: Block, conditions: tuple[Expr, ...]) -> Iterator[_Site]:
    for stmt in block:
        if isinstance(stmt, (Read, Store)):
            yield _Site(accesses(stmt)[stmt.ref.buffer][0], conditions)
        elif isinstance(stmt, If):
            yield from _sites(stmt.then, (*conditions, stmt.condition))
            yield from _sites(stmt.otherwise, (*conditions, build.not_(stmt.condition)))
        elif isinstance(stmt, Loop):
            runs = build.lt(stmt.var, stmt.extent) if isinstance(stmt, For) else _AGAIN
            yield from _sites(stmt.body, (*conditions, runs))


def _may_repeat(loop: For, site: _Site, counters: set[Var]) -> bool:
    """Whether two iterations may store to one element: by intervals, then by listing them or by isl."""
    index, store = site.use.ref.index, [site.use._replace(reduction=None)]
    if not iterations_meet(loop, store, store):
        return False
    inner = {stmt.var for stmt in walk([loop]) if isinstance(stmt, For)}
    counted = [condition for condition in site.conditions if condition.free <= counters]
    domain = Domain(list(index.free.union([loop.var], *(condition.free for condition in counted))), counted)
    if index.free <= counters and domain.is_small and (found := domain.points(index)):
        place = [found[0], *(values for var, values in found[1].items() if var not in inner)]
        if np.unique([*place, found[1][loop.var]], axis=1).shape[1] == np.unique(place, axis=1).shape[1]:
            return False
    first, second = Iteration(), Iteration()
    moving = inner | varying_data(loop)
    meet = equal(first.term(index), second.term(index)) & ~equal(first.term(loop.var), second.term(loop.var))
    for var in site.free - moving:
        meet &= equal(first.term(var), second.term(var))
    return satisfiable(meet & first.holds(site.conditions) & second.holds(site.conditions))


def _may_race(loop: For, counters: set[Var]) -> bool:
    """Whether an iteration may read what another writes, in a way that only running the kernel could show."""
    shared, data = accesses(loop), varying_data(loop)
    sites = [site for site in _sites((loop,), ()) if site.use.ref.buffer in shared]
    for position, store in enumerate(sites):
        if not store.use.writes:
            continue
        readers = [
            (at, site.use)
            for at, site in enumerate(sites)
            if site.use.ref.buffer is store.use.ref.buffer and (site.use.reduction or not site.use.writes)
        ]
        indirect = [use for _, use in readers if not data.isdisjoint(use.ref.index.free | store.use.ref.index.free)]
        if indirect and iterations_meet(loop, [store.use], indirect):
            return True
        # Where constants decide, stores that meet were refused unless they agree. A later read then gets that value.
        exposed = [use for at, use in readers if at < position or not store.free <= counters]
        if exposed and iterations_meet(loop, [store.use], exposed) and _may_repeat(loop, store, counters):
            return True
    return False


def order_likely_races(block: Block) -> Block:
    counters = {stmt.var for stmt in walk(block) if isinstance(stmt, For)}

    def order(stmt: Stmt) -> Iterable[Stmt]:
        if not isinstance(stmt, For) or stmt.kind != "parallel" or stmt.limit < 2 or stmt.independent:
            return [stmt]
        meets = not is_independent(stmt) if stmt.atomic else _may_race(stmt, counters)
        return [stmt.but(kind="serial", ordered=True) if meets else stmt]

    def without_reach(stmt: Stmt) -> Iterable[Stmt]:
        return [stmt.but(ref=stmt.ref.but(reach=None)) if isinstance(stmt, (Read, Store)) and stmt.ref.reach else stmt]

    return rewrite(rewrite(block, order), without_reach)
