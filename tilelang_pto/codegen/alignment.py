"""Rewrites the accesses that need an aligned address and may not have one: masked stores, gathers and scatters.

A stored value is rotated to its place in the aligned vector below the address, and the mask spares the neighbours.
"""

from __future__ import annotations

import math
from collections.abc import Iterable

from tilelang_pto.codegen.short import ShortVectors
from tilelang_pto.ir import build
from tilelang_pto.ir.expr import Expr, stamp
from tilelang_pto.ir.stmt import Block, Read, Ref, Stmt, Store, rewrite
from tilelang_pto.isa import types
from tilelang_pto.isa.machine import BLOCK_BYTES
from tilelang_pto.isa.types import LANES


def _block_start(ref: Ref, unit: int) -> Expr:
    """The index rounded down to a multiple of `unit`. A valid address has not wrapped, so common factors cancel."""
    common = math.gcd(ref.form.step, unit)
    return build.mul(build.floordiv(build.from_linear(ref.form.over(common)), unit // common), unit)


def _aligned_base(ref: Ref, offsets: Expr) -> Ref:
    """The base of a gather or scatter, rounded down to a block, with the remainder in the offsets."""
    unit = BLOCK_BYTES // types.itemsize(ref.dtype)
    if ref.aligned or ref.index.lanes:
        return ref
    base, rest = build.mul(build.floordiv(ref.index, unit), unit), build.floormod(ref.index, unit)
    return ref.but(index=build.canonical(base), offsets=build.add(offsets, rest))


def _aligned(stmt: Stmt, short: ShortVectors) -> Iterable[Stmt]:
    if isinstance(stmt, (Read, Store)) and stmt.ref.offsets is not None and stmt.ref.indexed:
        return [stmt.but(ref=_aligned_base(stmt.ref, stmt.ref.offsets))]
    if not isinstance(stmt, Store) or stmt.ref.buffer.is_register:
        return [stmt]
    ref, lane = stmt.ref, build.lane(LANES)
    may_precede = ref.form.bounds()[0] < 0 and (ref.mask is not build.TRUE or ref.count.lo < 1)
    whole = ref.active is build.TRUE and (ref.lanes > 1 or short.can_store(stmt.value))
    if whole or (ref.lanes > 1 and ref.aligned and not may_precede):
        return [stmt]
    unit = BLOCK_BYTES // types.itemsize(ref.dtype)
    if may_precede:
        start = build.mul(build.floordiv(build.maximum(ref.index, 0), unit), unit)
        shift = build.sub(ref.index, start)
    else:
        start, shift = _block_start(ref, unit), build.canonical(build.floormod(ref.index, unit))
    end = build.add(shift, build.clamp(ref.count, 0, ref.lanes))
    source = build.and_(build.sub(lane, shift), LANES - 1)
    value, mask = stamp(build.permute(stmt.value, source), stmt.span), build.permute(ref.mask, source)
    first = build.and_(build.not_(build.first(shift, LANES)), mask)
    parts = [
        Ref(ref.buffer, build.canonical(start), ref.dtype, LANES, build.minimum(end, LANES), stamp(first, stmt.span))
    ]
    if min(shift.hi, unit - 1) + ref.width > LANES:
        spill = build.minimum(build.sub(end, LANES), unit)
        parts.append(Ref(ref.buffer, build.canonical(build.add(start, LANES)), ref.dtype, LANES, spill, mask))
    return [Store(stmt.span, part, value) for part in parts if part.active is not build.FALSE]


def align_accesses(block: Block) -> Block:
    short = ShortVectors(block)
    return rewrite(block, lambda stmt: _aligned(stmt, short))
