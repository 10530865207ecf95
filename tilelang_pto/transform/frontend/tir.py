"""Small questions about TIR nodes."""

from __future__ import annotations

import linecache
import os
import re
from collections.abc import Iterator
from typing import Any

import tilelang
from tilelang.ir import get_buffer_span, get_stmt_span, span_to_location
from tvm import tirx

from tilelang_pto.diagnostics import Span, refusal
from tilelang_pto.ir import types

REGION = "SIMD_VF"
UB_SCOPES = ("shared", "shared.dyn")
FRAGMENT_SCOPES = ("local.fragment", "local.reducer")
_DTYPES = {name: dtype for dtype, name in types.TVM_NAMES.items()} | {"float8_e4m3": "f8e4m3", "uint1": "bool"}
_LIBRARY = os.path.dirname(tilelang.__file__) + os.sep
_MACRO_CALL = re.compile(r"^[^#]*(reduce\w*|cumsum|cummax)\s*\(")


def dtype_of(node: Any, span: Span) -> str:
    name = str(node.dtype)
    if name not in _DTYPES:
        raise refusal(
            "unknown-dtype",
            span,
            f"{name} is not supported in T.SimdVF",
            cause="vector lanes hold float32, float16, bfloat16, float8, bool, or integers of 8 to 32 bits",
            fix="use one of those types",
        )
    return _DTYPES[name]


def call_name(node: Any) -> str:
    """The operator of a call, or of a statement that is one; otherwise empty."""
    if isinstance(node, tirx.Evaluate):
        node = node.value
    return str(getattr(node.op, "name", "")) if isinstance(node, tirx.Call) else ""


def text(value: Any) -> str:
    return str(getattr(value, "value", value))


def nodes(root: Any) -> list[Any]:
    found: list[Any] = []
    tirx.stmt_functor.post_order_visit(root, found.append)
    return found


def accesses(found: list[Any]) -> Iterator[Any]:
    return (node for node in found if isinstance(node, (tirx.BufferLoad, tirx.BufferStore)))


def is_vector_code(node: Any) -> bool:
    """Whether the author wrote this node with `T.vmi` or `T.simd`."""
    if isinstance(node, (tirx.BufferLoad, tirx.BufferStore)):
        return bool(node.buffer.dtype.lanes > 1)
    return call_name(node).startswith(("tl.vmi.", "tl.simd."))


def needs_vectorizer(node: Any) -> bool:
    """Whether this node is scalar code that TileLang cannot print inside a vector function."""
    if isinstance(node, tirx.For):
        return bool(node.kind in (tirx.ForKind.PARALLEL, tirx.ForKind.VECTORIZED))
    if isinstance(node, (tirx.BufferLoad, tirx.BufferStore)):
        return node.buffer.scope() in FRAGMENT_SCOPES
    return call_name(node).startswith("tl.tileop.")


def is_float_arithmetic(node: Any) -> bool:
    if not isinstance(node, (tirx.expr.BinaryOpExpr, tirx.expr.CmpExpr, tirx.Cast, tirx.Call)) or is_vector_code(node):
        return False
    operand = node.value if isinstance(node, tirx.Cast) else getattr(node, "a", node)
    return "float" in str(node.dtype) + str(operand.dtype) and not isinstance(operand, (tirx.FloatImm, tirx.IntImm))


def span_of(node: Any, fallback: Span) -> Span:
    """The line of a statement or buffer, unless it has none in the user's files."""
    place = span_to_location(get_buffer_span(node) if isinstance(node, tirx.Buffer) else get_stmt_span(node))
    return Span(*place) if place and not place[0].startswith(_LIBRARY) else fallback


def next_macro_call(after: Span) -> Span:
    """The first later line that calls one of TileLang's macros, whose statements carry no line of the user's."""
    for number, text in enumerate(linecache.getlines(after.path)[after.line :], after.line + 1):
        if _MACRO_CALL.search(text):
            return Span(after.path, number)
    return after
