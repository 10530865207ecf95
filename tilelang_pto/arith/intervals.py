"""Interval arithmetic: bounds on the result of an integer operation, from the bounds on its operands."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

Bounds = tuple[Any, Any]
"""The least and the greatest value. Each is an integer or an infinity."""


class Interval(NamedTuple):
    """An operand that is nothing but bounds. Any object with `lo` and `hi` serves as well."""

    lo: Any
    hi: Any


def interval(op: str, operands: Sequence[Any]) -> Bounds | None:
    """Bounds in unbounded integers, or None where the operands give none. The bounds of a shift must be finite."""
    rule = _RULES.get(op)
    return rule(*operands) if rule else None


def _corners(function: Callable[[Any, Any], Any], a: Any, b: Any) -> Bounds:
    values = function(a.lo, b.lo), function(a.lo, b.hi), function(a.hi, b.lo), function(a.hi, b.hi)
    return min(values), max(values)


def _quotient(x: Any, y: Any) -> Any:
    return x if abs(x) == math.inf else -(x < 0) if y == math.inf else x // y


def _and(a: Any, b: Any) -> Bounds | None:
    return (0, min(x.hi for x in (a, b) if x.lo >= 0)) if max(a.lo, b.lo) >= 0 else None


def _or(a: Any, b: Any) -> Bounds | None:
    if min(a.lo, b.lo) < 0:
        return None
    top = max(a.hi, b.hi)
    return 0, top if top == math.inf else min((1 << int(top).bit_length()) - 1, a.hi + b.hi)


_RULES: dict[str, Callable[..., Bounds | None]] = {
    "add": lambda a, b: (a.lo + b.lo, a.hi + b.hi),
    "sub": lambda a, b: (a.lo - b.hi, a.hi - b.lo),
    "mul": lambda a, b: _corners(lambda x, y: x * y if x and y else 0, a, b),
    "neg": lambda a: (-a.hi, -a.lo),
    "abs": lambda a: (0, max(-a.lo, a.hi)),
    "min": lambda a, b: (min(a.lo, b.lo), min(a.hi, b.hi)),
    "max": lambda a, b: (max(a.lo, b.lo), max(a.hi, b.hi)),
    "select": lambda _, a, b: (min(a.lo, b.lo), max(a.hi, b.hi)),
    "cast": lambda a: (a.lo, a.hi),
    "floordiv": lambda a, b: _corners(_quotient, a, b) if b.lo > 0 else None,
    "floormod": lambda a, b: (0, b.hi - 1) if b.lo > 0 else None,
    "and": _and,
    "or": _or,
    "xor": _or,
    "shl": lambda a, b: _corners(lambda x, y: x << y, a, b) if b.lo >= 0 else None,
    "shr": lambda a, b: _corners(lambda x, y: x >> y, a, b) if b.lo >= 0 else None,
}
