"""Reads the attributes of TIR casts and calls, and refuses those that have no known meaning."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

from tvm import tirx

from tilelang_pto import tir
from tilelang_pto.diagnostics import Span, refusal
from tilelang_pto.ir import codes, rounding
from tilelang_pto.ir.expr import Expr
from tilelang_pto.transform.frontend.storage import code_format, dtype_of

_ROUNDINGS = {name: name for name in ("", "rn", "rz", "rp", "rm", "rs")}
# TileLang takes PTO's own names too. Its `T.simd.vcvt` describes "H" as half away from zero, and PTOAS as half-up.
_ROUNDINGS |= {"R": "rn", "Z": "rz", "C": "rp", "F": "rm", "A": "ra", "H": "ra"}


def check_attributes(node: Any, what: str, span: Span, known: Collection[str] = ()) -> None:
    for key in sorted(map(str, (node.annotations or {}).keys())):
        if key not in known:
            raise refusal(
                "unknown-call",
                span,
                f"{what} has the unknown attribute {key!r}",
                cause="ignoring it could change the result",
                fix="remove the attribute",
            )


def _is_defined(node: Any, name: str, span: Span) -> bool:
    if form := code_format(node):
        return name in codes.ROUNDINGS[form]
    return rounding.is_defined(dtype_of(node.value, span), dtype_of(node, span), name)


def cast_mode(node: Any, span: Span, operand: Callable[[Any], Expr]) -> rounding.Mode:
    """What the attributes of a cast ask for. `operand` imports the random bits."""
    check_attributes(node, "T.cast", span, ("round", "sat", "rbits"))
    notes = node.annotations or {}
    name, saturate, bits = tir.text(notes.get("round", "")), notes.get("sat"), notes.get("rbits")
    saturate = getattr(saturate, "value", saturate)
    bits = tirx.const(bits & 0xFFFF, "int32") if isinstance(bits, int) else bits
    if name not in _ROUNDINGS:
        cause, fix = f"there is no rounding named {name!r}", 'use round="rn", "rz", "rp", "rm" or "rs"'
    elif not isinstance(saturate, int | None) or saturate not in (None, 0, 1):
        cause, fix = f"sat is {saturate}", "use sat=True or sat=False"
    elif (name == "rs") != (bits is not None) or (bits is not None and "int" not in str(getattr(bits, "dtype", ""))):
        cause, fix = 'rbits is an integer, and goes with round="rs"', "pass both, with 16 or more random bits"
    elif name and not _is_defined(node, _ROUNDINGS[name], span):
        cause = f"round={name!r} is not defined from {node.value.dtype} to {node.dtype}"
        fix = 'use round="rn", "rz", "rp" or "rm"; for a stochastic integer, take T.floor(x + u) with u in [0, 1)'
    else:
        flag = None if saturate is None else bool(saturate)
        return rounding.Mode(_ROUNDINGS[name], flag, None if bits is None else operand(bits))
    raise refusal("unknown-call", span, "this T.cast cannot be compiled as it is written", cause=cause, fix=fix)
