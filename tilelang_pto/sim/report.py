"""What a run gives back."""

from __future__ import annotations

import dataclasses
from collections import Counter

from tilelang_pto.mir.program import Copy, Launch, Program
from tilelang_pto.sim.errors import Hazard


@dataclasses.dataclass
class Report:
    """Counts from one simulated run."""

    #: Executed calls by bare name, summed over cores. A name that never ran counts 0.
    op_counts: Counter[str]
    #: Bytes that vector functions, SIMD and SIMT, read from UB, summed over cores.
    ub_bytes_read: int
    #: With `timing=True`: modelled vector-function cycles on the busiest core.
    vf_cycles: int | None
    #: With `hazards="list"` or `stale_loads=True`: each distinct hazard, in the order found.
    hazards: list[Hazard]
    #: What the figures leave out.
    notes: list[str]
    program: Program = dataclasses.field(repr=False)
    #: With `timing=True`: for each vector core, how often it ran each launch.
    launches: list[Counter[Launch]] = dataclasses.field(repr=False)
    #: With `timing=True`: for each vector core, how often it made each copy between global memory and UB.
    copies: list[Counter[Copy]] = dataclasses.field(repr=False)

    def __add__(self, later: Report) -> Report:
        """The counts of two kernels launched one after the other. The rest is the later one's."""
        timed = self.vf_cycles is not None and later.vf_cycles is not None
        return dataclasses.replace(
            later,
            op_counts=self.op_counts + later.op_counts,
            ub_bytes_read=self.ub_bytes_read + later.ub_bytes_read,
            vf_cycles=(self.vf_cycles or 0) + (later.vf_cycles or 0) if timed else None,
            hazards=self.hazards + later.hazards,
            notes=list(dict.fromkeys(self.notes + later.notes)),
        )
