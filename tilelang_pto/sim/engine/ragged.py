"""A DMA whose size or UB address is another on each core, without splitting the cores up.

It moves as a few pieces, each of which is runs of one size. A core that needs fewer leaves the last ones inactive.
Whatever is unusual or wrong is left to the plain DMA, which splits the cores.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tilelang_pto import isa
from tilelang_pto.isa.machine import DMA_ROWS
from tilelang_pto.isa.types import Array
from tilelang_pto.mir.program import Op
from tilelang_pto.sim.engine import memory
from tilelang_pto.sim.engine.cores import Cores, Env
from tilelang_pto.sim.engine.gm import Region
from tilelang_pto.sim.engine.lanes import Lanes, Undefined
from tilelang_pto.sim.engine.ub import Footprint

#: Up to so many different transfers cost less one by one.
_FEW = 3
_LONG_RUN = 1024


class _Piece(NamedTuple):
    """For each core and run: where it starts in UB and in global memory, and whether the core has it.

    The size is a column in the one piece that stands for a whole transfer.
    """

    size: Any
    in_ub: Array
    in_gm: Array
    active: Array


def leave_filler(cores: Cores, op: Op, where: Footprint) -> None:
    junk = np.full((1, where.nbytes), 0xFF, np.uint8)
    cores.ub.write(where, junk, (Undefined(op.line, "leaves filler in the rest of a row's last 32-byte block"), junk))


def _rows(ub: Array, gm: Array, size: int | Array, count: Array, ub_step: int | Array, gm_step: int | Array) -> _Piece:
    run = np.arange(count.max())
    return _Piece(size, ub + run * ub_step, gm + run * gm_step, run < count)


def _one_row(ub: Array, gm: Array, length: Array) -> Iterator[_Piece]:
    common = int(np.gcd.reduce(length, axis=None))
    done, fewest = 0 * length, int(length.min())
    # A piece costs as much as a hundred more runs on every core, so short rows do without the long runs.
    long_runs = (fewest - fewest % _LONG_RUN, _LONG_RUN) if length.max() > 4 * _LONG_RUN else ()
    for size in (*long_runs, isa.BLOCK_BYTES, min(common & -common, 4)):
        if size and (count := (length - done) // size).any():
            yield _rows(ub + done, gm + done, size, count, size, size)
            done = done + count * size


def _pieces(cores: Cores, op: Op, env: Env) -> tuple[_Piece, list[_Piece]] | None:
    """The whole transfer, and the pieces that it moves in.

    None unless the cores differ much, and only in their addresses and in either the length or the count of rows.
    """
    loads, values = op.name == "mte_gm_ub", [env[value.id] for value in op.operands]
    if not any(isinstance(value, Lanes) for value in (values[loads], *values[2:])) or len(values) > 6:
        return None
    if any(isinstance(value, Lanes) and value.taint for value in values):
        return None
    table = np.empty((len(cores.ids), 6), np.int64)
    for column, value in enumerate(values):
        table[:, column : column + 1] = value.data if isinstance(value, Lanes) else value
    ub, gm, length, count, ub_step, gm_step = table.T[[1, 0, 2, 3, 5, 4] if loads else slice(None), :, None]
    numbers = cores.run.gm.number(gm)
    kinds = len(set(zip(*(column[:, 0].tolist() for column in (ub, length, count)), strict=True)))
    if kinds <= _FEW or table[:, 2:].min() < 0 or (ub % isa.BLOCK_BYTES).any() or (numbers != numbers[0]).any():
        return None
    if not 0 < (length * count).max() <= isa.UB_BYTES:
        return None
    if count.max() <= 1:
        return _Piece(length * count, ub, gm, length * count > 0), list(_one_row(ub, gm, length * count))
    apart = not (ub_step % isa.BLOCK_BYTES).any() and (np.minimum(ub_step, gm_step) >= length).all()
    if apart and (length == length[0]).all() and count.max() <= DMA_ROWS:
        rows = _rows(ub, gm, int(length[0, 0]), count, ub_step, gm_step)
        return rows, [rows]
    return None


def _move(cores: Cores, op: Op, pipe: int, piece: _Piece, region: Region, base: int) -> None:
    """`base` is the global address of the region's first byte."""
    size, in_ub, in_gm, active = piece
    loads = op.name == "mte_gm_ub"
    where = memory.ub_bytes(cores, op, in_ub, size, 1, writes=loads, active=active)
    if loads:
        data = memory.runs_of(region.data, size)[(in_gm - base) * active]
        memory.write(cores, op, pipe, where, data.reshape(len(data), -1))
    else:
        data = cores.exported(op, memory.read(cores, op, pipe, where)).reshape(*active.shape, size)
        memory.put(cores, region, in_gm - base, data, active)
    cores.steps += size * active.shape[1] // isa.REGISTER_BYTES


def transfer(cores: Cores, op: Op, pipe: int, env: Env) -> bool:
    """Make the transfer if it is of this kind."""
    atomic = op.name == "mte_ub_gm" and cores.atomic.get("combine", "none") != "none"
    if op.name == "mte_ub_ub" or "pad" in op.attrs or atomic:
        return False
    if (found := _pieces(cores, op, env)) is None:
        return False
    (length, in_ub, in_gm, active), pieces = found
    cores.pipes.issue(pipe)
    somewhere = np.where(active, in_gm, in_gm[active][0])
    region, starts = memory.gm_runs(cores, op, pipe, somewhere, length, writes=op.name == "mte_ub_gm")
    base, ends = int(somewhere[0, 0] - starts[0, 0]), (in_ub + length) * active
    starts[~active] = -1  # The region's own record, where this marks an inactive run.
    for piece in pieces:
        _move(cores, op, pipe, piece, region, base)
    if op.name == "mte_gm_ub" and (rest := -ends % isa.BLOCK_BYTES).any():
        byte = np.arange(rest.max())
        starts, active = (x.reshape(len(ends), -1) for x in (ends[..., None] + byte, byte < rest[..., None]))
        leave_filler(cores, op, Footprint.of_elements(starts, 1, active))
    return True
