"""What the barrier pass tells a kernel's author."""

from __future__ import annotations

from collections.abc import Iterator

from tilelang_pto.diagnostics import Diagnostic
from tilelang_pto.transform.barriers.model import Access, Barrier, Kind, Loop

_NOUNS = {Kind.VLD: "load", Kind.VST: "store", Kind.LD: "scalar load", Kind.ST: "scalar store"}


def _described(access: Access) -> str:
    buffer = f" {'to' if access.kind.stores else 'of'} {access.buffer.name}" if access.buffer else ""
    return f"the {_NOUNS[access.kind]}{buffer} on line {access.span.line}"


def on_inserted(barrier: Barrier) -> Iterator[Diagnostic]:
    assert barrier.reason is not None
    earlier, later, carrier = barrier.reason.earlier.access, barrier.reason.later.access, barrier.reason.carrier
    when = f" in an earlier iteration of the loop on line {carrier.span.line}" if carrier else ""
    verb = "read" if not later.kind.stores else "overwrite"
    did = "writes" if earlier.kind.stores else "reads"
    cause = f"{_described(later)} may {verb} bytes that {_described(earlier)} {did}{when}"
    related = (earlier.span, later.span)
    message = f"{barrier.name} orders {_described(later)} after {_described(earlier)}"
    yield Diagnostic("note", "barrier", later.span, message, cause, related=related)

    loop = barrier.node.block.owner
    if isinstance(loop, Loop) and loop.var.lo < loop.var.hi:
        if any(var.runtime for access in (earlier, later) for var in access.address.variables):
            fix = "if the addresses never collide, read one buffer and write another, or index by the loop variable"
        elif carrier is not None:
            fix = "keep the running value in a fragment or a register, or give each iteration its own row"
        else:
            fix = "pass the value in a fragment or a register, or split the loop so that one barrier between serves"
        message = f"a {barrier.name} barrier runs in every iteration of the loop on line {loop.span.line}"
        yield Diagnostic("remark", "barrier-in-loop", later.span, message, cause, fix, related)


def on_idle(barrier: Barrier) -> Diagnostic:
    message = f"this {barrier.name} barrier protects nothing"
    cause = "without it, all accesses that share bytes are still ordered, by their values or by other barriers"
    return Diagnostic("remark", "idle-barrier", barrier.node.span, message, cause, "delete it")
