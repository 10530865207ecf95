"""A rough run of machine code on an out-of-order core, to choose between forms of one region."""

from __future__ import annotations

from collections import Counter, defaultdict, deque

from tilelang_pto.codegen.instructions import CONTROL, WRITES, cost, scalar_sources, vector_sources
from tilelang_pto.ir.expr import Expr
from tilelang_pto.ir.region import Estimate
from tilelang_pto.ir.stmt import Buffer, For, If, Loop, Ref, expected_trips
from tilelang_pto.isa import types
from tilelang_pto.isa.costs import cost_of
from tilelang_pto.isa.machine import BLOCK_BYTES
from tilelang_pto.isa.planning import BRANCH, CAPACITY, INSTRUCTION_WINDOW
from tilelang_pto.mir.program import Block, Op

_FETCH = 1 / 1.7
"""Cycles for an instruction that has not run before."""
_BARRIER = 20
_SCALAR_LOADS_APART = cost_of("scalar_load").interval
_REMEMBERED = 128
_LOOP_START = 4
_SAMPLED_TRIPS = 6
_SAMPLED_INSTRUCTIONS = 150
_BUDGET = 10_000
"""Instructions after which each loop is sampled once: twice at every level is exponential in the depth of a nest."""


class _Core:
    def __init__(self, code: Block) -> None:
        self._facts = {
            op: (scalar_sources(op), vector_sources(op), *cost(op)) for op in code.walk() if op.name not in CONTROL
        }
        self.skipped = self.now = self.end = self._next_scalar_load = 0.0
        self._ready: dict[Op | Buffer, float] = {}
        self._started: deque[float] = deque([0.0] * INSTRUCTION_WINDOW, INSTRUCTION_WINDOW)
        self._busy = {unit: defaultdict[int, int](int) for unit in CAPACITY}
        self._count = 0
        self._counters: dict[Expr, int] = {}
        self._pending: dict[bool, deque[tuple[Buffer, int, int]]] = {
            side: deque(maxlen=_REMEMBERED) for side in (False, True)
        }
        self._finished = dict.fromkeys((False, True), 0.0)
        self._fence = dict.fromkeys((False, True), 0.0)

    def _ordered(self, ref: Ref, writes: bool) -> float:
        """When the barriers let an access start. Addresses that data decides are taken to collide."""
        size, known = types.itemsize(ref.dtype), not ref.indexed and ref.form.terms.keys() <= self._counters.keys()
        start = ref.form.const + sum(self._counters[var] * step for var, step in ref.form.terms.items()) if known else 0
        length = BLOCK_BYTES if ref.pitch else ref.width * size  # The first block stands for the others.
        span = ref.buffer, start * size, start * size + length if known else ref.buffer.nbytes
        for earlier in (True, False) if writes else (True,):
            others = self._pending[earlier]
            in_place = not earlier and span in others
            if not in_place and any(
                low < span[2] and span[1] < high for buffer, low, high in others if buffer is span[0]
            ):
                self._fence[writes] = max(self._fence[writes], self._finished[earlier], self.now) + _BARRIER
                others.clear()
        self._pending[writes].append(span)
        return self._fence[writes]

    def _wait_for(self, reads: list[Op]) -> None:
        for read in reads:
            self.now = max(self.now, self._ready.get(read, 0))

    def _issue(self, op: Op) -> None:
        (scalars, vectors, latency, units), ready = self._facts[op], self._ready
        self._wait_for(scalars)
        ref, writes = op.attrs.get("ref"), op.name in WRITES
        start = (
            ready.get(op.attrs["ref"].buffer, 0) if op.name == "get" else max([0, *[ready.get(x, 0) for x in vectors]])
        )
        in_ub = ref is not None and op.name not in ("get", "set")
        if in_ub and ref:
            start = max(start, self._ordered(ref, writes))
        if units:
            self._count += 1
            self.now = max(self.now + (0.2 if op in ready else _FETCH), self._started[0])
            start = int(max(start, self.now))
            for unit, cycles in units:
                cycle, busy, capacity = start, self._busy[unit], CAPACITY[unit]
                for _ in range(cycles):
                    while busy[cycle] >= capacity:
                        cycle += 1
                    busy[cycle] += 1
                start = max(start, cycle - cycles + 1)
            self._started.append(max(start, self._started[-1]))
        elif op.name == "load":
            start = self.now = max(self.now, self._next_scalar_load)
            self._next_scalar_load = start + _SCALAR_LOADS_APART
        done = ready[op] = start + latency
        if op.name == "set":
            ready[op.attrs["ref"].buffer] = done
        if in_ub:
            self._finished[writes] = max(self._finished[writes], start)
        self.end = max(self.end, done)

    def _loop(self, loop: Loop, body: Block) -> None:
        """Run a few iterations, and take the rest to go at the pace of the later ones."""
        fixed = isinstance(loop, For) and loop.trips is not None
        trips = expected_trips(loop)
        overhead = 0 if fixed and not any(isinstance(inner, If) for inner in loop.flat) else BRANCH
        self.now += _LOOP_START
        marks, count = [self.end + self.skipped], self._count
        for trip in range(min(trips, _SAMPLED_TRIPS)):
            if (trip > 0 and self._count > _BUDGET) or (trip > 1 and self._count - count >= _SAMPLED_INSTRUCTIONS):
                break
            if isinstance(loop, For):
                self._counters[loop.var] = trip
            self.run(body)
            self.now += overhead
            marks.append(self.end + self.skipped)
        sampled = len(marks) - 1
        if sampled < trips:
            since = (sampled + 1) // 2 if sampled > 1 else 0
            self.skipped += (trips - sampled) * (marks[-1] - marks[since]) / (sampled - since)

    def run(self, code: Block) -> None:
        for op in code.ops:
            if op.name not in CONTROL:
                self._issue(op)
            elif op.name == "if":
                self._wait_for(scalar_sources(op))
                self.now += BRANCH
                self.run(max(op.regions, key=lambda arm: len(arm.ops)))
            elif op.regions:
                self._loop(op.attrs["stmt"], op.regions[-1])

    def demand(self, code: Block) -> Counter[str]:
        """The cycles for which each unit is needed."""
        total = Counter[str]()
        for op in code.ops:
            for region in op.regions:
                total.update(
                    {unit: cycles * expected_trips(op.attrs["stmt"]) for unit, cycles in self.demand(region).items()}
                )
            for unit, cycles in self._facts[op][-1] if op in self._facts else ():
                total[unit] += cycles
        return total


def estimate(code: Block) -> Estimate:
    core = _Core(code)
    core.run(code)
    busy = max((cycles / CAPACITY[unit] for unit, cycles in core.demand(code).items()), default=0)
    return Estimate(max(core.end, core.now) + core.skipped, busy)
