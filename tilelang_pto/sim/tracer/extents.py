"""Which buffer each UB access is meant for. Only the marked text of a compiled kernel says so."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tilelang_pto import isa
from tilelang_pto.mir.program import POINTER_OPS, Extent, Op, Program, Value, reachable
from tilelang_pto.sim.tracer.builder import builder, by_name
from tilelang_pto.sim.tracer.values import Traced


def _in_buffer(ub: Traced, *extent: Any) -> Traced:
    """The address of UB, as the base of the pointers into one buffer."""
    assert ub.value.const is not None
    return Traced(builder().constant(ub.value.const, ub.type, Extent(*extent)))


TL = by_name(_in_buffer)


class Target(NamedTuple):
    """The buffer of one access. `version` is the value that picks its copy, where the address shows one."""

    extent: Extent
    version: Value | None
    dtype: str


def _sources(value: Value) -> Sequence[Value]:
    """The pointers that `value` may be derived from in one step."""
    op = value.op
    if op is not None and op.name in (*POINTER_OPS, "select"):
        return op.operands[1:] if op.name == "select" else op.operands[:1]
    return value.phi[-2:]


def _extent(pointer: Value) -> Extent | None:
    """The one buffer that `pointer` points into on every path."""
    roots = (value for value in reachable([pointer], _sources) if not _sources(value))
    found = {value.extent for value in roots if value.op is None or value.op.name != "undefined"}
    return found.pop() if len(found) == 1 else None


def _terms(value: Value, scale: int) -> Iterator[tuple[Value, int]]:
    """The run-time parts of a sum, each with its factor."""
    op = value.op
    if value.const is not None:
        return
    if op is None or op.name not in (*POINTER_OPS, "add", "sub", "mul"):
        yield value, scale
    elif op.name == "mul":
        for factor, other in (op.operands, op.operands[::-1]):
            if factor.const is not None:
                yield from _terms(other, scale * factor.const)
    else:
        yield from _terms(op.operands[0], scale)
        for operand in op.operands[1:]:
            step = isa.itemsize(value.type.dtype) if op.name == "addptr" else -1 if op.name == "sub" else 1
            yield from _terms(operand, scale * step)


def _counts_versions(value: Value, versions: int) -> bool:
    """Whether `value` is a remainder by `versions`, or what TileLang simplifies one to: a short loop's index."""
    op = value.op
    if op is None:
        return False
    if op.name == "for":
        start, stop = (bound.const for bound in op.operands[:2])
        return value is op.regions[0].args[0] and start == 0 and stop is not None and stop <= versions
    return op.name in ("and", "rem") and op.operands[1].const == versions - (op.name == "and")


def _target(op: Op, position: int) -> Target | None:
    pointer, *later = op.operands[position:]
    extent = _extent(pointer)
    if extent is None:
        return None
    terms = list(_terms(pointer, 1)) if extent.versions > 1 else []
    if extent.versions > 1 and later and later[0] and isinstance(later[0].type, isa.ScalarType):
        size = isa.itemsize(pointer.type.dtype)
        terms += () if op.name.startswith(("mte_", "simt.atomic")) else _terms(later[0], size)
    picks = [value for value, scale in terms if scale == extent.pitch and _counts_versions(value, extent.versions)]
    return Target(extent, picks[0] if len(picks) == 1 else None, pointer.type.dtype)


@functools.lru_cache(maxsize=16)
def targets(program: Program) -> dict[tuple[Op, bool], Target]:
    """By operation, and whether it writes. Of two pointers into UB, the first is the source."""
    found: dict[tuple[Op, bool], Target] = {}
    for op in program.body.walk() if any(value.extent for value in program.values) else ():
        if op.name not in POINTER_OPS and not op.regions:
            places = [k for k, x in enumerate(op.operands) if x and getattr(x.type, "space", None) == "ub"]
            for writes in (False, True) if places else ():
                if target := _target(op, places[-writes]):
                    found[op, writes] = target
    return found


@functools.lru_cache(maxsize=16)
def generated(program: Program) -> frozenset[Op]:
    """The operations of the vector functions that the vectorizer wrote."""
    ours = {op for (op, _), target in targets(program).items() if not target.extent.hand_written}
    bodies = (list(scope.regions[0].walk()) for scope in program.scopes())
    return frozenset(op for body in bodies if not ours.isdisjoint(body) for op in body)
