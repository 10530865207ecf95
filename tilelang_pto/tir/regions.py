"""What kind of code a `T.SimdVF` region holds: scalar, hand-written, or ours."""

from __future__ import annotations

from typing import Any

from tilelang.ir import get_stmt_span

from tilelang_pto.tir import FRAGMENT_SCOPES, SIMD, call_name, is_block, nodes, tirx

VECTORIZED = "pto.vectorized"
"""Annotates a region whose code is ours."""
FILLS_VERSIONS = "pto.fills_versions"
"""Annotates a fill, or its region, that TileLang's scheduler must still see as one."""
READABLE = "pto.readable"
"""The attribute of a lowered kernel that has vector code of ours, and so is printed for a person to read."""
_SCOPE = "tl.simdvf_scope"


def is_vectorized(stmt: Any) -> bool:
    return is_block(stmt, SIMD) and VECTORIZED in stmt.annotations


def is_vector_function(stmt: Any) -> bool:
    """Whether `stmt` is the scope inside a region's block, which TileLang also makes without a block."""
    return isinstance(stmt, tirx.AttrStmt) and stmt.attr_key == _SCOPE


def vector_function(body: Any) -> Any:
    return tirx.AttrStmt("simdvf", _SCOPE, 1, body)


def in_region(stmt: Any) -> Any:
    annotations = {"tl.simdvf_lanes": tirx.IntImm("int64", 64)}
    return tirx.SBlock([], [], [], SIMD, vector_function(stmt), annotations=annotations, span=get_stmt_span(stmt))


def is_vector_type(dtype: Any) -> bool:
    """Whether only hand-written code has values of this type: vectors and pointers."""
    return bool(dtype.lanes > 1) or str(dtype) == "handle"


def uses_vmi(*roots: Any) -> bool:
    return any(call_name(call).startswith("tl.vmi.") for root in roots for call in nodes(root, tirx.Call))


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


def is_ours(block: Any) -> bool:
    """Whether a region has scalar code to vectorize. Any other is left to TileLang."""
    if FILLS_VERSIONS in block.annotations:
        return False
    found = nodes(block.body)
    if any(map(needs_vectorizer, found)):
        return True
    return not any(map(is_vector_code, found)) and any(isinstance(node, tirx.BufferStore) for node in found)
