"""NumPy values of expressions, for constant folding and for looking at address patterns."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tilelang_pto.ir.expr import Expr, postorder
from tilelang_pto.isa import types


def _truncdiv(a: Any, b: Any) -> Any:
    return np.floor_divide(a - np.fmod(a, b), b)


def _extremum(pick: Any, negative_zero_wins: bool) -> Callable[[Any, Any], Any]:
    def apply(a: Any, b: Any) -> Any:
        return np.where(a == b, np.where(np.signbit(np.float64(a)) == negative_zero_wins, a, b), pick(a, b))

    return apply


_MEANING: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "floordiv": np.floor_divide,
    "floormod": np.mod,
    "truncdiv": _truncdiv,
    "truncmod": np.fmod,
    "min": _extremum(np.minimum, True),
    "max": _extremum(np.maximum, False),
    "neg": np.negative,
    "abs": np.abs,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
    "shl": np.left_shift,
    "shr": np.right_shift,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "select": np.where,
}
FOLDABLE = frozenset(_MEANING) | {"cast", "bitcast"}
EXACT = ("min", "max", "abs")
"""Operations that round nothing, and so do not saturate in an 8-bit float."""
NO_SATURATION = "nosat"
"""The attribute of a cast to an 8-bit float that keeps NaN and overflows as IEEE does."""


def apply(op: str, operands: list[Any], dtype: str, attr: Any = None) -> Any:
    """One operation of `FOLDABLE` on NumPy operands."""
    target = types.lane_dtype(dtype).type
    with np.errstate(all="ignore"):
        if op == "bitcast":
            return operands[0].view(target)
        if op == "select" or not (op == "cast" or types.is_float8(dtype)):
            return np.asarray(_MEANING[op](*operands)).astype(target)
        value = operands[0] if op == "cast" else np.asarray(_MEANING[op](*(x.astype(np.float32) for x in operands)))
        if types.is_float8(dtype) and attr != NO_SATURATION and op not in EXACT:
            value = np.clip(np.nan_to_num(value.astype(np.float32)), -types.largest(dtype), types.largest(dtype))
        if types.is_float(dtype):
            return value.astype(np.float32).astype(target)
        if types.is_integer(dtype) and value.dtype.kind not in "biu":
            limits = types.value_range("ui32" if dtype == "ui32" else "si32")
            value = np.clip(np.nan_to_num(value.astype(np.float64)), *limits).astype(np.int64)
        return value.astype(target)


def spread(values: Any, lanes: int) -> Any:
    """`values` over `lanes` lanes: each one repeated over its group."""
    return np.repeat(values, lanes // np.size(values))


def evaluate(root: Expr, known: Mapping[Any, Any] | None = None) -> Any | None:
    """The value of `root`, or None if it needs a variable that is not `known` or an operation with no fixed result."""
    values: dict[Expr, Any] = {}
    for node in postorder([root]):
        operands = [values[arg] for arg in node.args]
        if node.lanes > 1:
            operands = [spread(operand, node.lanes) for operand in operands]
        if node.is_const:
            values[node] = np.array(node.attr).astype(types.lane_dtype(node.dtype))
        elif node.op == "lane":
            values[node] = np.arange(node.lanes, dtype=np.int32)
        elif node.op == "first":
            values[node] = np.arange(node.lanes) < operands[0]
        elif node.op in FOLDABLE:
            values[node] = apply(node.op, operands, node.dtype, node.attr)
        elif known is not None and node in known:
            values[node] = known[node]
        else:
            return None
    return values[root]
