"""Prints and assertions. PTODSL has no print, and a trap has no message.

Before:  debug_print_var("n", n);                           device_assert(n > 0, "no rows")
After:   tl.sim.printf("msg='n' ... value=%d", block, n);   if not n > 0: pto.trap()  # device_assert("no rows")
"""

from __future__ import annotations

from typing import Any

from tilelang.ir import get_stmt_span

from tilelang_pto import tir
from tilelang_pto.tir import tirx
from tilelang_pto.tir.printed_calls import ptodsl_call, simulator_call

_C_NAMES = {
    "int8": "signed char", "uint8": "unsigned char", "int16": "short", "uint16": "unsigned short", "int32": "int",
    "uint32": "uint", "int64": "long", "uint64": "ulong", "handle": "pointer",
}  # fmt: skip


def _quoted(text: Any) -> str:
    return tir.text(text).replace("%", "%%")


def _printf(stmt: Any, block: Any) -> Any:
    """The line that stock TileLang's `debug.h` prints."""
    _, message, *rest = stmt.value.args
    text, values = f"msg='{_quoted(message)}' BlockIdx=%d", [block]
    if rest:
        *element, value = rest
        name = str(value.dtype)
        if element:
            text, values = f"{text}: buffer={_quoted(element[0])}, index=%d,", [block, element[1]]
        else:
            text += ":"
        text += f" dtype={_C_NAMES.get(name, name)} value=%{'f' if 'float' in name else 's' if name == 'bool' else 'd'}"
        values.append(value.astype("float32") if "float8" in name and value.dtype.lanes == 1 else value)
    return tirx.Evaluate(simulator_call("void", "printf", text, *values), get_stmt_span(stmt))


def _trap(stmt: Any) -> Any:
    """The simulator's error quotes the line of the trap, and so the message."""
    (condition, message), span = tir.assertion_parts(stmt), get_stmt_span(stmt)
    call = ptodsl_call("void", "pto.trap()  # device_assert", message) if message else ptodsl_call("void", "pto.trap")
    return tirx.IfThenElse(tirx.Not(condition.astype("bool")), tirx.Evaluate(call, span), None, span)


def with_printable_debugging(kernel: Any) -> Any:
    launches = (stmt.node for stmt in tir.nodes(kernel, tirx.AttrStmt) if tir.is_launch(stmt))
    block = next((axis.var for axis in launches if axis.thread_tag == "blockIdx.x"), tirx.const(0))

    def change(stmt: Any) -> Any:
        return _printf(stmt, block) if tir.is_print(stmt) else _trap(stmt) if tir.is_assertion(stmt) else None

    return tir.rewrite(kernel, change, tirx.Evaluate, tirx.AssertStmt)
