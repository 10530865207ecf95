"""The floats that the IR has no type for. A value is held in a wider float, and stored as a code of 4 or 8 bits.

The operations `encode` and `decode` go between the two, and have the format as their attribute.
"""

from __future__ import annotations

import ml_dtypes

from tilelang_pto.ir import build as b
from tilelang_pto.ir import rounding
from tilelang_pto.ir.expr import Expr

FP4, E8M0 = "float4_e2m1fn", "float8_e8m0fnu"
HELD_IN = {FP4: "bf16", E8M0: "f32"}
ROUNDINGS = {FP4: ("", "rn", "rz", "rp", "rm", "ra", "rs"), E8M0: ("", "rn", "ra", "rz", "rp", "rm")}
_EXPONENT, _ONE, _HALF = 0x7F800000, 0x3F800000, 0x400000


def decode(code: Expr, form: str) -> Expr:
    return b.make("decode", (code,), HELD_IN[form], form)


def encode(value: Expr, form: str, mode: rounding.Mode | None = None) -> Expr:
    """The code of any number."""
    value = value if value.dtype == "bf16" else b.cast(value, "f32")
    if mode is None or mode.rounding in ("", "rn") or (form, mode.rounding) == (E8M0, "ra"):
        return b.make("encode", (value,), "ui8", form)
    value = b.cast(value, "f32")
    if form == FP4:
        return encode(rounding.to_precision(value, ml_dtypes.finfo(ml_dtypes.float4_e2m1fn), mode), form)
    return b.cast(_exponent_code(value, 2 * _HALF - 1 if mode.rounding == "rp" else 0), "ui8")


def _bits(x: Expr) -> Expr:
    return b.bitcast(x, "ui32")


def _float(bits: Expr) -> Expr:
    return b.bitcast(bits, "f32")


def _exponent_code(x: Expr, increment: int) -> Expr:
    """The exponent field of `x` after `increment` is added to its bits. Code 0 stands for 2**-127, a subnormal."""
    size = b.and_(_bits(x), 2**31 - 1)
    return b.select(b.le(size, _HALF), b.const(0, "ui32"), b.minimum(b.shr(b.add(size, increment), 23), 255))


def encoded(x: Expr, form: str) -> Expr:
    """What `encode` does to an `f32`, in words."""
    if form == E8M0:
        return _exponent_code(x, _HALF)
    # Added to a float whose last place is the spacing of the codes, the size rounds to a count of such steps.
    size = b.minimum(b.op("abs", x), 6.0)
    power = b.maximum(b.and_(_bits(size), _EXPONENT), _ONE)
    steps = b.and_(_bits(b.add(size, _float(b.add(power, 22 << 23)))), 7)
    code = b.or_(b.add(steps, b.shr(b.sub(power, _ONE), 22)), b.and_(b.shr(_bits(x), 28), 8))
    return b.select(b.eq(x, x), b.and_(code, 15), 0)


def decoded(code: Expr, form: str) -> Expr:
    """What `decode` makes of a word, as `f32`."""
    if form == E8M0:
        return _float(b.select(b.eq(code, 255), _EXPONENT | _HALF, b.maximum(b.shl(code, 23), _HALF)))
    fields = b.and_(b.shr(b.cast(b.shl(code, 28), "si32"), 6), 0x81C00000)
    return b.mul(_float(fields), 2.0**126)
