"""Registers as a graph of values, and which of their lanes are used.

A stale value in a lane that nothing uses changes no result, so a load counts only for the lanes that reach a store, a
reduction or an address. They are found backwards from those uses, as formulas in `LANE` and the loop variables.
"""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tilelang_pto.arith.formulas import FALSE, TRUE, Formula, all_of, any_of, equal, exists, less, within
from tilelang_pto.arith.terms import Term, Var
from tilelang_pto.isa import REGISTER_BYTES
from tilelang_pto.tir.ub_buffers import Buffer
from tilelang_pto.transform.barriers.model import LANE, Access, Block, Loop


@dataclasses.dataclass(eq=False)
class Value:
    """A scalar, a pointer, a vector or a mask."""

    block: Block
    lanes: int = 1
    width: int = 4
    """Bytes in a lane."""
    deps: tuple[int, ...] = (0,)
    """One bit set for each physical register."""
    term: Term | None = None
    """An integer's value or a pointer's byte address, if known."""
    may: Formula = TRUE
    must: Formula = FALSE
    """Where a mask or a boolean may be true, and where it must be."""
    edges: list[Edge] = dataclasses.field(default_factory=list)
    traced: bool = False
    """Some lane may come from a vector load. Edges to other values are left out."""
    load: Access | None = None
    is_mask: bool = False
    in_ub: bool = False
    buffer: Buffer | None = None
    """Where a pointer points."""
    selects: tuple[Value, ...] = ()
    """The two sides of a select."""
    spread: bool = False
    """Each lane may have a register to itself, as after a reduction whose groups are whole registers."""

    @property
    def registers(self) -> list[range]:
        """The lanes of each physical register."""
        each = 1 if self.spread else REGISTER_BYTES // self.width
        return [range(first, min(first + each, self.lanes)) for first in range(0, self.lanes, each)]


class Edge(NamedTuple):
    """Where `when` holds, lane `LANE` of a result reads `run` lanes of `source` from `first`, or just its own."""

    source: Value
    when: Formula = TRUE
    first: Term | None = None
    run: int = 1
    block: Block | None = None
    """Where the source is read, if not where the result is defined."""
    back: Loop | None = None
    """The source belongs to this loop's previous iteration."""


class Use(NamedTuple):
    value: Value
    lanes: Formula
    block: Block


def deps_through(edges: Iterable[Edge], results: list[range]) -> tuple[int, ...]:
    """The deps of each register of a result. Masks do not matter: an instruction waits for whole registers."""
    deps = [0] * len(results)
    for edge in edges:
        source = edge.source
        for index, result in enumerate(results):
            if len(source.deps) == 1:
                deps[index] |= source.deps[0]
                continue
            for held, bits in zip(source.registers, source.deps, strict=True):
                if bits and _reads(edge, result, held):
                    deps[index] |= bits
    return tuple(deps)


def _reads(edge: Edge, result: range, held: range) -> bool:
    if edge.first is None:
        return result.start < held.stop and held.start < result.stop
    if any(var is not LANE for var in edge.first.variables):
        return False
    first = edge.first.evaluate({LANE: np.array(result)})
    return bool(np.any((first < held.stop) & (first + edge.run > held.start)))


def used_lanes(values: list[Value], uses: Iterable[Use]) -> dict[Value, Formula]:
    """The lanes of each value that reach one of `uses`. `values` are in program order."""
    used: dict[Value, Formula] = {}
    waiting: set[Value] = set()
    trips: collections.Counter[Value] = collections.Counter()

    def add(value: Value, lanes: Formula, block: Block) -> None:
        if not value.traced:
            return
        before = used.get(value, FALSE)
        if before is not TRUE:
            after = _simplified(before | _seen_from(value.block, lanes, block), value.lanes)
            if after != before:
                used[value] = after
                waiting.add(value)

    for use in uses:
        add(*use)
    while waiting:
        for value in reversed(values):
            if value in waiting:
                waiting.remove(value)
                trips[value] += 1
                for edge in value.edges:
                    lanes = _source_lanes(edge, used[value] & edge.when, value.lanes)
                    if edge.back is not None:
                        lanes = _one_iteration_earlier(edge.back, lanes, trips[value])
                    add(edge.source, lanes, edge.block or value.block)
    return used


def _source_lanes(edge: Edge, lanes: Formula, count: int) -> Formula:
    if edge.first is None or lanes is FALSE:
        return lanes
    lane = Var(0, count - 1)
    first = edge.first.substitute({LANE: lane.term})
    return exists(lane, lanes.substitute({LANE: lane.term}) & within(LANE.term, first, first + edge.run))


def _one_iteration_earlier(loop: Loop, lanes: Formula, trip: int) -> Formula:
    """Exact for a value that goes round once. One that goes round again gets the lanes that any iteration uses."""
    if trip > 6:
        return TRUE
    if trip > 1:
        return _in_any_iteration(loop, lanes)
    following = loop.var.term + 1
    return _without_data(loop, lanes).substitute({loop.var: following}) & less(following, loop.stop)


def _without_data(loop: Loop, lanes: Formula) -> Formula:
    return lanes.assuming([var for var in loop.body.variables if var is not loop.var], TRUE)


def _in_any_iteration(loop: Loop, lanes: Formula) -> Formula:
    lanes = _without_data(loop, lanes & loop.body.condition)
    if loop.var not in lanes.variables:
        return lanes
    bound = loop.var.copy()
    return exists(bound, lanes.substitute({loop.var: bound.term}))


def _seen_from(outer: Block, lanes: Formula, inner: Block) -> Formula:
    """The lanes that some execution of `inner` uses, in the variables of an enclosing block."""
    for block in reversed(inner.lineage[len(outer.lineage) :]):
        lanes = _in_any_iteration(block.owner, lanes) if isinstance(block.owner, Loop) else lanes & block.condition
    return lanes


def _simplified(lanes: Formula, count: int) -> Formula:
    """Keep formulas small: list the lanes where they are constant, and give up on what has grown too large."""
    if lanes.size > 400:
        lanes = all_of(item for item in lanes.conjuncts if item.size <= 40)
    if lanes.size < 2 or lanes.variables != (LANE,):
        return lanes
    try:
        chosen = np.flatnonzero(lanes.evaluate({LANE: np.arange(count)}))
    except OverflowError:  # a quantifier over the iterations of a run-time loop
        return lanes
    return min(_listed(chosen, count), lanes, key=lambda formula: formula.size)


def _listed(chosen: np.ndarray, count: int) -> Formula:
    """A formula for a constant set of lanes: a union of runs, or evenly spaced lanes."""
    if len(chosen) in (0, count):
        return TRUE if len(chosen) else FALSE
    gaps = np.diff(chosen)
    spacing = int(np.gcd.reduce(gaps)) if len(chosen) > 2 else 1
    runs = np.split(chosen, np.flatnonzero(gaps > spacing) + 1)
    spans = any_of(within(LANE.term, int(run[0]), int(run[-1]) + 1) for run in runs)
    return spans & equal(LANE.term % spacing, int(chosen[0]) % spacing)
