"""Decides which vector loops to unroll: to name the vectors that stay in registers, and to overlap iterations."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable

from tilelang_pto.ir import types
from tilelang_pto.ir.expr import Expr, postorder
from tilelang_pto.ir.stmt import Block, Buffer, Declare, For, Loop, Read, Stmt, Store, rewrite, walk
from tilelang_pto.transform.analysis import cost
from tilelang_pto.transform.analysis.dependence import accesses, defined, is_pinned
from tilelang_pto.transform.analysis.residency import BUDGET
from tilelang_pto.transform.optimize.unroll import can_jam, unroll_where, unrolled

_SHORT_TRIPS = 4
_SHORT_OPS = 96
_BODY_OPS = 200
"""Unrolling stops at about this many operations in a loop body."""
_WINDOW = 40
"""About how many operations the core looks ahead."""


def unroll_into_registers(block: Block, resident: Collection[Buffer]) -> Block:
    """Unroll the loops that step through a resident buffer, so that each of its vectors has a constant address."""

    def wanted(loop: For) -> bool:
        refs = (use.ref for buffer, uses in accesses(loop).items() if buffer in resident for use in uses)
        return loop.limit <= BUDGET and any(ref.lanes > 1 and ref.form.terms.get(loop.var) for ref in refs)

    return unroll_where(block, wanted)


class _Body:
    """The work in one iteration of a loop."""

    def __init__(self, loop: For) -> None:
        varying = defined([loop])
        roots = [expr for stmt in loop.flat for expr in stmt.exprs]
        nodes = postorder(roots, enter=lambda node: not node.free.isdisjoint(varying))
        memory = [s for s in loop.flat if isinstance(s, (Read, Store)) and not s.ref.buffer.is_register]
        computed = [node for node in nodes if node.lanes and node.args]
        self.ops = len(memory) + sum(max(1, round(cost.op_cycles(n))) if cost.op_cycles(n) > 2 else 1 for n in computed)
        self.cycles = max(sum(map(cost.op_cycles, computed)), len(memory) / 2, 0.5)
        finish: dict[Expr, float] = {}
        for node in nodes:
            own = max(3, 8 * cost.op_cycles(node)) if node.lanes and node.args else 0
            finish[node] = own + max((finish.get(arg, 0) for arg in node.args), default=6)
        self.latency = max(finish.values(), default=0)
        carried = [(b, uses) for b, uses in accesses(loop).items() if b.is_register and any(u.writes for u in uses)]
        self.accumulators = sum(types.registers(b.dtype, b.lanes) for b, uses in carried if uses[0].reduction)
        self.carried = sum(types.registers(b.dtype, b.lanes) for b, uses in carried if not uses[0].reduction)
        self.updates = sum(isinstance(s, Store) and s.reduction is not None for s in loop.body)
        self.held = sum(
            types.registers(s.buffer.dtype, s.buffer.lanes) for s in walk(loop.body) if isinstance(s, Declare)
        )
        divisions = (n for n in nodes if not n.lanes and n.op in ("floordiv", "floormod") and n.args[1].is_const)
        self.period = max((_period(node, loop) for node in divisions), default=1)


def _period(division: Expr, loop: For) -> int:
    """After how many iterations a scalar division comes out even."""
    import math

    from tilelang_pto.ir.linear import linear

    step = linear(division.args[0]).terms.get(loop.var, 0)
    return int(division.args[1].attr // math.gcd(division.args[1].attr, step))


def _power_of_two(at_most: float) -> int:
    return 1 << max(0, int(at_most).bit_length() - 1)


def _factor(loop: For, body: _Body) -> int:
    inner = [stmt for stmt in loop.flat if isinstance(stmt, Loop)]
    room = _BODY_OPS / max(body.ops, 1)
    if inner:
        if not can_jam(loop) or not body.held:
            return 1
        return _power_of_two(min(room, 8, 16 / body.held))
    wanted = 1.0
    if body.accumulators:
        wanted = min(
            8 / body.updates * body.accumulators if body.updates else 1, 8 / body.cycles, 16 / body.accumulators
        )
    if loop.trips is None:
        wanted = max(wanted, min(8, 2 * cost.BRANCH / body.cycles))
    if body.latency * body.ops / body.cycles > 4 * _WINDOW and body.ops > _WINDOW / 4 and can_jam(loop):
        wanted = max(wanted, min(8, body.latency / body.cycles))
    return max(_power_of_two(min(wanted, room)), body.period if body.period <= min(room, 8) else 1)


def overlap_iterations(block: Block, tidy: Callable[[Block], Block]) -> Block:
    def change(stmt: Stmt) -> Iterable[Stmt]:
        if not isinstance(stmt, For) or is_pinned(stmt.body):
            return [stmt]
        body = _Body(stmt)
        nested = any(isinstance(inner, Loop) for inner in stmt.flat)
        short = (
            stmt.trips is not None and stmt.trips <= _SHORT_TRIPS and stmt.trips * body.ops <= _SHORT_OPS and not nested
        )
        factor = stmt.limit if short else min(_factor(stmt, body), stmt.limit)
        return unrolled(stmt, factor, jam=nested and can_jam(stmt)) if factor > 1 else [stmt]

    return rewrite(block, change)
