"""Unit flags, by which the matrix unit and the FIX pipe hand each other fractals of L0C with no `set_flag`.

Each fractal has one. A product waits until its flags are clear and a store until they are set; either may then flip
them.
"""

from __future__ import annotations

import dataclasses
import functools

import numpy as np

from tilelang_pto.isa.fractals import SUM_FRACTAL_BYTES, Runs
from tilelang_pto.isa.types import Array
from tilelang_pto.mir.hardware import PIPE_NAMES
from tilelang_pto.sim.cube.memories import joined
from tilelang_pto.sim.engine.cores import Cores

M, FIX = map(PIPE_NAMES.index, ("M", "FIX"))
_KEY = "unit flags"


@dataclasses.dataclass(frozen=True)
class _Flags:
    """Sets of fractals are the bits of an integer."""

    raised: int = 0
    #: For each pipe and set that it has flipped, those of the set that nothing has flipped since.
    flips: tuple[tuple[tuple[int, int], int], ...] = ()

    def for_rows(self, rows: Array) -> _Flags:
        return self


@functools.lru_cache(maxsize=256)
def fractals_of(runs: Runs, address: int) -> int:
    offsets, length = joined(runs)
    starts = address + offsets[0]
    ends = np.unique([starts // SUM_FRACTAL_BYTES, -(-(starts + length) // SUM_FRACTAL_BYTES)], axis=1)
    return functools.reduce(int.__or__, ((1 << end) - (1 << first) for first, end in ends.T.tolist()))


def allow(cores: Cores, pipe: int, fractals: int) -> bool:
    return bool(cores.extras.get(_KEY, _Flags()).raised & fractals == (fractals if pipe == FIX else 0))


def acquire(cores: Cores, pipe: int, fractals: int) -> None:
    """What `pipe` does next comes after the work that last flipped these flags."""
    for flip, current in cores.extras.get(_KEY, _Flags()).flips:
        if current & fractals:
            cores.pipes.acquire(pipe, flip)


def hand_over(cores: Cores, pipe: int, fractals: int) -> None:
    flags = cores.extras.get(_KEY, _Flags())
    others = ((flip, current & ~fractals) for flip, current in flags.flips if current & ~fractals)
    cores.extras[_KEY] = _Flags(flags.raised ^ fractals, (*others, ((pipe, fractals), fractals)))
    cores.pipes.release(pipe, (pipe, fractals))
    cores.wake(FIX if pipe == M else M)
