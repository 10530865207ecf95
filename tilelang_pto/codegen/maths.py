"""Float32 functions, built from the four that the machine has: `exp`, `log`, `sqrt` and division."""

from __future__ import annotations

import math
from collections.abc import Callable

from tilelang_pto.ir import build as b
from tilelang_pto.ir.expr import Expr


def _copysign(size: Expr, sign: Expr) -> Expr:
    bits = b.or_(b.bitcast(b.op("abs", size), "ui32"), b.and_(b.bitcast(sign, "ui32"), 1 << 31))
    return b.bitcast(bits, "f32")


def _round(x: Expr) -> Expr:
    size = b.op("abs", x)
    return b.select(b.lt(size, 2.0**23), _copysign(b.sub(b.add(size, 2.0**23), 2.0**23), x), x)


def _floor(x: Expr) -> Expr:
    near = _round(x)
    return b.select(b.lt(x, near), b.sub(near, 1.0), near)


def _tanh(x: Expr) -> Expr:
    return b.sub(1.0, b.div(2.0, b.add(b.op("exp", b.mul(x, 2.0)), 1.0)))


def precise_division(x: Expr, y: Expr) -> Expr:
    return b.div(x, y)


EXPANSIONS: dict[str, Callable[..., Expr]] = {
    "rsqrt": lambda x: b.div(1.0, b.op("sqrt", x)),
    "sigmoid": lambda x: b.div(1.0, b.add(b.op("exp", b.op("neg", x)), 1.0)),
    "exp2": lambda x: b.op("exp", b.mul(x, math.log(2))),
    "log2": lambda x: b.mul(b.op("log", x), 1 / math.log(2)),
    "tanh": _tanh,
    "round": _round,
    "floor": _floor,
    "ceil": lambda x: b.op("neg", _floor(b.op("neg", x))),
    "trunc": lambda x: _copysign(_floor(b.op("abs", x)), x),
    "copysign": _copysign,
}
