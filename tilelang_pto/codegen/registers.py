"""Makes registers follow PTODSL's rules for the Python names that loops carry and branches merge."""

from __future__ import annotations

from collections.abc import Iterable

from tilelang_pto.ir import build
from tilelang_pto.ir.stmt import Block, Buffer, Declare, For, Loop, Read, Ref, Stmt, Store, While, read, rewrite, walk


def _first_touches(stmts: Iterable[Stmt]) -> dict[Buffer, Stmt]:
    first: dict[Buffer, Stmt] = {}
    for stmt in walk(stmts):
        if isinstance(stmt, (Read, Store, While, Declare)):
            buffer = (
                stmt.flag if isinstance(stmt, While) else stmt.buffer if isinstance(stmt, Declare) else stmt.ref.buffer
            )
            first.setdefault(buffer, stmt)
    return {buffer: stmt for buffer, stmt in first.items() if buffer.is_register}


def _declared_outside(stmt: Stmt) -> Iterable[Stmt]:
    """A `while` is printed as reading every scalar that it stores, so each loop inside it must carry even its own."""
    if not isinstance(stmt, While):
        return [stmt]
    inner = walk(loop for loop in stmt.flat if isinstance(loop, For))
    moved = dict.fromkeys(s for s in inner if isinstance(s, Declare) and s.buffer.is_register and not s.buffer.lanes)
    return [*moved, *rewrite([stmt], lambda s: [] if s in moved else [s])]


def _read_first(stmt: Stmt) -> Iterable[Stmt]:
    """A name that each iteration overwrites unread is not carried, so its last value would be lost."""
    if not isinstance(stmt, Loop):
        return [stmt]
    head: list[Stmt] = []
    for touch in _first_touches([stmt]).values():
        if isinstance(touch, Store):
            head.append(touch.but(value=build.op("keep", read(touch.span, touch.ref, head))))
    return [stmt.but(body=(*head, *stmt.body))]


def _initialized(block: Block) -> Block:
    """A name needs a value before the first loop or branch that assigns it."""
    pending: set[Buffer] = set()
    out: list[Stmt] = []
    for stmt in block:
        for register in _first_touches([stmt]) if pending else ():
            if register in pending and not isinstance(stmt, Store):
                out.append(Store(stmt.span, Ref.of(register), build.const(0, register.dtype)))
            pending.discard(register)
        if isinstance(stmt, Declare) and stmt.buffer.is_register:
            pending.add(stmt.buffer)
        out.append(stmt.with_blocks(_initialized))
    return tuple(out)


def carry_registers(block: Block) -> Block:
    return _initialized(rewrite(rewrite(block, _declared_outside), _read_first))
