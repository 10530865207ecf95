"""Expressions of the region IR as terms and formulas for the solver."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

from tilelang_pto.arith import terms
from tilelang_pto.arith.formulas import COMPARE, Formula, all_of, choose, non_negative
from tilelang_pto.arith.terms import ARITHMETIC, Term
from tilelang_pto.ir.expr import Expr, Var, postorder
from tilelang_pto.isa import types


class Iteration:
    """One iteration of a nest, with a solver variable for each loop. A boolean is a term that is 0 or 1."""

    def __init__(self) -> None:
        self._variables: dict[Var, terms.Var] = {}
        self._terms: dict[Expr, Term] = {}

    def term(self, root: Expr) -> Term:
        """What has no translation may take any value within its bounds."""
        for node in postorder([root], self._terms):
            exact = self._exact(node, [self._terms[arg] for arg in node.args])
            if exact is None or not terms.manageable(exact):
                bounds = (node.lo, node.hi) if types.is_integer(node.dtype) else (0, 1)
                unknown = terms.Var(*bounds)
                exact = unknown.term
                if isinstance(node, Var):
                    self._variables[node] = unknown
            self._terms[node] = exact
        return self._terms[root]

    def holds(self, conditions: Iterable[Expr]) -> Formula:
        return all_of(map(self._truth, conditions))

    def values(self, point: dict[terms.Var, int]) -> dict[Var, int]:
        """The loop variables at a point that the solver found."""
        return {var: point[ours] for var, ours in self._variables.items() if ours in point}

    def _truth(self, node: Expr) -> Formula:
        if node.op in ("and", "or") and terms.manageable(self.term(node)) and self.term(node).operations:
            return functools.reduce(getattr(Formula, f"__{node.op}__"), map(self._truth, node.args))
        if node.op == "not":
            return ~self._truth(node.args[0])
        if node.op in COMPARE and types.is_integer(node.args[0].dtype):
            return COMPARE[node.op](*map(self.term, node.args))
        return non_negative(self.term(node) - 1)

    @staticmethod
    def _exact(node: Expr, args: list[Any]) -> Term | None:
        if any(types.is_float(part.dtype) for part in (node, *node.args)):
            return None
        if node.is_const:
            return terms.constant(int(node.attr))
        if node.op in COMPARE:
            return choose(COMPARE[node.op](*args), terms.constant(1), terms.ZERO)
        if node.op == "select":
            return terms.apply("choose", args[0] - 1, *args[1:])
        if node.dtype == "bool":
            if node.op in ("and", "or"):
                return terms.apply("min" if node.op == "and" else "max", *args)
            return args[0] * -1 + 1 if node.op == "not" else None
        found = args[0] if node.op == "cast" else ARITHMETIC[node.op](*args) if node.op in ARITHMETIC else None
        return found and terms.wrap(found, types.bits(node.dtype), types.value_range(node.dtype)[0] < 0)
