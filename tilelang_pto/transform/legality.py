"""Refuses kernels that provably have no defined result."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from tilelang_pto.diagnostics import VectorizeError, refusal
from tilelang_pto.ir import build, types
from tilelang_pto.ir.expr import Var, postorder
from tilelang_pto.ir.stmt import Block, Buffer, For, If, Read, Store, While, walk
from tilelang_pto.transform.analysis.dependence import Access, accesses, defined, is_independent, overlap
from tilelang_pto.transform.analysis.points import Nest

_MAX_SITES = 64


def check_written_before_read(block: Block, buffer: Buffer, repeats: bool) -> None:
    """Refuse a read of a fragment that no write can come before. `repeats`: the region runs again on its contents."""
    stores = [stmt for stmt in walk(block) if isinstance(stmt, Store) and stmt.ref.buffer is buffer]

    def visit(stmts: Block, guarded: bool) -> bool:
        """Whether `stmts` write the buffer."""
        for stmt in stmts:
            if isinstance(stmt, Store) and stmt in stores and stmt.reduction is None:
                return True
            if isinstance(stmt, (Read, Store)) and stmt.ref.buffer is buffer and not (guarded and stores):
                raise refusal(
                    "uninitialized",
                    stmt.span,
                    f"{buffer.name} is read before anything writes it",
                    cause="a fragment starts with undefined contents",
                    fix=f"set it first, for example with T.clear({buffer.name}) or T.fill",
                )
            if buffer in accesses(stmt) and any(visit(inner, guarded or isinstance(stmt, If)) for inner in stmt.blocks):
                return True
        return False

    # A select may drop what the first round reads, as in `T.if_then_else(k == 0, x, total + x)`.
    if not (repeats and stores):
        visit(block, any(node.op == "select" for node in postorder(store.value for store in stores[:1])))


class _Site(NamedTuple):
    """A statement, and the byte address and iteration of each of its executions."""

    stmt: Read | Store
    addresses: Any
    iterations: Any


def _varies(store: Store, loop: For) -> bool:
    """Whether the stored value can differ between two iterations that write one element."""
    sources = {stmt.var: stmt.ref for stmt in loop.flat if isinstance(stmt, Read)}
    pending, seen = list(store.value.free), set()
    while pending:
        var = pending.pop()
        if var is loop.var or (var in sources and sources[var].buffer.is_register):
            return True
        if var in sources and var not in seen and sources[var].index is not store.ref.index:
            seen.add(var)
            pending += sources[var].index.free
    return False


def _clash(a: _Site, b: _Site) -> tuple[int, int, int] | None:
    """An address, and two different iterations in which `a` and `b` reach it."""
    order = np.lexsort((a.iterations, a.addresses))
    addresses, iterations = a.addresses[order], a.iterations[order]
    if not addresses.size:
        return None
    for side, shift in (("left", 0), ("right", 1)):
        at = np.clip(np.searchsorted(addresses, b.addresses, side) - shift, 0, addresses.size - 1)  # type: ignore[call-overload]
        hits = np.flatnonzero((addresses[at] == b.addresses) & (iterations[at] != b.iterations))
        if hits.size:
            return int(b.addresses[hits[0]]), int(iterations[at[hits[0]]]), int(b.iterations[hits[0]])
    return None


def _refusal(loop: For, store: Store, other: Read | Store, clash: tuple[int, int, int]) -> VectorizeError:
    buffer, name = store.ref.buffer, loop.var.name
    element = buffer.name if buffer.size == 1 else f"element {clash[0] // types.size_of(buffer.dtype)} of {buffer.name}"
    if isinstance(other, Read):
        return refusal(
            "lane-dependence",
            other.span,
            "iterations of this T.Parallel loop depend on each other",
            cause=f"iteration {name} = {clash[2]} reads {element}, which iteration {name} = {clash[1]} writes "
            f"on line {store.span.line}; lanes run at the same time",
            fix=f"use T.serial for the loop on line {loop.span.line}, a second buffer, or T.reduce_* for a reduction",
        )
    return refusal(
        "write-conflict",
        other.span,
        "iterations of this T.Parallel loop write different values to one element",
        cause=f"iterations {name} = {clash[1]} and {name} = {clash[2]} both write {element}",
        fix=f"give each iteration its own element, or use T.serial for the loop on line {loop.span.line}",
    )


def _check_loop(loop: For, nest: Nest, outer: list[Var]) -> None:
    inside, varying = accesses(loop), defined(loop.body)
    sites: dict[Buffer, list[_Site]] = {}
    pinned = build.Substitution(dict.fromkeys(outer, build.ZERO))

    def suspect(stmt: Read | Store) -> bool:
        use = accesses(stmt)[stmt.ref.buffer][0]
        others: list[Access] = inside.get(stmt.ref.buffer, [])
        return any(not use.commutes_with(o) and overlap(use.ref, o.ref, varying, loop.var) for o in others)

    def collect(stmts: Block) -> None:
        for stmt in stmts:
            if isinstance(stmt, For):
                with nest.loop(stmt.var, pinned(stmt.extent)):
                    collect(stmt.body)
            elif isinstance(stmt, If):
                for condition, arm in ((stmt.condition, stmt.then), (build.not_(stmt.condition), stmt.otherwise)):
                    with nest.branch(pinned(condition)):
                        collect(arm)
            elif isinstance(stmt, (Read, Store)) and len(sites.get(stmt.ref.buffer, ())) < _MAX_SITES and suspect(stmt):
                found = nest.points(pinned(stmt.ref.index), pinned(stmt.ref.mask), also=(loop.var,))
                if found is not None:
                    site = _Site(stmt, found[0] * types.size_of(stmt.ref.dtype), found[1][loop.var])
                    sites.setdefault(stmt.ref.buffer, []).append(site)

    with nest.loop(loop.var, pinned(loop.extent) if loop.extent.hi <= 2 or loop.trips else build.const(2)):
        collect(loop.body)
    for group in sites.values():
        for position, site in enumerate(group):
            store = site.stmt
            if not isinstance(store, Store) or store.reduction:
                continue
            same_value = not _varies(store, loop)
            for other_position, other in sorted(enumerate(group), key=lambda pair: isinstance(pair[1].stmt, Store)):
                if isinstance(other.stmt, Store):
                    harmless = same_value and other.stmt.value is store.value
                else:
                    harmless = same_value and other_position > position and other.stmt.ref.index is store.ref.index
                clash = None if harmless else _clash(site, other)
                if clash:
                    raise _refusal(loop, store, other.stmt, clash)


def check_independence(block: Block, outer: tuple[Var, ...] = ()) -> None:
    """Refuse a `T.Parallel` loop in which two iterations are sure to meet at an element that one of them writes."""
    for stmt in block:
        if isinstance(stmt, For) and stmt.kind == "parallel" and not is_independent(stmt):
            _check_loop(stmt, Nest(), list(outer))
        if isinstance(stmt, (For, If, While)):
            for inner in stmt.blocks:
                check_independence(inner, (*outer, stmt.var) if isinstance(stmt, For) else outer)
