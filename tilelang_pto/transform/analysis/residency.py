"""Chooses the buffers whose values stay in registers between their uses."""

from __future__ import annotations

from typing import NamedTuple

from tilelang_pto.ir.expr import Var
from tilelang_pto.ir.stmt import Block, Buffer, For, Loop, Stmt
from tilelang_pto.isa import types
from tilelang_pto.transform.analysis.dependence import Access, accesses, defined, overlap

BUDGET = 24
"""Registers for such values. The rest of the 32 hold constants and the values being worked on."""
REMEMBERED = 48
"""How many values of one buffer forwarding may hold."""
_NEARBY = 4
"""The same, for a buffer that does not stay in registers."""
_COMPARED = 16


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
    """Whether a later statement or iteration reads what an earlier one wrote, and whether it reads what that read."""
    varying, earlier = defined(users), list[Access]()
    rewritten = reread = False
    for stmt in users:
        uses = accesses(stmt)[buffer]
        repeats = [inner for inner in (stmt, *stmt.flat) if isinstance(inner, Loop) and buffer in accesses(inner)]
        rewritten |= any(
            use.writes and use.ref.lanes > 1 and getattr(loop, "var", None) not in use.ref.index.free
            for loop in repeats[:1]
            for use in uses
        )
        for use in (use for use in uses[:_COMPARED] if not use.writes):
            met = [old for old in earlier[-_COMPARED:] if old.ref.lanes > 1 and overlap(old.ref, use.ref, varying)]
            rewritten, reread = rewritten or any(old.writes for old in met), reread or bool(met and use.ref.lanes > 1)
        earlier += uses
    return rewritten, reread


class Residents(NamedTuple):
    """The buffers, and the variables of the loops that must be unrolled to give each of their vectors a name."""

    buffers: set[Buffer]
    loops: set[Var]
    nearby: int

    def remembered(self, buffer: Buffer) -> int:
        return REMEMBERED if buffer in self.buffers else self.nearby


def residents(block: Block, room: int = BUDGET) -> Residents:
    """Fragments come first, then UB that is written and read again, then UB that is read twice; the small first."""
    users: dict[Buffer, list[int]] = {}
    for position, stmt in enumerate(block):
        for buffer in accesses(stmt):
            users.setdefault(buffer, []).append(position)
    ranked: list[tuple[tuple[bool, bool, int, int], Buffer]] = []
    for buffer, at in users.items():
        stmts = [block[position] for position in at]
        rewritten, reread = (False, False) if buffer.is_register else _comes_back(stmts, buffer)
        if (rewritten or reread) and all(use.ref.offsets is None for stmt in stmts for use in accesses(stmt)[buffer]):
            ranked.append(((not rewritten, buffer.space != "local", _vectors(stmts, buffer), len(ranked)), buffer))
    taken, found = [0] * len(block), Residents(set(), set(), _NEARBY if room else 1)
    for (only_read, _, size, _), buffer in sorted(ranked):
        live = range(users[buffer][0], users[buffer][-1] + 1)
        if max(taken[position] for position in live) + size <= max(1, room * 2 // 3 if only_read else room):
            found.buffers.add(buffer)
            inside = defined(block[position] for position in users[buffer])
            refs = (use.ref for position in users[buffer] for use in accesses(block[position])[buffer])
            found.loops.update(var for ref in refs if ref.lanes > 1 for var in ref.index.free & inside)
            for position in live:
                taken[position] += size
    for position, stmt in enumerate(block):
        for inner in stmt.blocks:
            nested = residents(inner, room - taken[position])
            found.buffers.update(nested.buffers)
            found.loops.update(nested.loops)
    return found
