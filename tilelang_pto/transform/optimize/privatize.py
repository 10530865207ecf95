"""Moves each fragment and variable into the innermost loop that can own it, and shrinks it to one iteration's share.

Before:  declare t[64];  for i: t[i] = f(i); y[i] = g(t[i])
After:   for i: declare t; t = f(i); y[i] = g(t)
"""

from __future__ import annotations

from tilelang_pto.arith.linear import Linear
from tilelang_pto.ir import build
from tilelang_pto.ir.expr import Expr
from tilelang_pto.ir.stmt import Block, Buffer, Declare, For, If, Loop, Ref, Stmt, While, retarget
from tilelang_pto.transform.analysis.coverage import coverage
from tilelang_pto.transform.analysis.dependence import accesses, block_accesses


def _share(loop: For, buffer: Buffer) -> tuple[int, dict[Expr, Expr]] | None:
    """If the iterations touch disjoint parts of `buffer`: the size of one part, and each index within it."""
    uses = accesses(loop)[buffer]
    refs = [use.ref for use in uses]
    if any(ref.dtype != buffer.dtype for ref in refs):
        return None
    if all(use.writes and not use.reduction for use in uses):  # Nothing reads them, so one element takes every store.
        return 1, {ref.index: build.ZERO for ref in refs}
    steps = {ref.form.terms.get(loop.var, 0) for ref in refs}
    step = abs(min(steps))
    if len(steps) > 1 or not step:
        return None
    period = min(
        (abs(c) for ref in refs for c in ref.form.terms.values() if abs(c) >= step * loop.limit > step), default=0
    )
    parts: dict[Expr, tuple[Linear, Linear]] = {}
    for ref in refs:
        _, rest = ref.form.split(lambda atom, _: atom is loop.var)
        high, low = rest.split(lambda _, value: period > 0 and value % period == 0)
        rows = low.const // period if period else 0
        parts[ref.index] = high.over(period or 1) + rows, low - rows * period
    (first_row, last_row), (first, last) = (
        (min(form.bounds()[0] for form in forms), max(form.bounds()[1] for form in forms))
        for forms in zip(*parts.values(), strict=True)
    )
    width = last - first + 1
    size = width * (last_row - first_row + 1)
    if width > step or size > buffer.size:
        return None
    places = {index: low - first + (high - first_row) * width for index, (high, low) in parts.items()}
    return size, {index: build.from_linear(form) for index, form in places.items()}


def _own(loop: Loop, old: Buffer, new: Buffer, places: dict[Expr, Expr] | None = None) -> Stmt:
    body = retarget(loop.body, old, new, None if places is None else lambda ref: places[ref.index])
    return loop.but(body=(Declare(new.span, new), *body))


def _own_share(loop: Stmt, buffer: Buffer) -> Stmt | None:
    """`loop` with only one iteration's part of `buffer`. The whole would be copied for each lane."""
    if isinstance(loop, For) and (share := _share(loop, buffer)):
        return _own(loop, buffer, buffer.but(size=share[0], home=None, apart=False), share[1])
    return None


def _is_scalar(buffer: Buffer, refs: list[Ref]) -> bool:
    return buffer.size == 1 and all(ref.dtype == buffer.dtype for ref in refs)


def _sink(stmts: list[Stmt], buffer: Buffer, users: list[int]) -> bool:
    """Give `buffer` to the loops among its `users` that can own it. Returns whether nothing else uses it."""
    only = stmts[users[0]] if len(users) == 1 else None
    if only and (owner := _own_share(only, buffer)):
        stmts[users[0]] = owner
        return True
    if isinstance(only, If):
        stmts[users[0]] = only.with_blocks(
            lambda arm: (Declare(buffer.span, own := buffer.but()), *retarget(arm, buffer, own))
        )
        return True
    left = list(users)
    for position in reversed(users):
        loop = stmts[position]
        later = tuple(stmts[at] for at in left if at > position)
        if not isinstance(loop, Loop) or (isinstance(loop, While) and loop.flag is buffer):
            continue
        if not coverage(loop.body, buffer).reads_old_contents and not coverage(later, buffer).reads_old_contents:
            owner = _own_share(loop, buffer)
            if not owner and isinstance(loop, For) and loop.kind != "serial" and buffer.apart:
                continue  # The lanes need no copies of it.
            stmts[position] = owner or _own(loop, buffer, buffer.but(home=buffer.home if len(users) == 1 else None))
            left.remove(position)
    return not left


def privatize(block: Block) -> Block:
    stmts = list(block)
    users: dict[Buffer, list[int]] = {}
    for position, stmt in enumerate(stmts):
        for buffer in accesses(stmt):
            users.setdefault(buffer, []).append(position)
    gone = set()
    for position, stmt in enumerate(block):
        if not isinstance(stmt, Declare):
            continue
        buffer, at = stmt.buffer, users.get(stmt.buffer, [])
        uses = block_accesses(stmts[user] for user in at).get(buffer, [])
        if not buffer.is_register and _is_scalar(buffer, [use.ref for use in uses]):
            old, buffer = buffer, buffer.but(space="register", home=None)
            stmts[position] = Declare(stmt.span, buffer)
            for user in at:
                (stmts[user],) = retarget([stmts[user]], old, buffer, lambda ref: build.ZERO)
        if not at or _sink(stmts, buffer, at):
            gone.add(position)
    return tuple(stmt.with_blocks(privatize) for position, stmt in enumerate(stmts) if position not in gone)
