"""Keeps scalar integers wrapping in AscendC. In C++ a signed overflow is undefined, and a narrow type does not wrap.

Before:  x[64 * i] = (k * 1103515245 + 12345) >> 16         with i from 0 to 8
After:   x[64 * i] = int32_t(uint32_t(k) * 1103515245 + 12345) >> 16

The casts are calls in TIR, because TileLang's last simplification takes a cast from unsigned for positive.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from typing import Any

from tilelang_pto import tir
from tilelang_pto.arith.terms import Term, Var
from tilelang_pto.tir import tirx
from tilelang_pto.tir.loops import counter
from tilelang_pto.tir.terms import TirTerms, is_integer

_RING = (tirx.Add, tirx.Sub, tirx.Mul)
_KEYS = [f"tirx.{kind.__name__}" for kind in (*_RING, *tir.DIVISIONS, tirx.Call)]


class _Values(TirTerms):
    """What the integers of a kernel can be."""

    def __init__(self, kernel: Any, sizes: Collection[str]) -> None:
        super().__init__()
        self._sizes = {param for param in kernel.params if param.name in sizes}
        self._unbounded: set[Any] = set()
        self._loops: dict[Any, list[tuple[Any, Any]]] = defaultdict(list)
        for stmt in tir.nodes(kernel, (tirx.For, tirx.AttrStmt, tirx.Bind)):
            if isinstance(stmt, tirx.Bind):
                self.definitions[stmt.var] = stmt.value
            elif found := counter(stmt):
                self._loops[found[0]].append(found[1:])

    def data(self, expr: Any, least: int, most: int) -> Term:
        self._unbounded.add(expr)
        if loops := [(self.term(start), self.term(extent)) for start, extent in self._loops.get(expr, ())]:
            least = min(start.lo for start, _ in loops)
            most = min(most, max(least, *((start + extent).hi - 1 for start, extent in loops)))
        return Var(0 if expr in self._sizes else least, most, runtime=True).term

    def may_wrap(self, node: Any) -> bool:
        """Whether `node` is arithmetic that C++ would not wrap for us, and that may need it."""
        shifts = tir.call_name(node) == "tirx.shift_left"
        if not (shifts or type(node) in _RING) or not is_integer(node) or node.dtype in ("uint32", "uint64"):
            return False
        return bool(self.term(node).lo < 0 and shifts) or node in self._unbounded

    def may_be(self, node: Any, number: int) -> bool:
        return bool(self.term(node).lo <= number <= self.term(node).hi)


def _as(dtype: Any, value: Any) -> Any:
    return tirx.call_pure_extern(dtype, f"{dtype}_t", value)


def _is_not_zero(value: Any) -> Any:
    """A test that TileLang does not drop where the author has made it too. Its printer moves code out of selects."""
    return tirx.call_pure_extern("bool", "bool", value)


def _divided(kind: Any, a: Any, b: Any) -> Any:
    """In C's own operators. TileLang would name their results, and fails on a name that it has copied."""
    if kind in (tirx.Div, tirx.Mod):
        return kind(a, b)
    rest = tirx.Mod(a, b)
    whole, step = (tirx.Div(a, b), tirx.const(-1, a.dtype)) if kind is tirx.FloorDiv else (rest, b)
    return whole + tirx.Select(tirx.And(rest != 0, (rest ^ b) < 0), step, tirx.const(0, a.dtype))


def size_names(mod: Any) -> set[str]:
    """The names that stand only for an extent of a tensor, and so are not negative."""
    sizes, others = set[str](), set[str]()
    for func in mod.functions.values():
        shapes = {x for buffer in func.buffer_map.values() for x in buffer.shape if isinstance(x, tirx.Var)}
        strides = (x for buffer in func.buffer_map.values() for x in buffer.strides if isinstance(x, tirx.Var))
        sizes.update(var.name for var in shapes)
        others.update(var.name for var in (*func.params, *strides) if var not in shapes)
    return sizes - others


def with_defined_overflow(kernel: Any, sizes: Collection[str]) -> Any:
    """`kernel` with unsigned arithmetic wherever a result is not sure to fit its type. `sizes` are not negative."""
    values = _Values(kernel, sizes)

    def rewritten(expr: Any) -> Any:
        return tirx.stmt_functor.ir_transform(tirx.Evaluate(expr), enter, None, _KEYS).value

    def unsigned(node: Any) -> Any:
        dtype = f"uint{max(node.dtype.bits, 32)}"
        if isinstance(node, tirx.IntImm) and node.dtype.bits <= 32:
            return tirx.const(int(node) % 2**32, dtype)
        if not values.may_wrap(node):
            return _as(dtype, rewritten(node))
        if isinstance(node, tirx.Call):
            return tirx.Call(dtype, node.op, [unsigned(node.args[0]), _as(dtype, rewritten(node.args[1]))])
        return type(node)(unsigned(node.a), unsigned(node.b))

    def division(node: Any) -> Any:
        """It may run although a select drops it, so it must not be by 0. And the least integer over -1 overflows."""
        if not is_integer(node):
            return None
        overflows = values.may_be(node.a, -(1 << node.dtype.bits - 1)) and values.may_be(node.b, -1)
        if not overflows and not values.may_be(node.b, 0):
            return None
        a, b, zero, one = rewritten(node.a), rewritten(node.b), *(tirx.const(n, node.dtype) for n in (0, 1))
        if values.term(node.b).lo >= 0:
            return type(node)(a, tirx.Max(_as(node.dtype, b), one))
        usable = _is_not_zero(b)
        if overflows:
            usable = tirx.And(usable, _is_not_zero(~b))
            a = tirx.Select(b == -1, rewritten(tirx.Sub(zero, node.a)), a)
        return _divided(type(node), a, tirx.Select(usable, b, one))

    def enter(node: Any) -> Any:
        if type(node) in tir.DIVISIONS:
            return division(node)
        if tir.call_name(node) == "tirx.reinterpret" == tir.call_name(node.args[0]) and is_integer(node):
            hidden = node.args[0].args[0]  # The call hides it as well, and needs no temporaries.
            if hidden.dtype == node.dtype:
                return rewritten(hidden) if values.may_wrap(hidden) else _as(node.dtype, rewritten(hidden))
        return _as(node.dtype, unsigned(node)) if values.may_wrap(node) else None

    return kernel.with_body(tirx.stmt_functor.ir_transform(kernel.body, enter, None, _KEYS), kernel.span)
