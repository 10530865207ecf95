"""Refuses a scalar access that is sure to leave its buffer, in the kernel's own code and in `T.SimtVF`.

What works in stock TileLang passes. An on-chip index may run on into the next row. TileLang guards a global index
unless it is constant: a load outside the tensor then gives 0, and a store does nothing.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from tvm import tirx

from tilelang_pto.arith.formulas import (
    COMPARE,
    FALSE,
    TRUE,
    Formula,
    choose,
    equal,
    less,
    non_negative,
    within,
)
from tilelang_pto.arith.grid import grid, is_small
from tilelang_pto.arith.solver import first_point, satisfiable
from tilelang_pto.arith.terms import ARITHMETIC, TIR_NAMES, ZERO, Term, Var, constant, manageable
from tilelang_pto.diagnostics import Span
from tilelang_pto.transform.frontend import tir
from tilelang_pto.transform.frontend.region import is_ours
from tilelang_pto.transform.legality import out_of_bounds

_RETURNS = ("tirx.ret", "tirx.thread_return")
_TAKES_ADDRESS = ("address", "ptr", "extern", "assume")
_NO_GUARDS = "tl.disable_safe_memory_legalize"


def _is_integer(expr: Any) -> bool:
    return str(expr.dtype).startswith(("int", "uint")) and expr.dtype.lanes == 1


def _limits(expr: Any) -> tuple[int, int]:
    least = -(1 << expr.dtype.bits - 1) if str(expr.dtype).startswith("int") else 0
    return least, least + (1 << expr.dtype.bits) - 1


def _is_counted(item: Any) -> bool:
    return not any(var.runtime for var in item.variables)


def _perhaps() -> Formula:
    return equal(Var(0, 1, runtime=True).term, 1)


def _split(term: Term) -> tuple[Term, Term]:
    """The part of `term` that loop variables decide, and the part that data does."""
    counted = Term({atom: factor for atom, factor in term.factors.items() if _is_counted(atom)}, term.offset)
    return counted, term - counted


def _outside(term: Term, size: int) -> Formula:
    """Where `term` is outside `[0, size)` whatever the data."""
    counted, data = _split(term)
    if math.isinf(data.high - data.low):
        return FALSE
    return less(counted + int(data.high), 0) | non_negative(counted + (int(data.low) - size))


def _example(formula: Formula) -> dict[Var, int] | None:
    """Values of the loop variables at which `formula` holds whatever the data."""
    formula = formula.assuming([var for var in formula.variables if var.runtime], FALSE)
    if not formula.variables:
        return {} if formula is TRUE else None
    box = {var: range(int(var.low), int(var.high) + 1) for var in formula.variables}
    points = grid(box, [] if is_small(map(len, box.values())) else [first_point(formula)])
    hits = np.flatnonzero(formula.evaluate(points))
    return {var: int(values[hits[0]]) for var, values in points.items()} if hits.size else None


class _Checker:
    def __init__(self, guarded: bool, arguments: Mapping[Any, int] | None = None) -> None:
        self._arguments = arguments
        """The scalars and sizes of one call. With them, only what the simulator cannot see is checked."""
        self._guarded = guarded
        """Whether TileLang guards global accesses."""
        self._definitions: dict[Any, Any] = {}
        self._terms: dict[Any, Term] = {var: constant(int(value)) for var, value in (arguments or {}).items()}
        self._truths: dict[Any, Formula] = {var: TRUE if value else FALSE for var, value in (arguments or {}).items()}
        self._expanded: set[Var] = set()
        """The variables of loops that TileLang unrolls before it places its guards."""
        self._from_arguments = set(arguments or ())
        self._lanes: set[Var] = set()
        """The variables of parallel loops."""
        self._gathered: set[Var] = set()
        """The data that differs from lane to lane."""
        self.undecided: set[Span] = set()
        self._unguarded: Formula | None = None
        """Where the current statement runs, if only constant loops are around it in its region."""
        self._in_region = self._in_threads = False
        self._span = Span()

    def _term(self, expr: Any) -> Term:
        """An integer expression. One that has no term, or that may wrap, is data."""
        if isinstance(expr, tirx.IntImm):
            return constant(int(expr))
        if expr not in self._terms:
            found, (least, most) = self._exact(expr) if _is_integer(expr) else None, _limits(expr)
            usable = found is not None and manageable(found) and least <= found.low and found.high <= most
            self._terms[expr] = found if found and usable else self._data(expr, least, most)
        return self._terms[expr]

    def _data(self, expr: Any, least: int, most: int) -> Term:
        data = Var(least, most, runtime=True)
        inputs = (var for name in tir.nodes(expr, tirx.Var) for var in self._terms.get(name, ZERO).variables)
        if self._in_region and any(var in self._lanes or var in self._gathered for var in inputs):
            self._gathered.add(data)
        return data.term

    def _exact(self, expr: Any) -> Term | None:
        name = tir.call_name(expr) or type(expr).__name__
        if isinstance(expr, tirx.Var):
            return self._term(self._definitions[expr]) if expr in self._definitions else None
        if name == "Cast":
            return self._term(expr.value) if _is_integer(expr.value) else None
        if name in ("Select", "tirx.if_then_else"):
            test, a, b = (expr.condition, expr.true_value, expr.false_value) if name == "Select" else expr.args
            return choose(self._truth(test), self._term(a), self._term(b))
        if name in TIR_NAMES:
            operands = expr.args if isinstance(expr, tirx.Call) else (expr.a, expr.b)
            return ARITHMETIC[TIR_NAMES[name]](*map(self._term, operands))
        return None

    def _truth(self, expr: Any) -> Formula:
        if expr not in self._truths:
            name, found = type(expr).__name__.lower(), None
            if isinstance(expr, tirx.IntImm):
                found = TRUE if int(expr) else FALSE
            elif expr in self._definitions:
                found = self._truth(self._definitions[expr])
            elif name in ("and", "or"):
                a, b = self._truth(expr.a), self._truth(expr.b)
                found = a & b if name == "and" else a | b
            elif name == "not":
                found = ~self._truth(expr.a)
            elif name in COMPARE and _is_integer(expr.a):
                found = COMPARE[name](self._term(expr.a), self._term(expr.b))
            self._truths[expr] = found if found and found.size < 200 else _perhaps()
        return self._truths[expr]

    def _uses_arguments(self, expr: Any) -> bool:
        """Whether TileLang, which has no arguments, knows less of `expr` than we do."""
        return bool(self._from_arguments) and not self._from_arguments.isdisjoint(tir.nodes(expr, tirx.Var))

    def _is_constant(self, index: Any) -> bool:
        """Whether `index` is a constant by the time that TileLang places its guards."""
        return self._expanded.issuperset(self._term(index).variables) and not self._uses_arguments(index)

    def _stays_visible(self, buffer: Any, data: list[Var], reached: Formula) -> bool:
        """Whether the vector code uses an index made from `data` as it is, so that the simulator sees it."""
        split = buffer.dtype.bits == 16 and math.prod(self._term(size).offset for size in buffer.shape) > 1 << 16
        unguarded = reached is self._unguarded
        return buffer.scope() in tir.UB_SCOPES and not split and (unguarded or self._gathered.issuperset(data))

    def _access(self, use: Any, reached: Formula) -> None:
        buffer, in_region = use.buffer, self._in_region
        is_global = buffer.scope() == "global"
        if not (is_global or buffer.scope() in (*tir.UB_SCOPES, "local", *tir.FRAGMENT_SCOPES * in_region)):
            return
        if self._arguments is not None and not (is_global or in_region):
            return
        written = list(map(self._term, use.indices))
        axes: dict[int, tuple[Term, int]] = {}
        for axis, (index, size) in enumerate(zip(written, buffer.shape, strict=False)):
            if (extent := self._term(size).value) is not None:
                from_end = index.low < 0 and _is_counted(index) and not satisfiable(reached & non_negative(index))
                axes[axis] = index + extent * (from_end and not self._uses_arguments(use.indices[axis])), extent
        for index, size in axes.values() if in_region else ():
            data = [var for var in index.variables if var.runtime and (index.low < 0 or index.high >= size)]
            if data and not self._stays_visible(buffer, data, reached):
                self.undecided.add(self._span)
        faults = {axis: _outside(*found) for axis, found in axes.items()}
        if all(fault is FALSE for fault in faults.values()):
            return
        leaves = FALSE
        if len(axes) == len(written) and not buffer.strides and not (is_global and self._guarded):
            flat = ZERO
            for index, size in axes.values():
                flat = flat * size + index
            leaves = _outside(flat, math.prod(size for _, size in axes.values()))
        for axis, fault in faults.items():
            unguarded = is_global and self._is_constant(use.indices[axis])
            by_axis = unguarded or in_region
            if unguarded and self._guarded:  # The guards on the other axes may still skip it.
                for other in axes.keys() - {axis}:
                    index, size = axes[other]
                    if not self._is_constant(use.indices[other]):
                        fault &= within(index, 0, size)
            point = _example(reached & fault & (TRUE if by_axis else leaves))
            if point is not None:
                self._refuse(use, axis, written[axis], point)

    def _refuse(self, use: Any, axis: int, index: Term, point: dict[Var, int]) -> None:
        def at(term: Term) -> int:
            return int(term.evaluate({var: point.get(var, int(var.low)) for var in term.variables}))

        named = {var.name: self._term(var) for each in use.indices for var in tir.nodes(each, tirx.Var)}
        where = {name: at(term) for name, term in named.items() if term.variables and _is_counted(term)}
        counted, data = _split(index)
        value = at(counted) + int(data.high if at(counted) + data.high < 0 else data.low)
        raise out_of_bounds(
            self._span, tir.name_of(use.buffer), axis, self._term(use.buffer.shape[axis]).offset, value, where
        )

    def _evaluate(self, node: Any, reached: Formula) -> None:
        """Check the accesses in an expression, or in a statement's own expressions."""
        name = tir.call_name(node) if isinstance(node, tirx.Call) else ""
        parts = [getattr(node, field, None) for field in ("a", "b", "value", "condition")]
        if isinstance(node, (tirx.And, tirx.Or)):
            self._evaluate(
                node.b, reached & (self._truth(node.a) if isinstance(node, tirx.And) else ~self._truth(node.a))
            )
            parts = [node.a]
        elif name == "tirx.if_then_else" or isinstance(node, tirx.Select):
            test, a, b = node.args if name else (node.condition, node.true_value, node.false_value)
            self._unguarded = None
            self._evaluate(a, reached & self._truth(test))
            self._evaluate(b, reached & ~self._truth(test))
            parts = [test]
        elif name.startswith("tirx.") and not any(word in name for word in _TAKES_ADDRESS):
            parts = list(node.args)
        elif isinstance(node, (tirx.BufferLoad, tirx.BufferStore)):
            self._access(node, reached)
            parts += node.indices
        for part in parts:
            if isinstance(part, tirx.PrimExpr) and not isinstance(part, (tirx.Var, tirx.IntImm, tirx.FloatImm)):
                self._evaluate(part, reached)

    def _count(self, var: Any, start: Term, extent: Term, *, launch: bool) -> Formula:
        """Declare a loop's variable, and return where the body runs. A launch is taken to have an index."""
        stop = start + extent
        known = _is_counted(start) and _is_counted(stop) and stop.high - start.low < 1 << 31
        counter = Var(start.low, max(start.low, stop.high - 1), runtime=not known)
        self._terms[var] = counter.term
        return within(counter.term, start, stop) if known else TRUE if launch else _perhaps()

    def visit(self, stmt: Any, reached: Formula, plain: bool = True) -> None:
        """`stmt` runs where `reached` holds. `plain`: in its region or kernel, only constant loops hold it."""
        if reached is FALSE:
            return
        span = tir.span_of(stmt, self._span)
        self._span = tir.own_line(stmt, span, self._span) if isinstance(stmt, (tirx.BufferStore, tirx.Bind)) else span
        if isinstance(stmt, (tirx.BufferStore, tirx.Bind, tirx.IfThenElse, tirx.While)):
            self._unguarded = reached if plain else None
            self._evaluate(stmt, reached)
        outer = self._in_region, self._in_threads
        self._in_threads |= getattr(stmt, "name_hint", "") == tir.THREAD_REGION
        if isinstance(stmt, tirx.Bind):
            self._definitions[stmt.var] = stmt.value
            self._from_arguments.update([stmt.var] * self._uses_arguments(stmt.value))
            if _is_integer(stmt.var):
                self._term(stmt.var)  # Now, so that a long chain of names needs no deep recursion.
        elif isinstance(stmt, tirx.IfThenElse):
            test = self._truth(stmt.condition)
            for arm, holds in zip(tir.children(stmt), (test, ~test), strict=False):
                self.visit(arm, reached & holds, False)
            return
        elif isinstance(stmt, tirx.For):
            launch = stmt.kind == tirx.ForKind.THREAD_BINDING
            if stmt.step is not None or (not launch and any(map(tir.is_jump, tir.nodes(stmt, tirx.Call)))):
                reached, plain = reached & _perhaps(), False
            start, extent = self._term(stmt.min), self._term(tir.rounds(stmt))
            reached &= self._count(stmt.loop_var, start, extent, launch=launch)
            self._from_arguments.update([stmt.loop_var] * any(map(self._uses_arguments, (stmt.min, stmt.extent))))
            plain &= start.value == 0 and isinstance(stmt.extent, tirx.IntImm)
            counter = self._terms[stmt.loop_var].variables
            self._expanded.update(counter if tir.is_expanded(stmt) and not self._in_threads else ())
            self._lanes.update(counter if stmt.kind == tirx.ForKind.PARALLEL else ())
        elif isinstance(stmt, tirx.AttrStmt) and stmt.attr_key == "thread_extent":
            reached &= self._count(stmt.node.var, ZERO, self._term(stmt.value), launch=True)
        elif isinstance(stmt, tirx.While):
            reached, plain = reached & _perhaps(), False
        elif getattr(stmt, "name_hint", "") == tir.REGION:
            # The importer of regions knows plain loops, and checks the accesses itself.
            if (plain and self._arguments is None) or not is_ours(stmt):
                return
            self._in_region = plain = True
        for child in tir.children(stmt):
            self.visit(child, reached, plain)
        self._in_region, self._in_threads = outer


def _check(func: Any, checker: _Checker) -> None:
    if not any(tir.call_name(call) in _RETURNS for call in tir.nodes(func, tirx.Call)):
        checker.visit(func.body, TRUE)


def check_call(func: Any, arguments: Mapping[Any, int]) -> set[Span]:
    """Refuse the accesses of `T.SimdVF` regions, and to global tensors, that these scalars put out of bounds.

    Returns the lines whose bounds depend on data in memory and may leave no trace in the vector code: it clamps a
    uniform index and a loop's extent, and keeps fragments in registers. A gather or scatter on UB is not among them.
    """
    checker = _Checker(guarded=True, arguments=arguments)
    _check(func, checker)
    return checker.undecided


def CheckBounds() -> Any:
    """A TVM pass, to run on the kernel as written."""

    def apply(func: Any, mod: Any, context: Any) -> Any:
        _check(func, _Checker(guarded=not context.config.get(_NO_GUARDS, False)))
        return func

    return tirx.transform.prim_func_pass(apply, opt_level=0, name="pto.CheckBounds")
