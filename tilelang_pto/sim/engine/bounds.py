"""What is still known of an undefined integer: a choice, a mask or a clamp leaves it in a range."""

from __future__ import annotations

import dataclasses
import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tilelang_pto import isa
from tilelang_pto.isa.types import Array
from tilelang_pto.mir.program import Op
from tilelang_pto.sim import scalars
from tilelang_pto.sim.engine.lanes import Lanes


class Range(NamedTuple):
    """The integers from `low` to `high` that are a multiple of `step` above `low`. A single one has the step 0."""

    low: int
    high: int
    step: int

    def __or__(self, other: Range) -> Range:
        step = math.gcd(self.step, other.step, self.low - other.low)
        return Range(min(self.low, other.low), max(self.high, other.high), step)

    def plus(self, other: Range) -> Range:
        return Range(self.low + other.low, self.high + other.high, math.gcd(self.step, other.step))

    def times(self, other: Range) -> Range:
        corners = [a * b for a in self[:2] for b in other[:2]]
        step = math.gcd(self.step * other.low, other.step * self.low, self.step * other.step)
        return Range(min(corners), max(corners), step)


@dataclasses.dataclass(eq=False, slots=True)
class Bounded(Lanes):
    """A tainted integer that is in `range` on every core, whatever its tainted bits are."""

    range: Range = dataclasses.field(kw_only=True)

    def for_rows(self, rows: Array) -> Lanes:
        return within(Lanes.for_rows(self, rows), self.range)


def within(value: Lanes, known: Range) -> Lanes:
    return Bounded(value.data, value.taint, value.deps, range=known) if value.taint else value


def _exactly(number: int) -> Range:
    return Range(number, number, 0)


def _whole(dtype: np.dtype[Any]) -> Range:
    return Range(0, 1, 1) if dtype == np.bool_ else Range(int(np.iinfo(dtype).min), int(np.iinfo(dtype).max), 1)


def range_of(value: Lanes) -> Range:
    if isinstance(value, Bounded):
        return value.range
    if value.taint:
        return _whole(value.data.dtype)
    numbers = value.data.ravel().tolist()
    low = int(min(numbers))
    return Range(low, int(max(numbers)), math.gcd(*(number - low for number in numbers)))


def hull(values: Sequence[Lanes]) -> Range:
    return functools.reduce(operator.or_, map(range_of, values))


def _result(op: Op, a: Range, b: Range, last: Range) -> Range | None:
    """The range of a result before it wraps, given those of its first, second and last operand."""
    step = (a | b).step
    match op.name:
        case "cast" | "bitcast" | "castptr":
            return a
        case "select":
            return b | last if a.step else b if a.low else last
        case "add":
            return a.plus(b)
        case "sub":
            return a.plus(b.times(_exactly(-1)))
        case "addptr":
            return a.plus(b.times(_exactly(isa.itemsize(op.results[0].type.dtype))))
        case "mul":
            return a.times(b)
        case "min":
            return Range(min(a.low, b.low), min(a.high, b.high), step)
        case "max":
            return Range(max(a.low, b.low), max(a.high, b.high), step)
        case "and" if max(a.low, b.low) >= 0:
            mask = min((x for x in (a, b) if x.low >= 0), key=lambda x: x.high)
            return Range(0, mask.high, 1 if mask.step else mask.low & -mask.low)
        case "rem" if b.low > 0:
            return Range(0 if a.low >= 0 else 1 - b.high, b.high - 1, 1)
        case "shl" if not b.step and 0 <= b.low < 64:
            return a.times(_exactly(1 << b.low))
        case "shr" if not b.step and b.low >= 0:
            return Range(a.low >> b.low, a.high >> b.low, 1)
        case "div" | "floordiv" if a.low >= 0 and b.low > 0:
            return Range(a.low // b.high, a.high // b.low, 1)
    return None


def of_result(op: Op, inputs: Sequence[Lanes], value: Lanes) -> Lanes:
    """The tainted `value` that a scalar operation makes of `inputs`, with its range if it has one."""
    types = (x.type for x in (*op.operands, *op.results))
    if value.data.shape[1] > 1 or not all(isa.is_integer(scalars.element(t)) for t in types):
        return value
    ranges = list(map(range_of, inputs))
    known, whole = _result(op, ranges[0], ranges[len(ranges) > 1], ranges[-1]), _whole(value.data.dtype)
    return within(value, known) if known and whole.low <= known.low and known.high <= whole.high else value
