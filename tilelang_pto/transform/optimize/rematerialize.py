"""Computes a fragment's elements again from their source, when that is cheaper than keeping them.

Before:  for j: wide[j] = f32(x[j])  ...  for j: y[j] = wide[j] * s
After:   for j: wide[j] = f32(x[j])  ...  for j: y[j] = f32(x[j]) * s
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import NamedTuple

from tilelang_pto.ir import build
from tilelang_pto.ir.expr import Expr, Var, postorder
from tilelang_pto.ir.stmt import Block, Buffer, Declare, For, Loop, Read, Stmt, Store, clone, declare, rewrite, walk
from tilelang_pto.transform.analysis.cost import op_cycles
from tilelang_pto.transform.analysis.coverage import coverage
from tilelang_pto.transform.analysis.dependence import accesses, is_independent
from tilelang_pto.transform.optimize.forward import forward

_MAX_CYCLES = 2.5
"""About what a store and a load of one vector cost."""


class _Recipe(NamedTuple):
    """How `writer` computes the element that its `store` writes: `reads`, under loops with variables `axes`."""

    writer: Stmt
    store: Store
    reads: tuple[Read, ...]
    axes: list[tuple[Var, int]]
    work: float
    """The cycles of its arithmetic."""

    @property
    def sources(self) -> set[Buffer]:
        return {self.store.ref.buffer, *(read.ref.buffer for read in self.reads)}


def _writes(stmt: Stmt, buffers: Collection[Buffer]) -> bool:
    return any(use.writes for buffer, uses in accesses(stmt).items() if buffer in buffers for use in uses)


def _recipe(writer: Stmt, buffer: Buffer) -> _Recipe | None:
    stores = [stmt for stmt in walk([writer]) if isinstance(stmt, Store) and stmt.ref.buffer is buffer]
    if len(stores) != 1 or stores[0].reduction or stores[0].ref.dtype != buffer.dtype:
        return None
    store = stores[0]
    loops = [stmt for stmt in walk([writer]) if store in stmt.flat]
    axes = [(loop.var, store.ref.form.terms.get(loop.var, 0)) for loop in loops if isinstance(loop, For)]
    axes.sort(key=lambda axis: axis[1])
    reach = 0
    for var, step in axes:
        if step <= reach:
            return None
        reach += step * var.hi
    needed, reads = set(store.value.free), []
    for stmt in reversed(writer.flat):
        if isinstance(stmt, Read) and stmt.var in needed:
            reads.append(stmt)
            needed.update(*(expr.free for expr in stmt.exprs))
    work = sum(map(op_cycles, postorder([store.value])))
    if len(axes) != len(loops) or len(store.ref.form.terms) != len(axes) or work + 0.5 * len(reads) > _MAX_CYCLES:
        return None
    sources = {read.ref.buffer for read in reads}
    if _writes(writer, sources) or not sources <= accesses(writer).keys():
        return None
    return _Recipe(writer, store, tuple(reversed(reads)), axes, work)


def _recomputed(site: Read, recipe: _Recipe) -> Block:
    rest = site.ref.form - recipe.store.ref.form.const
    bindings: dict[Var, Expr] = {}
    for var, step in reversed(recipe.axes):
        whole, part = rest.divide(step)  # A valid address has not wrapped, so multiples of the step divide out.
        others = build.from_linear(part)
        bindings[var] = build.add(build.from_linear(whole), build.floordiv(others, step))
        rest = build.address_form(build.floormod(others, step))
    steps: list[Stmt] = list(recipe.reads)
    cell = declare(site.span, Buffer(site.var.name, site.var.dtype), steps, recipe.store.value)
    *copied, result = clone([*steps, Read(site.span, site.var.fresh(), cell)], bindings)
    guarded = (
        s.but(ref=s.ref.but(mask=build.and_(s.ref.mask, site.ref.mask))) if isinstance(s, Read) else s for s in copied
    )
    return (*guarded, result.but(var=site.var))


def _in_place_is_safe(user: Stmt, recipe: _Recipe) -> bool:
    """Whether a statement that changes the recipe's buffers reads each element before it does."""
    order = [stmt for stmt in user.flat if not stmt.blocks]
    changed = next(at for at, stmt in enumerate(order) if _writes(stmt, recipe.sources))
    late = any(isinstance(stmt, Read) and stmt.ref.buffer in recipe.sources for stmt in order[changed:])
    loops = (stmt for stmt in walk([user]) if isinstance(stmt, Loop))
    return not late and all(isinstance(loop, For) and is_independent(loop) for loop in loops)


def _repeats_work(user: Stmt, recipe: _Recipe) -> bool:
    """Whether `user` broadcasts each element to a run of iterations, each of which would then compute it."""
    atoms = (atom for use in accesses(user)[recipe.store.ref.buffer] for atom in use.ref.form.terms)
    return recipe.work > 0 and any(atom.op == "floordiv" and atom.args[0].hi >= 4 * (atom.hi + 1) for atom in atoms)


def _applied(user: Stmt, recipe: _Recipe) -> Stmt:
    buffer = recipe.store.ref.buffer

    def change(stmt: Stmt) -> Iterable[Stmt]:
        ours = isinstance(stmt, Read) and stmt.ref.buffer is buffer and stmt.ref.dtype == buffer.dtype
        return _recomputed(stmt, recipe) if ours and isinstance(stmt, Read) else [stmt]

    if not user.blocks or _repeats_work(user, recipe) or coverage((recipe.writer, user), buffer).reads_old_contents:
        return user
    changed: Stmt = user.with_blocks(lambda inner: rewrite(inner, change))
    safe = not _writes(user, recipe.sources) or (_in_place_is_safe(user, recipe) and _in_place_is_safe(changed, recipe))
    return changed if safe else user


def rematerialize(block: Block, wanted: Collection[str]) -> Block:
    """Recompute the fragments named in `wanted` where a cheap recipe holds."""
    stmts = list(block)
    for buffer in [stmt.buffer for stmt in block if isinstance(stmt, Declare) and stmt.buffer.name in wanted]:
        recipe = None
        for position, stmt in enumerate(stmts):
            if recipe is not None and buffer in accesses(stmt):
                stmts[position] = stmt = _applied(stmt, recipe).with_blocks(forward)
            if _writes(stmt, [buffer]):
                recipe = _recipe(stmt, buffer) if stmt.blocks and not buffer.is_register else None
            elif recipe is not None and _writes(stmt, recipe.sources):
                recipe = None
    return tuple(stmt.with_blocks(lambda inner: rematerialize(inner, wanted)) for stmt in stmts)
