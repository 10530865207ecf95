"""Turns a loop that sends rows to places that data chooses into one that fetches a row for each place.

Before:  for t in 32: d = index[t];  if d >= 0: y[d, :] = x[t, :]
After:   writer[:] = -1
         for t in 32: d = index[t];  if d >= 0: for r in parallel(64): writer[r] = r == d ? t : writer[r]
         for r in 64: t = writer[r];  if t >= 0: y[r, :] = x[t, :]

Two iterations of the first form may choose one row, so a barrier has to separate each from the next. In the second, the
last to choose a row has won before anything is stored.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

from tilelang_pto.arith.linear import Linear
from tilelang_pto.ir import build
from tilelang_pto.ir.expr import Expr, Var
from tilelang_pto.ir.stmt import (
    Block,
    Buffer,
    Declare,
    For,
    If,
    Read,
    Ref,
    Stmt,
    Store,
    While,
    clone,
    expected_trips,
    loop_var,
    read,
    rewrite,
    walk,
)
from tilelang_pto.isa.costs import cost_of
from tilelang_pto.isa.types import LANES
from tilelang_pto.transform.analysis.dependence import accesses, defined, is_pinned
from tilelang_pto.transform.optimize.hoist import hoist

_BARRIER = cost_of("mem_bar", mode="VST_VST").interval
_TO_MARK, _TO_FETCH, _SET_UP = 2.5, 10, 100
"""Cycles: to compare a choice with a vector of rows, to look up the writer of a row, and between the two loops."""
_SHORTEST_ROW = 32
"""Shorter rows go several to a scatter, and so share a barrier."""


class _Rows(NamedTuple):
    """Each store is to element `key * pitch + column`, with a column below its pitch, in one of `total` rows."""

    key: Expr
    total: int
    stores: dict[Store, tuple[int, Linear[Expr]]]


def _rows(loop: For) -> _Rows | None:
    """The rows that `loop` writes, if that is all it changes and it reads none of them."""
    targets = {buffer: uses for buffer, uses in accesses(loop).items() if any(use.writes for use in uses)}
    if any(not use.writes or use.reduction for uses in targets.values() for use in uses):
        return None
    data = {stmt.var for stmt in loop.flat if isinstance(stmt, Read)}
    found: set[tuple[Expr, int]] = set()
    pitches: dict[Buffer, int] = {}
    stores: dict[Store, tuple[int, Linear[Expr]]] = {}
    for store in (stmt for stmt in loop.flat if isinstance(stmt, Store) and stmt.ref.buffer in targets):
        ref = store.ref
        chosen, column = ref.form.split(lambda atom, _: not atom.free.isdisjoint(data))
        if len(chosen.terms) != 1 or ref.dtype != ref.buffer.dtype:
            return None
        ((key, pitch),), (low, high) = chosen.terms.items(), column.bounds()
        if pitch < 1 or low // pitch != high // pitch or ref.capacity % pitch:
            return None
        if pitches.setdefault(ref.buffer, pitch) != pitch:
            return None
        found.add((build.add(key, low // pitch), ref.capacity // pitch))
        stores[store] = pitch, column - low // pitch * pitch
    wide = any(column.bounds()[1] - column.bounds()[0] + 1 >= _SHORTEST_ROW for _, column in stores.values())
    return _Rows(*found.pop(), stores) if len(found) == 1 and wide else None


def _holders(block: Block, rows: _Rows) -> list[Stmt]:
    return [stmt for stmt in block if not rows.stores.keys().isdisjoint(walk([stmt]))]


def _path(loop: For, rows: _Rows) -> tuple[list[Stmt], Block] | None:
    """The loops and branches that lead to the block which writes one row, and that block.

    Whichever iteration runs the block, it must write the same columns. So the last one overwrites all the others.
    """
    columns = {var for _, column in rows.stores.values() for atom in column.terms for var in atom.free}
    targets = {store.ref.buffer for store in rows.stores}
    path: list[Stmt] = []
    site: Block = (loop,)
    while len(holders := _holders(site, rows)) == 1:
        (stmt,) = holders
        arms = [arm for arm in stmt.blocks if _holders(arm, rows)]
        if len(arms) != 1 or isinstance(stmt, While) or (isinstance(stmt, For) and stmt.var in columns):
            break
        written = {buffer for buffer, uses in accesses(stmt).items() if any(use.writes for use in uses)}
        if isinstance(stmt, For) and written != targets:  # An iteration could not be repeated on its own.
            return None
        path.append(stmt)
        (site,) = arms
    varying = defined([loop]) - {stmt.var for stmt in walk(site) if isinstance(stmt, For)}
    around = _holders(tuple(walk(site)), rows)
    deciding = [stmt.ref.mask if isinstance(stmt, Store) else expr for stmt in around for expr in stmt.exprs]
    fixed = varying.isdisjoint(columns.union(*(expr.free for expr in deciding)))
    known = rows.key.free.isdisjoint(defined(stmt for stmt in site if stmt.blocks))
    return (path, site) if path and fixed and known and not any(isinstance(s, While) for s in around) else None


class _Inversion:
    def __init__(self, rows: _Rows, path: list[Stmt], site: Block) -> None:
        self._rows, self._path, self._site, self._span = rows, path, site, path[0].span
        self.writer = Buffer("writer", "si32", rows.total, "local", span=self._span)
        self.loops = [stmt for stmt in path if isinstance(stmt, For)]
        #: An iteration's number has a field of bits for each counter.
        self.widths = [(loop.limit - 1).bit_length() for loop in self.loops]
        self._shifts = {loop.var: sum(self.widths[at + 1 :]) for at, loop in enumerate(self.loops)}

    def _each_row(self, row: Var, body: Iterable[Stmt]) -> For:
        return For(self._span, tuple(body), row, build.const(self._rows.total), "parallel")

    def _mark(self, block: Block) -> Block:
        """`block`, noting the iteration's number where it would write a row."""
        if block is not self._site:
            return tuple(self._marking(stmt) if stmt in self._path else stmt for stmt in block)
        return *rewrite(block, lambda stmt: [] if stmt in self._rows.stores else [stmt]), self._note()

    def _note(self) -> For:
        row, body = loop_var("row", self._rows.total), list[Stmt]()
        cell = Ref(self.writer, row, "si32")
        number = build.from_linear(Linear({var: 1 << shift for var, shift in self._shifts.items()}))
        latest = build.select(build.eq(row, self._rows.key), number, read(self._span, cell, body))
        return self._each_row(row, [*body, Store(self._span, cell, latest)])

    def _marking(self, stmt: Stmt) -> Stmt:
        key = self._rows.key
        if isinstance(stmt, If) and stmt.then is self._site and key.free.isdisjoint(defined(stmt.then)):
            if build.Substitution({key: loop_var("row", self._rows.total)})(stmt.condition) is build.TRUE:
                return self._note()  # A test such as `d >= 0` holds wherever `d` is the number of a row.
        marked = stmt.with_blocks(self._mark)
        return marked.but(kind="serial") if isinstance(stmt, For) else marked.but(divergent=True)

    def _repeat(self, block: Block, row: Var, wanted: set[Buffer]) -> Iterable[Stmt]:
        """What one iteration that reaches the site runs of `block`, with `row` for the row that it chose."""

        def to_row(stmt: Stmt) -> Iterable[Stmt]:
            if not isinstance(stmt, Store) or stmt not in self._rows.stores:
                return [stmt]
            pitch, column = self._rows.stores[stmt]
            index = build.from_linear(column + Linear({row: pitch}))
            return [stmt.but(ref=stmt.ref.but(index=index))] if stmt.ref.buffer in wanted else []

        for stmt in block:
            if stmt in self._path:
                yield from self._repeat(next(arm for arm in stmt.blocks if _holders(arm, self._rows)), row, wanted)
                return
            yield from rewrite([stmt], to_row)

    def _fetching(self, wanted: set[Buffer]) -> For:
        span, row, head = self._span, loop_var("row", self._rows.total), list[Stmt]()
        number = read(span, Ref(self.writer, row, "si32"), head)
        counters: dict[Var, Expr] = {}
        for (var, shift), width in zip(self._shifts.items(), self.widths, strict=True):
            field = build.shr(number, shift)
            counters[var] = build.and_(field, (1 << width) - 1) if counters else field
        body = clone(self._repeat((self._path[0],), row, wanted), counters)
        return self._each_row(row, [*head, If(span, build.le(0, number), body, divergent=True)])

    def code(self) -> Block:
        """Short rows get a loop of their own, in which several share a vector."""
        span, row = self._span, loop_var("row", self._rows.total)
        clearing = self._each_row(row, [Store(span, Ref(self.writer, row, "si32"), build.const(-1))])
        groups: dict[bool, set[Buffer]] = {}
        for store, (pitch, _) in self._rows.stores.items():
            groups.setdefault(pitch < _SHORTEST_ROW, set()).add(store.ref.buffer)
        marking = clone([self._marking(self._path[0])], {})
        return Declare(span, self.writer), clearing, *marking, *map(self._fetching, groups.values())


def _inverted(loop: For, spare_bytes: int) -> Block | None:
    if is_pinned(loop.body) or _rows(loop) is None:
        return None
    loop = loop.with_blocks(hoist)  # The choice of a row leaves the loop over its columns.
    if (rows := _rows(loop)) is None or (found := _path(loop, rows)) is None:
        return None
    inversion = _Inversion(rows, *found)
    choices = math.prod(map(expected_trips, inversion.loops))
    cycles = choices * _TO_MARK * math.ceil(rows.total / LANES) + rows.total * _TO_FETCH + _SET_UP
    fits = sum(inversion.widths) < 32 and inversion.writer.nbytes <= spare_bytes
    return inversion.code() if fits and cycles < choices * _BARRIER else None


def invert_row_stores(block: Block, spare_bytes: int) -> Block:
    out: list[Stmt] = []
    for stmt in block:
        if isinstance(stmt, For) and (inverted := _inverted(stmt, spare_bytes)):
            out += inverted
        elif isinstance(stmt, For) and stmt.kind != "serial":
            out.append(stmt)
        else:
            out.append(stmt.with_blocks(lambda inner: invert_row_stores(inner, spare_bytes)))
    return tuple(out)
