"""Loads, stores and atomics of SIMT threads, on local arrays, UB and global memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tilelang_pto import isa
from tilelang_pto.isa import numerics
from tilelang_pto.isa.types import Array
from tilelang_pto.mir.program import Op, Value
from tilelang_pto.sim import scalars
from tilelang_pto.sim.engine import lanes, memory
from tilelang_pto.sim.engine.gm import Region
from tilelang_pto.sim.engine.lanes import Lanes, as_lanes
from tilelang_pto.sim.engine.pipes import V
from tilelang_pto.sim.engine.ub import Footprint
from tilelang_pto.sim.simt import races
from tilelang_pto.sim.simt.launch import ALL_THREADS, Scalar, SimtLaunch, blend, parts
from tilelang_pto.sim.simt.types import LocalArray, LocalPtr, VecType, width

ATOMICS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "min": numerics.minimum,
    "max": numerics.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "exch": lambda old, new: new,
    "cas": lambda old, expected, new: np.where(numerics.raw(old) == numerics.raw(expected), new, old),
}


def _address(launch: SimtLaunch, op: Op, pointer: Value, offset: Value | None) -> int | Array:
    steps = 0 if offset is None else launch.defined(op, offset, "an address")
    return launch.defined(op, pointer, "an address") + steps * isa.itemsize(pointer.type.dtype)


def allocate(launch: SimtLaunch, op: Op) -> None:
    launch.arrays.pop(op.attrs["array"], None)


def _items(launch: SimtLaunch, array: LocalArray) -> list[Scalar]:
    home = launch.arrays if array.owner else launch.registers.fragments
    if array not in home:
        origin = "allocates an element that holds no value yet"
        home[array] = [lanes.undefined(scalars.literal(0, array.dtype), array.line, origin)] * array.size
    return home[array]


def _local_places(launch: SimtLaunch, op: Op, count: int) -> Iterator[tuple[int, Array]]:
    """Each first element that some running thread addresses in a local array, with those threads."""
    array = op.operands[-2].type.array
    index = _address(launch, op, *op.operands[-2:]) // isa.itemsize(array.dtype)
    if isinstance(index, int):
        places = [(index, launch.mask)]
    else:
        index, active = np.broadcast_arrays(index, launch.mask)
        places = [(int(first), active & (index == first)) for first in np.unique(index[active])]
    for first, mask in places:
        if not 0 <= first <= array.size - count:
            place = f"element {first} in {launch.first(mask)}"
            message = f"{op.name} at {place} is out of range: the buffer has {array.size}"
            raise launch.cores.error(op, message, array.line)
        yield first, mask


class _Shared:
    """One access by the running threads to UB or global memory. Each has `count` adjacent elements."""

    def __init__(self, launch: SimtLaunch, op: Op, pointer: Value, offset: Value | None, count: int) -> None:
        self.launch, self.op, self.count = launch, op, count
        self.dtype = isa.scalar_dtype(pointer.type.dtype)
        self.in_ub = pointer.type.space == "ub"
        self.size = count * self.dtype.itemsize
        address = np.atleast_2d(_address(launch, op, pointer, offset))
        self.address, self.mask, _ = np.broadcast_arrays(address, launch.mask, np.empty((1, launch.threads)))
        # A vector access is typed as a whole, so it needs the alignment of its whole size.
        self.align = self.size if self.size.bit_count() == 1 else self.dtype.itemsize
        if (misaligned := self.mask & (self.address % self.align != 0)).any():
            message = f"this {op.bare_name} in {launch.first(misaligned)} is misaligned"
            raise launch.cores.error(op, f"{message}: it must be {self.align}-byte aligned")
        self.dense = launch.mask is ALL_THREADS and bool((np.diff(self.address) == self.size).all())
        launch.latest[op] = []

    def _log(self, key: int | None, kind: int, address: Array, mask: Array, data: Array | None) -> None:
        launch, touched = self.launch, address[mask]
        hull = (int(touched.min()), int(touched.max()) + self.size)
        access = races.ThreadAccess(
            self.op, kind, address, mask, self.dtype.itemsize, self.count, hull, data, next(launch.clock), launch.joined
        )
        launch.cores.remember(self.op, access.nbytes)
        launch.logs.setdefault(key, []).append(access)
        launch.latest[self.op].append(access)

    def _footprint(self, *, writes: bool) -> Footprint:
        cores = self.launch.cores
        if self.dense and len(self.address) == 1:
            total = self.size * self.launch.threads
            return memory.ub_bytes(cores, self.op, int(self.address[0, 0]), total, self.align, writes=writes)
        return memory.ub_bytes(cores, self.op, self.address, self.size, self.align, writes=writes, active=self.mask)

    def _global(self, kind: int, data: Array | None) -> Iterator[tuple[Region, Array, Array]]:
        """For each array that the threads address: its region, the threads, and where each starts in it."""
        cores, shape = self.launch.cores, self.launch.shape
        address, running = (np.broadcast_to(x, shape) for x in (self.address, self.mask))
        numbers = cores.run.gm.number(address)
        for number in np.unique(numbers[running]):
            mask = running & (numbers == number)
            settings = {"writes": kind != races.READ, "atomic": kind == races.ATOMIC}
            if self.dense and mask.all():
                region, recorded = memory.gm_runs(cores, self.op, V, address[:, :1], self.size * shape[1], **settings)
                starts = recorded + np.arange(shape[1]) * self.size
            else:
                somewhere = np.where(mask, address, address[mask][0])
                region, starts = memory.gm_runs(cores, self.op, V, somewhere, self.size, **settings)
                starts[~mask] = -1  # the region's own record, where this marks an inactive run
            self._log(id(region), kind, starts, mask, data)
            yield region, mask, starts

    def read(self, kind: int = races.READ) -> tuple[Lanes, ...]:
        launch, cores = self.launch, self.launch.cores
        if self.in_ub:
            raw = memory.read(cores, self.op, V, self._footprint(writes=False), launch.env)
            self._log(None, kind, self.address, self.mask, None)
            cores.run.ub_bytes_read += int(self.mask.sum()) * self.size * (launch.shape[0] // len(self.mask))
        else:
            data = np.zeros((*launch.shape, self.size), np.uint8)
            for region, mask, starts in self._global(kind, None):
                data[mask] = memory.runs_of(region.data, self.size)[starts[mask]]
            raw = Lanes(data.reshape(len(data), -1))
        value = memory.from_bytes(raw, self.dtype)
        return tuple(
            Lanes(
                np.ascontiguousarray(value.data[:, k :: self.count]),
                value.taint and lanes.pruned({cause: bits[:, k :: self.count] for cause, bits in value.taint.items()}),
            )
            for k in range(self.count)
        )

    def _interleaved(self, columns: Sequence[Array]) -> Array:
        """The bytes of the elements, thread after thread."""
        joined = np.empty((max(map(len, columns)), self.launch.threads, self.count), columns[0].dtype)
        for k, column in enumerate(columns):
            joined[..., k] = column
        return memory.as_bytes(joined.reshape(len(joined), -1))

    def write(self, items: Sequence[Lanes], kind: int = races.WRITE) -> None:
        cores = self.launch.cores
        if not self.in_ub and kind == races.WRITE:
            items = [Lanes(cores.exported(self.op, item, self.mask)) for item in items]
        data = self._interleaved([item.data for item in items])
        found = [cores.use(self.op, item.taint, self.mask, None if self.in_ub else "global memory") for item in items]
        if not self.in_ub:
            by_thread = np.broadcast_to(data.reshape(len(data), -1, self.size), (*self.launch.shape, self.size))
            for region, mask, starts in self._global(kind, data):
                memory.put(cores, region, starts, by_thread, mask)
            return
        undefined = next(filter(None, found), None)
        if undefined:
            planes = [each[1] if each else lanes.no_bits(item.data) for each, item in zip(found, items, strict=True)]
            undefined = (undefined[0], self._interleaved(planes))
        memory.write(cores, self.op, V, self._footprint(writes=True), data, undefined, self.launch.env)
        self._log(None, kind, self.address, self.mask, data)


def load(launch: SimtLaunch, op: Op) -> None:
    (pointer, offset), result = op.operands, op.results[0]
    count = width(result.type)
    loaded: Any = None
    if isinstance(pointer.type, LocalPtr):
        items = _items(launch, pointer.type.array)
        for first, mask in _local_places(launch, op, count):
            here = tuple(items[first : first + count])
            loaded = here if loaded is None else blend(mask, here, loaded, VecType(pointer.type.dtype, count))
    else:
        loaded = _Shared(launch, op, pointer, offset, count).read()
    launch.env[result.id] = loaded if isinstance(result.type, VecType) else loaded[0]


def store(launch: SimtLaunch, op: Op) -> None:
    source, pointer, offset = op.operands
    count, dtype = width(source.type), pointer.type.dtype
    stored = parts(launch.env[source.id], count)
    if not isinstance(pointer.type, LocalPtr):
        _Shared(launch, op, pointer, offset, count).write([as_lanes(item, dtype) for item in stored])
        return
    items = _items(launch, pointer.type.array)
    for first, mask in _local_places(launch, op, count):
        items[first : first + count] = blend(mask, stored, tuple(items[first : first + count]), VecType(dtype, count))


def atomic(launch: SimtLaunch, op: Op) -> None:
    """Threads that meet at one address take their turns in the order of their ids."""
    access = _Shared(launch, op, op.operands[0], None, 1)
    inputs = [*access.read(races.ATOMIC), *map(launch.lanes, op.operands[1:])]
    mask = np.broadcast_to(launch.mask, launch.shape)

    def running(array: Array) -> Array:
        return np.broadcast_to(array, launch.shape)[mask]

    def placed(entries: Array) -> Array:
        full = np.zeros(launch.shape, entries.dtype)
        full[mask] = entries
        return full

    private = np.nonzero(mask)[0] * isa.UB_BYTES if access.in_ub else 0
    _, first, cell, counts = np.unique(
        running(access.address) + private, return_index=True, return_inverse=True, return_counts=True
    )
    before, *operands = (running(x.data).view(isa.scalar_dtype(op.attrs["read_as"])) for x in inputs)
    state, queue, heads = before[first], np.argsort(cell, kind="stable"), np.cumsum(counts) - counts
    combine = ATOMICS[op.name.partition("_")[2]]
    for turn in range(counts.max()):
        cells = np.flatnonzero(counts > turn)
        entries = queue[heads[cells] + turn]
        before[entries] = state[cells]
        state[cells] = combine(state[cells], *(operand[entries] for operand in operands))

    def tainted(planes: list[Array]) -> Array:
        return lanes.whole_lanes(placed((np.bincount(cell, running(lanes.any_lane(planes))) > 0)[cell]), inputs[0].data)

    (taint,) = lanes.spread(inputs, tainted)
    access.write([Lanes(placed(state[cell]).view(access.dtype), taint)], races.ATOMIC)
    launch.env[op.results[0].id] = Lanes(placed(before).view(access.dtype), taint)
