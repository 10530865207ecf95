"""The memories of a group of cores but for UB. Every access is to whole blocks, of the space's `grain`."""

from __future__ import annotations

import functools

import numpy as np

from tilelang_pto.isa.fractals import Runs
from tilelang_pto.isa.machine import BLOCK_BYTES
from tilelang_pto.isa.types import Array
from tilelang_pto.mir.hardware import SPACES
from tilelang_pto.mir.program import Op
from tilelang_pto.sim.engine import memory
from tilelang_pto.sim.engine.cores import Cores
from tilelang_pto.sim.engine.lanes import Lanes, Undefined
from tilelang_pto.sim.engine.stamps import READ, WRITE
from tilelang_pto.sim.engine.ub import Footprint, UndefinedBits

#: The states of a block. A higher one has undefined bits, and numbers their cause.
_UNWRITTEN, _DEFINED = 0, 1
#: These need no order after a write of the same bytes. The fills that pad a tile overlap in its corner, and two vector
#: cores that nothing tells apart both send the whole tile.
_MAY_REPEAT = ("raw_fill_l1", "mte_ub_l1")


@functools.lru_cache(maxsize=1024)
def joined(runs: Runs) -> tuple[Array, int]:
    """The offsets, as (1, runs), and the length of the fewest runs that have these bytes in this order."""
    offsets, length = np.full((1, 1), runs.offset), runs.length
    for count, step in reversed(runs.levels):
        if offsets.size == 1 and step == length:
            length *= count
        elif count > 1:
            offsets = (np.arange(count)[:, None] * step + offsets).reshape(1, -1)
    return offsets, length


@functools.lru_cache(maxsize=1024)
def footprint(runs: Runs, address: int, unit: int = 1) -> Footprint:
    offsets, length = joined(runs)
    starts = (address + offsets) // unit
    if offsets.size == 1:
        return Footprint(int(starts[0, 0]), int(starts[0, 0]) + length // unit)
    return Footprint.of_elements(starts, length // unit)


def as_items(array: Array) -> Array:
    """Each run of bytes as one item, which is how NumPy copies short runs fastest."""
    return array.view(f"V{array.shape[-1]}")


def _view(array: Array, runs: Runs, address: int, unit: int = 1) -> Array:
    """The part of a (cores, units) array that stands for `runs`."""
    steps = [step // unit * array.itemsize for _, step in runs.levels]
    shape, offset = (len(array), *runs.shape[:-1], runs.length // unit), (address + runs.offset) // unit
    return np.ndarray(shape, array.dtype, array, offset * array.itemsize, (array.strides[0], *steps, array.itemsize))


class _Memory:
    """One row for each core. `bits` has the undefined bits of the blocks whose state says that they have some."""

    def __init__(self, cores: int, size: int, grain: int) -> None:
        self.data, self.bits = np.zeros((2, cores, size), np.uint8)
        self.states = np.full((cores, size // grain), _UNWRITTEN, np.int32)
        self.causes: list[Undefined] = []

    def state_of(self, cause: Undefined) -> int:
        same = (k for k, known in enumerate(self.causes) if (known.line, known.origin) == (cause.line, cause.origin))
        if (number := next(same, len(self.causes))) == len(self.causes):
            self.causes.append(cause)
        return _DEFINED + 1 + number


def _memory(cores: Cores, space: str) -> tuple[_Memory, slice | Array]:
    memories = cores.batch.memories
    if space not in memories:
        memories[space] = _Memory(len(cores.batch.ids), SPACES[space].size or 0, SPACES[space].grain)
    return memories[space], cores.ub.index


def _races(cores: Cores, op: Op, pipe: int, role: str, space: str, runs: Runs, address: int) -> memory.Races:
    where = footprint(runs, address, SPACES[space].grain)
    return memory.across_pipes(cores, op, pipe, role, where, cores.stamp(pipe, op), space)


def _changes(old: Array, new: Array, blocks: Array) -> bool:
    return bool(((old != new).reshape(len(old), -1, BLOCK_BYTES).any(axis=2) & blocks).any())


def read(cores: Cores, op: Op, pipe: int, space: str, runs: Runs, address: int) -> Lanes:
    """The bytes, shaped like `runs`. They may be a view, which lasts until the next write."""
    for hazard, _ in _races(cores, op, pipe, READ, space, runs, address):
        cores.run.report(hazard)
    held, rows = _memory(cores, space)
    grain = SPACES[space].grain
    data, states = _view(held.data, runs, address)[rows], _view(held.states, runs, address, grain)[rows]
    if not (flagged := states != _DEFINED).any():
        return Lanes(data)
    first = int(np.argmax(flagged))
    if states.flat[first] == _UNWRITTEN:
        byte = footprint(runs, address).addresses()[0, first * grain % data[0].size]
        cause = Undefined(op.line, f"reads {SPACES[space].title} byte {byte}, which nothing has written")
    else:
        cause = held.causes[states.flat[first] - _DEFINED - 1]
    bits = _view(held.bits, runs, address)[rows].reshape(*states.shape, grain)
    bits = bits * flagged[..., None] | (states == _UNWRITTEN)[..., None] * np.uint8(0xFF)
    return Lanes(data, {cause: bits.reshape(data.shape)})


def write(
    cores: Cores, op: Op, pipe: int, space: str, runs: Runs, address: int, data: Array, undefined: UndefinedBits | None
) -> None:
    held, rows = _memory(cores, space)
    target, grain = _view(held.data, runs, address), SPACES[space].grain
    for hazard, blocks in _races(cores, op, pipe, WRITE, space, runs, address):
        if hazard.kind != "WAW" or op.bare_name not in _MAY_REPEAT or _changes(target[rows], data, blocks):
            cores.run.report(hazard)
    as_items(target)[rows] = as_items(data)
    states: int | Array = _DEFINED
    if undefined:
        cause, bits = undefined
        _view(held.bits, runs, address)[rows] = bits
        states = np.where(bits.reshape(*bits.shape[:-1], -1, grain).any(axis=-1), held.state_of(cause), _DEFINED)
    _view(held.states, runs, address, grain)[rows] = states
