"""Unrolls vector loops so that their iterations overlap on the core."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable

from tilelang_pto.ir.expr import Expr, postorder
from tilelang_pto.ir.linear import linear
from tilelang_pto.ir.stmt import Block, Declare, For, Loop, Read, Stmt, Store, rewrite, scalar_unit_variables
from tilelang_pto.isa import planning, types
from tilelang_pto.transform.analysis import cost
from tilelang_pto.transform.analysis.dependence import accesses, defined, is_independent, is_pinned
from tilelang_pto.transform.optimize.unroll import unrolled

_SHORT_TRIPS = 4
_SHORT_OPS = 96
_BODY_OPS = 200
"""Unrolling stops at about this many operations in a loop body."""
_MAX_FACTOR = 8
_CARRIED_REGISTERS = 16


class _Body:
    """The work in one iteration of a loop."""

    def __init__(self, loop: For) -> None:
        varying = defined([loop])
        roots = [expr for stmt in loop.flat for expr in stmt.exprs]
        nodes = postorder(roots, enter=lambda node: not node.free.isdisjoint(varying))
        memory = [s for s in loop.flat if isinstance(s, (Read, Store)) and not s.ref.buffer.is_register]
        computed = [cost.op_cycles(node) for node in nodes if node.lanes and node.args]
        self.ops = len(memory) + sum(cycles if cycles > 2 else 1 for cycles in computed)
        self.cycles = max(sum(computed), len(memory) / 2, 0.5)
        finish: dict[Expr, float] = {}
        for node in nodes:
            own = max(3, 8 * cost.op_cycles(node)) if node.lanes and node.args else 0
            finish[node] = own + max((finish.get(arg, 0) for arg in node.args), default=6)
        self.latency = max(finish.values(), default=0)
        carried = [(b, uses) for b, uses in accesses(loop).items() if b.is_register and any(u.writes for u in uses)]
        self.accumulators = sum(types.registers(b.dtype, b.lanes) for b, uses in carried if uses[0].reduction)
        self.carries = any(not uses[0].reduction for _, uses in carried)
        declared = [stmt.buffer for stmt in loop.flat if isinstance(stmt, Declare)]
        self.held = sum(types.registers(b.dtype, b.lanes) for b in declared if b.is_register and b.lanes > 1)
        self.scratch = sum(buffer.nbytes for buffer in declared if not buffer.is_register)
        self.scalar_loads = len(scalar_unit_variables(loop.body) & {s.var for s in memory if isinstance(s, Read)})
        divisions = [n for n in nodes if not n.lanes and n.op in ("floordiv", "floormod") and n.args[1].is_const]
        steps = ((node.args[1].attr, linear(node.args[0]).terms.get(loop.var, 0)) for node in divisions)
        self.period = max((divisor // math.gcd(divisor, step) for divisor, step in steps), default=1)
        """After this many iterations the scalar divisions come out even."""


def shares_loads(loop: For) -> bool:
    """Whether the inner loops of all iterations load the same vectors, which jamming then loads and converts once."""
    inner = [stmt for stmt in loop.body if isinstance(stmt, For)]
    varying = defined(loop.body).difference(stmt.var for stmt in inner) | {loop.var}
    reads = [stmt.ref for each in inner for stmt in each.body if isinstance(stmt, Read) and stmt.ref.lanes > 1]
    shared = [ref for ref in reads if all(expr.free.isdisjoint(varying) for expr in ref.exprs)]
    return 2 * len(shared) >= max(len(reads), 1) and is_independent(loop)


def _wanted(loop: For, body: _Body, nested: bool) -> float:
    """How many iterations keep the core busy."""
    wanted = [1.0, _MAX_FACTOR / body.scalar_loads if body.scalar_loads else 1]
    if nested:
        wanted.append(_SHORT_TRIPS if shares_loads(loop) else 1)
        return max(*wanted, _CARRIED_REGISTERS / body.held if body.held and is_independent(loop) else 1)
    if body.accumulators:
        wanted.append(min(4 / body.cycles, _CARRIED_REGISTERS / body.accumulators))
    if loop.trips is None:
        wanted.append(2 * planning.BRANCH / body.cycles)
    window = planning.OPERATION_WINDOW
    if body.latency * body.ops / body.cycles > 4 * window and body.ops > window / 4 and not body.carries:
        wanted.append(min(body.latency / body.cycles, 2 * window / body.ops))
    return max(wanted)


def unroll_partially(block: Block, spare_bytes: int, scale: float, made: dict[Hashable, Block]) -> Block:
    """`scale` multiplies the factors that the heuristics choose. Each copy of a jammed body takes its own scratch.

    `made` keeps the unrolled loops between calls, so that two scales with the same factors give the same block.
    """

    def by(loop: For, factor: int, jam: bool) -> Block:
        key = loop.var, loop.extent, loop.body, factor
        if key not in made:
            made[key] = unrolled(loop, factor, jam and is_independent(loop)) if factor > 1 else (loop,)
        return made[key]

    def change(stmt: Stmt) -> Iterable[Stmt]:
        if not isinstance(stmt, For) or is_pinned(stmt.body):
            return [stmt]
        body, nested = _Body(stmt), any(isinstance(inner, Loop) for inner in stmt.flat)
        if stmt.trips is not None and stmt.trips <= _SHORT_TRIPS and stmt.trips * body.ops <= _SHORT_OPS and not nested:
            return by(stmt, stmt.trips, jam=False)
        # Chains that inner loops carry can overlap only by jamming, so even a long body may be doubled for that.
        chained = any(isinstance(inner, For) and _Body(inner).carries for inner in stmt.body)
        most_ops = _BODY_OPS * max(scale, 3 if chained and body.ops > _BODY_OPS / 2 else 1)
        room = min(most_ops / max(body.ops, 1), spare_bytes / body.scratch if body.scratch else math.inf)
        wanted = min(_wanted(stmt, body, nested), _MAX_FACTOR, room) * scale
        factor = max(
            1 << max(0, int(min(wanted, room)).bit_length() - 1),
            body.period if body.period <= min(room, cost.LONGEST_PERIOD) else 1,
        )
        factor = min(factor, stmt.limit)
        return by(stmt, factor, jam=nested)

    return rewrite(block, change)
