"""What the compute instructions do to lanes. The last axis of every array is the lane axis.

Callers silence NumPy's floating-point warnings: overflow and NaN are ordinary results here.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from tilelang_pto.isa.types import Array

_UNSIGNED = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}


def raw(x: Array, together: int = 1) -> Array:
    """The same lanes as unsigned bit patterns, or several of them `together` as one."""
    return x.view(_UNSIGNED[x.itemsize * together])


def is_floating(x: Array) -> bool:
    return x.dtype.kind not in "iub"


@functools.cache
def float_info(dtype: np.dtype[Any]) -> Any:
    return ml_dtypes.finfo(dtype)


def round_away(x: Array) -> Array:
    """To the nearest integer, ties away from zero."""
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def _round_odd(x: Array) -> Array:
    whole = np.trunc(x)
    return np.where((whole != x) & (whole % 2 == 0), whole + np.sign(x), whole)


ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "R": np.rint,
    "A": round_away,
    "Z": np.trunc,
    "F": np.floor,
    "C": np.ceil,
    "H": round_away,
    "O": _round_odd,
}


def round_to(x: Array, dtype: np.dtype[Any], rounding: str = "R") -> Array:
    """Round float64 values once, to the precision of `dtype`. The result is float64 and may exceed its range."""
    info = float_info(dtype)
    step = np.maximum(np.frexp(x)[1] - 1, info.minexp) - info.nmant
    return np.ldexp(ROUNDINGS[rounding](np.ldexp(x, -step)), step)


def narrow(x: Array, dtype: np.dtype[Any]) -> Array:
    """Float64 to `dtype`, nearest even. `ml_dtypes` alone would round twice, through float32."""
    return (x if dtype in (np.float32, np.float16) else round_to(x, dtype)).astype(dtype)


def _sum_rounded_to_odd(a: Array, b: Array) -> Array:
    """Of float64 values. Rounding this sum to a narrower type is as good as rounding the exact one."""
    total = a + b
    part = total - a
    lost = (a - (total - part)) + (b - part)
    if not lost.any():
        return total
    inexact = np.isfinite(total) & (lost != 0) & (raw(total) & 1 == 0)
    return np.where(inexact, np.nextafter(total, np.copysign(np.inf, lost)), total)


def fused_multiply_add(acc: Array, lhs: Array, rhs: Array) -> Array:
    """`acc + lhs * rhs` with one rounding."""
    if not is_floating(acc):
        return acc + lhs * rhs
    product = np.multiply(lhs, rhs, dtype=np.float64)
    if acc.dtype != np.float32:
        return narrow(_sum_rounded_to_odd(product, acc.astype(np.float64)), acc.dtype)
    total = product + acc
    result = total.astype(np.float32)
    # The float64 sum has rounded already. That matters only if it landed on a float32 tie or a subnormal.
    unsure = (raw(total).astype(np.uint32) << 3 == 0x80000000) | ((raw(result) << 1) - 1 < 0x01000000)
    if len(lanes := np.flatnonzero(unsure)):
        terms = (np.broadcast_to(x, total.shape).take(lanes).astype(np.float64) for x in (product, acc))
        result.put(lanes, _sum_rounded_to_odd(*terms))
    return result


def flush(x: Array) -> Array:
    """Subnormals become zero of the same sign."""
    below = (raw(x) << 1) - 1  # Without the sign. A zero wraps round to the top.
    normal = (2 << float_info(x.dtype).nmant) - 1
    if below.min(initial=normal) >= normal:
        return x
    return select(below < normal, (raw(x) & 1 << 8 * x.itemsize - 1).view(x.dtype), x)


def flushing(function: Callable[..., Array]) -> Callable[..., Array]:
    """A 1-ulp instruction: the correctly rounded result, with subnormal inputs and results flushed."""
    work = np.float32 if function in (np.divide, np.sqrt) else np.float64  # IEEE 754 has these two round correctly.

    def run(*operands: Array) -> Array:
        return flush(function(*(flush(x).astype(work, copy=False) for x in operands)).astype(operands[0].dtype))

    return run


def _by_tangent(function: np.ufunc, numerator: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """NumPy has vector code for a float64 tangent, and none for a sine or cosine."""

    def run(x: Array) -> Array:
        angle = x.astype(np.float64)
        if x.dtype != np.float32:
            return narrow(function(angle), x.dtype)
        tangent = np.tan(angle * 0.5)
        near = numerator(tangent) / (1 + tangent * tangent)
        result: Array = (near + 2.0**-46).astype(np.float32)
        unsure = np.flatnonzero(result != (near - 2.0**-46).astype(np.float32))
        result.put(unsure, function(angle.take(unsure)))
        return result

    return run


#: Rounded once from float64.
sin, cos = _by_tangent(np.sin, lambda t: t + t), _by_tangent(np.cos, lambda t: 1 - t * t)
exp = flushing(np.exp)


def exp_difference(x: Array, largest: Array) -> Array:
    return exp(np.subtract(x, largest, dtype=np.float32))


def _plainly_ordered(x: Array) -> bool:
    """Whether these floats have neither a sign nor a NaN, so that they order as their bits do."""
    return bool(raw(x).max(initial=0) <= raw(np.array(float_info(x.dtype).max)))


def _extreme(pick: np.ufunc, merge_signs: np.ufunc) -> Callable[[Array, Array], Array]:
    def run(lhs: Array, rhs: Array) -> Array:
        if not is_floating(lhs):
            return pick(lhs, rhs)
        if lhs.itemsize < 4 and lhs.dtype == rhs.dtype and _plainly_ordered(lhs) and _plainly_ordered(rhs):
            return pick(raw(lhs), raw(rhs)).view(lhs.dtype)
        result = pick(lhs, rhs)
        if (raw(result) << 1).min(initial=1):  # Only zeros are equal with different bits.
            return result
        return select(lhs == rhs, merge_signs(raw(lhs), raw(rhs)).view(result.dtype), result)

    return run


#: NaN wins, and -0 orders below +0.
maximum = _extreme(np.maximum, np.bitwise_and)
minimum = _extreme(np.minimum, np.bitwise_or)


def relu(x: Array) -> Array:
    return maximum(x, np.zeros(1, x.dtype))


def leaky_relu(x: Array, slope: Array) -> Array:
    return np.where(x > 0, x, slope * x)


def shift_left(x: Array, count: Array) -> Array:
    return x << count.astype(x.dtype)


def shift_right(x: Array, count: Array) -> Array:
    return x >> count.astype(x.dtype)


def select(mask: Array, on: Array, off: Array) -> Array:
    """Without `np.where`, which mispredicts a branch in every other lane."""
    return ((raw(on) ^ raw(off)) * mask ^ raw(off)).view(on.dtype)


def multiply_long(lhs: Array, rhs: Array, *, signed: bool) -> tuple[Array, Array]:
    """The low and high words of the 64-bit product."""
    word, wide = (np.int32, np.int64) if signed else (np.uint32, np.uint64)
    product = lhs.view(word).astype(wide) * rhs.view(word).astype(wide)
    return product.astype(lhs.dtype), (product >> 32).astype(lhs.dtype)


def add_with_carry(lhs: Array, rhs: Array, carry: Array | int = 0) -> tuple[Array, Array]:
    total = raw(lhs).astype(np.int64) + raw(rhs) + carry
    return total.astype(lhs.dtype), total >> 32 != 0


def subtract_with_carry(lhs: Array, rhs: Array, carry: Array | int = 1) -> tuple[Array, Array]:
    """A set carry means no borrow, in and out."""
    return add_with_carry(lhs, ~rhs, carry)


COMPARISONS: dict[str, np.ufunc] = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}


def compare(lhs: Array, rhs: Array, *, cmp: str) -> Array:
    """The `o` spellings are the same instruction as the plain ones."""
    return COMPARISONS[cmp[-2:]](lhs, rhs)


def _limit(dtype: np.dtype[Any], *, high: bool) -> Any:
    if dtype.kind in "iu":
        return np.iinfo(dtype).max if high else np.iinfo(dtype).min
    return np.inf if high else -np.inf


def _reduction(combine: Callable[[Array, Array], Array], identity: Callable[[Any], Any]) -> Callable[..., Array]:
    def run(x: Array, mask: Array | None, *, group: int) -> Array:
        if mask is not None:
            x = select(mask, x, np.full(1, identity(x.dtype), x.dtype))
        shape, x = (*x.shape[:-1], min(group, x.shape[-1])), x.reshape(-1)
        while len(x) > math.prod(shape):
            x = combine(x[0::2], x[1::2])
        return x.reshape(shape)

    return run


#: Balanced trees over adjacent pairs, in the element type.
reduce_add = _reduction(np.add, lambda dtype: 0)
reduce_max = _reduction(maximum, lambda dtype: _limit(dtype, high=False))
reduce_min = _reduction(minimum, lambda dtype: _limit(dtype, high=True))


def histogram(acc: Array, source: Array, mask: Array | None, *, cumulative: bool) -> Array:
    bins = np.arange(acc.shape[-1])[:, None]
    hits = source[..., None, :] <= bins if cumulative else source[..., None, :] == bins
    if mask is not None:
        hits = hits & mask[..., None, :]
    return acc + hits.sum(-1).astype(acc.dtype)


def iota(base: Array, *, size: int, order: str | None, group: int | None) -> Array:
    steps = (np.arange(size) % (size // (group or 1))).astype(base.dtype)
    return base - steps if order == "DESC" else base + steps


def first_lanes(count: Array, *, size: int, group: int | None) -> Array:
    return np.arange(size) % (size // (group or 1)) < count


def broadcast(value: Array, *, size: int) -> Array:
    return np.repeat(value, size // value.shape[-1], axis=-1)


def merge_channels(*channels: Array) -> Array:
    first, count = channels[0], len(channels)
    if first.itemsize * count in (2, 4):
        merged = functools.reduce(np.bitwise_or, (raw(spaced(x, count, k), count) for k, x in enumerate(channels)))
    else:
        merged = np.stack(np.broadcast_arrays(*map(raw, channels)), axis=-1)
    return merged.view(first.dtype).reshape(-1, count * first.shape[-1])


def split_channels(source: Array, *, channels: int) -> tuple[Array, ...]:
    return tuple(every(source, channels, c) for c in range(channels))


def every(x: Array, ratio: int, part: int = 0) -> Array:
    if x.itemsize * ratio not in _UNSIGNED or x.shape[1] % ratio or not x.flags.c_contiguous:
        return np.ascontiguousarray(x[:, part::ratio])
    wide = raw(x, ratio) >> 8 * x.itemsize * part if part else raw(x, ratio)
    return wide.astype(_UNSIGNED[x.itemsize]).view(x.dtype)


def spaced(x: Array, ratio: int, part: int = 0) -> Array:
    """Each lane at place `part` of `ratio` lanes, among zeros."""
    if x.itemsize * ratio not in _UNSIGNED:
        return merge_channels(*(x if k == part else np.zeros_like(x) for k in range(ratio)))
    wide = raw(x).astype(_UNSIGNED[x.itemsize * ratio], order="C")
    if part:
        wide <<= 8 * x.itemsize * part
    return wide.view(x.dtype)


def resampled(x: Array, lanes: int, part: int = 0) -> Array:
    """`every` or `spaced`, whichever gives this many lanes."""
    have = x.shape[1]
    return every(x, have // lanes, part) if have > lanes else spaced(x, lanes // have, part)


def placed(x: Array, lanes: int, *, upper: bool = False) -> Array:
    """`x` at one end of this many lanes, and zeros in the rest."""
    whole, first = np.zeros((len(x), lanes), x.dtype), (lanes - x.shape[1]) * upper
    whole[:, first : first + x.shape[1]] = x
    return whole


def squeeze(x: Array, mask: Array | None) -> Array:
    """The active lanes, moved to the front."""
    x, mask = np.broadcast_arrays(x, True if mask is None else mask)
    return np.take_along_axis(np.where(mask, x, np.zeros(1, x.dtype)), np.argsort(~mask, axis=1, kind="stable"), axis=1)


def with_position(value: Array, x: Array, mask: Array | None) -> Array:
    """An extreme of `x`, and as raw bits the first active lane that has it."""
    first = np.argmax(((x == value) | (x != x)) & (True if mask is None else mask), axis=1, keepdims=True)
    return np.concatenate([value, first.astype(raw(x).dtype).view(x.dtype)], axis=1)


def interleave(lhs: Array, rhs: Array) -> tuple[Array, ...]:
    merged, lanes = merge_channels(lhs, rhs), lhs.shape[-1]
    return merged[:, :lanes].copy(), merged[:, lanes:].copy()


def deinterleave(lhs: Array, rhs: Array) -> tuple[Array, ...]:
    return split_channels(np.concatenate(np.broadcast_arrays(lhs, rhs), axis=-1), channels=2)


def reinterpret(x: Array, *, to: np.dtype[Any]) -> Array:
    return np.ascontiguousarray(x).view(to)


def unzip(source: Array, *, to: np.dtype[Any]) -> tuple[Array, ...]:
    return split_channels(reinterpret(source, to=to), channels=2)


def zip_halves(low: Array, high: Array, *, to: np.dtype[Any]) -> Array:
    return reinterpret(merge_channels(low, high), to=to)


def permute(source: Array, index: Array) -> Array:
    lanes = source.shape[-1]
    index = raw(index) & lanes - 1 if lanes.bit_count() == 1 and lanes <= 256 else raw(index).astype(np.intp) % lanes
    if len(index) == 1:
        return source.take(index[0], axis=1)
    return source.take(index.astype(np.intp) + np.arange(0, source.size, lanes)[:, None])
