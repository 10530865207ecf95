"""Whether a formula can hold: by eliminating the variables of a simple one, and else by the integer set library isl."""

from __future__ import annotations

import contextlib
import functools
import math
from typing import Any

from tilelang_pto.arith.formulas import FALSE, TRUE, Exists, Formula, Junction, NonNegative, equal, exists
from tilelang_pto.arith.terms import Op, Term, Var

# isl counts its own steps, so the limit gives the same answer on every machine.
_MOST_STEPS = 300_000
_SIMPLE = 6


def satisfiable(formula: Formula) -> bool:
    """Exact for sums, `min`, `max`, and division by constants. Where it cannot decide, the answer is yes."""
    closed = formula
    if formula.size <= _SIMPLE:  # This spares most kernels the import of isl.
        for var in formula.variables:
            closed = exists(var, closed)
    return closed is TRUE or closed is not FALSE and _IntegerSets(formula).satisfiable()


def extremes(term: Term, formula: Formula) -> tuple[float, float]:
    """Bounds on `term` where `formula` holds. Where it cannot decide, they are wider."""
    value = Var()
    return _IntegerSets(formula & equal(value.term, term)).extremes(value)


def first_point(formula: Formula) -> dict[Var, int]:
    """The least values of the variables at which `formula` may hold; empty if there are none, or isl gives up.

    An operation that isl lacks may take any value in its range, so the caller has to try the point.
    """
    return {} if formula is FALSE else _IntegerSets(formula).first_point()


def affine(op: Op) -> bool:
    """Whether isl can express `op` itself."""
    return op.name in ("min", "max", "choose") or op.name in ("div", "mod") and (op.args[1].value or 0) > 0


class _IntegerSets:
    """One formula as an isl set, with a dimension for each variable and each operation that isl lacks."""

    def __init__(self, formula: Formula) -> None:
        import islpy  # most kernels never get here

        self._isl: Any = islpy
        self._formula = formula
        self._dimensions: dict[Var | Op, int] = {}
        self._operations: dict[Op, Any] = {}
        self._collect(formula)
        self._context = islpy.Context()
        self._context.set_max_operations(_MOST_STEPS)
        self._space = self._isl.Space.set_alloc(self._context, 0, len(self._dimensions))

    def satisfiable(self) -> bool:
        try:
            return self._points() is not None
        except self._isl.Error:  # out of steps
            return True

    def extremes(self, var: Var) -> tuple[float, float]:
        with contextlib.suppress(self._isl.Error):
            if var in self._dimensions and (found := self._points()) is not None:
                low, high = found.dim_min_val(self._dimensions[var]), found.dim_max_val(self._dimensions[var])
                if low.is_int() and high.is_int():
                    return low.to_python(), high.to_python()
        return -math.inf, math.inf

    def first_point(self) -> dict[Var, int]:
        with contextlib.suppress(self._isl.Error):
            if (found := self._points()) is not None:
                point, kind = found.lexmin().sample_point(), self._isl.dim_type.set
                places = ((var, at) for var, at in self._dimensions.items() if isinstance(var, Var))
                return {var: point.get_coordinate_val(kind, at).to_python() for var, at in places}
        return {}

    def _points(self) -> Any:
        """None if there are none. Simple conditions go first: they often decide it, and they prune the others."""
        found = functools.reduce(self._in_range, self._dimensions, self._isl.Set.universe(self._space))
        for item in sorted(self._formula.conjuncts, key=lambda item: item.size):
            found = found.intersect(self._set(item, True))
            if found.is_empty():
                return None
        return found

    def _collect(self, item: Formula | Term) -> None:
        match item:
            case Term():
                for atom in item.terms:
                    if isinstance(atom, Op) and affine(atom):
                        for arg in atom.args:
                            self._collect(arg)
                    else:
                        self._dimensions.setdefault(atom, len(self._dimensions))
            case NonNegative():
                self._collect(item.term)
            case Junction():
                for inner in item.items:
                    self._collect(inner)
            case Exists():
                self._dimensions.setdefault(item.var, len(self._dimensions))
                self._collect(item.body)

    def _set(self, formula: Formula, larger: bool) -> Any:
        """The points of `formula`. An unknown operation under a quantifier errs towards a `larger` set, or not."""
        if isinstance(formula, NonNegative):
            return self._function(formula.term).nonneg_set()
        if isinstance(formula, Junction):
            combine = self._isl.Set.intersect if formula.every else self._isl.Set.union
            return functools.reduce(combine, (self._set(item, larger) for item in formula.items)).coalesce()
        assert isinstance(formula, Exists)
        bound = [atom for atom in self._dimensions if formula.var in atom.variables]
        if len(bound) > 1 and larger != formula.holds:
            return self._isl.Set.universe(self._space) if larger else self._isl.Set.empty(self._space)
        found = self._set(formula.body, larger == formula.holds)
        for atom in bound:
            found = self._in_range(found, atom).eliminate(self._isl.dim_type.set, self._dimensions[atom], 1)
        return found if formula.holds else found.complement()

    def _in_range(self, points: Any, atom: Var | Op) -> Any:
        for sign, bound in ((1, atom.lo), (-1, atom.hi)):
            if not math.isinf(bound):
                points = points.intersect(self._function(Term({atom: sign}, -sign * int(bound))).nonneg_set())
        return points

    def _number(self, value: int) -> Any:
        if abs(value) < 1 << 31:
            return self._isl.Val.int_from_si(self._context, value)
        return self._isl.Val.read_from_str(self._context, str(value))

    def _function(self, term: Term) -> Any:
        isl = self._isl
        linear = isl.Aff.zero_on_domain(isl.LocalSpace.from_space(self._space))
        for atom, factor in term.terms.items():
            if atom in self._dimensions:
                linear = linear.set_coefficient_val(isl.dim_type.in_, self._dimensions[atom], self._number(factor))
        total = isl.PwAff.from_aff(linear.set_constant_val(self._number(term.const)))
        for op in term.operations:
            if op not in self._dimensions:
                if op not in self._operations:
                    self._operations[op] = self._operation(op)
                total = total.add(self._operations[op].scale_val(self._number(term.terms[op])))
        return total

    def _operation(self, op: Op) -> Any:
        first, *others = (self._function(arg) for arg in op.args)
        match op.name:
            case "div":
                return first.scale_down_val(self._number(op.args[1].const)).floor()
            case "mod":
                return first.mod_val(self._number(op.args[1].const))
            case "choose":
                return first.nonneg_set().indicator_function().cond(*others)
        return first.min(*others) if op.name == "min" else first.max(*others)
