"""Refuses kernels that provably have no defined result."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tilelang_pto.diagnostics import Span, VectorizeError, refusal
from tilelang_pto.ir import build
from tilelang_pto.ir.evaluate import evaluate
from tilelang_pto.ir.expr import Expr, Var, postorder
from tilelang_pto.ir.stmt import AXIS, Block, Buffer, For, If, Loop, Read, Ref, Store, walk
from tilelang_pto.isa import types
from tilelang_pto.transform.analysis.dependence import Access, accesses, defined, is_independent, is_pinned, overlap
from tilelang_pto.transform.analysis.points import Domain, Nest

_MAX_SITES = 64


def first_unwritten_read(block: Block, buffer: Buffer, repeats: bool) -> Read | Store | None:
    """A read of `buffer` that no write can come before. `repeats`: the region runs again on what it leaves there."""

    def writes(stmts: Block) -> bool:
        return any(isinstance(s, Store) and s.ref.buffer is buffer and s.reduction is None for s in walk(stmts))

    def is_selected(var: Var) -> bool:
        nodes = postorder(expr for stmt in walk(block) for expr in stmt.exprs)
        return any(node.op in ("select", "and", "or") and var in node.free for node in nodes)

    def visit(stmts: Block, again: bool, skippable: bool) -> Read | Store | None:
        """The first access, except reads that a first round may skip or drop and that a write then comes before."""
        for stmt in (stmt for stmt in stmts if buffer in accesses(stmt)):
            if isinstance(stmt, (Read, Store)):
                dropped = isinstance(stmt, Read) and again and is_selected(stmt.var)
                if writes((stmt,)) or not (skippable or dropped):
                    return stmt
            guards = isinstance(stmt, If) or (isinstance(stmt, Loop) and getattr(stmt, "trips", None) is None)
            for inner in stmt.blocks:
                loops = isinstance(stmt, Loop) and getattr(stmt, "kind", "") != "parallel" and writes(inner)
                if found := visit(inner, again or loops, skippable or (again and guards)):
                    return found
        return None

    first = visit(block, repeats and writes(block), False)
    if first is not None and not writes((first,)):
        return first
    spans = [_byte_range(stmt.ref) for stmt in walk(block) if isinstance(stmt, Store) and stmt.ref.buffer is buffer]
    low, high = min((span[0] for span in spans), default=0), max((span[1] for span in spans), default=buffer.nbytes)
    for stmt in _certain_reads(block, buffer, set()):
        start, end = _byte_range(stmt.ref)
        if (start < low or end > high) and not is_selected(stmt.var) and not is_pinned(block):
            return stmt
    return None


def _byte_range(ref: Ref) -> tuple[int, int]:
    low, high = ref.form.bounds()
    return low * types.itemsize(ref.dtype), (high + 1) * types.itemsize(ref.dtype)


def _certain_reads(block: Block, buffer: Buffer, counters: set[Expr]) -> Iterator[Read]:
    """The reads of `buffer` that are sure to reach both ends of their `_byte_range`."""
    for stmt in block:
        if isinstance(stmt, Read) and stmt.ref.buffer is buffer and stmt.ref.form.terms.keys() <= counters:
            yield stmt
        elif isinstance(stmt, For) and stmt.trips and buffer in accesses(stmt):
            yield from _certain_reads(stmt.body, buffer, counters | {stmt.var})


def uninitialized(access: Read | Store) -> VectorizeError:
    name = access.ref.buffer.name
    return refusal(
        "uninitialized",
        access.span,
        f"{name} is read before anything writes it",
        cause="it starts with undefined contents",
        fix=f"set it first, for example with T.clear({name}) or T.fill",
    )


def out_of_bounds(span: Span, name: str, axis: int, extent: int, index: int, where: dict[str, int]) -> VectorizeError:
    """`where` has the loop variables with which the access takes that `index`. `_tmp` is TileLang's own."""
    iteration = ", ".join(f"{var} = {value}" for var, value in where.items() if not var.startswith("_tmp"))
    return refusal(
        "out-of-bounds",
        span,
        f"index {index} is outside axis {axis} of {name}, which has {extent} elements",
        cause=f"the access is reached with {iteration}" if iteration else "the access is reached on every run",
        fix=f"shorten the loop, guard the access with an if, or enlarge {name}",
    )


class _Site(NamedTuple):
    """A statement, and the byte address, iteration and loop variables of each of its executions."""

    stmt: Read | Store
    addresses: Any
    iterations: Any
    counters: dict[Var, Any]


def _inputs(store: Store, loop: For) -> set[Expr]:
    """The functions of the loop's variable that the stored value is made from: addresses read, and indices as data."""
    reads = {stmt.var: stmt.ref for stmt in loop.flat if isinstance(stmt, Read)}
    found, seen, pending = set(), set[Expr](), [store.value]
    while pending:
        node = pending.pop()
        if node in seen:
            continue
        seen.add(node)
        if node.free.isdisjoint(reads) and node.dtype in ("si32", "bool"):
            found.add(node)
        elif isinstance(node, Var) and node in reads:
            buffer = reads[node].buffer
            writers = (s for s in loop.flat if any(use.writes for use in accesses(s).get(buffer, ())))
            pending += [reads[node].index, *(expr for s in writers if buffer.is_register for expr in s.exprs)]
        else:
            pending += node.args
    return {node for node in found if loop.var in node.free}


def _varies(site: _Site, store: Store, loop: For) -> bool:
    """Whether two iterations that write one element make its value from different inputs."""
    for node in _inputs(store, loop):
        values = evaluate(node, {**dict.fromkeys(node.free, np.int32(0)), **site.counters})
        if values is None or np.unique([site.addresses, values], axis=1).shape[1] > np.unique(site.addresses).size:
            return True
    return False


def _clash(a: _Site, b: _Site) -> tuple[int, int] | None:
    """Two different iterations in which `a` and `b` reach one element."""
    unit = max(types.itemsize(site.stmt.ref.dtype) for site in (a, b))
    order = np.lexsort((a.iterations, a.addresses // unit))
    addresses, iterations, others = a.addresses[order] // unit, a.iterations[order], b.addresses // unit
    if not addresses.size:
        return None
    for side, shift in (("left", 0), ("right", 1)):
        at = np.clip(np.searchsorted(addresses, others, side) - shift, 0, addresses.size - 1)  # type: ignore[call-overload]
        hits = np.flatnonzero((addresses[at] == others) & (iterations[at] != b.iterations))
        if hits.size:
            return int(iterations[at[hits[0]]]), int(b.iterations[hits[0]])
    return None


def _refusal(loop: For, store: Store, other: Read | Store, clash: tuple[int, int]) -> VectorizeError:
    buffer, name = store.ref.buffer, loop.var.name
    element = buffer.name if buffer.size == 1 else f"an element of {buffer.name}"
    if name.startswith(AXIS):
        return refusal(
            "lane-dependence",
            other.span,
            f"this operation reads and writes overlapping parts of {buffer.name}",
            cause="its elements are handled at the same time, so one could be overwritten before it is read",
            fix="go through a second buffer",
        )
    if isinstance(other, Read):
        return refusal(
            "lane-dependence",
            other.span,
            "iterations of this T.Parallel loop depend on each other",
            cause=f"iteration {name} = {clash[1]} reads {element}, which iteration {name} = {clash[0]} writes "
            f"on line {store.span.line}; lanes run at the same time",
            fix=f"use T.serial for the loop on line {loop.span.line}, a second buffer, or T.reduce_* for a reduction",
        )
    return refusal(
        "write-conflict",
        other.span,
        "iterations of this T.Parallel loop write different values to one element",
        cause=f"iterations {name} = {clash[0]} and {name} = {clash[1]} both write {element}",
        fix=f"give each iteration its own element, or use T.serial for the loop on line {loop.span.line}",
    )


def _listed(loop: For, group: list[tuple[Read | Store, Expr, Domain]]) -> list[_Site]:
    """The executions of accesses at these byte addresses. In a large nest they include some that meet, if any do."""
    hints = []
    for store, address, domain in group:
        for other, other_address, other_domain in group if isinstance(store, Store) and not store.reduction else ():
            if not (domain.is_small and other_domain.is_small):
                unit = max(types.itemsize(stmt.ref.dtype) for stmt in (store, other))
                hints += domain.meeting(address, other_domain, other_address, loop.var, unit)
    found = ((stmt, domain.points(address, hints)) for stmt, address, domain in group)
    return [_Site(stmt, points[0], points[1][loop.var], points[1]) for stmt, points in found if points]


def _sites(loop: For, pinned: build.Substitution) -> list[list[_Site]]:
    """The accesses of `loop` that may meet, in groups whose addresses differ only by what the loop counts."""
    inside, varying, nest = accesses(loop), defined([loop]), Nest()
    groups: dict[tuple[Buffer, frozenset[tuple[Expr, int]]], list[tuple[Read | Store, Expr, Domain]]] = {}

    def suspect(stmt: Read | Store) -> bool:
        use = accesses(stmt)[stmt.ref.buffer][0]
        others: list[Access] = inside.get(stmt.ref.buffer, [])
        return any(not use.commutes_with(o) and overlap(use.ref, o.ref, varying, loop.var) for o in others)

    def note(stmt: Read | Store, ref: Ref) -> None:
        base, rest = (ref.form * types.itemsize(ref.dtype)).split(lambda atom, _: atom.free.isdisjoint(varying))
        group = groups.setdefault((ref.buffer, base.slope), [])
        if len(group) < _MAX_SITES and suspect(stmt):
            address = build.from_linear(rest)
            if domain := nest.domain(address, ref.mask, also=(loop.var,)):
                group.append((stmt, address, domain))

    def collect(stmts: Block) -> None:
        for stmt in stmts:
            if isinstance(stmt, For):
                with nest.loop(stmt.var, pinned(stmt.extent)):
                    collect(stmt.body)
            elif isinstance(stmt, If):
                for condition, arm in ((stmt.condition, stmt.then), (build.not_(stmt.condition), stmt.otherwise)):
                    with nest.branch(pinned(condition)):
                        collect(arm)
            elif isinstance(stmt, (Read, Store)):
                note(stmt, stmt.ref.map(pinned))

    extent = pinned(loop.extent)
    with nest.loop(loop.var, extent if extent.is_const else build.const(min(extent.hi, 2))):
        collect(loop.body)
    return [_listed(loop, group) for group in groups.values()]


def _check_group(loop: For, group: list[_Site]) -> None:
    for position, site in enumerate(group):
        store = site.stmt
        if not isinstance(store, Store) or store.reduction:
            continue
        for other_position, other in sorted(enumerate(group), key=lambda pair: isinstance(pair[1].stmt, Store)):
            clash = _clash(site, other)
            if clash is None:
                continue
            if isinstance(other.stmt, Store):
                agreed = other.stmt.value is store.value and (other is site or loop.var not in store.value.free)
            else:
                agreed = other_position > position and other.stmt.ref.index is store.ref.index
            if not agreed or _varies(site, store, loop):
                raise _refusal(loop, store, other.stmt, clash)


def check_independence(block: Block, outer: tuple[For, ...] = (), conditions: tuple[Expr, ...] = ()) -> None:
    """Refuse a `T.Parallel` loop in which two iterations are sure to meet at an element that one of them writes.

    It is tried in the first two iterations of the loops around it.
    """
    for stmt in block:
        if isinstance(stmt, For) and stmt.kind == "parallel" and not (stmt.atomic or is_independent(stmt)):
            for trip in range(1 + bool(outer)):
                pinned = build.Substitution({loop.var: build.const(min(trip, loop.var.hi)) for loop in outer})
                reached = (*conditions, *(build.lt(loop.var, loop.extent) for loop in outer))
                for group in () if build.FALSE in map(pinned, reached) else _sites(stmt, pinned):
                    _check_group(stmt, group)
        if isinstance(stmt, If):
            check_independence(stmt.then, outer, (*conditions, stmt.condition))
            check_independence(stmt.otherwise, outer, (*conditions, build.not_(stmt.condition)))
        elif isinstance(stmt, Loop):
            check_independence(stmt.body, (*outer, stmt) if isinstance(stmt, For) else outer, conditions)
