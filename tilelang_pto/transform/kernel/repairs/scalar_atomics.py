"""Gives an atomic in the kernel's scalar code to a single thread, since PTODSL has atomics only in threads.

Before:  ticket = atomic_add(counter[0], 1)
After:   SimtVF(threads=1): previous[0] = atomic_add(counter[0], 1);  ticket = previous[0]
"""

from __future__ import annotations

import functools
import re
from typing import Any

from tilelang import tvm
from tilelang.ascend.pipeline import allow_autoschedule
from tilelang.ir import get_stmt_span

from tilelang_pto import tir
from tilelang_pto.tir import tirx
from tilelang_pto.tir.outline import Outline, outside_regions

ATOMIC = re.compile(r"tl\.atomic_(add|max|min)(_ret)?_elem_op")


def _in_one_thread(stmt: Any) -> Any:
    body = tirx.AttrStmt("simtvf", "tl.simtvf_scope", 1, stmt)
    for axis in "zyx":
        thread = tirx.Var(f"simtvf_t{axis}", "int32")
        launch = tirx.IterVar(tvm.ir.Range(0, 1), thread, tirx.IterVar.ThreadIndex, f"threadIdx.{axis}")
        body = tirx.AttrStmt(launch, "thread_extent", 1, body)
    return tirx.SBlock([], [], [], tir.SIMT, body, span=get_stmt_span(stmt))


def _unconditional(node: Any) -> list[Any]:
    """The atomics that `node` always evaluates, operands first."""
    inner = [call for operand, guard in tir.operands(node) if guard is None for call in _unconditional(operand)]
    return inner + [node] * (isinstance(node, tirx.Call) and ATOMIC.fullmatch(tir.call_name(node)) is not None)


def _moved(cells: list[Any], stmt: Any) -> Any:
    launches = list[Any]()
    while calls := _unconditional(stmt):
        if isinstance(stmt, tirx.Evaluate) and stmt.value.same_as(calls[0]):
            return tir.sequence([*launches, _in_one_thread(stmt)])
        cells.append(cell := tirx.decl_buffer((1,), calls[0].dtype, "previous", scope="shared.dyn"))
        launches.append(_in_one_thread(tirx.BufferStore(cell, calls[0], [0], None, get_stmt_span(stmt))))
        stmt = tir.rewrite(stmt, functools.partial(_as_load, calls[0], cell), tirx.Call)
    return tir.sequence([*launches, stmt])


def _as_load(atomic: Any, cell: Any, call: Any) -> Any:
    return cell[0] if call.same_as(atomic) else None


def atomics_in_threads(kernel: Any) -> Any:
    if not allow_autoschedule():  # Nothing would order the thread with the scalar unit.
        return kernel
    outline, cells = Outline(kernel), list[Any]()
    scalar = (
        site for site in outline.walk(outside_regions) if not site.region and not isinstance(site.stmt, tirx.While)
    )
    sites = [site for site in scalar if any(ATOMIC.fullmatch(tir.call_name(node)) for node in site.nodes)]
    kernel = outline.rebuild(dict.fromkeys(sites, functools.partial(_moved, cells)))
    return tir.replace(kernel, alloc_buffers=[*kernel.alloc_buffers, *cells]) if cells else kernel
