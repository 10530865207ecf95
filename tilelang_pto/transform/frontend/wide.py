"""64-bit integers, which the vector unit lacks. One word serves where bounds allow it, and else a pair."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, cast

from tvm import tirx

from tilelang_pto import tir
from tilelang_pto.arith import intervals
from tilelang_pto.ir import build, pairs
from tilelang_pto.ir.bounds import exact_interval
from tilelang_pto.ir.expr import Expr
from tilelang_pto.isa import types

_RING = ("add", "sub", "mul", "and", "or", "xor", "not")
_LOWEST, _HIGHEST = types.value_range("si32")

Parameter = Callable[[Any], Expr]
"""Hands a 32-bit or boolean TIR expression to the scalar unit, which has 64-bit arithmetic."""


class Wide(NamedTuple):
    """A 64-bit integer. Most are indices, for which the low word is enough, so `high` is made on demand."""

    low: Expr
    high: Callable[[], Expr]
    lo: int
    hi: int
    dtype: str = "si64"

    def fits(self, dtype: str) -> bool:
        least, most = types.value_range(dtype)
        return bool(least <= self.lo and self.hi <= most)

    def pair(self) -> pairs.Pair:
        if self.fits("ui32") or self.fits("si32"):
            return pairs.extended(build.cast(self.low, "ui32" if self.lo >= 0 else "si32"))
        return pairs.Pair(build.cast(self.low, "ui32"), self.high())

    def as_type(self, dtype: str) -> Wide:
        """The same bits as `si64` or `ui64`."""
        lo, hi = (self.lo, self.hi) if self.fits(dtype) else types.value_range(dtype)
        return Wide(self.low, lambda: self.pair().high, lo, hi, dtype)


def of_pair(pair: pairs.Pair, dtype: str, bounds: tuple[int, int] | None = None) -> Wide:
    lo, hi = bounds or types.value_range(dtype)
    return Wide(build.cast(pair.low, "si32"), lambda: pair.high, lo, hi, dtype)


def const(number: int, dtype: str) -> Wide:
    return of_pair(pairs.const(number), dtype, (number, number))


def widen(value: Expr | Wide) -> Wide:
    if isinstance(value, Wide):
        return value
    return Wide(build.cast(value, "si32"), lambda: pairs.extended(value).high, int(value.lo), int(value.hi))


def select(condition: Expr, a: Wide, b: Wide) -> Wide:
    high = functools.cache(lambda: build.select(condition, a.pair().high, b.pair().high))
    return Wide(build.select(condition, a.low, b.low), high, min(a.lo, b.lo), max(a.hi, b.hi), a.dtype)


def on_pairs(name: str, operands: list[Wide]) -> Expr | Wide:
    """`name` on both words."""
    dtype, both = operands[0].dtype, [operand.pair() for operand in operands]
    signed = dtype == "si64" and any(operand.lo < 0 for operand in operands)
    if name in build.COMPARISONS:
        return pairs.compare(name, both[0], both[1], signed)
    bounds = None if name in ("shl", "shr") and operands[1].hi > 63 else intervals.interval(name, cast(Any, operands))
    least, most = types.value_range(dtype)
    held = bounds is not None and least <= bounds[0] and bounds[1] <= most
    return of_pair(pairs.operation(name, both, signed), dtype, bounds if held else None)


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
        high = functools.cache(lambda: pairs.operation(name, [operand.pair() for operand in operands], False).high)
        return Wide(build.op(name, *(operand.low for operand in operands)), high, *bounds).as_type(first.dtype)
    exact = None if name in ("popcount", "clz") else words(*operands)
    if exact is None:
        return None
    if name.endswith("div") and first.lo == _LOWEST and last.lo < 0:  # The quotient may be 2**31.
        return None
    result = build.op(name, *exact)
    if name in build.COMPARISONS:
        return result
    bounds = exact_interval(name, cast(Any, tuple(operands))) or (result.lo, result.hi)
    return Wide(build.cast(result, "si32"), lambda: pairs.extended(result).high, *bounds, first.dtype)


def combined(name: str, a: Wide, b: Wide) -> Wide:
    """An operation that is no comparison."""
    return cast(Wide, operation(name, [a, b]) or on_pairs(name, [a, b]))


def terms(node: Any, definitions: dict[Any, Any], sign: int = 1) -> Iterator[tuple[Any, int]]:
    """The summands of a TIR expression with their signs, looking through the names of values that load nothing."""
    if isinstance(node, (tirx.Add, tirx.Sub)):
        yield from terms(node.a, definitions, sign)
        yield from terms(node.b, definitions, -sign if isinstance(node, tirx.Sub) else sign)
    elif definitions.get(node) is not None and not list(tir.accesses(tir.nodes(definitions[node]))):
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


def high_word(node: Any) -> Any:
    return low_word(tirx.shift_right(node, tirx.const(32, node.dtype)))


def _is_word(node: Any) -> bool:
    if isinstance(node, tirx.IntImm):
        return abs(int(node)) < 2**32
    return isinstance(node, tirx.Cast) and node.value.dtype.bits <= 32


def bound_of(summands: list[tuple[Any, int]]) -> Any:
    """The sum of `int64` terms with their signs, or a number that is beyond 32 bits on the same side.

    The terms come from both sides of a comparison, so their sum can overflow where neither side does.
    """

    def total(part: Callable[[Any], Any]) -> Any:
        result = _long(0)
        for term, sign in summands:
            result = result + part(term) if sign > 0 else result - part(term)
        return result

    if [sign for _, sign in summands] == [1] or all(_is_word(term) for term, _ in summands):
        return total(lambda term: term)
    high = total(lambda term: tirx.shift_right(term, _long(32)))
    low = total(lambda term: tirx.bitwise_and(term, _long(2**32 - 1)))
    return tirx.Min(tirx.Max(high, _long(-(2**16))), _long(2**16)) * _long(2**32) + low


def compare(name: str, word: Expr, bound: Any, parameter: Parameter) -> Expr:
    """An `si32` compared with an `int64` of the kernel's. One outside the 32-bit range decides the result alone."""
    nearest = parameter(tirx.Cast("int32", tirx.Min(tirx.Max(bound, _long(_LOWEST)), _long(_HIGHEST))))
    above = build.FALSE if word.hi < _HIGHEST else parameter(tirx.LT(_long(_HIGHEST), bound))
    below = build.FALSE if word.lo > _LOWEST else parameter(tirx.LT(bound, _long(_LOWEST)))
    if name in ("eq", "ne"):
        equal = build.and_(build.eq(word, nearest), build.not_(build.or_(above, below)))
        return equal if name == "eq" else build.not_(equal)
    return build.or_(above, build.and_(build.not_(below), build.op(name, word, nearest)))
