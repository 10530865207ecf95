"""Computes a value that a run of iterations shares once for the run, before it is broadcast to them.

Before:  for i, j: y[i, j] = x[i, j] * decode(s[i, j // 32])
After:   for i, g: t[i, g] = decode(s[i, g])
         for i, j: y[i, j] = x[i, j] * t[i, j // 32]
"""

from __future__ import annotations

import math

from tilelang_pto.ir import build
from tilelang_pto.ir.expr import Expr, Var, postorder
from tilelang_pto.ir.stmt import (
    Block,
    Buffer,
    Declare,
    For,
    Read,
    Ref,
    Stmt,
    Store,
    clone,
    expected_trips,
    loop_var,
    read,
)
from tilelang_pto.isa import types
from tilelang_pto.transform.analysis import cost
from tilelang_pto.transform.analysis.dependence import accesses

_SHORTEST_RUN = 8
_WORTH_A_BARRIER = 2 * cost.BARRIER
"""The cycles that a table must save."""


def _nest(stmt: Stmt) -> list[For]:
    """The parallel loops of a perfect nest, the innermost of fixed size and with straight-line code."""
    if not isinstance(stmt, For) or stmt.kind != "parallel":
        return []
    if not any(inner.blocks for inner in stmt.body):
        return [stmt] if stmt.trips else []
    inside = _nest(stmt.body[0]) if len(stmt.body) == 1 else []
    return [stmt, *inside] if inside else []


def _shared_values(loop: For, run: int, written: set[Buffer]) -> tuple[list[Read], list[Expr]]:
    """The reads that depend on `loop` only through the number of the run, and the last values made from those alone."""
    number = build.floordiv(loop.var, run)
    varying: set[Expr] = {loop.var}
    shared: set[Expr] = {number}
    seen: set[Expr] = set()
    reads, last = [], dict[Expr, None]()
    for stmt in loop.body:
        for node in postorder(stmt.exprs, seen):
            seen.add(node)
            if node is not number and not varying.isdisjoint(node.args):
                varying.add(node)
                last.update(dict.fromkeys(arg for arg in node.args if arg in shared))
            elif not shared.isdisjoint(node.args):
                shared.add(node)
        if isinstance(stmt, Store) and stmt.value in shared:
            last[stmt.value] = None
        if isinstance(stmt, Read):
            if stmt.ref.buffer in written or stmt.ref.buffer.is_register or not varying.isdisjoint(stmt.exprs):
                varying.add(stmt.var)
            else:
                reads.append(stmt)
                shared.update([] if shared.isdisjoint(stmt.exprs) else [stmt.var])
    loaded = {stmt.var for stmt in reads}
    return reads, [node for node in last if node.args and node.dtype != "bool" and not node.free.isdisjoint(loaded)]


def _tabulated(nest: list[For], run: int, room: int) -> Block | None:
    *outer, loop = nest
    written = {buffer for buffer, uses in accesses(nest[0]).items() if any(use.writes for use in uses)}
    reads, values = _shared_values(loop, run, written | {s.buffer for s in loop.body if isinstance(s, Declare)})
    vectors = math.prod(map(expected_trips, nest)) / types.LANES
    values = [
        value
        for value in values
        if not types.is_narrow(value.dtype)
        and vectors * (sum(map(cost.op_cycles, postorder([value]))) - cost.op_cycles(value) / 2) >= _WORTH_A_BARRIER
    ]
    if not values:
        return None
    span, number, runs = loop.span, build.floordiv(loop.var, run), loop.limit // run
    needed = set[Var]().union(*(value.free for value in values))
    for stmt in reversed(reads):
        needed.update(*(expr.free for expr in stmt.exprs if stmt.var in needed))
    for level in (level for level in outer if not level.trips):  # Where it is empty, no address need be valid.
        needed |= {level.var, *level.extent.free}
    axes = [level for level in outer if level.var in needed]
    index, size = number, runs
    for level in reversed(axes):
        index, size = build.add(build.mul(level.var, size), index), size * level.limit
    if 4 * size * len(values) > room:
        return None
    tables = {
        value: Ref(Buffer("per_group", value.dtype, size, "local", span=span), build.canonical(index), value.dtype)
        for value in values
    }
    group = loop_var(f"{loop.var.name} // {run}", runs)
    fill = (*(stmt for stmt in reads if stmt.var in needed), *(Store(span, tables[value], value) for value in values))
    making = loop.but(var=group, extent=build.const(runs), body=clone(fill, {loop.var: build.mul(group, run)}, False))
    for level in reversed(axes):
        making = level.but(body=(making,))
    body: list[Stmt] = []
    looked_up = build.Substitution({value: read(span, tables[value], body) for value in values})
    using = loop.but(body=(*body, *(stmt.map(looked_up) for stmt in loop.body)))
    for level in reversed(outer):
        using = level.but(body=(using,))
    return (*(Declare(span, ref.buffer) for ref in tables.values()), *clone([making], {}), using)


def tabulate(block: Block, spare_bytes: int) -> Block:
    """The tables of one nest take at most a quarter of `spare_bytes`."""
    out: list[Stmt] = []
    for stmt in block:
        nest, done = _nest(stmt), None
        refs = (inner.ref for inner in (nest[-1].body if nest else ()) if isinstance(inner, Read))
        atoms = (atom for ref in refs for atom in ref.form.terms if atom.op == "floordiv")
        runs = {atom.args[1].attr for atom in atoms if atom.args[0] is nest[-1].var and atom.args[1].is_const}
        if len(runs) == 1 and (run := runs.pop()) >= _SHORTEST_RUN and nest[-1].limit % run == 0:
            done = _tabulated(nest, run, spare_bytes // 4)
        out += done or [stmt if nest else stmt.with_blocks(lambda inner: tabulate(inner, spare_bytes))]
    return tuple(out)
