"""Casts with a rounding mode or a choice of saturation, as exact arithmetic around a plain cast.

The vendor lists only nearest-even for some conversions, and a mode of the core can override an instruction's own
saturation flag. So a value is first rounded to one that the target type holds, and the cast then has nothing to decide.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import ml_dtypes

from tilelang_pto.ir import build as b
from tilelang_pto.ir.expr import Expr
from tilelang_pto.isa import types

_RANDOM_BITS = 16


class Mode(NamedTuple):
    """`rounding` is rn, rz, rp, rm, ra (ties away from zero) or rs. An empty one, or no `saturate`, is the default."""

    rounding: str = ""
    saturate: bool | None = None
    random_bits: Expr | None = None


def _up(negative: Expr, rounding: str) -> Expr:
    """Whether a directed rounding moves an inexact value away from zero."""
    return {"rp": b.not_(negative), "rm": negative}.get(rounding, b.FALSE)


def to_precision(x: Expr, info: ml_dtypes.finfo, mode: Mode) -> Expr:
    """An `f32` rounded to a value of a narrow float type, or to one beyond its range where it overflows."""
    dropped, bits = 23 - info.nmant, b.bitcast(x, "si32")
    tail, code = (1 << dropped) - 1, b.and_(bits, 2**31 - 1)
    size = b.bitcast(code, "f32")
    # The subnormals of the type are evenly spaced. As fixed-point numbers they drop the same bits as normal values.
    subnormal, unit = b.FALSE, 2.0 ** (info.minexp - 23)
    if info.minexp > -126:
        subnormal = b.lt(size, 2.0**info.minexp)
        code = b.select(subnormal, b.cast(b.mul(size, 1 / unit), "si32"), code)

    def value(increment: b.Operand) -> Expr:
        kept = b.and_(b.add(code, increment), ~tail)
        return b.select(subnormal, b.mul(b.cast(kept, "f32"), unit), b.bitcast(kept, "f32"))

    if mode.random_bits is not None:
        used = min(dropped, _RANDOM_BITS)
        rounded = value(b.shl(b.and_(b.cast(mode.random_bits, "si32"), (1 << used) - 1), dropped - used))
    elif mode.rounding == "ra":
        rounded = value(1 << dropped - 1)
    else:
        up = b.and_(_up(b.lt(bits, 0), mode.rounding), b.lt(value(0), size))
        rounded = b.select(up, value(tail + 1), value(0))
        if mode.saturate is not False:  # Without saturation the machine overflows in every direction.
            rounded = b.select(_up(b.lt(bits, 0), mode.rounding), rounded, b.minimum(rounded, float(info.max)))
    signed = b.bitcast(b.or_(b.bitcast(rounded, "si32"), b.and_(bits, -(2**31))), "f32")
    return b.select(b.lt(size, math.inf), signed, x)


def _to_float(x: Expr, dtype: str, mode: Mode) -> Expr:
    if dtype != "f32":
        if mode.rounding not in ("", "rn"):
            x = to_precision(x, ml_dtypes.finfo(types.lane_dtype(dtype)), mode)
        # TileLang's stochastic rounding saturates in every type.
        if not types.is_float8(dtype) and (mode.rounding == "rs" if mode.saturate is None else mode.saturate):
            x = b.clamp(x, -types.largest(dtype), types.largest(dtype))
    return b.cast(x, dtype, saturate=mode.saturate is not False)


def to_whole(x: Expr, rounding: str) -> Expr:
    """An `f32` rounded to an integer, in operations that the scalar unit has too. From 2**23 on it is one already."""
    count = b.cast(x, "si32")
    whole = b.cast(count, "f32")
    if rounding in ("rp", "rm"):
        step = b.cast(b.lt(whole, x), "f32") if rounding == "rp" else b.select(b.lt(x, whole), b.const(-1, "f32"), 0)
    else:
        rest, odd = b.sub(x, whole), b.TRUE if rounding == "ra" else b.ne(b.and_(count, 1), 0)
        size = b.op("abs", rest)
        away = b.or_(b.lt(0.5, size), b.and_(odd, b.eq(size, 0.5)))
        step = b.select(away, b.select(b.lt(x, 0), b.const(-1, "f32"), 1), 0)
    return b.select(b.lt(b.op("abs", x), 2.0**23), b.add(whole, step), x)


def _to_integer(x: Expr, dtype: str, mode: Mode) -> Expr:
    if mode.rounding not in ("", "rz"):
        x = to_whole(x, mode.rounding)
    if mode.saturate is not False:
        return _clamped(b.cast(x, "si32"), dtype) if mode.saturate and types.is_narrow(dtype) else b.cast(x, dtype)
    # The low 32 bits. From 2**55 on they are all zero, and below it the quotient fits an integer.
    size = b.op("abs", x)
    turns = b.cast(b.cast(b.mul(x, 2.0**-32), "si32"), "f32")
    rest = b.sub(x, b.mul(turns, 2.0**32))
    rest = b.select(b.le(2.0**31, rest), b.sub(rest, 2.0**32), rest)
    rest = b.select(b.lt(rest, -(2.0**31)), b.add(rest, 2.0**32), rest)
    low = b.cast(b.select(b.lt(size, 2.0**55), b.cast(rest, "si32"), 0), dtype)
    least, most = (b.const(limit, dtype) for limit in types.value_range(dtype))
    return b.select(b.eq(size, math.inf), b.select(b.lt(x, 0), least, most), low)


def _clamped(x: Expr, dtype: str) -> Expr:
    (low, high), (least, most) = types.value_range(dtype), types.value_range(x.dtype)
    return b.cast(b.clamp(x, max(low, least), min(high, most)), dtype)


def from_parts(nearest: Expr, high: Expr, low: Expr, dtype: str, mode: Mode) -> Expr:
    """The integer `high + low` as a float, rounded once. `nearest` is its `f32`, and `high` is 0 or the larger part."""
    if mode.rounding in ("", "rn") and dtype != "bf16":
        return _to_float(nearest, dtype, mode)
    error = b.sub(low, b.sub(nearest, high))
    inexact = b.lt(0, b.op("abs", error))
    below = b.sub(b.bitcast(nearest, "si32"), b.cast(b.lt(b.mul(error, nearest), 0), "si32"))
    if dtype == "f32":
        return b.bitcast(b.add(below, b.cast(b.and_(inexact, _up(b.lt(nearest, 0), mode.rounding)), "si32")), "f32")
    # Rounding to odd keeps all that a second rounding, to fewer bits, needs to know.
    return _to_float(b.bitcast(b.or_(below, b.cast(inexact, "si32")), "f32"), dtype, mode)


def is_defined(source: str, dtype: str, rounding: str) -> bool:
    """Whether a cast has `rounding`. Like TileLang, we round stochastically only to the narrow floats."""
    if rounding not in ("rs", "ra") or source == dtype or dtype == "bool":
        return True
    if types.is_integer(dtype):
        return rounding == "ra" or not types.is_float(source)
    return dtype != "f32" or types.is_float(source) or types.bits(source) < 32


def convert(value: Expr, dtype: str, mode: Mode) -> Expr:
    """`value` as `dtype`, for a rounding that `is_defined`."""
    if value.dtype in (dtype, "bool") or dtype == "bool" or mode == Mode():
        return b.cast(value, dtype)
    if types.is_float(value.dtype):
        return (_to_float if types.is_float(dtype) else _to_integer)(b.cast(value, "f32"), dtype, mode)
    if types.is_integer(dtype):
        return _clamped(value, dtype) if mode.saturate else b.cast(value, dtype)
    if max(-value.lo, value.hi) <= 2**24:
        return _to_float(b.cast(value, "f32"), dtype, mode)
    high, low = (b.cast(b.cast(part, "si32"), "f32") for part in (b.shr(value, 16), b.and_(value, 0xFFFF)))
    return from_parts(b.cast(value, "f32"), b.mul(high, 2.0**16), low, dtype, mode)
