"""The step that runs any entry of the cube's table: it finds the bytes, checks them, and applies the meaning."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tilelang_pto import isa
from tilelang_pto.isa.cube import CUBE
from tilelang_pto.isa.fractals import Runs, Work
from tilelang_pto.isa.machine import SCALE_DIVISOR
from tilelang_pto.isa.types import Array
from tilelang_pto.mir.hardware import PIPE_NAMES, SPACES
from tilelang_pto.mir.program import Op
from tilelang_pto.sim.cube import memories, unit_flags
from tilelang_pto.sim.cube.memories import as_items, footprint, joined
from tilelang_pto.sim.engine import dma, memory
from tilelang_pto.sim.engine.code import Code, StepBuilder
from tilelang_pto.sim.engine.cores import Cores, Env
from tilelang_pto.sim.engine.lanes import Lanes, Undefined
from tilelang_pto.sim.engine.ub import UndefinedBits


class _Place(NamedTuple):
    """`runs` at an address, which in global memory may be a column with one for each core."""

    space: str
    runs: Runs
    address: Any


def _locate(cores: Cores, op: Op, env: Env, runs: Runs, *, writes: bool) -> _Place:
    (space, alignment), pointer = CUBE[op.bare_name].pointers[runs.pointer], env[op.operands[runs.pointer].id]
    if space == "gm":
        return _Place(space, runs, cores.defined(op, pointer, "an address"))
    address = cores.uniform(op, pointer, "an address")
    if address % alignment:
        place = f"{SPACES[space].title} address {address}"
        raise cores.error(op, f"{op.bare_name} at {place} is misaligned: it must be {alignment}-byte aligned")
    if runs.scales:
        space, address = f"{space}_scales", address // SCALE_DIVISOR
    limit = cores.run.limits.ub_bytes if writes and space == "ub" else SPACES[space].size or 0
    first = address + runs.offset
    end = first + sum((count - 1) * step for count, step in runs.levels) + runs.length
    if first < 0 or end > limit:
        does = f"{'writes' if writes else 'reads'} bytes {first} to {end - 1} of {SPACES[space].title}"
        raise cores.error(op, f"{op.bare_name} is out of range: it {does}, which has {limit}")
    return _Place(space, runs, address)


@functools.lru_cache(maxsize=1024)
def _planned(op: Op, fields: tuple[int, ...]) -> Work | None:
    entry = CUBE[op.bare_name]
    return entry.work([value.type.dtype for value in op.operands[: len(entry.pointers)]], op.attrs, fields)


def _work(cores: Cores, op: Op, env: Env) -> Work | None:
    fields = op.operands[len(CUBE[op.bare_name].pointers) :]
    try:
        return _planned(op, tuple(cores.uniform(op, env[value.id], "a size or stride") for value in fields))
    except isa.IsaError as error:
        raise cores.error(op, f"{op.bare_name}: {error}") from None


@functools.lru_cache(maxsize=1024)
def _overlaps(runs: Runs) -> bool:
    offsets, length = joined(runs)
    return bool((np.diff(np.sort(offsets[0])) < length).any())


def _read(cores: Cores, op: Op, pipe: int, place: _Place) -> Lanes:
    space, runs, address = place
    if space == "ub":
        return memory.read(cores, op, pipe, footprint(runs, address))
    if space != "gm":
        return memories.read(cores, op, pipe, *place)
    offsets, length = joined(runs)
    region, starts = memory.gm_runs(cores, op, pipe, address + offsets, length, writes=False)
    return Lanes(memory.runs_of(region.data, length)[starts])


def _flat(array: Array) -> Array:
    return np.ascontiguousarray(as_items(array)).view(np.uint8).reshape(len(array), -1)


def _write(cores: Cores, op: Op, pipe: int, place: _Place, data: Array, undefined: UndefinedBits | None) -> None:
    space, runs, address = place
    if space not in ("gm", "ub"):
        memories.write(cores, op, pipe, *place, data, undefined)
        return
    data, undefined = _flat(data), undefined and (undefined[0], _flat(undefined[1]))
    if space == "ub":
        memory.write(cores.peer(op, runs.subcore), op, pipe, footprint(runs, address), data, undefined)
    else:
        offsets, length = joined(runs)
        dma.store(cores, op, pipe, address + offsets, length, Lanes(data, undefined and dict([undefined])))


def _undefined(cores: Cores, op: Op, work: Work, values: Sequence[Lanes]) -> list[UndefinedBits | None]:
    """For each write, its bits that come from undefined ones, or that the instruction leaves so."""
    found = [cores.use(op, value.taint, None, None) for value in values]
    if not any(found) and not work.leaves_filler:
        return [None] * len(work.writes)
    planes = [
        bits[1].reshape(-1, *runs.shape) if bits else np.zeros((1, *runs.shape), np.uint8)
        for bits, runs in zip(found, work.reads, strict=True)
    ]
    filler = Undefined(op.line, "leaves filler in the rest of the fractals of its result")
    cause = next((bits[0] for bits in found if bits), filler)
    return [(cause, bits) if bits.any() else None for bits in (work.spread or work.compute)(*planes)]


def _execute(cores: Cores, op: Op, pipe: int, env: Env, work: Work) -> None:
    sources = [_locate(cores, op, env, runs, writes=False) for runs in work.reads]
    targets = [_locate(cores, op, env, runs, writes=True) for runs in work.writes]
    if any(map(_overlaps, work.writes)):
        raise cores.error(op, f"{op.bare_name} writes some bytes twice: a stride is shorter than what it steps over")
    cores.pipes.issue(pipe)
    values = [_read(cores, op, pipe, place) for place in sources]
    results = work.compute(*(x.data.reshape(-1, *runs.shape) for x, runs in zip(values, work.reads, strict=True)))
    for place, data, undefined in zip(targets, results, _undefined(cores, op, work, values), strict=True):
        _write(cores, op, pipe, place, data, undefined)
        cores.steps += math.prod(place.runs.shape) // isa.REGISTER_BYTES


def _sums(cores: Cores, op: Op, env: Env, work: Work) -> int:
    """The fractals of L0C that a product writes, or that a store reads."""
    writes = CUBE[op.bare_name].pipe == "M"
    return unit_flags.fractals_of(
        *_locate(cores, op, env, (work.writes if writes else work.reads)[0], writes=writes)[1:]
    )


def _instruction(code: Code, op: Op) -> None:
    pipe = PIPE_NAMES.index(CUBE[op.bare_name].pipe)

    def plain(cores: Cores, env: Env) -> None:
        if work := _work(cores, op, env):
            _execute(cores, op, pipe, env, work)

    def ready(cores: Cores, env: Env) -> bool:
        work = _work(cores, op, env)
        return not work or unit_flags.allow(cores, pipe, _sums(cores, op, env, work))

    def flagged(cores: Cores, env: Env) -> None:
        if work := _work(cores, op, env):
            sums = _sums(cores, op, env, work)
            unit_flags.acquire(cores, pipe, sums)
            _execute(cores, op, pipe, env, work)
            if op.attrs["unit_flag"] != "check_only":
                unit_flags.hand_over(cores, pipe, sums)

    if "unit_flag" in op.attrs:
        code.queued(pipe, lambda: code.add(flagged, op), ready)
    else:
        code.queued(pipe, lambda: code.add(plain, op))


STEPS: dict[str, StepBuilder] = {f"cube.{name}": _instruction for name in CUBE}
