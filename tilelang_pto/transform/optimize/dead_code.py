"""Removes reads whose value is unused, stores that nothing can see, and the loops and branches left empty."""

from __future__ import annotations

import itertools
from collections import defaultdict

from tilelang_pto.ir import build
from tilelang_pto.ir.expr import Var
from tilelang_pto.ir.stmt import Block, Buffer, Declare, For, If, Loop, Read, Ref, Stmt, Store, Verbatim, While, walk
from tilelang_pto.transform.analysis.coverage import coverage
from tilelang_pto.transform.analysis.dependence import accesses, defined, distance, overlap

_REMEMBERED = 48


def _needed(block: Block) -> set[Stmt]:
    """The statements that a store to a live buffer, or hand-written code, depends on."""
    parents: dict[Stmt, list[Stmt]] = defaultdict(list)
    makers: dict[Var | Buffer, list[Stmt]] = defaultdict(list)
    pending: list[Stmt] = []
    for stmt in walk(block):
        for inner in itertools.chain(*stmt.blocks):
            parents[inner].append(stmt)
        if isinstance(stmt, (Read, Declare, Store)):
            made = stmt.var if isinstance(stmt, Read) else stmt.ref.buffer if isinstance(stmt, Store) else stmt.buffer
            makers[made].append(stmt)
        if isinstance(stmt, Verbatim) or (isinstance(stmt, Store) and stmt.ref.buffer.live_out):
            pending.append(stmt)
    needed: set[Stmt] = set()
    while pending:
        stmt = pending.pop()
        if stmt in needed:
            continue
        needed.add(stmt)
        pending += parents[stmt]
        uses: list[Var | Buffer] = [var for expr in stmt.exprs for var in expr.free if var in makers]
        uses += [stmt.ref.buffer] if isinstance(stmt, Read) else [stmt.flag] if isinstance(stmt, While) else []
        for use in uses:
            pending += makers.pop(use, [])
    return needed


def _covers(later: Ref, ref: Ref) -> bool:
    if later.dtype != ref.dtype or later.offsets is not ref.offsets or later.mask not in (build.TRUE, ref.mask):
        return False
    same_lanes = later.lanes == ref.lanes and later.count is ref.count and later.index is ref.index
    if same_lanes or later.offsets is not None or later.mask is not build.TRUE:
        return same_lanes
    low, high = distance(ref, later)
    return low >= 0 and high + ref.width <= min(later.count.lo, later.lanes)


class _Liveness:
    """Going backwards: the bytes of each buffer that may still be read, and the stores that come before any read."""

    def __init__(self, reads: dict[Buffer, list[tuple[int, int]]], stores: dict[Buffer, list[Ref]]) -> None:
        self.reads, self.stores = reads, stores

    def wanted(self, buffer: Buffer) -> list[tuple[int, int]]:
        return self.reads.get(buffer, [(0, buffer.nbytes)] if buffer.live_out else [])

    def note_reads(self, stmt: Stmt) -> None:
        varying = defined([stmt]) if stmt.blocks else ()
        for buffer, uses in accesses(stmt).items():
            for ref in (use.ref for use in uses if not use.writes or use.reduction):
                spans = [*self.wanted(buffer), ref.byte_range]
                if len(spans) > _REMEMBERED:
                    spans = [(min(low for low, _ in spans), max(high for _, high in spans))]
                self.reads[buffer] = spans
                self.stores[buffer] = [old for old in self.stores.get(buffer, []) if not overlap(old, ref, varying)]

    def sees(self, store: Store) -> bool:
        low, high = store.ref.byte_range
        if not any(low < end and start < high for start, end in self.wanted(store.ref.buffer)):
            return False
        return not any(_covers(later, store.ref) for later in self.stores.get(store.ref.buffer, []))

    def within(self, stmt: Stmt) -> _Liveness:
        used = accesses(stmt)
        stores = {} if isinstance(stmt, Loop) else {buffer: self.stores.get(buffer, []) for buffer in used}
        return _Liveness({buffer: self.wanted(buffer) for buffer in used}, stores)


def _sweep(block: Block, live: _Liveness, needed: set[Stmt], used: set[Var | Buffer]) -> Block:
    kept: list[Stmt] = []
    for stmt in reversed(block):
        if isinstance(stmt, Declare):
            kept += [stmt] if stmt.buffer in used else []
            continue
        if stmt not in needed or (isinstance(stmt, Read) and stmt.var not in used):
            continue
        if isinstance(stmt, Store):
            if not live.sees(stmt):
                continue
            if stmt.reduction is None:
                live.stores[stmt.ref.buffer] = [*live.stores.get(stmt.ref.buffer, []), stmt.ref][-_REMEMBERED:]
        elif stmt.blocks:
            if isinstance(stmt, Loop):
                live.note_reads(stmt)
            whole = stmt
            stmt = stmt.with_blocks(lambda inner, whole=whole: _sweep(inner, live.within(whole), needed, used))  # type: ignore[misc]
            if not any(stmt.blocks):
                continue
        live.note_reads(stmt)
        if isinstance(stmt, (For, If)):
            for buffer, uses in accesses(stmt).items():
                if all(use.writes for use in uses) and coverage((stmt,), buffer) == (False, True):
                    live.reads[buffer] = []
        used.update(*(expr.free for expr in stmt.exprs), () if isinstance(stmt, (For, If)) else accesses(stmt))
        kept.append(stmt)
    return tuple(reversed(kept))


def remove_dead_code(block: Block) -> Block:
    return _sweep(block, _Liveness({}, {}), _needed(block), set())
