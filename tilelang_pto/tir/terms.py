"""Scalar expressions of TIR as terms and formulas."""

from __future__ import annotations

from typing import Any

from tvm import tirx

from tilelang_pto.arith.formulas import COMPARE, FALSE, TRUE, Formula, choose, equal
from tilelang_pto.arith.terms import ARITHMETIC, Term, Var, constant, manageable
from tilelang_pto.tir import call_name

TIR_NAMES = {
    **{name.title(): name for name in ("add", "sub", "mul", "min", "max")},
    **{f"tirx.bitwise_{name}": name for name in ("and", "or", "xor", "not")},
    **{"tirx.shift_left": "shl", "tirx.shift_right": "shr"},
    **{"FloorDiv": "floordiv", "FloorMod": "floormod", "Div": "truncdiv", "Mod": "truncmod"},
}
"""The operation behind each class of TIR node and each intrinsic."""
_LARGEST_FORMULA = 200


def is_integer(expr: Any) -> bool:
    return str(expr.dtype).startswith(("int", "uint")) and expr.dtype.lanes == 1


def unknown_truth() -> Formula:
    """A condition that data decides."""
    return equal(Var(0, 1, runtime=True).term, 1)


class TirTerms:
    """Translates on demand and remembers. The caller enters the `definitions` of names and the `terms` of loops."""

    def __init__(self) -> None:
        self.definitions: dict[Any, Any] = {}
        self.terms: dict[Any, Term] = {}
        self.truths: dict[Any, Formula] = {}

    def term(self, expr: Any) -> Term:
        """An integer expression. One that has no term, or that may wrap, is data."""
        if isinstance(expr, tirx.IntImm):
            return constant(int(expr))
        if expr not in self.terms:
            least = -(1 << expr.dtype.bits - 1) if str(expr.dtype).startswith("int") else 0
            most = least + (1 << expr.dtype.bits) - 1
            found = self._exact(expr) if is_integer(expr) else None
            usable = found is not None and manageable(found) and least <= found.lo and found.hi <= most
            self.terms[expr] = found if found and usable else self.data(expr, least, most)
        return self.terms[expr]

    def data(self, expr: Any, least: int, most: int) -> Term:
        return Var(least, most, runtime=True).term

    def _exact(self, expr: Any) -> Term | None:
        name = call_name(expr) or type(expr).__name__
        if isinstance(expr, tirx.Var):
            return self.term(self.definitions[expr]) if expr in self.definitions else None
        if name == "Cast":
            return self.term(expr.value) if is_integer(expr.value) else None
        if name in ("Select", "tirx.if_then_else"):
            test, a, b = (expr.condition, expr.true_value, expr.false_value) if name == "Select" else expr.args
            return choose(self.truth(test), self.term(a), self.term(b))
        if name in TIR_NAMES:
            operands = expr.args if isinstance(expr, tirx.Call) else (expr.a, expr.b)
            return ARITHMETIC[TIR_NAMES[name]](*map(self.term, operands))
        return None

    def truth(self, expr: Any) -> Formula:
        if expr not in self.truths:
            name, found = type(expr).__name__.lower(), None
            if isinstance(expr, tirx.IntImm):
                found = TRUE if int(expr) else FALSE
            elif expr in self.definitions:
                found = self.truth(self.definitions[expr])
            elif name in ("and", "or"):
                a, b = self.truth(expr.a), self.truth(expr.b)
                found = a & b if name == "and" else a | b
            elif name == "not":
                found = ~self.truth(expr.a)
            elif name in COMPARE and is_integer(expr.a):
                found = COMPARE[name](self.term(expr.a), self.term(expr.b))
            self.truths[expr] = found if found and found.size < _LARGEST_FORMULA else unknown_truth()
        return self.truths[expr]
