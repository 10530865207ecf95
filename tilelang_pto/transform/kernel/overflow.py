"""Keeps int32 arithmetic wrapping in the kernel's scalar code and in `T.SimtVF`.

TileLang takes `(k * 1103515245 + 12345) % 1000` for the remainder of a positive number. A sum or product that
overflows is hidden from it where its sign or size matters. Any other is left in sight, for addresses and loop counts.
"""

from __future__ import annotations

import math
from typing import Any

from tilelang import tvm
from tvm import tirx

from tilelang_pto import tir
from tilelang_pto.tir import opaque
from tilelang_pto.tir.loops import counter
from tilelang_pto.tir.outline import Outline, outside_simd

_LIMIT = 2**31
_USUAL = 2**11
"""What stands for the size of a value that nothing bounds: only a factor too large for a stride makes it overflow."""
_ORDERED = (tirx.FloorDiv, tirx.FloorMod, tirx.Div, tirx.Mod, tirx.Min, tirx.Max, tirx.expr.CmpExpr)


class _Ranges:
    def __init__(self) -> None:
        self._analyzer = tvm.arith.Analyzer()
        self._known: dict[Any, tuple[int, int]] = {}

    def note(self, stmt: Any) -> None:
        if found := counter(stmt):
            start, extent = map(self._of, found[1:])
            self._known[found[0]] = start[0], start[1] + extent[1] - 1
        elif isinstance(stmt, tirx.Bind) and str(stmt.var.dtype) == "int32":
            self._known[stmt.var] = self._of(stmt.value)

    def _of(self, value: Any) -> tuple[int, int]:
        """The interval of `value` if nothing wrapped. One that has overflowed stays outside int32."""
        if isinstance(value, tirx.IntImm):
            return int(value), int(value)
        if isinstance(value, tirx.Var) and value in self._known:
            return self._known[value]
        if isinstance(value, (tirx.Add, tirx.Sub, tirx.Mul)):
            a, b = self._of(value.a), self._of(value.b)
            combine = {tirx.Add: int.__add__, tirx.Sub: int.__sub__, tirx.Mul: int.__mul__}[type(value)]
            ends = [combine(x, y) for x in a for y in b]
        elif tir.call_name(value) == "tirx.shift_left":
            counts = self._of(value.args[1])
            ends = [x << min(max(count, 0), 31) for x in self._of(value.args[0]) for count in counts]
        elif isinstance(value, tirx.Select) or tir.call_name(value) == "tirx.if_then_else":
            arms = (value.true_value, value.false_value) if isinstance(value, tirx.Select) else list(value.args)[1:]
            ends = [end for arm in arms for end in self._of(arm)]
        elif tir.call_name(value) == "tirx.reinterpret" == tir.call_name(value.args[0]):  # It is hidden already.
            return -_LIMIT, _LIMIT - 1
        else:
            bound = self._analyzer.const_int_bound(value)
            if bound.max_value - bound.min_value < _LIMIT // _USUAL:
                return bound.min_value, bound.max_value
            return max(bound.min_value, -_USUAL), min(bound.max_value, _USUAL)
        return max(min(ends), -2 * _LIMIT), min(max(ends), 2 * _LIMIT)

    def hidden(self, value: Any) -> Any:
        if str(value.dtype) != "int32":
            return value
        low, high = self._of(value)
        return opaque(value) if low < -_LIMIT or high >= _LIMIT else value


def _multiplies_out_too_far(value: Any, factor: Any) -> bool:
    """Whether a constant in `value`, times `factor`, leaves int32. TileLang fails on such a literal."""
    if not isinstance(value, (tirx.Add, tirx.Sub, tirx.Mul)) or str(value.dtype) != "int32":
        return False
    return any(abs((tir.constant(part) or 0) * (tir.constant(factor) or 0)) >= _LIMIT for part in (value.a, value.b))


def with_wrapping_scalars(body: Any) -> Any:
    """`T.SimdVF` regions see to their own integers. A tensor beyond int32 needs the indices that TileLang widens."""
    buffers = {use.buffer for use in tir.accesses(Outline(body).nodes(outside_simd))}
    if any(math.prod(getattr(extent, "value", 1) for extent in buffer.shape) >= _LIMIT for buffer in buffers):
        return body
    ranges = _Ranges()

    def enter(node: Any) -> Any:
        if tir.is_block(node, tir.SIMD):
            return node
        ranges.note(node)
        return None

    def leave(node: Any) -> Any:
        if isinstance(node, (*_ORDERED, tirx.Mul)):
            a, b = ranges.hidden(node.a), ranges.hidden(node.b)
            if isinstance(node, tirx.Mul):
                a, b = (opaque(x) if _multiplies_out_too_far(x, y) else x for x, y in ((a, b), (b, a)))
            return None if a.same_as(node.a) and b.same_as(node.b) else type(node)(a, b)
        if isinstance(node, tirx.Cast) and not node.annotations:
            value = ranges.hidden(node.value)
            return None if value.same_as(node.value) else tirx.Cast(node.dtype, value)
        if isinstance(node, tirx.Call) and tir.call_name(node).startswith(("tirx.shift_right", "tirx.bitwise_")):
            args = list(map(ranges.hidden, node.args))
            same = all(new.same_as(old) for new, old in zip(args, node.args, strict=True))
            return None if same else tirx.Call(node.dtype, node.op, args)
        return None

    return tirx.stmt_functor.ir_transform(body, enter, leave)
