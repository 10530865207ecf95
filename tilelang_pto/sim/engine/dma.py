"""Steps for DMA."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tilelang_pto import isa
from tilelang_pto.isa import numerics
from tilelang_pto.isa.machine import DMA_ROWS
from tilelang_pto.isa.types import Array
from tilelang_pto.mir.hardware import DMA_PIPES, PIPE_NAMES
from tilelang_pto.mir.program import Op
from tilelang_pto.sim.engine import memory, ragged
from tilelang_pto.sim.engine.code import Code, StepBuilder
from tilelang_pto.sim.engine.cores import Cores, Env
from tilelang_pto.sim.engine.lanes import Lanes, as_lanes
from tilelang_pto.sim.engine.ub import Footprint

_COMBINE: dict[str, Callable[[Array, Array], Array]] = {"add": np.add, "max": numerics.maximum, "min": numerics.minimum}
_SIDES = ("left", "right")


class _Rows(NamedTuple):
    """Where each row of a transfer starts, as (1 or cores, rows)."""

    sources: Array
    destinations: Array
    length: int


def _check_shape(cores: Cores, op: Op, env: Env, length: int, levels: list[int]) -> None:
    """Refuse rows that a DMA between UB and global memory cannot address."""
    if levels[0] > DMA_ROWS:
        raise cores.error(op, f"{op.name} has {levels[0]} rows, and a DMA takes {DMA_ROWS}\n  fix: split the copy")
    pitch = levels[2 if op.name == "mte_gm_ub" else 1]
    padded = "pad" in op.attrs and any(cores.uniform(op, env[op.attrs[side].id], "a DMA size") for side in _SIDES)
    if levels[0] > 1 and pitch % isa.BLOCK_BYTES and (padded or pitch != length):
        message = (
            f"{op.name} has {'padded ' * padded}rows of {length} bytes that lie {pitch} bytes apart in UB; the pitch "
            f"must be a multiple of 32 bytes{', or equal the length of a row' * (not padded)}\n"
            "  fix: pad the buffer's rows to a multiple of 32 bytes"
        )
        raise cores.error(op, message)


def _rows(cores: Cores, op: Op, env: Env) -> _Rows | None:
    """The rows of a transfer, if it has any. Only global addresses may differ within a group of cores."""
    length, *levels = (cores.uniform(op, env[value.id], "a DMA size") for value in op.operands[2:])
    if min(length, *levels[::3]) < 0:
        raise cores.error(op, f"{op.name} has a negative length or count")
    total = length * int(np.prod(levels[::3], dtype=object))
    if total == 0:
        return None
    if total > 64 * isa.UB_BYTES:
        raise cores.error(op, f"{op.name} is out of range: it moves {total} bytes, and UB has {isa.UB_BYTES}")
    if op.name != "mte_ub_ub":
        _check_shape(cores, op, env, length, levels)
    ends = []
    for side, pointer in enumerate(op.operands[:2], 1):
        known = cores.uniform if pointer.type.space == "ub" else cores.defined
        address = known(op, env[pointer.id], "an address")
        offsets = np.zeros((1, 1), np.int64)
        for count, step in zip(levels[::3], levels[side::3], strict=True):
            if count > 1 and step < 0:
                raise cores.error(op, f"{op.name} has a stride of {step}, and a DMA's strides cannot be negative")
            if count > 1:
                offsets = (np.arange(count)[:, None] * step + offsets).reshape(1, -1)
        ends.append(address + offsets)
    return _Rows(ends[0], ends[1], length)


def _in_ub(cores: Cores, op: Op, starts: Array, length: int, *, writes: bool) -> Footprint:
    first = int(starts[0, 0])
    if starts.size == 1 or (np.diff(starts[0]) == length).all():
        return memory.ub_bytes(cores, op, first, length * starts.size, isa.BLOCK_BYTES, writes=writes)
    memory.ub_bytes(cores, op, first, length, isa.BLOCK_BYTES, writes=writes)
    return memory.ub_bytes(cores, op, starts, length, 1, writes=writes)


def _load(cores: Cores, op: Op, pipe: int, env: Env, rows: _Rows) -> None:
    left = right = 0
    if "pad" in op.attrs:
        size = isa.itemsize(op.operands[1].type.dtype)
        left, right = (cores.uniform(op, env[op.attrs[side].id], "a DMA size") * size for side in _SIDES)
        if min(left, right) < 0:
            raise cores.error(op, f"{op.name} has a negative amount of padding")
        if not (rows.destinations % isa.BLOCK_BYTES).any():  # the pad value also fills the row's last block
            right += -(left + rows.length + right) % isa.BLOCK_BYTES
    length = left + rows.length + right
    where = _in_ub(cores, op, rows.destinations, length, writes=True)
    region, starts = memory.gm_runs(cores, op, pipe, rows.sources, rows.length, writes=False)
    data = memory.runs_of(region.data, rows.length)[starts]
    if "pad" in op.attrs:
        pad = as_lanes(env[op.attrs["pad"].id], op.attrs["pad"].type.dtype)
        cores.use(op, pad.taint, None, "a pad value")
        pattern = memory.as_bytes(pad.data)
        padded = np.empty((*starts.shape, length), np.uint8)
        padded[:] = pattern[:, None, np.arange(length) % pattern.shape[1]]
        padded[..., left : left + rows.length] = data
        data = padded
    # What follows a row in its last block is filler, unless another row of this transfer lands there.
    ends = rows.destinations + length if where.starts is not None else np.full((1, 1), where.hi)
    if (ends % isa.BLOCK_BYTES).any():
        spare = ends[..., None] + np.arange(isa.BLOCK_BYTES)
        spare = spare[spare - ends[..., None] < (-ends % isa.BLOCK_BYTES)[..., None]]
        spare = np.setdiff1d(spare, where.addresses())[None] if where.starts is not None else spare[None]
        ragged.leave_filler(cores, op, Footprint.of_bytes(spare))
    memory.write(cores, op, pipe, where, data.reshape(len(data), -1))


def _store(cores: Cores, op: Op, pipe: int, env: Env, rows: _Rows) -> None:
    value = memory.read(cores, op, pipe, _in_ub(cores, op, rows.sources, rows.length, writes=False))
    store(cores, op, pipe, rows.destinations, rows.length, value)


def store(cores: Cores, op: Op, pipe: int, addresses: Array, length: int, value: Lanes) -> None:
    """Write bytes to global memory in runs of `length`, or combine them with it if the store is atomic."""
    mode = dict(op.attrs["atomic"]) if "atomic" in op.attrs else cores.atomic
    combine = _COMBINE.get(mode.get("combine", "none"))
    region, starts = memory.gm_runs(cores, op, pipe, addresses, length, writes=True, atomic=bool(combine))
    data = cores.exported(op, value).reshape(*starts.shape, length)
    if combine is None:
        memory.put(cores, region, starts, data)
        return
    dtype = isa.scalar_dtype(mode.get("dtype", op.operands[1].type.dtype))
    if dtype.kind in "iu":  # Poison would not show in a sum of integers.
        cores.use(op, value.taint, None, "global memory")
    if length % dtype.itemsize:
        raise cores.error(op, f"an atomic store of {length} bytes is not a whole number of {dtype} elements")
    target = memory.runs_of(region.writable(), length)
    for start, row in zip(starts.ravel(), data.reshape(-1, length), strict=True):
        target[start] = combine(target[start].view(dtype), row.view(dtype)).view(np.uint8)


def _copy(cores: Cores, op: Op, pipe: int, env: Env, rows: _Rows) -> None:
    value = memory.read(cores, op, pipe, _in_ub(cores, op, rows.sources, rows.length, writes=False))
    where = _in_ub(cores, op, rows.destinations, rows.length, writes=True)
    memory.write(cores, op, pipe, where, value.data, cores.use(op, value.taint, None, None))


_TRANSFERS = {"mte_gm_ub": _load, "mte_ub_gm": _store, "mte_ub_ub": _copy}


def _transfer(code: Code, op: Op) -> None:
    source, destination = (pointer.type.space for pointer in op.operands[:2])
    pipe, move = PIPE_NAMES.index(DMA_PIPES[source, destination]), _TRANSFERS[op.name]

    def step(cores: Cores, env: Env) -> None:
        if ragged.transfer(cores, op, pipe, env):
            return
        if rows := _rows(cores, op, env):
            cores.pipes.issue(pipe)
            move(cores, op, pipe, env, rows)
            cores.steps += rows.length * rows.sources.shape[1] // isa.REGISTER_BYTES

    code.queued(pipe, lambda: code.add(step, op))


def _set_atomic(code: Code, op: Op) -> None:
    setting = dict(op.attrs)
    pipe = PIPE_NAMES.index(setting.pop("pipe"))
    code.queued(pipe, lambda: code.add(lambda cores, env: cores.atomic.update(setting), op))


STEPS: dict[str, StepBuilder] = {**dict.fromkeys(_TRANSFERS, _transfer), "set_atomic": _set_atomic}
