"""Moves a parallel loop outside the loop that accumulates into it, so that each element is finished in a register.

Before:  for k: w = v[k]; for i in parallel(2048): u[i] = u[i] + a[k, i] * w
After:   for i in parallel(2048): for k: w = v[k]; u[i] = u[i] + a[k, i] * w
"""

from __future__ import annotations

from collections.abc import Iterable

from tilelang_pto.ir import build
from tilelang_pto.ir.stmt import Block, For, If, Read, Stmt, rewrite
from tilelang_pto.isa import types
from tilelang_pto.transform.analysis.dependence import accesses, block_accesses, conflict, defined, is_independent

_FITS_REGISTERS = 8 * types.LANES
"""Accumulators up to this many elements stay in registers without any reordering."""


def sole_loop(body: Block) -> tuple[For, Block] | None:
    """If `body` is only reads, branches and one parallel loop: that loop, and `body` with the loop's body in its place.

    Running the second for each iteration of the first is the same as running `body`.
    """
    if not body or not all(isinstance(stmt, Read) for stmt in body[:-1]):
        return None
    reads, last = body[:-1], body[-1]
    found: tuple[For, Block] | None = None
    if isinstance(last, For) and last.kind == "parallel":
        found = last, last.body
    elif isinstance(last, If) and not last.otherwise and (inner := sole_loop(last.then)):
        found = inner[0], (last.but(then=inner[1]),)
    if found is None or not found[0].extent.free.isdisjoint(defined(reads)):
        return None
    return None if conflict(block_accesses(reads), accesses(last), defined([last])) else (found[0], reads + found[1])


def _accumulated(loop: For) -> int:
    """The most elements of one buffer that every iteration of `loop` writes again."""
    sizes = [0]
    for buffer, uses in accesses(loop).items():
        for ref in (use.ref for use in uses if use.writes and loop.var not in use.ref.index.free):
            if ref.index.free.isdisjoint(stmt.var for stmt in loop.flat if isinstance(stmt, Read)):
                elements = 1
                for inner in loop.flat:
                    elements *= inner.limit if isinstance(inner, For) and inner.var in ref.index.free else 1
                sizes.append(min(elements, buffer.size))
    return max(sizes)


def _lifted(loop: For) -> For:
    found = sole_loop(loop.body)
    if found is None or loop.var in found[0].extent.free:
        return loop
    inner, body = found
    if not any(inner.var in use.ref.index.free for uses in accesses(inner).values() for use in uses if use.writes):
        return loop
    if loop.extent.lo <= 0 or loop.body[-1] is not inner:  # Its limit holds only where it is reached.
        inner = inner.but(extent=build.minimum(inner.extent, inner.limit))
    swapped: For = inner.but(body=(loop.but(body=body),))
    return swapped.but(body=(_lifted(loop.but(body=body)),)) if is_independent(swapped) else loop


def interchange(block: Block) -> Block:
    def change(stmt: Stmt) -> Iterable[Stmt]:
        lift = isinstance(stmt, For) and stmt.kind != "scan" and _accumulated(stmt) > _FITS_REGISTERS
        return [_lifted(stmt) if lift and isinstance(stmt, For) else stmt]

    return rewrite(block, change)
