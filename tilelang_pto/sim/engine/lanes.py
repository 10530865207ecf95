"""Run-time values: their data, which of their bits cannot be trusted, and which loads they come from.

An integer or pointer that is clean, depends on no load and is the same on every core is a plain Python int.
Everything else is `Lanes`, with one row for each core, or a single row when the cores agree.
"""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tilelang_pto import isa
from tilelang_pto.isa import numerics
from tilelang_pto.isa.types import Array
from tilelang_pto.sim import scalars
from tilelang_pto.sim.errors import Hazard


@dataclasses.dataclass(frozen=True)
class Undefined:
    """Bits with no defined value. A value keeps only the first origin that it meets, among those with one `key`."""

    line: int = dataclasses.field(compare=False)
    origin: str = dataclasses.field(compare=False)
    #: Each read outside a buffer has its own, so that it is blamed for its own lanes only.
    key: Any = None


class Stray(Undefined):
    """Undefined bits that come of an access outside its buffer. Unlike the others, they never pass as poison."""


@dataclasses.dataclass(frozen=True)
class Fault:
    """Lanes that an instruction got illegal operands for. Like raced lanes, they are an error once used."""

    line: int
    message: str


Cause = Undefined | Fault | Hazard
#: For each cause, the bits that it taints: unsigned integers as wide as the data, or booleans for a mask.
Taint = dict[Cause, Array]
#: For each physical register of a value, the accesses that come before it, as a set of bits. Empty if none do.
Deps = tuple[int, ...]
#: For each of the groups of cores that join, the rows that it gets.
Places = Sequence[Array]


@dataclasses.dataclass(eq=False, slots=True)
class Lanes:
    """`data` is (rows, lanes) and never changes. `prefix` is n for a mask with exactly its first n lanes on."""

    data: Array
    taint: Taint | None = None
    deps: Deps = ()
    prefix: int | None = None

    def for_rows(self, rows: Array) -> Lanes:
        taint = self.taint and {cause: of_rows(bits, rows) for cause, bits in self.taint.items()}
        return Lanes(of_rows(self.data, rows), pruned(taint), self.deps, self.prefix)

    def tainted(self) -> Array:
        """The bits that any cause taints."""
        return functools.reduce(operator.or_, (self.taint or {}).values(), no_bits(self.data))


class Ramp(Lanes):
    """A clean integer that moves by `step` in each of the trips that run at once. Rows are by core, then by trip."""

    __slots__ = ("first", "step", "trips", "cores", "dtype")

    def __init__(self, first: int, step: int, trips: int, cores: int, dtype: str = "index") -> None:
        self.first, self.step, self.trips, self.cores, self.dtype = first, step, trips, cores, dtype
        self.taint, self.deps, self.prefix = None, (), None

    @property
    def last(self) -> int:
        return self.first + (self.trips - 1) * self.step

    @property
    def data(self) -> Array:  # type: ignore[override]
        return _ramp(self.first, self.step, self.trips, self.cores, self.dtype)

    def __add__(self, other: Address) -> Any:
        if not isinstance(other, int | Ramp):
            return self.data + other
        first, step = (other, 0) if isinstance(other, int) else (other.first, other.step)
        return Ramp(self.first + first, self.step + step, self.trips, self.cores)

    __radd__ = __add__

    def __mul__(self, factor: int) -> Ramp:
        return Ramp(self.first * factor, self.step * factor, self.trips, self.cores)


#: A byte address: the same in every row, or a column.
Address = int | Ramp | Array


@functools.lru_cache(maxsize=256)
def _ramp(first: int, step: int, trips: int, cores: int, dtype: str) -> Array:
    values = np.array([first + trip * step for trip in range(trips)], isa.scalar_dtype(dtype))
    return np.tile(values, cores)[:, None]


def common_deps(values: Sequence[Lanes], foreign: Sequence[int]) -> Deps:
    """The deps of a value that is one of `values`. Each comes from a path on which its `foreign` events are absent."""
    registers = max(len(value.deps) for value in values)
    each = ([deps | absent for deps in regroup(x.deps, registers)] for x, absent in zip(values, foreign, strict=True))
    return tuple(functools.reduce(operator.and_, column) for column in zip(*each, strict=True))


def value_for_rows(value: Any, rows: Array) -> Any:
    return value.for_rows(rows) if isinstance(value, Lanes) else value


def undefined(data: Array, line: int, origin: str) -> Lanes:
    return Lanes(data, {Undefined(line, origin): ~no_bits(data)})


def of_rows(array: Array, rows: Array) -> Array:
    return array if len(array) == 1 else array[rows]


def stacked(arrays: Sequence[Array], places: Places) -> Array:
    """The array of a joined group, given those of its parts."""
    first = arrays[0]
    if len(first) == 1 and all(array is first for array in arrays):
        return first
    whole = np.empty((sum(map(len, places)), first.shape[1]), first.dtype)
    for array, rows in zip(arrays, places, strict=True):
        whole[rows] = array
    return whole


@functools.lru_cache(maxsize=4096)
def _literal(value: int, dtype: str) -> Lanes:
    return Lanes(scalars.literal(value, dtype))


def as_lanes(value: int | Lanes, dtype: str) -> Lanes:
    return value if isinstance(value, Lanes) else _literal(value, dtype)


def bits_of(data: Array) -> Array:
    return data if data.dtype == np.bool_ else numerics.raw(data)


def no_bits(data: Array) -> Array:
    return np.zeros((1, data.shape[-1]), bits_of(data).dtype)


def whole_lanes(flagged: Array, data: Array) -> Array:
    """All the bits of the `flagged` lanes of `data`."""
    lanes: Array = (flagged if flagged.dtype == np.bool_ else flagged != 0) * ~no_bits(data)
    return lanes


def pruned(taint: Taint | None) -> Taint | None:
    return taint and {cause: bits for cause, bits in taint.items() if bits.any()} or None


def with_cause(taint: Taint | None, cause: Cause, bits: Array) -> Taint | None:
    if not bits.any():
        return taint
    taint = dict(taint or {})
    taint[cause] = taint[cause] | bits if cause in taint else bits
    return taint


def spread(inputs: Sequence[Lanes], rule: Callable[[list[Array]], Any], results: int = 1) -> list[Taint | None]:
    """The taint of each result. `rule` maps the bits that one cause taints in each input to those in the results."""
    if not any([value.taint for value in inputs]):  # noqa: C419
        return [None] * results
    taints: list[Taint] = [{} for _ in range(results)]
    for cause in dict.fromkeys(cause for value in inputs for cause in value.taint or ()):
        planes = [value.taint[cause] if cause in (value.taint or ()) else no_bits(value.data) for value in inputs]  # type: ignore[index]
        outcome = rule(planes)
        for taint, bits in zip(taints, outcome if isinstance(outcome, tuple) else (outcome,), strict=True):
            taint[cause] = bits_of(bits)
    return list(map(pruned, taints))


def any_lane(planes: Sequence[Array]) -> Array:
    """The lanes in which any of `planes` has a bit set."""
    return functools.reduce(operator.or_, (plane != 0 for plane in planes))


def regroup(deps: Deps, registers: int) -> Deps:
    """`deps` for a value that holds the same lanes in another number of registers."""
    have = len(deps)
    if have == registers:
        return deps
    if have < registers:
        return tuple(deps[k * have // registers] if have else 0 for k in range(registers))
    each = have // registers
    return tuple(functools.reduce(operator.or_, deps[k : k + each]) for k in range(0, have, each))


def joined(inputs: Sequence[Lanes], registers: int) -> Deps:
    """The deps of a lane-wise result. With 0 `registers` it has as many as its widest input."""
    registers = registers or max(len(value.deps) for value in inputs)
    total: Deps = ()
    for value in inputs:
        if deps := value.deps:
            if len(deps) != registers:
                deps = regroup(deps, registers)
            total = tuple(map(operator.or_, total, deps)) if total else deps
    return total
