"""The warp collectives: shuffles, reductions and votes. A warp is 32 consecutive linear thread ids."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tilelang_pto import isa
from tilelang_pto.isa import numerics
from tilelang_pto.isa.machine import WARP
from tilelang_pto.isa.types import Array
from tilelang_pto.mir.program import Op
from tilelang_pto.sim.engine import lanes
from tilelang_pto.sim.engine.lanes import Lanes, Undefined, as_lanes
from tilelang_pto.sim.simt.launch import SimtLaunch, parts
from tilelang_pto.sim.simt.types import width

_REDUCTIONS = {"add": numerics.reduce_add, "max": numerics.reduce_max, "min": numerics.reduce_min}
_VOTES: dict[str, Callable[[Array, Array], Any]] = {
    "all": lambda yes, active: (yes | ~active).all(-1),
    "any": lambda yes, active: (yes & active).any(-1),
    "uni": lambda yes, active: ~((yes & active).any(-1) & (~yes & active).any(-1)),
    "ballot": lambda yes, active: np.packbits(yes & active, axis=-1, bitorder="little").view("<i4")[..., 0],
}
_SOURCES: dict[str, Callable[[Array, Array], Array]] = {
    "idx": lambda own, lane: lane,
    "up": np.subtract,
    "down": np.add,
    "bfly": np.bitwise_xor,
}
NAMES = [
    f"simt.{family}_{kind}"
    for family, kinds in (("redux", _REDUCTIONS), ("vote", _VOTES), ("shuffle", _SOURCES))
    for kind in kinds
]


def _by_warp(x: Array, threads: int) -> Array:
    """Split the thread axis into (warp, lane). Lanes that the last warp lacks are zero."""
    padded = np.zeros((len(x), threads + -threads % WARP), x.dtype)
    padded[:, :threads] = x
    return padded.reshape(len(x), -1, WARP)


def _across_warp(launch: SimtLaunch, x: Lanes, reduce: Callable[[Array, Array], Array]) -> Lanes:
    """Give each thread `reduce` of its warp's running lanes. One tainted lane taints that."""

    def each(function: Callable[[Array, Array], Array], array: Array) -> Array:
        both = np.broadcast_arrays(_by_warp(array, launch.threads), _by_warp(launch.mask, launch.threads))
        return np.repeat(function(*both), WARP, axis=1)[:, : launch.threads]

    data = each(reduce, x.data)
    (taint,) = lanes.spread([x], lambda planes: lanes.whole_lanes(each(_VOTES["any"], planes[0] != 0), data))
    return Lanes(data, taint)


def _shuffle(launch: SimtLaunch, op: Op, x: Lanes) -> Lanes:
    group, selector = op.attrs["width"], launch.lanes(op.operands[1])
    own = np.arange(launch.threads)[None]
    position = _SOURCES[op.name.partition("_")[2]](own % group, selector.data.astype(np.int64))
    source = own - own % group + position
    outside = (position < 0) | (position >= group) | (source >= launch.threads)
    source = np.where(outside, own, source)

    def fetch(array: Array) -> Array:
        array, index = np.broadcast_arrays(array, source)
        return np.take_along_axis(array, index, axis=1)

    data = fetch(x.data)
    (taint,) = lanes.spread([x, selector], lambda planes: fetch(planes[0]) | lanes.whole_lanes(planes[1] != 0, data))
    cause = Undefined(op.line, "shuffles from a lane that is outside the group, or is not running")
    return Lanes(data, lanes.with_cause(taint, cause, lanes.whole_lanes(outside | ~fetch(launch.mask), data)))


def collective(launch: SimtLaunch, op: Op) -> None:
    family, kind = op.bare_name.split("_")
    source = op.operands[0]

    def reduce(data: Array, active: Array) -> Array:
        viewed = data.view(isa.scalar_dtype(op.attrs["read_as"]))
        return _REDUCTIONS[kind](viewed, active, group=1)[..., 0].view(data.dtype)

    items = [as_lanes(x, source.type.dtype) for x in parts(launch.env[source.id], width(source.type))]
    if family == "shuffle":
        moved = tuple(_shuffle(launch, op, x) for x in items)
        launch.env[op.results[0].id] = moved if len(moved) > 1 else moved[0]
    else:
        launch.env[op.results[0].id] = _across_warp(launch, items[0], reduce if family == "redux" else _VOTES[kind])
    launch.joined = np.where(launch.mask, next(launch.clock), launch.joined)
