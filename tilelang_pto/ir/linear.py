"""Integer expressions as sums of multiples of atoms, the form in which addresses are compared."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from tilelang_pto.ir.expr import Expr, postorder

_MAX_TERMS = 12
"""A longer sum is data rather than an address, and counts as one atom."""


@dataclass(frozen=True)
class Linear:
    """`const + sum(coefficient * atom)`, in unbounded integers."""

    terms: dict[Expr, int]
    const: int = 0

    def plus(self, other: Linear, times: int = 1) -> Linear:
        terms = dict(self.terms)
        for atom, coefficient in other.terms.items():
            total = terms.get(atom, 0) + coefficient * times
            if total:
                terms[atom] = total
            else:
                terms.pop(atom, None)
        return Linear(terms, self.const + other.const * times)

    def minus(self, other: Linear) -> Linear:
        return self.plus(other, -1)

    def times(self, factor: int) -> Linear:
        return self if factor == 1 else Linear({}).plus(self, factor)

    def shifted(self, amount: int) -> Linear:
        return Linear(self.terms, self.const + amount)

    def over(self, divisor: int) -> Linear:
        """The exact quotient of a form that `divisor` divides."""
        return Linear({atom: value // divisor for atom, value in self.terms.items()}, self.const // divisor)

    def split(self, wanted: Callable[[Expr, int], bool]) -> tuple[Linear, Linear]:
        """The terms that `wanted` accepts, and the rest with the constant."""
        chosen = {atom: value for atom, value in self.terms.items() if wanted(atom, value)}
        rest = {atom: value for atom, value in self.terms.items() if atom not in chosen}
        return Linear(chosen), Linear(rest, self.const)

    def bounds(self) -> tuple[int, int]:
        low = high = self.const
        for atom, value in self.terms.items():
            low += value * (atom.lo if value > 0 else atom.hi)
            high += value * (atom.hi if value > 0 else atom.lo)
        return low, high

    def fits(self) -> bool:
        """Whether no value of the atoms makes the 32-bit sum wrap."""
        low, high = self.bounds()
        return low >= -(2**31) and high < 2**31

    def multiple_of(self, factor: int) -> bool:
        return math.gcd(self.const, *self.terms.values()) % factor == 0


def _is_sum(node: Expr) -> bool:
    if node.dtype != "si32":
        return False
    return node.op in ("add", "sub", "neg") or (node.op in ("mul", "shl") and node.args[1].is_const)


def _form(node: Expr) -> Linear:
    if node.is_const:
        return Linear({}, int(node.attr))
    return node.form or Linear({node: 1})


def linear(root: Expr) -> Linear:
    """`root` as a linear form, equal to it modulo 2**32."""
    if root.form is None and _is_sum(root):
        for node in postorder([root], enter=lambda node: node.form is None and _is_sum(node)):
            first, last = _form(node.args[0]), _form(node.args[-1])
            if node.op in ("add", "sub"):
                form = first.plus(last, 1 if node.op == "add" else -1)
            else:
                form = first.times({"neg": -1, "mul": last.const, "shl": 1 << last.const % 32}[node.op])
            tame = len(form.terms) <= _MAX_TERMS and all(abs(v) < 2**31 for v in (form.const, *form.terms.values()))
            node.form = form if tame else Linear({node: 1})
    return _form(root)
