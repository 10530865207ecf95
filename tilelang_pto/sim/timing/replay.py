"""Plays each core's items on its pipes, following their flags, with memory and L2 shared among all cores.

A pipe runs ahead as far as the times that it waits for are known. Only the use of memory is played in order of time.
"""

from __future__ import annotations

import dataclasses
import heapq
import itertools
import math
from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from tilelang_pto.mir.hardware import PIPES
from tilelang_pto.mir.program import Op, Program
from tilelang_pto.sim.errors import SimError
from tilelang_pto.sim.timing.queues import ARRIVE, DRAIN, SET, WAIT, WORK, Item

#: A pipe's timeline ends after so many spans.
MOST_SPANS = 4000


class Span(NamedTuple):
    """Cycles in which a pipe works on `op`; or, with a `cause`, in which it waits for that at `op`."""

    start: float
    end: float
    op: Op | None
    cause: str = ""


class Pipe:
    """`clock` is when its next work may start, and `done` when all its work so far is complete."""

    def __init__(self, slot: Slot, member: int, name: str) -> None:
        self.slot, self.member, self.name = slot, member, name
        self.queue: deque[tuple[Item, float]] = deque()
        self.clock = self.done = self.busy = self.occupied = 0.0
        #: When each of its paths is free, if it has several.
        self.paths: dict[str, float] = {}
        #: Whether it waits for a flag or for memory.
        self.blocked = False
        #: The wait that has last held it up.
        self.held_by: Item | None = None
        self.stalls = Counter[str]()
        self.spans: list[Span] = []

    def note(self, start: float, end: float, op: Op | None, cause: str = "") -> None:
        if cause:
            self.stalls[cause] += end - start  # type: ignore[assignment]
        else:
            self.busy += end - start
        if len(self.spans) < MOST_SPANS:
            self.spans.append(Span(start, end, op, cause))

    def work(self, item: Item, start: float, end: float) -> None:
        if start > self.done:
            wait, self.held_by = self.held_by, None
            self.note(self.done, start, wait.op if wait else item.op, wait.cause if wait else "S")
        if end + item.latency > self.done:
            self.note(max(start, self.done), end + item.latency, item.op)
            self.done = end + item.latency
        self.clock, self.occupied = end, self.occupied + item.cycles


class Slot:
    """The cores of one block at a time. It stands for `weight` such sets of cores, which all do the same."""

    def __init__(self, kinds: Sequence[str], items: Sequence[Iterable[Item]], weight: int, block: int) -> None:
        self.weight, self.block, self.items = weight, block, [iter(each) for each in items]
        self.pipes = [
            {name: Pipe(self, member, name) for name, pipe in PIPES.items() if kind in pipe.cores}
            for member, kind in enumerate(kinds)
        ]
        #: For each flag, the times of the sets that no wait has taken, and the pipe that waits for the next.
        self.flags: defaultdict[Hashable, deque[float]] = defaultdict(deque)
        self.waiting: dict[Hashable, Pipe] = {}

    @property
    def end(self) -> float:
        return max(max(pipe.clock, pipe.done) for pipes in self.pipes for pipe in pipes.values())


@dataclasses.dataclass(slots=True)
class _Flow:
    """Work that is using memory. Rates are shares of all the bandwidth, for each of `weight` cores."""

    pipe: Pipe
    item: Item
    start: float
    weight: int
    most: float
    left: float
    rate: float = 0.0


class _Replay:
    def __init__(self, program: Program, slots: Sequence[Slot]) -> None:
        self._program, self._slots = program, slots
        self._ready = [pipes["S"] for slot in slots for pipes in slot.pipes]
        self._starts: list[tuple[float, int, Pipe, Item]] = []
        self._numbers = itertools.count()
        #: By kind of core and flag: the times at which each core has come to a barrier that some have yet to reach.
        self._arrivals: defaultdict[Hashable, dict[tuple[Slot, Hashable], deque[float]]] = defaultdict(dict)

    def _set(self, slot: Slot, flag: Hashable, time: float) -> None:
        slot.flags[flag].append(time)
        if pipe := slot.waiting.pop(flag, None):
            pipe.blocked = False
            self._ready.append(pipe)

    def _arrive(self, pipe: Pipe, item: Item, time: float) -> None:
        kinds = self._program.cores
        arrived = self._arrivals[kinds[pipe.member], item.flag[1:]]  # type: ignore[index]
        arrived.setdefault((pipe.slot, item.flag), deque()).append(time)
        if len(arrived) == len(self._slots) * kinds.count(kinds[pipe.member]) and all(arrived.values()):
            last = max([times.popleft() for times in arrived.values()])
            for slot, flag in arrived:
                self._set(slot, flag, last)

    def _play(self, pipe: Pipe) -> None:
        """Go through a pipe's queue until it is empty, or the pipe has to wait."""
        queue, slot = pipe.queue, pipe.slot
        while queue:
            item, issued = queue[0]
            kind = item.kind
            if issued > pipe.clock:
                pipe.clock, pipe.held_by = issued, None
            if kind == WAIT:
                if not (times := slot.flags[item.flag]):
                    pipe.blocked, slot.waiting[item.flag] = True, pipe
                    return
                if (time := times.popleft() + item.latency) > pipe.clock:
                    pipe.clock, pipe.held_by = time, item
            elif kind == SET:
                self._set(slot, item.flag, max(pipe.clock, pipe.done) + item.latency)
            elif kind == WORK and item.shared:
                pipe.blocked = True
                heapq.heappush(self._starts, (pipe.clock, next(self._numbers), pipe, queue.popleft()[0]))
                return
            elif item.path:
                clock, start = pipe.clock, max(pipe.clock, pipe.paths.get(item.path, 0.0))
                pipe.work(item, start, start + item.cycles)
                pipe.clock, pipe.paths[item.path] = clock, pipe.clock
            elif kind == WORK:
                pipe.work(item, pipe.clock, pipe.clock + item.cycles)
            elif kind == ARRIVE:
                self._arrive(pipe, item, max(pipe.clock, pipe.done) + item.latency)
            else:
                pipe.clock = max(pipe.clock, pipe.done)
            queue.popleft()

    def _issue(self, scalar: Pipe) -> None:
        """Run a core's scalar unit until it has to wait, or has no items left."""
        pipes = scalar.slot.pipes[scalar.member]
        self._play(scalar)
        for item in () if scalar.blocked else scalar.slot.items[scalar.member]:
            if scalar.held_by:
                scalar.work(item._replace(latency=0.0), scalar.clock, scalar.clock)
                scalar.held_by = None
            scalar.busy += item.scalar
            scalar.clock = scalar.done = time = scalar.clock + item.scalar
            if item.pipe != "S":
                pipe = pipes[item.pipe]
                pipe.queue.append((item, time))
                if not pipe.blocked:
                    self._play(pipe)
            elif item.kind != WORK:
                scalar.queue.append((item, time))
                for pipe in pipes.values() if item.kind == DRAIN else ():
                    if pipe is not scalar:
                        pipe.queue.append((Item(SET, pipe.name, item.op, flag=pipe), time))
                        scalar.queue.append((Item(WAIT, "S", item.op, flag=pipe, cause=pipe.name), time))
                        if not pipe.blocked:
                            self._play(pipe)
                self._play(scalar)
                if scalar.blocked:
                    return

    def _run_ahead(self) -> None:
        while self._ready:
            if not (pipe := self._ready.pop()).blocked:
                (self._issue if pipe.name == "S" else self._play)(pipe)

    def run(self) -> None:
        now, starts = 0.0, self._starts
        flows: list[_Flow] = []
        self._run_ahead()
        while flows or starts:
            while starts and starts[0][0] <= now:
                _, _, pipe, item = heapq.heappop(starts)
                flows.append(_Flow(pipe, item, now, pipe.slot.weight, item.shared / item.cycles, item.shared))
            step = _share(flows)
            if starts and starts[0][0] - now <= step:
                step, now = starts[0][0] - now, starts[0][0]
            else:
                now += step
            for flow in flows:
                flow.left -= flow.rate * step
                if flow.left < 1e-9:
                    flow.pipe.work(flow.item, flow.start, now)
                    flow.pipe.blocked = False
                    self._ready.append(flow.pipe)
            if self._ready:
                flows = [flow for flow in flows if flow.left >= 1e-9]
                self._run_ahead()
        for pipe in (pipe for slot in self._slots for pipe in slot.waiting.values()):
            wait = pipe.queue[0][0].op
            if wait and wait.name != "pipe_barrier":
                message = f"the kernel cannot be timed: pipe {pipe.name} would wait here for ever"
                raise SimError.at(self._program, wait.line, message)


def _share(flows: list[_Flow]) -> float:
    """Give each flow an equal share, or all that it can take if that is less. Returns the time until one ends."""
    flows.sort(key=lambda flow: flow.most)
    free, users, soonest = 1.0, sum([flow.weight for flow in flows]), math.inf
    for flow in flows:
        flow.rate = min(flow.most, free / users)
        free, users = free - flow.rate * flow.weight, users - flow.weight
        soonest = min(soonest, flow.left / flow.rate)
    return soonest


def replay(program: Program, slots: Sequence[Slot]) -> None:
    """Fill in the times of the slots' pipes."""
    _Replay(program, slots).run()
