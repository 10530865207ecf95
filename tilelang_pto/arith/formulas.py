"""Conditions on integer terms. The constructors simplify, so the usual ones come out as `TRUE` or `FALSE`."""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from tilelang_pto.arith.terms import ZERO, Term, Var, apply, constant

# A quantifier over this many values is written out.
_FEW = 8


class Formula:
    """Negation is pushed down to the inequalities, and stops only at a quantifier."""

    variables: tuple[Var, ...]
    size: int

    def __hash__(self) -> int:
        return self._hash

    def _identify(self, key: Any) -> None:
        self._key, self._hash = key, hash(key)

    def __eq__(self, other: object) -> bool:
        return self is other or isinstance(other, Formula) and self._hash == other._hash and self._key == other._key

    def __and__(self, other: Formula) -> Formula:
        if other is TRUE or self is FALSE or self is other:
            return self
        return other if self is TRUE or other is FALSE else all_of((self, other))

    def __or__(self, other: Formula) -> Formula:
        if other is FALSE or self is TRUE or self is other:
            return self
        return other if self is FALSE or other is TRUE else any_of((self, other))

    def __invert__(self) -> Formula:
        return self._negation

    @functools.cached_property
    def _negation(self) -> Formula:
        match self:
            case NonNegative():
                return non_negative(self.term * -1 - 1)
            case Junction():
                return (any_of if self.every else all_of)(~item for item in self.items)
        assert isinstance(self, Exists)
        return Exists(self.var, self.body, not self.holds)

    @property
    def conjuncts(self) -> tuple[Formula, ...]:
        return self.items if isinstance(self, Junction) and self.every else (self,)

    def substitute(self, values: Mapping[Var, Term]) -> Formula:
        """Only meaningful where each value lies in its variable's range, since the ranges are already folded in."""
        if not any(var in values for var in self.variables):
            return self
        match self:
            case NonNegative():
                return non_negative(self.term.substitute(values))
            case Junction():
                return self.rebuild(item.substitute(values) for item in self.items)
        assert isinstance(self, Exists)
        found = exists(self.var, self.body.substitute({k: v for k, v in values.items() if k is not self.var}))
        return found if self.holds else ~found

    def assuming(self, unknown: Collection[Var], outcome: Formula) -> Formula:
        """Replace every test of an `unknown` variable: by `TRUE` for "may hold", by `FALSE` for "must hold"."""
        if not any(var in unknown for var in self.variables):
            return self
        if isinstance(self, Junction):
            return self.rebuild(item.assuming(unknown, outcome) for item in self.items)
        return outcome

    def filled(self, blanks: Mapping[Var, Formula]) -> Formula:
        """Replace each `blank(var)`, none of which is negated, by a formula."""
        if not any(var in blanks for var in self.variables):
            return self
        if isinstance(self, Junction):
            return self.rebuild(item.filled(blanks) for item in self.items)
        return exists(self.var, self.body.filled(blanks)) if isinstance(self, Exists) else blanks[self.variables[0]]

    def evaluate(self, values: Mapping[Var, Any]) -> Any:
        """The formula at NumPy arrays of values. Quantified variables must have a finite range."""
        match self:
            case NonNegative():
                return np.asarray(self.term.evaluate(values)) >= 0
            case Junction():
                combine = np.logical_and if self.every else np.logical_or
                return functools.reduce(combine, (item.evaluate(values) for item in self.items), np.bool_(self.every))
        assert isinstance(self, Exists)
        widened = {var: np.asarray(values[var])[..., None] for var in self.variables}
        found = self.body.evaluate({**widened, self.var: np.arange(int(self.var.lo), int(self.var.hi) + 1)})
        return np.any(found, axis=-1) == self.holds

    def margin(self) -> Term:
        """A term that is non-negative exactly where this formula, which has no quantifier, holds."""
        if isinstance(self, NonNegative):
            return self.term
        assert isinstance(self, Junction)
        if not self.items:
            return ZERO if self.every else constant(-1)
        return functools.reduce(
            functools.partial(apply, "min" if self.every else "max"), (item.margin() for item in self.items)
        )


class NonNegative(Formula):
    def __init__(self, term: Term) -> None:
        self.term = term
        self._identify((term.slope, term.const))
        self.variables, self.size = term.variables, term.size


class Junction(Formula):
    """All of the items if `every`, else any of them."""

    def __init__(self, every: bool, items: tuple[Formula, ...]) -> None:
        self.every, self.items = every, items
        self._identify((every, frozenset(items)))
        self.variables = tuple({var: None for item in items for var in item.variables})
        self.size = sum(item.size for item in items)

    def rebuild(self, items: Iterable[Formula]) -> Formula:
        return all_of(items) if self.every else any_of(items)


class Exists(Formula):
    """Whether some value of `var` satisfies `body` equals `holds`."""

    def __init__(self, var: Var, body: Formula, holds: bool = True) -> None:
        self.var, self.body, self.holds = var, body, holds
        self._identify((var, body, holds))
        self.variables = tuple(other for other in body.variables if other is not var)
        self.size = body.size + 1


TRUE: Formula = Junction(True, ())
FALSE: Formula = Junction(False, ())


def non_negative(term: Term) -> Formula:
    if term.lo >= 0:
        return TRUE
    if term.hi < 0:
        return FALSE
    for op in term.operations if term.size <= 12 else ():
        if op.name in ("min", "max", "choose"):
            factor = term.terms[op]
            rest = term - Term({op: factor})
            first, second = (non_negative(rest + arg * factor) for arg in op.args[-2:])
            if op.name == "choose":
                test = non_negative(op.args[0])
                return test & first | ~test & second
            return first & second if (op.name == "min") == (factor > 0) else first | second
    step = term.step
    return NonNegative(term.over(step) if step > 1 else term)


def blank(var: Var) -> Formula:
    """A stand-in for a formula that `Formula.filled` will supply."""
    return NonNegative(var.term)


def at_most(a: Term, b: Term | int) -> Formula:
    return non_negative(a * -1 + b)


def less(a: Term, b: Term | int) -> Formula:
    return at_most(a + 1, b)


def equal(a: Term, b: Term | int) -> Formula:
    return non_negative(a - b) & at_most(a, b)


def within(term: Term, start: Term | int, stop: Term | int) -> Formula:
    return non_negative(term - start) & less(term, stop)


COMPARE = {
    "eq": equal,
    "ne": lambda a, b: ~equal(a, b),
    "lt": less,
    "le": at_most,
    "gt": lambda a, b: less(b, a),
    "ge": lambda a, b: at_most(b, a),
}


def choose(condition: Formula, a: Term, b: Term) -> Term:
    return apply("choose", condition.margin(), a, b)


def all_of(items: Iterable[Formula]) -> Formula:
    parts = [item for item in items if item is not TRUE]
    return parts[0] if len(parts) == 1 else _join(True, parts)


def any_of(items: Iterable[Formula]) -> Formula:
    """Factors out what the items share, so that the two sides of a select merge again."""
    choices = [item for item in items if item is not FALSE]
    if len(choices) < 2:
        return choices[0] if choices else FALSE
    shared = [part for part in choices[0].conjuncts if all(part in other.conjuncts for other in choices[1:])]
    if not shared:
        return _join(False, choices)
    rests = (all_of(part for part in choice.conjuncts if part not in shared) for choice in choices)
    return all_of((*shared, any_of(rests)))


def _join(every: bool, items: Iterable[Formula]) -> Formula:
    decided, neutral = (FALSE, TRUE) if every else (TRUE, FALSE)
    bounds: dict[Any, NonNegative] = {}
    others: dict[Formula, None] = {}
    for outer in items:
        for item in outer.items if isinstance(outer, Junction) and outer.every == every else (outer,):
            if item is decided:
                return decided
            if not isinstance(item, NonNegative):
                others[item] = None
            elif (old := bounds.get(item.term.slope)) is None or (item.term.const < old.term.const) == every:
                bounds[item.term.slope] = item

    def settles(item: Formula) -> bool:
        """Whether a sibling implies `item` in a conjunction, or is implied by it in a disjunction."""
        if not isinstance(item, NonNegative):
            return item in others
        old = bounds.get(item.term.slope)
        return old is not None and (old.term.const <= item.term.const if every else old.term.const >= item.term.const)

    if len(bounds) > 1 and any(settles(~bound) for bound in bounds.values()):
        return decided
    kept: list[Formula] = [*bounds.values()]
    changed = False
    for item in others:
        if isinstance(item, Junction):
            if any(settles(inner) for inner in item.items):
                continue
            live = [inner for inner in item.items if not (isinstance(inner, NonNegative) and settles(~inner))]
            if len(live) < len(item.items):
                item, changed = item.rebuild(live), True
        kept.append(item)
    if changed:
        return _join(every, kept)
    return kept[0] if len(kept) == 1 else Junction(every, tuple(kept)) if kept else neutral


def exists(var: Var, body: Formula) -> Formula:
    """Some value in the range of `var` satisfies `body`. The variable is eliminated where that is exact and cheap."""
    if var not in body.variables:
        return body
    if isinstance(body, Junction) and not body.every:
        return any_of(exists(var, item) for item in body.items)
    outside = all_of(item for item in body.conjuncts if var not in item.variables)
    inside = [item for item in body.conjuncts if var in item.variables]
    split = next((item for item in inside if isinstance(item, Junction)), None)
    if split is not None and sum(item.size for item in inside) <= 12:
        rest = all_of(item for item in inside if item is not split)
        return outside & any_of(exists(var, rest & item) for item in split.items)
    shadow = _eliminate(var, inside)
    if shadow is None and var.hi - var.lo < _FEW and sum(item.size for item in inside) <= 12:
        values = range(int(var.lo), int(var.hi) + 1)
        shadow = any_of(all_of(inside).substitute({var: constant(value)}) for value in values)
    return outside & (Exists(var, all_of(inside)) if shadow is None else shadow)


def _eliminate(var: Var, bounds: list[Formula]) -> Formula | None:
    """Fourier-Motzkin, which is exact on integers if one factor of each pair of bounds is 1."""
    lower = [] if math.isinf(var.lo) else [Term({var: 1}, -int(var.lo))]
    upper = [] if math.isinf(var.hi) else [Term({var: -1}, int(var.hi))]
    for bound in bounds:
        if not isinstance(bound, NonNegative) or any(var in op.variables for op in bound.term.operations):
            return None
        (lower if bound.term.terms[var] > 0 else upper).append(bound.term)
    pairs = [(a, a.terms[var], b, -b.terms[var]) for a in lower for b in upper]
    if len(pairs) > 25 or any(up > 1 and down > 1 for _, up, _, down in pairs):
        return None
    return all_of(non_negative(a * down + b * up) for a, up, b, down in pairs)
