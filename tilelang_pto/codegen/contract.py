"""Joins operations that one instruction does: `a * b + c`, `exp(a - b)`, and two permutations in a row."""

from __future__ import annotations

import functools
from collections import Counter

from tilelang_pto.codegen.maths import exp_of_minus
from tilelang_pto.ir import build
from tilelang_pto.ir.expr import Expr, postorder, stamp
from tilelang_pto.ir.stmt import Block, For, Loop, Read, Stmt, Store, rewrite, walk
from tilelang_pto.isa.types import LANES

_COMBINING = ("add", "min", "max")
_DEEPEST = 16


def _is_fixed(index: Expr) -> bool:
    """Whether it is arithmetic on the number of the lane alone."""
    steps = ("const", "add", "sub", "mul", "floordiv", "floormod")
    return all(node.op in steps or node is build.lane(LANES) for node in postorder([index]))


def contract(block: Block, fuse_multiply_add: bool) -> Block:
    """Only an operand with no other user is joined, and only in full vectors of `f32`."""
    roots = [expr for stmt in walk(block) for expr in stmt.exprs]
    nodes = postorder(roots)
    users = Counter([*roots, *(arg for node in nodes for arg in node.args)])
    depths = Counter(
        s.var for loop in walk(block) if isinstance(loop, Loop) for s in walk([loop]) if isinstance(s, (Read, For))
    )
    done: dict[Expr, Expr] = {}

    def depth(node: Expr) -> int:
        """The number of loops that it is computed in."""
        return max((depths[var] for var in node.free), default=0)

    def combines(node: Expr) -> bool:
        return node.op in _COMBINING and users[node] == 1

    def absorbed(node: Expr, op: str) -> bool:
        return node.op == op and users[node] == 1 and node.lanes >= LANES

    def moved(node: Expr, index: Expr) -> Expr | None:
        """`permute(node, index)`, if the permutations that `node` is computed from can do that as well."""
        if node.lanes <= 1:
            return done[node]
        if users[node] > 1 or node.lanes != LANES:
            return None
        if node.op == "permute" and _is_fixed(node.args[1]):
            return build.permute(done[node.args[0]], build.canonical(build.at_lanes(node.args[1], LANES, index)))
        args = [moved(arg, index) for arg in node.args] if node.op in _COMBINING else [None]
        return build.rebuild(node, tuple(arg for arg in args if arg)) if all(args) else None

    def joined(node: Expr) -> Expr | None:
        if node.op == "permute" and _is_fixed(node.args[1]) and len(postorder(node.args, enter=combines)) < _DEEPEST:
            return moved(*node.args)
        if node.op == "exp" and absorbed(node.args[0], "sub"):
            return build.op("expdif", *(done[arg] for arg in node.args[0].args))
        if node.op == "exp" and absorbed(node.args[0], "neg"):
            return exp_of_minus(done[node.args[0].args[0]])
        if node.op not in ("add", "sub") or not fuse_multiply_add:
            return None
        for addend, product in (node.args, node.args[::-1]) if node.op == "add" else (node.args,):
            # The instruction overwrites the addend, so a uniform one would cost a copy each time.
            if absorbed(product, "mul") and addend.lanes >= LANES:
                x, y = (done[arg] for arg in product.args)
                if node.op == "add":
                    return build.op("fma", x, y, done[addend])
                x, y = (y, x) if depth(x) < depth(y) else (x, y)
                if y.is_const or (y.lanes > 1 and depth(y) < depth(x)):  # The negation is outside the loop.
                    return build.op("fma", x, build.op("neg", y), done[addend])
        return None

    for node in nodes:
        new = joined(node) if node.dtype == "f32" else None
        done[node] = (
            build.rebuild(node, tuple(done[arg] for arg in node.args)) if new is None else stamp(new, node.span)
        )
    return _zero_by_mask(rewrite(block, lambda stmt: [stmt.map(lambda expr: done[expr])]))


def _used_beyond(tail: Expr, stmts: list[Stmt], nodes: list[Expr]) -> set[Expr]:
    """The nodes whose lanes outside the mask `tail` can matter."""
    confined = {stmt for stmt in stmts if isinstance(stmt, Store) and stmt.ref.active is tail}
    used = {expr for stmt in stmts for expr in stmt.exprs[stmt in confined :]}
    for node in reversed(nodes):
        if node in used or node.op in build.CROSS_LANE:
            used.update(node.args[::2] if node.op == "select" and node.args[0] is tail else node.args)
    return used


def _zero_by_mask(block: Block) -> Block:
    """Let `vexpdif` zero a row's tail itself, where a sum needs that and nothing else looks at those lanes."""
    stmts = list(walk(block))
    nodes = postorder(expr for stmt in stmts for expr in stmt.exprs)
    used_beyond = functools.cache(lambda tail: _used_beyond(tail, stmts, nodes))
    masked: dict[Expr, Expr] = {}
    for node in (term for total in nodes if total.op == "add" for term in total.args if term.op == "select"):
        tail, value, zero = node.args
        padded = tail.op == "first" and not tail.free and zero is build.identity("add", node.dtype)
        if padded and value.op == "expdif" and value not in used_beyond(tail):
            masked[node] = masked[value] = stamp(build.make("expdif", (*value.args, tail), "f32"), value.span)
    if not masked:
        return block
    done: dict[Expr, Expr] = {}
    for node in nodes:
        args = tuple(done.get(arg, arg) for arg in masked.get(node, node).args)
        done[node] = build.rebuild(masked.get(node, node), args)
    return rewrite(block, lambda stmt: [stmt.map(lambda expr: done[expr])])
