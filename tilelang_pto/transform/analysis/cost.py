"""A quick estimate of cycles, good for choosing between two forms of the same code.

It adds up throughput costs and ignores overlap. The simulator's cycle model is the measure of the result.
"""

from __future__ import annotations

from tilelang_pto.ir import build
from tilelang_pto.ir.expr import Expr, Var, postorder
from tilelang_pto.ir.stmt import Block, For, If, Loop, Read, Ref, Store, expected_trips, walk
from tilelang_pto.isa import types
from tilelang_pto.isa.costs import cost_of
from tilelang_pto.isa.machine import BLOCKS
from tilelang_pto.isa.planning import BRANCH, SCALAR_LOAD, cycles

BARRIER = 28.0
_PLAIN = cycles("vadd")
_GATHER = 1.5 * cycles("vgather")
"""Its probe has one pattern of indices, and others may be slower. So a plan that gathers has to win by a margin."""
_NARROW_GATHER = cost_of("vgather2", "ui16").at_slow_rate().interval
"""No published program confirms the probes of narrow elements, and a scatter of them is this slow at either rate."""
LONGEST_PERIOD = 16
"""Unrolling removes the scalar divisions that come out even after this many iterations."""
_LOOP_START = 3.0
_SCALAR_DIVISION = 3.0
_IEEE_DIVISION = 16.0
_DIVISIONS = ("floordiv", "floormod", "truncdiv", "truncmod")
_OPS = {
    "var": 0, "const": 0, "undef": 0, "bitcast": 0, "first": 2 * _PLAIN, "div": cycles("vdiv"), "exp": cycles("vexp"),
    "log": cycles("vln"), "sqrt": cycles("vsqrt"), "reduce": cycles("vcadd") + cycles("vbrc"),
    "permute": cycles("vselr"), "interleave": cycles("vintlv") / 2, "deinterleave": cycles("vdintlv") / 2,
    # These expand to sequences of instructions.
    "exp2": 6, "exp10": 7, "log2": 6, "log10": 3, "rsqrt": 4, "sigmoid": 6, "log1p": 8, "tanh": 12, "erf": 14,
    "sin": 30, "cos": 30, "pow": 30, "floor": 4, "ceil": 4, "round": 3, "trunc": 3, "popcount": 6, "clz": 10,
    "exponent_above": 3, "encode": 7, "decode": 2, "split": 0, "join": 0, "repeat": 0,
}  # fmt: skip


def op_cycles(node: Expr) -> float:
    """Cycles that one register of `node` occupies the core."""
    if node.op in _DIVISIONS:
        divisor = node.args[1]
        return 16 if not divisor.is_const else 0.5 if divisor.attr & (divisor.attr - 1) == 0 else 3
    return _IEEE_DIVISION if node.op == "div" and node.attr else _OPS.get(node.op, _PLAIN)


def code_size(block: Block) -> float:
    """About how many instructions `block` becomes."""
    stmts = list(walk(block))
    nodes = postorder(expr for stmt in stmts for expr in stmt.exprs)
    return len(stmts) + sum(2 * op_cycles(node) for node in nodes if node.lanes or node.op in _DIVISIONS)


def _access_cycles(ref: Ref, writes: bool) -> float:
    if ref.buffer.is_register:
        return 0
    size = types.registers(ref.dtype, ref.lanes)
    if ref.pitch:
        return 2 * cycles("vstore")
    if ref.offsets is not None:
        if writes and types.itemsize(ref.dtype) == 1:  # A scalar loop.
            return types.LANES * (SCALAR_LOAD + 2 * BRANCH)
        return size * (_NARROW_GATHER if types.is_narrow(ref.dtype) else _GATHER)
    if ref.lanes == 1:
        return 1.5 if ref.mask is build.TRUE else 3
    if ref.aligned:
        return size * cycles("vstore" if writes else "vload")
    return size * (1.5 if not writes else 4 if ref.active is build.TRUE else 6)


def _shuffle_cycles(block: Block) -> float:
    """An expanding load of 8 words suits four registers that are deinterleaved. Other words get there by shuffles.

    They all wait for the one unit that crosses lanes, so they count half as much again as work that overlaps.
    """
    sites = [stmt for stmt in block if isinstance(stmt, (Read, Store)) and not stmt.ref.buffer.is_register]
    if any(types.is_narrow(site.ref.dtype) for site in sites):
        return 0
    if not any(isinstance(site, Read) and site.ref.lanes == BLOCKS for site in sites):
        return 0
    shuffles = sum(2 if isinstance(site, Read) else 4 for site in sites if site.ref.lanes == 4 * types.LANES)
    return 1.5 * shuffles * cycles("vintlv")


def estimate(block: Block) -> float:
    """The cycles of `block`, with invariant work counted where it will be hoisted to."""
    runs: dict[Var, float] = {}
    counted: set[Expr] = set()
    loaded: set[Ref] = set()

    def invariance(exprs: tuple[Expr, ...]) -> float:
        return max((runs.get(var, 1.0) for expr in exprs for var in expr.free), default=1.0)

    def visit(stmts: Block, times: float) -> float:
        total = times * _shuffle_cycles(stmts)
        for stmt in stmts:
            for node in postorder(stmt.exprs, counted):
                counted.add(node)
                if node.lanes:
                    lanes = node.attr[1] if node.op == "reduce" else node.lanes
                    size = max(types.registers(part.dtype, lanes) for part in (node, *node.args))
                    if node.op == "reduce":  # Its registers are combined first.
                        total += (op_cycles(node) + _PLAIN * (size - 1)) * invariance((node,))
                    elif node.op == "deinterleave" and size > 1:  # In a tree of them, the loads do the first half.
                        total += op_cycles(node) * size / 4 * invariance((node,))
                    elif (node.op, node.dtype, lanes) == ("mul", "bf16", types.LANES):  # Widened, rounded and widened.
                        total += 5 * _PLAIN * invariance((node,))
                    else:
                        total += op_cycles(node) * size * invariance((node,))
                elif node.op in _DIVISIONS and node.args[1].hi > LONGEST_PERIOD:
                    total += _SCALAR_DIVISION * invariance((node,))
            if isinstance(stmt, Read):
                runs[stmt.var] = invariance(stmt.exprs) if stmt.ref.buffer not in written else times
                total += 0 if stmt.ref in loaded else runs[stmt.var] * _access_cycles(stmt.ref, False)
                loaded.add(stmt.ref)
            elif isinstance(stmt, Store):
                total += times * (_access_cycles(stmt.ref, True) + (0.5 if stmt.reduction else 0))
            elif isinstance(stmt, If):
                total += times * BRANCH + sum(visit(arm, times) for arm in stmt.blocks) * (0.5 if stmt.otherwise else 1)
            elif isinstance(stmt, Loop):
                inner = times * expected_trips(stmt)
                constant = isinstance(stmt, For) and stmt.trips is not None
                if isinstance(stmt, For):
                    runs[stmt.var] = inner
                overhead = times * _LOOP_START * (expected_trips(stmt) > 4) if constant else inner * BRANCH / 4
                total += overhead + visit(stmt.body, inner)
        return total

    written = {s.ref.buffer for top in block for s in (top, *top.flat) if isinstance(s, Store)}
    return visit(block, 1.0)
