"""Exact 64-bit integer arithmetic on pairs of `ui32` words, since the vector unit has no wider lanes."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from tilelang_pto.ir import build as b
from tilelang_pto.ir import rounding
from tilelang_pto.ir.expr import Expr, postorder

_BITS_A_ROUND = 19
"""What one float estimate of a quotient is sure to get right."""


class Pair(NamedTuple):
    low: Expr
    high: Expr

    @property
    def negative(self) -> Expr:
        return b.lt(_signed(self.high), 0)


def _signed(word: Expr) -> Expr:
    return b.cast(word, "si32")


def _word(value: Expr) -> Expr:
    return b.cast(value, "ui32")


def const(number: int) -> Pair:
    return Pair(b.const(number, "ui32"), b.const(number >> 32, "ui32"))


def extended(value: Expr) -> Pair:
    """A narrower integer, with its sign if it has one."""
    return Pair(_word(value), _word(b.shr(_signed(value), 31)) if value.lo < 0 else b.const(0, "ui32"))


def select(condition: Expr, x: Pair, y: Pair) -> Pair:
    return Pair(b.select(condition, x.low, y.low), b.select(condition, x.high, y.high))


def add(x: Pair, y: Pair) -> Pair:
    low, high = b.add(x.low, y.low), b.add(x.high, y.high)
    return Pair(low, b.select(b.lt(low, y.low), b.add(high, 1), high))


def sub(x: Pair, y: Pair) -> Pair:
    high = b.sub(x.high, y.high)
    return Pair(b.sub(x.low, y.low), b.select(b.lt(x.low, y.low), b.sub(high, 1), high))


def mul(x: Pair, y: Pair) -> Pair:
    carried = b.op("mulhi", x.low, y.low) if x.low.hi * y.low.hi >> 32 else b.const(0, "ui32")
    return Pair(b.mul(x.low, y.low), b.add(carried, b.add(b.mul(x.low, y.high), b.mul(x.high, y.low))))


def _negated_if(condition: Expr, x: Pair) -> Pair:
    return select(condition, sub(const(0), x), x)


def equal(x: Pair, y: Pair) -> Expr:
    return b.eq(b.or_(b.xor(x.low, y.low), b.xor(x.high, y.high)), 0)


def less(x: Pair, y: Pair, signed: bool) -> Expr:
    by_high = b.lt(_signed(x.high), _signed(y.high)) if signed else b.lt(x.high, y.high)
    return b.or_(by_high, b.and_(b.eq(x.high, y.high), b.lt(x.low, y.low)))


def _shl(x: Pair, count: Expr) -> Pair:
    near = b.and_(count, 31)
    low, high = b.shl(x.low, near), b.or_(b.shl(x.high, near), b.shr(b.shr(x.low, 1), b.xor(near, 31)))
    return select(b.lt(count, 32), Pair(low, high), Pair(b.const(0, "ui32"), low))


def _shr(x: Pair, count: Expr, signed: bool) -> Pair:
    near = b.and_(count, 31)
    high = _word(b.shr(_signed(x.high), _signed(near))) if signed else b.shr(x.high, near)
    low = b.or_(b.shr(x.low, near), b.shl(b.shl(x.high, 1), b.xor(near, 31)))
    fill = extended(_signed(x.high)).high if signed else b.const(0, "ui32")
    return select(b.lt(count, 32), Pair(low, high), Pair(high, fill))


def _about(x: Pair) -> Expr:
    """An unsigned pair as `f32`, within two roundings."""
    return b.add(b.mul(b.cast(x.high, "f32"), 2.0**32), b.cast(x.low, "f32"))


def _truncated(size: Expr) -> Pair:
    """An `f32` from 0 to below 2**64."""
    high = _word(b.mul(size, 2.0**-32))
    return Pair(_word(b.sub(size, b.mul(b.cast(high, "f32"), 2.0**32))), high)


def _divided(x: Pair, y: Pair) -> tuple[Pair, Pair]:
    """The unsigned quotient and remainder. Each estimate is biased low, so the remainder never goes negative."""
    inverse = b.mul(b.op("reciprocal", _about(y)), 1 - 2.0**-20)
    quotient, rest = const(0), x
    for _ in range((32 + int(x.high.hi).bit_length()) // _BITS_A_ROUND + 1):
        step = _truncated(b.mul(_about(rest), inverse))
        quotient, rest = add(quotient, step), sub(rest, mul(step, y))
    done = less(rest, y, signed=False)
    return select(done, quotient, add(quotient, const(1))), select(done, rest, sub(rest, y))


def _modulo_word(x: Pair, size: Expr) -> Expr:
    """An unsigned pair modulo a `size` of at most 2**31, by Barrett's method. The long division needs `size` alone."""

    def below_size(rest: Expr) -> Expr:
        return b.minimum(rest, b.sub(rest, size))

    def modulo(word: Expr, weight: Expr | int, ratio: Expr) -> Expr:
        """`ratio` is 2**32 * `weight` / `size` less at most 1, so the quotient from it is short by at most 1."""
        return below_size(b.sub(b.mul(word, weight), b.mul(b.op("mulhi", word, ratio), size)))

    most = 2**64 - 1
    inverse = const(most // max(size.attr, 1)) if size.is_const else _divided(const(most), extended(size))[0]
    carried = b.op("neg", b.mul(inverse.high, size))  # What is left of 2**32.
    return below_size(b.add(modulo(x.high, carried, inverse.low), modulo(x.low, 1, inverse.high)))


def _remainder_by_word(name: str, x: Pair, y: Expr, signed: bool) -> Pair:
    """`y` is an `si32`. For a negative x, x mod n is n - 1 - (~x mod n)."""
    size = _word(y if y.lo >= 0 else b.maximum(y, b.op("neg", y)))
    sign = extended(_signed(x.high)).high if signed else b.const(0, "ui32")
    rest = b.add(b.xor(_modulo_word(Pair(b.xor(x.low, sign), b.xor(x.high, sign)), size), sign), b.and_(size, sign))
    negative = b.lt(y, 0) if name == "floormod" else b.ne(sign, 0)
    return extended(_signed(b.select(b.and_(negative, b.ne(rest, 0)), b.sub(rest, size), rest)))


def _division(name: str, x: Pair, y: Pair, signed: bool) -> Pair:
    if name.endswith("mod") and y == extended(word := _signed(y.low)) and (signed or word.lo >= 0):
        return _remainder_by_word(name, x, word, signed)
    below, turns = (x.negative, y.negative) if signed else (b.FALSE, b.FALSE)
    quotient, rest = _divided(_negated_if(below, x), _negated_if(turns, y))
    differ = b.xor(below, turns)
    steps_down = b.and_(differ, b.not_(equal(rest, const(0)))) if name.startswith("floor") else b.FALSE
    if name.endswith("div"):
        quotient = _negated_if(differ, quotient)
        return select(steps_down, sub(quotient, const(1)), quotient)
    rest = _negated_if(below, rest)
    return select(steps_down, add(rest, y), rest)


def _count(name: str, x: Pair) -> Pair:
    low, high = (b.op(name, word) for word in x)
    return extended(b.add(low, high) if name == "popcount" else b.select(b.eq(x.high, 0), b.add(low, 32), high))


_RING: dict[str, Callable[[Pair, Pair], Pair]] = {"add": add, "sub": sub, "mul": mul}
_LOGIC = ("and", "or", "xor", "not")


def operation(name: str, operands: list[Pair], signed: bool) -> Pair:
    """An integer operation of `ir.build` that is no comparison."""
    x, y = operands[0], operands[-1]
    if name in _RING:
        return _RING[name](x, y)
    if name in _LOGIC:
        return Pair(*(b.op(name, *words) for words in zip(*operands, strict=True)))
    if name in ("min", "max"):
        return select(less(x, y, signed) if name == "min" else less(y, x, signed), x, y)
    if name in ("shl", "shr"):
        return _shl(x, y.low) if name == "shl" else _shr(x, y.low, signed)
    return _count(name, x) if name in ("popcount", "clz") else _division(name, x, y, signed)


def magnitude(x: Pair) -> Pair:
    return _negated_if(x.negative, x)


Fold = Callable[[str, Callable[[Pair], Expr]], Expr]
"""Makes a word of each of some pairs, and reduces those words."""


def reduced(name: str, fold: Fold, most: int, signed: bool) -> Pair:
    """The reduction of up to `most` pairs, from reductions of words."""
    if name in ("min", "max"):
        high = _word(fold(name, lambda x: _signed(x.high) if signed else x.high))
        return Pair(fold(name, lambda x: b.select(b.eq(x.high, high), x.low, b.identity(name, "ui32"))), high)
    high = fold(name, lambda x: x.high)
    if name != "add":
        return Pair(fold(name, lambda x: x.low), high)
    # The low words are summed in fields so short that no sum carries.
    total, width = Pair(b.const(0, "ui32"), high), 32 - most.bit_length()
    for shift in range(0, 32, width):
        field = fold(name, lambda x: b.and_(b.shr(x.low, shift), (1 << width) - 1))  # noqa: B023
        total = add(total, _shl(extended(field), b.const(shift, "ui32")))
    return total


def compare(name: str, x: Pair, y: Pair, signed: bool) -> Expr:
    holds = equal(x, y) if name in ("eq", "ne") else less(x, y, signed) if name == "lt" else less(y, x, signed)
    return b.not_(holds) if name in ("ne", "le") else holds


def in_signed_words(root: Expr) -> Expr:
    """`root` with its unsigned sums, logic and comparisons redone in `si32`, the one type of the scalar unit."""
    done: dict[Expr, Expr] = {}
    for node in postorder([root]):
        args = [done[arg] for arg in node.args]
        if node.op in (*_RING, *_LOGIC, *b.COMPARISONS, "select") and args[-1].dtype == "ui32":
            args = [arg if arg.dtype == "bool" else _signed(arg) for arg in args]
            args = [b.xor(arg, -(2**31)) for arg in args] if node.op in ("lt", "le") else args
            done[node] = b.cast(b.make(node.op, tuple(args), node.dtype.replace("ui", "si")), node.dtype)
        else:
            done[node] = b.rebuild(node, tuple(args))
    return done[root]


def from_float(x: Expr, signed: bool) -> Pair:
    """An `f32`, truncated and saturated. NaN gives 0."""
    size = b.op("abs", x) if signed else b.maximum(x, 0.0)
    whole = _negated_if(b.lt(x, 0.0), _truncated(size)) if signed else _truncated(size)
    limit = select(b.lt(x, 0.0), const(-(2**63)), const(2**63 - 1)) if signed else const(2**64 - 1)
    return select(b.le(2.0 ** (64 - signed), size), limit, whole)


def to_float(x: Pair, signed: bool, dtype: str, mode: rounding.Mode) -> Expr:
    """Rounded once: two exact halves, after the bits that only break ties are folded into one."""
    small = b.lt(b.add(x.high, 1 << 16), 1 << 17) if signed else b.lt(x.high, 1 << 16)
    cut = _shr(x, b.const(16, "ui32"), signed)
    kept = select(small, x, cut._replace(low=b.or_(cut.low, b.minimum(b.and_(x.low, 0xFFFF), 1))))
    halves = _shr(kept, b.const(24, "ui32"), signed).low, b.and_(kept.low, 0xFFFFFF)
    high, low = (b.cast(_signed(half), "f32") for half in halves)
    scale = b.select(small, b.const(1, "f32"), 2.0**16)
    high, low = b.mul(b.mul(high, 2.0**24), scale), b.mul(low, scale)
    return rounding.from_parts(b.add(high, low), high, low, dtype, mode)
