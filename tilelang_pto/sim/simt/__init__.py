"""SIMT in the simulator. Importing this package adds its calls to `pto` and `tl`, and its launch to the engine."""

from tilelang_pto.sim.simt import calls, execute, helpers, rng, rules, vectors  # noqa: F401
from tilelang_pto.sim.tracer.loader import FINISHERS

FINISHERS.append(rules.check_simt)
