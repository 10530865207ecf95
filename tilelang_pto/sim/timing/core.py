"""The out-of-order vector core: in-order dispatch, renaming, two execution units, two UB ports and the barrier logic.

Each running instruction counts the events that it still waits for. When the last one happens it is scheduled for the
cycle in which it becomes ready, so a cycle only looks at instructions that could start, and idle cycles are skipped.
"""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from heapq import heappop, heappush
from typing import NamedTuple

from tilelang_pto.isa.costs import DRAIN, FIRST_DISPATCH, WAIT_QUEUE, Unit
from tilelang_pto.mir import program
from tilelang_pto.sim.timing.stream import Instruction, Marker, Stream

DISPATCH_WIDTH = 5
DISPATCH_TO_ACCESS = 2
DISPATCH_TO_COMPUTE = 3
UNIT_QUEUE = 26
IN_FLIGHT = 7
UB_PORTS = 2
PHYSICAL_REGISTERS = {"v": 68, "p": 32}
RELEASE_AFTER_READ = 4
FIRST_LOOP_OPENS = 3
NEXT_LOOP_OPENS = 2
LOOP_STARTS_APART = 7
# The launch brings the first line of code along, and the first miss a few more. The rest arrive one after another, and
# all stay cached. The vendor publishes none of this: the figures are fitted to straight-line programs.
FETCH_LINE = 32
FETCH_FIRST_MISS = 24
FETCH_FIRST_LINES = 4
FETCH_NEXT_MISS = 20
# Cycles from a barrier's release to a held access, and from that access to the issue of the next barrier.
HELD_STARTS = {"VLD": 1, "VST": 4}
HELD_TO_NEXT_BARRIER = {"VLD": 3, "VST": 4}

START, COMPUTE, PORTS, LATENCY, BARRIERS, SCALAR, FETCH = CAUSES = (
    "start and drain",
    "vector compute",
    "UB ports",
    "latency",
    "barriers",
    "scalar control",
    "instruction fetch",
)

# Plain integers, because the inner loops compare them.
_LOAD, _STORE, _GATHER, _SCATTER = int(Unit.LOAD), int(Unit.STORE), int(Unit.GATHER), int(Unit.SCATTER)
_BRANCH, _BARRIER = int(Unit.BRANCH), int(Unit.BARRIER)
_NEVER = 1 << 60


class Event(NamedTuple):
    """One executed instruction on the timeline. A barrier starts at its dispatch and ends at its release."""

    op: str
    line: int | None
    track: str
    dispatch: int
    start: int
    end: int


@dataclasses.dataclass(frozen=True)
class CoreResult:
    """`causes` splits `cycles` by what filled or stalled each cycle; `barrier_stalls` splits one of them by line."""

    cycles: int
    causes: dict[str, float]
    barrier_stalls: dict[int | None, float]
    timeline: tuple[Event, ...]


class _Run:
    """One execution of an instruction."""

    __slots__ = ("dispatched", "holds", "instruction", "issued", "order", "pending", "ready", "track", "waiters")

    def __init__(self, instruction: Instruction, order: int, now: int, ready: int) -> None:
        self.instruction = instruction
        self.order = order
        self.dispatched = now
        self.ready = ready
        self.pending = 0
        self.issued = -1
        self.track = -1
        self.waiters: list[tuple[_Run, int]] = []
        self.holds: list[_Register] = []

    def wait_for(self, other: _Run, distance: int) -> None:
        """Issue at least `distance` cycles after `other`."""
        if other.issued < 0:
            self.pending += 1
            other.waiters.append((self, distance))
        elif other.issued + distance > self.ready:
            self.ready = other.issued + distance


@dataclasses.dataclass(eq=False, slots=True)
class _Register:
    """A physical register. Its name, its writer and each reader hold it, and it is free when the last lets go."""

    file: str
    writer: _Run
    lag: int
    holders: int = 2


class _ExecutionUnit:
    def __init__(self) -> None:
        self.queue: list[_Run] = []
        self.in_flight: list[int] = []
        self.sub_unit_free = [0] * _LOAD
        self.completions: set[int] = set()

    def pick(self, now: int) -> _Run | None:
        """Take the longest-queued instruction whose sub-unit and completion slot are free."""
        in_flight = self.in_flight
        while in_flight and in_flight[0] <= now:
            heappop(in_flight)
        if len(in_flight) >= IN_FLIGHT:
            return None
        blocked = 0
        for run in self.queue:
            instruction = run.instruction
            unit = instruction.unit
            if blocked >> unit & 1 or self.sub_unit_free[unit] > now:
                continue
            done = now + instruction.cost.latency
            slot = done if instruction.vector_results else -done  # predicates have a result bus of their own
            if slot in self.completions:
                blocked |= 1 << unit  # a sub-unit takes its work in order
                continue
            self.completions.add(slot)
            self.sub_unit_free[unit] = now + instruction.cost.interval
            heappush(in_flight, done)
            self.queue.remove(run)
            return run
        return None


class _Core:
    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self.position = 0
        self.now = self.end = FIRST_DISPATCH
        self.runs: list[_Run] = []
        self.unissued = 0
        self.wakeups: defaultdict[int, list[_Run]] = defaultdict(list)
        self.releases: defaultdict[int, list[str]] = defaultdict(list)
        self.names: dict[str, _Register] = {}
        self.free = {**PHYSICAL_REGISTERS, "u": _NEVER, "wait queue": WAIT_QUEUE}
        self.units = (_ExecutionUnit(), _ExecutionUnit())
        # Heaps of the ready instructions, oldest first, and the cycle from which each UB path is free.
        self.ready_compute: list[int] = []
        self.ready_access: dict[int, list[int]] = {_LOAD: [], _STORE: [], _GATHER: []}
        self.path_free = dict.fromkeys(self.ready_access, 0)
        self.blocked_until = 0
        self.blocked_by = LATENCY
        self.last_dispatch = -_NEVER
        self.loop_opened = -_NEVER
        self.iteration_began = -_NEVER
        self.scalar_ready: dict[str, int] = {}
        self.scalar_free: defaultdict[int, int] = defaultdict(int)
        self.unawaited: defaultdict[str, list[_Run]] = defaultdict(list)  # by class of access
        self.held_by: dict[str | None, _Run] = {}
        self.last_barrier: _Run | None = None
        self.last_held: list[_Run] = []
        self.open_barriers: list[_Run] = []
        self.causes = dict.fromkeys(CAUSES, 0.0)
        self.barrier_stalls: defaultdict[int | None, float] = defaultdict(float)

    def run(self) -> None:
        while self.position < len(self.stream) or self.unissued:
            self.wake()
            compute = self.start_compute()
            ports = self.start_accesses()
            if self.ready_compute:
                self.fill_unit_queues()
            position = self.position
            self.dispatch()
            step = 1
            if not (compute or ports or self.position > position or self.units[0].queue or self.units[1].queue):
                unblocks = self.blocked_until if self.blocked_until > self.now else _NEVER
                upcoming = min(unblocks, min(self.wakeups, default=_NEVER), min(self.releases, default=_NEVER))
                if upcoming < _NEVER:
                    step = upcoming - self.now
                elif self.position < len(self.stream):
                    raise ValueError("the program names more registers than the core has")
            self.account(compute, ports, step)
            self.now += step

    def account(self, compute: int, ports: int, step: int) -> None:
        """Charge the busy halves of a cycle to the busier of compute and ports, and the rest to what is waited for."""
        busy = max(compute, ports) / 2
        if busy:
            self.causes[COMPUTE if compute >= ports else PORTS] += busy
        if busy == step:
            return
        if self.open_barriers:
            self.causes[BARRIERS] += step - busy
            self.barrier_stalls[self.open_barriers[0].instruction.line] += step - busy
        else:
            self.causes[self.blocked_by if self.blocked_until > self.now else LATENCY] += step - busy

    def wake(self) -> None:
        for resource in self.releases.pop(self.now, ()):
            self.free[resource] += 1
        for run in self.wakeups.pop(self.now, ()):
            unit = run.instruction.unit
            if unit < _LOAD:
                heappush(self.ready_compute, run.order)
            elif unit == _BARRIER:
                self.open_barriers.remove(run)
                self.issue(run, self.now)
            else:
                heappush(self.ready_access[min(unit, _GATHER)], run.order)

    def schedule(self, run: _Run) -> None:
        """Schedule the wake-up of `run`. Compute needs a cycle to reach its unit's queue."""
        cycle = run.ready - (run.instruction.unit < _LOAD)
        self.wakeups[cycle if cycle > self.now else self.now + 1].append(run)

    def issue(self, run: _Run, done: int) -> None:
        now = run.issued = self.now
        self.unissued -= 1
        if done > self.end:
            self.end = done
        for register in run.holds:
            register.holders -= 1
            if not register.holders:
                self.releases[now + RELEASE_AFTER_READ].append(register.file)
        for waiter, distance in run.waiters:
            if now + distance > waiter.ready:
                waiter.ready = now + distance
            waiter.pending -= 1
            if not waiter.pending:
                self.schedule(waiter)
        run.holds.clear()
        run.waiters.clear()

    def start_compute(self) -> int:
        """Start one instruction on each unit. Returns how many units have work, counting both if one has a backlog."""
        busy = 0
        for track, unit in enumerate(self.units):
            if unit.queue:
                run = unit.pick(self.now)
                if run is not None:
                    run.track = track
                    self.issue(run, self.now + run.instruction.cost.latency)
                busy += 2 if unit.queue else 1
        return 2 if busy > 2 else busy

    def start_accesses(self) -> int:
        """Hand the UB ports to the oldest ready accesses. Returns the ports used, counting both if any must wait."""
        ports = UB_PORTS
        while ports:
            oldest = None
            for path, ready in self.ready_access.items():
                if ready and self.path_free[path] <= self.now and (oldest is None or ready[0] < oldest[0]):
                    oldest, oldest_path = ready, path
            if oldest is None:
                break
            run = self.runs[oldest[0]]
            cost = run.instruction.cost
            if cost.ports > ports:
                return UB_PORTS
            heappop(oldest)
            run.track = UB_PORTS - ports
            ports -= cost.ports
            if oldest_path != _LOAD:
                self.path_free[oldest_path] = self.now + cost.interval
                self.releases[self.now + 1].append("wait queue")
            self.issue(run, self.now + cost.latency)
        return UB_PORTS if any(self.ready_access.values()) else UB_PORTS - ports

    def fill_unit_queues(self) -> None:
        """Give each unit one ready instruction, the oldest going to the shorter queue."""
        first, second = self.units
        takers = [second, first] if len(second.queue) <= len(first.queue) else [first, second]
        takers = [unit for unit in takers if len(unit.queue) < UNIT_QUEUE]
        passed_over = []
        while takers and self.ready_compute:
            run = self.runs[heappop(self.ready_compute)]
            taker = first if run.instruction.cost.cross_lane else takers[0]
            if taker in takers:
                takers.remove(taker)
                taker.queue.append(run)
                self.releases[self.now + 1].append("wait queue")
            else:
                passed_over.append(run.order)
        for order in passed_over:
            heappush(self.ready_compute, order)

    def block(self, until: int, cause: str) -> None:
        if until > self.blocked_until:
            self.blocked_until, self.blocked_by = until, cause

    def dispatch(self) -> None:
        now, stream, slots = self.now, self.stream, DISPATCH_WIDTH
        while slots and self.blocked_until <= now and self.position < len(stream):
            item = stream[self.position]
            if isinstance(item, Marker):
                self.mark_loop(item)
            elif self.admits(item):
                self.last_dispatch = now
                self.iteration_began = min(self.iteration_began, now)
                self.enter(item)
                slots -= 1
            else:
                return
            self.position += 1

    def mark_loop(self, marker: Marker) -> None:
        if marker is Marker.OPEN:
            if self.loop_opened < 0:
                self.block(self.now + FIRST_LOOP_OPENS, SCALAR)
            elif self.last_dispatch >= self.loop_opened:  # a nest opens its levels together
                self.block(max(self.now + NEXT_LOOP_OPENS, self.loop_opened + LOOP_STARTS_APART), SCALAR)
            self.loop_opened = max(self.now, self.blocked_until)
        else:
            self.block(min(self.iteration_began, self.now) + 1, LATENCY)
        self.iteration_began = _NEVER

    def admits(self, instruction: Instruction) -> bool:
        """Whether the instruction's code, scalar operands, queue entry and result registers are all there."""
        if instruction.address >= FETCH_LINE:
            later_lines = max(0, instruction.address // FETCH_LINE - FETCH_FIRST_LINES)
            self.block(FIRST_DISPATCH + FETCH_FIRST_MISS + later_lines * FETCH_NEXT_MISS, FETCH)
        for name in instruction.scalars:
            self.block(self.scalar_ready.get(name, 0), SCALAR)
        if _SCATTER < instruction.unit < _BRANCH:
            self.block(self.scalar_free[instruction.unit], SCALAR)
            if barrier := self.held_by.get(instruction.access):
                if barrier.issued < 0:
                    return False
                self.block(barrier.issued + 1, BARRIERS)
        free = self.free
        return (
            self.blocked_until <= self.now
            and free["v"] >= instruction.vector_results
            and free["p"] >= instruction.predicate_results
            and free["wait queue"] >= instruction.queued
        )

    def enter(self, instruction: Instruction) -> None:
        unit, now = instruction.unit, self.now
        delay = DISPATCH_TO_COMPUTE if unit < _LOAD else DISPATCH_TO_ACCESS
        run = _Run(instruction, len(self.runs), now, now + delay)
        self.runs.append(run)
        self.unissued += 1
        if instruction.access is not None:
            self.order_access(run, instruction.access)
        if unit <= _SCATTER:
            self.rename(run)
        elif unit == _BARRIER:
            self.enter_barrier(run)
        else:
            self.run_scalar(run)
            return
        if not run.pending:
            self.schedule(run)

    def rename(self, run: _Run) -> None:
        instruction, names = run.instruction, self.names
        self.free["wait queue"] -= instruction.queued
        for name in instruction.registers:
            register = names.get(name)
            if register is not None:
                writer = register.writer
                distance = 1 if register.file == "u" else writer.instruction.forward[instruction.unit] + register.lag
                run.wait_for(writer, distance)
                register.holders += 1
                run.holds.append(register)
        for index, name in enumerate(instruction.results):
            old = names.get(name)
            if old is not None:
                old.holders -= 1
                if not old.holders:
                    self.releases[self.now + 1].append(old.file)
            self.free[name[0]] -= 1
            # The second result of an interleave leaves a cycle after the first.
            names[name] = register = _Register(name[0], run, index if instruction.cost.cross_lane else 0)
            run.holds.append(register)

    def order_access(self, run: _Run, access: str) -> None:
        self.unawaited[access].append(run)
        barrier = self.held_by.get(access)
        if barrier is not None and access in HELD_STARTS:
            run.wait_for(barrier, HELD_STARTS[access])
            if barrier is self.last_barrier:
                self.last_held.append(run)

    def enter_barrier(self, run: _Run) -> None:
        """A barrier's one event is its release, so each limit on its issue is moved on by its latency."""
        latency = run.instruction.cost.latency
        awaited, held = program.BARRIERS[run.instruction.mode]
        run.ready = self.now + latency
        if self.last_barrier is not None:
            previous = self.last_barrier.instruction.cost
            run.wait_for(self.last_barrier, previous.interval - previous.latency + latency)
        for other in self.last_held:
            assert other.instruction.access is not None
            run.wait_for(other, HELD_TO_NEXT_BARRIER[other.instruction.access] + latency)
        for access in awaited:
            for other in self.unawaited.pop(access, ()):
                run.wait_for(other, other.instruction.cost.latency + 1)
        for access in held:
            self.held_by[access] = run
        self.last_barrier, self.last_held = run, []
        self.open_barriers.append(run)

    def run_scalar(self, run: _Run) -> None:
        """The scalar unit works in order, at dispatch, and a branch stops dispatch until it is resolved."""
        instruction = run.instruction
        done = self.now + instruction.cost.latency
        self.scalar_free[instruction.unit] = self.now + instruction.cost.interval
        for name in instruction.results:
            self.scalar_ready[name] = done
        if instruction.unit == _BRANCH:
            self.block(done, SCALAR)
        self.issue(run, done)


def _event(run: _Run) -> Event:
    instruction = run.instruction
    if instruction.unit == _BARRIER:
        return Event(instruction.mode, instruction.line, "barrier", run.dispatched, run.dispatched, run.issued)
    track = "scalar" if run.track < 0 else f"{'unit' if instruction.unit < _LOAD else 'port'} {run.track}"
    done = run.issued + instruction.cost.latency
    return Event(instruction.op, instruction.line, track, run.dispatched, run.issued, done)


def run_stream(stream: Stream, timeline: bool = False) -> CoreResult:
    """Time one launch of a vector function, from the launch to the end of its drain."""
    core = _Core(stream)
    core.run()
    cycles = max(core.end, core.now) + DRAIN
    core.causes[START] = cycles - sum(core.causes.values())
    events = tuple(map(_event, core.runs)) if timeline else ()
    return CoreResult(cycles, core.causes, dict(core.barrier_stalls), events)
