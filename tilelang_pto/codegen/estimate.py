"""A rough run of machine code on an out-of-order core, to choose between forms of one region."""

from __future__ import annotations

from collections import Counter, deque

from tilelang_pto.codegen.machine import Code, Control, Instr, latency, occupancy
from tilelang_pto.ir import types
from tilelang_pto.ir.expr import Expr, Var
from tilelang_pto.ir.region import Estimate
from tilelang_pto.ir.stmt import Buffer, For, If, Loop, Ref, expected_trips

_WINDOW = 52
_CAPACITY = {"compute": 2, "slow": 1, "across": 1, "memory": 2, "store": 1, "gather": 1}
_FETCH = 1 / 1.7
"""Cycles for an instruction that has not run before."""
_BRANCH = 8
_BARRIER = 20
_REMEMBERED = 128
_LOOP_START = 4
_SAMPLED_TRIPS = 6
_SAMPLED_INSTRUCTIONS = 150
_BUDGET = 10_000
"""Instructions after which each loop is sampled once: twice at every level is exponential in the depth of a nest."""


class _Core:
    def __init__(self) -> None:
        self.skipped = self.now = self.end = 0.0
        self._ready: dict[Instr | Buffer | Var, float] = {}
        self._started: deque[float] = deque([0.0] * _WINDOW, _WINDOW)
        self._busy: Counter[tuple[str, int]] = Counter()
        self._count = 0
        self._counters: dict[Expr, int] = {}
        self._pending: dict[bool, deque[tuple[Buffer, int, int]]] = {
            side: deque(maxlen=_REMEMBERED) for side in (False, True)
        }
        self._finished = dict.fromkeys((False, True), 0.0)
        self._fence = dict.fromkeys((False, True), 0.0)

    def _ordered(self, ref: Ref, writes: bool) -> float:
        """When the barriers let an access start. Addresses that data decides are taken to collide."""
        size, known = types.size_of(ref.dtype), ref.offsets is None and ref.form.terms.keys() <= self._counters.keys()
        start = ref.form.const + sum(self._counters[var] * step for var, step in ref.form.terms.items()) if known else 0
        span = ref.buffer, start * size, (start + ref.width) * size if known else ref.buffer.nbytes
        for earlier in (True, False) if writes else (True,):
            others = self._pending[earlier]
            in_place = not earlier and span in others
            if not in_place and any(
                buffer is span[0] and low < span[2] and span[1] < high for buffer, low, high in others
            ):
                self._fence[writes] = max(self._fence[writes], self._finished[earlier], self.now) + _BARRIER
                others.clear()
        self._pending[writes].append(span)
        return self._fence[writes]

    def _issue(self, instr: Instr) -> None:
        for scalar in instr.scalars:
            self.now = max([self.now, *(self._ready.get(var, 0) for var in scalar.free)])
        start = max((self._ready.get(x, 0) for x in instr.operands if isinstance(x, Instr)), default=0)
        if instr.name == "get" and instr.ref:
            start = self._ready.get(instr.ref.buffer, 0)
        in_ub = instr.ref is not None and not instr.ref.buffer.is_register
        if in_ub and instr.ref:
            start = max(start, self._ordered(instr.ref, instr.writes))
        units = occupancy(instr)
        if units:
            self._count += 1
            self.now = max(self.now + (0.2 if instr in self._ready else _FETCH), self._started[0])
            start = cycle = int(max(start, self.now))
            for unit, cycles in units:
                cycle = start
                for _ in range(cycles):
                    while self._busy[unit, cycle] >= _CAPACITY[unit]:
                        cycle += 1
                    self._busy[unit, cycle] += 1
                start = max(start, cycle - cycles + 1)
            self._started.append(max(start, self._started[-1]))
        elif instr.name == "load":
            start = self.now = self.now + 4
        done = self._ready[instr] = start + latency(instr)
        if instr.defines or (instr.name == "set" and instr.ref):
            self._ready[instr.defines or instr.ref.buffer] = done  # type: ignore[union-attr]
        if in_ub:
            self._finished[instr.writes] = max(self._finished[instr.writes], start)
        self.end = max(self.end, done)

    def _loop(self, loop: Loop, body: Code) -> None:
        """Run a few iterations, and take the rest to go at the pace of the later ones."""
        fixed = isinstance(loop, For) and loop.trips is not None
        trips = expected_trips(loop)
        overhead = 0 if fixed and not any(isinstance(inner, If) for inner in loop.flat) else _BRANCH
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

    def run(self, code: Code) -> None:
        for item in code:
            if not isinstance(item, Control):
                self._issue(item)
            elif isinstance(item.stmt, Loop):
                self._loop(item.stmt, item.blocks[0])
            elif item.blocks:
                self.now = max([self.now, *(self._ready.get(var, 0) for var in item.stmt.exprs[0].free)]) + _BRANCH
                self.run(max(item.blocks, key=len))


def _demand(code: Code) -> Counter[str]:
    """The cycles for which each unit is needed."""
    total = Counter[str]()
    for item in code:
        if isinstance(item, Control):
            for block in item.blocks:
                total.update({unit: cycles * expected_trips(item.stmt) for unit, cycles in _demand(block).items()})
        else:
            total.update(dict(occupancy(item)))
    return total


def estimate(code: Code) -> Estimate:
    core = _Core()
    core.run(code)
    busy = max((cycles / _CAPACITY[unit] for unit, cycles in _demand(code).items()), default=0)
    return Estimate(max(core.end, core.now) + core.skipped, busy)
