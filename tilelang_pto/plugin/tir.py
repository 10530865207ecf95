"""Searching TIR, and evaluating the expressions that the host computes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tilelang import tvm

tirx = tvm.tirx


def nodes(func: tvm.tirx.PrimFunc, kind: Any) -> list[Any]:
    """Every node of that type in the function's body."""
    found: list[Any] = []
    tirx.stmt_functor.post_order_visit(func.body, found.append)
    return [node for node in found if isinstance(node, kind)]


def free_names(expr: Any) -> set[str]:
    return {var.name for var in tirx.analysis.undefined_vars(expr)}


def substituted(expr: Any, values: Mapping[str, Any]) -> Any:
    known = [var for var in tirx.analysis.undefined_vars(expr) if var.name in values]
    return tirx.stmt_functor.substitute(expr, {var: tirx.const(values[var.name], var.dtype) for var in known})


def evaluate(expr: Any, values: Mapping[str, Any]) -> Any:
    """The value of a host-side expression: a size, a grid or an argument."""
    if isinstance(expr, tirx.Var) and expr.name in values:
        return values[expr.name]
    if not isinstance(expr, tirx.IntImm | tirx.FloatImm):
        expr = tvm.arith.Analyzer().simplify(substituted(expr, values))
    if not isinstance(expr, tirx.IntImm | tirx.FloatImm):
        raise ValueError(f"the arguments do not determine `{expr}`")
    return expr.value
