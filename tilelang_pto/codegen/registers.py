"""Makes carried registers follow PTODSL's rules for Python names."""

from __future__ import annotations

from tilelang_pto.ir import build
from tilelang_pto.ir.stmt import Block, Declare, Read, Ref, Stmt, Store, While, walk


def _touches(stmt: Stmt, register: object) -> bool:
    return (
        stmt.flag is register
        if isinstance(stmt, While)
        else isinstance(stmt, (Read, Store)) and stmt.ref.buffer is register
    )


def initialize_registers(block: Block) -> Block:
    """Give a first value to each register that a loop or a branch would otherwise be the first to touch."""
    pending: dict[object, int] = {}
    out: list[Stmt] = []
    for stmt in block:
        if isinstance(stmt, Declare) and stmt.buffer.is_register:
            pending[stmt.buffer] = len(out)
        for register in [r for r in pending if any(_touches(inner, r) for inner in walk([stmt]))]:
            declaration = out[pending.pop(register)]
            assert isinstance(declaration, Declare)
            if not isinstance(stmt, Store):
                out.append(Store(stmt.span, Ref.of(declaration.buffer), build.const(0, declaration.buffer.dtype)))
        out.append(stmt.with_blocks(initialize_registers))
    return tuple(out)
