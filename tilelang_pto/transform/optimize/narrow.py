"""Finds the largest magnitude of 16-bit floats on their bits, which need no widening and fill twice the lanes.

Before:  for j: top = max(top, abs(f32(x[j])))
After:   for j: bits = max(bits, x[j] & 0x7FFF);   top = max(top, f32(bits))

Without their sign, the bits of floats are in the order of their values, subnormals and infinity included. Those of a
NaN are above all others, so it propagates as it does in `max`.
"""

from __future__ import annotations

from collections.abc import Iterable

from tilelang_pto.ir import build
from tilelang_pto.ir.expr import Expr, stamp
from tilelang_pto.ir.stmt import Block, Buffer, For, Ref, Stmt, Store, declare, read, rewrite
from tilelang_pto.transform.analysis.dependence import accesses


def _half_under(value: Expr) -> Expr | None:
    """The 16-bit float whose magnitude `value` is."""
    steps = []
    while value.dtype in ("f32", "f16", "bf16") and value.op in ("abs", "cast"):
        if value.op == "cast" and value.dtype != "f32":
            break
        steps.append(value.op)
        value = value.args[0]
    return value if "abs" in steps and value.dtype in ("f16", "bf16") else None


def _widened(bits: Expr, dtype: str) -> Expr:
    """A magnitude as `f32`, by shifts: the assembler cannot convert the few lanes that a reduction leaves."""
    word = build.cast(bits, "ui32")
    if dtype == "bf16":
        return build.bitcast(build.shl(word, 16), "f32")
    moved = build.shl(word, 13)
    finite = build.mul(build.bitcast(moved, "f32"), 2.0**112)
    return build.select(build.lt(word, 0x7C00), finite, build.bitcast(build.or_(moved, 0x7F800000), "f32"))


def _narrowed(loop: For, top: Buffer, before: list[Stmt], after: list[Stmt]) -> For:
    updates = [stmt for stmt in loop.flat if isinstance(stmt, Store) and stmt.ref.buffer is top]
    halves = {update: half for update in updates if (half := _half_under(update.value))}
    dtypes = {half.dtype for half in halves.values()}
    # An update must be certain, since no bits stand for the maximum of nothing.
    if len(halves) < len(updates) or len(dtypes) != 1 or not any(update in loop.body for update in updates):
        return loop
    span = updates[0].span
    cell = declare(span, top.but(dtype="ui16"), before, build.const(0, "ui16"))
    after.append(Store(span, Ref.of(top), stamp(_widened(read(span, cell, after), dtypes.pop()), span), "max"))

    def change(stmt: Stmt) -> Iterable[Stmt]:
        if not isinstance(stmt, Store) or stmt not in halves:
            return [stmt]
        bits = build.and_(build.bitcast(halves[stmt], "ui16"), 0x7FFF)
        return [Store(stmt.span, cell, stamp(bits, stmt.span), "max")]

    narrowed: For = loop.but(body=rewrite(loop.body, change))
    return narrowed


def narrow_maxima(block: Block) -> Block:
    def change(stmt: Stmt) -> Iterable[Stmt]:
        if not isinstance(stmt, For) or stmt.kind != "parallel" or stmt.extent.lo <= 0:
            return [stmt]
        before: list[Stmt] = []
        after: list[Stmt] = []
        for top, uses in accesses(stmt).items():
            if top.is_register and top.dtype == "f32" and all(use.reduction == "max" for use in uses):
                stmt = _narrowed(stmt, top, before, after)
        return [*before, stmt, *after]

    return rewrite(block, change)
