"""Keeps the IEEE meaning of floats in scalar and SIMT code.

TVM's simplifier takes floats for real numbers: it negates `a < b` to `b <= a`, and folds `x == x`, `(x + y) - y` and
`x * 0`. PTODSL's `!=` is an ordered comparison, which is false for NaN. An external call with an empty name prints as
a pair of parentheses, and the simplifier cannot look through it.

Before:  not a < b;    a != b;        isnan(x);        (x + y) - y;       x * 0.0
After:   not (a < b);  not (a == b);  not (x == (x));  (x + y) + y * -1;  x * (0.0)
"""

from __future__ import annotations

import math
from typing import Any

from tvm import tirx

from tilelang_pto import tir
from tilelang_pto.tir.printed_calls import parenthesized

_COMPARISONS = ("EQ", "NE", "LT", "LE", "GT", "GE")
_VISITED = ("SBlock", "Bind", "IfThenElse", "While", "Call", "Cast", "Add", "Sub", "Mul", "Div", *_COMPARISONS)
#: The leaf that stands for every integer that is converted to a float.
_INTEGER = "integer"


def _is_float(value: Any) -> bool:
    return "float" in str(value.dtype) and value.dtype.bits >= 8 and value.dtype.lanes == 1


def _widened(value: Any) -> Any:
    """An 8-bit float may have no zero or no infinity to compare it with."""
    return value.astype("float32") if value.dtype.bits == 8 else value


def _arms(value: Any) -> list[Any]:
    """The values that a selection chooses among."""
    if isinstance(value, tirx.Select):
        return [value.true_value, value.false_value]
    return list(value.args[1:]) if tir.call_name(value) == "tirx.if_then_else" else []


class _Rewriter:
    """TileLang replaces names by their definitions, so the questions about a value look through them."""

    def __init__(self) -> None:
        self._definitions: dict[Any, Any] = {}
        self._leaves_of: dict[Any, set[Any]] = {}

    def _leaves(self, value: Any) -> set[Any]:
        """The buffers, parameters and constants of a float. Two values with none in common never become the same."""
        found: set[Any] = set()
        for node in tir.nodes(value, (tirx.Var, tirx.BufferLoad, tirx.FloatImm, tirx.Cast)):
            if isinstance(node, tirx.BufferLoad):
                found.add(node.buffer.data)
            elif isinstance(node, tirx.FloatImm):
                found.add(repr(node.value))
            elif isinstance(node, tirx.Var) and _is_float(node):
                found |= self._leaves_of.get(node, {node})
            elif isinstance(node, tirx.Cast) and _is_float(node) and not _is_float(node.value):
                found.add(_INTEGER)
        return found

    def _related(self, a: Any, b: Any) -> bool:
        return not self._leaves(a).isdisjoint(self._leaves(b))

    def _is_data(self, value: Any) -> bool:
        """Whether `value` depends on memory or on a float parameter, so that folding cannot know it."""
        return any(not isinstance(leaf, str) for leaf in self._leaves(value))

    def _defined(self, value: Any) -> Any:
        while isinstance(value, tirx.Var) and value in self._definitions:
            value = self._definitions[value]
        return value

    def _is_zero(self, value: Any) -> bool:
        value = self._defined(value)
        return isinstance(value, tirx.FloatImm) and value.value == 0

    def _may_fold_to_zero(self, value: Any) -> bool:
        """Unrolling makes a constant of what only loop variables decide."""
        value = self._defined(value)
        if isinstance(value, tirx.FloatImm):
            return bool(value.value == 0)
        return any(map(self._may_fold_to_zero, _arms(value))) or not self._is_data(value)

    def _compare(self, kind: Any, a: Any, b: Any) -> Any:
        if kind is tirx.NE:
            return tirx.Not(self._compare(tirx.EQ, a, b))
        if all(isinstance(self._defined(side), tirx.FloatImm) for side in (a, b)):
            return kind(a, b)
        return parenthesized(kind(a, parenthesized(b) if self._related(a, b) else b))

    def _truth(self, value: Any) -> Any:
        value = _widened(value)
        return self._compare(tirx.NE, value, tirx.const(0, value.dtype))

    def _classify(self, call: Any) -> Any:
        name = tir.call_name(call)
        if name not in ("tirx.isnan", "tirx.isinf", "tirx.isfinite") or not _is_float(call.args[0]):
            return None
        x = _widened(call.args[0])
        if name == "tirx.isnan":
            return self._compare(tirx.NE, x, x)
        kind = tirx.EQ if name == "tirx.isinf" else tirx.LT
        return self._compare(kind, tirx.abs(x), tirx.FloatImm(x.dtype, math.inf))

    def _arithmetic(self, node: Any) -> Any:
        kind, a, b = type(node), node.a, node.b
        if node.dtype.bits == 8 and self._related(a, b):  # Its arithmetic saturates, so not even `b * -1` is exact.
            return kind(parenthesized(a), parenthesized(parenthesized(b)))
        if kind is tirx.Sub and self._related(a, b):
            # Unlike a call, this form stays vectorizable.
            kind, b = tirx.Add, tirx.Mul(b, tirx.const(-1, b.dtype))
        folds = self._may_fold_to_zero if kind in (tirx.Mul, tirx.Div) else self._is_zero
        if kind is not tirx.Sub and folds(a) and self._is_data(b):
            a = parenthesized(a)
        elif kind is not tirx.Sub and folds(b) and self._is_data(a):
            b = parenthesized(b)
        return None if a.same_as(node.a) and b.same_as(node.b) else kind(a, b)

    def leave(self, node: Any) -> Any:
        match node:
            case tirx.Bind() if _is_float(node.var):
                self._definitions[node.var], self._leaves_of[node.var] = node.value, self._leaves(node.value)
            case tirx.IfThenElse() | tirx.While() if _is_float(node.condition):
                return tir.replace(node, condition=self._truth(node.condition))
            case tirx.Cast() if str(node.dtype) == "bool" and _is_float(node.value):
                return self._truth(node.value)
            case tirx.Call():
                return self._classify(node)
            case tirx.expr.CmpExpr() if _is_float(node.a):
                return self._compare(type(node), node.a, node.b)
            case tirx.expr.BinaryOpExpr() if _is_float(node):
                return self._arithmetic(node)
        return None


def ieee_floats(body: Any) -> Any:
    return tir.rewrite(body, _Rewriter().leave, *(getattr(tirx, name) for name in _VISITED), skip=(tir.SIMD,))
