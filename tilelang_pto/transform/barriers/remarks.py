"""What the barrier pass tells a kernel's author."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Iterator
from typing import Any

from tilelang_pto.diagnostics import Diagnostic, Span
from tilelang_pto.transform.barriers.model import Access, Barrier, Dependence, Kind, Loop

_NOUNS = {Kind.VLD: "load", Kind.VST: "store", Kind.LD: "scalar load", Kind.ST: "scalar store"}
_MISSING = "pto.missing_barriers"


def _reason(barrier: Barrier) -> Dependence:
    assert barrier.reason is not None
    return barrier.reason


def _accesses(barrier: Barrier) -> tuple[Access, Access]:
    return _reason(barrier).earlier.access, _reason(barrier).later.access


def _described(access: Access) -> str:
    buffer = f" {'to' if access.kind.stores else 'of'} {access.buffer.name}" if access.buffer else ""
    return f"the {_NOUNS[access.kind]}{buffer} on line {access.span.line}"


def _cause(barrier: Barrier) -> str:
    (earlier, later), carrier = _accesses(barrier), _reason(barrier).carrier
    when = f" in an earlier iteration of the loop on line {carrier.span.line}" if carrier else ""
    verb = "read" if not later.kind.stores else "overwrite"
    did = "writes" if earlier.kind.stores else "reads"
    return f"{_described(later)} may {verb} bytes that {_described(earlier)} {did}{when}"


def _depends_on_data(barrier: Barrier) -> bool:
    return any(var.runtime for access in _accesses(barrier) for var in access.address.variables)


def on_inserted(barrier: Barrier) -> Iterator[Diagnostic]:
    (earlier, later), cause = _accesses(barrier), _cause(barrier)
    related = (earlier.span, later.span)
    message = f"{barrier.name} orders {_described(later)} after {_described(earlier)}"
    yield Diagnostic("note", "barrier", later.span, message, cause, related=related)

    loop = barrier.node.block.owner
    if isinstance(loop, Loop) and loop.var.lo < loop.var.hi:
        if _depends_on_data(barrier):
            fix = "if the addresses never collide, read one buffer and write another, or index by the loop variable"
        elif _reason(barrier).carrier is not None:
            fix = "keep the running value in a fragment or a register, or give each iteration its own row"
        else:
            fix = "pass the value in a fragment or a register, or split the loop so that one barrier between serves"
        message = f"a {barrier.name} barrier runs in every iteration of the loop on line {loop.span.line}"
        yield Diagnostic("remark", "barrier-in-loop", later.span, message, cause, fix, related)


def on_idle(barrier: Barrier) -> Diagnostic:
    message = f"this {barrier.name} barrier protects nothing"
    cause = "without it, all accesses that share bytes are still ordered, by their values or by other barriers"
    return Diagnostic("remark", "idle-barrier", barrier.node.span, message, cause, "delete it")


def _is_left_to_chance(barrier: Barrier) -> bool:
    """Whether the distance between the two accesses is known only at run time."""
    (earlier, later), carrier = _accesses(barrier), _reason(barrier).carrier
    distance = later.address.substitute(carrier.later if carrier else {}) - earlier.address
    return any(var.runtime for var in distance.variables)


def _guards_distinct_indices(barrier: Barrier) -> bool:
    """A store at indices from data meets itself only if they repeat, and its author usually knows that they do not."""
    earlier, later = _accesses(barrier)
    return earlier.span == later.span and earlier.kind is later.kind and _is_left_to_chance(barrier)


def on_missing(inserted: list[Barrier]) -> Diagnostic | None:
    """The one remark on a hand-written region that got these barriers. It prefers a pair that is sure to meet."""
    barriers = [barrier for barrier in inserted if not _guards_distinct_indices(barrier)]
    if not barriers:
        return None
    first = min(barriers, key=_is_left_to_chance)
    earlier, later = _accesses(first)
    message = f"nothing orders {_described(later)} after {_described(earlier)}"
    cause = _cause(first) + (", unless their run-time addresses never meet" if _is_left_to_chance(first) else "")
    calls = (f'T.simd.mem_bar("{barrier.name}") before line {barrier.node.span.line}' for barrier in barriers)
    fix = f"this build adds the barrier, but stock TileLang does not: write {', and '.join(dict.fromkeys(calls))}"
    return Diagnostic("remark", "missing-barrier", later.span, message, cause, fix, (earlier.span, later.span))


def noting_missing(kernel: Any, remarks: list[Diagnostic]) -> Any:
    """Record those remarks on a lowered kernel, so that a cache keeps them."""
    return kernel.with_attr(_MISSING, json.dumps(list(map(dataclasses.astuple, remarks)))) if remarks else kernel


def noted_missing(device_mod: Any) -> Iterator[Diagnostic]:
    for kernel in device_mod.functions.values():
        for severity, code, span, message, cause, fix, related in json.loads(str(kernel.attrs.get(_MISSING, "[]"))):
            yield Diagnostic(severity, code, Span(*span), message, cause, fix, tuple(Span(*x) for x in related))
