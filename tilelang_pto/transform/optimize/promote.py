"""Keeps a location in a register while a loop or a branch works on it.

Before:  for k: y[i] = y[i] + x[k, i]
After:   r = y[i];  for k: r = r + x[k, i];  y[i] = r
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable

from tilelang_pto.ir import build
from tilelang_pto.ir.expr import Expr, stamp
from tilelang_pto.ir.stmt import Block, Buffer, For, If, Loop, Read, Ref, Stmt, Store, declare, read, rewrite, walk
from tilelang_pto.transform.analysis.dependence import accesses, block_accesses, defined, is_pinned, overlap

_MAX_LOCATIONS = 32
Site = Read | Store


def _is_site(stmt: Stmt, place: Ref) -> bool:
    if not isinstance(stmt, (Read, Store)):
        return False
    ref = stmt.ref
    same = ref.buffer is place.buffer and ref.index is place.index
    return same and (ref.dtype, ref.lanes, ref.offsets) == (place.dtype, place.lanes, None)


def _always(block: Block, wanted: Callable[[Site], bool]) -> bool:
    """Whether every path through `block` makes an unmasked access that is `wanted`."""
    return any(
        (isinstance(stmt, (Read, Store)) and stmt.ref.mask is build.TRUE and stmt.ref.count.lo > 0 and wanted(stmt))
        or (isinstance(stmt, If) and _always(stmt.then, wanted) and _always(stmt.otherwise, wanted))
        or (isinstance(stmt, For) and stmt.extent.lo > 0 and _always(stmt.body, wanted))
        for stmt in block
    )


def _widest(sites: list[Site]) -> Expr:
    counts = {site.ref.count for site in sites}
    return counts.pop() if len(counts) == 1 else build.const(max(site.ref.width for site in sites))


def _pays(scope: Block, sites: list[Site]) -> bool:
    """Whether a store in a loop goes away, or a conditional store no longer meets a later access in memory."""
    stores = {site for site in sites if isinstance(site, Store)}
    loops = [stmt for stmt in walk(scope) if isinstance(stmt, Loop) and not stores.isdisjoint(stmt.flat)]
    if any(isinstance(loop, For) and loop.kind != "serial" for loop in loops):
        return all(isinstance(site, Store) and site.reduction for site in sites)
    return bool(loops) or any(site in stores and site not in scope for site in sites[:-1])


def _promoted(scope: Block, place: Ref, sites: list[Site], shared: bool) -> Block | None:
    """`scope` with `place` in a register. `shared`: other iterations may write what this one leaves alone."""
    span, stores = sites[0].span, [site for site in sites if isinstance(site, Store)]
    reductions = {site.reduction if isinstance(site, Store) else None for site in sites}
    certain = _always(scope, lambda site: site in sites and site.ref.count is place.count)
    always_stored = _always(scope, lambda site: site in stores)
    if len(reductions) > 1 or not (certain or place.in_bounds):
        return None
    (reduction,) = reductions
    out: list[Stmt] = []
    initial = build.identity(reduction, place.dtype) if reduction else read(span, place, out)
    register = Buffer(place.buffer.name, place.dtype, lanes=place.lanes if place.lanes > 1 else 0, span=span)
    cell = declare(span, register, out, initial)
    flagged = shared and not (always_stored or reduction or certain)
    written = declare(span, Buffer("written", "bool"), out, build.FALSE) if flagged else None

    def change(stmt: Stmt) -> Iterable[Stmt]:
        if isinstance(stmt, Read) and _is_site(stmt, place):
            return [stmt.but(ref=cell)]
        if not isinstance(stmt, Store) or not _is_site(stmt, place):
            return [stmt]
        steps: list[Stmt] = [Store(stmt.span, written, build.TRUE)] if written else []
        active = stmt.ref.mask if stmt.ref.count is place.count else stmt.ref.active
        value = stmt.value if active is build.TRUE else build.select(active, stmt.value, read(stmt.span, cell, steps))
        return [*steps, Store(stmt.span, cell, stamp(value, stmt.span), reduction)]

    out += rewrite(scope, change)
    last = stores[-1].span
    store = Store(last, place, read(last, cell, out), reduction)
    out.append(If(last, read(last, written, out), (store,), divergent=True) if written else store)
    return tuple(out)


def _in_scope(scope: Block, buffer: Buffer, vector: bool, shared: bool) -> Block:
    refs = [use.ref for use in block_accesses(scope)[buffer]]
    varying = defined(scope)
    places = {
        (ref.index, ref.dtype, ref.lanes): ref for ref in refs if ref.offsets is None and (ref.lanes > 1) == vector
    }
    places = {key: ref for key, ref in places.items() if ref.index.free.isdisjoint(varying)}
    if len(places) > _MAX_LOCATIONS or is_pinned(scope):
        return scope
    for key, sample in places.items():
        sites = [stmt for stmt in walk(scope) if isinstance(stmt, (Read, Store)) and _is_site(stmt, sample)]
        count = _widest(sites)
        count = count if count.free.isdisjoint(varying) else build.const(sites[0].ref.width)
        place = sample.but(count=count, mask=build.TRUE)
        others = (ref for ref in refs if ref.offsets is not None or (ref.index, ref.dtype, ref.lanes) != key)
        if _pays(scope, sites) and not any(overlap(place, ref, varying) for ref in others):
            scope = _promoted(scope, place, sites, shared) or scope
    return scope


def _promote(block: Block, wanted: Callable[[Buffer], bool], vector: bool, shared: bool = False) -> Block:
    stmts = block
    nested = block_accesses(stmt for stmt in block if stmt.blocks)
    for buffer, uses in nested.items():
        if buffer.is_register or not wanted(buffer) or not any(use.writes for use in uses):
            continue
        users = [position for position, stmt in enumerate(stmts) if buffer in accesses(stmt)]
        first, end = users[0], users[-1] + 1
        scope = _in_scope(stmts[first:end], buffer, vector, shared)
        if len(users) > 1:
            scope = tuple(
                new
                for stmt in scope
                for new in (_in_scope((stmt,), buffer, vector, shared) if _works_on(stmt, buffer) else (stmt,))
            )
        stmts = stmts[:first] + scope + stmts[end:]

    def inner(stmt: Stmt) -> Stmt:
        parallel = shared or (isinstance(stmt, For) and stmt.kind != "serial")
        return stmt.with_blocks(lambda body: _promote(body, wanted, vector, parallel))

    return tuple(map(inner, stmts))


def _works_on(stmt: Stmt, buffer: Buffer) -> bool:
    return bool(stmt.blocks) and buffer in accesses(stmt)


def promote_elements(block: Block) -> Block:
    return _promote(block, lambda _: True, vector=False)


def promote_vectors(block: Block, buffers: Container[Buffer]) -> Block:
    return _promote(block, buffers.__contains__, vector=True)
