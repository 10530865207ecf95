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

_SHORT_AXIS = 8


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


def in_strips(block: Block) -> Block | None:
    """None unless `block` is several nests over one outer axis, with a few elements for each of its indices."""
    found = list(_nests(block))
    nests = [nest for nest in found if nest]
    if len(nests) < max(len(found), 2) or len({nest.trips for nest in nests}) > 1 or not nests[0].trips:
        return None
    count, each = nests[0].limit, max(_elements(nest.body) for nest in nests)
    if not 1 < each <= LANES:
        return None
    height = max(rows for rows in range(1, LANES // int(each) + 1) if count % rows == 0)
    if height == count:
        return block
    strip = loop_var(nests[0].var.name, count // height)

    declared: list[Stmt] = []  # They go outside, from where `privatize` gives each strip its share.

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
    loop = For(nests[0].span, work, strip, build.const(count // height))
    fills = 2 * height * each > LANES
    return (*declared, loop) if fills and is_independent(loop) else None
