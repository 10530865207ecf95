"""Finds the largest magnitude of bfloat16 values on their bits, which need no widening and fill twice the lanes.

Before:  for j: top = max(top, abs(f32(x[j])))
After:   for j: bits = max(bits, x[j] & 0x7FFF);   top = max(top, f32(bits))

Without their sign, the bits of floats are in the order of their values, subnormals and infinity included. Those of a
NaN are above all others, so it propagates as it does in `max`.
"""

from __future__ import annotations

from collections.abc import Iterable

from tilelang_pto.ir import build
from tilelang_pto.ir.expr import Expr, stamp
from tilelang_pto.ir.stmt import Block, Buffer, For, Read, Ref, Stmt, Store, declare, read, rewrite, walk
from tilelang_pto.transform.analysis.dependence import accesses


def _half_under(value: Expr) -> Expr | None:
    """The `bf16` whose magnitude `value` is."""
    steps = []
    while value.op == "abs" or (value.op, value.dtype) == ("cast", "f32"):
        steps.append(value.op)
        value = value.args[0]
    return value if "abs" in steps and value.dtype == "bf16" else None


def _narrowed(loop: For, top: Buffer, before: list[Stmt], after: list[Stmt]) -> For:
    updates = [stmt for stmt in loop.flat if isinstance(stmt, Store) and stmt.ref.buffer is top]
    halves = {update: half for update in updates if (half := _half_under(update.value))}
    # An update must be certain, since no bits stand for the maximum of nothing.
    if len(halves) < len(updates) or not any(update in loop.body for update in updates):
        return loop
    span = updates[0].span
    cell = declare(span, top.but(dtype="ui16"), before, build.const(0, "ui16"))
    # A shift widens it: the assembler cannot convert the few floats that a reduction leaves.
    largest = build.bitcast(build.shl(build.cast(read(span, cell, after), "ui32"), 16), "f32")
    after.append(Store(span, Ref.of(top), stamp(largest, span), "max"))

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


def widen_at_readers(block: Block) -> Block:
    """Leave the shift that widens a maximum to the one load of its fragment, which has more of them to a register."""
    sites: dict[Buffer, list[Read | Store]] = {}
    for stmt in walk(block):
        if isinstance(stmt, (Read, Store)) and stmt.ref.buffer.space == "local":
            sites.setdefault(stmt.ref.buffer, []).append(stmt)
    changes: dict[Stmt, list[Stmt]] = {}
    for store, load in (pair for pair in sites.values() if len(pair) == 2):
        if not isinstance(store, Store) or not isinstance(load, Read) or store.reduction or load.ref.dtype != "f32":
            continue
        shifted = store.value.args[0] if (store.value.op, store.value.dtype) == ("bitcast", "f32") else store.value
        spread = any(atom.op == "floordiv" for atom in load.ref.form.terms)
        if (shifted.op, shifted.dtype, store.ref.dtype) == ("shl", "ui32", "f32") and not spread:
            if shifted.args[1].equals(16):
                changes[store] = [store.but(ref=store.ref.but(dtype="ui32"), value=shifted.args[0])]
                changes[load] = steps = list[Stmt]()
                word = read(load.span, load.ref.but(dtype="ui32"), steps)
                value = stamp(build.bitcast(build.shl(word, 16), "f32"), store.span)
                steps.append(load.but(ref=declare(load.span, Buffer(load.var.name, "f32"), steps, value)))
    return rewrite(block, lambda stmt: changes.get(stmt, [stmt])) if changes else block
