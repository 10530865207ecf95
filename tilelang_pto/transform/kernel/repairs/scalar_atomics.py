"""Gives an atomic in the kernel's scalar code to a single thread, since PTODSL has atomics only in threads.

Before:  ticket = atomic_add(counter[0], 1)
After:   SimtVF(threads=1): previous[0] = atomic_add(counter[0], 1);  ticket = previous[0]
"""

from __future__ import annotations

import functools
import re
from typing import Any

from tilelang import tvm
from tilelang.ascend.language import ascend_pipe_barrier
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
    region = tirx.SBlock([], [], [], tir.SIMT, body, span=get_stmt_span(stmt))
    if allow_autoschedule():
        return region
    # Nothing else would order the thread with the scalar unit.
    wait = tirx.Evaluate(ascend_pipe_barrier("PIPE_ALL"))
    return tir.sequence([wait, region, wait])


def _is_atomic(node: Any) -> bool:
    return isinstance(node, tirx.Call) and ATOMIC.fullmatch(tir.call_name(node)) is not None


def _has_atomic(value: Any) -> bool:
    return any(map(_is_atomic, tir.nodes(value, tirx.Call)))


def _first(node: Any) -> Any:
    """The first atomic that `node` evaluates, or the choice that may skip it. None if there is neither."""
    if isinstance(node, tirx.Select) and _has_atomic(node.condition):
        return _first(node.condition)
    for operand, guard in tir.operands(node):
        if _has_atomic(operand):
            return _first(operand) if guard is None and not isinstance(node, tirx.Select) else node
    return node if _is_atomic(node) else None


def _arms(choice: Any) -> list[Any]:
    """Its condition, its value if that holds, and its value if not."""
    if isinstance(choice, tirx.Select):
        return [choice.condition, choice.true_value, choice.false_value]
    if isinstance(choice, tirx.And):
        return [choice.a, choice.b, tirx.const(False)]
    return [choice.a, tirx.const(True), choice.b] if isinstance(choice, tirx.Or) else list(choice.args)


def _moved(cells: list[Any], stmt: Any) -> Any:
    before, span = list[Any](), get_stmt_span(stmt)
    if isinstance(stmt, tirx.While):
        leaves = tirx.IfThenElse(tirx.Not(stmt.condition), tirx.Evaluate(tirx.break_loop()), None, span)
        return tir.replace(stmt, condition=tirx.const(True), body=tir.sequence([_moved(cells, leaves), stmt.body]))
    while (part := _first(stmt)) is not None:
        if isinstance(stmt, tirx.Evaluate) and stmt.value.same_as(part) and _is_atomic(part):
            return tir.sequence([*before, _in_one_thread(stmt)])
        scope = "shared.dyn" if _is_atomic(part) else "local.var"
        cells.append(cell := tirx.decl_buffer((1,), part.dtype, "previous", scope=scope))
        if _is_atomic(part):
            before.append(_in_one_thread(tirx.BufferStore(cell, part, [0], None, span)))
        else:
            condition, *values = _arms(part)
            arms = (_moved(cells, tirx.BufferStore(cell, value, [0], None, span)) for value in values)
            before.append(tirx.IfThenElse(condition, *arms, span))
        stmt = tir.rewrite(stmt, functools.partial(_as_load, part, cell), type(part))
    return tir.sequence([*before, stmt])


def _as_load(part: Any, cell: Any, node: Any) -> Any:
    return cell[0] if node.same_as(part) else None


def atomics_in_threads(kernel: Any) -> Any:
    outline, cells = Outline(kernel), list[Any]()
    sites = [site for site in outline.walk(outside_regions) if not site.region and any(map(_is_atomic, site.nodes))]
    kernel = outline.rebuild(dict.fromkeys(sites, functools.partial(_moved, cells)))
    return tir.replace(kernel, alloc_buffers=[*kernel.alloc_buffers, *cells]) if cells else kernel
