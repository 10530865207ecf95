"""Small questions about TIR nodes."""

from __future__ import annotations

import linecache
import re
from collections.abc import Iterator
from typing import Any

from tilelang.ir import get_buffer_span, get_stmt_span, span_to_location
from tvm import tirx

from tilelang_pto.diagnostics import Span, refusal
from tilelang_pto.isa import types
from tilelang_pto.tir import EXPLICIT_UNROLL, in_tilelang, is_unsigned
from tilelang_pto.tir import UB_SCOPES as UB_SCOPES
from tilelang_pto.tir import children as children
from tilelang_pto.tir import nodes as nodes
from tilelang_pto.tir import rounds as rounds
from tilelang_pto.tir import sequence as sequence
from tilelang_pto.tir import steps as steps

KERNEL = "tilelang_root"
REGION = "SIMD_VF"
THREAD_REGION = "SIMT_VF"
VECTORIZED = "pto.vectorized"
"""Annotates a region whose code is ours."""
FRAGMENT_SCOPES = ("local.fragment", "local.reducer")
VARIABLE_SCOPES = ("local", "local.var")
_DTYPES = {name: dtype for dtype, name in types.TVM_NAMES.items()} | {"float8_e4m3": "f8e4m3", "uint1": "bool"}
_MACRO_CALL = re.compile(r"^[^#]*\b(reduce(_[a-z]+)?|cumsum|cummax|print)\s*\(")
_LOGIC = re.compile(r"^[^#]*\b(and|or)\b")
_BLOCK_HEAD = re.compile(r"\s*(for|while|with|if|elif|else)\b[^#]*:\s*(#.*)?$")
_ASSERT = re.compile(r"\s*assert\b")
_FUNCTION = re.compile(r"\s*def\s")
_DECLARATION = re.compile(r"\s*(\w+)\s*=[^=]*alloc_")
_MACRO_PARAMETERS = ("buffer", "out", "src_buffer", "dst_buffer")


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


def callee(call: Any) -> str:
    """What a call calls, in words for its author."""
    name = call_name(call).rpartition(".")[2]
    return f"the external function {text(call.args[0])}" if name.endswith("_extern") else f"T.{name}"


def is_jump(node: Any) -> bool:
    return call_name(node).endswith(("break_loop", "loop_break", "continue_loop"))


def text(value: Any) -> str:
    return str(getattr(value, "value", value))


def with_body(stmt: Any, stmts: list[Any]) -> Any:
    (old,), new = children(stmt), sequence(stmts)
    return tirx.stmt_functor.ir_transform(stmt, lambda node: new if node.same_as(old) else None, None)


def rebuilt_block(old: Any, body: Any, allocations: list[Any], annotations: dict[str, Any]) -> Any:
    parts = (old.iter_vars, old.reads, old.writes, old.name_hint, body, old.init, allocations, old.match_buffers)
    return tirx.SBlock(*parts, annotations, get_stmt_span(old))


def is_region(stmt: Any) -> bool:
    """Whether `stmt` is a vector function of either kind."""
    return isinstance(stmt, tirx.SBlock) and stmt.name_hint in (REGION, THREAD_REGION)


def is_expanded(loop: Any) -> bool:
    """Whether TileLang unrolls `loop` before it prints it."""
    return isinstance(loop, tirx.For) and bool(loop.annotations.get(EXPLICIT_UNROLL, False))


def accesses(found: list[Any]) -> Iterator[Any]:
    return (node for node in found if isinstance(node, (tirx.BufferLoad, tirx.BufferStore)))


def is_vector_type(dtype: Any) -> bool:
    """Whether only hand-written code has values of this type: vectors and pointers."""
    return bool(dtype.lanes > 1) or str(dtype) == "handle"


def is_vector_code(node: Any) -> bool:
    """Whether the author wrote this node with `T.vmi` or `T.simd`."""
    if isinstance(node, (tirx.BufferLoad, tirx.BufferStore)):
        return is_vector_type(node.buffer.dtype)
    return call_name(node).startswith(("tl.vmi.", "tl.simd."))


def is_float_operation(node: Any) -> bool:
    """Whether this node computes on scalar floats. A vector function's scalar unit can only move and convert them."""
    if isinstance(node, (tirx.expr.BinaryOpExpr, tirx.expr.CmpExpr)):
        return _is_scalar_float(node.a) and bool(nodes(node, (tirx.Var, tirx.BufferLoad)))  # Constants are folded.
    if not isinstance(node, tirx.Call) or is_vector_code(node) or is_vector_type(node.dtype):
        return False
    return call_name(node) not in ("tirx.reinterpret", "tirx.if_then_else") and any(map(_is_scalar_float, node.args))


def _is_scalar_float(value: Any) -> bool:
    return isinstance(value, tirx.PrimExpr) and "float" in str(value.dtype) and value.dtype.lanes == 1


def needs_vectorizer(node: Any) -> bool:
    """Whether this node is scalar code that cannot stand in a vector function as it is."""
    if isinstance(node, tirx.For):
        return bool(node.kind in (tirx.ForKind.PARALLEL, tirx.ForKind.VECTORIZED))
    if isinstance(node, (tirx.BufferLoad, tirx.BufferStore)):
        return node.buffer.scope() in FRAGMENT_SCOPES
    return call_name(node).startswith("tl.tileop.") or is_float_operation(node)


def bounded_count(count: Any) -> Any:
    """A number of rounds, cut to what an int32 can count."""
    if count.dtype.bits < 32 or str(count.dtype) == "int32":
        return count
    count = tirx.min(count, tirx.const(2**31 - 1, count.dtype))
    return count if is_unsigned(count) else tirx.max(count, tirx.const(0, count.dtype))


def span_of(node: Any, fallback: Span) -> Span:
    """The line of a statement or buffer, unless it has none in the user's files."""
    place = span_to_location(get_buffer_span(node) if isinstance(node, tirx.Buffer) else get_stmt_span(node))
    return Span(*place) if place and not in_tilelang(place[0]) else fallback


def name_of(buffer: Any) -> str:
    """The author's name for a buffer, which a macro of TileLang's may have replaced with that of its parameter."""
    declared = _DECLARATION.match(span_of(buffer, Span()).text) if buffer.name in _MACRO_PARAMETERS else None
    return declared[1] if declared else str(buffer.name)


def _next_line(after: Span, wanted: re.Pattern[str]) -> Span | None:
    """The first later line of the same function that matches."""
    for number, line in enumerate(linecache.getlines(after.path)[after.line :], after.line + 1):
        if _FUNCTION.match(line):
            break
        if wanted.search(line):
            return Span(after.path, number)
    return None


def macro_call(stmt: Any, after: Span) -> Span | None:
    """The line that calls one of TileLang's macros, whose statements carry no line of the user's.

    It follows the statement before it or, at the start of a macro of the user's, the declaration of an operand.
    """
    anchors = [after, *(span_of(use.buffer, Span()) for use in accesses(nodes(stmt)))]
    return next(filter(None, (_next_line(anchor, _MACRO_CALL) for anchor in anchors)), None)


def assertion(block: Span) -> Span:
    """The line of an `assert`, to which TileLang gives that of the block around it."""
    return block if _ASSERT.match(block.text) else _next_line(block, _ASSERT) or block


def own_line(stmt: Any, span: Span, after: Span) -> Span:
    """The line of an assignment. TileLang gives one with `and` or `or` in it the line of the block around it."""
    if not _BLOCK_HEAD.match(span.text) or not any(isinstance(node, (tirx.And, tirx.Or)) for node in nodes(stmt)):
        return span
    return _next_line(max(span, after) if span.path == after.path else span, _LOGIC) or span
