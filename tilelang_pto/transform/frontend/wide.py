"""64-bit integers, which the vector unit lacks: what can be done exactly with 32-bit words."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, cast

from tvm import tirx

from tilelang_pto import tir
from tilelang_pto.ir import build, rounding
from tilelang_pto.ir.bounds import exact_interval
from tilelang_pto.ir.expr import Expr
from tilelang_pto.isa import types

_RING = ("add", "sub", "mul", "and", "or", "xor", "not")
_LOWEST, _HIGHEST = types.value_range("si32")

Parameter = Callable[[Any], Expr]
"""Hands a 32-bit or boolean TIR expression to the scalar unit, which has 64-bit arithmetic."""


class Wide(NamedTuple):
    """A 64-bit integer, known by its low word and its bounds."""

    low: Expr
    lo: int
    hi: int
    dtype: str = "si64"

    def fits(self, dtype: str) -> bool:
        least, most = types.value_range(dtype)
        return bool(least <= self.lo and self.hi <= most)

    def as_type(self, dtype: str) -> Wide:
        """The same bits as `si64` or `ui64`."""
        lo, hi = (self.lo, self.hi) if self.fits(dtype) else types.value_range(dtype)
        return Wide(self.low, lo, hi, dtype)


def widen(value: Expr | Wide) -> Wide:
    return value if isinstance(value, Wide) else Wide(build.cast(value, "si32"), int(value.lo), int(value.hi))


def words(*operands: Wide) -> list[Expr] | None:
    """The operands in one 32-bit type that holds them all, if there is one."""
    for dtype in ("si32", "ui32"):
        if all(operand.fits(dtype) for operand in operands):
            return [build.cast(operand.low, dtype) for operand in operands]
    return None


def operation(name: str, operands: list[Wide]) -> Expr | Wide | None:
    """`name` on the low words, unless the high words could matter."""
    first, last = operands[0], operands[-1]
    if name in ("shl", "shr") and (last.lo < 0 or last.hi > 31):
        if name == "shl" or not (first.fits("si32") and last.fits("si32")):
            return None
        return widen(build.shr(first.low, build.minimum(last.low, 31))).as_type(first.dtype)
    if name in (*_RING, "shl"):
        bounds = exact_interval(name, cast(Any, tuple(operands))) or (-(2**64), 2**64)
        return Wide(build.op(name, *(operand.low for operand in operands)), *bounds).as_type(first.dtype)
    exact = None if name in ("popcount", "clz") else words(*operands)
    if exact is None:
        return None
    result = build.op(name, *exact)
    if name in build.COMPARISONS:
        return result
    bounds = exact_interval(name, cast(Any, tuple(operands))) or (result.lo, result.hi)
    return Wide(build.cast(result, "si32"), *bounds, first.dtype)


def terms(node: Any, definitions: dict[Any, Any], sign: int = 1) -> Iterator[tuple[Any, int]]:
    """The summands of a TIR expression with their signs, looking through the names of values that load nothing."""
    if isinstance(node, (tirx.Add, tirx.Sub)):
        yield from terms(node.a, definitions, sign)
        yield from terms(node.b, definitions, -sign if isinstance(node, tirx.Sub) else sign)
    elif definitions.get(node) is not None and not any(tir.accesses(tir.nodes(definitions[node]))):
        yield from terms(definitions[node], definitions, sign)
    else:
        yield node, sign


def from_outside(node: Any, definitions: dict[Any, Any]) -> Any | None:
    """`node` as integer arithmetic on the kernel's scalars, if it needs nothing that the region loads or counts."""
    found = tir.nodes(node)
    if any(isinstance(part, tirx.BufferLoad) or "float" in str(part.dtype) for part in found):
        return None
    named = {var: definitions[var] for var in found if var in definitions}
    known = {var: value if value is None else from_outside(value, definitions) for var, value in named.items()}
    if any(value is None for value in known.values()):
        return None
    return tirx.stmt_functor.substitute(node, known) if known else node


def _long(value: int) -> Any:
    return tirx.IntImm("int64", value)


def low_word(node: Any) -> Any:
    """The low word of a 64-bit TIR integer, spelled so that no cast can wrap: TileLang refuses such an address."""
    signed = tirx.Cast("int64", tirx.bitwise_and(node, tirx.const(2**32 - 1, node.dtype)))
    return tirx.Cast("int32", tirx.bitwise_and(signed + _long(2**31), _long(2**32 - 1)) - _long(2**31))


def compare(name: str, word: Expr, bound: Any, parameter: Parameter) -> Expr:
    """An `si32` compared with an `int64` of the kernel's. One outside the 32-bit range decides the result alone."""
    nearest = parameter(tirx.Cast("int32", tirx.Min(tirx.Max(bound, _long(_LOWEST)), _long(_HIGHEST))))
    above = build.FALSE if word.hi < _HIGHEST else parameter(tirx.LT(_long(_HIGHEST), bound))
    below = build.FALSE if word.lo > _LOWEST else parameter(tirx.LT(bound, _long(_LOWEST)))
    if name in ("eq", "ne"):
        equal = build.and_(build.eq(word, nearest), build.not_(build.or_(above, below)))
        return equal if name == "eq" else build.not_(equal)
    return build.or_(above, build.and_(build.not_(below), build.op(name, word, nearest)))


def to_float(node: Any, dtype: str, mode: rounding.Mode, parameter: Parameter) -> Expr:
    """An `int64` of the kernel's as a float: two exact halves, after bits that only break ties are folded into one."""
    small = tirx.And(tirx.LT(_long(-(2**48)), node), tirx.LT(node, _long(2**48)))
    sticky = tirx.Min(tirx.bitwise_and(node, _long(0xFFFF)), _long(1))
    kept = tirx.Select(small, node, tirx.bitwise_or(tirx.shift_right(node, _long(16)), sticky))
    halves = tirx.shift_right(kept, _long(24)), tirx.bitwise_and(kept, _long(0xFFFFFF))
    high, low = (build.cast(parameter(tirx.Cast("int32", half)), "f32") for half in halves)
    scale = build.cast(build.select(parameter(small), 1, 1 << 16), "f32")
    high, low = build.mul(build.mul(high, 2.0**24), scale), build.mul(low, scale)
    return rounding.from_parts(build.add(high, low), high, low, dtype, mode)
