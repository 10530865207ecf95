"""Chooses the buffers whose values stay in registers between their uses."""

from __future__ import annotations

from tilelang_pto.ir import types
from tilelang_pto.ir.stmt import Block, Buffer, For, Loop, Stmt
from tilelang_pto.transform.analysis.dependence import Access, accesses

BUDGET = 24
"""Registers for such values. The rest of the 32 hold constants and the values being worked on."""


def _vectors(stmts: list[Stmt], buffer: Buffer) -> int:
    """How many registers the parts of `buffer` that `stmts` keep coming back to would fill."""
    most = 0
    for stmt in stmts:
        loops = {inner.var: inner.limit for inner in (stmt, *stmt.flat) if isinstance(inner, For)}
        for ref in {use.ref for use in accesses(stmt)[buffer] if use.ref.lanes > 1}:
            count = types.registers("f32" if ref.lanes == types.LANES else ref.dtype, ref.lanes)
            for var in ref.index.free:
                count *= loops.get(var, 1)
            most = max(most, count)
    distinct = {use.ref.index for stmt in stmts for use in accesses(stmt)[buffer] if use.ref.lanes > 1}
    return (
        min(most + len(distinct) - 1, -(-buffer.size // types.LANES) if len(distinct) > 2 else most + 1) if most else 0
    )


def _comes_back(users: list[Stmt], buffer: Buffer) -> tuple[bool, bool]:
    """Whether a later statement or iteration reads what an earlier one wrote, or else what it read."""
    uses: list[list[Access]] = [accesses(stmt)[buffer] for stmt in users]
    reads = [any(not use.writes for use in found) for found in uses]
    first_write = next((at for at, found in enumerate(uses) if any(use.writes for use in found)), len(uses))
    carried = any(
        isinstance(stmt, Loop) and use.writes and getattr(stmt, "var", None) not in use.ref.index.free
        for stmt, found in zip(users, uses, strict=True)
        for use in found
    )
    return carried or any(reads[first_write + 1 :]), sum(reads) > 1


def resident_buffers(block: Block, room: int = BUDGET) -> set[Buffer]:
    """Fragments come first, then UB that is written and read again, then UB that is read twice; the small first."""
    users: dict[Buffer, list[int]] = {}
    for position, stmt in enumerate(block):
        for buffer in accesses(stmt):
            users.setdefault(buffer, []).append(position)
    wishes = []
    for buffer, at in users.items():
        stmts = [block[position] for position in at]
        rewritten, reread = (False, False) if buffer.is_register else _comes_back(stmts, buffer)
        if (rewritten or reread) and all(use.ref.offsets is None for stmt in stmts for use in accesses(stmt)[buffer]):
            wishes.append(((not rewritten, buffer.space != "local", _vectors(stmts, buffer), len(wishes)), buffer))
    taken, chosen = [0] * len(block), set()
    for (only_read, _, size, _), buffer in sorted(wishes):
        live = range(users[buffer][0], users[buffer][-1] + 1)
        if max(taken[position] for position in live) + size <= (room * 2 // 3 if only_read else room):
            chosen.add(buffer)
            for position in live:
                taken[position] += size
    for position, stmt in enumerate(block):
        for inner in stmt.blocks:
            chosen |= resident_buffers(inner, room - taken[position])
    return chosen
