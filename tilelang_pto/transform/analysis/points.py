"""Iterations of a loop nest that show a fault, where intervals cannot rule one out.

A small nest is listed whole. In a large one isl picks the iterations to try, and they too are evaluated.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tilelang_pto.arith.formulas import equal, within
from tilelang_pto.arith.grid import grid, is_small
from tilelang_pto.arith.solver import first_point
from tilelang_pto.ir import build
from tilelang_pto.ir.evaluate import evaluate
from tilelang_pto.ir.expr import Expr, Var
from tilelang_pto.ir.linear import fits, linear
from tilelang_pto.transform.analysis.presburger import Iteration

Point = dict[Var, int]


class Domain(NamedTuple):
    """The iterations that are sure to run a statement: those values of `axes` at which all `conditions` hold."""

    axes: list[Var]
    conditions: list[Expr]

    @property
    def is_small(self) -> bool:
        return is_small(var.hi + 1 for var in self.axes)

    def points(self, index: Expr, hints: Sequence[Point] = ()) -> tuple[Any, dict[Var, Any]] | None:
        """`index` and the loop variables in the iterations of `grid`. None if something cannot be evaluated."""
        columns = grid({var: range(var.hi + 1) for var in self.axes}, hints)
        known = {var: column.astype(np.int32) for var, column in columns.items()}
        values = [evaluate(expr, known) for expr in (index, *self.conditions)]
        if any(value is None for value in values):
            return None
        reached = np.ones(max(map(len, known.values()), default=1), bool)
        for value in values[1:]:
            reached &= value
        indices = np.broadcast_to(np.asarray(values[0]), reached.shape)
        return indices[reached], {var: at[reached] for var, at in known.items()}

    def leaving(self, index: Expr, start: int, stop: int) -> Point:
        """An iteration in which `index` may be outside `[start, stop)`."""
        at = Iteration()
        return at.values(first_point(at.holds(self.conditions) & ~within(at.term(index), start, stop)))

    def meeting(self, index: Expr, other: Domain, other_index: Expr, loop: Var, unit: int) -> list[Point]:
        """An iteration of each domain, with different values of `loop`, in which the indices may share a `unit`."""
        a, b = Iteration(), Iteration()
        meet = equal(a.term(index) // unit, b.term(other_index) // unit) & ~equal(a.term(loop), b.term(loop))
        point = first_point(a.holds(self.conditions) & b.holds(other.conditions) & meet)
        return [a.values(point), b.values(point)] if point else []


class Nest:
    """The loops and branches around the statement being looked at."""

    def __init__(self) -> None:
        self.loops: list[tuple[Var, Expr]] = []
        self.conditions: list[Expr] = []
        self.limits: dict[Var, int] = {}
        self._entered: dict[Expr, int] = {}

    @contextlib.contextmanager
    def loop(self, var: Var, extent: Expr) -> Iterator[None]:
        self.loops.append((var, extent))
        with self.branch(build.lt(var, extent)):
            self._entered[var] = len(self.conditions)
            yield
        self.loops.pop()

    @contextlib.contextmanager
    def branch(self, condition: Expr) -> Iterator[None]:
        self.conditions.append(condition)
        yield
        self.conditions.pop()

    def learn_limit(self, index: Expr, extent: int) -> None:
        """A loop whose every iteration indexes an axis with its variable cannot run longer than that axis."""
        form = linear(index)
        if len(form.terms) == 1:
            ((var, step),) = form.terms.items()
            always = var in self._entered and all(c is build.TRUE for c in self.conditions[self._entered[var] :])
            if always and isinstance(var, Var):
                limit = (extent - 1 - form.const) // step + 1 if step > 0 else form.const // -step + 1
                self.limits[var] = min(self.limits.get(var, limit), limit)

    def domain(self, index: Expr, guard: Expr, also: tuple[Var, ...] = ()) -> Domain | None:
        """Where an access under `guard` runs, over the loops that matter to it. None where data decides."""
        conditions = [*self.conditions, guard]
        needed = index.free.union(also, *(condition.free for condition in conditions))
        axes = [var for var, _ in self.loops if var in needed]
        return Domain(axes, conditions) if len(axes) == len(needed) else None

    def first_outside(self, index: Expr, extent: int, guard: Expr) -> tuple[int, dict[str, int]] | None:
        """A value outside `[0, extent)` that `index` is sure to reach or pass, and the loop variables there."""
        form = linear(index)
        low, high = form.bounds()
        if low >= 0 and high < extent:
            return None
        counters = {var for var, _ in self.loops}
        data, counted = form.split(lambda atom, _: not atom.free <= counters)
        least, most = data.bounds()
        if data.terms and not fits(form):
            return None
        index = build.from_linear(counted) if data.terms else index
        domain = self.domain(index, guard)
        if domain is None:
            return None
        found = domain.points(index, [] if domain.is_small else [domain.leaving(index, -most, extent - least)])
        if found is None:
            return None
        outside = np.flatnonzero((found[0] < -most) | (found[0] >= extent - least))
        if not outside.size:
            return None
        value = int(found[0][outside[0]])
        where = {var.name: int(at[outside[0]]) for var, at in found[1].items()}
        return value + (most if value < -most else least), where
