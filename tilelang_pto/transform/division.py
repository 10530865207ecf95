"""IEEE division without branches, on a machine whose `vdiv` is within 1 ulp and flushes subnormals.

`vdiv` only gives an estimate. Multiplications and fused multiply-adds, which keep subnormals, correct it.
"""

from __future__ import annotations

from collections import Counter

import ml_dtypes

from tilelang_pto.ir import build as b
from tilelang_pto.ir.expr import Expr, stamp
from tilelang_pto.ir.stmt import Block, map_nodes, nodes
from tilelang_pto.isa import types

_SIGN = 1 << 31
_LIFT = 2.0**64
"""Scales a small quotient so that its rounding error is a normal number."""


def _bits(x: Expr) -> Expr:
    return b.bitcast(x, "ui32")


def _float(bits: Expr) -> Expr:
    return b.bitcast(bits, "f32")


def _fma(x: Expr, y: Expr, z: b.Operand) -> Expr:
    if x.is_const and y.is_const and isinstance(z, float):
        return b.const(x.attr * y.attr + z, "f32")
    return b.op("fma", x, y, z)


def _abs(x: Expr) -> Expr:
    return b.op("abs", x)


def _minus_abs(x: Expr) -> Expr:
    return _float(b.or_(_bits(x), _SIGN))


def _either(condition: Expr, if_true: float, if_false: float) -> Expr:
    return b.select(condition, b.const(if_true, "f32"), if_false)


def _minus_reciprocal(size: Expr) -> tuple[Expr, Expr]:
    """Two floats that are not positive, whose sum is -1 / size, too large in magnitude by about one part in 2**31."""
    high = b.div(2.0**-21 - 1, size)
    # The error is NaN where `size` is 0 or infinite. As an integer that is large, and the minimum replaces it.
    error = _float(b.minimum(_bits(_fma(size, high, 1.0)), _bits(b.const(2.0**-20, "f32"))))
    return high, b.mul(high, b.mul(error, 1 + 2.0**-10))


def _by_reciprocal(x: Expr, y: Expr) -> Expr:
    """The float32 quotient: an estimate on the result's own grid, plus the exact remainder over y, rounded once.

    Of its 29 instructions, 13 depend on y alone.

    A quotient that is no tie lies more than 2**-25 ulp from one. The correction, rounded to 24 bits from a product that
    errs slightly upwards, is therefore half an ulp for a tie and for nothing else. The signs are arranged so that a
    correction of zero is -0.0, which changes no sum.
    """
    minus_y = _minus_abs(y)
    scale = _either(b.lt(-(2.0**-48), minus_y), -(2.0**48), -(2.0**-16))
    size = b.mul(minus_y, scale)
    high, low = _minus_reciprocal(size)
    small = b.lt(b.maximum(minus_y, -(2.0**40)), _minus_abs(x))
    up, down = _either(small, _LIFT, 1.0), _either(small, 1 / _LIFT, 1.0)
    minus_x = b.mul(x, b.mul(up, _float(b.xor(_bits(scale), b.and_(_bits(y), _SIGN)))))
    estimate = b.mul(_fma(minus_x, high, b.mul(minus_x, low)), down)
    lifted = b.mul(estimate, up)
    excess = _fma(lifted, size, minus_x)
    quotient = _fma(_fma(excess, high, b.mul(excess, low)), down, estimate)
    return b.select(b.eq(quotient, quotient), quotient, lifted)  # Without a remainder, it is 0, infinite or NaN.


def _in_range(x: Expr, y: Expr) -> tuple[Expr, Expr, Expr, Expr]:
    """The machine's float32 quotient, the dividend and the divisor that gave it, and the factor that it lacks.

    A tiny x is scaled with y, so that remainders are exact. `vdiv` finds the quotient too large by 2**25, which
    lifts it over the subnormals. A large quotient is held too small until it is rounded, and only then overflows.
    """
    scale = _either(b.lt(_abs(x), 2.0**-100), 2.0**48, 1.0)
    small = b.lt(b.minimum(_abs(x), 2.0**78), _abs(y))
    up = _either(small, 1.0, 2.0**49)
    top, bottom = b.mul(x, scale), b.mul(b.mul(y, scale), up)
    return b.mul(b.div(top, b.mul(bottom, 2.0**-25)), 2.0**-25), top, bottom, up


def _by_neighbours(x: Expr, y: Expr) -> Expr:
    """The float32 quotient: the machine's, or its neighbour if that leaves the smaller remainder.

    A zero, infinite or NaN operand gives a remainder that no other is smaller than.
    """
    near, top, bottom, up = _in_range(x, y)
    minus_top = _float(b.xor(_bits(top), _SIGN))
    excess = _fma(near, bottom, minus_top)
    step = b.or_(b.shr(b.bitcast(b.xor(_bits(excess), _bits(minus_top)), "si32"), 31), 1)
    other = _float(b.add(b.bitcast(near, "si32"), step))
    to_beat = _float(b.add(_bits(_abs(excess)), b.and_(_bits(near), 1)))  # An odd quotient loses a tie.
    return b.mul(b.select(b.lt(_abs(_fma(other, bottom, minus_top)), to_beat), other, near), up)


def _narrow(x: Expr, y: Expr, dtype: str) -> Expr:
    """A float32 that rounds to the quotient of narrower operands.

    Their quotient is a tie or lies over 2 ulp of float32 from one, so the machine's error matters only at a tie. Ties
    are all subnormal in `dtype`. Among float32's own subnormals the error is at most half a step, and rounds away.
    """
    if dtype == "bf16":
        near, _, _, up = _in_range(x, y)
        return b.mul(near, up)
    down = 2.0**-126 / float(ml_dtypes.finfo(types.scalar_dtype(dtype)).smallest_normal)
    return b.mul(b.mul(b.div(x, y), down), 1 / down)


def _divided(node: Expr, shares_divisor: bool) -> Expr:
    x, y = (b.cast(arg, "f32") for arg in node.args)
    if node.dtype != "f32":
        return stamp(b.cast(_narrow(x, y, node.dtype), node.dtype), node.span)
    return stamp((_by_reciprocal if shares_divisor else _by_neighbours)(x, y), node.span)


def mark_divisions(block: Block) -> Block:
    """`block` with its float divisions marked as IEEE's. The passes then weigh each at its real cost."""

    def marked(_: Expr, node: Expr) -> Expr:
        return stamp(b.make("div", node.args, node.dtype, "ieee"), node.span) if node.op == "div" else node

    return map_nodes(block, marked)


def has_marked_division(block: Block) -> bool:
    return any(node.op == "div" and node.attr for node in nodes(block))


def round_divisions(block: Block) -> Block:
    """`block` with each float division correctly rounded, if they are marked."""
    uses = Counter(node.args[1] for node in nodes(block) if node.op == "div")

    def rounded(node: Expr, new: Expr) -> Expr:
        if not node.op == new.op == "div":
            return new
        divisor = node.args[1]
        return _divided(new, uses[divisor] > 1 or divisor.lanes <= 1 < node.lanes or divisor.is_const)

    return map_nodes(block, rounded) if uses and has_marked_division(block) else block
