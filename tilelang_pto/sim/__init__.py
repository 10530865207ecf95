"""A strict simulator for PTODSL kernels on the Ascend 950 vector core."""

from tilelang_pto.sim.errors import Hazard, HazardError, SimError
from tilelang_pto.sim.report import Report

__all__ = ["Hazard", "HazardError", "Report", "SimError"]
