"""Values that print as Python numbers: constants, and the counters of loops that are expanded while tracing.

Python would compute with them by its own rules, and most PTODSL calls refuse them, so they get their types first.

Before:  for j in static_range(4): held[j] = (j - 2) % 3 + sqrt(2.0)
After:   for j in static_range(4): held[j] = cast(j - 2, si32) % 3 + sqrt(const(2.0, f32))
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from tilelang_pto import tir
from tilelang_pto.tir import tirx
from tilelang_pto.tir.loops import is_expanded
from tilelang_pto.tir.outline import Outline
from tilelang_pto.tir.printed_calls import run_time_value

_SUMS = (tirx.Add, tirx.Sub, tirx.Mul)
_OTHER_ARITHMETIC = (*tir.DIVISIONS, tirx.Min, tirx.Max)
_TESTS = (tirx.EQ, tirx.NE, tirx.LT, tirx.LE, tirx.GT, tirx.GE, tirx.Not)
_BIT_OPERATORS = ("tirx.bitwise_and", "tirx.bitwise_or", "tirx.bitwise_xor", "tirx.shift_right")
#: The calls whose first operand needs a type.
_CALLS = tuple(f"tirx.{name}" for name in "exp log sqrt rsqrt fabs sigmoid reinterpret shift_left".split())


def is_plain_index(index: Any) -> bool:
    """Whether Python computes this as the device does, once its variables are Python numbers."""
    kinds = (tirx.Var, tirx.IntImm, *_SUMS)
    return all(isinstance(node, kinds) and str(node.dtype) in ("int32", "int64") for node in tir.nodes(index))


def _expanded_counters(outline: Outline, arrays: Iterable[Any]) -> set[Any]:
    """The variables of the loops that the printer may expand."""
    uses = (use for array in arrays for use in outline.accesses_to(array))
    indexing = {var for use in uses for var in tir.variables(use.node.indices[0])}
    loops = (site.stmt for site in outline.sites if isinstance(site.stmt, tirx.For))
    return {
        loop.loop_var
        for loop in loops
        if is_expanded(loop) or (loop.loop_var in indexing and tir.constant(loop.extent) is not None)
    }


class _Typer:
    def __init__(self, outline: Outline) -> None:
        allocations = outline.allocations("local", "local.fragment")
        self._arrays = {site.stmt.buffer.data: site.stmt.buffer for site in allocations if not site.in_region(tir.SIMT)}
        self._counters = _expanded_counters(outline, self._arrays.values())

    def _may_be_number(self, value: Any) -> bool:
        if type(value) in (tirx.And, tirx.Or):
            return any(map(self._may_be_number, (value.a, value.b)))
        if type(value) in (*_SUMS, *_OTHER_ARITHMETIC, *_TESTS) or tir.call_name(value) in _BIT_OPERATORS:
            return all(self._may_be_number(operand) for operand, _ in tir.operands(value))
        return type(value) in (tirx.IntImm, tirx.FloatImm) or (type(value) is tirx.Var and value in self._counters)

    def _tests(self, operands: Iterable[Any]) -> list[Any]:
        """The operands of a choice or a cast. The printer gives a type to all but the truth values."""
        return [run_time_value(x) if x.dtype == "bool" and self._may_be_number(x) else x for x in operands]

    def _in_call(self, call: Any) -> Any:
        args, name = list(call.args), tir.call_name(call)
        if name == "tirx.if_then_else":
            return tir.replace(call, args=self._tests(args))
        in_parentheses = name == "tirx.call_pure_extern" and not tir.text(args[0])
        if not (in_parentheses or name in _CALLS) or not self._may_be_number(args[in_parentheses]):
            return None
        args[in_parentheses] = run_time_value(args[in_parentheses])
        return tir.replace(call, args=args)

    def change(self, node: Any) -> Any:
        """A name, an element of a local array and a value in parentheses all end up with a type."""
        match node:
            case tirx.Call():
                return self._in_call(node)
            case tirx.Select():
                return tirx.Select(*self._tests([node.condition, node.true_value, node.false_value]))
            case tirx.Cast() if node.value.dtype == "bool":
                return tirx.Cast(node.dtype, *self._tests([node.value]))
            case tirx.Let() if self._may_be_number(node.value):
                return tirx.Let(node.var, run_time_value(node.value), node.body)
            case tirx.Bind() if self._may_be_number(node.value):
                return tir.replace(node, value=run_time_value(node.value))
            case tirx.BufferStore() if node.buffer.data in self._arrays and self._may_be_number(node.value):
                return tir.replace(node, value=run_time_value(node.value))
        may_differ = type(node) in _OTHER_ARITHMETIC or (type(node) in _SUMS and node.dtype not in ("int32", "int64"))
        return type(node)(run_time_value(node.a), node.b) if may_differ and self._may_be_number(node) else None


def with_typed_numbers(kernel: Any) -> Any:
    kinds = (tirx.Call, tirx.Select, tirx.Cast, tirx.Let, tirx.Bind, tirx.BufferStore, *_SUMS, *_OTHER_ARITHMETIC)
    return tir.rewrite(kernel, _Typer(Outline(kernel)).change, *kinds)
