"""Integer terms: addresses, loop bounds and lane indices as sums of variables and a few other operations."""

from __future__ import annotations

import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np

from tilelang_pto.arith.intervals import Interval, interval
from tilelang_pto.arith.linear import Linear


@dataclasses.dataclass(frozen=True, eq=False)
class Var:
    """An integer in `[lo, hi]`. A `runtime` one is a kernel argument or data, and the others count something."""

    lo: float = -math.inf
    hi: float = math.inf
    runtime: bool = False
    size: ClassVar[int] = 0

    @property
    def variables(self) -> tuple[Var, ...]:
        return (self,)

    @functools.cached_property
    def term(self) -> Term:
        return Term({self: 1}) if self.lo != self.hi else constant(int(self.lo))

    def copy(self) -> Var:
        return dataclasses.replace(self)


class Op:
    """An operation that is not linear; `apply` builds them. `choose(c, a, b)` is `a` where `c >= 0`, else `b`."""

    def __init__(self, name: str, args: tuple[Term, ...]) -> None:
        self.name, self.args = name, args
        self.lo, self.hi = _interval(name, args)
        self.variables = tuple(dict.fromkeys(var for arg in args for var in arg.variables))
        self.size: int = 1 + sum(arg.size for arg in args)
        self._hash = hash((name, args))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or isinstance(other, Op) and (self.name, self.args) == (other.name, other.args)


class Term(Linear[Var | Op]):
    """A linear form over variables and the operations that are not linear. `size` counts its nodes."""

    def __init__(self, terms: dict[Var | Op, int], const: int = 0) -> None:
        super().__init__(terms, const)
        self.lo, self.hi = self.bounds()
        self.size: int = 1 + sum([atom.size for atom in terms])

    @functools.cached_property
    def variables(self) -> tuple[Var, ...]:
        return tuple(dict.fromkeys(var for atom in self.terms for var in atom.variables))

    @property
    def operations(self) -> list[Op]:
        return [atom for atom in self.terms if isinstance(atom, Op)]

    @property
    def value(self) -> int | None:
        return None if self.terms else self.const

    def __mul__(self, other: Term | int) -> Term:
        return apply("mul", self, other) if isinstance(other, Term) else super().__mul__(other)

    def __floordiv__(self, other: int) -> Term:
        return apply("div", self, constant(other)) if self.terms else constant(self.const // other)

    def __mod__(self, other: int) -> Term:
        return apply("mod", self, constant(other))

    def substitute(self, values: Mapping[Var, Term]) -> Term:
        if not any(var in values for var in self.variables):
            return self
        total = constant(self.const)
        for atom, factor in self.terms.items():
            if isinstance(atom, Op):
                value = apply(atom.name, *(arg.substitute(values) for arg in atom.args))
            else:
                value = values[atom] if atom in values else Term({atom: 1})
            total = total.plus(value, factor)
        return total

    def evaluate(self, values: Mapping[Var, Any]) -> Any:
        """The term at NumPy arrays of values."""
        total: Any = self.const
        for atom, factor in self.terms.items():
            if isinstance(atom, Op):
                value = _EVALUATE[atom.name](*(np.asarray(arg.evaluate(values)) for arg in atom.args))
            else:
                value = values[atom]
            if abs(factor) * max(-atom.lo, atom.hi) >= 2**60:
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
    if not any(arg.terms for arg in args):
        return constant(int(_EVALUATE[name](*(np.array([arg.const], dtype=object) for arg in args))[0]))
    simpler = _SIMPLIFY[name](*args)
    return simpler or Term({Op(name, args): 1})


def _interval(name: str, args: tuple[Any, ...]) -> tuple[float, float]:
    """Bounds on an operation as `_EVALUATE` defines it: a divisor of 0 counts as 1, and an exponent is clipped."""
    a, b = args[0], args[-1]
    if name in ("div", "mod"):
        name, args = "floor" + name, (a, Interval(b.lo or 1, b.hi or 1))
    elif name == "pow2":
        name, args = "shl", (Interval(1, 1), Interval(*(int(min(max(end, 0), 64)) for end in a.bounds())))
    return interval("select" if name == "choose" else name, args) or (-math.inf, math.inf)


def manageable(term: Term) -> bool:
    return term.size <= _LARGEST


def wrap(term: Term, bits: int, signed: bool) -> Term:
    """`term` as an integer of this width holds it."""
    least = -(1 << bits - 1) if signed else 0
    return (term - least) % (1 << bits) + least


def _truncated(a: Term, b: Term) -> Term | None:
    if b.lo < 0:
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


def _div(a: Term, b: Term) -> Term | None:
    if b.value is None or b.value <= 0:
        return None
    quotient, rest = a.divide(b.value)
    carry = Op("div", (rest, b))
    return quotient + (int(carry.lo) if carry.lo == carry.hi else Term({carry: 1}))


def _mod(a: Term, b: Term) -> Term | None:
    if b.value is None or b.value <= 0:
        return None
    _, rest = a.divide(b.value)
    low, high = _interval("div", (rest, b))
    return rest - int(low) * b.value if low == high else Term({Op("mod", (rest, b)): 1})


def _ordered(a: Term, b: Term, first: Term, second: Term) -> Term | None:
    """`first` if `a <= b` everywhere, and `second` if `a >= b` everywhere."""
    gap = a - b
    return first if gap.hi <= 0 else second if gap.lo >= 0 else None


def _and(a: Term, b: Term) -> Term | None:
    if a.value is not None:
        a, b = b, a
    if b.value is not None:
        lowest = b.value & -b.value
        above = b.value + lowest
        if b.value == 0:
            return ZERO
        if above & above - 1 == 0:  # one run of ones
            return (a % above if above else a) - a % lowest
    return None


def _or(a: Term, b: Term) -> Term | None:
    """The same rules hold for `xor`."""
    for wide, narrow in ((a, b), (b, a)):
        spacing = math.gcd(wide.step, wide.const)
        if narrow.value == 0 or 0 <= narrow.lo and narrow.hi < spacing & -spacing:
            return a + b
    return None


_SIMPLIFY: dict[str, Callable[..., Term | None]] = {
    "mul": lambda a, b: b * a.const if not a.terms else None if b.terms else a * b.const,
    "div": _div,
    "mod": _mod,
    "min": lambda a, b: _ordered(a, b, a, b),
    "max": lambda a, b: _ordered(a, b, b, a),
    "and": _and,
    "or": _or,
    "xor": _or,
    "pow2": lambda a: None,
    "choose": lambda test, a, b: a if test.lo >= 0 or a == b else b if test.hi < 0 else None,
}
