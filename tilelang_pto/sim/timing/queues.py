"""From the events of a run to a list of items for each core. Blocks that did the same share one list."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tilelang_pto import isa
from tilelang_pto.config import Machine
from tilelang_pto.isa.cube import CUBE
from tilelang_pto.isa.machine import CROSS_CORE_FLAGS
from tilelang_pto.isa.types import Array
from tilelang_pto.mir.hardware import DMA_PIPES
from tilelang_pto.mir.program import Launch, Op, Program
from tilelang_pto.sim.cube import unit_flags
from tilelang_pto.sim.engine import cross, signals
from tilelang_pto.sim.engine.cores import Event
from tilelang_pto.sim.engine.lanes import Lanes
from tilelang_pto.sim.errors import SimError
from tilelang_pto.sim.timing import events, l2, prices, simt
from tilelang_pto.sim.timing.events import Mark
from tilelang_pto.sim.timing.prices import Price
from tilelang_pto.sim.timing.profiles import launch_cycles

WORK, SET, WAIT, ARRIVE, DRAIN = range(5)


class Item(NamedTuple):
    """What the scalar unit hands to a pipe, after `scalar` cycles of its own."""

    kind: int
    pipe: str
    op: Op | None
    scalar: float = 0.0
    #: Work holds its pipe for at least `cycles`. Its result, or a flag, arrives `latency` later.
    cycles: float = 0.0
    latency: float = 0.0
    #: The cycles that memory and L2 would take for it if they served no other core.
    shared: float = 0.0
    #: A flag: the member that waits for it, and its name.
    flag: Hashable = None
    #: What a wait waits for, in words.
    cause: str = ""
    #: For work on a pipe that has several paths side by side, the memory that it goes to.
    path: str = ""


class _Access(NamedTuple):
    """A copy to or from global memory, whose item is complete once L2's contents are known."""

    items: list[Item]
    position: int
    price: Price
    addresses: Array


@dataclasses.dataclass(eq=False)
class Alike:
    """Blocks that hand the same items to their pipes. `items` and `launches` have an entry for each member."""

    blocks: Array
    items: list[list[Item]]
    launches: list[Counter[Launch]]
    accesses: list[_Access] = dataclasses.field(default_factory=list)


class Totals(NamedTuple):
    """Over all cores: the bytes that the kernel moves, and those of them that L2 does not serve."""

    moved_bytes: float
    memory_bytes: float


def _by_fields(ids: Array, values: Sequence[Any]) -> Iterator[tuple[Array, tuple[int, ...]]]:
    """The rows of a group that agree on `values`, and what they agree on."""
    columns = [value.data[:, 0] if isinstance(value, Lanes) else value for value in values]
    table = np.stack([np.broadcast_to(column, ids.shape).astype(np.int64) for column in columns], axis=1)
    if (table == table[0]).all():
        yield np.arange(len(ids)), tuple(table[0].tolist())
        return
    distinct, which = np.unique(table, axis=0, return_inverse=True)
    for number, fields in enumerate(distinct.tolist()):
        yield np.flatnonzero(which.ravel() == number), tuple(fields)


def _sorted_out(recorded: Sequence[Event], grid: int) -> Iterator[tuple[Array, list[tuple[Any, ...]]]]:
    """The blocks that were in the same groups throughout, with their events."""
    groups: dict[bytes, int] = {}
    uniform = []
    for member, ids, what, values in recorded:
        address = None
        if type(what) is Mark and what.address:
            values, address = values[:-1], values[-1]
            address = address.data[:, 0] if isinstance(address, Lanes) else np.full(1, address)
            address = address if len(address) == len(ids) else address.repeat(len(ids))
        if all(type(value) is int for value in values):
            uniform.append((groups.setdefault(ids.tobytes(), len(groups)), member, ids, what, values, address))
            continue
        for rows, fields in _by_fields(ids, values):
            group = groups.setdefault(ids[rows].tobytes(), len(groups))
            uniform.append((group, member, ids[rows], what, fields, None if address is None else address[rows]))
    memberships: list[list[int]] = [[] for _ in range(grid)]
    for group, key in enumerate(groups):
        for block in np.frombuffer(key, np.int64).tolist():
            memberships[block].append(group)
    kinds: defaultdict[tuple[int, ...], list[int]] = defaultdict(list)
    for block, joined in enumerate(memberships):
        kinds[tuple(joined)].append(block)
    own: dict[tuple[int, ...], list[tuple[Any, ...]]] = {membership: [] for membership in kinds}
    receivers: list[list[list[tuple[Any, ...]]]] = [[] for _ in groups]
    for membership, found in own.items():
        for group in membership:
            receivers[group].append(found)
    for event in uniform:
        for found in receivers[event[0]]:
            found.append(event)
    return ((np.array(kinds[membership]), found) for membership, found in own.items())


def _pipe_of(op: Op) -> str:
    if op.name in events.DMAS:
        return DMA_PIPES[op.operands[0].type.space, op.operands[1].type.space]
    return CUBE[op.bare_name].pipe


class _Lister:
    """Lists the items of one member of some blocks."""

    def __init__(self, program: Program, alike: Alike, member: int, launches: deque[Launch], memo: dict[Any, Any]):
        self._program, self._alike, self._member, self._launches, self._memo = program, alike, member, launches, memo
        self._items = alike.items[member]
        #: Releases that nothing has waited for yet: the pipes of each buffer id, and flips of unit flags.
        self._released: defaultdict[int, list[str]] = defaultdict(list)
        self._flipped: list[tuple[str, int, float]] = []
        self.simt: list[tuple[list[Item], int, tuple[int, int]]] = []

    def add(self, mark: Mark, fields: tuple[int, ...], addresses: Array | None) -> None:
        op, items = mark.op, self._items
        if op.name in events.FUNCTIONS:
            self._function(mark)
        elif op.name in ("get_buf", "rls_buf"):
            self._buffer(mark, *fields)
        elif addresses is not None or "unit_flag" in op.attrs:
            self._work(mark, fields, addresses)
        else:
            key = (op, self._member, fields)
            if key not in self._memo:
                self._memo[key] = list(self._plain(mark, fields))
            items += self._memo[key]
        if self._program.auto_sync and (op.name in events.FUNCTIONS or events.is_work(op)):
            items.append(Item(DRAIN, "S", op))

    def _price(self, op: Op, fields: tuple[int, ...], alignment: int = 1) -> Price | None:
        try:
            return prices.price(op, fields, alignment)
        except isa.IsaError as error:
            raise SimError.at(self._program, op.line, f"{op.bare_name}: {error}") from None

    def _plain(self, mark: Mark, fields: tuple[int, ...]) -> Iterator[Item]:
        op, scalar, attrs = mark.op, mark.scalar, mark.op.attrs
        if op.name in ("set_flag", "wait_flag"):
            source, flag = attrs["source"], (self._member, attrs["source"], attrs["destination"], *fields)
            if op.name == "set_flag":
                yield Item(SET, source, op, scalar, latency=prices.FLAG_LATENCY, flag=flag)
            else:
                yield Item(WAIT, attrs["destination"], op, scalar, flag=flag, cause=source)
        elif op.name in (cross.SET, cross.WAIT):
            yield from self._cross(mark, *fields)
        elif op.name == "pipe_barrier":
            yield Item(DRAIN, "S" if attrs["pipe"] == "ALL" else attrs["pipe"], op, scalar)
        elif events.is_work(op) and (price := self._price(op, fields)):
            pipe = _pipe_of(op)
            path = op.operands[1].type.space if pipe == "MTE1" else ""
            yield Item(WORK, pipe, op, scalar, price.setup + price.cycles, price.latency, path=path)
        else:
            yield Item(WORK, "S", op, scalar)

    def _cross(self, mark: Mark, number: int) -> Iterator[Item]:
        op, kinds, member = mark.op, self._program.cores, self._member
        pipe, mode = op.attrs["pipe"], op.attrs["mode"]
        count = CROSS_CORE_FLAGS * (2 if mode == signals.ONE_TO_ONE and kinds[member] == "cube" else 1)
        own = signals.Signal(member, mode, number % count)
        yield Item(WORK, "S", op, mark.scalar)
        if mode == signals.GRID:
            kind = ARRIVE if op.name == cross.SET else WAIT
            latency = prices.GRID_LATENCY * (kind == ARRIVE)
            yield Item(kind, pipe, op, latency=latency, flag=own, cause="the other blocks")
            return
        for partner in signals.Signals(kinds, 0, signals.Barriers()).partners(own):
            if op.name == cross.SET:
                yield Item(SET, pipe, op, latency=prices.BLOCK_LATENCY, flag=(*partner, member))
            else:
                cause = "the cube" if kinds[partner.member] == "cube" else "a vector core"
                yield Item(WAIT, pipe, op, flag=(*own, partner.member), cause=cause)

    def _buffer(self, mark: Mark, buffer: int, mode: int) -> None:
        op, pipe = mark.op, mark.op.attrs["pipe"]
        self._items.append(Item(WORK, "S", op, mark.scalar))
        if op.name == "rls_buf":
            self._released[buffer].append(pipe)
            self._items.append(Item(SET, pipe, op, latency=prices.FLAG_LATENCY, flag=(self._member, pipe, buffer)))
        elif mode == 0:
            for source in self._released.pop(buffer, ()):
                self._items.append(Item(WAIT, pipe, op, flag=(self._member, source, buffer), cause=source))

    def _function(self, mark: Mark) -> None:
        launch = Launch(mark.op, self._launches.popleft().decisions)
        if launch not in self._memo and mark.op.name == "simt":
            counts = simt.counts(launch)
            self._memo[launch] = simt.cycles(counts), counts.global_bytes
        elif launch not in self._memo:
            self._memo[launch] = launch_cycles(self._program, launch), (0, 0)
        cycles, moved = self._memo[launch]
        if mark.op.name == "vecscope":
            self._alike.launches[self._member][launch] += 1
        if any(moved):
            self.simt.append((self._items, len(self._items), moved))
        self._items.append(Item(WORK, "V", mark.op, mark.scalar, cycles))

    def _work(self, mark: Mark, fields: tuple[int, ...], addresses: Array | None) -> None:
        op, items, flagged = mark.op, self._items, "unit_flag" in mark.op.attrs
        alignment = 1 if addresses is None else math.gcd(int(np.bitwise_or.reduce(addresses)), prices.SECTOR_BYTES)
        pipe, price = _pipe_of(op), self._price(op, fields[: len(fields) - flagged], alignment)
        if price is None:
            items.append(Item(WORK, "S", op, mark.scalar))
            return
        cycles, sums = price.setup + price.cycles, _sums(op, fields) if flagged else 0
        # Unit flags pass fractal by fractal, so the shorter of two pieces of work hides behind the longer.
        for flip in [flip for flip in self._flipped if flip[0] != pipe and flip[1] & sums]:
            self._flipped.remove(flip)
            lead = min(flip[2], cycles)
            items.append(Item(WAIT, pipe, op, latency=-lead, flag=(self._member, *flip[:2], "unit"), cause=flip[0]))
        if addresses is not None:
            self._alike.accesses.append(_Access(items, len(items), price, addresses))
        items.append(Item(WORK, pipe, op, mark.scalar, cycles, price.latency))
        if flagged and op.attrs["unit_flag"] != "check_only":
            self._flipped.append((pipe, sums, cycles))
            items.append(Item(SET, pipe, op, flag=(self._member, pipe, sums, "unit")))


@functools.lru_cache(maxsize=256)
def _sums(op: Op, fields: tuple[int, ...]) -> int:
    """The fractals of L0C whose unit flags an instruction checks."""
    work = prices.cube_work(op, fields[:-1])
    assert work is not None
    return unit_flags.fractals_of((work.writes if _pipe_of(op) == "M" else work.reads)[0], fields[-1])


def _through_l2(program: Program, kinds: Sequence[Alike], machine: Machine, sharers: int) -> Totals:
    """Complete the items of the copies. All blocks of a wave go through their lists at the same pace.

    `sharers` vector cores use each port.
    """
    accesses = [(alike, access) for alike in kinds for access in alike.accesses]
    traffic = [access.price.traffic for _, access in accesses if access.price.traffic]
    if not accesses:
        return Totals(0, 0)
    counts = np.array([len(alike.blocks) for alike, _ in accesses])
    waves = np.concatenate([alike.blocks for alike, _ in accesses]) // machine.blocks(program.cores)
    progress = np.repeat([access.position / len(access.items) for _, access in accesses], counts)
    order = np.argsort(waves + progress, kind="stable")
    addresses = np.concatenate([access.addresses for _, access in accesses]).astype(np.int64)
    sizes, spans, loads = np.array([(each.footprint, each.span, each.loads) for each in traffic]).T.repeat(counts, 1)
    missed = np.empty(len(order))
    missed[order] = l2.misses(addresses[order], sizes[order], spans[order], loads[order] != 0, machine.l2_mib * 2**20)
    shares = np.add.reduceat(missed, np.cumsum(counts) - counts) / counts
    moved = 0
    for (alike, (items, position, price, _)), each, share in zip(accesses, traffic, shares.tolist(), strict=True):
        item, cold = items[position], share * each.footprint
        by_vector_core = item.op is not None and item.op.name in events.DMAS
        items[position] = item._replace(
            cycles=price.setup + price.cycles * (sharers if by_vector_core else 1),
            latency=price.latency + each.loads * share * prices.MISS_LATENCY,
            shared=machine.shared_cycles(cold, max(each.sector_bytes - cold, 0)),
        )
        moved += len(alike.blocks) * each.rows * each.length
    return Totals(moved, float(missed @ sizes))


def queues(
    program: Program, recorded: Sequence[Event], grid: int, machine: Machine, tensor_bytes: int
) -> tuple[list[Alike], Totals]:
    """`tensor_bytes` is the size of all arguments. SIMT code finds in L2 whatever it moves beyond that."""
    members, kinds, by_threads = range(len(program.cores)), [], []
    memo: dict[Any, Any] = {}
    for blocks, own in _sorted_out(recorded, grid):
        kinds.append(alike := Alike(blocks, [[] for _ in members], [Counter() for _ in members]))
        launches = [deque(event[3] for event in own if event[1] == k and type(event[3]) is Launch) for k in members]
        listers = [_Lister(program, alike, member, launches[member], memo) for member in members]
        for _, member, ids, what, fields, addresses in own:
            if addresses is not None and len(ids) > len(blocks):
                addresses = addresses[np.searchsorted(ids, blocks)]
            if type(what) is Mark:
                listers[member].add(what, fields, addresses)
        by_threads += [(len(blocks), *launch) for lister in listers for launch in lister.simt]
    sharers = min(2, grid * program.cores.count("vector"), machine.cores)
    totals = _through_l2(program, kinds, machine, sharers)
    moved = sum(blocks * sum(sizes) for blocks, _, _, sizes in by_threads)
    share = min(1.0, tensor_bytes / max(moved, 1))
    for _, items, position, sizes in by_threads:
        items[position] = items[position]._replace(
            cycles=max(items[position].cycles, sharers * prices.port_cycles(*sizes)),
            shared=machine.shared_cycles(sum(sizes) * share, sum(sizes) * (1 - share)),
        )
    return kinds, Totals(totals.moved_bytes + moved, totals.memory_bytes + moved * share)
