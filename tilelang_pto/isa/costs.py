"""Costs on the A5 vector core: of a physical instruction by its entry, and of everything that has no entry.

Measured figures come from the vendor's cycle simulator, as published by the VfSimulator project and in the PTOAS
manual. Every cost says how far it can be trusted, see `Basis`.
"""

from __future__ import annotations

import functools
import re

from tilelang_pto.isa.instr import Basis, Cost, Unit
from tilelang_pto.isa.simd import PHYSICAL

__all__ = ["DRAIN", "FIRST_DISPATCH", "WAIT_QUEUE", "Basis", "Cost", "Unit", "cost_of", "forwarding"]

#: Instructions that can wait for their operands at one time.
WAIT_QUEUE = 58
#: From a launch to its first dispatch, and from its last completion to its end.
FIRST_DISPATCH, DRAIN = 19, 12

_SCALAR_UNIT = {
    "scalar": Cost(Unit.SCALAR, 1, 1, Basis.ASSUMED),
    "scalar_multiply": Cost(Unit.SCALAR, 3, 1, Basis.ASSUMED),
    "scalar_divide": Cost(Unit.SCALAR, 16, 8, Basis.ASSUMED),
    "scalar_load": Cost(Unit.SCALAR_LOAD, 20, 4, Basis.ASSUMED),
    "scalar_store": Cost(Unit.SCALAR_STORE, 20, 4, Basis.ASSUMED),
    "branch": Cost(Unit.BRANCH, 8, 8, Basis.ASSUMED),
}


@functools.cache
def cost_of(op: str, dtype: str = "", mode: str = "") -> Cost:
    """The cost of physical instruction `op`. The dtype of a conversion reads `"f32>f16"`.

    `mode` is the instruction's pattern, such as `"1PT_B32"` for a store, or the kind of a barrier.
    """
    if op in _SCALAR_UNIT:
        return _SCALAR_UNIT[op]
    for cost in PHYSICAL[op].costs if op in PHYSICAL else ():
        if cost.mode in ("", mode, mode.partition("_")[0]) and re.fullmatch(cost.dtypes, dtype):
            return cost
    raise ValueError(f"the cycle model knows no physical instruction {op!r}")


def forwarding(producer: Cost, consumer: Unit) -> int:
    """The fewest cycles between the issue of an instruction and the issue of one that reads its result."""
    if producer.forward is not None:
        return producer.forward
    if producer.unit >= Unit.SCALAR:
        return producer.latency
    if consumer in (Unit.STORE, Unit.SCATTER):
        return max(2, producer.latency - (1 if producer.unit is Unit.LOAD else 2))
    bypass = producer.unit < Unit.TRANSCENDENTAL and consumer < Unit.TRANSCENDENTAL and not producer.cross_lane
    return max(2, producer.latency - (4 if bypass else 3))
