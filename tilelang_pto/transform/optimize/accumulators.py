"""Spreads the updates of a vector accumulator over several registers, which are combined as a tree at the end.

Before:  for c: total += a; total += b
After:   for c: t0 = t0 + a; t1 = t1 + b       and total is t0 + t1
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator

from tilelang_pto.ir import build
from tilelang_pto.ir.expr import Expr, stamp
from tilelang_pto.ir.stmt import Block, Buffer, Declare, Loop, Read, Ref, Stmt, Store, declare, read, rewrite, walk
from tilelang_pto.isa import types

MAX_ACCUMULATORS = 8
_STRAIGHT_LINE = 4
_REGISTERS = 16


def tree(reduction: str, values: list[Expr]) -> Expr:
    while len(values) > 1:
        pairs = [build.op(reduction, *values[at : at + 2]) for at in range(0, len(values) - 1, 2)]
        values = pairs + values[2 * len(pairs) :]
    return values[0]


def _shares(block: Block) -> dict[Buffer, int]:
    """How many registers each accumulator is worth: as many as it has updates in a row, within a budget."""
    shares: dict[Buffer, int] = {}
    blocks = [(block, False)] + [(inner, isinstance(stmt, Loop)) for stmt in walk(block) for inner in stmt.blocks]
    for stmts, repeats in blocks:
        updates = Counter(stmt.ref.buffer for stmt in stmts if isinstance(stmt, Store) and stmt.reduction)
        for buffer, count in updates.items():
            size = types.registers(buffer.dtype, buffer.lanes)
            most = min(MAX_ACCUMULATORS, _REGISTERS // len(updates)) // size if repeats else _STRAIGHT_LINE // size
            shares[buffer] = max(shares.get(buffer, 1), min(count, most))
    return shares


def lower_updates(block: Block, spread: bool) -> Block:
    """Make every accumulator update a read and a store; with `spread`, to one of several registers in turn."""
    kinds = {stmt.ref.buffer: stmt.reduction for stmt in walk(block) if isinstance(stmt, Store) and stmt.reduction}
    cells = {old: [Ref.of(old.but()) for _ in range(count if spread else 1)] for old, count in _shares(block).items()}
    turns: dict[Buffer, Iterator[Ref]] = {old: itertools.cycle(refs) for old, refs in cells.items()}

    def change(stmt: Stmt) -> Iterable[Stmt]:
        out: list[Stmt] = []
        old = stmt.buffer if isinstance(stmt, Declare) else stmt.ref.buffer if isinstance(stmt, (Read, Store)) else None
        if old is None or old not in cells:
            return [stmt]
        reduction = kinds[old]
        if isinstance(stmt, Declare):
            for cell in (*cells[old], Ref.of(old)):
                declare(stmt.span, cell.buffer, out)
        elif isinstance(stmt, Read):
            total = tree(reduction, [read(stmt.span, cell, out) for cell in cells[old]])
            out += [Store(stmt.span, stmt.ref, stamp(total, stmt.span)), stmt]
        elif isinstance(stmt, Store) and stmt.reduction:
            cell = next(turns[old])
            value = build.op(reduction, read(stmt.span, cell, out), stmt.value)
            out.append(Store(stmt.span, cell, stamp(value, stmt.span)))
        else:
            first, *others = cells[old]
            out = [
                stmt.but(ref=first),
                *(Store(stmt.span, cell, build.identity(reduction, old.dtype)) for cell in others),
            ]
        return out

    return rewrite(block, change) if cells else block
