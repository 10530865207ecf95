"""Spells out the attributes of casts in the kernel's scalar code and in `T.SimtVF`, which TileLang's printer ignores.

Before:  y[0] = T.cast(x[0], "bfloat16", round="rz")
After:   y[0] = T.cast(x[0] with its low 16 bits cleared, "bfloat16")
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from tvm import tirx

from tilelang_pto import tir
from tilelang_pto.diagnostics import refusal
from tilelang_pto.ir import build, rounding
from tilelang_pto.ir.expr import Expr, Var, postorder
from tilelang_pto.isa import types
from tilelang_pto.tir.outline import Outline, Site, outside_simd
from tilelang_pto.transform.frontend import casts
from tilelang_pto.transform.frontend.storage import dtype_of


def _logic(boolean: Callable[..., Any], bitwise: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args: (boolean if str(args[0].dtype) == "bool" else bitwise)(*args)


_NODES: dict[str, Callable[..., Any]] = {
    "add": tirx.Add, "sub": tirx.Sub, "mul": tirx.Mul, "min": tirx.Min, "max": tirx.Max, "eq": tirx.EQ, "ne": tirx.NE,
    "lt": tirx.LT, "le": tirx.LE, "select": tirx.Select, "shl": tirx.shift_left, "shr": tirx.shift_right,
    "and": _logic(tirx.And, tirx.bitwise_and), "or": _logic(tirx.Or, tirx.bitwise_or), "not": tirx.Not, "abs": tirx.abs,
}  # fmt: skip


def _is_default(cast: Any) -> bool:
    """Whether the attributes ask for what a plain cast does."""
    source, target = str(cast.value.dtype), str(cast.dtype)
    plain: dict[str, tuple[str, ...]] = {"round": ("", "rn") if "float" in target else ("", "rz")}
    keeps_range = "float8" not in target and "float4" not in target and ("float" in target or "float" not in source)
    plain["sat"] = ("0", "False") if keeps_range else ()
    return all(tir.text(value) in plain.get(str(key), ()) for key, value in cast.annotations.items())


def _as_tir(root: Expr, known: dict[Expr, Any]) -> Any:
    for node in postorder([root], known):
        args, dtype = [known[arg] for arg in node.args], types.TVM_NAMES[node.dtype]
        if node.is_const:
            known[node] = tirx.const(node.attr, dtype)
        elif node.op in ("cast", "bitcast"):
            known[node] = (tirx.Cast if node.op == "cast" else tirx.reinterpret)(dtype, args[0])
        else:
            known[node] = _NODES[node.op](*args)
    return known[root]


def _expanded(site: Site, cast: Any) -> Any:
    if not cast.annotations:
        return None
    if _is_default(cast):
        return tirx.Cast(cast.dtype, cast.value)
    span, names = site.span, (str(cast.value.dtype), str(cast.dtype))
    operands: dict[Expr, Any] = {}

    def operand(node: Any) -> Expr:
        node = tirx.Cast("int32", node) if node.dtype.bits == 64 else node
        operands[var := Var("operand", dtype_of(node, span))] = node
        return var

    known = all(name in types.TVM_NAMES.values() and not name.endswith("64") for name in names)
    if known and outside_simd(site):
        mode, dtype = casts.cast_mode(cast, span, operand), dtype_of(cast, span)
        result = rounding.convert(operand(cast.value), dtype, mode)
        if not types.is_float8(dtype) or build.saturates(result) or not result.args:
            variables = {var: tirx.Var("operand", node.dtype) for var, node in operands.items()}
            value = _as_tir(result, dict(variables))
            for var, node in operands.items():
                # A call without a name prints as parentheses. It stops TileLang from making pairs that it cannot print.
                value = tirx.Let(variables[var], tirx.call_pure_extern(node.dtype, "", node), value)
            return value
    raise refusal(
        "unknown-call",
        span,
        f"this cast from {names[0]} to {names[1]} cannot have its attributes here",
        cause=f"TileLang's scalar and SIMT code would ignore {' and '.join(sorted(map(str, cast.annotations.keys())))}",
        fix="cast 32-bit or narrower values in a T.Parallel loop of a T.SimdVF region, or drop the attributes",
    )


def _has_attributes(found: list[Any]) -> bool:
    return any(isinstance(node, tirx.Cast) and node.annotations for node in found)


def _with_expanded_casts(site: Site, stmt: Any) -> Any:
    return tir.rewrite(stmt, functools.partial(_expanded, site), tirx.Cast)


def ExpandCasts() -> Any:
    """A TVM pass, to run after the vectorizer, which leaves no such cast in the regions that it compiles."""

    def apply(func: Any) -> Any:
        if not _has_attributes(tir.nodes(func, tirx.Cast)):
            return func
        outline = Outline(func)
        sites = (site for site in outline.sites if _has_attributes(site.nodes))
        return outline.rebuild({site: functools.partial(_with_expanded_casts, site) for site in sites})

    return tir.function_pass("ExpandCasts", apply)
