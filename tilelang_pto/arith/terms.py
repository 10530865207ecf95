"""Integer terms: addresses, loop bounds and lane indices as sums of variables and a few other operations."""

from __future__ import annotations

import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np


@dataclasses.dataclass(frozen=True, eq=False)
class Var:
    """An integer in `[low, high]`. A `runtime` one is a kernel argument or data, and the others count something."""

    low: float = -math.inf
    high: float = math.inf
    runtime: bool = False
    size: ClassVar[int] = 0

    @property
    def variables(self) -> tuple[Var, ...]:
        return (self,)

    @property
    def term(self) -> Term:
        return Term({self: 1}) if self.low != self.high else constant(int(self.low))

    def copy(self) -> Var:
        return dataclasses.replace(self)


class Op:
    """An operation that is not linear; `apply` builds them. `choose(c, a, b)` is `a` where `c >= 0`, else `b`."""

    def __init__(self, name: str, args: tuple[Term, ...], low: float, high: float) -> None:
        self.name, self.args, self.low, self.high = name, args, low, high
        self.variables = tuple(dict.fromkeys(var for arg in args for var in arg.variables))
        self.size: int = 1 + sum(arg.size for arg in args)
        self._hash = hash((name, args))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or isinstance(other, Op) and (self.name, self.args) == (other.name, other.args)


class Term:
    """`offset + sum(factor * atom)`. Atoms keep their order of arrival, so that no result depends on a hash."""

    def __init__(self, factors: dict[Var | Op, int], offset: int = 0) -> None:
        self.factors, self.offset = factors, offset
        low: float = offset
        high: float = offset
        size = 1
        for atom, factor in factors.items():
            low += factor * (atom.low if factor > 0 else atom.high)
            high += factor * (atom.high if factor > 0 else atom.low)
            size += atom.size
        self.low, self.high, self.size = low, high, size

    @functools.cached_property
    def slope(self) -> frozenset[tuple[Var | Op, int]]:
        """Equal for terms that differ by a constant."""
        return frozenset(self.factors.items())

    @functools.cached_property
    def variables(self) -> tuple[Var, ...]:
        return tuple(dict.fromkeys(var for atom in self.factors for var in atom.variables))

    @property
    def operations(self) -> list[Op]:
        return [atom for atom in self.factors if isinstance(atom, Op)]

    @property
    def value(self) -> int | None:
        return None if self.factors else self.offset

    @property
    def step(self) -> int:
        """Any two values of the term differ by a multiple of this."""
        return math.gcd(*self.factors.values())

    def __hash__(self) -> int:
        return hash((self.slope, self.offset))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Term) and self.offset == other.offset and self.factors == other.factors

    def __add__(self, other: Term | int) -> Term:
        if isinstance(other, int):
            return Term(self.factors, self.offset + other) if other else self
        factors = dict(self.factors)
        for atom, factor in other.factors.items():
            if total := factors.pop(atom, 0) + factor:
                factors[atom] = total
        return Term(factors, self.offset + other.offset)

    def __sub__(self, other: Term | int) -> Term:
        return self + other * -1

    def __mul__(self, other: Term | int) -> Term:
        if isinstance(other, Term):
            return apply("mul", self, other)
        factors = {atom: factor * other for atom, factor in self.factors.items()} if other else {}
        return Term(factors, self.offset * other)

    def __floordiv__(self, other: int) -> Term:
        return apply("div", self, constant(other)) if self.factors else constant(self.offset // other)

    def __mod__(self, other: int) -> Term:
        return apply("mod", self, constant(other))

    def substitute(self, values: Mapping[Var, Term]) -> Term:
        if not any(var in values for var in self.variables):
            return self
        total = constant(self.offset)
        for atom, factor in self.factors.items():
            if isinstance(atom, Op):
                total += apply(atom.name, *(arg.substitute(values) for arg in atom.args)) * factor
            else:
                total += values[atom] * factor if atom in values else Term({atom: factor})
        return total

    def evaluate(self, values: Mapping[Var, Any]) -> Any:
        """The term at NumPy arrays of values."""
        total: Any = self.offset
        for atom, factor in self.factors.items():
            if isinstance(atom, Op):
                value = _EVALUATE[atom.name](*(np.asarray(arg.evaluate(values)) for arg in atom.args))
            else:
                value = values[atom]
            if abs(factor) * max(-atom.low, atom.high) >= 2**60:
                value = np.asarray(value, dtype=object)  # Python's integers do not overflow
            total = total + factor * value
        return total


def constant(value: int) -> Term:
    return Term({}, value)


ZERO = constant(0)

_EVALUATE: dict[str, Callable[..., Any]] = {
    "mul": lambda a, b: a.astype(object) * b,
    "div": lambda a, b: a // np.where(b == 0, 1, b),
    "mod": lambda a, b: a % np.where(b == 0, 1, b),
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "pow2": lambda a: np.left_shift(1, np.clip(a, 0, 64), dtype=object),
    "choose": lambda c, a, b: np.where(c >= 0, a, b),
}

# Past this size a term is treated as unknown: shared subterms could otherwise make every walk exponential.
_LARGEST = 200


def apply(name: str, *args: Term) -> Term:
    """One of the operations in `_EVALUATE`, simplified where the ranges of its arguments allow."""
    if not any(arg.factors for arg in args):
        return constant(int(_EVALUATE[name](*(np.array([arg.offset], dtype=object) for arg in args))[0]))
    simpler = _SIMPLIFY[name](*args)
    return simpler if isinstance(simpler, Term) else Term({Op(name, args, *simpler): 1})


def manageable(term: Term) -> bool:
    return term.size <= _LARGEST


def wrap(term: Term, bits: int, signed: bool) -> Term:
    """`term` as an integer of this width holds it."""
    least = -(1 << bits - 1) if signed else 0
    return (term - least) % (1 << bits) + least


def _truncated(a: Term, b: Term) -> Term | None:
    if b.low < 0:
        return None
    return apply("choose", a, apply("div", a, b), apply("div", a * -1, b) * -1)


ARITHMETIC: dict[str, Callable[..., Term | None]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "min": lambda a, b: apply("min", a, b),
    "max": lambda a, b: apply("max", a, b),
    "and": lambda a, b: apply("and", a, b),
    "or": lambda a, b: apply("or", a, b),
    "xor": lambda a, b: apply("xor", a, b),
    "shl": lambda a, b: a * apply("pow2", b),
    "shr": lambda a, b: apply("div", a, apply("pow2", b)),
    "floordiv": lambda a, b: apply("div", a, b),
    "floormod": lambda a, b: apply("mod", a, b),
    "truncdiv": _truncated,
    "truncmod": lambda a, b: (quotient := _truncated(a, b)) and a - quotient * b,
    "neg": lambda a: a * -1,
    "not": lambda a: a * -1 - 1,
    "abs": lambda a: apply("max", a, a * -1),
    "relu": lambda a: apply("max", a, ZERO),
}
"""Integer operations by name. One gives None where it has no term."""

TIR_NAMES = {
    **{name.title(): name for name in ("add", "sub", "mul", "min", "max")},
    **{f"tirx.bitwise_{name}": name for name in ("and", "or", "xor", "not")},
    **{"tirx.shift_left": "shl", "tirx.shift_right": "shr"},
    **{"FloorDiv": "floordiv", "FloorMod": "floormod", "Div": "truncdiv", "Mod": "truncmod"},
}
"""The operation behind each class of TIR node and each intrinsic."""

Range = tuple[float, float]
_ANYTHING = (-math.inf, math.inf)


def _floor(bound: float, divisor: int) -> float:
    return bound if math.isinf(bound) else bound // divisor


def _split(term: Term, divisor: int) -> tuple[Term, Term]:
    """`quotient, rest` with `term == quotient * divisor + rest`."""
    whole = {atom: factor // divisor for atom, factor in term.factors.items() if factor % divisor == 0}
    rest = {atom: factor for atom, factor in term.factors.items() if factor % divisor}
    return Term(whole, term.offset // divisor), Term(rest, term.offset % divisor)


def _div(a: Term, b: Term) -> Term | Range:
    if b.value is None or b.value <= 0:
        return (0, a.high) if a.low >= 0 and b.low >= 0 else _ANYTHING
    quotient, rest = _split(a, b.value)
    low, high = _floor(rest.low, b.value), _floor(rest.high, b.value)
    return quotient + (int(low) if low == high else Term({Op("div", (rest, b), low, high): 1}))


def _mod(a: Term, b: Term) -> Term | Range:
    if b.value is None or b.value <= 0:
        return (0, max(b.high - 1, 0)) if b.low >= 0 else _ANYTHING
    _, rest = _split(a, b.value)
    low, high = _floor(rest.low, b.value), _floor(rest.high, b.value)
    return rest - int(low) * b.value if low == high else Term({Op("mod", (rest, b), 0, b.value - 1): 1})


def _mul(a: Term, b: Term) -> Term | Range:
    if a.value is not None or b.value is not None:
        return b * a.offset if b.factors else a * b.offset
    corners = [x * y if x and y else 0 for x in (a.low, a.high) for y in (b.low, b.high)]
    return min(corners), max(corners)


def _min(a: Term, b: Term) -> Term | Range:
    gap = a - b
    return a if gap.high <= 0 else b if gap.low >= 0 else (min(a.low, b.low), min(a.high, b.high))


def _max(a: Term, b: Term) -> Term | Range:
    gap = a - b
    return b if gap.high <= 0 else a if gap.low >= 0 else (max(a.low, b.low), max(a.high, b.high))


def _and(a: Term, b: Term) -> Term | Range:
    if a.value is not None:
        a, b = b, a
    if b.value is not None:
        lowest = b.value & -b.value
        above = b.value + lowest
        if b.value == 0:
            return ZERO
        if above & above - 1 == 0:  # one run of ones
            return (a % above if above else a) - a % lowest
    bounds = [x.high for x in (a, b) if x.low >= 0]
    return (0, min(bounds)) if bounds else _ANYTHING


def _or(a: Term, b: Term) -> Term | Range:
    """The same rules hold for `xor`."""
    for wide, narrow in ((a, b), (b, a)):
        spacing = math.gcd(wide.step, wide.offset)
        if narrow.value == 0 or 0 <= narrow.low and narrow.high < spacing & -spacing:
            return a + b
    return (0, a.high + b.high) if a.low >= 0 and b.low >= 0 else _ANYTHING


def _choose(test: Term, a: Term, b: Term) -> Term | Range:
    return a if test.low >= 0 or a == b else b if test.high < 0 else (min(a.low, b.low), max(a.high, b.high))


_SIMPLIFY: dict[str, Callable[..., Term | Range]] = {
    "mul": _mul,
    "div": _div,
    "mod": _mod,
    "min": _min,
    "max": _max,
    "and": _and,
    "or": _or,
    "xor": _or,
    "pow2": lambda a: (1, 1 << int(min(max(a.high, 0), 64))),
    "choose": _choose,
}
