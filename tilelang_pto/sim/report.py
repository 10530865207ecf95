"""What a run gives back."""

from __future__ import annotations

import dataclasses
from collections import Counter
from typing import TYPE_CHECKING

from tilelang_pto.mir.program import Launch, Program
from tilelang_pto.sim.errors import Hazard

if TYPE_CHECKING:
    from tilelang_pto.sim.timing.kernel import KernelTime


@dataclasses.dataclass
class Report:
    """Counts from one simulated run."""

    #: Executed calls by bare name, summed over cores. A name that never ran counts 0.
    op_counts: Counter[str]
    #: Bytes that vector functions, SIMD and SIMT, read from UB, summed over cores.
    ub_bytes_read: int
    #: With `timing=True`: modelled cycles of the SIMD vector functions on the busiest core.
    vf_cycles: int | None
    #: With `hazards="list"` or `stale_loads=True`: each distinct hazard, in the order found.
    hazards: list[Hazard]
    #: What the figures leave out.
    notes: list[str]
    program: Program = dataclasses.field(repr=False)
    #: With `timing=True`: for each vector core, how often it ran each launch.
    launches: list[Counter[Launch]] = dataclasses.field(default_factory=list, repr=False)
    #: With `timing=True`: the time of each kernel that the call launched.
    times: list[KernelTime] = dataclasses.field(default_factory=list, repr=False)
    #: With `timing=True`: the bytes of UB up to the end of the last buffer, or of the last write. None if unknown.
    ub_bytes_used: int | None = None
    #: False if `timing="only"` has left the kernel unrun.
    ran: bool = True

    @property
    def kernel_us(self) -> float | None:
        """With `timing=True`: the modelled time of the whole call, with L2 empty at the start of each kernel."""
        return sum(time.kernel_us for time in self.times) if self.times else None

    @property
    def pipe_us(self) -> dict[str, float] | None:
        """With `timing=True`: each pipe's modelled busy time, on the core that finishes last."""
        each = [time.pipe_us for time in self.times]
        return {pipe: sum(us.get(pipe, 0.0) for us in each) for first in each for pipe in first} if each else None

    def __add__(self, later: Report) -> Report:
        """The counts of two kernels launched one after the other. The rest is the later one's."""
        timed = self.vf_cycles is not None and later.vf_cycles is not None
        return dataclasses.replace(
            later,
            op_counts=self.op_counts + later.op_counts,
            ub_bytes_read=self.ub_bytes_read + later.ub_bytes_read,
            vf_cycles=(self.vf_cycles or 0) + (later.vf_cycles or 0) if timed else None,
            times=self.times + later.times,
            hazards=self.hazards + later.hazards,
            notes=list(dict.fromkeys(self.notes + later.notes)),
        )
