"""A floor on a kernel's cycles, taken from what it must move and compute, whatever code does it."""

from __future__ import annotations

import dataclasses
import math

# Launch to first load (21), load to store (6), the store (9) and the drain (12).
START_UP_CYCLES = 48
# Two ports of one register each.
UB_BYTES_PER_CYCLE = 512
# Two units of 64 lanes; division, roots and exponentials issue every fourth cycle.
LANES_PER_CYCLE = 128
SLOW_LANES_PER_CYCLE = 32


@dataclasses.dataclass(frozen=True)
class Work:
    """The least that one launch of a vector function must do on a case's first input set.

    `ub_bytes` counts each needed input byte and each output byte once. `ops` and `slow_ops` count operations on
    32-bit lanes: one that can be done in 16 bits counts a half, and a multiply-add counts one.
    """

    ub_bytes: int
    ops: float = 0
    slow_ops: float = 0

    @property
    def cycles(self) -> int:
        busy = max(
            self.ub_bytes / UB_BYTES_PER_CYCLE,
            (self.ops + self.slow_ops) / LANES_PER_CYCLE,
            self.slow_ops / SLOW_LANES_PER_CYCLE,
        )
        return START_UP_CYCLES + math.floor(busy)
