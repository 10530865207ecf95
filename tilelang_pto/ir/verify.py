"""The rules that every pass must keep."""

from __future__ import annotations

from collections.abc import Iterable

from tilelang_pto.ir.expr import Var
from tilelang_pto.ir.stmt import Block, Buffer, Declare, For, Read, Store, Verbatim, While


class InvalidIR(Exception):
    """A fault of the compiler, never of the kernel."""


def verify(block: Block, parameters: Iterable[Var]) -> None:
    """Check that each variable and buffer is defined once, used in scope, and accessed at its own type, and that no
    hand-written statement has been copied.
    """
    hand_written: set[int] = set()
    defined: set[Var | Buffer] = set(parameters)
    visible = set(defined)

    def define(thing: Var | Buffer, scope: list[Var | Buffer]) -> None:
        if thing in defined:
            raise InvalidIR(f"{thing.name} is defined twice")
        defined.add(thing)
        visible.add(thing)
        scope.append(thing)

    def check(stmts: Block, index: Var | None) -> None:
        scope: list[Var | Buffer] = []
        if index is not None:
            define(index, scope)
        for stmt in stmts:
            for expr in stmt.exprs:
                if not expr.free <= visible:
                    raise InvalidIR(f"{stmt.span}: {min(var.name for var in expr.free - visible)} is not in scope")
            buffer = (
                stmt.ref.buffer if isinstance(stmt, (Read, Store)) else stmt.flag if isinstance(stmt, While) else None
            )
            if buffer is not None and buffer.space != "ub" and buffer not in visible:
                raise InvalidIR(f"{stmt.span}: {buffer.name} is not declared")
            if isinstance(stmt, (Read, Store)):
                value = stmt.var if isinstance(stmt, Read) else stmt.value
                if value.dtype != stmt.ref.dtype:
                    raise InvalidIR(f"{stmt.span}: {value.dtype} value at a {stmt.ref.dtype} address")
            if isinstance(stmt, (Read, Declare)):
                define(stmt.var if isinstance(stmt, Read) else stmt.buffer, scope)
            if isinstance(stmt, Verbatim):
                if id(stmt.payload) in hand_written:
                    raise InvalidIR(f"{stmt.span}: a hand-written statement is copied")
                hand_written.add(id(stmt.payload))
            for inner in stmt.blocks:
                check(inner, stmt.var if isinstance(stmt, For) else None)
        visible.difference_update(scope)

    check(block, None)
