"""Where two sets of addresses meet, if they are not affine, as those of a transposing gather are not."""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

import numpy as np

from tilelang_pto.arith.formulas import FALSE, Formula, all_of, any_of, equal, within
from tilelang_pto.arith.grid import Points, is_small, keep_where, points_where
from tilelang_pto.arith.solver import affine
from tilelang_pto.arith.terms import Term, Var

_MOST_LISTED = 24


class Side(NamedTuple):
    """`size` bytes at `address`, for each value of `lane`."""

    lane: Var
    address: Term
    size: int


def meetings(a: Side, b: Side, context: Formula) -> Formula | None:
    """Where `context` holds and the two sides share a byte. None if they are affine or have too many points."""
    if not (_irregular(a.address, a.lane) or _irregular(b.address, b.lane)):
        return None
    common, _ = a.address.split(lambda atom, factor: b.address.terms.get(atom) == factor)
    sides = [side._replace(address=side.address - common) for side in (a, b)]
    shared = [var for var in sides[0].address.variables if var in sides[1].address.variables]
    unit = math.gcd(*(number for side in sides for number in (side.size, side.address.step, side.address.const)))
    try:
        points = keep_where(context, _join(*(_list(side, context, shared, unit) for side in sides)))
    except OverflowError:
        return None
    if not len(next(iter(points.values()))):
        return FALSE
    rest = all_of(item for item in context.conjuncts if not all(var in points for var in item.variables))
    return rest & _describe({var: values for var, values in points.items() if var not in (a.lane, b.lane)})


def _irregular(term: Term, lane: Var) -> bool:
    return any(
        lane in op.variables or not affine(op) or any(_irregular(arg, lane) for arg in op.args)
        for op in term.operations
    )


def _list(side: Side, context: Formula, shared: list[Var], unit: int) -> tuple[np.ndarray, Points]:
    """Each `unit` of bytes that a side touches, as a key that also holds the `shared` variables, and its point."""
    with_lane = [var for item in context.conjuncts if side.lane in item.variables for var in item.variables]
    finite = [var for var in with_lane if not math.isinf(var.hi - var.lo) and not var.runtime]
    piece = Var(0, side.size // unit - 1)
    points = points_where(context, list(dict.fromkeys((piece, *side.address.variables, *finite))))
    keys = np.asarray(side.address.evaluate(points) // unit + points[piece], dtype=np.int64)
    for var in shared:
        keys = keys * (int(var.hi - var.lo) + 1) + points[var]
    return keys, points


def _join(a: tuple[np.ndarray, Points], b: tuple[np.ndarray, Points]) -> Points:
    """Every pair of points with equal keys."""
    order = np.argsort(b[0], kind="stable")
    firsts, stops = (np.searchsorted(b[0][order], a[0], side) for side in ("left", "right"))
    counts = stops - firsts
    if not is_small([counts.sum() / 4]):
        raise OverflowError
    left = np.repeat(np.arange(len(counts)), counts)
    right = order[np.arange(len(left)) - (np.cumsum(counts) - stops)[left]]
    return {var: values[rows] for points, rows in ((a[1], left), (b[1], right)) for var, values in points.items()}


def _describe(points: Points) -> Formula:
    """The points themselves if they are few, and otherwise bounds on each variable and each difference."""
    points = {var: values for var, values in points.items() if var.lo < var.hi}
    if not points:
        return all_of(())
    rows = np.unique(np.stack(list(points.values()), axis=1), axis=0)
    if len(rows) <= _MOST_LISTED:
        return any_of(all_of(equal(var.term, int(k)) for var, k in zip(points, row, strict=True)) for row in rows)
    terms = [var.term for var in points] + [a.term - b.term for a, b in itertools.combinations(points, 2)]
    values = [term.evaluate(points) for term in terms]
    return all_of(within(term, int(x.min()), int(x.max()) + 1) for term, x in zip(terms, values, strict=True))
