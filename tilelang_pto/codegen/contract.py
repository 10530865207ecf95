"""Joins operations that one instruction does: `a * b + c`, and `exp(a - b)`."""

from __future__ import annotations

from collections import Counter

from tilelang_pto.ir import build
from tilelang_pto.ir.expr import Expr, postorder, stamp
from tilelang_pto.ir.stmt import Block, rewrite, walk
from tilelang_pto.ir.types import LANES


def contract(block: Block, fuse_multiply_add: bool) -> Block:
    """Only an operand with no other user is joined, and only in full vectors of `f32`."""
    roots = [expr for stmt in walk(block) for expr in stmt.exprs]
    nodes = postorder(roots)
    users = Counter([*roots, *(arg for node in nodes for arg in node.args)])
    done: dict[Expr, Expr] = {}

    def absorbed(node: Expr, op: str) -> bool:
        return node.op == op and users[node] == 1 and node.lanes >= LANES

    def joined(node: Expr) -> Expr | None:
        if node.op == "exp" and absorbed(node.args[0], "sub"):
            return build.op("expdif", *(done[arg] for arg in node.args[0].args))
        if node.op not in ("add", "sub") or not fuse_multiply_add:
            return None
        for addend, product in (node.args, node.args[::-1]) if node.op == "add" else (node.args,):
            # The instruction overwrites the addend, so a uniform one would cost a copy each time.
            if absorbed(product, "mul") and addend.lanes >= LANES:
                x, y = (done[arg] for arg in product.args)
                if node.op == "add" or y.is_const:
                    return build.op("fma", x, y if node.op == "add" else build.op("neg", y), done[addend])
        return None

    for node in nodes:
        new = joined(node) if node.dtype == "f32" else None
        done[node] = (
            build.rebuild(node, tuple(done[arg] for arg in node.args)) if new is None else stamp(new, node.span)
        )
    return rewrite(block, lambda stmt: [stmt.map(lambda expr: done[expr])])
