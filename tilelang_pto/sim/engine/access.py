"""Steps for vector and scalar loads and stores."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tilelang_pto import isa
from tilelang_pto.isa import numerics
from tilelang_pto.isa.effects import Addressing, Mode
from tilelang_pto.isa.machine import BLOCKS
from tilelang_pto.isa.types import Array
from tilelang_pto.mir.program import Op, Value
from tilelang_pto.sim.engine import extents, lanes, memory
from tilelang_pto.sim.engine.code import Code, Step, StepBuilder
from tilelang_pto.sim.engine.compute import rearranged
from tilelang_pto.sim.engine.cores import Cores, Env
from tilelang_pto.sim.engine.gm import Region
from tilelang_pto.sim.engine.lanes import Address, Deps, Lanes, Ramp, as_lanes
from tilelang_pto.sim.engine.pipes import S
from tilelang_pto.sim.engine.trips import Trips
from tilelang_pto.sim.engine.ub import Footprint, UndefinedBits

#: For a grouped or block-strided access: each lane's distance in bytes, and the alignment that its rows need.
_RowLayout = tuple[Array, int]


def _addresser(op: Op, pointer: Value, offset: Value | None) -> Callable[[Cores, Env], tuple[Address, Deps]]:
    """Finds the byte address of an access, on each core, and the loads that it comes from."""
    size = isa.itemsize(pointer.type.dtype)

    def address(cores: Cores, env: Env) -> tuple[Address, Deps]:
        base, count = env[pointer.id], env[offset.id] if offset else 0
        if type(base) in (int, Ramp) and type(count) in (int, Ramp):
            return base + count * size, ()
        deps = lanes.joined([x for x in (base, count) if isinstance(x, Lanes)], 1)
        return cores.defined(op, base, "an address") + cores.defined(op, count, "an address") * size, deps

    return address


def _row_layout(cores: Cores, op: Op, env: Env, vector: isa.VType) -> _RowLayout | None:
    keyword = "block_stride" if "block_stride" in op.attrs else "stride"
    stride = op.attrs.get(keyword)
    if stride is None:
        return None
    stride = cores.uniform(op, env[stride.id], "a stride") if isinstance(stride, Value) else stride
    size = isa.itemsize(vector.dtype)
    if keyword == "block_stride":
        row, pitch = isa.BLOCK_BYTES // size, stride * isa.BLOCK_BYTES
    else:
        row, pitch = vector.lanes // op.attrs["group"], stride * size
        if row == vector.lanes or pitch == row * size:
            return None
    group, within = np.divmod(np.arange(vector.lanes)[None], row)
    return group * pitch + within * size, size if row == 1 else isa.BLOCK_BYTES


def _rows_at(
    cores: Cores, op: Op, start: Address, layout: _RowLayout, size: int, active: Array | None, *, writes: bool
) -> Footprint:
    distances, align = layout
    if align > size:
        firsts = distances[:, :: align // size]
        memory.ub_bytes(cores, op, start + firsts, 0, align, writes=writes)
    return memory.ub_bytes(cores, op, start + distances, size, size, writes=writes, active=active)


def _read(cores: Cores, op: Op, where: Footprint, registers: int, after: Deps) -> Lanes:
    if isinstance(cores, Trips):
        return cores.read(op, where, registers, after)
    return memory.scope_read(cores, op, "VLD", where, registers, after)


def _load_vector(cores: Cores, op: Op, start: Address, vector: isa.VType, align: int, after: Deps) -> Lanes:
    """A contiguous load. One of several lanes reads whole registers, which must lie in UB."""
    where = memory.ub_bytes(cores, op, start, vector.nbytes, align, writes=False)
    if vector.lanes > 1 and where.hi + -vector.nbytes % isa.REGISTER_BYTES > isa.UB_BYTES:
        memory.ub_bytes(cores, op, start, vector.registers * isa.REGISTER_BYTES, align, writes=False)
    value = _read(cores, op, where, vector.registers, after)
    return memory.from_bytes(value, isa.lane_dtype(vector.dtype))


def _vload(code: Code, op: Op) -> Step:
    address, result, mode = _addresser(op, *op.operands), op.results[0].type, op.attrs.get("dist_mode")
    size, outs = isa.itemsize(result.dtype), [value.id for value in op.results]
    count = op.attrs.get("group", 1) if mode == "brc" else result.lanes * len(outs)
    vector, align = isa.VType(count, result.dtype), isa.BLOCK_BYTES if mode == "dintlv" else size

    def load(cores: Cores, env: Env) -> None:
        start, after = address(cores, env)
        layout = _row_layout(cores, op, env, vector)
        if layout is None:
            value = _load_vector(cores, op, start, vector, align, after)
        else:
            where = _rows_at(cores, op, start, layout, size, None, writes=False)
            value = _read(cores, op, where, vector.registers, after)
            value = memory.from_bytes(value, isa.lane_dtype(vector.dtype))
        if mode == "dintlv":
            env[outs[0]], env[outs[1]] = rearranged([value], lambda x: numerics.split_channels(x, channels=2), result)
        elif mode == "brc":
            (env[outs[0]],) = rearranged([value], lambda x: numerics.broadcast(x, size=result.lanes), result)
        else:
            env[outs[0]] = value

    return load


def _stored_lanes(cores: Cores, op: Op, value: Lanes, mask: Lanes | None) -> tuple[Array | None, UndefinedBits | None]:
    """The lanes that a store may write (None for all), and the undefined bits that it leaves, as bytes."""
    active = None if mask is None or mask.prefix == value.data.shape[1] else mask.data
    undefined = None
    if mask is not None and (unsure := cores.use(op, mask.taint, None, None)):
        # A lane with an undefined mask bit may or may not be written, so its bytes become undefined.
        active, undefined = mask.data | unsure[1], (unsure[0], lanes.whole_lanes(unsure[1], value.data))
    if value.taint and (carried := cores.use(op, value.taint, active, None)):
        undefined = (carried[0], carried[1] | undefined[1]) if undefined else carried
    return active, undefined and (undefined[0], memory.as_bytes(undefined[1]))


def _write(cores: Cores, op: Op, where: Footprint, value: Lanes, undefined: UndefinedBits | None) -> None:
    data = memory.as_bytes(value.data)
    lane_by_lane = len(value.deps) == value.data.shape[1]
    deps = value.deps if lane_by_lane else lanes.regroup(value.deps, -(-data.shape[1] // isa.REGISTER_BYTES))
    if isinstance(cores, Trips):
        cores.write(op, where, data, undefined, deps)
    else:
        memory.scope_write(cores, op, "VST", where, data, undefined, deps)


def _store_vector(
    cores: Cores,
    op: Op,
    start: Address,
    value: Lanes,
    mask: Lanes | None,
    align: int,
    rows: _RowLayout | None = None,
) -> None:
    active, undefined = _stored_lanes(cores, op, value, mask)
    size, count = value.data.itemsize, value.data.shape[1]
    if rows is not None:
        where = _rows_at(cores, op, start, rows, size, active, writes=True)
        _check_collisions(cores, op, rows[0], np.ones((1, 1), np.bool_) if active is None else active, value)
    elif active is None:
        where = memory.ub_bytes(cores, op, start, count * size, align, writes=True)
    elif mask is not None and mask.prefix is not None:
        where = memory.ub_bytes(cores, op, start if mask.prefix else 0, mask.prefix * size, align, writes=True)
    else:
        memory.ub_bytes(cores, op, start, 0, align, writes=True, active=active.max(axis=1, keepdims=True))
        where = memory.ub_bytes(cores, op, start + np.arange(count)[None] * size, size, 1, writes=True, active=active)
    _write(cores, op, where, value, undefined)


def _vstore(code: Code, op: Op) -> Step:
    source, pointer, offset, mask = op.operands
    address, vector, second = _addresser(op, pointer, offset), source.type, op.attrs.get("second")
    size = isa.itemsize(vector.dtype)

    def store(cores: Cores, env: Env) -> None:
        layout = _row_layout(cores, op, env, vector)
        _store_vector(cores, op, address(cores, env)[0], env[source.id], mask and env[mask.id], size, layout)

    def store_pair(cores: Cores, env: Env) -> None:
        both = isa.VType(2 * vector.lanes, vector.dtype)
        (value,) = rearranged([env[source.id], env[second.id]], numerics.merge_channels, both)  # type: ignore[union-attr]
        _store_vector(cores, op, address(cores, env)[0], value, None, isa.BLOCK_BYTES)

    return store_pair if second else store


def _indexed(cores: Cores, op: Op, base: Address, offsets: Lanes, mask: Lanes, size: int) -> tuple[Array, Array]:
    """The address of each lane of a gather or scatter, and which lanes are active."""
    cores.use(op, mask.taint, None, "the mask of an indexed access")
    cores.use(op, offsets.taint, mask.data, "an address")
    starts: Any = base + lanes.bits_of(offsets.data).astype(np.int64) * size
    return starts, mask.data


def _gather(code: Code, op: Op) -> Step:
    pointer, offsets, mask = op.operands
    address, result = _addresser(op, pointer, None), op.results[0]
    size, dtype = isa.itemsize(pointer.type.dtype), isa.lane_dtype(result.type.dtype)
    registers = result.type.registers

    def step(cores: Cores, env: Env) -> None:
        base, after = address(cores, env)
        index, governing = env[offsets.id], env[mask.id]
        starts, active = _indexed(cores, op, base, index, governing, size)
        extents.check_indices(cores, op, env, base, offsets, active, writes=False)
        where = memory.ub_bytes(cores, op, starts, size, size, writes=False, active=active)
        after = lanes.joined([Lanes(active, deps=after), index, governing], registers)
        value = memory.from_bytes(_read(cores, op, where, registers, after), np.dtype(f"u{size}"))
        wide = np.dtype(f"u{dtype.itemsize}")
        taint = value.taint and {cause: bits.astype(wide) for cause, bits in value.taint.items()}
        env[result.id] = Lanes(np.where(active, value.data, 0).astype(wide).view(dtype), taint, value.deps)

    return step


def _check_collisions(cores: Cores, op: Op, starts: Array, active: Array, value: Lanes) -> None:
    keys = np.where(active, starts, -1 - np.arange(starts.shape[1]))
    order = np.argsort(keys, axis=1)
    keys = np.take_along_axis(keys, order, axis=1)
    same = keys[:, 1:] == keys[:, :-1]
    if same.any():
        tainted = value.tainted()
        order, contents, tainted = np.broadcast_arrays(order, lanes.bits_of(value.data) | tainted, tainted)
        contents, tainted = (np.take_along_axis(x, order, axis=1) for x in (contents, tainted))
        clash = same & ((contents[:, 1:] != contents[:, :-1]) | (tainted[:, 1:] != tainted[:, :-1]))
        if clash.any():
            row, k = np.argwhere(clash)[0]
            first, second = sorted(order[row, k : k + 2])
            raise cores.error(
                op,
                f"lanes {first} and {second} of this {op.bare_name}{cores.on_core(clash)} write different values to "
                "one address: with duplicate offsets, which lane wins is unspecified",
            )


def _scatter(code: Code, op: Op) -> Step:
    source, pointer, offsets, mask = op.operands
    address, size = _addresser(op, pointer, None), isa.itemsize(pointer.type.dtype)

    def step(cores: Cores, env: Env) -> None:
        value, base = env[source.id], address(cores, env)[0]
        if source.type.lanes > offsets.type.lanes:  # A register of bytes has an offset for each even lane.
            (value,) = rearranged([value], lambda x: numerics.every(x, 2), source.type)
        maybe, undefined = _stored_lanes(cores, op, value, env[mask.id])
        governing = Lanes(env[mask.id].data if maybe is None else maybe)
        starts, active = _indexed(cores, op, base, env[offsets.id], governing, size)
        extents.check_indices(cores, op, env, base, offsets, active, writes=True)
        where = memory.ub_bytes(cores, op, starts, size, size, writes=True, active=active)
        _check_collisions(cores, op, starts, active, value)
        _write(cores, op, where, value, undefined)

    return step


def _gather_blocks(code: Code, op: Op) -> Step:
    """The first eight lanes hold the byte offsets of eight blocks, and govern them."""
    (pointer, *indexes), (result,) = op.operands, op.results
    address = _addresser(op, pointer, None)

    def gather(cores: Cores, env: Env) -> None:
        base, after = address(cores, env)
        offsets, mask = (rearranged([env[x.id]], lambda lanes: lanes[:, :BLOCKS], None)[0] for x in indexes)
        starts, active = _indexed(cores, op, base, offsets, mask, 1)
        where = memory.ub_bytes(cores, op, starts, isa.BLOCK_BYTES, isa.BLOCK_BYTES, writes=False, active=active)
        after = lanes.joined([Lanes(active, deps=after), offsets, mask], 1)
        value = _read(cores, op, where, 1, after)
        value.data = np.where(where.addresses() >= 0, value.data, np.uint8(0))
        env[result.id] = memory.from_bytes(value, isa.lane_dtype(result.type.dtype))

    return gather


def _mode(op: Op, register: Value) -> tuple[Mode, Any, int]:
    """The mode of a physical load or store, its function on lanes, and the bytes of a lane."""
    access = isa.PHYSICAL[op.bare_name].access
    assert access is not None
    mode, size = access.mode(op.attrs.get("dist"), isa.itemsize(getattr(register.type, "dtype", "i1")))
    assert mode is not None
    return mode, mode.arrange, size


def _load_by_mode(code: Code, op: Op) -> Step:
    address, result = _addresser(op, *op.operands), op.results[0].type
    mode, expand, size = _mode(op, op.results[0])
    vector = isa.VType(mode.span(size) // size, f"ui{8 * size}")
    retype = functools.partial(numerics.reinterpret, to=isa.lane_dtype(getattr(result, "dtype", "i1")))

    def load(cores: Cores, env: Env) -> None:
        start, after = address(cores, env)
        value = _load_vector(cores, op, start, vector, min(vector.nbytes, isa.BLOCK_BYTES), after)
        for out, register in zip(op.results, rearranged([value], expand, result), strict=True):
            (env[out.id],) = rearranged([register], retype, result)

    return load


def _store_by_mode(code: Code, op: Op) -> Step:
    count = next(k for k, value in enumerate(op.operands) if isinstance(value.type, isa.PtrType))
    sources, (pointer, offset, *masks) = op.operands[:count], op.operands[count:]
    address, (mode, pack, size) = _addresser(op, pointer, offset), _mode(op, sources[0])
    size = isa.REGISTER_BYTES // masks[0].type.lanes if masks else size
    one_lane = mode.span(size) == size

    def arrange(*registers: Array) -> Any:
        return pack(*(numerics.reinterpret(x, to=np.dtype(f"u{size}")) for x in registers))

    def store(cores: Cores, env: Env) -> None:
        (value,) = rearranged([env[source.id] for source in sources], arrange, None)
        mask = env[masks[0].id] if masks and not one_lane else None
        _store_vector(cores, op, address(cores, env)[0], value, mask, min(mode.span(size), isa.BLOCK_BYTES))

    return store


def _scalar_in_gm(cores: Cores, op: Op, start: Any, size: int, *, writes: bool) -> tuple[Region, Array]:
    if np.any(start % size):
        raise cores.error(op, f"this {op.name} is misaligned: its global address must be {size}-byte aligned")
    return memory.gm_runs(cores, op, S, np.reshape(start, (-1, 1)), size, writes=writes)


def _load(code: Code, op: Op) -> Step:
    pointer, offset = op.operands
    address, dtype = _addresser(op, pointer, offset), isa.scalar_dtype(pointer.type.dtype)
    integer = isa.is_integer(pointer.type.dtype)

    def load(cores: Cores, env: Env) -> None:
        start, after = address(cores, env)
        if pointer.type.space == "gm":
            region, starts = _scalar_in_gm(cores, op, start, dtype.itemsize, writes=False)
            value = Lanes(memory.runs_of(region.data, dtype.itemsize)[starts[:, 0]])
        else:
            where = memory.ub_bytes(cores, op, start, dtype.itemsize, dtype.itemsize, writes=False)
            value = (
                memory.scope_read(cores, op, "LD", where, 1, after) if cores.order else memory.read(cores, op, S, where)
            )
        value = memory.from_bytes(value, dtype)
        plain = integer and not value.taint and not value.deps and (value.data == value.data[0]).all()
        env[op.results[0].id] = int(value.data[0, 0]) if plain else value

    return load


def _store(code: Code, op: Op) -> Step:
    source, pointer, offset = op.operands
    address, size = _addresser(op, pointer, offset), isa.itemsize(pointer.type.dtype)

    def store(cores: Cores, env: Env) -> None:
        start, value = address(cores, env)[0], as_lanes(env[source.id], pointer.type.dtype)
        data = memory.as_bytes(value.data)
        if pointer.type.space == "gm":
            data = memory.as_bytes(cores.exported(op, value))
            memory.put(cores, *_scalar_in_gm(cores, op, start, size, writes=True), data[:, None])
            return
        where = memory.ub_bytes(cores, op, start, size, size, writes=True)
        undefined = _stored_lanes(cores, op, value, None)[1]
        if cores.order:
            memory.scope_write(cores, op, "ST", where, data, undefined, lanes.regroup(value.deps, 1))
        else:
            memory.write(cores, op, S, where, data, undefined)

    return store


#: For each way of addressing, the builders of a load and of a store.
_BUILDERS: dict[Addressing, tuple[StepBuilder, ...]] = {
    Addressing.ROWS: (_vload, _vstore),
    Addressing.MODE: (_load_by_mode, _store_by_mode),
    Addressing.INDEXED: (_gather, _scatter),
    Addressing.INDEXED_BLOCKS: (_gather_blocks,),
}
STEPS: dict[str, StepBuilder] = {
    **{name: _BUILDERS[access.addressing][access.writes] for name, entry in isa.entries() if (access := entry.access)},
    "load": _load,
    "store": _store,
}
