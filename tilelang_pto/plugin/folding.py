"""Stops TVM from folding what changes a value while a `T.SimdVF` region is traced.

TVM's operators turn `x * 0.0` and `0.0 / x` into 0, and `x + 0.0` into `x`, before any pass sees the kernel. That is
wrong for infinities, NaN and the sign of zero. TileLang's first Simplify folds the same nodes, so stock targets print
what they would have. Outside regions the folding stays: there, scripts that work today count on `0.0 * C[i]` not
reading `C`.

A serial loop simplifies its extent as if nothing overflowed. It cannot look into a name.
"""

from __future__ import annotations

import numbers
from typing import Any

from tilelang.ascend.language import frame
from tvm.tirx.script import builder

from tilelang_pto.plugin import state
from tilelang_pto.tir import nodes, tirx

_LITERALS = (numbers.Real, tirx.IntImm, tirx.FloatImm)
_LARGEST_STRIDE = 1 << 20


def _is_zero(value: Any) -> bool:
    return isinstance(value, _LITERALS) and getattr(value, "value", value) == 0


def unfolded(stock: Any, a: Any, b: Any, *span: Any) -> Any:
    one_literal = frame._inside_simdvf[0] and isinstance(a, _LITERALS) != isinstance(b, _LITERALS)
    if one_literal and (_is_zero(a) or _is_zero(b)) and state.enabled():
        # TVM still chooses the result's type: it is shown a variable where the zero stands.
        zero = a if _is_zero(a) else b
        literal = (
            zero if isinstance(zero, tirx.PrimExpr) else tirx.const(zero if isinstance(zero, int) else float(zero))
        )
        stand_in = tirx.Var("zero", literal.dtype)
        node = stock(*((stand_in, b) if zero is a else (a, stand_in)), *span)
        if "float" in str(node.dtype) and node.dtype.lanes == 1:
            typed = tirx.FloatImm(node.dtype, float(literal.value))
            return type(node)(typed, node.b) if zero is a else type(node)(node.a, typed)
    return stock(a, b, *span)


def _is_hash(bound: Any) -> bool:
    """Whether a loop bound has a factor too large for a count. Other bounds are left for TileLang to simplify."""
    products = nodes(bound, tirx.Mul) if isinstance(bound, tirx.PrimExpr) else []
    return any(isinstance(x, tirx.IntImm) and abs(x.value) > _LARGEST_STRIDE for p in products for x in (p.a, p.b))


def with_named_bounds(stock: Any, start: Any, stop: Any, *rest: Any) -> Any:
    if frame._inside_simdvf[0] and state.enabled():
        start, stop = (builder.bind(bound) if _is_hash(bound) else bound for bound in (start, stop))
    return stock(start, stop, *rest)
