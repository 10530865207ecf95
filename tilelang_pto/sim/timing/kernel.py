"""The time of a whole kernel: its blocks dealt out to the cores, and replayed."""

from __future__ import annotations

import dataclasses
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tilelang_pto.config import Machine
from tilelang_pto.mir.program import Launch, Op, Program
from tilelang_pto.sim.engine.cores import Event
from tilelang_pto.sim.errors import SimError
from tilelang_pto.sim.timing import prices
from tilelang_pto.sim.timing.prices import Traffic
from tilelang_pto.sim.timing.queues import ARRIVE, DRAIN, WORK, Alike, Item, queues
from tilelang_pto.sim.timing.replay import Slot, Span, replay

#: What may bound a kernel besides a pipe.
MEMORY, LAUNCH = "memory", "launch"


class Track(NamedTuple):
    """One pipe of one core. Times are in cycles from the start of its first block."""

    core: str
    pipe: str
    busy: float
    #: What its work would take back to back, with every latency hidden and no wait for bandwidth.
    occupied: float
    #: The cycles between its pieces of work, by what it waits for.
    stalls: dict[str, float]
    spans: list[Span]


@dataclasses.dataclass(frozen=True)
class KernelTime:
    """Modelled. `tracks` are those of the cores that finish last, which start with block number `block`."""

    machine: Machine
    cycles: float
    tracks: list[Track]
    block: int
    #: The blocks in the grid, and the most that one core runs in turn.
    grid: int
    waves: int
    #: Over all cores: the bytes that the kernel moves, those that L2 does not serve, and the cycles that both take.
    moved_bytes: float
    memory_bytes: float
    shared_cycles: float
    #: How often the cores together make each copy to or from global memory.
    copies: Counter[tuple[Op, Traffic]]

    def microseconds(self, cycles: float) -> float:
        return cycles / self.machine.clock_ghz / 1e3

    @property
    def kernel_us(self) -> float:
        return self.machine.launch_us * bool(self.grid) + self.microseconds(self.cycles)

    @property
    def pipe_us(self) -> dict[str, float]:
        """Each pipe's busy time. Where several cores of a block have one, the longest."""
        found: dict[str, float] = {}
        for track in self.tracks:
            found[track.pipe] = max(found.get(track.pipe, 0.0), self.microseconds(track.busy))
        return found

    @property
    def gbps(self) -> float:
        return self.moved_bytes / self.kernel_us / 1e3 if self.grid else 0.0

    @property
    def peak_share(self) -> float:
        """`gbps` over the memory's bandwidth. With L2's help it can be above 1."""
        return self.gbps / self.machine.memory_tbps / 1e3

    @property
    def memory_cycles(self) -> float:
        return self.machine.shared_cycles(self.memory_bytes, 0)

    @property
    def port_cycles(self) -> float:
        """The least time for a vector core's share of the loads, or of the stores, through its port."""
        cores, moved = min(self.grid, self.machine.cores), [0, 0]
        for (_, traffic), count in self.copies.items():
            moved[traffic.loads] += count * traffic.rows * traffic.length
        return prices.port_cycles(*moved) / max(1, cores / 2)

    @property
    def pipe(self) -> str:
        """The busiest pipe."""
        return max(self.pipe_us, key=self.pipe_us.__getitem__, default="S")

    @property
    def bound(self) -> str:
        """`pipe`; or `MEMORY` if that is a copy pipe that mostly waits for its share; or `LAUNCH` if that is longer."""
        busiest = max((track.busy for track in self.tracks), default=0.0)
        if self.machine.launch_us > self.microseconds(self.cycles):
            return LAUNCH
        return MEMORY if self.shared_cycles >= 0.9 * busiest else self.pipe


def _in_turn(blocks: Sequence[Alike], member: int) -> Iterator[Item]:
    for number, alike in enumerate(blocks):
        if number:
            yield Item(DRAIN, "S", None)
            yield Item(WORK, "S", None, prices.BLOCK_START)
        yield from alike.items[member]


def _core_names(kinds: Sequence[str]) -> list[str]:
    return list(kinds) if len(kinds) == 1 else ["cube", "vector 0", "vector 1"]


def kernel_time(
    program: Program, recorded: Sequence[Event], grid: int, machine: Machine, tensor_bytes: int
) -> tuple[KernelTime, list[Counter[Launch]]]:
    """Also returns the SIMD launches of each vector core, block by block."""
    kinds, totals = queues(program, recorded, grid, machine, tensor_bytes)
    by_block = {block: alike for alike in kinds for block in alike.blocks.tolist()}
    resident, members = machine.blocks(program.cores), range(len(program.cores))
    items = (item for alike in kinds for each in alike.items for item in each) if grid > resident else ()
    if barrier := next((item.op for item in items if item.kind == ARRIVE), None):
        message = f"this barrier is for all {grid} blocks, and the machine runs only {resident} at once"
        raise SimError.at(program, barrier.line, f"the kernel cannot be timed: {message}")
    dealt: defaultdict[tuple[Alike, ...], list[int]] = defaultdict(list)
    for first in range(min(grid, resident)):
        dealt[tuple(by_block[block] for block in range(first, grid, resident))].append(first)
    slots = [
        Slot(program.cores, [_in_turn(blocks, member) for member in members], len(firsts), firsts[0])
        for blocks, firsts in dealt.items()
    ]
    replay(program, slots)
    last = max(slots, key=lambda slot: slot.end, default=None)
    tracks = [
        Track(core, name, pipe.busy, pipe.occupied, dict(pipe.stalls), pipe.spans)
        for core, pipes in zip(_core_names(program.cores), last.pipes if last else (), strict=False)
        for name, pipe in pipes.items()
    ]
    shared = sum(len(alike.blocks) * sum([item.shared for item in itertools.chain(*alike.items)]) for alike in kinds)
    copies: Counter[tuple[Op, Traffic]] = Counter()
    for alike in kinds:
        for access in alike.accesses:
            copies[access.items[access.position].op, access.price.traffic] += len(alike.blocks)  # type: ignore[index]
    end, block = (last.end, last.block) if last else (0.0, 0)
    time = KernelTime(machine, end, tracks, block, grid, -(-grid // resident), *totals, shared, copies)
    vectors = [member for member in members if program.cores[member] == "vector"]
    return time, [by_block[block].launches[member] for block in range(grid) for member in vectors]
