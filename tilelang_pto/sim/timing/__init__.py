"""The time model: how long the vector functions of a PTODSL program take on the A5 vector core, and the whole kernel.

A function goes through `tilelang_pto.lower` and `function` to become a stream of physical instructions,
which `core` times. A run's `events` become `queues` of work with `prices`, which `replay` plays on the pipes.
Only `case_cycles` is public; the simulator and the tools use the other names.
"""

from tilelang_pto.sim.timing.cases import case_cycles
from tilelang_pto.sim.timing.kernel import KernelTime
from tilelang_pto.sim.timing.profiles import (
    Profile,
    assumed_costs,
    launch_cycles,
    launch_timeline,
    profile,
    slow_gathers,
)
from tilelang_pto.sim.timing.skeleton import data_dependence
from tilelang_pto.sim.timing.stack import check_stack

__all__ = [
    "KernelTime",
    "data_dependence",
    "Profile",
    "assumed_costs",
    "case_cycles",
    "check_stack",
    "launch_cycles",
    "launch_timeline",
    "profile",
    "slow_gathers",
]
