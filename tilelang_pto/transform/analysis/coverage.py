"""Whether a block writes the elements of a buffer before it reads them, and the same ones in each run."""

from __future__ import annotations

from typing import NamedTuple

from tilelang_pto.arith.linear import Linear
from tilelang_pto.ir import build
from tilelang_pto.ir.expr import Expr
from tilelang_pto.ir.stmt import Block, Buffer, For, If, Read, Store, Verbatim, While, walk
from tilelang_pto.transform.analysis.dependence import accesses


class Coverage(NamedTuple):
    reads_old_contents: bool
    writes_all: bool


class _Box(NamedTuple):
    """Bytes that are sure to be written: `size` from `start`, repeated at each (stride, count) of `repeats`."""

    start: Linear
    size: int
    repeats: tuple[tuple[int, int], ...] = ()

    def holds(self, other: _Box) -> bool:
        low, high = (other.start - self.start).bounds()
        return not other.repeats and low >= 0 and high + other.size <= self.size

    def over(self, var: Expr, trips: int) -> _Box:
        """The union over the iterations of a loop."""
        stride = self.start.terms.get(var, 0)
        start = self.start.plus(Linear({var: 1}), -stride) + min(0, stride * (trips - 1))
        size, repeats = self.size, sorted((*self.repeats, (abs(stride), trips)))
        while repeats and repeats[0][0] <= size:
            step, count = repeats.pop(0)
            size += step * (count - 1)
        return _Box(start, size, tuple(repeats))


def _add(written: list[_Box], box: _Box) -> None:
    for old in written[-16:]:
        gap = box.start - old.start
        if not gap.terms and old.repeats == box.repeats and -box.size <= gap.const <= old.size:
            written.remove(old)
            low = min(0, gap.const)
            box = _Box(old.start + low, max(old.size, gap.const + box.size) - low, box.repeats)
    written.append(box)


def coverage(block: Block, buffer: Buffer) -> Coverage:
    exposed = False

    def visit(stmts: Block, before: list[_Box]) -> list[_Box]:
        nonlocal exposed
        written: list[_Box] = []
        for stmt in stmts:
            if buffer not in accesses(stmt):
                continue
            known = before + written
            if isinstance(stmt, Store) and stmt.reduction is None:
                if stmt.ref.mask is build.TRUE and stmt.ref.offsets is None and stmt.ref.count.is_const:
                    _add(written, _Box(*stmt.ref.byte_span))
            elif isinstance(stmt, (Read, Store)):
                wanted = (_Box(*stmt.ref.byte_span), _Box(Linear({}), buffer.nbytes))
                exposed = exposed or not any(box.holds(part) for box in reversed(known) for part in wanted)
            elif isinstance(stmt, If):
                then, otherwise = visit(stmt.then, known), visit(stmt.otherwise, known)
                for box in then:
                    if any(other.holds(box) for other in otherwise):
                        _add(written, box)
            elif isinstance(stmt, For):
                for box in visit(stmt.body, known):
                    if stmt.trips and all(atom is stmt.var or atom.op == "var" for atom in box.start.terms):
                        _add(written, box.over(stmt.var, stmt.trips))
            elif isinstance(stmt, While):
                exposed = exposed or (stmt.flag is buffer and not known)
                visit(stmt.body, known)
            elif isinstance(stmt, Verbatim):
                exposed = True
        return written

    everything = _Box(Linear({}), buffer.nbytes)
    boxes = visit(block, [])
    return Coverage(exposed, any(box.holds(everything) for box in boxes))


def same_stores_each_run(block: Block, buffer: Buffer) -> bool:
    """Whether constants alone decide which elements of `buffer` the block writes."""
    counters = {stmt.var for stmt in walk(block) if isinstance(stmt, For)}
    writers = [stmt for stmt in walk(block) if any(use.writes for use in accesses(stmt).get(buffer, ()))]
    exprs = [expr for stmt in writers for expr in (stmt.ref.exprs if isinstance(stmt, Store) else stmt.exprs)]
    return not any(isinstance(stmt, While) for stmt in writers) and all(expr.free <= counters for expr in exprs)
