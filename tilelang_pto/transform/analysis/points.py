"""The iterations of a loop nest, listed one by one, for proofs that intervals cannot give."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from tilelang_pto.ir import build
from tilelang_pto.ir.evaluate import evaluate
from tilelang_pto.ir.expr import Expr, Var
from tilelang_pto.ir.linear import linear

_MAX_POINTS = 1 << 20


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

    def points(self, index: Expr, guard: Expr, also: tuple[Var, ...] = ()) -> tuple[Any, dict[Var, Any]] | None:
        """`index` and the loop variables at each iteration that is sure to run; None where data decides."""
        conditions = [*self.conditions, guard]
        needed = index.free.union(also, *(condition.free for condition in conditions))
        axes = [var for var, _ in self.loops if var in needed]
        if len(axes) < len(needed) or math.prod(var.hi + 1 for var in axes) > _MAX_POINTS:
            return None
        grid = np.indices([var.hi + 1 for var in axes] or [1], dtype=np.int32).reshape(max(len(axes), 1), -1)
        known = dict(zip(axes, grid, strict=False))
        values = [evaluate(expr, known) for expr in (index, *conditions)]
        if any(value is None for value in values):
            return None
        reached = np.ones(grid.shape[1], bool)
        for value in values[1:]:
            reached &= value
        return np.broadcast_to(np.asarray(values[0]), reached.shape)[reached], {
            var: at[reached] for var, at in known.items()
        }

    def first_outside(self, index: Expr, extent: int, guard: Expr) -> tuple[int, dict[str, int]] | None:
        """A value outside `[0, extent)` that `index` is sure to take, and the loop variables there."""
        low, high = linear(index).bounds()
        found = None if low >= 0 and high < extent else self.points(index, guard)
        if found is None:
            return None
        outside = np.flatnonzero((found[0] < 0) | (found[0] >= extent))
        if not outside.size:
            return None
        return int(found[0][outside[0]]), {var.name: int(at[outside[0]]) for var, at in found[1].items()}
