"""Spells out the attributes of casts in the kernel's scalar code and in `T.SimtVF`, which TileLang's printer ignores.

Before:  y[0] = T.cast(x[0], "bfloat16", round="rz")
After:   y[0] = T.cast(x[0] with its low 16 bits cleared, "bfloat16")
"""

from __future__ import annotations

import functools
from typing import Any

from tvm import tirx

from tilelang_pto import tir
from tilelang_pto.diagnostics import refusal
from tilelang_pto.ir import build, rounding
from tilelang_pto.ir.expr import Expr, Var
from tilelang_pto.isa import types
from tilelang_pto.tir.outline import Outline, Site, outside_simd
from tilelang_pto.transform.frontend import casts
from tilelang_pto.transform.frontend.storage import dtype_of
from tilelang_pto.transform.kernel.scalar_code import as_tir


def _is_default(cast: Any) -> bool:
    """Whether the attributes ask for what a plain cast does."""
    source, target = str(cast.value.dtype), str(cast.dtype)
    plain: dict[str, tuple[str, ...]] = {"round": ("", "rn") if "float" in target else ("", "rz")}
    keeps_range = "float8" not in target and "float4" not in target and ("float" in target or "float" not in source)
    plain["sat"] = ("0", "False") if keeps_range else ()
    return all(tir.text(value) in plain.get(str(key), ()) for key, value in cast.annotations.items())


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
            return as_tir(result, operands)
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
