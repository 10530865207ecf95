"""Refuses a scalar access that is sure to leave its buffer, in the kernel's own code and in `T.SimtVF`.

What works in stock TileLang passes. An on-chip index may run on into the next row. TileLang guards a global index
unless it is constant: a load outside the tensor then gives 0, and a store does nothing.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from tvm import tirx

from tilelang_pto import tir
from tilelang_pto.arith.formulas import FALSE, TRUE, Formula, less, non_negative, within
from tilelang_pto.arith.grid import grid, is_small
from tilelang_pto.arith.solver import first_point, satisfiable
from tilelang_pto.arith.terms import ZERO, Term, Var, constant
from tilelang_pto.diagnostics import Span
from tilelang_pto.tir.loops import is_expanded, rounds
from tilelang_pto.tir.outline import Outline, Site, walk
from tilelang_pto.tir.regions import is_ours
from tilelang_pto.tir.spans import name_of, own_line, span_of
from tilelang_pto.tir.terms import TirTerms, is_integer, unknown_truth
from tilelang_pto.tir.tiles import COPIES, is_tile
from tilelang_pto.transform.analysis.legality import out_of_bounds

_RETURNS = ("tirx.ret", "tirx.thread_return")
_TAKES_ADDRESS = ("address", "ptr", "extern", "assume")
_NO_GUARDS = "tl.disable_safe_memory_legalize"


def _is_counted(item: Any) -> bool:
    return not any(var.runtime for var in item.variables)


def _split(term: Term) -> tuple[Term, Term]:
    """The part of `term` that loop variables decide, and the part that data does."""
    counted = Term({atom: factor for atom, factor in term.terms.items() if _is_counted(atom)}, term.const)
    return counted, term - counted


def _outside(term: Term, size: int) -> Formula:
    """Where `term` is outside `[0, size)` whatever the data."""
    counted, data = _split(term)
    if math.isinf(data.hi - data.lo):
        return FALSE
    return less(counted + int(data.hi), 0) | non_negative(counted + (int(data.lo) - size))


def _example(formula: Formula) -> dict[Var, int] | None:
    """Values of the loop variables at which `formula` holds whatever the data."""
    formula = formula.assuming([var for var in formula.variables if var.runtime], FALSE)
    if not formula.variables:
        return {} if formula is TRUE else None
    box = {var: range(int(var.lo), int(var.hi) + 1) for var in formula.variables}
    points = grid(box, [] if is_small(map(len, box.values())) else [first_point(formula)])
    hits = np.flatnonzero(formula.evaluate(points))
    return {var: int(values[hits[0]]) for var, values in points.items()} if hits.size else None


class _Place(NamedTuple):
    """A body runs where `reached` holds. `plain`: in its region or kernel, only constant loops hold it."""

    reached: Formula
    plain: bool


class _Checker(TirTerms):
    def __init__(self, guarded: bool, arguments: Mapping[Any, int] | None = None) -> None:
        super().__init__()
        self._arguments = arguments
        """The scalars and sizes of one call. With them, only what the simulator cannot see is checked."""
        self._guarded = guarded
        """Whether TileLang guards global accesses."""
        for var, value in (arguments or {}).items():
            self.terms[var], self.truths[var] = constant(int(value)), TRUE if value else FALSE
        self._expanded: set[Var] = set()
        """The variables of loops that TileLang unrolls before it places its guards."""
        self._from_arguments = set(arguments or ())
        self._lanes: set[Var] = set()
        """The variables of parallel loops."""
        self._counters: dict[Var, set[Var]] = {}
        """For the data of a region, the loop variables that it depends on."""
        self._allocations: dict[Any, Any] = {}
        self.undecided: set[Span] = set()
        self._unguarded: Formula | None = None
        """Where the current statement runs, if only constant loops are around it in its region."""
        self._in_region = False
        self._span = Span()

    def data(self, expr: Any, least: int, most: int) -> Term:
        data = Var(least, most, runtime=True)
        inputs = (var for name in tir.nodes(expr, tirx.Var) for var in self.terms.get(name, ZERO).variables)
        if self._in_region:
            self._counters[data] = {each for var in inputs for each in self._counters.get(var, [var])}
        return data.term

    def _uses_arguments(self, expr: Any) -> bool:
        """Whether TileLang, which has no arguments, knows less of `expr` than we do."""
        return bool(self._from_arguments) and not self._from_arguments.isdisjoint(tir.nodes(expr, tirx.Var))

    def _is_constant(self, index: Any) -> bool:
        """Whether `index` is a constant by the time that TileLang places its guards."""
        return self._expanded.issuperset(self.term(index).variables) and not self._uses_arguments(index)

    def _stays_visible(self, use: Any, data: list[Var], inner: list[Term], reached: Formula) -> bool:
        """Whether the vector code uses an index made from `data` as it is, so that the simulator sees it.

        `inner` has that index and those after it. If data chooses a whole row, the row of a guarded load is clamped,
        and a loop that overwrites rows may be inverted.
        """
        buffer, counters = use.buffer, [self._counters.get(var, set()) for var in data]
        columns = {var for index in inner for var in index.variables if not var.runtime}.difference(*counters)
        gathers = not columns and all(each & self._lanes for each in counters)
        if columns and isinstance(use, tirx.BufferStore):
            if not any(load.buffer.same_as(buffer) for load in tir.nodes(use.value, tirx.BufferLoad)):
                return False
        split = buffer.dtype.bits == 16 and math.prod(self.term(size).const for size in buffer.shape) > 1 << 16
        unguarded = reached is self._unguarded
        return buffer.scope() in tir.UB_SCOPES and not split and (unguarded or gathers)

    def _room(self, view: Any) -> int:
        """How many elements of `view` its allocation holds. An on-chip index may run on past a smaller view."""
        whole = self._allocations.get(view.data, view)
        bits = math.prod(self.term(size).value or 0 for size in whole.shape) * whole.dtype.bits * whole.dtype.lanes
        return int(bits // (view.dtype.bits * view.dtype.lanes))

    def _access(self, use: Any, reached: Formula) -> None:
        buffer, in_region = use.buffer, self._in_region
        is_global = buffer.scope() == "global"
        if not (is_global or buffer.scope() in (*tir.UB_SCOPES, "local", *tir.FRAGMENT_SCOPES * in_region)):
            return
        if self._arguments is not None and not (is_global or in_region):
            return
        written = list(map(self.term, use.indices))
        axes: dict[int, tuple[Term, int]] = {}
        for axis, (index, size) in enumerate(zip(written, buffer.shape, strict=False)):
            if (extent := self.term(size).value) is not None:
                from_end = index.lo < 0 and _is_counted(index) and not satisfiable(reached & non_negative(index))
                axes[axis] = index + extent * (from_end and not self._uses_arguments(use.indices[axis])), extent
        for axis, (index, size) in axes.items() if in_region else ():
            data = [var for var in index.variables if var.runtime and (index.lo < 0 or index.hi >= size)]
            if data and not self._stays_visible(use, data, written[axis:], reached):
                self.undecided.add(self._span)
        faults = {axis: _outside(*found) for axis, found in axes.items()}
        if all(fault is FALSE for fault in faults.values()):
            return
        leaves = FALSE
        if len(axes) == len(written) and not buffer.strides and not (is_global and self._guarded):
            flat = ZERO
            for index, size in axes.values():
                flat = flat * size + index
            leaves = _outside(flat, max(math.prod(size for _, size in axes.values()), self._room(buffer)))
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
            return int(term.evaluate({var: point.get(var, int(var.lo)) for var in term.variables}))

        named = {var.name: self.term(var) for each in use.indices for var in tir.nodes(each, tirx.Var)}
        where = {name: at(term) for name, term in named.items() if term.variables and _is_counted(term)}
        counted, data = _split(index)
        value = at(counted) + int(data.hi if at(counted) + data.hi < 0 else data.lo)
        raise out_of_bounds(
            self._span, name_of(use.buffer), axis, self.term(use.buffer.shape[axis]).const, value, where
        )

    def _evaluate(self, stmt: Any, reached: Formula) -> None:
        """Check the accesses in a statement's own expressions."""
        pending = [(stmt, reached)]
        while pending:
            node, reached = pending.pop()
            name, parts = tir.call_name(node), tir.operands(node)
            if name and (not name.startswith("tirx.") or any(word in name for word in _TAKES_ADDRESS)):
                continue
            if isinstance(node, tirx.Select):
                parts = tir.operands(tirx.Call(node.dtype, "tirx.if_then_else", [part for part, _ in parts]))
            if name == "tirx.if_then_else" or isinstance(node, tirx.Select):
                self._unguarded = None
            elif isinstance(node, tir.ACCESSES):
                self._access(node, reached)
            for part, guard in reversed(parts):
                if not isinstance(part, (tirx.Var, tirx.IntImm, tirx.FloatImm)):
                    pending.append((part, reached if guard is None else reached & self.truth(guard)))

    def _count(self, var: Any, start: Term, extent: Term, *, launch: bool) -> Formula:
        """Declare a loop's variable, and return where the body runs. A launch is taken to have an index."""
        stop = start + extent
        known = _is_counted(start) and _is_counted(stop) and stop.hi - start.lo < 1 << 31
        index = Var(start.lo, max(start.lo, stop.hi - 1), runtime=not known)
        self.terms[var] = index.term
        return within(index.term, start, stop) if known else TRUE if launch else unknown_truth()

    def _loop(self, site: Site, reached: Formula, plain: bool) -> _Place:
        loop = site.stmt
        launch = loop.kind == tirx.ForKind.THREAD_BINDING
        if loop.step is not None or (not launch and any(tir.is_jump(inner.stmt) for inner in walk([site]))):
            reached, plain = reached & unknown_truth(), False
        start, extent = self.term(loop.min), self.term(rounds(loop))
        reached &= self._count(loop.loop_var, start, extent, launch=launch)
        self._from_arguments.update([loop.loop_var] * any(map(self._uses_arguments, (loop.min, loop.extent))))
        index = self.terms[loop.loop_var].variables
        self._expanded.update(index if is_expanded(loop) and not site.in_region(tir.SIMT) else ())
        self._lanes.update(index if loop.kind == tirx.ForKind.PARALLEL else ())
        return _Place(reached, plain and start.value == 0 and isinstance(loop.extent, tirx.IntImm))

    def _visit(self, site: Site, reached: Formula, plain: bool) -> list[_Place]:
        """Check one statement, and return the places of its bodies. With none, they are not checked."""
        stmt, self._in_region = site.stmt, site.in_region(tir.SIMD)
        self._allocations.update((buffer.data, buffer) for buffer in getattr(stmt, "alloc_buffers", ()))
        span = span_of(stmt, self._span)
        self._span = own_line(stmt, span, self._span) if isinstance(stmt, (tirx.BufferStore, tirx.Bind)) else span
        if isinstance(stmt, (tirx.BufferStore, tirx.Bind, tirx.IfThenElse, tirx.While)):
            self._unguarded = reached if plain else None
            self._evaluate(stmt, reached)
        if isinstance(stmt, tirx.Bind):
            self.definitions[stmt.var] = stmt.value
            self._from_arguments.update([stmt.var] * self._uses_arguments(stmt.value))
            if is_integer(stmt.var):
                self.term(stmt.var)  # Now, so that a long chain of names needs no deep recursion.
        elif isinstance(stmt, tirx.IfThenElse):
            test = self.truth(stmt.condition)
            return [_Place(reached & test, False), _Place(reached & ~test, False)]
        elif isinstance(stmt, tirx.For):
            return [self._loop(site, reached, plain)]
        elif tir.is_launch(stmt):
            reached &= self._count(stmt.node.var, ZERO, self.term(stmt.value), launch=True)
        elif self._in_region and tir.call_name(stmt) in COPIES and is_tile(target := stmt.value.args[1]):
            starts = (start for start in target.args[0].indices if is_integer(start))
            self.undecided.update([self._span] * any(not _is_counted(self.term(start)) for start in starts))
        elif isinstance(stmt, tirx.While):
            reached, plain = reached & unknown_truth(), False
        elif tir.is_block(stmt, tir.SIMD):
            # The importer of regions knows plain loops, and checks the accesses itself.
            return [] if (plain and self._arguments is None) or not is_ours(stmt) else [_Place(reached, True)]
        return [_Place(reached, plain)]

    def check(self, func: Any) -> None:
        if any(tir.call_name(call) in _RETURNS for call in tir.nodes(func, tirx.Call)):
            return
        places: dict[Site | None, list[_Place]] = {None: [_Place(TRUE, True)]}
        for site in Outline(func).walk(places.get):
            if (place := places[site.parent][site.arm]).reached is not FALSE:
                places[site] = self._visit(site, *place)


def check_call(func: Any, arguments: Mapping[Any, int]) -> set[Span]:
    """Refuse the accesses of `T.SimdVF` regions, and to global tensors, that these scalars put out of bounds.

    Returns the lines whose bounds depend on data in memory and may leave no trace in the vector code: it clamps a
    uniform index and a loop's extent, drops rows that do not exist, and keeps fragments in registers. A gather or
    scatter on UB is not among them.
    """
    checker = _Checker(guarded=True, arguments=arguments)
    checker.check(func)
    return checker.undecided


def CheckBounds() -> Any:
    """A TVM pass, to run on the kernel as written."""

    def apply(func: Any, mod: Any, context: Any) -> Any:
        _Checker(guarded=not context.config.get(_NO_GUARDS, False)).check(func)
        return func

    return tirx.transform.prim_func_pass(apply, opt_level=0, name="pto.CheckBounds")
