"""Turns the accesses to a buffer of 4-bit codes into accesses to its bytes. The even element is the low half.

Until here such a buffer has one element for each code, so that neighbouring iterations are not seen to meet.
"""

from __future__ import annotations

from tilelang_pto.ir import build, codes
from tilelang_pto.ir.expr import Expr, stamp
from tilelang_pto.ir.stmt import Block, Buffer, Declare, Read, Ref, Stmt, Store, Verbatim, declare, read, rewrite
from tilelang_pto.isa.machine import BLOCK_BYTES
from tilelang_pto.isa.types import LANES
from tilelang_pto.transform.vectorize.plans import NoPlan


def _whole_registers(ref: Ref) -> Ref:
    """The bytes of an access of over 64 lanes, which the machine's own conversion packs or unpacks."""
    if ref.offsets is not build.lane(ref.lanes) or ref.active is not build.TRUE:
        raise NoPlan
    if not ref.form.multiple_of(2 * BLOCK_BYTES):
        raise NoPlan
    lanes = ref.lanes // 2
    return Ref(ref.buffer.in_bytes, build.from_linear(ref.form.over(2)), "ui8", lanes, build.const(lanes))


def _word(value: Expr) -> Expr:
    return build.cast(value, "ui32")


def _bytes_of(ref: Ref) -> tuple[Ref, Expr]:
    """The byte of each lane, and by how many bits its code is shifted there."""
    whole, rest = ref.form.divide(2)
    inside = build.add(build.from_linear(rest), ref.offsets or build.ZERO)
    start, offsets = build.from_linear(whole), build.floordiv(inside, 2)
    if ref.offsets is None:
        start = build.canonical(build.add(start, offsets))
    place = ref.but(buffer=ref.buffer.in_bytes, index=start, offsets=ref.offsets and offsets)
    return place, _word(build.mul(build.floormod(inside, 2), 4))


def _read(stmt: Read, out: list[Stmt]) -> None:
    ref, span = stmt.ref, stmt.span
    if ref.lanes > LANES:
        values = build.make("unpack", (read(span, _whole_registers(ref), out),), "bf16", ref.lanes)
        code = codes.encode(values, codes.FP4)
    else:
        place, shift = _bytes_of(ref)
        code = build.cast(build.and_(build.shr(_word(read(span, place, out)), shift), 15), "ui8")
    register = Buffer(stmt.var.name, "ui8", lanes=max(stmt.var.lanes, 1))
    out.append(stmt.but(ref=declare(span, register, out, stamp(code, span))))


def _store_run(stmt: Store, out: list[Stmt]) -> None:
    """Each byte takes its codes from two lanes. One that keeps a half is read first."""
    ref, lane = stmt.ref, build.lane(LANES)
    odd = build.canonical(build.floormod(ref.index, 2))
    count = build.floordiv(build.add(build.add(build.clamp(ref.count, 0, LANES), odd), 1), 2)
    place = Ref(ref.buffer.in_bytes, build.canonical(build.floordiv(ref.index, 2)), "ui8", LANES, count, offsets=lane)
    sources = [build.sub(build.add(build.mul(lane, 2), half), odd) for half in (0, 1)]
    held = [build.and_(source, LANES - 1) for source in sources]
    low, high = (build.permute(_word(stmt.value), source) for source in held)
    high = build.shl(high, 4)
    if not (odd is build.ZERO and ref.mask is build.TRUE and ref.count.is_const and ref.count.attr % 2 == 0):
        inside = (build.and_(build.le(0, at), build.lt(at, build.minimum(ref.count, LANES))) for at in sources)
        first, second = (build.and_(on, build.permute(ref.mask, at)) for on, at in zip(inside, held, strict=True))
        place = place.but(mask=build.or_(first, second))
        old = _word(read(stmt.span, place, out))
        low, high = build.select(first, low, build.and_(old, 0x0F)), build.select(second, high, build.and_(old, 0xF0))
    out.append(Store(stmt.span, place, stamp(build.cast(build.or_(low, high), "ui8"), stmt.span)))


def _store(stmt: Store, out: list[Stmt]) -> None:
    ref, span, value = stmt.ref, stmt.span, stmt.value
    if ref.lanes > LANES:
        source = value.args[0] if (value.op, value.attr) == ("encode", codes.FP4) else codes.decode(value, codes.FP4)
        packed = build.make("pack", (_rounded_to_odd(source),), "ui8", ref.lanes // 2)
        out.append(Store(span, _whole_registers(ref), stamp(packed, span)))
    elif ref.lanes == LANES and ref.offsets is build.lane(LANES):
        _store_run(stmt, out)
    elif ref.offsets is None:
        place, shift = _bytes_of(ref)
        kept = build.and_(_word(read(span, place, out)), build.shr(build.const(0xF0, "ui32"), shift))
        out.append(Store(span, place, stamp(build.cast(build.or_(kept, build.shl(_word(value), shift)), "ui8"), span)))
    else:
        raise NoPlan  # Two lanes could share a byte.


def _rounded_to_odd(value: Expr) -> Expr:
    """A `bf16` that rounds to the same code, since the machine converts to 4 bits from that type alone."""
    if value.dtype == "bf16":
        return value
    bits = build.bitcast(value, "ui32")
    sticky = build.or_(bits, build.add(build.and_(bits, 0xFFFF), 0xFFFF))
    return build.cast(build.bitcast(build.and_(sticky, 0xFFFF0000), "f32"), "bf16")


def _in_bytes(stmt: Stmt) -> list[Stmt]:
    out: list[Stmt] = []
    if isinstance(stmt, Declare):
        return [stmt.but(buffer=stmt.buffer.in_bytes)]
    if isinstance(stmt, Verbatim):
        return [stmt.but(buffers=tuple(buffer.in_bytes for buffer in stmt.buffers))]
    if isinstance(stmt, Read) and stmt.ref.buffer.in_bytes is not stmt.ref.buffer:
        _read(stmt, out)
    elif isinstance(stmt, Store) and stmt.ref.buffer.in_bytes is not stmt.ref.buffer:
        _store(stmt, out)
    return out or [stmt]


def address_bytes(block: Block) -> Block:
    return rewrite(block, _in_bytes)
