"""Exact 32-bit integer operations that have no instruction."""

from __future__ import annotations

from collections.abc import Callable

from tilelang_pto.ir import build as b
from tilelang_pto.ir.expr import Expr
from tilelang_pto.isa import types


def _by_constant(x: Expr, divisor: int, most: int) -> Expr:
    """`x // divisor` for a `ui32` that is at most `most`, as a multiplication by the rounded-up reciprocal."""
    if divisor & (divisor - 1) == 0:
        return b.shr(x, divisor.bit_length() - 1)
    for shift in range(divisor.bit_length(), 64):
        magic = -(-(1 << shift) // divisor)
        if (magic * divisor - (1 << shift)) * most < 1 << shift:
            if magic * most < 1 << 32 and shift < 32:
                return b.shr(b.mul(x, magic), shift)
            if shift >= 32 and magic < 1 << 32:
                return b.shr(b.op("mulhi", x, magic), shift - 32)
    # The reciprocal needs 33 bits; its top bit is added back without overflow.
    shift = divisor.bit_length()
    high = b.op("mulhi", x, (1 << 32) * ((1 << shift) - divisor) // divisor + 1)
    return b.shr(b.add(b.shr(b.sub(x, high), 1), high), shift - 1)


def to_float(x: Expr) -> Expr:
    """A `ui32` as `f32`. Both halves convert exactly, so the sum rounds once."""
    if x.hi < 1 << 31:
        return b.cast(b.cast(x, "si32"), "f32")
    return b.add(b.mul(to_float(b.shr(x, 16)), 65536.0), to_float(b.and_(x, 0xFFFF)))


def from_float(x: Expr) -> Expr:
    """An `f32` as `ui32`, truncated and saturated."""
    large = b.le(2.0**31, x)
    low = b.cast(b.cast(b.select(large, b.sub(x, 2.0**31), b.maximum(x, 0.0)), "si32"), "ui32")
    return b.select(large, b.or_(low, 1 << 31), low)


def _by_vector(x: Expr, y: Expr) -> Expr:
    """`x // y` on `ui32`. Each float estimate is biased low, so the remainder never goes negative."""
    inverse = b.div(1.0 - 2.0**-20, to_float(y))
    quotient, rest = b.const(0, "ui32"), x
    for _ in range(1 if x.hi < 1 << 18 else 2):
        estimate = b.mul(to_float(rest), inverse)
        step = b.cast(b.cast(estimate, "si32"), "ui32") if x.hi <= 1 << 31 or quotient.args else from_float(estimate)
        quotient, rest = b.add(quotient, step), b.sub(rest, b.mul(step, y))
    return b.select(b.le(y, rest), b.add(quotient, 1), quotient)


def _unsigned(x: Expr, y: Expr, most: int) -> Expr:
    return _by_constant(x, y.attr, most) if y.is_const and y.attr else _by_vector(x, y)


def _magnitude(x: Expr) -> Expr:
    return b.cast(x if x.lo >= 0 else b.maximum(x, b.op("neg", x)), "ui32")


def _truncdiv(x: Expr, y: Expr) -> Expr:
    if not types.is_signed(x.dtype):
        return _unsigned(x, y, x.hi)
    size = b.cast(_unsigned(_magnitude(x), _magnitude(y), max(-x.lo, x.hi)), "si32")
    return b.select(b.lt(b.xor(x, y), 0), b.op("neg", size), size)


def _floordiv(x: Expr, y: Expr) -> Expr:
    if not types.is_signed(x.dtype):
        return _unsigned(x, y, x.hi)
    if y.is_const and y.attr > 0 and y.attr & (y.attr - 1) == 0:
        return b.shr(x, y.attr.bit_length() - 1)
    if y.lo >= 0:
        sign = b.shr(x, 31)  # For negative x, x // y is ~(~x // y).
        size = _unsigned(b.cast(b.xor(x, sign), "ui32"), b.cast(y, "ui32"), max(-x.lo - 1, x.hi))
        return b.xor(b.cast(size, "si32"), sign)
    quotient = _truncdiv(x, y)
    inexact = b.ne(b.mul(quotient, y), x)
    return b.select(b.and_(inexact, b.lt(b.xor(x, y), 0)), b.sub(quotient, 1), quotient)


def _floormod(x: Expr, y: Expr) -> Expr:
    if y.is_const and y.attr > 0 and y.attr & (y.attr - 1) == 0:
        return b.and_(x, y.attr - 1)
    return b.sub(x, b.mul(_floordiv(x, y), y))


def _popcount(value: Expr) -> Expr:
    x = b.cast(value, "ui32")
    x = b.sub(x, b.and_(b.shr(x, 1), 0x55555555))
    x = b.add(b.and_(x, 0x33333333), b.and_(b.shr(x, 2), 0x33333333))
    return b.cast(b.shr(b.mul(b.and_(b.add(x, b.shr(x, 4)), 0x0F0F0F0F), 0x01010101), 24), value.dtype)


def _clz(value: Expr) -> Expr:
    x = b.cast(value, "ui32")
    for distance in (1, 2, 4, 8, 16):
        x = b.or_(x, b.shr(x, distance))
    return b.cast(_popcount(b.not_(x)), value.dtype)


def _shift(name: str) -> Callable[[Expr, Expr], Expr]:
    """The machine defines no result for a count outside the width, which an idle lane may well hold."""
    return lambda x, count: b.op(name, x, b.and_(count, 31))


EXPANSIONS: dict[str, Callable[..., Expr]] = {
    "floordiv": _floordiv,
    "floormod": _floormod,
    "truncdiv": _truncdiv,
    "truncmod": lambda x, y: b.sub(x, b.mul(_truncdiv(x, y), y)),
    "popcount": _popcount,
    "clz": _clz,
    "shl": _shift("shl"),
    "shr": _shift("shr"),
}
