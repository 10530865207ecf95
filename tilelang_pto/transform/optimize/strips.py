"""Runs a region of small matrices as many at a time as fill one register. Each nest is then a few operations on it.

Before:  for t in 16, i in 4: s[t, i] = sum(m[t, i, :]);  for t in 16, i in 4, j in 4: m[t, i, j] /= s[t, i]
After:   for strip in 4: both nests, for the 4 values of t in the strip
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

from tilelang_pto.ir import build
from tilelang_pto.ir.stmt import Block, Declare, For, Loop, Read, Stmt, clone, loop_var
from tilelang_pto.isa.types import LANES
from tilelang_pto.transform.analysis.dependence import is_independent
from tilelang_pto.transform.optimize.unroll import unroll_whole

_SHORT_AXIS = 8
_MOST_ELEMENTS, _FEWEST_MATRICES = 20, LANES // 2
"""For a matrix in each lane: more elements would not fit the registers, and fewer matrices leave most lanes idle."""


def _nests(block: Block) -> Iterator[For | None]:
    """The outermost parallel loops, and None for each statement beside them that could not be repeated."""
    for stmt in block:
        if isinstance(stmt, For) and stmt.kind == "serial" and stmt.trips:
            yield from _nests(stmt.body)
        elif not isinstance(stmt, (Declare, Read)):
            yield stmt if isinstance(stmt, For) and stmt.kind == "parallel" else None


def _elements(block: Block) -> float:
    """The iterations of the largest nest in `block`, or infinity unless all its loops are short and parallel."""
    sizes = [1.0]
    for stmt in block:
        short = isinstance(stmt, For) and stmt.kind == "parallel" and 0 < (stmt.trips or 0) <= _SHORT_AXIS
        factor = stmt.limit if short and isinstance(stmt, For) else math.inf if isinstance(stmt, Loop) else 1
        sizes += [factor * _elements(inner) for inner in stmt.blocks]
    return max(sizes)


def _matrices(block: Block) -> tuple[list[For], float]:
    """The nests and the elements for each outer index, or no nests unless there are several and all share that axis."""
    found = list(_nests(block))
    nests = [nest for nest in found if nest]
    if len(nests) < max(len(found), 2) or len({nest.trips for nest in nests}) > 1 or not nests[0].trips:
        return [], 0
    return nests, max(_elements(nest.body) for nest in nests)


def _cut(block: Block, nests: list[For], height: int) -> tuple[list[Stmt], For]:
    """The declarations, of which `privatize` gives each strip its share, and the loop over strips of that height."""
    count = nests[0].limit
    strip = loop_var(nests[0].var.name, count // height)
    declared: list[Stmt] = []

    def cut(stmt: Stmt) -> Iterable[Stmt]:
        if isinstance(stmt, Declare):
            declared.append(stmt)
            return []
        if not isinstance(stmt, For) or stmt not in nests:
            return [stmt.with_blocks(lambda inner: (new for old in inner for new in cut(old)))]
        row = loop_var(stmt.var.name, height)
        body = clone(stmt.body, {stmt.var: build.add(build.mul(strip, height), row)}, rename=False)
        return [stmt.but(var=row, extent=build.const(height), body=body)]

    work = tuple(new for stmt in block for new in cut(stmt))
    return declared, For(nests[0].span, work, strip, build.const(count // height))


def in_strips(block: Block) -> Block | None:
    """None unless `block` is several nests over one outer axis, with a few elements for each of its indices."""
    nests, each = _matrices(block)
    if not 1 < each <= LANES:
        return None
    count = nests[0].limit
    height = max(rows for rows in range(1, LANES // int(each) + 1) if count % rows == 0)
    if height == count:
        return block
    declared, loop = _cut(block, nests, height)
    fills = 2 * height * each > LANES
    return (*declared, loop) if fills and is_independent(loop) else None


def one_to_a_lane(block: Block) -> Block | None:
    """The same region with a matrix in each lane and a register for each element, so that no value changes its lane.

    Before:  for t in 64, i in 2: s[t, i] = m[t, i, 0] + m[t, i, 1];  for t in 64: y[t] = s[t, 0] / s[t, 1]
    After:   for t in 64: s[t, 0] = ...;  s[t, 1] = ...;  y[t] = s[t, 0] / s[t, 1]
    """
    nests, each = _matrices(block)
    if not 1 < each <= _MOST_ELEMENTS or nests[0].limit < _FEWEST_MATRICES:
        return None
    declared, loop = _cut(block, nests, 1)
    if not is_independent(loop):
        return None
    short = {stmt.var for stmt in loop.flat if isinstance(stmt, For) and stmt.kind == "parallel"}
    return (*declared, loop.but(kind="parallel", body=unroll_whole(loop.body, short)))
