"""A strict simulator for PTODSL kernels on the Ascend 950 vector core."""

from tilelang_pto.sim import timing
from tilelang_pto.sim.dialects import kernel_names, trace
from tilelang_pto.sim.engine.cores import Limits
from tilelang_pto.sim.errors import Hazard, HazardError, SimError
from tilelang_pto.sim.report import Report
from tilelang_pto.sim.runner import Timing, run_program, run_source

__all__ = [
    "Hazard",
    "HazardError",
    "Limits",
    "Report",
    "SimError",
    "Timing",
    "kernel_names",
    "run_program",
    "run_source",
    "timing",
    "trace",
]
