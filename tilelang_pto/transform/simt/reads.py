"""The UB reads of SIMT regions: what each thread reads, and over which loops that stays the same."""

from __future__ import annotations

import dataclasses
import functools
import math
from typing import Any

from tilelang import tvm

from tilelang_pto.tir import SIMD, SIMT, call_name, in_ub, is_block, nodes, tirx, variables
from tilelang_pto.tir.outline import Access, Outline, Site
from tilelang_pto.transform.simt.footprint import Write, access_bytes, loop_values

_MAX_TRIP_COUNT = 4096
_PURE = tirx.CallEffectKind.Pure.value


class Stays(Exception):
    """A read cannot move out of a loop. The message says why."""


@dataclasses.dataclass(frozen=True)
class Axis:
    """How a loop inside the region steps through distinct addresses: each for `run` iterations, `count` in a cycle."""

    var: Any
    first: int
    run: int
    count: int

    @property
    def digit(self) -> Any:
        return tirx.Cast("int32", (self.var - self.first) // self.run % self.count)


@dataclasses.dataclass(frozen=True, eq=False)
class InvariantRead:
    """A read that gives each thread the same values in every iteration of `loop`."""

    uses: tuple[Access, ...]  # the places of one `BufferLoad` node in one region
    region: Site
    loop: Site
    start: Any  # the first element's offset, in terms of thread ids, `axes` and values from before the loop
    guard: Any  # the threads and iterations that need the value
    axes: tuple[Axis, ...]
    touched: Any

    @property
    def load(self) -> Any:
        return self.uses[0].node

    @property
    def slots(self) -> int:
        return math.prod(axis.count for axis in self.axes) * int(self.load.dtype.lanes)

    def offset(self, digits: list[Any]) -> Any:
        """Where the thread holds the value that belongs to one digit on each axis."""
        offset = tirx.const(0)
        for axis, digit in zip(self.axes, digits, strict=True):
            offset = offset * axis.count + digit
        return offset * self.load.dtype.lanes


def looped_reads(outline: Outline) -> list[tuple[Access, ...]]:
    """The UB loads of SIMT regions that a loop repeats, each with all its places in the region."""
    addresses = {call.args[0] for call, _ in outline.calls if call_name(call) == "tirx.address_of"}
    places: dict[tuple[Site, Any], list[Access]] = {}
    for access in outline.accesses:
        region = access.site.region
        if region is None or not region.in_region(SIMT) or not region.loops:
            continue
        if not access.is_store and in_ub(access.node.buffer) and access.node not in addresses:
            places.setdefault((region, access.node), []).append(access)
    return [tuple(uses) for uses in places.values()]


def prove_invariant(outline: Outline, writes: list[Write], uses: tuple[Access, ...], loop: Site) -> InvariantRead:
    """Raises `Stays` unless the read sees the same bytes, unchanged, in every iteration of `loop`."""
    access, region = uses[0], uses[0].site.region
    assert region is not None
    if access.start is None or access.node.buffer.dtype.lanes != 1:
        raise Stays("it does not read adjacent scalars")
    inner = {
        var: values
        for var, values in loop_values(access.site).items()
        if all(loop_values(use.site).get(var) == values for use in uses)
    }
    changing = {getattr(site.stmt, "loop_var", None) for site in outline.sites if site is loop or site.inside(loop)}
    changing -= set(inner)
    start = _inlined(outline, access.start, loop)
    if _reads_state(start):
        raise Stays("its address depends on data")
    if culprits := variables(start) & changing:
        names = " and ".join(sorted(var.name for var in culprits))
        raise Stays(f"its address changes with {names}")
    # A guard that cannot be evaluated before the loop is dropped, which makes the read speculative but no less right.
    changing |= set(inner) - variables(start)
    shared = [
        guard
        for guard in access.guards
        if all(any(tvm.ir.structural_equal(guard, other) for other in use.guards) for use in uses)
    ]
    terms = [_inlined(outline, term, loop) for guard in shared[len(loop.guards) :] for term in _conjuncts(guard)]
    terms = [term for term in terms if not _reads_state(term) and not variables(term) & changing]
    touched = access_bytes(outline, access, [*loop.guards, *terms])
    if touched is None:
        raise Stays("the range of its address is not known at compile time")
    for write in writes:
        if write.site.inside(loop) and write.overlaps(touched):
            line = write.site.span.line
            if is_block(write.site.stmt, SIMD):
                raise Stays(f"the loop runs a T.SimdVF region (line {line}), which SIMT registers may not survive")
            raise Stays(f"line {line} {'may write' if write.touched is None else 'writes'} those bytes in the loop")
    guard = functools.reduce(tirx.And, terms) if terms else tirx.const(True)
    axes = tuple(_axis(var, values, (start, guard)) for var, values in inner.items() if var in variables(start))
    return InvariantRead(uses, region, loop, start, guard, axes, touched)


def _inlined(outline: Outline, expr: Any, loop: Site) -> Any:
    """`expr` without the names that are bound inside `loop`."""
    bound = [outline.bindings[var] for var in variables(expr) if var in outline.bindings]
    values = {site.stmt.var: _inlined(outline, site.stmt.value, loop) for site in bound if site.inside(loop)}
    return tirx.stmt_functor.substitute(expr, values) if values else expr


def _reads_state(expr: Any) -> bool:
    impure = [call for call in nodes(expr, tirx.Call) if int(call.op.get_attr("TCallEffectKind")) > _PURE]
    return bool(impure or nodes(expr, tirx.BufferLoad))


def _conjuncts(condition: Any) -> list[Any]:
    return [*_conjuncts(condition.a), *_conjuncts(condition.b)] if isinstance(condition, tirx.And) else [condition]


def _axis(var: Any, values: range, exprs: tuple[Any, ...]) -> Axis:
    """Find repeats along a loop. TileLang fuses `T.Parallel(rows, d)` into one that meets a weight `rows` times."""
    plain = Axis(var, values.start, 1, len(values))
    if len(values) > _MAX_TRIP_COUNT:
        return plain
    analyzer = tvm.arith.Analyzer()
    keys = [
        [analyzer.simplify(tirx.stmt_functor.substitute(expr, {var: tirx.const(value, var.dtype)})) for expr in exprs]
        for value in values
    ]
    like_first = [tvm.ir.structural_equal(key, keys[0]) for key in keys]
    run = [*like_first, False].index(False)
    count = [*like_first[run::run], True].index(True) + 1
    periodic = all(tvm.ir.structural_equal(key, keys[step // run % count * run]) for step, key in enumerate(keys))
    return Axis(var, values.start, run, count) if periodic else plain
