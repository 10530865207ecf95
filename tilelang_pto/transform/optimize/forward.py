"""Replaces reads by the values that are known to be there, and folds what becomes constant.

Before:  t[i] = x[i] * 2;  y[i] = t[i] + x[i]
After:   v = x[i];  t[i] = v * 2;  y[i] = v * 2 + v
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

from tilelang_pto.ir import build
from tilelang_pto.ir.expr import Expr, stamp
from tilelang_pto.ir.stmt import Block, Buffer, Declare, For, If, Read, Ref, Stmt, Store, While, scalar_unit_variables
from tilelang_pto.isa import types
from tilelang_pto.transform.analysis.dependence import accesses, defined, distance, overlap
from tilelang_pto.transform.analysis.residency import REMEMBERED

_PICKED_LANES = 16
"""A loop that picks more single lanes than this out of a register is faster with a barrier and broadcast loads."""


class _Fact(NamedTuple):
    ref: Ref
    value: Expr
    stored: bool


class _Memory:
    """What is known about storage at one point. `fresh` lists the writes to a buffer since its declaration."""

    def __init__(self, facts: dict[Buffer, list[_Fact]], fresh: dict[Buffer, list[Ref]]) -> None:
        self.facts, self.fresh = facts, fresh

    def within(self, stmt: Stmt) -> _Memory:
        used = accesses(stmt)
        return _Memory(
            {buffer: self.facts[buffer] for buffer in used if buffer in self.facts},
            {buffer: self.fresh[buffer] for buffer in used if buffer in self.fresh},
        )

    def forget(self, stmt: Stmt) -> None:
        """Drop what `stmt` may overwrite."""
        for buffer, uses in accesses(stmt).items():
            writes = [use.ref for use in uses if use.writes]
            if writes and buffer in self.facts:
                varying = defined([stmt]) if stmt.blocks else ()
                kept = [] if buffer.is_register or len(writes) > REMEMBERED else self.facts[buffer]
                self.facts[buffer] = [f for f in kept if not any(overlap(f.ref, ref, varying) for ref in writes)]
            if writes and buffer in self.fresh:
                self.fresh[buffer] = self.fresh[buffer] + writes
                if stmt.blocks or len(self.fresh[buffer]) > REMEMBERED:
                    del self.fresh[buffer]

    def fact(self, ref: Ref) -> _Fact | None:
        """What a read of `ref` would give."""
        for fact in reversed(self.facts.get(ref.buffer, [])):
            value = _supplies(fact, ref)
            if value is not None:
                return fact._replace(value=value)
        if ref.buffer in self.fresh and not any(overlap(ref, write) for write in self.fresh[ref.buffer]):
            return _Fact(ref, build.undef(ref.dtype), False)
        return None


def _supplies(fact: _Fact, ref: Ref) -> Expr | None:
    have = fact.ref
    if have.dtype != ref.dtype or have.offsets is not ref.offsets or have.mask not in (build.TRUE, ref.mask):
        return None
    low, high = distance(ref, have)
    if low == high == 0 and have.lanes == ref.lanes and (ref.count is have.count or ref.count.hi <= have.count.lo):
        return fact.value
    if fact.stored and ref.offsets is None and low >= 0 and high + ref.width <= min(have.count.lo, have.lanes):
        if fact.value.lanes <= 1:
            return fact.value
        few = ref.lanes == types.LANES or (ref.lanes == 1 and high - low < _PICKED_LANES)
        if have.lanes == types.LANES and few:
            shift = build.from_linear(ref.form - have.form)
            return build.permute(fact.value, build.add(build.lane(ref.lanes), shift) if ref.lanes > 1 else shift)
    return None


def _never_happens(ref: Ref) -> bool:
    return ref.mask is build.FALSE or ref.count.hi <= 0


class _Forwarder:
    def __init__(self, block: Block, remembered: Callable[[Buffer], int]) -> None:
        self._remembered = remembered
        self._substitute = build.Substitution()
        self._scalars = functools.cache(lambda: scalar_unit_variables(block))

    def _learn(self, memory: _Memory, fact: _Fact) -> None:
        buffer = fact.ref.buffer
        if room := self._remembered(buffer):
            memory.facts[buffer] = [*memory.facts.get(buffer, []), fact][-room:]

    def _read(self, stmt: Read, memory: _Memory, out: list[Stmt]) -> None:
        known = None if _never_happens(stmt.ref) else memory.fact(stmt.ref)
        picked = known and stmt.ref.lanes == 1 and known.value.op == "permute" and not stmt.ref.buffer.is_register
        if picked and stmt.var in self._scalars():  # A lane reaches the scalar unit only through UB, where this one is.
            known = None
        if known is not None or _never_happens(stmt.ref):
            self._substitute.bind(stmt.var, stamp(known.value, stmt.span) if known else build.undef(stmt.var.dtype))
        else:
            out.append(stmt)
            self._learn(memory, _Fact(stmt.ref, stmt.var, False))

    def _store(self, stmt: Store, memory: _Memory, out: list[Stmt]) -> None:
        if _never_happens(stmt.ref) or stmt.value.op == "undef":
            return
        ref, whole = stmt.ref, stmt.ref.but(mask=build.TRUE) if stmt.ref.mask is not build.TRUE else stmt.ref
        is_accumulator = stmt.reduction is not None and ref.buffer.lanes >= types.LANES
        old = None if is_accumulator or ref.offsets is not None else memory.fact(whole)
        if old is not None and stmt.reduction is not None:
            stmt = Store(stmt.span, ref, stamp(build.op(stmt.reduction, old.value, stmt.value), stmt.span))
        if old is not None and old.value is stmt.value:
            return
        fact = None if stmt.reduction or ref.offsets is not None else _Fact(ref, stmt.value, True)
        if old is not None and ref.mask is not build.TRUE and ref.lanes > 1:
            merged = stamp(build.select(ref.mask, stmt.value, old.value), stmt.span)
            fact = _Fact(whole, merged, old.stored or whole.in_bounds)  # The mask may be what keeps it in its buffer.
            if old.stored:  # The whole store makes the one before it dead.
                stmt = Store(stmt.span, whole, fact.value)
        out.append(stmt)
        memory.forget(stmt)
        if fact is not None:
            self._learn(memory, fact)

    def _branch(self, stmt: If, memory: _Memory, out: list[Stmt]) -> None:
        if stmt.condition.is_const:
            self.block(stmt.then if stmt.condition.attr else stmt.otherwise, memory, out)
            return
        done: If = stmt.with_blocks(lambda arm: self.block(arm, memory.within(stmt), []))
        memory.forget(done)
        if out and isinstance(out[-1], If) and out[-1].condition is done.condition:
            last = out.pop()
            done = last.but(then=last.blocks[0] + done.then, otherwise=last.blocks[1] + done.otherwise)
        out.append(done)

    def block(self, block: Block, memory: _Memory, out: list[Stmt]) -> list[Stmt]:
        for original in block:
            stmt = original.map(self._substitute)
            if isinstance(stmt, Read):
                self._read(stmt, memory, out)
            elif isinstance(stmt, Store):
                self._store(stmt, memory, out)
            elif isinstance(stmt, If):
                self._branch(stmt, memory, out)
            elif isinstance(stmt, For) and stmt.extent.hi <= 0:
                continue
            elif isinstance(stmt, For) and stmt.trips == 1:
                self._substitute.bind(stmt.var, build.ZERO)
                self.block(stmt.body, memory, out)
            else:
                memory.forget(original)
                if isinstance(stmt, Declare):
                    memory.facts.pop(stmt.buffer, None)
                    memory.fresh[stmt.buffer] = []
                inside = memory.within(original) if isinstance(stmt, (For, While)) else memory
                out.append(stmt.with_blocks(lambda body, inside=inside: self.block(body, inside, [])))
        return out


def every_buffer(buffer: Buffer) -> int:
    return REMEMBERED


def registers_only(buffer: Buffer) -> int:
    return int(buffer.is_register)


def forward(block: Block, remembered: Callable[[Buffer], int] = every_buffer) -> Block:
    """`remembered` limits how many values of a buffer are kept, since each one that is used holds a register."""
    return tuple(_Forwarder(block, remembered).block(block, _Memory({}, {}), []))
