"""Float32 functions, built from the four that the machine has: `exp`, `log`, `sqrt` and division.

The polynomials are minimax fits on the ranges named beside them, highest power first.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from tilelang_pto.ir import build as b
from tilelang_pto.ir.expr import Expr
from tilelang_pto.isa import types

_TANH = (0.0164587327, -0.052684129, 0.133209416, -0.333329575)  # (tanh(x) / x - 1) / x**2 in x**2, |x| < 0.55
_ERF = (7.88911989e-05, -0.000802084171, 0.00518953543, -0.0268544447, 0.112836002, -0.376126271, 0.128379166)
"""erf(x) / x - 1 in x**2, for |x| < 1."""
_LOG_ERFC = (0.000154241718, -0.00171366287, 0.00974940379, -0.0414245816, -0.843135361, -2.63896555, -1.84960553)
"""log(erfc(1 + t)) in t, for t from 0 to 3."""
_SIN = (-0.000195135194, 0.00833215096, -0.166666545)  # (sin(r) / r - 1) / r**2 in r**2, |r| < pi / 4
_COS = (2.43856541e-05, -0.00138867138, 0.0416666218, -0.499999997)  # (cos(r) - 1) / r**2
_TWO_BY_LN2 = 2 / math.log(2)
_ATANH = tuple(_TWO_BY_LN2 / n for n in (11, 9, 7, 5, 3))  # Taylor's (atanh(s) / s - 1) / s**2 in s**2, so scaled
_INVERSE_TAU = 0x28BE60DB9391054A7F09D5F47D4D377036D8A5664F10E4107F9458EA << 2
"""2**226 / (2 pi)."""
_ROUNDER = 1.5 * 2**23 + 127
"""Adding it rounds to an integer, and leaves that integer's biased exponent in the low bits."""
_SIGN = 1 << 31


def _bits(x: Expr, dtype: str = "ui32") -> Expr:
    return b.bitcast(x, dtype)


def _float(bits: Expr) -> Expr:
    return b.bitcast(bits, "f32")


def _abs(x: Expr) -> Expr:
    return b.op("abs", x)


def _fma(x: b.Operand, y: b.Operand, z: b.Operand) -> Expr:
    return b.op("fma", x, y, z)


def _polynomial(x: Expr, coefficients: tuple[float, ...]) -> Expr:
    total = b.const(coefficients[0], "f32")
    for coefficient in coefficients[1:]:
        total = b.add(b.mul(x, total), coefficient)
    return total


def _with_sign(size: Expr, sign: Expr) -> Expr:
    """A value that is not negative, with the sign bit of `sign`."""
    return _float(b.or_(_bits(size), b.and_(_bits(sign), _SIGN)))


def _round(x: Expr) -> Expr:
    return b.select(b.lt(_abs(x), 2.0**23), _with_sign(b.sub(b.add(_abs(x), 2.0**23), 2.0**23), x), x)


def _floor(x: Expr) -> Expr:
    near = _round(x)
    return b.select(b.lt(x, near), b.sub(near, 1.0), near)


def _round_away(x: Expr) -> Expr:
    whole = _floor(_abs(x))
    return _with_sign(b.select(b.le(0.5, b.sub(_abs(x), whole)), b.add(whole, 1.0), whole), x)


def _nearest_power(exponent: Expr) -> tuple[Expr, Expr]:
    """The integer n nearest `exponent` for which 2**n is a normal float, and 2**n."""
    shifted = b.add(b.clamp(exponent, -126.0, 127.0), _ROUNDER)
    return b.sub(shifted, _ROUNDER), _float(b.shl(_bits(shifted), 23))


def _biased(n: Expr, low: int, high: int, bias: int) -> Expr:
    if n.op == "neg" and n.args[0].lo > -(2**31):
        return b.sub(bias, b.clamp(n.args[0], -high, -low))
    return b.add(b.clamp(n, low, high), bias)


def _two_to(n: Expr) -> Expr:
    """2**n for an `si32`, written into the exponent field. A second factor reaches the subnormals."""
    if n.lo >= -126:
        return _float(b.shl(b.add(b.minimum(n, 128), 127), 23))
    if n.hi <= 127 - 23:
        return b.mul(_float(b.shl(_biased(n, -150, 104, 150), 23)), 2.0**-23)
    biased = _biased(n, -252, 254, 254)
    half = b.shr(biased, 1)
    return b.mul(_float(b.shl(half, 23)), _float(b.shl(b.sub(biased, half), 23)))


def _integer_in(x: Expr) -> Expr | None:
    """An `si32` equal to `x`, or like it beyond 2**24 on the same side."""
    if x.op == "cast" and x.args[0].dtype == "si32":
        return x.args[0]
    inner = _integer_in(x.args[0]) if x.op == "neg" else None
    return inner and b.op("neg", b.maximum(inner, 1 - 2**31))


def _exp2(x: Expr) -> Expr:
    """Exact at integers. What is left of an exponent out of range makes `exp` overflow or vanish."""
    if exponent := _integer_in(x):
        return _two_to(exponent)
    whole, power = _nearest_power(x)
    return b.mul(b.op("exp", b.mul(b.sub(x, whole), math.log(2))), power)


def exp_of_minus(x: Expr) -> Expr:
    return b.op("expdif", 0.0, x) if x.lanes >= types.LANES else b.op("exp", b.op("neg", x))


def _exp10(x: Expr) -> Expr:
    whole, power = _nearest_power(b.mul(x, math.log2(10)))
    high = types.represent(math.log10(2), "f32")
    rest = _fma(whole, high - math.log10(2), _fma(whole, -high, x))
    return b.mul(b.op("exp", b.mul(rest, math.log(10))), power)


def _is_positive_normal(x: Expr) -> Expr:
    return b.lt(b.sub(_bits(x), 0x00800000), 0x7F000000)


def _split(x: Expr) -> tuple[Expr, Expr]:
    """e and m, where x is m * 2**e with m near 1. For anything but a positive normal number, e is 0."""
    bits = _bits(x, "si32")
    exponent = b.select(_is_positive_normal(x), b.shr(b.sub(bits, 0x3F3504F3), 23), 0)
    return b.cast(exponent, "f32"), _float(b.sub(bits, b.shl(exponent, 23)))


def _log2(x: Expr) -> Expr:
    exponent, mantissa = _split(x)
    return _fma(b.op("log", mantissa), 1 / math.log(2), exponent)


def _least(x: Expr) -> float:
    """A number that `x` is never below, but for an error of the machine's division. It may be NaN."""
    if x.is_const:
        return float(x.attr)
    if x.op == "max":
        return max(map(_least, x.args))
    if x.op in ("mul", "div") and x.args[1].is_const and 0 < x.args[1].attr < math.inf:
        least = _least(x.args[0])
        if least >= 2.0**-126:  # The machine's division flushes anything smaller.
            return float(b.op(x.op, b.const(least, "f32"), x.args[1]).attr)
    return -math.inf


def _ceil_log2(x: Expr) -> Expr:
    """`si32(ceil(log2(x)))` from the exponent field, with the logarithm rounded to float32 as it is anywhere else.

    The rounding takes up to 44 floats above a power of two down to its exponent. So close to it, a straight line does
    for the logarithm.
    """
    bits = _bits(x, "si32")
    exponent = b.sub(b.shr(bits, 23), 127)
    whole = b.cast(exponent, "f32")
    rounded = b.add(b.mul(b.cast(b.and_(bits, 0x7FFFFF), "f32"), 2.0**-23 / math.log(2)), whole)
    return _where_normal(x, b.select(b.lt(whole, rounded), b.add(exponent, 1), exponent))


def _exponent_above(x: Expr) -> Expr:
    """The least n with `x` <= 2**n: any fraction carries into the exponent field."""
    return _where_normal(x, b.shr(b.add(_bits(x, "si32"), 0x7FFFFF - (127 << 23)), 23))


def _where_normal(x: Expr, normal: Expr) -> Expr:
    """`normal` for a positive normal `x`, and else the integer that its logarithm is cast to."""
    if (least := _least(x)) >= 2.0**-126:  # The maximum changes nothing, but its bound makes a power of it cheap.
        return b.maximum(b.select(b.lt(x, math.inf), normal, b.cast(x, "si32")), math.frexp(min(least, 1.0))[1] - 1)
    return b.select(_is_positive_normal(x), normal, b.cast(b.op("log", x), "si32"))


def _floor_to_integer(x: Expr) -> Expr:
    """An integer has no signed zero, and its cast saturates only where a float has no fraction."""
    near = b.cast(b.cast(x, "si32"), "f32")
    return b.cast(b.select(b.lt(x, near), b.sub(near, 1.0), near), "si32")


def _ceil_to_integer(x: Expr) -> Expr:
    near = b.cast(b.cast(x, "si32"), "f32")
    return b.cast(b.select(b.lt(near, x), b.add(near, 1.0), near), "si32")


def _long_log2(x: Expr) -> tuple[Expr, Expr]:
    """log2(x) as the sum of two floats, good to about 30 bits, from log(m) = 2 atanh((m - 1) / (m + 1))."""
    exponent, mantissa = _split(x)
    above, inverse = b.sub(mantissa, 1.0), b.div(1.0, b.add(mantissa, 1.0))
    ratio = b.mul(above, inverse)
    missing = b.mul(_fma(b.op("neg", ratio), above, _fma(ratio, -2.0, above)), inverse)
    square, scale = b.mul(ratio, ratio), types.represent(_TWO_BY_LN2, "f32")
    head = b.mul(ratio, scale)
    tail = _fma(ratio, _TWO_BY_LN2 - scale, _fma(ratio, scale, b.op("neg", head)))
    tail = _fma(_fma(missing, square, missing), scale, tail)
    high, normal = b.add(exponent, head), _is_positive_normal(x)
    low = _fma(b.mul(ratio, square), _polynomial(square, _ATANH), b.add(tail, b.add(b.sub(exponent, high), head)))
    return b.select(normal, high, b.op("log", x)), b.select(normal, low, 0.0)


def _log1p(x: Expr) -> Expr:
    """log(u) * x / (u - 1) with u = 1 + x, whose rounding the quotient undoes."""
    u = b.add(x, 1.0)
    corrected = b.mul(b.op("log", u), b.div(x, b.sub(u, 1.0)))
    return b.select(b.or_(b.eq(u, 1.0), b.eq(x, math.inf)), x, corrected)


def _pow(x: Expr, y: Expr) -> Expr:
    """An error in the logarithm is multiplied by y, so the machine's own is not precise enough."""
    (high, low), bounded = _long_log2(_abs(x)), b.clamp(y, -(2.0**64), 2.0**64)
    whole, power = _nearest_power(b.mul(bounded, b.add(high, low)))
    fraction = _fma(bounded, low, _fma(bounded, high, b.op("neg", whole)))
    size = b.mul(b.op("exp", b.mul(fraction, math.log(2))), power)
    integer = b.eq(_round(y), y)
    odd = b.and_(integer, b.ne(_round(b.mul(y, 0.5)), b.mul(y, 0.5)))
    complex_ = b.and_(b.not_(integer), b.and_(b.lt(x, 0.0), b.lt(-math.inf, x)))
    signed = b.select(complex_, math.nan, b.select(odd, _with_sign(size, x), size))
    return b.select(b.or_(b.eq(y, 0.0), b.eq(x, 1.0)), 1.0, signed)


def _tanh(x: Expr) -> Expr:
    size, square = _abs(x), b.mul(x, x)
    near = _fma(b.mul(size, square), _polynomial(square, _TANH), size)
    far = b.add(b.div(-2.0, b.add(b.op("exp", b.add(size, size)), 1.0)), 1.0)
    return _with_sign(b.select(b.lt(size, 0.55), near, far), x)


def _erf(x: Expr) -> Expr:
    size = _abs(x)
    near = _fma(size, _polynomial(b.mul(x, x), _ERF), size)
    far = b.sub(1.0, b.op("exp", _polynomial(b.sub(b.minimum(size, 4.0), 1.0), _LOG_ERFC)))
    return _with_sign(b.select(b.le(1.0, size), far, near), x)


def _inverse_tau_table() -> Expr:
    """In lane j, the 32 bits of `_INVERSE_TAU` from its byte j on."""
    lane = b.lane(types.LANES)
    words = b.const(_INVERSE_TAU, "ui32")
    for word in range(6, -1, -1):
        words = b.select(b.lt(lane, 4 * word + 4), b.const(_INVERSE_TAU >> 32 * (7 - word), "ui32"), words)
    shift = b.cast(b.shl(b.and_(lane, 3), 3), "ui32")
    following = b.permute(words, b.and_(b.add(lane, 4), types.LANES - 1))
    return b.or_(b.shl(words, shift), b.shr(b.shr(following, 1), b.sub(31, shift)))


def _quarter_turns(size: Expr) -> tuple[Expr, Expr]:
    """n and r with `size` = n * pi / 2 + r, for every finite size: the turns are found in 64-bit fixed point."""
    bits, table = _bits(size), _inverse_tau_table()
    mantissa = b.shl(b.or_(b.and_(bits, 0x7FFFFF), 0x800000), b.and_(b.shr(bits, 23), 7))
    byte = b.maximum(b.sub(b.cast(b.shr(bits, 26), "si32"), 15), 0)
    first, second, third = (b.permute(table, b.add(byte, skip)) for skip in (0, 4, 8))
    middle = b.mul(mantissa, second)
    low = b.add(middle, b.op("mulhi", mantissa, third))
    high = b.add(b.mul(mantissa, first), b.op("mulhi", mantissa, second))
    high = b.select(b.lt(low, middle), b.add(high, 1), high)
    turns = b.shr(b.add(high, 1 << 29), 30)
    rest = b.cast(b.sub(high, b.shl(turns, 30)), "si32")
    fraction = _fma(b.cast(b.cast(b.shr(low, 1), "si32"), "f32"), 2.0**-31, b.cast(rest, "f32"))
    small = b.lt(size, math.pi / 4)
    return b.select(small, b.const(0, "ui32"), turns), b.select(small, size, b.mul(fraction, math.tau / 2**32))


def _sine(x: Expr, cosine: bool) -> Expr:
    turns, rest = _quarter_turns(_abs(x))
    turns, square = b.add(turns, int(cosine)), b.mul(rest, rest)
    odd = _fma(b.mul(rest, square), _polynomial(square, _SIN), rest)
    even = b.add(b.mul(square, _polynomial(square, _COS)), 1.0)
    sign = b.shl(turns, 30) if cosine else b.xor(b.shl(turns, 30), _bits(x))
    value = b.xor(_bits(b.select(b.eq(b.and_(turns, 1), 0), odd, even)), b.and_(sign, _SIGN))
    return b.select(b.lt(_abs(x), math.inf), _float(value), math.nan)


EXPANSIONS: dict[str, Callable[..., Expr]] = {
    "exponent_above": _exponent_above,
    "reciprocal": lambda x: b.div(1.0, x),
    "rsqrt": lambda x: b.div(1.0, b.op("sqrt", x)),
    "sigmoid": lambda x: b.div(1.0, b.add(exp_of_minus(x), 1.0)),
    "exp2": _exp2,
    "exp10": _exp10,
    "log2": _log2,
    "log10": lambda x: b.mul(b.op("log", x), 1 / math.log(10)),
    "log1p": _log1p,
    "pow": _pow,
    "tanh": _tanh,
    "erf": _erf,
    "sin": lambda x: _sine(x, cosine=False),
    "cos": lambda x: _sine(x, cosine=True),
    "round": _round,
    "round_away": _round_away,
    "floor": _floor,
    "ceil": lambda x: b.op("neg", _floor(b.op("neg", x))),
    "trunc": lambda x: _with_sign(_floor(_abs(x)), x),
    "copysign": lambda size, sign: _with_sign(_abs(size), sign),
}

TO_INTEGER: dict[tuple[str, ...], Callable[[Expr], Expr]] = {
    ("ceil", "log2"): _ceil_log2,
    ("ceil",): _ceil_to_integer,
    ("floor",): _floor_to_integer,
    ("trunc",): lambda x: b.cast(x, "si32"),
    ("round",): lambda x: b.make("nearest", (x,), "si32"),
}
"""Shorter forms of `si32(f(g(x)))`, by the names of f and g. The first that fits is taken."""
