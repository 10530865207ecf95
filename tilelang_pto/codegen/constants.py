"""Keeps vector constants in a constant pool in UB, for code that has too few registers to hold them.

The assembler hoists the broadcast of a constant out of every loop, where it takes a register. It never moves a load.
"""

from __future__ import annotations

import functools

from tilelang_pto.diagnostics import Span
from tilelang_pto.ir import build
from tilelang_pto.ir.expr import Expr, Var, postorder
from tilelang_pto.ir.stmt import Block, Buffer, Declare, Loop, Read, Ref, Stmt, Store
from tilelang_pto.isa import types

POOL_BYTES = 1024
_NEED_A_VECTOR = frozenset({"select", "fma", "sub", "div", "and", "or", "xor", "mulhi"}) | build.COMPARISONS


class _Pool:
    def __init__(self, span: Span) -> None:
        self.buffer = Buffer("constants", "ui32", POOL_BYTES // 4, "local", span=span)
        self.slots: dict[Expr, Ref] = {}

    def _load(self, value: Expr, span: Span, out: list[Stmt]) -> Expr:
        if not value.is_const or value.dtype not in ("f32", "si32", "ui32"):
            return value
        if value not in self.slots and len(self.slots) < self.buffer.size:
            self.slots[value] = Ref(self.buffer, build.const(len(self.slots)), value.dtype)
        if value not in self.slots:
            return value
        var = Var(self.buffer.name, value.dtype, 1)  # One lane: a broadcast load is far cheaper than a scalar one.
        out.append(Read(span, var, self.slots[value]))
        return var

    def block(self, block: Block, in_loop: bool, varying: set[Expr], done: dict[Expr, Expr]) -> Block:
        """`varying` has the values that loops read. Work on anything else is hoisted, and needs its constants once."""
        out: list[Stmt] = []
        done = dict(done)
        for stmt in block:
            for node in postorder(stmt.exprs, done):
                args = [done[arg] for arg in node.args]
                if node.op in _NEED_A_VECTOR and node.lanes >= types.LANES and not node.free.isdisjoint(varying):
                    args = [self._load(arg, stmt.span, out) for arg in args]
                done[node] = build.rebuild(node, tuple(args))
            if in_loop and isinstance(stmt, Read):
                varying.add(stmt.var)
            nested = functools.partial(
                self.block, in_loop=in_loop or isinstance(stmt, Loop), varying=varying, done=done
            )
            out.append(stmt.map(done.__getitem__).with_blocks(nested))
        return tuple(out)


def pool_constants(block: Block, span: Span) -> Block:
    pool = _Pool(span)
    body = pool.block(block, False, set(), {})
    if not pool.slots:
        return block
    return (Declare(span, pool.buffer), *(Store(span, ref, value) for value, ref in pool.slots.items()), *body)
