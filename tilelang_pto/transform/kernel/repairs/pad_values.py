"""Keeps the DMA's pad value in a variable where control flow decides it.

On the device it is a register. The PTO printer instead gives each copy the value that was set last in the text, and
forgets at the end of a loop what was set inside.

Before:  set_pad(10);  for r: { copy(padded);  set_pad(20) }
After:   pad = 10;     for r: { set_pad(pad);  copy(padded);  pad = 20 }
"""

from __future__ import annotations

from typing import Any

from tilelang import tvm
from tvm import tirx

from tilelang_pto import tir
from tilelang_pto.tir.outline import Outline, outside_simd
from tilelang_pto.transform.kernel.repairs.last_values import with_carries

_SET = "tl.ascend_set_copy_pad_value"


class _UnknownPadValue(Exception):
    """A copy whose pad value the printer cannot know."""


def _is_padded_copy(stmt: Any) -> bool:
    is_load = isinstance(stmt, tirx.Evaluate) and tir.call_name(stmt) == "tl.ascend_copy_gm_to_ubuf"
    return is_load and bool(int(stmt.value.args[7]))


def _setters(stmt: Any) -> list[Any]:
    return [site.stmt.value for site in Outline(stmt).walk(outside_simd) if tir.call_name(site.stmt) == _SET]


def _follow(stmt: Any, known: str | None) -> str | None:
    """The dtype of the pad value after `stmt`, if the printer has the right value there."""
    if tir.call_name(stmt) == _SET:
        return str(stmt.value.args[0].dtype)
    if _is_padded_copy(stmt) and known is None:
        raise _UnknownPadValue
    if isinstance(stmt, tirx.IfThenElse):
        taken, skipped = (known if arm is None else _follow(arm, known) for arm in (stmt.then_case, stmt.else_case))
        return taken if taken == skipped else None
    if isinstance(stmt, (tirx.For, tirx.While)):
        known = None if _setters(stmt) else known
        _follow(stmt.body, known)
        return known
    for child in () if tir.is_region(stmt) else tir.children(stmt):
        known = _follow(child, known)
    return known


def _printer_is_right(body: Any, values: list[Any]) -> bool:
    is_constant = isinstance(values[0], (tirx.IntImm, tirx.FloatImm))
    if is_constant and all(str(value) == str(values[0]) for value in values):
        return True
    try:
        _follow(body, None)
    except _UnknownPadValue:
        return False
    return True


def pad_values_in_variables(kernel: Any) -> Any:
    """Takes a lowered kernel, since TileLang's scheduler may itself part a copy from its pad value."""
    setters = _setters(kernel)
    values = [call.args[0] for call in setters]
    if not values or _printer_is_right(kernel.body, values):
        return kernel
    dtypes = dict.fromkeys(str(value.dtype) for value in values)
    variables = {dtype: tirx.decl_buffer((1,), dtype, "pad", scope="local.var") for dtype in dtypes}

    def through_variable(stmt: Any) -> Any:
        if tir.call_name(stmt) == _SET:
            (value,) = stmt.value.args
            return tirx.BufferStore(variables[str(value.dtype)], value, [0])
        if not _is_padded_copy(stmt):
            return None
        element = stmt.value.args[0].args[0].dtype
        alike = (variable for dtype, variable in variables.items() if tvm.DataType(dtype).bits == element.bits)
        variable = variables[str(element)] if str(element) in variables else next(alike, None)
        if variable is None:
            return None
        return tirx.SeqStmt([tirx.Evaluate(tirx.Call("void", setters[0].op, [variable[0]])), stmt])

    def declared(stmt: Any) -> Any:
        if not tir.is_launch(stmt) or stmt.node.thread_tag != "blockIdx.x":
            return None
        body = with_carries(tir.rewrite(stmt.body, through_variable, tirx.Evaluate), list(variables.values()))
        return tir.with_bodies(stmt, [*map(tirx.AllocBuffer, variables.values()), body])

    return tir.rewrite(kernel, declared, tirx.AttrStmt)
