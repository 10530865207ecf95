"""The order of work across the pipes of a core, by vector clocks.

Every access gets a stamp that rises with time and names its operation. A pipe's clock holds, for each pipe, the
latest stamp known to be complete before its next work starts.
"""

from __future__ import annotations

import copy
from collections import deque
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from tilelang_pto.isa.types import Array
from tilelang_pto.mir.hardware import PIPE_NAMES, PIPES, SPACES
from tilelang_pto.sim.engine.ub import Footprint

#: The scalar unit, which queues all work, and the vector unit.
S, V = map(PIPE_NAMES.index, ("S", "V"))
IN_ORDER = np.array([PIPES[name].in_order for name in PIPE_NAMES])
#: A vector load reads `LANES`: a race on those matters only if the lane is used.
READ, WRITE, LANES = "read", "write", "lanes"
OP_BITS = 24
Clock = tuple[int, ...]
#: Source pipe, destination pipe and event id.
Flag = tuple[int, int, int]
_START: Clock = (0,) * len(PIPE_NAMES)


class FlagSet(NamedTuple):
    """One `set_flag`: what is complete by then, and its line."""

    clock: Clock
    line: int


def cure(first: int, second: int) -> str:
    """What orders work on pipe `first` before work on pipe `second`."""
    if first == second:
        return f'put pto.pipe_barrier("{PIPE_NAMES[first]}") between them'
    pair = f'("{PIPE_NAMES[first]}", "{PIPE_NAMES[second]}")'
    return f"put the flag pair pto.set_flag{pair} and pto.wait_flag{pair} between them"


def _later(a: Clock, b: Clock) -> Clock:
    return tuple(map(max, a, b))


class Pipes:
    def __init__(self) -> None:
        self.clocks = [_START] * len(PIPE_NAMES)
        #: The flags that are set. Only a run that lists its hazards can have several sets of one.
        self.flags: dict[Flag, deque[FlagSet]] = {}
        #: For each flag, how much work its source pipe had been given at the last wait, and that wait's stamp.
        self._consumed: dict[Flag, tuple[int, int]] = {}
        self._issued = [0] * len(PIPE_NAMES)
        self._work = [0] * len(PIPE_NAMES)
        self._time = 0
        self._buffers: dict[Hashable, Clock] = {}
        #: By space, pipe and role: the stamp of the last such access to each byte, and the latest of them all.
        self._stamps: dict[tuple[str, int, str], Array] = {}
        self._latest: dict[tuple[str, int, str], int] = {}
        self._top = 0

    def copy(self) -> Pipes:
        twin = Pipes()
        vars(twin).update({name: copy.copy(value) for name, value in vars(self).items()})
        twin.flags = {key: deque(raised) for key, raised in self.flags.items()}
        for key, stamps in self._stamps.items():
            twin._stamps[key] = np.zeros(stamps.size, np.int64)
            twin._stamps[key][: self._top] = stamps[: self._top]
        return twin

    def issue(self, pipe: int) -> None:
        """The scalar unit queues work on `pipe`, so that work starts after all that the scalar unit has waited for."""
        self.clocks[pipe] = _later(self.clocks[pipe], self.clocks[S])

    def stamp(self, pipe: int, op_number: int) -> int:
        self._work[pipe] += 1
        return self._tick(pipe, op_number)

    def _tick(self, pipe: int, op_number: int = 0) -> int:
        self._time += 1
        self._issued[pipe] = stamp = self._time << OP_BITS | op_number
        return stamp

    def _drained(self, pipe: int) -> Clock:
        """What is complete once `pipe` has finished its work so far."""
        self.issue(pipe)
        return tuple(self._issued[p] if p == pipe else known for p, known in enumerate(self.clocks[pipe]))

    def set_flag(self, flag: Flag, line: int) -> None:
        self.flags.setdefault(flag, deque()).append(FlagSet(self._drained(flag[0]), line))

    def wait_flag(self, flag: Flag) -> None:
        pipe, raised = flag[1], self.flags[flag].popleft()
        self.clocks[pipe] = _later(self.clocks[pipe], raised.clock)
        self._consumed[flag] = self._work[flag[0]], self._tick(pipe)

    def may_overtake(self, flag: Flag) -> bool:
        """Whether a set that announces new work can run before the wait that consumes the previous set."""
        source, destination, _ = flag
        if destination in (S, source) or flag not in self._consumed:
            return False
        work, wait = self._consumed[flag]
        return work < self._work[source] and self._drained(source)[destination] < wait

    def acquire(self, pipe: int, buffer: Hashable) -> None:
        self.clocks[pipe] = _later(self.clocks[pipe], self._buffers.get(buffer, _START))

    def release(self, pipe: int, buffer: Hashable) -> None:
        self._buffers[buffer] = _later(self._buffers.get(buffer, _START), self._drained(pipe))

    def drain(self, pipe: int | None) -> None:
        if pipe is None:
            self.clocks = [tuple(self._issued)] * len(PIPE_NAMES)
        else:
            self.clocks[pipe] = self._drained(pipe)

    def access(self, space: str, pipe: int, role: str, where: Footprint, stamp: int) -> list[tuple[int, str, Array]]:
        """Record an access. Returns the unordered ones that it meets: pipe, role, and a stamp or 0 for each byte."""
        columns, clock, met = where.columns(), self.clocks[pipe], []
        for (place, other, did), latest in self._latest.items():
            ordered = latest <= clock[other] or (other == pipe and IN_ORDER[pipe])
            if ordered or place != space or WRITE not in (role, did):
                continue
            stamps = self._stamps[space, other, did]
            if stamps[columns].max(initial=0) > clock[other]:
                addresses = where.addresses()
                racing = (addresses >= 0) & (stamps[addresses] > clock[other])
                met.append((other, did, np.where(racing, stamps[addresses], 0)))
        key = (space, pipe, role)
        if key not in self._stamps:
            self._stamps[key] = np.zeros(SPACES[space].size or 0, np.int64)
        self._stamps[key][columns] = self._latest[key] = stamp
        self._top = max(self._top, where.hi)
        return met
