"""The TVM pass."""

from __future__ import annotations

from typing import Any

from tilelang import tvm
from tilelang.ir import make_span

from tilelang_pto.diagnostics import Diagnostic, report
from tilelang_pto.transform.barriers import remarks
from tilelang_pto.transform.barriers.model import Access, Barrier
from tilelang_pto.transform.barriers.place import Placer
from tilelang_pto.transform.barriers.reader import read_functions
from tilelang_pto.transform.barriers.statements import changed, rebuilt, sites

tirx = tvm.tirx


def InsertMemBar() -> Any:
    """A pass that gives each `T.SimdVF` the barriers that it lacks. It runs last, once buffers have addresses.

    Before:  x[0:64] = a;  b = x[8:72]
    After:   x[0:64] = a;  mem_bar("VST_VLD");  b = x[8:72]
    """
    return tirx.transform.prim_func_pass(lambda func, _mod, _context: _insert(func), 0, "pto.InsertMemBar")


def _insert(func: Any) -> Any:
    body = sites(func.body)
    for function in read_functions(func, body):
        placer = Placer(function.body)
        found: list[Diagnostic] = []
        for barrier in placer.place():
            _write(barrier)
            found += remarks.on_inserted(barrier)
        found += map(remarks.on_idle, placer.idle_barriers())
        for diagnostic in found:
            report(diagnostic)
    return func.with_body(rebuilt(body), func.span) if changed(body) else func


def _write(barrier: Barrier) -> None:
    """The barrier gets the line of the access that waits for it."""
    assert barrier.reason is not None
    node, span = barrier.node, barrier.reason.later.access.span
    call = tirx.call_intrin("void", tvm.ir.Op.get("tl.simd.mem_bar"), barrier.name)
    previous = node.block.nodes[node.index - 1] if node.index else None
    splits = isinstance(previous, Access) and previous.site is node.site
    (node.site.after_operands if splits else node.site.before).append(
        tirx.Evaluate(call, make_span(span.path, span.line))
    )
