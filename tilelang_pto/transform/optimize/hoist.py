"""Moves reads and uniform branches that do not change out of loops. Arithmetic follows its operands by itself."""

from __future__ import annotations

from collections.abc import Iterable

from tilelang_pto.ir import build
from tilelang_pto.ir.expr import Var
from tilelang_pto.ir.stmt import Block, For, If, Loop, Read, Stmt, clone, rewrite, scalar_unit_variables
from tilelang_pto.isa import types
from tilelang_pto.transform.analysis.dependence import accesses, conflict, defined, is_pinned, must_follow

_MAX_REGISTERS = 12
"""The most registers that the reads hoisted from one loop may hold."""
_FURTHEST = 64


def _out_of(stmt: Stmt) -> Iterable[Stmt]:
    if not isinstance(stmt, Loop) or is_pinned(stmt.body):
        return [stmt]
    varying, inside = defined([stmt]), accesses(stmt)
    runs = isinstance(stmt, For) and stmt.extent.lo > 0
    hoisted: list[Read] = []
    body: list[Stmt] = []
    room = _MAX_REGISTERS
    for inner in stmt.body:
        if (
            isinstance(inner, Read)
            and inner.ref.buffer in inside
            and room > 0
            and all(expr.free.isdisjoint(varying) for expr in inner.exprs)
            and (runs or inner.ref.in_bounds or (isinstance(stmt, For) and inner.ref.offsets is not None))
            and not conflict(accesses(inner), inside, varying)
        ):
            hoisted.append(inner)
            varying.discard(inner.var)
            room -= types.registers(inner.var.dtype, inner.var.lanes)
        else:
            body.append(inner)
    loop = stmt.but(body=tuple(body))
    branch = body[0] if len(body) == 1 and runs else None
    if isinstance(branch, If) and isinstance(loop, For) and branch.condition.free.isdisjoint(varying):
        return [
            *hoisted,
            branch.with_blocks(lambda arm: rewrite(clone([loop.but(body=arm)], {}), _out_of) if arm else ()),
        ]
    safe = next((at for at, read in enumerate(hoisted) if not (runs or read.ref.in_bounds)), None)
    if safe is not None:  # The offsets of a gather need be valid only if the loop runs.
        return [*hoisted[:safe], If(loop.span, build.lt(0, loop.extent), (*hoisted[safe:], loop))]
    return [*hoisted, loop]


def _early(block: Block, slow: set[Var]) -> Block:
    """Start each scalar load before the loops and branches ahead of it, so that the waits of several overlap."""
    out: list[Stmt] = []
    for stmt in block:
        position = len(out)
        if isinstance(stmt, Read) and stmt.var in slow and not stmt.ref.buffer.is_register:
            while position > max(0, len(out) - _FURTHEST) and not must_follow(stmt, out[position - 1]):
                position -= 1
            while position < len(out) and not out[position].blocks:
                position += 1
        out.insert(position, stmt.with_blocks(lambda inner: _early(inner, slow)))
    return tuple(out)


def hoist(block: Block) -> Block:
    block = rewrite(block, _out_of)
    return _early(block, scalar_unit_variables(block))
