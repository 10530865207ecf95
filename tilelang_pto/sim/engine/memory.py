"""Reads and writes of UB and global memory, with the checks that every kind of access shares."""

from __future__ import annotations

import bisect
from typing import Any

import numpy as np

from tilelang_pto import isa
from tilelang_pto.isa.types import Array
from tilelang_pto.mir.hardware import SPACES
from tilelang_pto.mir.program import Op
from tilelang_pto.sim.engine import extents, lanes, pipes
from tilelang_pto.sim.engine.cores import Cores, Diverge, Env, Overwrite
from tilelang_pto.sim.engine.gm import GmAccess, Region
from tilelang_pto.sim.engine.lanes import Address, Deps, Lanes, Ramp
from tilelang_pto.sim.engine.overlaps import Event, register_part
from tilelang_pto.sim.engine.pipes import OP_BITS, V
from tilelang_pto.sim.engine.stamps import LANES, READ, WRITE
from tilelang_pto.sim.engine.ub import Footprint, UndefinedBits
from tilelang_pto.sim.errors import Hazard, hazard_between

#: Each race that a read meets, with the bytes of the read that it touches.
Races = list[tuple[Hazard, Array]]


def ub_bytes(
    cores: Cores, op: Op, starts: Address, size: int, align: int, *, writes: bool, active: Array | None = None
) -> Footprint:
    """The footprint of runs of `size` bytes at `starts`, if the active ones are aligned and inside UB."""
    limit = cores.run.limits.ub_bytes if writes else isa.UB_BYTES
    if isinstance(starts, int):
        if 0 <= starts <= limit - size and starts % align == 0:
            return cores.footprint(starts, size, None)
        starts = np.full((1, 1), starts)
    elif isinstance(starts, Ramp):
        inside = 0 <= starts.first <= limit - size and 0 <= starts.last <= limit - size
        if inside and active is None and (starts.first | starts.step) % align == 0:
            return cores.footprint(starts, size, None)
        starts = starts.data
    for wrong, problem in (
        ((starts < 0) | (starts > limit - size), f"out of range: UB has {limit} {'writable ' * writes}bytes"),
        (starts % align != 0, f"misaligned: it must be {align}-byte aligned"),
    ):
        wrong = wrong if active is None else wrong & active
        if wrong.any():
            row, lane = np.argwhere(wrong)[0]
            address = np.broadcast_to(starts, wrong.shape)[row, lane]
            place = f"UB address {address}{f' (lane {lane})' * (wrong.shape[1] > 1)}{cores.on_core(wrong)}"
            raise cores.error(op, f"{op.bare_name} of {size} bytes at {place} is {problem}")
    return cores.footprint(starts, size, active)


def _hazard(
    cores: Cores, kind: str, first: Op, second: Op, where: Footprint, hit: Array, cure: str, space: str = "ub"
) -> Hazard:
    addresses, grain = np.broadcast_to(where.addresses(), hit.shape)[hit], SPACES[space].grain
    place = f"{SPACES[space].title} bytes {addresses.min() * grain} to {(addresses.max() + 1) * grain - 1}"
    return hazard_between(cores.run.program, kind, first, second, place, cure)


def _listed(cores: Cores, kind: str, first: Op, second: Op, cure: str) -> bool:
    """Whether a race can be skipped because the list has it already."""
    stale = cores.run.stale_loads and kind == "RAW"
    return not stale and Hazard(kind, (first.line, second.line), cure, "") in cores.run.hazards


def _barrier(earlier: str, later: str) -> str:
    return f'put pto.mem_bar("{earlier}_{later}") between them'


def across_pipes(cores: Cores, op: Op, pipe: int, role: str, where: Footprint, stamp: int, space: str = "ub") -> Races:
    """Record an access, and give its races. `where` counts in grains of the space."""
    races = []
    accesses = cores.ub.stamps if space == "ub" else cores.batch.stamps[space]
    for other, did, stamps in cores.pipes.access(accesses, cores.rows, pipe, role, where, stamp):
        cure = pipes.cure(other, cores.pipes.first_column + pipe)
        if did == LANES:
            clock = np.broadcast_to(cores.pipes.clocks[pipe][:, other], len(cores.ids))
            for launch in accesses.launches[bisect.bisect(accesses.launches, clock.min()) :]:
                rows = np.flatnonzero(clock < launch)
                overwrite = Overwrite(cores.ids[rows], op, where.for_rows(rows), cure)
                cores.run.overwrites.setdefault(launch, []).append(overwrite)
            continue
        kind = "WAR" if did == READ else "WAW" if role == WRITE else "RAW"
        for earlier in np.unique(stamps[stamps > 0]):
            hit = stamps == earlier
            races.append((_hazard(cores, kind, cores.run.op_of(earlier), op, where, hit, cure, space), hit))
    return races


def _later_races(cores: Cores, op: Op, where: Footprint, key: Any) -> Races:
    """The races with later writes that the first pass found."""
    races = []
    for later in cores.run.later_writes.get(key, ()):
        near = later.where.lo < where.hi and where.lo < later.where.hi
        if near and not _listed(cores, "WAR", op, later.op, later.cure):
            _, rows, theirs = np.intersect1d(cores.ids, later.cores, assume_unique=True, return_indices=True)
            if not len(rows):
                continue
            addresses = where.addresses()
            hit = np.zeros((len(cores.ids), addresses.shape[1]), np.bool_)
            hit[rows] = later.where.for_rows(theirs).covers(lanes.of_rows(addresses, rows))
            if hit.any():
                races.append((_hazard(cores, "WAR", op, later.op, where, hit, later.cure), hit))
    return races


def loaded(cores: Cores, op: Op, where: Footprint, races: Races, env: Env | None = None, *, lenient: bool) -> Lanes:
    """The bytes that a read gets. Its races are reported at once, or if `lenient`, travel with the bytes."""
    ub = cores.ub
    data = ub.take(ub.data, where)
    undefined = ub.undefined_bits(where)
    taint: lanes.Taint | None = None
    if stray := extents.read_outside(cores, op, where, env):
        taint = {stray[0]: lanes.whole_lanes(stray[1], data)}
        undefined = None if undefined is None else undefined & ~taint[stray[0]]
    if undefined is not None and (not stray or undefined.any()):
        taint = {ub.origin(where, undefined, op.line): undefined, **(taint or {})}
    for hazard, hit in races:
        if ub.stale is not None and hazard.kind == "RAW":
            data = np.where(hit, ub.take(ub.stale, where), data)
        if lenient:
            taint = lanes.with_cause(taint, hazard, lanes.whole_lanes(hit, data))
        else:
            cores.run.report(hazard)
    return Lanes(data, taint)


def read(cores: Cores, op: Op, pipe: int, where: Footprint, env: Env | None = None) -> Lanes:
    """The bytes of a UB read by `pipe`, outside any SIMD vector function. SIMT threads give their own `env`."""
    races = across_pipes(cores, op, pipe, READ, where, cores.stamp(pipe, op))
    return loaded(cores, op, where, races, env, lenient=False)


def write(
    cores: Cores,
    op: Op,
    pipe: int,
    where: Footprint,
    data: Array,
    undefined: UndefinedBits | None = None,
    env: Env | None = None,
) -> None:
    """Write bytes to UB from `pipe`."""
    undefined = extents.write_outside(cores, op, where, data, undefined, env)
    for hazard, _ in across_pipes(cores, op, pipe, WRITE, where, cores.stamp(pipe, op)):
        cores.run.report(hazard)
    cores.ub.write(where, data, undefined)


def _parts(cores: Cores, op: Op, where: Footprint, registers: int, size: int) -> list[Footprint]:
    assert cores.order is not None
    limit = cores.run.limits.scope_accesses
    if cores.order.count >= limit:
        message = f"one launch of this vector function makes more than {limit:,} UB accesses, the limit"
        raise cores.error(op, message + "\n  fix: check its loops, or raise Limits.scope_accesses")
    if registers == 1:
        return [where]
    return [register_part(where, 0, where.nbytes, k * size, (k + 1) * size) for k in range(registers)]


def bytes_read(cores: Cores, where: Footprint) -> int:
    active = where.nbytes if where.starts is None else int(np.count_nonzero(where.starts >= 0)) * where.size
    return active * (len(cores.ids) if where.shared else 1)


def scope_races(cores: Cores, op: Op, role: str, where: Footprint) -> Races:
    """Record an access in a SIMD vector function for the other pipes, and return its races with them.

    For them, all the accesses of a launch have its time.
    """
    races = across_pipes(cores, op, V, role, where, cores.launch >> OP_BITS << OP_BITS | cores.run.numbers[op])
    if role == LANES and cores.run.later_writes:
        races += _later_races(cores, op, where, cores.launch)
    return races


def scope_read(cores: Cores, op: Op, kind: str, where: Footprint, registers: int, after: Deps) -> Lanes:
    """The bytes of a load of class `kind` in a SIMD vector function. They fill `registers` equally.

    `after` is what its address comes from. That passes into the value, but does not order the load itself.
    """
    order, total = cores.order, where.nbytes
    assert order is not None
    size = total // registers
    races: Races = []
    deps = []
    after = lanes.regroup(after, registers)
    for k, part in enumerate(_parts(cores, op, where, registers, size)):
        found = _later_races(cores, op, part, (cores.launch, order.count)) if cores.run.later_writes else []
        closed, stores = order.add(op, kind, part, 0)
        deps.append(closed | after[k])
        for store in stores:
            cure = _barrier(store.kind, kind)
            if not _listed(cores, "RAW", store.op, op, cure) and (hit := store.where.covers(part.addresses())).any():
                found.append((_hazard(cores, "RAW", store.op, op, part, hit, cure), hit))
        for hazard, hit in found:
            races.append((hazard, np.pad(hit, ((0, 0), (k * size, total - (k + 1) * size)))))
    races += scope_races(cores, op, LANES, where)
    cores.run.ub_bytes_read += bytes_read(cores, where)
    value = loaded(cores, op, where, races, lenient=kind == "VLD")
    value.deps = tuple(deps)
    return value


def _check_unordered(cores: Cores, op: Op, kind: str, where: Footprint, earlier: Event) -> None:
    """Check a store against an earlier access that nothing orders before it."""
    cure = _barrier(earlier.kind, kind)
    if earlier.kind in ("VLD", "LD"):
        load = (cores.launch, earlier.number)
        cores.run.overwrites.setdefault(load, []).append(Overwrite(cores.ids, op, where, cure))
    elif not _listed(cores, "WAW", earlier.op, op, cure) and (hit := earlier.where.covers(where.addresses())).any():
        cores.run.report(_hazard(cores, "WAW", earlier.op, op, where, hit, cure))


def scope_write(
    cores: Cores, op: Op, kind: str, where: Footprint, data: Array, undefined: UndefinedBits | None, deps: Deps
) -> None:
    """A store of class `kind` in a SIMD vector function. `data` is bytes, in as many registers as `deps` has."""
    assert cores.order is not None
    if where.starts is not None:
        cores.remember(op, where.starts.nbytes)
    first = cores.order.count
    for part, after in zip(_parts(cores, op, where, len(deps), data.shape[1] // len(deps)), deps, strict=True):
        for earlier in cores.order.add(op, kind, part, after)[1]:
            if earlier.number < first:
                _check_unordered(cores, op, kind, part, earlier)
    data = data[:, : where.nbytes]
    undefined = undefined and (undefined[0], undefined[1][:, : where.nbytes])
    undefined = extents.write_outside(cores, op, where, data, undefined, None)
    for hazard, _ in scope_races(cores, op, WRITE, where):
        cores.run.report(hazard)
    cores.ub.write(where, data, undefined)


def as_bytes(array: Array) -> Array:
    return np.ascontiguousarray(array).view(np.uint8)


def from_bytes(value: Lanes, dtype: np.dtype[Any]) -> Lanes:
    """A fresh load's bytes as elements."""
    value.data = value.data.view(dtype)
    if value.taint:
        width = lanes.bits_of(value.data).dtype
        value.taint = {cause: np.ascontiguousarray(bits).view(width) for cause, bits in value.taint.items()}
    return value


def gm_runs(
    cores: Cores, op: Op, pipe: int, starts: Array, length: int | Array, *, writes: bool, atomic: bool = False
) -> tuple[Region, Array]:
    """Check and record an access to runs of `length` bytes at the addresses `starts`, which is (rows, runs).

    The length may be a column, with each core's own. Returns the region, and for each core where the runs start in it.
    """
    run = cores.run
    starts = np.broadcast_to(starts, (len(cores.ids), starts.shape[1]))
    numbers = run.gm.number(starts[:, 0])
    if (numbers != numbers[0]).any():
        raise Diverge(numbers)
    window = run.gm.by_number.get(int(numbers[0]))
    if window is None:
        where = "its global address points into none of the arguments, nor into a live torch tensor"
        raise cores.error(op, f"{op.bare_name} is out of range: {where}")
    starts = starts - window.base
    if starts.min() < 0 or (starts + length).max() > len(window.original):
        outside = (starts < 0) | (starts + length > len(window.original))
        first, end = starts[outside][0], (starts + length)[outside][0]
        raise cores.error(
            op,
            f"{op.bare_name} is out of range{cores.on_core(outside)}: it {'writes' if writes else 'reads'} bytes "
            f"{first} to {end - 1} of {window.name}, which has {len(window.original)} bytes",
        )
    if writes and not window.original.flags.writeable:
        raise cores.error(op, f"the kernel writes {window.name}, but that array is read-only")
    run.gm_runs += starts.size
    if run.gm_runs > run.limits.gm_runs:
        message = f"the kernel makes more than {run.limits.gm_runs:,} separate global-memory accesses, the limit"
        raise cores.error(op, message + "\n  fix: move longer rows, or raise Limits.gm_runs")
    window.written |= writes
    starts += window.offset
    stamp, column = cores.stamp(pipe, op), cores.pipes.first_column + pipe
    window.region.accesses.append(
        GmAccess(op, column, stamp, cores.pipes.clocks[pipe], writes, atomic, cores.ids, starts, length)
    )
    return window.region, starts


def put(cores: Cores, region: Region, starts: Array, data: Array, active: Array | None = None) -> None:
    """Make the store that `gm_runs` has just recorded, or a piece of it. `data` is (rows, runs, bytes)."""
    target, access = runs_of(region.writable(), data.shape[-1]), region.accesses[-1]
    if cores.kind == "vector" and len(cores.batch.ubs) > 1 and not access.atomic:
        changes = (target[starts if active is None else starts * active] != data).any(axis=2)
        repeats = ~changes.any(axis=1, where=True if active is None else active)
        region.accesses[-1] = access._replace(repeats=repeats if access.repeats is None else repeats & access.repeats)
    if active is None:
        target[starts] = data
    else:
        target[starts[active]] = data[active]


def runs_of(data: Array, length: int) -> Array:
    """A view of `data` in which row `k` is the `length` bytes from `k` on."""
    return np.ndarray((len(data) - length + 1, length), np.uint8, data, strides=(1, 1))
