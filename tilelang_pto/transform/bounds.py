"""Refuses a scalar access outside `T.SimdVF` that is sure to leave its on-chip buffer.

What works in stock TileLang passes: an index that runs on into the next row, and any access to a global tensor, where
a kernel may rely on TileLang's guards for a last, partial tile.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from tilelang import tvm
from tvm import tirx

from tilelang_pto.diagnostics import Span
from tilelang_pto.transform.frontend import tir
from tilelang_pto.transform.legality import out_of_bounds

_Ranges = dict[Any, range]
_RETURNS = ("tirx.ret", "tirx.thread_return")


def _evaluated(node: Any) -> Iterator[Any]:
    """The accesses that run whenever `node` does. The operand of a call may be an address, or an arm not taken."""
    if isinstance(node, (tirx.BufferLoad, tirx.BufferStore)):
        yield node
        parts = [*node.indices, getattr(node, "value", None)]
    elif isinstance(node, (tirx.And, tirx.Or)):
        parts = [node.a]
    elif isinstance(node, (tirx.Select, tirx.IfThenElse, tirx.While)):
        parts = [node.condition]
    elif isinstance(node, (tirx.Bind, tirx.Cast)):
        parts = [node.value]
    else:
        parts = [getattr(node, "a", None), getattr(node, "b", None)]
    for part in parts:
        if part is not None:
            yield from _evaluated(part)


class _Linear(NamedTuple):
    steps: dict[Any, int]
    start: int

    def at(self, iteration: dict[Any, int]) -> int:
        return self.start + sum(step * iteration[var] for var, step in self.steps.items())


def _linear(index: Any, ranges: _Ranges) -> _Linear | None:
    factors = tvm.arith.detect_linear_equation(index, list(ranges)) if str(index.dtype) in ("int32", "int64") else ()
    if not factors or not all(isinstance(factor, tirx.IntImm) for factor in factors):
        return None
    *steps, start = map(int, factors)
    return _Linear({var: step for var, step in zip(ranges, steps, strict=True) if step}, start)


def _corner(steps: dict[Any, int], ranges: _Ranges, greatest: bool) -> dict[Any, int]:
    """The iteration in which an index with these steps is greatest, or least."""
    return {var: ranges[var][-1 if (step > 0) == greatest else 0] for var, step in steps.items()}


class _Checker:
    def __init__(self) -> None:
        self._names: dict[Any, Any] = {}
        self._span = Span()

    def _spelt_out(self, expr: Any) -> Any:
        return tirx.stmt_functor.substitute(expr, self._names) if self._names else expr

    def _form(self, index: Any, ranges: _Ranges) -> _Linear | None:
        return _linear(self._spelt_out(index), ranges)

    def _access(self, use: Any, ranges: _Ranges) -> None:
        if use.buffer.scope() not in (*tir.UB_SCOPES, "local"):
            return
        shape = [int(size) for size in use.buffer.shape if isinstance(size, tirx.IntImm)]
        forms = [form for index in use.indices if (form := self._form(index, ranges))]
        if not len(forms) == len(shape) == len(use.indices):
            return
        steps: dict[Any, int] = {}
        origins = []
        for form, size in zip(forms, shape, strict=True):
            origins.append(size if form.at(_corner(form.steps, ranges, True)) < 0 else 0)  # x[-1] is the last one.
            steps = {var: steps.get(var, 0) * size + form.steps.get(var, 0) for var in steps | form.steps}
        for iteration in (_corner(steps, ranges, greatest) for greatest in (False, True)):
            indices = [origin + form.at(iteration) for origin, form in zip(origins, forms, strict=True)]
            flat = sum(index * math.prod(shape[axis + 1 :]) for axis, index in enumerate(indices))
            if not 0 <= flat < math.prod(shape):
                axis = next(axis for axis, index in enumerate(indices) if not 0 <= index < shape[axis])
                iteration = {var: values[0] for var, values in ranges.items()} | iteration
                named = (var for index in use.indices for var in tir.nodes(index, tirx.Var))
                where = {var.name: form.at(iteration) for var in named if (form := self._form(var, ranges))}
                name = tir.name_of(use.buffer)
                raise out_of_bounds(self._span, name, axis, shape[axis], forms[axis].at(iteration), where)

    def visit(self, stmt: Any, ranges: _Ranges) -> None:
        """Check what is sure to run: nothing under a branch, or in a loop that may stop early or not start."""
        span = tir.span_of(stmt, self._span)
        self._span = tir.own_line(stmt, span, self._span) if isinstance(stmt, (tirx.BufferStore, tirx.Bind)) else span
        for use in _evaluated(stmt):
            self._access(use, ranges)
        if isinstance(stmt, tirx.Bind) and self._form(stmt.value, ranges):
            self._names[stmt.var] = self._spelt_out(stmt.value)
        elif isinstance(stmt, tirx.For) and stmt.kind != tirx.ForKind.THREAD_BINDING:
            fixed = all(isinstance(part, tirx.IntImm) for part in (stmt.min, stmt.extent)) and stmt.step is None
            if not fixed or int(stmt.extent) < 1 or any(map(tir.is_jump, tir.nodes(stmt, tirx.Call))):
                return
            ranges = {**ranges, stmt.loop_var: range(int(stmt.min), int(stmt.min) + int(stmt.extent))}
        elif isinstance(stmt, (tirx.IfThenElse, tirx.While)) or getattr(stmt, "name_hint", "") == tir.REGION:
            return
        for child in tir.children(stmt):
            self.visit(child, ranges)


def CheckBounds() -> Any:
    """A TVM pass, to run on the kernel as written."""

    def apply(func: Any, mod: Any, context: Any) -> Any:
        if not any(tir.call_name(call) in _RETURNS for call in tir.nodes(func, tirx.Call)):
            _Checker().visit(func.body, {})
        return func

    return tirx.transform.prim_func_pass(apply, opt_level=0, name="pto.CheckBounds")
