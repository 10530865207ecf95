"""Takes out of scalar `T.SimdVF` regions the statements that our vector code cannot hold, such as prints.

Before:  region: a; for i in Parallel: (b; assert); c
After:   region: a;  for i in serial: (b; assert);  region: c
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

from tilelang.ascend.pipeline import allow_autoschedule
from tilelang.ir import make_span

from tilelang_pto import diagnostics, tir
from tilelang_pto.tir import tirx
from tilelang_pto.tir.outline import Outline, outside_regions
from tilelang_pto.tir.regions import is_ours, is_vector_code, is_vector_function, vector_function
from tilelang_pto.tir.spans import assertion, span_of
from tilelang_pto.transform.kernel.allocations import fragments_in_ub
from tilelang_pto.transform.kernel.repairs.scheduler import TASK, is_one_task

_IN_LANES = (tirx.ForKind.PARALLEL, tirx.ForKind.VECTORIZED)
Test = Callable[[Any], bool]


def _jumps_out(stmt: Any) -> bool:
    return tir.is_jump(stmt) or (not isinstance(stmt, tir.LOOPS) and any(map(_jumps_out, tir.children(stmt))))


def _serial(loop: Any) -> Any:
    return tir.replace(loop, kind=tirx.ForKind.SERIAL, annotations={}) if loop.kind in _IN_LANES else None


def _split(region: Any, body: Any, leaves: Test) -> list[Any]:
    """The statements of `body`, with copies of `region` around those that can stay vector code."""

    def is_scalar(stmt: Any) -> bool:
        return isinstance(stmt, tirx.Bind) or leaves(stmt) or _jumps_out(stmt)

    parts = []
    for scalar, run in itertools.groupby(tir.steps(body), is_scalar):
        if scalar:
            parts += [_outside(region, stmt, leaves) for stmt in run]
        else:
            parts.append(tir.replace(region, body=vector_function(tir.sequence(run)), alloc_buffers=[]))
    return parts


def _outside(region: Any, stmt: Any, leaves: Test) -> Any:
    if isinstance(stmt, tirx.For) and stmt.kind in _IN_LANES:
        cause = "it prints or asserts, which vector code cannot"
        fix = "store what you want to see in a buffer, and print or test that after the loop"
        span = span_of(stmt, span_of(region))
        diagnostics.report(diagnostics.Diagnostic("remark", "debug-loop", span, "this loop is scalar", cause, fix))
        return tir.rewrite(stmt, _serial, tirx.For)
    bodies = [_split(region, body, leaves) for body in tir.bodies(stmt)]
    if is_vector_function(stmt):
        return tir.sequence(bodies[0])
    return tir.with_bodies(stmt, *bodies) if bodies else stmt


def split_regions(kernel: Any, leaves: Test) -> Any:
    """A kernel's block in which the statements that `leaves` accepts stand between regions.

    It must also accept every statement around one of those.
    """

    def is_split(stmt: Any) -> bool:
        is_scalar = tir.is_block(stmt, tir.SIMD) and leaves(stmt) and is_ours(stmt)
        return is_scalar and not any(map(is_vector_code, tir.nodes(stmt)))

    outline = Outline(kernel)
    sites = [site for site in outline.walk(outside_regions) if is_split(site.stmt)]
    if not sites:
        return kernel
    root = outline.rebuild(dict.fromkeys(sites, lambda region: tir.sequence(_split(region, region.body, leaves))))
    buffers = [*root.alloc_buffers, *(buffer for site in sites for buffer in site.stmt.alloc_buffers)]
    # The vectorizer gives a home to the fragments that a region still uses.
    outline = Outline(root)
    in_regions = {use.node.buffer.data for use in outline.accesses if use.site.region}
    homeless = [buffer for buffer in buffers if buffer.scope() == "local.fragment" and buffer.data not in in_regions]
    root, homes = fragments_in_ub(outline, homeless)
    return tir.replace(root, alloc_buffers=[homes.get(buffer.data, buffer) for buffer in buffers])


def _debugs(stmt: Any) -> bool:
    return any(tir.is_print(inner) or tir.is_assertion(inner) for inner in tir.nodes(stmt, tirx.Stmt))


def _device_assert(stmt: Any) -> Any:
    """TileLang's scheduler refuses Python's `assert`."""
    line = assertion(span_of(stmt))
    call = tirx.call_intrin("void", tirx.op.Op.get("tl.device_assert_with_msg"), *tir.assertion_parts(stmt))
    return tirx.Evaluate(call, make_span(line.path, line.line) if line.line else None)


def _in_order(kernel: Any) -> Any:
    """The scheduler reorders tasks that do not depend on each other, so each print also updates one variable."""
    outline = Outline(kernel)
    scheduled = outline.walk(lambda site: site.parent is None or not is_one_task(site.stmt))
    prints = [site for site in scheduled if tir.is_print(site.stmt)]
    if len(prints) < 2 or not allow_autoschedule():
        return kernel
    count = tirx.decl_buffer((1,), "int32", "prints", scope="local.var")

    def counted(stmt: Any) -> Any:
        return tirx.AttrStmt({}, TASK, 1, tir.sequence([stmt, tirx.BufferStore(count, count[0] + 1, [0])]))

    kernel = outline.rebuild(dict.fromkeys(prints, counted))
    body = tir.sequence([tirx.BufferStore(count, tirx.const(0), [0]), kernel.body])
    return tir.replace(kernel, body=body, alloc_buffers=[*kernel.alloc_buffers, count])


def debugging_outside_regions(kernel: Any) -> Any:
    """Only the scalar unit prints and asserts."""
    if not _debugs(kernel):
        return kernel
    return _in_order(split_regions(tir.rewrite(kernel, _device_assert, tirx.AssertStmt), _debugs))
