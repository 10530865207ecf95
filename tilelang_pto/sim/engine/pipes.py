"""The order of work across the pipes of a core, and of the cores of its block, by vector clocks.

Every access gets a stamp that rises with time and names its operation. A pipe's clock has a column for each pipe of
each core of the block: the time up to which that pipe's work is known to be complete before this one's next starts.
The columns after those count barriers across the grid. A clock has a row for each core, or one if they agree.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from tilelang_pto.isa.types import Array
from tilelang_pto.mir.hardware import PIPE_NAMES, PIPES
from tilelang_pto.sim.engine.lanes import Places, of_rows, stacked
from tilelang_pto.sim.engine.stamps import WRITE, Stamps
from tilelang_pto.sim.engine.ub import Footprint

#: The scalar unit, which queues all work, and the vector unit.
S, V = map(PIPE_NAMES.index, ("S", "V"))
PIPE_COUNT = len(PIPE_NAMES)
IN_ORDER = np.array([PIPES[name].in_order for name in PIPE_NAMES])
OP_BITS = 24
#: It never changes, so it can be kept.
Clock = Array
#: Source pipe, destination pipe and event id.
Flag = tuple[int, int, int]


class FlagSet(NamedTuple):
    """One `set_flag`: what is complete by then, and its line."""

    clock: Clock
    line: int


@dataclasses.dataclass(slots=True)
class Time:
    """Counts the accesses of a batch of cores."""

    ticks: int = 0


def cure(first: int, second: int) -> str:
    """What orders work on the pipe of column `first` before work on that of column `second`."""
    source, destination = PIPE_NAMES[first % PIPE_COUNT], PIPE_NAMES[second % PIPE_COUNT]
    if first // PIPE_COUNT != second // PIPE_COUNT:
        return f"set a cross-core flag on pipe {source} after the first, and wait for it on pipe {destination}"
    if first == second:
        return f'put pto.pipe_barrier("{source}") between them'
    pair = f'("{source}", "{destination}")'
    return f"put the flag pair pto.set_flag{pair} and pto.wait_flag{pair} between them"


class Pipes:
    """The pipes of a group of cores, each of which is core number `member` of its block."""

    def __init__(self, time: Time, member: int, columns: int) -> None:
        self._time, self.first_column = time, member * PIPE_COUNT
        self._start: Clock = np.zeros((1, columns), np.int64)
        self.clocks = [self._start] * PIPE_COUNT
        #: The flags that are set. Only a run that lists its hazards can have several sets of one.
        self.flags: dict[Flag, tuple[FlagSet, ...]] = {}
        self._buffers: dict[Hashable, Clock] = {}
        #: The time of each flag's last wait, and of each pipe's last work.
        self._consumed: dict[Flag, int] = {}
        self._worked = [0] * PIPE_COUNT
        #: For each pipe, the scalar unit's clock that it has taken over, and the least of each column of its own.
        self._issued = list(self.clocks)
        self._floors: list[list[int] | None] = [None] * PIPE_COUNT
        #: While work runs that was held back: the scalar unit's clock when it was queued.
        self.queued_at: Clock | None = None

    def _with_clocks(self, clocks: list[Clock]) -> Pipes:
        twin = object.__new__(Pipes)
        twin.__dict__ = self.__dict__.copy()
        twin.clocks, twin._issued, twin._floors = clocks, [self._start] * PIPE_COUNT, [None] * PIPE_COUNT
        return twin

    def for_rows(self, rows: Array) -> Pipes:
        twin = self._with_clocks([of_rows(clock, rows) for clock in self.clocks])
        twin.flags = {
            flag: tuple(FlagSet(of_rows(clock, rows), line) for clock, line in raised)
            for flag, raised in self.flags.items()
        }
        twin._buffers = {buffer: of_rows(clock, rows) for buffer, clock in self._buffers.items()}
        twin._consumed, twin._worked = dict(self._consumed), list(self._worked)
        return twin

    def raised(self) -> dict[Flag, int]:
        """Groups can join only if they agree on this."""
        return {flag: len(raised) for flag, raised in self.flags.items()}

    @staticmethod
    def joined(parts: Sequence[Pipes], places: Places) -> Pipes:
        first = parts[0]
        whole = first._with_clocks([stacked(each, places) for each in zip(*(x.clocks for x in parts), strict=True)])
        whole.flags = {
            flag: tuple(
                FlagSet(stacked([part.flags[flag][k].clock for part in parts], places), each.line)
                for k, each in enumerate(raised)
            )
            for flag, raised in first.flags.items()
        }
        whole._buffers = {
            buffer: stacked([part._buffers.get(buffer, first._start) for part in parts], places)
            for buffer in {buffer: None for part in parts for buffer in part._buffers}
        }
        whole._consumed = dict(set.intersection(*(set(part._consumed.items()) for part in parts)))
        whole._worked = [max(times) for times in zip(*(part._worked for part in parts), strict=True)]
        return whole

    def learn(self, pipe: int, clock: Clock) -> None:
        """The next work of `pipe` starts after all that `clock` has."""
        self.clocks[pipe], self._floors[pipe] = np.maximum(self.clocks[pipe], clock), None

    def issuer(self) -> Clock:
        """All that the scalar unit had waited for when it came to the running work."""
        return self.clocks[S] if self.queued_at is None else self.queued_at

    def issue(self, pipe: int) -> None:
        """The scalar unit queues work on `pipe`, so that work starts after all that the scalar unit has waited for."""
        if self._issued[pipe] is not (clock := self.issuer()) and pipe != S:
            self._issued[pipe] = clock
            self.learn(pipe, clock)

    def stamp(self, pipe: int, op_number: int) -> int:
        self._time.ticks = self._worked[pipe] = self._time.ticks + 1
        return self._time.ticks << OP_BITS | op_number

    def _now(self) -> int:
        return (self._time.ticks + 1 << OP_BITS) - 1

    def drained(self, pipe: int) -> Clock:
        """What is complete once `pipe` has finished its work so far."""
        self.issue(pipe)
        clock = self.clocks[pipe].copy()
        clock[:, self.first_column + pipe] = self._now()
        return clock

    def set_flag(self, flag: Flag, line: int) -> None:
        self.flags[flag] = (*self.flags.get(flag, ()), FlagSet(self.drained(flag[0]), line))

    def wait_flag(self, flag: Flag) -> None:
        raised = self.flags.pop(flag)
        if len(raised) > 1:
            self.flags[flag] = raised[1:]
        self.learn(flag[1], raised[0].clock)
        self._time.ticks = self._consumed[flag] = self._time.ticks + 1

    def may_overtake(self, flag: Flag) -> bool:
        """Whether a set that announces new work can run before the wait that consumes the previous set."""
        source, destination, _ = flag
        wait = self._consumed.get(flag)
        if destination in (S, source) or wait is None or self._worked[source] < wait:
            return False
        self.issue(source)
        return self.floor(source)[self.first_column + destination] >> OP_BITS < wait

    def acquire(self, pipe: int, buffer: Hashable) -> None:
        self.learn(pipe, self._buffers.get(buffer, self._start))

    def release(self, pipe: int, buffer: Hashable) -> None:
        self._buffers[buffer] = np.maximum(self._buffers.get(buffer, self._start), self.drained(pipe))

    def drain(self, pipe: int | None) -> None:
        if pipe is not None:
            self.learn(pipe, self.drained(pipe))
            return
        clock = functools.reduce(np.maximum, {id(clock): clock for clock in self.clocks}.values()).copy()
        clock[:, self.first_column : self.first_column + PIPE_COUNT] = self._now()
        self.clocks, self._issued, self._floors = [clock] * PIPE_COUNT, [clock] * PIPE_COUNT, [None] * PIPE_COUNT

    def floor(self, pipe: int) -> list[int]:
        """What the clock of `pipe` has on every core."""
        floor = self._floors[pipe]
        if floor is None:
            clock = self.clocks[pipe]
            floor = self._floors[pipe] = (clock[0] if len(clock) == 1 else clock.min(axis=0)).tolist()
        return floor

    def access(
        self, earlier: Stamps, rows: Array, pipe: int, role: str, where: Footprint, stamp: int
    ) -> list[tuple[int, str, Array]]:
        """Record an access. Returns the unordered ones that it meets: column, role, and a stamp or 0 for each byte."""
        floor, column, met = self.floor(pipe), self.first_column + pipe, []
        for (other, did, _, _), table in earlier.tables.items():
            if table.latest <= floor[other] or WRITE not in (role, did) or (other == column and IN_ORDER[pipe]):
                continue
            if (stamps := table.after(where, rows, self.clocks[pipe][:, other], floor[other])) is not None:
                met.append((other, did, stamps))
        earlier.record(column, role, where, rows, stamp)
        return met
