"""Passes bfloat16 and fp8 scalar parameters as float32, since TileLang's host code cannot unpack them."""

from __future__ import annotations

from typing import Any

from tilelang import tvm

from tilelang_pto.tir import function_pass, tirx


def WidenScalarParameters() -> Any:
    """A TVM pass. A caller passes a Python float either way, and the kernel rounds it to the declared type."""
    return function_pass("WidenScalarParameters", _widened)


def _widened(func: tvm.tirx.PrimFunc) -> tvm.tirx.PrimFunc:
    narrow = [var for var in func.params if str(var.dtype).startswith(("bfloat16", "float8"))]
    if not narrow:
        return func
    wide = {var: tirx.Var(var.name, "float32") for var in narrow}
    body = tirx.stmt_functor.substitute(func.body, {var: tirx.Cast(var.dtype, wide[var]) for var in narrow})
    params = [wide.get(var, var) for var in func.params]
    return tirx.PrimFunc(params, body, func.ret_type, func.buffer_map, func.attrs, func.span)
