"""Runs many trips of a vector function's loop at once, so that each step has enough lanes to be worth its overhead.

The steps are the usual ones, on a row for each core and trip. What depends on a carried value follows trip by trip.
Trips that meet a race, an error or a branch that they disagree on are left to the plain loop, which reports it.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import Any, Protocol

import numpy as np

from tilelang_pto import isa
from tilelang_pto.isa.effects import Addressing
from tilelang_pto.mir.program import Block, Op, Program, Value
from tilelang_pto.sim import scalars
from tilelang_pto.sim.engine import extents
from tilelang_pto.sim.engine.cores import Cores, Diverge, Env
from tilelang_pto.sim.engine.lanes import Lanes, Ramp
from tilelang_pto.sim.engine.trips import OneByOne, Trips
from tilelang_pto.sim.errors import SimError

#: Cores times trips. The values of this many rows still fit a processor's cache.
ROWS = 1024
_FEWEST_TRIPS = 3
_LINEAR = ("add", "sub", "mul", "addptr", "cast", "castptr", "bitcast")
_Step = Callable[[Any, Env], object]


class _Steps(Protocol):
    program: Program
    builders: Any


def _fits(op: Op) -> bool:
    if op.name in scalars.NAMES or op.name in ("for", "if", "undefined"):
        return True
    entry = isa.entry_of(op.name)
    if entry is None or entry.access is None:
        return bool(entry and entry.meaning)
    return entry.access.addressing is not Addressing.INDEXED_BLOCKS


def _is_pure(op: Op) -> bool:
    entry = isa.entry_of(op.name)
    return not (op.regions or (entry and entry.access))


def _reads(program: Program, ops: Sequence[Op]) -> set[Value]:
    block = Block(ops=list(ops))
    return {*block.use_counts(), *(value for op in block.walk() for value in extents.also_read(program, op))}


def _carried_ops(program: Program, loop: Op) -> list[Op]:
    """The operations of the body that depend on an earlier trip."""
    body = loop.regions[0]
    carried, found = set(body.args[1:]), []
    for op in body.ops if carried else ():
        if not carried.isdisjoint(_reads(program, [op])):
            carried.update(op.results)
            found.append(op)
    return found


def _linear(op: Op, step: _Step) -> _Step:
    """`step`, which keeps a `Ramp` as one. If neither end has wrapped, nothing between them has."""
    function = scalars.on_ints(op.name, op.attrs, [value.type for value in op.operands], op.results[0].type)
    if function is None:
        return step
    ids, out, dtype = [value.id for value in op.operands], op.results[0].id, scalars.element(op.results[0].type)
    most = 1 if op.name == "mul" else 2

    @functools.lru_cache(maxsize=256)
    def line(trips: int, *operands: tuple[int, int]) -> tuple[int, int] | None:
        first, second, last = (function(*[at + trip * by for at, by in operands]) for trip in (0, 1, trips - 1))
        linear = sum(by != 0 for _, by in operands) <= most and last - first == (second - first) * (trips - 1)
        return (first, second - first) if linear else None

    def run(trips: Trips, env: Env) -> object:
        operands = []
        for slot in ids:
            x = env[slot]
            if type(x) is not int and type(x) is not Ramp:
                return step(trips, env)
            operands.append((x.first, x.step) if isinstance(x, Ramp) else (x, 0))
        if (found := line(trips.width, *operands)) is None:
            return step(trips, env)
        env[out] = Ramp(*found, trips.width, len(trips.cores.ids), dtype) if found[1] else found[0]
        return None

    return run


class _Body:
    """Operations to run in all the trips of a group. Each value is dropped after its last use, to reuse its memory."""

    def __init__(self, loop: WideLoop, ops: Sequence[Op], kept: Collection[Value]) -> None:
        self._loop, self.calls = loop, Counter[str]()
        self._steps: list[tuple[_Step, list[int]]] = []
        unseen = {value for op in ops for value in op.results if op.name != "undefined" and value not in kept}
        for op in reversed(ops):
            dead = unseen.intersection(_reads(loop.code.program, [op]))
            unseen -= dead
            if op.name != "undefined":
                self._steps.append((self._step(op), [value.id for value in dead]))
        self._steps.reverse()

    def _step(self, op: Op) -> _Step:
        if op.regions:
            regions = [_Body(self._loop, region.ops, region.results) for region in op.regions]
            if op.name == "if":
                return functools.partial(_if, op, regions)
            return functools.partial(_for, op, regions[0], self._loop.cost(op.regions[0]))
        self.calls[op.alias or op.bare_name] += 1
        step: _Step = self._loop.code.builders[op.name](self._loop.code, op)
        return _linear(op, step) if op.name in _LINEAR else step

    def run(self, trips: Trips, env: Env) -> None:
        for step, dead in self._steps:
            step(trips, env)
            for slot in dead:
                env[slot] = None


def _assign(env: Env, targets: Sequence[Value], sources: Sequence[Value]) -> None:
    for target, value in zip(targets, [env[source.id] for source in sources], strict=True):
        env[target.id] = value


def _if(op: Op, arms: list[_Body], trips: Trips, env: Env) -> None:
    taken = trips.uniform(op, env[op.operands[0].id], "a branch")
    trips.decisions.append(taken)
    trips.tally(arms[not taken].calls)
    arms[not taken].run(trips, env)
    _assign(env, op.results, op.regions[not taken].results)


def _for(op: Op, body: _Body, cost: int, trips: Trips, env: Env) -> None:
    start, stop, step = (trips.uniform(op, env[bound.id], "a loop bound") for bound in op.operands[:3])
    if step <= 0:
        raise OneByOne
    count, (index, *carried) = max(0, -((start - stop) // step)), op.regions[0].args
    trips.spend(op, count * cost)
    trips.tally(body.calls, count)
    trips.decisions.append(count)
    _assign(env, carried, op.operands[3:])
    for position in range(start, stop, step):
        env[index.id] = position
        body.run(trips, env)
        _assign(env, carried, op.regions[0].results)
    _assign(env, op.results, carried)


class WideLoop:
    """`cost` gives the steps that one pass through a loop's body counts as."""

    def __init__(self, code: _Steps, loop: Op, cost: Callable[[Block], int]) -> None:
        self.code, self.cost, self._loop = code, cost, loop
        #: After a failure, the loop runs plainly this many times, and after the next twice as many.
        self._rest, self._penalty = 0, 1

    @functools.cached_property
    def _serial(self) -> list[Op]:
        return _carried_ops(self.code.program, self._loop)

    @functools.cached_property
    def _outer_values(self) -> list[Value] | None:
        """What the body reads from outside the loop, or None if it cannot run wide."""
        body = self._loop.regions[0]
        if not (all(map(_fits, body.walk())) and all(map(_is_pure, self._serial))):
            return None
        inside, used = {self._loop, *body.walk()}, _reads(self.code.program, body.ops)
        return [value for value in used if value.const is None and value.op not in inside]

    @functools.cached_property
    def _inner_trips(self) -> int:
        """The most trips that a loop inside this one could run at once instead."""
        loops = (op for op in self._loop.regions[0].walk() if op.name == "for")
        free = (op for op in loops if not _carried_ops(self.code.program, op))
        bounds = ([bound.const for bound in op.operands[:3]] for op in free)
        return max((len(range(*each)) for each in bounds if None not in each), default=0)

    @functools.cached_property
    def _stages(self) -> tuple[_Body, _Body, list[Value]]:
        """What runs at once, what runs trip by trip, and the values that the first hands to the second."""
        body, serial = self._loop.regions[0], self._serial
        wide = [op for op in body.ops if op not in serial]
        used = {*_reads(self.code.program, serial), *body.results}
        handed = [value for value in (body.args[0], *(x for op in wide for x in op.results)) if value in used]
        return _Body(self, wide, handed), _Body(self, serial, body.results), handed

    def run(self, cores: Cores, env: Env, start: int, step: int, counts: int | Lanes) -> int:
        """Run as many trips as possible of each core's count, from the first on, and return how many those are."""
        if isinstance(counts, Lanes) and not cores.may_share_order():
            return 0
        count, most = counts if isinstance(counts, int) else int(counts.data.max()), ROWS // len(cores.ids)
        if min(count, most) < _FEWEST_TRIPS or cores.doubts or self._outer_values is None:
            return 0
        if min(count, most) < min(self._inner_trips, most):
            return 0
        if self._rest:
            self._rest -= 1
            return 0
        done = 0
        for parts in range(-(-count // most), 0, -1):
            width = (count - done) // parts
            alive = None if isinstance(counts, int) else counts.data > done + np.arange(width)
            trips = Trips(cores, env, width, None if alive is None or alive.all() else alive)
            try:
                self._run_trips(trips, env, start + done * step, step)
            except (OneByOne, Diverge, SimError):
                break
            done += trips.width
            cores.poll(self._loop)
        self._rest, self._penalty = (0, 1) if done else (self._penalty - 1, 2 * self._penalty)
        return done

    def _run_trips(self, trips: Trips, env: Env, start: int, step: int) -> None:
        body, (wide, serial, handed) = self._loop.regions[0], self._stages
        (index, *carried), rows, row = body.args, trips.env, env.copy()
        for value in self._outer_values or ():
            rows[value.id] = trips.widened(env[value.id])
        rows[index.id] = Ramp(start, step, trips.width, len(trips.cores.ids))
        trips.spend(self._loop, self.cost(body))
        wide.run(trips, rows)
        trips.tally(wide.calls + serial.calls)
        matter = serial.calls or not set(carried).isdisjoint(body.results)  # Otherwise the last trip sets them all.
        for trip in range(0 if matter or (carried and trips.ragged) else trips.width - 1, trips.width):
            for value in handed:
                row[value.id] = trips.in_trip(rows[value.id], trip)
            serial.run(trips, row)
            given = [row[value.id] for value in body.results]
            for value, new in zip(carried, given, strict=True):
                row[value.id] = trips.carried(value, new, row[value.id], trip)
        trips.commit()
        for value in carried:
            env[value.id] = row[value.id]
