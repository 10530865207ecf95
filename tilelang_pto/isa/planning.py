"""The cost table as the compiler reads it: one figure for each VMI instruction, on a register of 32-bit lanes."""

from __future__ import annotations

import functools

from tilelang_pto.isa.costs import WAIT_QUEUE, Cost, Unit, cost_of, forwarding
from tilelang_pto.isa.vmi import INSTRUCTIONS

#: Instructions that each resource takes in a cycle.
CAPACITY = {"compute": 2, "slow": 1, "across": 1, "memory": 2, "store": 1, "gather": 1}
#: How far the core looks ahead, in VMI instructions and in IR operations. Masks and moves fill the rest of its queue.
INSTRUCTION_WINDOW, OPERATION_WINDOW = int(0.9 * WAIT_QUEUE), int(0.7 * WAIT_QUEUE)
BRANCH = cost_of("branch").latency
SCALAR_LOAD = cost_of("scalar_load").latency
#: How many times as long a scatter of 16-bit elements takes as one of words.
NARROW_SCATTER = cost_of("vscatter", "ui16").interval // cost_of("vscatter", "ui32").interval

#: Where the scheduler was tuned with another latency than the table's.
_TUNED_LATENCY = {
    **dict.fromkeys("vand vor vxor vnot vshl vshr vshls vshrs vabs vneg vrelu vmaxs vmins vmull vlrelu".split(), 3),
    **dict.fromkeys(("create_mask", "vstore", "vscatter", "store"), 3),
    **dict.fromkeys(("vintlv", "vdintlv"), 9),
}


def _cost(name: str) -> Cost:
    op = (INSTRUCTIONS[name].physical or name) if name in INSTRUCTIONS else f"scalar_{name}"
    return cost_of(op, "f32>f16" if op == "vcvt" else "f32")


@functools.cache
def latency(name: str) -> int:
    """Cycles from the start of a VMI instruction, or of a scalar `load` or `store`, to the start of its user."""
    return _TUNED_LATENCY.get(name) or forwarding(_cost(name), Unit.ADD)


@functools.cache
def occupancy(name: str) -> tuple[tuple[str, int], ...]:
    """The resources that one register of the instruction needs, each with a number of cycles."""
    cost = _cost(name)
    # An execution unit holds only 7 instructions in flight, so one of long latency counts twice.
    if cost.unit is Unit.TRANSCENDENTAL:
        return ("compute", 2), ("slow", cost.interval // CAPACITY["compute"])
    if cost.cross_lane:
        return ("compute", 2), ("across", cost.interval)
    if cost.unit in (Unit.GATHER, Unit.SCATTER):
        return (("gather", cost.interval),)
    if cost.unit in (Unit.LOAD, Unit.STORE):
        return (("memory", 1), ("store", 1)) if cost.unit is Unit.STORE else (("memory", 1),)
    return (("compute", 1),) if cost.unit < Unit.SCALAR else ()


def cycles(name: str) -> float:
    """The instruction's reciprocal throughput."""
    return max(count / CAPACITY[resource] for resource, count in occupancy(name))
