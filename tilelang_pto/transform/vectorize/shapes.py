"""Which variables differ between lanes, and which branches therefore become masks."""

from __future__ import annotations

from tilelang_pto.ir.expr import Expr, Var, postorder
from tilelang_pto.ir.stmt import Block, Buffer, Declare, For, If, Loop, Read, Store, Verbatim, While, expected_trips
from tilelang_pto.isa import planning, types
from tilelang_pto.transform.analysis import cost
from tilelang_pto.transform.analysis.dependence import accesses

_CHEAP_ROW, _CHEAP_ARM = 16.0, 32.0
"""Cycles of both arms, or of the only one, up to which a condition that changes from row to row is a mask."""
_CHEAP_REGION = cost.BARRIER + planning.SCALAR_LOAD + 2 * planning.BRANCH
"""What it costs to get a uniform vector value to the scalar unit and branch on it."""


def _work(block: Block) -> float:
    """Cycles of `block` if its parallel loops fill their lanes."""
    total = 0.0
    for stmt in block:
        total += sum(map(cost.op_cycles, postorder(stmt.exprs))) + isinstance(stmt, (Read, Store))
        inner = sum(map(_work, stmt.blocks))
        if isinstance(stmt, For) and stmt.kind != "serial":
            inner *= -(-stmt.limit // types.LANES)
        total += inner * (
            expected_trips(stmt) if isinstance(stmt, Loop) and getattr(stmt, "kind", "serial") == "serial" else 1
        )
    return total


class Shapes:
    """The lanes of each variable and register that one block declares, under a context of `lanes` lanes."""

    def __init__(self, block: Block, lanes: int, outer: Shapes | None = None) -> None:
        self._lanes = lanes
        self._outer = outer
        self._found: dict[Var | Buffer, int] = {}
        self._declared: set[Buffer] = set()
        self._loaded: set[Var] = set(outer._loaded) if outer else set()
        self.masked: set[If] = set()
        self._changed = True
        while self._changed:
            self._changed = False
            self._visit(block, 0, False)

    def of(self, thing: Var | Buffer) -> int:
        if thing in self._found:
            return self._found[thing]
        return (
            self._outer.of(thing)
            if self._outer
            else max(thing.lanes, int(isinstance(thing, Buffer) and thing.dtype not in ("si32", "bool")))
        )

    def of_expr(self, expr: Expr) -> int:
        return max(expr.lanes, max(map(self.of, expr.free), default=0))

    def _copies(self, buffer: Buffer) -> int:
        """The lanes that each have their own copy of `buffer`."""
        if buffer in self._declared:
            return self._lanes if self._lanes > 1 else 0
        return self._outer._copies(buffer) if self._outer else 0

    def _raise(self, thing: Var | Buffer, lanes: int) -> None:
        if lanes > self.of(thing):
            self._found[thing] = lanes
            self._changed |= isinstance(thing, Buffer)

    def _is_masked(self, branch: If, lanes: int) -> bool:
        if lanes > 1:
            return True
        if any(isinstance(stmt, (While, Verbatim)) for stmt in branch.flat):
            return False
        work = _work(branch.then + branch.otherwise)
        if lanes == 1:
            return work <= _CHEAP_REGION
        targets = [use.ref for uses in accesses(branch).values() for use in uses if use.writes]
        private = bool(branch.condition.free & self._loaded) and all(ref.buffer.space != "ub" for ref in targets)
        cheap = work <= (_CHEAP_ROW if branch.otherwise else _CHEAP_ARM)
        return (branch.divergent or private) and all(ref.index.lo > -(2**30) for ref in targets) and cheap

    def _visit(self, block: Block, control: int, in_vector_loop: bool) -> None:
        for stmt in block:
            own = max(map(self.of_expr, stmt.exprs), default=0)
            if isinstance(stmt, Declare):
                self._declared.add(stmt.buffer)
            elif isinstance(stmt, Read):
                buffer = stmt.ref.buffer
                self._loaded.update([stmt.var] if stmt.ref.index.free else [])
                # An address that differs between groups is loaded in every lane of each.
                varies = max(self.of_expr(stmt.ref.index), self._copies(buffer))
                self._raise(stmt.var, self.of(buffer) if buffer.is_register else self._lanes if varies > 1 else varies)
            elif isinstance(stmt, Store) and stmt.ref.buffer.is_register and stmt.ref.buffer in self._declared:
                collected = self._lanes if in_vector_loop and self._lanes < types.LANES else 0
                self._raise(stmt.ref.buffer, max(own, control, collected))
            elif isinstance(stmt, If):
                if stmt in self.masked or self._is_masked(stmt, own):
                    self.masked.add(stmt)
                for arm in stmt.blocks:
                    self._visit(arm, max(control, own, int(stmt in self.masked)), in_vector_loop)
            elif isinstance(stmt, Loop):
                condition = self.of(stmt.flag) if isinstance(stmt, While) else own
                vectorizable = isinstance(stmt, For) and stmt.kind != "serial"
                self._visit(
                    stmt.body, max(control, condition) if condition > 1 else control, in_vector_loop or vectorizable
                )
