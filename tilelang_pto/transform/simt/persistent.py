"""The assembler's rules for persistent fragments, checked at compile time.

A fragment allocated outside every SIMT region is not memory: the assembler gives each element a register slot that
survives from launch to launch, or fails. TileLang checks none of its conditions.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
from typing import Any

from tilelang import tvm

from tilelang_pto.diagnostics import Span, VectorizeError, refusal
from tilelang_pto.isa.machine import SIMT_SLOTS
from tilelang_pto.tir import SIMT, call_name, constant, function_pass, nodes, tirx, variables, with_bodies
from tilelang_pto.tir.loops import is_expanded
from tilelang_pto.tir.outline import Access, Outline, Site
from tilelang_pto.tir.spans import span_of
from tilelang_pto.transform.kernel.printable.slots import slots_for
from tilelang_pto.transform.simt.footprint import loop_values
from tilelang_pto.transform.simt.launches import describe_dims, launches, simt_regions, thread_counts

_MOVE_INSIDE = "allocate the fragment inside the T.SimtVF region and fill it there"


@dataclasses.dataclass(frozen=True)
class Fragment:
    """A persistent fragment that the assembler accepts."""

    name: str
    init: Site
    slots: int


def persistent_fragments(outline: Outline) -> list[Fragment]:
    """The function's persistent fragments. Raises `VectorizeError` for one that the assembler would reject."""
    groups = list(_declared_outside(outline).values())
    unrolled = _unrolled_variables([access for accesses in groups for access in accesses])
    fragments: list[Fragment] = []
    for accesses in groups:
        fragment = _checked(outline, accesses, unrolled)
        others = sum(other.slots for other in fragments)
        if others + fragment.slots > SIMT_SLOTS:
            beside = f", and {', '.join(other.name for other in fragments)} take {others}" if fragments else ""
            raise refusal(
                "persistent-slots",
                _declaration(accesses),
                f"the persistent fragment {fragment.name} needs too many register slots",
                cause=f"on {describe_dims(thread_counts(fragment.init))} it takes {fragment.slots} slots a thread"
                f"{beside}; a kernel has {SIMT_SLOTS}",
                fix=f"use more threads, or {_MOVE_INSIDE}",
            )
        fragments.append(fragment)
    return fragments


def _declared_outside(outline: Outline) -> dict[Site, list[Access]]:
    """The allocations outside every region that SIMT code uses, with their accesses."""
    outer = [site for site in outline.allocations("local", "local.fragment") if site.region is None]
    found = {site: outline.accesses_to(site.stmt.buffer) for site in outer}
    return {site: accesses for site, accesses in found.items() if any(use.site.in_region(SIMT) for use in accesses)}


def localized(outline: Outline) -> Any:
    """The function, with each fragment that carries nothing between launches allocated in its one region.

    Authors often declare all fragments at the top of a kernel, and TileLang then makes every one of them persistent.
    """
    edits: dict[Site, Any] = {}
    moved: dict[Site, list[Any]] = {}
    for allocation, accesses in _declared_outside(outline).items():
        region = accesses[0].site.region
        if region is None or any(access.site.region is not region for access in accesses):
            continue
        if not region.loops or _stored_before_use(accesses):
            edits[allocation] = lambda stmt: None
            moved.setdefault(launches(region)[-1], []).append(allocation.stmt)
    edits.update({launch: functools.partial(_prefixed, stmts) for launch, stmts in moved.items()})
    return outline.rebuild(edits)


def _prefixed(stmts: list[Any], launch: Any) -> Any:
    return with_bodies(launch, [*stmts, launch.body])


def _stored_before_use(accesses: list[Access]) -> bool:
    try:
        _resident_elements(accesses, {var for access in accesses for var in loop_values(access.site)})
    except VectorizeError:
        return False
    return True


def _declaration(accesses: list[Access]) -> Span:
    return span_of(accesses[0].node.buffer, accesses[0].site.span)


def _unrolled_variables(accesses: list[Access]) -> set[Any]:
    """The variables of the loops that the printer expands while tracing: those that index a persistent fragment."""
    indexing = set().union(*(variables(access.node.indices[0]) for access in accesses))
    found = set()
    for access in accesses:
        constant_loops = loop_values(access.site)
        for loop in (site.stmt for site in access.site.loops if getattr(site.stmt, "loop_var", None) in constant_loops):
            breaks = any("break" in call_name(call) for call in nodes(loop.body, tirx.Call))
            if not breaks and (loop.loop_var in indexing or is_expanded(loop)):
                found.add(loop.loop_var)
    return found


def _checked(outline: Outline, accesses: list[Access], unrolled: set[Any]) -> Fragment:
    buffer = accesses[0].node.buffer
    name = buffer.name
    if (each := slots_for(buffer.dtype)) is None:
        raise refusal(
            "persistent-dtype",
            _declaration(accesses),
            f"the persistent fragment {name} is {buffer.dtype}",
            cause="it is allocated outside T.SimtVF, and a register slot cannot keep that type between regions",
            fix=f"make it float32, or {_MOVE_INSIDE}",
        )
    slots, init = each * _resident_elements(accesses, unrolled), accesses[0].site.region
    assert init is not None
    if (other := other_launch(outline, init, thread_counts(init))) is not None:
        raise refusal(
            "persistent-threads",
            other.span,
            f"this region's thread count differs from the one that filled the persistent fragment {name}",
            cause=f"it has {describe_dims(thread_counts(other))}, and the region on line {init.span.line} has "
            f"{describe_dims(thread_counts(init))}; every later region carries the fragment, used or not",
            fix=f"give both regions the same threads, or {_MOVE_INSIDE}",
        )
    return Fragment(name, init, slots)


def _resident_elements(accesses: list[Access], unrolled: set[Any]) -> int:
    """How many elements the first region stores. Raises if anything is used that it may not have stored."""
    touches = sorted(touch for number, access in enumerate(accesses) for touch in _touches(access, number, unrolled))
    init = accesses[0].site.region
    assert init is not None
    resident: set[int] = set()
    for _, number, element in touches:
        access = accesses[number]
        region = access.site.region
        assert region is not None
        if region is not init and not init.dominates(region):
            cause = f"the region on line {init.span.line} fills it, and may be skipped"
            raise _rejected(
                "init",
                access,
                "may be used before it is filled",
                cause,
                "fill it outside every branch and loop that its uses are not in",
            )
        if region is init and access.is_store:
            resident.add(element)
        elif element not in resident:
            cause = f"only elements that the first region (line {init.span.line}) has stored get a register"
            raise _rejected("init", access, "is used before it is filled", cause, "fill all of it in the first region")
    return len(resident)


def other_launch(outline: Outline, start: Site, dims: tuple[int, ...]) -> Site | None:
    """A region that would carry a fragment filled at `start`, but has other launch sizes."""
    return next(
        (region for region in simt_regions(outline) if start.dominates(region) and thread_counts(region) != dims), None
    )


def _rejected(rule: str, access: Access, problem: str, cause: str, fix: str) -> VectorizeError:
    message = f"the persistent fragment {access.node.buffer.name} {problem}"
    return refusal(f"persistent-{rule}", access.site.span, message, cause=cause, fix=f"{fix}, or {_MOVE_INSIDE}")


def _touches(access: Access, number: int, unrolled: set[Any]) -> list[tuple[tuple[Any, ...], int, int]]:
    """(time, `number`, element) for each element that an access touches once its loops are expanded."""
    site = access.site
    if not site.in_region(SIMT):
        cause = "its elements live in the registers of SIMT threads"
        raise _rejected("outside", access, "is used outside T.SimtVF", cause, "pass the values through UB")
    loops = [loop for loop in site.loops if loop.region is not None]
    guards = [
        above.guard
        for above in (*site.ancestors, site)
        if above.guard is not None and above.region is site.region and above is not site.region
    ]
    guards += access.lazy_guards
    if any(nodes(guard, tirx.BufferLoad) or not variables(guard) <= unrolled for guard in guards):
        cause = "the assembler takes no guarded access; an extent that does not fill every thread is a guard too"
        fix = "read it into a variable before the branch and keep extents to multiples of the thread count"
        raise _rejected("guarded", access, "is accessed under a condition", cause, fix)
    if any(getattr(loop.stmt, "loop_var", None) not in unrolled for loop in loops):
        cause = "the assembler takes accesses only at a region's top level, and this loop is not unrolled"
        raise _rejected(
            "guarded", access, "is accessed in a run-time loop", cause, "read it into a variable before the loop"
        )
    if access.node.buffer.dtype == "float32" and access.dtype.lanes not in (1, 2, 4):  # Other types go by element.
        cause = "the assembler takes accesses of 1, 2 or 4 elements"
        raise _rejected(
            "width", access, f"is accessed {access.dtype.lanes} elements at a time", cause, "use narrower accesses"
        )
    analyzer = tvm.arith.Analyzer()
    ranges = loop_values(site)
    touches = []
    for point in itertools.product(*ranges.values()):
        values = {var: tirx.const(value, var.dtype) for var, value in zip(ranges, point, strict=True)}
        start, *taken = (
            None if expr is None else constant(analyzer.simplify(tirx.stmt_functor.substitute(expr, values)))
            for expr in (access.start, *guards)
        )
        if start is None:
            cause = "each element is a register, so its index must be known at compile time"
            raise _rejected("index", access, "has a run-time index", cause, "index it by the T.Parallel variable")
        if all(taken):
            time = (
                *(item for loop, value in zip(loops, point, strict=True) for item in (loop.order, value)),
                site.order,
            )
            touches += [(time, number, start + lane) for lane in range(access.dtype.lanes)]
    return touches


def CheckPersistentFragments() -> Any:
    """A TVM pass on the final device TIR that refuses hand-hoisted fragments which the assembler would reject.

    If the trouble comes from fragments that only one region needs, they move into it instead.
    """

    def check(func: Any) -> Any:
        if not simt_regions(outline := Outline(func)):
            return func
        with contextlib.suppress(VectorizeError):
            persistent_fragments(outline)
            return func
        persistent_fragments(Outline(func := localized(outline)))
        return func

    return function_pass("CheckPersistentFragments", check)
