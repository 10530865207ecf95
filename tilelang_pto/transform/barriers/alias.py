"""The alias analysis: which executions of two accesses touch the same bytes."""

from __future__ import annotations

import bisect
import collections
import dataclasses
import functools
import itertools
import math
import operator
from collections.abc import Iterator, Mapping
from typing import Any

from tilelang_pto.arith.enumeration import Side, meetings
from tilelang_pto.arith.formulas import FALSE, Formula, NonNegative, all_of, less, within
from tilelang_pto.arith.solver import extremes, satisfiable
from tilelang_pto.arith.terms import ZERO, Op, Term, Var
from tilelang_pto.isa import REGISTER_BYTES
from tilelang_pto.transform.barriers.model import LANE, Access, Dependence, Kind, Loop, Part

_FAR = 1 << 40
# A hull costs about as much as this many exact tests of a pair.
_MISSES_BEFORE_HULL = 3
# Rounded addresses from data cost the solver up to a tenth of a second a pair. Later such pairs are taken to meet.
_MOST_HARD_PAIRS = 150

Envelope = tuple[Term, int]
"""A start that does not depend on the lane, and a length."""


@functools.cache
def _lane(low: int, high: int, later: bool) -> Var:
    """Footprints share their lane variables, so that pairs which differ only by a shift give the same formula."""
    return Var(low, high)


@dataclasses.dataclass(frozen=True)
class Footprint:
    """`size` bytes at `address`, for each value of `lane` at which `active` holds."""

    lane: Var
    address: Term
    size: int
    active: Formula
    extent: tuple[float, float]
    """Bounds on the bytes of all executions."""

    @property
    def intricate(self) -> bool:
        """Whether anything but sums decides the bytes."""
        return self.address.size > 1 or any(item.size > 1 for item in self.active.conjuncts)

    @functools.cached_property
    def rounds_data(self) -> bool:
        """Whether a run-time value goes through a division or a clamp on its way to the address."""
        return any(var.runtime for op in self.address.operations for var in op.variables)

    def renamed(self, names: Mapping[Var, Term]) -> Footprint:
        lane = _lane(self.lane.lo, self.lane.hi, True)
        names = {**names, self.lane: lane.term}
        return Footprint(lane, self.address.substitute(names), self.size, self.active.substitute(names), self.extent)

    def envelope(self) -> Envelope:
        varying = Term({atom: k for atom, k in self.address.terms.items() if self.lane in atom.variables})
        if math.isinf(varying.hi - varying.lo):
            return Var().term, self.size
        return self.address - varying + int(varying.lo), int(varying.hi - varying.lo) + self.size

    def hull(self) -> Envelope:
        """A tight envelope, from the solver: it leaves out inactive lanes, and sees through rounding and clamping."""
        start = _trend(self.address, self.lane)
        low, high = extremes(self.address - start, self.active)
        return self.envelope() if math.isinf(high - low) else (start + int(low), int(high - low) + self.size)


def _trend(address: Term, lane: Var) -> Term:
    """A term without `lane` that `address` probably stays close to."""
    trend = ZERO
    for atom, factor in address.terms.items():
        if isinstance(atom, Op) and atom.name in ("min", "max", "div") and (number := atom.args[1].value) is not None:
            inner = _trend(atom.args[0], lane) * factor
            if atom.name != "div" or number > 0 and inner.step % number == 0:
                trend += inner // number if atom.name == "div" else inner
                continue
        if lane not in atom.variables:
            trend += Term({atom: factor})
    return trend


def footprint(part: Part) -> Footprint | None:
    """The bytes that `part` uses, or None if there are none."""
    access = part.access
    low, high = part.lanes[0], part.lanes[-1]
    for bound in access.active.conjuncts:
        if isinstance(bound, NonNegative) and bound.term.terms == {LANE: 1}:
            low = max(low, -bound.term.const)
        elif isinstance(bound, NonNegative) and bound.term.terms == {LANE: -1}:
            high = min(high, bound.term.const)
    spacing = _spacing(access)
    low, high = -(-low // spacing), high // spacing
    if low > high:
        return None
    lane = _lane(low, high, False)
    address, size = access.address.substitute({LANE: lane.term * spacing}), access.size
    active = access.active.substitute({LANE: lane.term * spacing}) & access.block.guard
    extent = max(address.lo, -_FAR), min(address.hi, _FAR) + size
    if access.buffer and decided_at_run_time(address, active):
        # Run-time values are trusted to keep an access in its buffer, or at least its start.
        inside = access.address.substitute({LANE: ZERO}) if access.overhangs else address
        active &= within(inside, access.buffer.start, access.buffer.stop)
        stop = access.buffer.stop + max((address - inside).hi, 0)
        extent = max(extent[0], access.buffer.start), min(extent[1], stop)
    if active is FALSE:
        return None
    first = address - lane.term * size
    if lane not in (*active.variables, *first.variables) and low < high:
        address, size = first + low * size, (high - low + 1) * size
    return Footprint(lane, address, size, active, extent)


def _spacing(access: Access) -> int:
    """Narrow data may be scattered from every second or fourth lane. Counting only those keeps its address affine."""
    if not any(LANE in op.variables for op in access.address.operations):
        return 1
    for spacing in (1, 2):
        between = Var(0, REGISTER_BYTES // (2 * spacing) - 1).term * (2 * spacing) + spacing
        if access.active.substitute({LANE: between}) is not FALSE:
            return spacing
    return 4


def decided_at_run_time(address: Term, active: Formula) -> bool:
    limits = [item for item in active.conjuncts if any(var in address.variables for var in item.variables)]
    variables = (*address.variables, *(var for item in limits for var in item.variables))
    return any(var.runtime or math.isinf(var.hi) for var in variables)


def _later_start(start: Term, carrier: Loop | None) -> Term:
    """`start` in a later iteration of `carrier`, as far as possible in terms of the distance to that iteration."""
    if carrier is None:
        return start
    distance = Var(1, carrier.var.hi - carrier.var.lo)
    start, renamed = start.substitute(carrier.later), carrier.later[carrier.var].variables[0]
    return start + (carrier.var.term + distance.term - renamed.term) * start.terms.get(renamed, 0)


class _Ordered:
    """Parts sorted by a number, to get those in a range of it as a bit set."""

    def __init__(self, entries: list[tuple[float, int]]) -> None:
        entries = sorted(entries)
        self.keys = [key for key, _ in entries]
        self.bits = [bit for _, bit in entries]
        self._before = list(itertools.accumulate((1 << bit for bit in self.bits), operator.or_, initial=0))

    def between(self, low: float, high: float) -> int:
        """The parts whose number lies strictly between the two."""
        return self._before[bisect.bisect_left(self.keys, high)] & ~self._before[bisect.bisect_right(self.keys, low)]


class Aliases:
    """Answers alias questions for one function. Sorted indexes keep it from looking at every pair of accesses."""

    def __init__(self, parts: list[Part]) -> None:
        self.parts = {part.bit: part for part in parts}
        self._footprints = {part.bit: found for part in parts if (found := footprint(part))}
        self._envelopes = {bit: found.envelope() for bit, found in self._footprints.items()}
        self._overlaps: dict[Dependence, Formula] = {}
        self._misses: collections.Counter[int] = collections.Counter()
        self._hard_pairs = 0
        self._satisfiable = functools.cache(satisfiable)
        self._hull = functools.cache(lambda bit: self._footprints[bit].hull())
        self._later = functools.cache(lambda bit, loop: self._footprints[bit].renamed(loop.later if loop else {}))

        extents = {bit: found.extent for bit, found in self._footprints.items()}
        starts = _Ordered([(low, bit) for bit, (low, _) in extents.items()])
        stops = _Ordered([(high, bit) for bit, (_, high) in extents.items()])
        kinds = [sum(1 << bit for bit in extents if self.parts[bit].access.kind is kind) for kind in Kind]
        rivals = [sum(kinds[a] for a in Kind if (a.stores or b.stores) and not (a.scalar and b.scalar)) for b in Kind]
        self.near = {
            bit: rivals[self.parts[bit].access.kind] & starts.between(-math.inf, high) & stops.between(low, math.inf)
            for bit, (low, high) in extents.items()
        }
        """For each part, those whose bytes over the whole function may meet its own, and whose order matters."""

        families: dict[Any, list[tuple[float, int]]] = {}
        for bit, (start, length) in self._envelopes.items():
            families.setdefault((start.slope, length), []).append((start.const, bit))
        self._family = {bit: family for family in map(_Ordered, families.values()) for bit in family.bits}

    def dependences(self, later: Part, candidates: int, carrier: Loop | None) -> Iterator[Dependence]:
        """The dependences of `later` on the parts in `candidates`, roughly the nearest first."""
        while candidates:
            nearest = candidates.bit_length() - 1
            family = self._family[nearest]
            chosen = candidates & family.between(-math.inf, math.inf)
            candidates ^= chosen
            for bit in self._in_reach(nearest, chosen, later, carrier):
                dependence = Dependence(self.parts[bit], later, carrier)
                if self.overlap(dependence) is not FALSE:
                    yield dependence

    def _in_reach(self, member: int, chosen: int, later: Part, carrier: Loop | None) -> Iterator[int]:
        """Those of `chosen`, which all move like `member`, that pass an interval test and a divisibility test."""
        (start, length), (later_start, later_length) = self._envelopes[member], self._envelopes[later.bit]
        if carrier is not None and carrier.var.lo == carrier.var.hi:
            return
        gap = _later_start(later_start, carrier) - (start - start.const)
        chosen &= self._family[member].between(gap.lo - length, gap.hi + later_length)
        step = gap.step
        while chosen:
            bit = chosen.bit_length() - 1
            chosen ^= 1 << bit
            ahead = gap.const - self._envelopes[bit][0].const + later_length - 1
            if not step or ahead % step < length + later_length - 1:
                yield bit

    def overlap(self, dependence: Dependence) -> Formula:
        """The pairs of executions that meet. The later one is in the variables of `carrier.later`."""
        if dependence not in self._overlaps:
            bits = dependence.earlier.bit, dependence.later.bit
            hard = all(self._footprints[bit].rounds_data for bit in bits)
            self._hard_pairs += hard
            if hard and self._hard_pairs > _MOST_HARD_PAIRS:
                found = self._both_run(dependence)
            elif self._apart(dependence) or not self._satisfiable(found := self._overlap(dependence)):
                found = FALSE
                self._misses.update(bits)
            self._overlaps[dependence] = found
        return self._overlaps[dependence]

    def _apart(self, dependence: Dependence) -> bool:
        """Accesses that keep proving disjoint get a hull each, which spares the solver most further pairs."""
        bits = dependence.earlier.bit, dependence.later.bit
        if max(self._misses[bit] for bit in bits) < _MISSES_BEFORE_HULL:
            return False
        if not any(self._footprints[bit].intricate for bit in bits):
            return False
        (start, length), (later_start, later_length) = map(self._hull, bits)
        gap = _later_start(later_start, dependence.carrier) - start
        return not self._satisfiable(within(gap, 1 - later_length, length))

    def _pair(self, dependence: Dependence) -> tuple[Footprint, Footprint]:
        return self._footprints[dependence.earlier.bit], self._later(dependence.later.bit, dependence.carrier)

    def _both_run(self, dependence: Dependence) -> Formula:
        (a, b), carrier = self._pair(dependence), dependence.carrier
        ordered = [less(carrier.var.term, carrier.later[carrier.var])] if carrier else []
        return all_of((a.active, b.active, *ordered))

    def _overlap(self, dependence: Dependence) -> Formula:
        (a, b), context = self._pair(dependence), self._both_run(dependence)
        listed = meetings(Side(a.lane, a.address, a.size), Side(b.lane, b.address, b.size), context)
        if listed is not None:
            return listed
        return context & within(b.address - a.address, 1 - b.size, a.size)
