"""The cycle model: how long the vector functions of a PTODSL program take on the A5 vector core."""

from tilelang_pto.sim.timing.cases import case_cycles

__all__ = ["case_cycles"]
