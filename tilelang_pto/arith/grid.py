"""Lists the points of a box of integers with NumPy, and evaluates terms and formulas at them."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from tilelang_pto.arith.formulas import Formula, Junction, NonNegative
from tilelang_pto.arith.terms import Term, Var

K = TypeVar("K")
Points = dict[Var, Any]
"""An array of values for each listed variable, all of one length."""

_MOST_LISTED = 1 << 20
_SAMPLE = 1 << 16


def is_small(sizes: Iterable[float]) -> bool:
    """Whether `grid` lists a box of these sizes whole."""
    return math.prod(sizes) <= _MOST_LISTED


def grid(box: Mapping[K, range], hints: Sequence[Mapping[K, int]] = ()) -> dict[K, Any]:
    """An array of values for each axis, in loop order: all of a small box, or the corners of a large one and `hints`.

    A hint is a point that the solver found. The axes that it leaves out take their first value.
    """
    sizes = [len(values) for values in box.values()]
    small = is_small(sizes)
    while not small and math.prod(sizes) > _SAMPLE:
        sizes[sizes.index(max(sizes))] //= 2
    columns = {}
    for (axis, values), size, at in zip(box.items(), sizes, np.indices(sizes), strict=True):
        column = values.start + np.where(at < (size + 1) // 2, at, at + len(values) - size).ravel()
        hinted = np.array([hint.get(axis, values.start) for hint in hints], np.int64)
        columns[axis] = column if small else np.concatenate([hinted, column])
    return columns


def points_where(formula: Formula, variables: Sequence[Var]) -> Points:
    """All values of `variables` at which `formula` may hold. Raises `OverflowError` if there are too many to list."""
    if not is_small(var.hi - var.lo + 1 for var in variables):
        raise OverflowError
    return keep_where(formula, grid({var: range(int(var.lo), int(var.hi) + 1) for var in variables}))


def keep_where(formula: Formula, points: Points) -> Points:
    keep = _may_hold(formula, points)
    return {var: values[np.broadcast_to(keep, values.shape)] for var, values in points.items()}


def bounds_at(term: Term, points: Points) -> tuple[Any, Any]:
    """Bounds on `term` at each point, over all values of the variables that are not listed."""
    listed, rest = term.split(lambda atom, _: all(var in points for var in atom.variables))
    values = listed.evaluate(points)
    return values + rest.lo, values + rest.hi


def _may_hold(formula: Formula, points: Points) -> Any:
    if all(var in points for var in formula.variables):
        return formula.evaluate(points)
    if isinstance(formula, Junction):
        combine = np.logical_and if formula.every else np.logical_or
        return functools.reduce(combine, (_may_hold(item, points) for item in formula.items))
    return not isinstance(formula, NonNegative) or np.asarray(bounds_at(formula.term, points)[1]) >= 0
