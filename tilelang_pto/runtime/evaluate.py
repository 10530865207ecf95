"""Evaluating the expressions that the host computes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tilelang import tvm

from tilelang_pto.tir import tirx


def free_names(expr: Any) -> set[str]:
    return {var.name for var in tirx.analysis.undefined_vars(expr)}


def _lookup(var: Any, values: Mapping[Any, Any]) -> Any:
    return values.get(var, values.get(var.name))


def substituted(expr: Any, values: Mapping[Any, Any]) -> Any:
    """`values` is keyed by variables, or by their names."""
    known = {var: value for var in tirx.analysis.undefined_vars(expr) if (value := _lookup(var, values)) is not None}
    return tirx.stmt_functor.substitute(expr, {var: tirx.const(value, var.dtype) for var, value in known.items()})


def evaluate(expr: Any, values: Mapping[Any, Any]) -> Any:
    """The value of a host-side expression: a size, a grid or an argument."""
    if isinstance(expr, tirx.Var) and (value := _lookup(expr, values)) is not None:
        return value
    if not isinstance(expr, tirx.IntImm | tirx.FloatImm):
        try:
            expr = tvm.arith.Analyzer().simplify(substituted(expr, values))
        except tvm.error.InternalError as error:  # A division by zero, or a value that does not fit its type.
            raise ValueError(f"`{expr}` has no value for these arguments: {str(error).splitlines()[0]}") from None
    if not isinstance(expr, tirx.IntImm | tirx.FloatImm):
        raise ValueError(f"the arguments do not determine `{expr}`")
    return expr.value
