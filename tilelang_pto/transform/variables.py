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

from tilelang_pto.diagnostics import Span
from tilelang_pto.tir import AllocationSite, allocation_sites, reads_first
from tilelang_pto.transform.frontend import tir
from tilelang_pto.transform.frontend.declarations import unknown_site


def _uses(stmt: Any, data: Any) -> bool:
    return any(use.buffer.data.same_as(data) for use in tir.accesses(tir.nodes(stmt)))


def _always_uses(stmt: Any, data: Any) -> bool:
    if isinstance(stmt, tirx.IfThenElse):
        return _uses(stmt.condition, data)
    return any(_always_uses(child, data) for child in tir.children(stmt)) if tir.children(stmt) else _uses(stmt, data)


def _allocating_loop(site: AllocationSite, kernel: Any) -> Any | None:
    """The loop in each of whose rounds the variable's first value may be read."""
    data, loops = site.buffer.data, site.loops[: site.depth]
    if not loops or not reads_first(loops[-1].body, data):
        return None
    loop = loops[-1]
    if site.in_region:  # A region that a loop repeats starts with new variables anyway.
        regions = (block for block in tir.nodes(kernel, tirx.SBlock) if tir.is_region(block))
        if not any(loop in tir.nodes(region, type(loop)) for region in regions):
            return None
    # A variable that every iteration of a parallel loop uses would be a race if they shared it.
    if site.depth is None and not (tir.needs_vectorizer(loop) and _always_uses(loop.body, data)):
        raise unknown_site(tir.name_of(site.buffer), tir.span_of(site.buffer, tir.span_of(loop, Span())))
    return loop


def _started(owner: Any, variable: Any) -> Any:
    """`owner` with `variable` set to 0 ahead of its first use. A `T.Vector` block in it keeps its own variables."""
    body = tir.steps(owner.body)
    first = next(at for at, stmt in enumerate(body) if _uses(stmt, variable.data))
    blocks = [block for block in tir.nodes(body[first], tirx.SBlock) if variable in block.alloc_buffers]
    if blocks:
        new = _started(blocks[0], variable)
        return tirx.stmt_functor.ir_transform(owner, lambda block: new if block.same_as(blocks[0]) else None, None)
    body.insert(first, tirx.BufferStore(variable, tirx.const(0, variable.dtype), [0], None, get_buffer_span(variable)))
    return tir.with_body(owner, body)


def with_fresh_variables(kernel: Any, vectors: Container[Any]) -> Any:
    """`vectors` are the variables that hold vector registers, which have no first value."""
    fresh: dict[Any, list[Any]] = {}
    for data, site in allocation_sites(kernel).items():
        scalar = site.buffer.scope() == "local.var" and not tir.is_vector_type(site.buffer.dtype)
        if scalar and data not in vectors and (loop := _allocating_loop(site, kernel)) is not None:
            fresh.setdefault(loop, []).append(site.buffer)
    entered = []

    def enter(loop: Any) -> None:
        entered.append(fresh.get(loop, ()))

    def leave(loop: Any) -> Any:
        return functools.reduce(_started, entered.pop(), loop)

    return tirx.stmt_functor.ir_transform(kernel, enter, leave, ["tirx.For", "tirx.While"]) if fresh else kernel
