"""How often a TIR loop runs, and what its variable can be."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from tilelang import tvm

from tilelang_pto.tir import call_name, constant, is_launch, is_unsigned, tirx
from tilelang_pto.tir.outline import Filter, Site

EXPLICIT_UNROLL = "pragma_unroll_explicit"
_STEP_COUNTER = "_tmp"
"""The variable of a loop with a step, which TileLang runs from 0 to `(stop - start + step - 1) // step`."""


def counter(stmt: Any) -> tuple[Any, Any, Any] | None:
    """The variable, start and extent of a `for` loop or of a launch."""
    if isinstance(stmt, tirx.For):
        return stmt.loop_var, stmt.min, stmt.extent
    return (stmt.node.var, tirx.const(0, stmt.value.dtype), stmt.value) if is_launch(stmt) else None


def is_expanded(loop: Any) -> bool:
    """Whether TileLang unrolls `loop` before it prints it."""
    return isinstance(loop, tirx.For) and bool(loop.annotations.get(EXPLICIT_UNROLL, False))


def iterations(loop: Any) -> range | None:
    """The values of a loop's variable, if they are known at compile time."""
    if not isinstance(loop, tirx.For) or (loop.step is not None and constant(loop.step) != 1):
        return None
    first, count = constant(loop.min), constant(loop.extent)
    return None if first is None or count is None else range(first, first + count)


def _may_wrap(difference: Any) -> bool:
    return is_unsigned(difference) or difference.dtype.bits < 32


def _distance(start: Any, stop: Any) -> Any:
    """`stop - start` without wrapping. It is not positive if `start` is past `stop`."""
    return tirx.max(stop, start) - start if is_unsigned(stop) else stop.astype("int32") - start.astype("int32")


def _stepped_rounds(loop: Any) -> Any:
    match loop.extent:
        case tirx.FloorDiv(a=tirx.Sub(a=tirx.Add(a=gap)) | tirx.Add(a=gap), b=step):
            pass
        case gap:
            step = tirx.const(1, gap.dtype)
    gap = gap.value if isinstance(gap, tirx.Cast) else gap
    match loop.body.seq[0] if isinstance(loop.body, tirx.SeqStmt) else loop.body:
        case tirx.Bind(value=tirx.Add(a=start)) if isinstance(gap, tirx.Sub) and _may_wrap(gap):
            # Without the start, the difference is the author's own bound, which is meant to wrap.
            if any(tvm.ir.structural_equal(start, end.astype(start.dtype)) for end in (gap.a, gap.b)):
                distance = _distance(gap.b, gap.a).astype(step.dtype)
                return distance // step + tirx.min(distance % step, tirx.const(1, step.dtype))
    return loop.extent


def rounds(loop: Any) -> Any:
    """A loop's extent. TileLang subtracts the bounds in their own dtype, which wraps if that is unsigned or narrow."""
    count = loop.extent
    from_zero = isinstance(loop.min, tirx.IntImm) and not int(loop.min)
    if from_zero and loop.loop_var.name == _STEP_COUNTER:
        return _stepped_rounds(loop)
    if from_zero or isinstance(count, tirx.IntImm) or not _may_wrap(count):
        return count
    return _distance(loop.min, loop.min + count)


def bounded_count(count: Any) -> Any:
    """A number of rounds, cut to what an int32 can count."""
    if count.dtype.bits < 32 or str(count.dtype) == "int32":
        return count
    count = tirx.min(count, tirx.const(2**31 - 1, count.dtype))
    return count if is_unsigned(count) else tirx.max(count, tirx.const(0, count.dtype))


def walk_with_facts(sites: list[Site], facts: Any, enter: Filter, trust: Callable[[Any], bool]) -> Iterator[Site]:
    """A walk in which the analyzer `facts` knows the loops around each site.

    It also knows the branches, assumptions and definitions whose expressions `trust` accepts.
    """
    with contextlib.ExitStack() as scope:
        if sites and (guard := sites[0].guard) is not None and trust(guard):
            for form in (guard, facts.simplify(guard)):
                scope.enter_context(facts.constraint_scope(form))
        for site in sites:
            yield site
            stmt = site.stmt
            if found := counter(stmt):
                facts.bind(found[0], tvm.ir.Range.from_min_extent(*found[1:]), True)
            elif isinstance(stmt, tirx.Bind) and trust(stmt.value):
                facts.bind(stmt.var, stmt.value, True)
            elif call_name(stmt).endswith(".assume") and trust(stmt.value.args[0]):
                scope.enter_context(facts.constraint_scope(stmt.value.args[0]))
            for body in site.bodies if enter(site) else ():
                yield from walk_with_facts(body, facts, enter, trust)
