"""Values that print as Python numbers: constants, and the counters of loops that are expanded while tracing.

Such a value gets its type where PTODSL would refuse it, or where Python's arithmetic would give another result.
Elsewhere it stays a number, so that a branch on a counter is decided while tracing and its dead arm is never seen.

Before:  for j in static_range(4): held[j] = (j - 2) % 3 + sqrt(2.0)
After:   for j in static_range(4): held[j] = cast(j - 2, si32) % 3 + sqrt(const(2.0, f32))
"""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

from tilelang import tvm

from tilelang_pto import tir
from tilelang_pto.isa import types
from tilelang_pto.tir import tirx
from tilelang_pto.tir.loops import is_expanded
from tilelang_pto.tir.outline import Outline
from tilelang_pto.tir.printed_calls import run_time_value
from tilelang_pto.transform.kernel.printable.maths import PRINTED_MATHS

_SUMS = (tirx.Add, tirx.Sub, tirx.Mul)
_ARITHMETIC = (*_SUMS, *tir.DIVISIONS, tirx.Min, tirx.Max)
_LOGIC = ("bitwise_and", "bitwise_or", "bitwise_xor")
#: The calls whose operand needs a type. The printer knows the C names too, and the empty one is a pair of parentheses.
_CALLS = (*PRINTED_MATHS, "sigmoid", "reinterpret")
_EXTERNAL = ("", *(spelling.format(name) for name in PRINTED_MATHS for spelling in ("{}", "{}f", "h{}")))
_DTYPES = {name for name, dtype in types.FROM_TVM.items() if not types.is_float8(dtype)}


def is_plain_index(index: Any) -> bool:
    """Whether this stays a Python number once its variables are."""
    kinds = (tirx.Var, tirx.IntImm, *_SUMS)
    return all(isinstance(node, kinds) and str(node.dtype) in ("int32", "int64") for node in tir.nodes(index))


def _expanded_loops(outline: Outline, arrays: Iterable[Any]) -> list[Any]:
    """The loops that the printer may expand."""
    uses = (use for array in arrays for use in outline.accesses_to(array))
    indexing = {var for use in uses for var in tir.variables(use.node.indices[0])}
    loops = (site.stmt for site in outline.sites if isinstance(site.stmt, tirx.For))
    fixed = (loop for loop in loops if tir.constant(loop.extent) is not None)
    return [loop for loop in fixed if is_expanded(loop) or loop.loop_var in indexing]


class _Typer:
    def __init__(self, outline: Outline) -> None:
        allocations = outline.allocations("local", "local.fragment")
        self._arrays = {site.stmt.buffer.data: site.stmt.buffer for site in allocations if not site.in_region(tir.SIMT)}
        self._numbers: set[Any] = set()
        """The variables that may hold a Python number."""
        self._facts = tvm.arith.Analyzer()
        self._may_be_number = functools.cache(self._classify)  # Operands come first, so a long sum does not recurse.
        for loop in _expanded_loops(outline, self._arrays.values()):
            self._numbers.add(loop.loop_var)
            self._facts.bind(loop.loop_var, tvm.ir.Range.from_min_extent(loop.min, loop.extent), True)

    def _classify(self, value: Any) -> bool:
        kind, name = type(value), tir.call_name(value)
        if str(value.dtype) not in _DTYPES:
            return False
        if kind in (tirx.And, tirx.Or):
            return any(map(self._may_be_number, (value.a, value.b)))
        if kind is tirx.Cast:
            return value.dtype in ("bool", value.value.dtype) and self._may_be_number(value.value)
        if kind in (*_ARITHMETIC, *tir.COMPARISONS, tirx.Not) or (
            name.startswith("tirx.") and not name.endswith("_extern")
        ):
            return all(self._may_be_number(operand) for operand, _ in tir.operands(value))
        is_constant = kind in (tirx.IntImm, tirx.FloatImm) or name == "tl.infinity"
        return is_constant or (kind is tirx.Var and value in self._numbers)

    def _is_within(self, value: Any, low: float, high: float) -> bool:
        bounds = self._facts.const_int_bound(value)
        return bool(low <= bounds.min_value and bounds.max_value <= high)

    def _is_left_to_python(self, node: Any) -> bool:
        """Whether arithmetic on numbers prints as a Python operator, which gives the device's result."""
        dtype = types.FROM_TVM[str(node.dtype)]
        if not types.is_integer(dtype):
            return type(node) in _SUMS  # TileLang folds these, as in `-T.infinity`.
        if type(node) in (tirx.Div, tirx.Min, tirx.Max):
            return False
        low, high = types.value_range(dtype)
        if type(node) not in tir.DIVISIONS:  # Sums of int32 that have to wrap are unsigned by now.
            return (type(node) in _SUMS and dtype in ("si32", "si64")) or self._is_within(node, low, high)
        is_shift = (tir.constant(node.b) or 0).bit_count() == 1
        is_operator = is_shift or type(node) is not tirx.FloorDiv
        return is_operator and self._is_within(node.a, 0, high) and self._is_within(node.b, 1, high)

    def _typed(self, value: Any) -> Any:
        return run_time_value(value) if self._may_be_number(value) else value

    def _tests(self, operands: Iterable[Any]) -> list[Any]:
        """These operands with typed truth values. The printer or PTODSL gives the other numbers their type."""
        return [self._typed(operand) if operand.dtype == "bool" else operand for operand in operands]

    def _in_call(self, call: Any) -> Any:
        args, name = list(call.args), tir.call_name(call).removeprefix("tirx.")
        if name == "if_then_else" or (name in _LOGIC and not self._may_be_number(call)):
            return tir.replace(call, args=self._tests(args))
        if name in _CALLS or (name == "shift_left" and self._may_be_number(call) and not self._is_left_to_python(call)):
            return tir.replace(call, args=[self._typed(args[0]), *args[1:]])
        if name.endswith("_extern") and tir.text(args[0]) in _EXTERNAL:
            return tir.replace(call, args=[args[0], *map(self._typed, args[1:])])
        return None

    def change(self, node: Any) -> Any:
        match node:
            case tirx.Call():
                return self._in_call(node)
            case tirx.Select():
                return tirx.Select(*self._tests([node.condition, node.true_value, node.false_value]))
            case tirx.Cast():
                return tirx.Cast(node.dtype, self._typed(node.value)) if node.value.dtype == "bool" else None
            case tirx.Let():
                return tirx.Let(node.var, self._typed(node.value), node.body)
            case tirx.BufferStore():
                return tir.replace(node, value=self._typed(node.value)) if node.buffer.data in self._arrays else None
            case tirx.Bind():
                if self._may_be_number(node.value):
                    self._numbers.add(node.var)
                    self._facts.bind(node.var, node.value, True)
                return None
        if type(node) in tir.COMPARISONS:
            is_mixed = node.a.dtype == "bool" and not self._may_be_number(node)
            return type(node)(*self._tests([node.a, node.b])) if is_mixed else None
        needs_type = self._may_be_number(node) and not self._is_left_to_python(node)
        return type(node)(run_time_value(node.a), node.b) if needs_type else None


def with_typed_numbers(kernel: Any) -> Any:
    kinds = (tirx.Call, tirx.Select, tirx.Cast, tirx.Let, tirx.Bind, tirx.BufferStore, *_ARITHMETIC, *tir.COMPARISONS)
    return tir.rewrite(kernel, _Typer(Outline(kernel)).change, *kinds)
