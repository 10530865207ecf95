"""Intervals of integer operations, from the intervals of their operands."""

from __future__ import annotations

from typing import Any

from tilelang_pto.ir import types
from tilelang_pto.ir.expr import Expr


def _corners(values: list[int]) -> tuple[int, int]:
    return min(values), max(values)


def exact_interval(op: str, args: tuple[Expr, ...]) -> tuple[int, int] | None:
    """Bounds of the result in unbounded integers, where the operands give any."""
    if not args or types.is_float(args[-1].dtype):
        return None
    a, b = args[0], args[-1]
    if op == "add":
        return a.lo + b.lo, a.hi + b.hi
    if op == "sub":
        return a.lo - b.hi, a.hi - b.lo
    if op == "neg":
        return -a.hi, -a.lo
    if op == "abs":
        return 0, max(-a.lo, a.hi)
    if op == "mul":
        return _corners([x * y for x in (a.lo, a.hi) for y in (b.lo, b.hi)])
    if op == "min":
        return min(a.lo, b.lo), min(a.hi, b.hi)
    if op == "max":
        return max(a.lo, b.lo), max(a.hi, b.hi)
    if op == "select":
        return min(args[1].lo, b.lo), max(args[1].hi, b.hi)
    if op == "cast":
        return a.lo, a.hi
    if op == "floordiv" and b.lo > 0:
        return _corners([x // y for x in (a.lo, a.hi) for y in (b.lo, b.hi)])
    if op == "floormod" and b.lo > 0:
        return 0, b.hi - 1
    if op == "and" and max(a.lo, b.lo) >= 0:
        return 0, min(x.hi for x in args if x.lo >= 0)
    if op in ("or", "xor") and min(a.lo, b.lo) >= 0:
        return 0, (1 << max(a.hi, b.hi).bit_length()) - 1
    if op in ("shl", "shr") and b.lo >= 0 and b.hi < types.bits_of(a.dtype):
        return _corners([x << y if op == "shl" else x >> y for x in (a.lo, a.hi) for y in (b.lo, b.hi)])
    return None


def interval(op: str, args: tuple[Expr, ...], dtype: str) -> tuple[Any, Any]:
    """Bounds of the result as `dtype` holds it."""
    whole = types.value_range(dtype)
    exact = exact_interval(op, args) if types.is_int(dtype) else None
    return exact if exact and whole[0] <= exact[0] and exact[1] <= whole[1] else whole
