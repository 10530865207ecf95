"""Finds the serial loops whose iterations are independent or form a reduction, so that they can take the lanes.

Before:  for t in serial(16): m = max(m, x[t])
After:   for t in parallel(16): m max= x[t]
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from tilelang_pto.ir import build
from tilelang_pto.ir.expr import Expr, Var
from tilelang_pto.ir.stmt import Block, Buffer, For, Read, Stmt, Store, While, rewrite
from tilelang_pto.isa import types
from tilelang_pto.transform.analysis.dependence import accesses, is_independent

_ASSOCIATIVE = ("add", "max", "min", "and", "or", "xor")


def _contribution(value: Expr, old: Var) -> tuple[str, Expr] | None:
    """`value` as `reduction(old, contribution)`."""
    reduction = "add" if value.op == "sub" else value.op
    parts = []
    while value is not old:
        inner = [arg for arg in value.args if old in arg.free]
        subtracts = value.op == "sub" and reduction == "add" and inner == [value.args[0]]
        if reduction not in _ASSOCIATIVE or len(inner) != 1 or not (value.op == reduction or subtracts):
            return None
        other = value.args[inner[0] is value.args[0]]
        parts.append(build.op("neg", other) if subtracts else other)
        value = inner[0]
    if not parts:
        return None
    total = parts.pop()
    for part in reversed(parts):
        total = build.op(reduction, total, part)
    return reduction, total


def _as_updates(loop: For, register: Buffer, reassociate: bool) -> For:
    """`loop` with each read and store of `register` made one update, if all of them pair up that way."""
    uses = Counter(var for stmt in loop.flat for var in frozenset().union(*(expr.free for expr in stmt.exprs)))
    updates: dict[Var, Store] = {}

    def pair_up(block: Block) -> bool:
        old: Var | None = None
        for stmt in block:
            if register not in accesses(stmt):
                continue
            if isinstance(stmt, Read) and old is None and uses[stmt.var] == 1:
                old = stmt.var
            elif isinstance(stmt, Store) and old is not None and not stmt.reduction:
                found = _contribution(stmt.value, old)
                if found is None or (found[0] == "add" and types.is_float(register.dtype) and not reassociate):
                    return False
                updates[old], old = Store(stmt.span, stmt.ref, found[1], found[0]), None
            elif old is not None or isinstance(stmt, (Read, While)) or (isinstance(stmt, Store) and not stmt.reduction):
                return False
            elif not all(map(pair_up, stmt.blocks)):
                return False
        return old is None

    def change(stmt: Stmt) -> Iterable[Stmt]:
        if not isinstance(stmt, (Read, Store)) or stmt.ref.buffer is not register:
            return [stmt]
        if isinstance(stmt, Read):
            return []
        return [next((updates[var] for var in stmt.value.free if var in updates), stmt)]

    if register.dtype == "bool" or not pair_up(loop.body) or len({s.reduction for s in updates.values()}) != 1:
        return loop
    return loop.but(body=rewrite(loop.body, change))


def parallelize(block: Block, reassociate: bool) -> Block:
    def change(stmt: Stmt) -> Iterable[Stmt]:
        if not isinstance(stmt, For) or stmt.kind != "serial":
            return [stmt]
        loop = stmt
        for buffer, uses in accesses(stmt).items():
            if buffer.is_register and any(use.writes for use in uses):
                loop = _as_updates(loop, buffer, reassociate)
        return [loop.but(kind="parallel") if is_independent(loop) else stmt]

    return rewrite(block, change)
