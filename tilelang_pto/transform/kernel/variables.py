"""Starts a `T.alloc_var` at 0 in each round of the loop that allocates it. TileLang sets it once, ahead of all loops.

Before:  for r in serial(3): total = alloc_var(); total += x[r]
After:   for r in serial(3): total = 0; total += x[r]
"""

from __future__ import annotations

import functools
from collections.abc import Container
from typing import Any

from tilelang.ir import get_buffer_span
from tvm import tirx

from tilelang_pto import tir
from tilelang_pto.tir.allocations import Allocation, reads_first
from tilelang_pto.tir.outline import Outline, Site
from tilelang_pto.tir.regions import is_vector_type, needs_vectorizer
from tilelang_pto.tir.spans import name_of, span_of
from tilelang_pto.transform.frontend.declarations import unknown_site


def _uses(stmt: Any, data: Any) -> bool:
    return any(use.buffer.data.same_as(data) for use in tir.accesses(tir.nodes(stmt)))


def _always_uses(stmt: Any, data: Any) -> bool:
    if isinstance(stmt, tirx.IfThenElse):
        return _uses(stmt.condition, data)
    return any(_always_uses(child, data) for child in tir.children(stmt)) if tir.children(stmt) else _uses(stmt, data)


def _is_read_fresh(variable: Allocation) -> bool:
    """Whether each round of the loop that allocates a variable may read its first value."""
    buffer, loop = variable.buffer, variable.loops[-1]
    # A region that a loop repeats starts with new variables anyway.
    if (variable.in_region and loop.region is None) or not reads_first(loop.bodies[0], buffer.data):
        return False
    # A variable that every iteration of a parallel loop uses would be a race if they shared it.
    if not variable.known and not (needs_vectorizer(loop.stmt) and _always_uses(loop.stmt.body, buffer.data)):
        raise unknown_site(name_of(buffer), span_of(buffer, loop.span))
    return True


def _started(owner: Any, variable: Any) -> Any:
    """`owner` with `variable` set to 0 ahead of its first use. A `T.Vector` block in it keeps its own variables."""
    body = tir.steps(owner.body)
    first = next(at for at, stmt in enumerate(body) if _uses(stmt, variable.data))
    blocks = [block for block in tir.nodes(body[first], tirx.SBlock) if variable in block.alloc_buffers]
    if blocks:
        new = _started(blocks[0], variable)
        return tirx.stmt_functor.ir_transform(owner, lambda block: new if block.same_as(blocks[0]) else None, None)
    body.insert(first, tirx.BufferStore(variable, tirx.const(0, variable.dtype), [0], None, get_buffer_span(variable)))
    return tir.with_bodies(owner, body)


def with_fresh_variables(kernel: Outline, allocated: dict[Any, Allocation], vectors: Container[Any]) -> Any:
    """`vectors` are the variables that hold vector registers, which have no first value."""
    fresh: dict[Site, list[Any]] = {}
    for data, each in allocated.items():
        scalar = each.buffer.scope() == "local.var" and not is_vector_type(each.buffer.dtype) and data not in vectors
        if scalar and each.loops and _is_read_fresh(each):
            fresh.setdefault(each.loops[-1], []).append(each.buffer)
    return kernel.rebuild({loop: functools.partial(functools.reduce, _started, new) for loop, new in fresh.items()})
