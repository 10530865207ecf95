"""Turns a `while` with an induction variable into a counted loop, which every device compiler takes."""

from __future__ import annotations

from tilelang_pto.ir import build
from tilelang_pto.ir.expr import Expr
from tilelang_pto.ir.linear import linear
from tilelang_pto.ir.stmt import Block, Buffer, For, Read, Ref, Stmt, Store, While, loop_var, read, walk
from tilelang_pto.transform.analysis.dependence import defined

_LARGEST = 2**31 - 1


def _stores(register: Buffer, block: Block) -> list[Store]:
    return [stmt for stmt in walk(block) if isinstance(stmt, Store) and stmt.ref.buffer is register]


def _last_value(register: Buffer, block: Block) -> Expr | None:
    """What `block` leaves in a register, if its last store there always runs."""
    stores = _stores(register, block)
    return stores[-1].value if stores and stores[-1] in block and not stores[-1].reduction else None


def _trips(loop: While, before: list[Stmt]) -> Expr | None:
    """The rounds of a loop that ends with `i += step` and a test of `i` against an invariant, where nothing wraps."""
    test = _last_value(loop.flag, loop.body)
    if test is None or test.op not in ("lt", "le") or test.args[0].dtype != "si32":
        return None
    for at, stmt in enumerate(loop.body):
        if not isinstance(stmt, Read) or not stmt.ref.buffer.is_register or _stores(stmt.ref.buffer, loop.body[:at]):
            continue
        following = _last_value(stmt.ref.buffer, loop.body)
        if following is None or following not in test.args:
            continue
        step, rising = linear(following) - linear(stmt.var), following is test.args[0]
        stop, sign = test.args[rising], 1 if rising else -1
        if step.terms or step.const * sign <= 0 or not stop.free.isdisjoint(defined([loop])):
            continue
        start = _last_value(stmt.ref.buffer, tuple(before))
        if start is None:
            return None
        reach = abs(step.const) + (test.op == "le") - 1
        low, high = (start, stop) if rising else (stop, start)
        if max(high.hi, low.hi + 1, 0) + reach - min(low.lo, 0) > _LARGEST:
            return None
        distance = build.sub(build.maximum(high, low), low)
        rounds = build.maximum(build.floordiv(build.add(distance, reach), abs(step.const)), 1)
        entered = _last_value(loop.flag, tuple(before)) or read(loop.span, Ref.of(loop.flag), before)
        return build.select(entered, rounds, 0)
    return None


def count_loops(block: Block) -> Block:
    """Before:  i = 0; while i < n: ...; i += 1
    After:   i = 0; for _ in range(n): ...; i += 1
    """
    out: list[Stmt] = []
    for stmt in block:
        stmt = stmt.with_blocks(count_loops)
        if isinstance(stmt, While) and (trips := _trips(stmt, out)) is not None:
            stmt = For(stmt.span, stmt.body, loop_var("round", trips.hi), trips)
        out.append(stmt)
    return tuple(out)
