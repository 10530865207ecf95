"""Sums of multiples of atoms, the form in which addresses are compared."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Generic, TypeVar

Atom = TypeVar("Atom")
Form = TypeVar("Form", bound="Linear[Any]")


class Linear(Generic[Atom]):
    """`const + sum(coefficient * atom)`, in unbounded integers. A form is never changed, and no coefficient is 0.

    Atoms keep their order of arrival, so that no result depends on a hash.
    """

    __slots__ = ("_bounds", "_slope", "const", "terms")

    def __init__(self, terms: dict[Atom, int], const: int = 0) -> None:
        self.terms, self.const = terms, const
        self._bounds: tuple[Any, Any] | None = None
        self._slope: frozenset[tuple[Atom, int]] | None = None

    def __hash__(self) -> int:
        return hash((self.slope, self.const))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Linear) and self.const == other.const and self.terms == other.terms

    def plus(self: Form, other: Form, times: int = 1) -> Form:
        """`self + other * times`."""
        terms = self.terms
        if times == -1 and terms == other.terms:
            terms = {}
        elif other.terms and times:
            terms = terms.copy()
            for atom, coefficient in other.terms.items():
                if total := terms.get(atom, 0) + coefficient * times:
                    terms[atom] = total
                else:
                    del terms[atom]
        return type(self)(terms, self.const + other.const * times)

    def __add__(self: Form, other: Form | int) -> Form:
        if isinstance(other, Linear):
            return self.plus(other)
        return type(self)(self.terms, self.const + other) if other else self

    def __sub__(self: Form, other: Form | int) -> Form:
        return self.plus(other, -1) if isinstance(other, Linear) else self + -other

    def __mul__(self: Form, factor: int) -> Form:
        if factor == 1:
            return self
        terms = {atom: coefficient * factor for atom, coefficient in self.terms.items()} if factor else {}
        return type(self)(terms, self.const * factor)

    def divide(self: Form, divisor: int) -> tuple[Form, Form]:
        """`quotient, rest` with `self == quotient * divisor + rest`. The rest has the terms that do not divide."""
        whole = {atom: value // divisor for atom, value in self.terms.items() if value % divisor == 0}
        rest = {atom: value for atom, value in self.terms.items() if value % divisor}
        return type(self)(whole, self.const // divisor), type(self)(rest, self.const % divisor)

    def over(self: Form, divisor: int) -> Form:
        """The quotient, rounded down, where `divisor` divides every coefficient."""
        return self.divide(divisor)[0]

    def split(self: Form, wanted: Callable[[Any, int], bool]) -> tuple[Form, Form]:
        """The terms that `wanted` accepts, and the rest with the constant."""
        chosen = {atom: value for atom, value in self.terms.items() if wanted(atom, value)}
        rest = {atom: value for atom, value in self.terms.items() if atom not in chosen}
        return type(self)(chosen), type(self)(rest, self.const)

    def bounds(self: Linear[Any]) -> tuple[Any, Any]:
        """The least and the greatest value, for atoms that have `lo` and `hi`."""
        if self._bounds is None:
            low = high = self.const
            for atom, value in self.terms.items():
                low += value * (atom.lo if value > 0 else atom.hi)
                high += value * (atom.hi if value > 0 else atom.lo)
            self._bounds = low, high
        return self._bounds

    @property
    def slope(self) -> frozenset[tuple[Atom, int]]:
        """A key that is equal for forms that differ by a constant."""
        if self._slope is None:
            self._slope = frozenset(self.terms.items())
        return self._slope

    @property
    def step(self) -> int:
        """Any two values differ by a multiple of this."""
        return math.gcd(*self.terms.values())

    def multiple_of(self, factor: int) -> bool:
        return math.gcd(self.const, *self.terms.values()) % factor == 0
