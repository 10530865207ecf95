"""Takes prints and assertions out of scalar `T.SimdVF` regions, since only the scalar unit can make them.

Before:  region: a; for i in Parallel: (b; assert); c
After:   region: a;  for i in serial: (b; assert);  region: c
"""

from __future__ import annotations

import itertools
from typing import Any

from tilelang.ir import make_span

from tilelang_pto import diagnostics, tir
from tilelang_pto.tir import tirx
from tilelang_pto.tir.outline import Outline, outside_regions
from tilelang_pto.tir.regions import is_ours, is_vector_code, is_vector_function, vector_function
from tilelang_pto.tir.spans import assertion, span_of
from tilelang_pto.transform.kernel.allocations import fragments_in_ub

_IN_LANES = (tirx.ForKind.PARALLEL, tirx.ForKind.VECTORIZED)


def _debugs(stmt: Any) -> bool:
    return any(tir.is_print(inner) or tir.is_assertion(inner) for inner in tir.nodes(stmt, tirx.Stmt))


def _jumps_out(stmt: Any) -> bool:
    return tir.is_jump(stmt) or (not isinstance(stmt, tir.LOOPS) and any(map(_jumps_out, tir.children(stmt))))


def _is_scalar(stmt: Any) -> bool:
    return isinstance(stmt, tirx.Bind) or _debugs(stmt) or _jumps_out(stmt)


def _serial(loop: Any) -> Any:
    return tir.replace(loop, kind=tirx.ForKind.SERIAL, annotations={}) if loop.kind in _IN_LANES else None


def _split(region: Any, body: Any) -> list[Any]:
    """The statements of `body`, with copies of `region` around those that can stay vector code."""
    parts = []
    for is_scalar, run in itertools.groupby(tir.steps(body), _is_scalar):
        if is_scalar:
            parts += [_outside(region, stmt) for stmt in run]
        else:
            parts.append(tir.replace(region, body=vector_function(tir.sequence(run)), alloc_buffers=[]))
    return parts


def _outside(region: Any, stmt: Any) -> Any:
    if isinstance(stmt, tirx.For) and stmt.kind in _IN_LANES:
        cause = "it prints or asserts, which vector code cannot"
        fix = "store what you want to see in a buffer, and print or test that after the loop"
        span = span_of(stmt, span_of(region))
        diagnostics.report(diagnostics.Diagnostic("remark", "debug-loop", span, "this loop is scalar", cause, fix))
        return tir.rewrite(stmt, _serial, tirx.For)
    if is_vector_function(stmt):
        return tir.sequence(_split(region, stmt.body))
    return tir.with_bodies(stmt, *(_split(region, body) for body in bodies)) if (bodies := tir.bodies(stmt)) else stmt


def _is_split(stmt: Any) -> bool:
    return (
        tir.is_block(stmt, tir.SIMD)
        and _debugs(stmt)
        and is_ours(stmt)
        and not any(map(is_vector_code, tir.nodes(stmt)))
    )


def _device_assert(stmt: Any) -> Any:
    """TileLang's scheduler refuses Python's `assert`."""
    line = assertion(span_of(stmt))
    call = tirx.call_intrin("void", tirx.op.Op.get("tl.device_assert_with_msg"), *tir.assertion_parts(stmt))
    return tirx.Evaluate(call, make_span(line.path, line.line) if line.line else None)


def _kernel(root: Any) -> Any:
    root = tir.rewrite(root, _device_assert, tirx.AssertStmt)
    outline = Outline(root)
    sites = [site for site in outline.walk(outside_regions) if _is_split(site.stmt)]
    if not sites:
        return root
    root = outline.rebuild(dict.fromkeys(sites, lambda region: tir.sequence(_split(region, region.body))))
    buffers = [*root.alloc_buffers, *(buffer for site in sites for buffer in site.stmt.alloc_buffers)]
    # The vectorizer gives a home to the fragments that a region still uses.
    outline = Outline(root)
    in_regions = {use.node.buffer.data for use in outline.accesses if use.site.region}
    homeless = [buffer for buffer in buffers if buffer.scope() == "local.fragment" and buffer.data not in in_regions]
    root, homes = fragments_in_ub(outline, homeless)
    return tir.replace(root, alloc_buffers=[homes.get(buffer.data, buffer) for buffer in buffers])


def DebugOutsideRegions() -> Any:
    """A TVM pass, to run before the vectorizer."""

    def apply(func: Any) -> Any:
        if not _debugs(func):
            return func
        return tir.rewrite(func, lambda block: _kernel(block) if tir.is_block(block, tir.KERNEL) else None, tirx.SBlock)

    return tir.function_pass("DebugOutsideRegions", apply)
