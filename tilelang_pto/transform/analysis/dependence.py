"""Which accesses can touch the same bytes."""

from __future__ import annotations

import math
import weakref
from collections.abc import Collection, Iterable
from typing import NamedTuple

from tilelang_pto.arith.linear import Linear
from tilelang_pto.ir import build
from tilelang_pto.ir.expr import Expr, Var
from tilelang_pto.ir.stmt import ANYWHERE, Buffer, Declare, For, Read, Ref, Stmt, Store, Verbatim, While, walk
from tilelang_pto.isa.machine import BLOCK_BYTES, BLOCKS
from tilelang_pto.isa.types import itemsize

_SEARCH_BUDGET = 200
_MAX_PAIRS = 4000


class Access(NamedTuple):
    ref: Ref
    writes: bool
    reduction: str | None = None

    def commutes_with(self, other: Access) -> bool:
        return not (self.writes or other.writes) or (self.reduction is not None and self.reduction == other.reduction)


Accesses = dict[Buffer, list[Access]]
_CACHE: weakref.WeakKeyDictionary[Stmt, Accesses] = weakref.WeakKeyDictionary()


def whole(buffer: Buffer) -> Ref:
    return Ref(buffer, build.ZERO, buffer.dtype, buffer.size, build.const(buffer.size), build.undef("bool"))


def accesses(stmt: Stmt) -> Accesses:
    """The distinct accesses in `stmt`, by buffer, without those to buffers that it declares."""
    if isinstance(stmt, Read):
        return {stmt.ref.buffer: [Access(stmt.ref, False)]}
    if isinstance(stmt, Store):
        return {stmt.ref.buffer: [Access(stmt.ref, True, stmt.reduction)]}
    if isinstance(stmt, Verbatim):
        return {buffer: [Access(whole(buffer), False), Access(whole(buffer), True)] for buffer in stmt.buffers}
    if not stmt.blocks:
        return {}
    if stmt not in _CACHE:
        _CACHE[stmt] = found = block_accesses(inner for block in stmt.blocks for inner in block)
        if isinstance(stmt, While):
            found.setdefault(stmt.flag, []).append(Access(Ref.of(stmt.flag), False))
    return _CACHE[stmt]


def block_accesses(block: Iterable[Stmt]) -> Accesses:
    found: dict[Buffer, dict[Access, None]] = {}
    private = set()
    for stmt in block:
        if isinstance(stmt, Declare):
            private.add(stmt.buffer)
        for buffer, uses in accesses(stmt).items():
            if buffer not in private:
                found.setdefault(buffer, {}).update(dict.fromkeys(uses))
    return {buffer: list(uses) for buffer, uses in found.items()}


def defined(block: Iterable[Stmt]) -> set[Var]:
    """The variables that `block` defines, at any depth."""
    return {stmt.var for stmt in walk(block) if isinstance(stmt, (Read, For))}


def is_pinned(block: Iterable[Stmt]) -> bool:
    return any(isinstance(stmt, Verbatim) for stmt in walk(block))


def distance(ref: Ref, origin: Ref) -> tuple[int, int]:
    """Bounds of how many elements `ref` starts after `origin`."""
    first, second = ref.form, origin.form
    return (first.const - second.const,) * 2 if first.terms == second.terms else (first - second).bounds()


def _solvable(terms: list[tuple[int, int, int]], low: int, high: int) -> bool:
    """Whether `sum(coefficient * x)` can lie in `[low, high]` for x within its bounds. True when it cannot tell."""
    merged: dict[int, tuple[int, int]] = {}
    for coefficient, lo, hi in terms:
        lo, hi = (lo, hi) if coefficient > 0 else (-hi, -lo)
        old = merged.get(abs(coefficient), (0, 0))
        merged[abs(coefficient)] = old[0] + lo, old[1] + hi
    budget = _SEARCH_BUDGET

    def search(rest: list[tuple[int, tuple[int, int]]], low: int, high: int) -> bool:
        nonlocal budget
        if not rest:
            return low <= 0 <= high
        divisor = math.gcd(*(coefficient for coefficient, _ in rest))
        if high // divisor * divisor < low:
            return False
        (coefficient, (lo, hi)), others = rest[0], rest[1:]
        least, most = (sum(value * bounds[side] for value, bounds in others) for side in (0, 1))
        for x in range(max(lo, -((most - low) // coefficient)), min(hi, (high - least) // coefficient) + 1):
            budget -= 1
            if budget < 0 or search(others, low - coefficient * x, high - coefficient * x):
                return True
        return False

    return search(sorted(merged.items(), reverse=True), low, high)


def _first_run(ref: Ref) -> tuple[Linear[Expr], int]:
    """The first byte and the length of the access, or of the first of its strided blocks."""
    return (ref.form * itemsize(ref.dtype), BLOCK_BYTES) if ref.pitch else ref.byte_span


def overlap(a: Ref, b: Ref, varying: Collection[Var] = (), across: Var | None = None) -> bool:
    """Whether two accesses to one buffer can share a byte.

    The `varying` variables may differ between the two. With `across`, the accesses are in different iterations of
    that loop.
    """
    if a.byte_range[1] <= b.byte_range[0] or b.byte_range[1] <= a.byte_range[0]:
        return False
    (first, first_size), (second, second_size) = _first_run(a), _first_run(b)
    terms = [(sign * ref.pitch * itemsize(ref.dtype), 0, BLOCKS - 1) for ref, sign in ((a, 1), (b, -1)) if ref.pitch]
    low, high = 1 - first_size - first.const + second.const, second_size - 1 - first.const + second.const
    if across is None and first.terms == second.terms and not (terms or (varying and first.terms)):
        return low <= 0 <= high
    shared: dict[Expr, int] = {}
    step = first.terms.get(across, 0) if across else 0
    stepped = across is not None and step == second.terms.get(across, 0)
    for form, sign in ((first, 1), (second, -1)):
        for atom, coefficient in form.terms.items():
            if stepped and atom is across:
                continue
            if across in atom.free or not atom.free.isdisjoint(varying):
                terms.append((sign * coefficient, atom.lo, atom.hi))
            else:
                shared[atom] = shared.get(atom, 0) + sign * coefficient
    terms += [(coefficient, atom.lo, atom.hi) for atom, coefficient in shared.items() if coefficient]
    if across is None or not stepped or not step:
        return (across is None or across.hi > 0) and _solvable(terms, low, high)
    return any(_solvable([*terms, (step * sign, 1, across.hi)], low, high) for sign in (1, -1))


def conflict(first: Accesses, second: Accesses, varying: Collection[Var] = (), across: Var | None = None) -> bool:
    """Whether the order of the two groups of accesses can matter."""
    for buffer, uses in second.items():
        others = first.get(buffer, [])
        if any(use.writes for use in (*uses, *others)):
            pairs = ((a, b) for a in others for b in uses if not a.commutes_with(b))
            for number, (a, b) in enumerate(pairs):
                if number > _MAX_PAIRS or overlap(a.ref, b.ref, varying, across):
                    return True
    return False


def must_follow(later: Stmt, earlier: Stmt) -> bool:
    """Whether two statements of one block have to keep their order."""
    if isinstance(earlier, Declare):
        return earlier.buffer in accesses(later)
    if is_pinned([earlier, later]):
        return True
    if isinstance(earlier, Read) and any(earlier.var in expr.free for stmt in walk([later]) for expr in stmt.exprs):
        return True
    first, second = accesses(earlier), accesses(later)
    return not first.keys().isdisjoint(second) and conflict(first, second, defined([earlier, later]))


def is_independent(loop: For) -> bool:
    """Whether the iterations provably meet only in reduction updates."""
    inside = accesses(loop)
    return not is_pinned(loop.body) and not conflict(inside, inside, defined(loop.body), loop.var)


def varying_data(loop: For) -> set[Var]:
    """The loaded values that may differ between iterations."""
    changing = {stmt.ref.buffer for stmt in loop.flat if isinstance(stmt, Store)}
    counters = {loop.var, *(stmt.var for stmt in loop.flat if isinstance(stmt, For))}
    varying = set(counters)
    for stmt in loop.flat:
        if isinstance(stmt, Read) and (stmt.ref.buffer in changing or stmt.ref.index.free & varying):
            varying.add(stmt.var)
    return varying - counters


def iterations_meet(loop: For, first: Iterable[Access], second: Collection[Access]) -> bool:
    """Whether an access of `first` and one of `second`, all to one buffer, can conflict in different iterations."""
    varying = defined(loop.body)
    moving = varying_data(loop) | {stmt.var for stmt in loop.flat if isinstance(stmt, For)}

    def meet(a: Ref, b: Ref) -> bool:
        if not overlap(a, b, moving, loop.var):
            return False
        a, b = (ref.but(index=ref.reach) if ref.reach else ref for ref in (a, b))
        anywhere = {var for var in a.index.free | b.index.free if var.name == ANYWHERE}
        return overlap(a, b, varying | anywhere, loop.var)

    return any(not a.commutes_with(b) and meet(a.ref, b.ref) for a in first for b in second)
