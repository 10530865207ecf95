"""The interval rules of `arith`, applied to typed expressions."""

from __future__ import annotations

from tilelang_pto.arith import intervals
from tilelang_pto.ir.expr import Expr
from tilelang_pto.isa import types


def exact_interval(op: str, args: tuple[Expr, ...]) -> tuple[int, int] | None:
    """Bounds of the result before it wraps, where the operands give any."""
    if not args or types.is_float(args[-1].dtype):
        return None
    if op in ("shl", "shr") and args[1].hi >= types.bits(args[0].dtype):
        return None
    return intervals.interval(op, args)


def interval(op: str, args: tuple[Expr, ...], dtype: str) -> intervals.Bounds:
    """Bounds of the result as `dtype` holds it."""
    whole = types.value_range(dtype)
    exact = exact_interval(op, args) if types.is_integer(dtype) else None
    return exact if exact and whole[0] <= exact[0] and exact[1] <= whole[1] else whole
