"""What each physical instruction costs on the A5 vector core.

Measured figures come from the vendor's cycle simulator, as published by the VfSimulator project and in the PTOAS
manual. Every entry says how far it can be trusted, see `Basis`.
"""

from __future__ import annotations

import dataclasses
import enum
import functools
import re

#: Instructions that can wait for their operands at one time.
WAIT_QUEUE = 58


class Unit(enum.IntEnum):
    """Where an instruction runs. The first five are the sub-units that each of the two execution units has."""

    ADD = 0
    CONVERT = 1
    MULTIPLY = 2
    MOVE = 3
    TRANSCENDENTAL = 4
    LOAD = 5
    STORE = 6
    GATHER = 7
    SCATTER = 8
    SCALAR = 9
    SCALAR_LOAD = 10
    SCALAR_STORE = 11
    BRANCH = 12
    BARRIER = 13


class Basis(enum.Enum):
    """Where a cost comes from."""

    MEASURED = "measured"
    INFERRED = "inferred"  # a figure is borrowed from the closest measured relative
    ASSUMED = "assumed"  # nothing general is published, so the figures are set on the dear side


@dataclasses.dataclass(frozen=True)
class Cost:
    """`latency` runs from issue to completion, and `interval` is how long the instruction blocks its (sub-)unit.

    For a barrier, `latency` is the earliest release after issue, and `interval` the shortest period between two.
    """

    unit: Unit
    latency: int
    interval: int = 1
    basis: Basis = Basis.MEASURED
    cross_lane: bool = False  # only execution unit 0 moves data between lanes
    ports: int = 1  # of the two UB ports
    forward: int | None = None  # replaces the usual forwarding rule

    def scaled(self, factor: float) -> Cost:
        """This cost with its assumed figures multiplied by `factor`."""
        if self.basis is not Basis.ASSUMED or factor == 1:
            return self
        latency, interval = (max(1, round(figure * factor)) for figure in (self.latency, self.interval))
        return dataclasses.replace(self, latency=latency, interval=interval)


_INFERRED, _ASSUMED = Basis.INFERRED, Basis.ASSUMED


def _across(latency: int, interval: int = 1, basis: Basis = Basis.MEASURED, unit: Unit = Unit.MOVE) -> Cost:
    return Cost(unit, latency, interval, basis, cross_lane=True)


# Rows are (instructions, dtypes, cost), and the first that fits wins. The dtypes are a regular expression.
_ANY, _FLOAT, _INT, _B32 = ".*", "f32|f16", r"[su]?i\d+|[su]\d+", r"\D*32|bf16x2"
TABLE: tuple[tuple[str, str, Cost], ...] = (
    ("vadd vsub vadds", _FLOAT, Cost(Unit.ADD, 7)),
    ("vadd vsub vadds", _ANY, Cost(Unit.ADD, 7, 1, _INFERRED)),
    ("vmul vmuls vneg", _FLOAT, Cost(Unit.MULTIPLY, 8)),
    ("vmul vmuls vneg", _INT, Cost(Unit.MULTIPLY, 8, 2, _INFERRED)),
    ("vmul vmuls vneg vmulscvt vlrelu vprelu vtrc", _ANY, Cost(Unit.MULTIPLY, 8, 1, _INFERRED)),
    ("vmula vmadd vaxpy", _INT, Cost(Unit.MULTIPLY, 9, 2, _INFERRED)),
    ("vmula vmadd vaxpy", _ANY, Cost(Unit.MULTIPLY, 9, 1, _INFERRED)),
    ("vmull", _ANY, Cost(Unit.MULTIPLY, 8, 2)),
    ("vmax vmin vmaxs vmins vcmp vcmps vand vshls vshrs", _ANY, Cost(Unit.ADD, 6)),
    ("vor vxor vnot vshl vshr", _ANY, Cost(Unit.ADD, 6, 1, _INFERRED)),
    ("vabs", _FLOAT, Cost(Unit.ADD, 5)),
    ("vabs vabsdif", _ANY, Cost(Unit.ADD, 7, 1, _INFERRED)),
    ("vrelu", _ANY, Cost(Unit.ADD, 5, 1, _INFERRED)),
    ("vaddc vsubc vaddcs vsubcs vci", _ANY, Cost(Unit.ADD, 7, 2)),
    ("vexp", "f16", Cost(Unit.TRANSCENDENTAL, 21, 8)),
    ("vexp", _ANY, Cost(Unit.TRANSCENDENTAL, 16, 4)),
    ("vdiv vsqrt", "f16", Cost(Unit.TRANSCENDENTAL, 22, 8)),
    ("vdiv vsqrt", _ANY, Cost(Unit.TRANSCENDENTAL, 17, 4)),
    ("vln", "f16", Cost(Unit.TRANSCENDENTAL, 23, 8, _INFERRED)),
    ("vln", _ANY, Cost(Unit.TRANSCENDENTAL, 18, 4)),
    ("vexpdif", "f16", Cost(Unit.TRANSCENDENTAL, 19, 4)),
    ("vexpdif", _ANY, Cost(Unit.TRANSCENDENTAL, 18, 4)),
    ("vsel vmov vbr vdups vdup.scalar", _ANY, Cost(Unit.MOVE, 6)),
    ("vcvt", "f32>b?f16|b?f16>f32", Cost(Unit.CONVERT, 7)),
    ("vcvt", f"({_INT})>({_INT})", Cost(Unit.CONVERT, 7, 2)),
    ("vcvt", ".*f[48].*", Cost(Unit.CONVERT, 8, 2, _INFERRED)),
    ("vcvt", _ANY, Cost(Unit.CONVERT, 8, 2)),
    ("vcadd", "f32", _across(22, unit=Unit.ADD)),
    ("vcadd", _INT, _across(16, unit=Unit.ADD)),
    ("vcadd", _ANY, _across(24, unit=Unit.ADD)),
    ("vcmax vcmin", _B32, _across(16, unit=Unit.ADD)),
    ("vcmax vcmin", _ANY, _across(17, 2, unit=Unit.ADD)),
    ("vcgadd", "f32", _across(16, unit=Unit.ADD)),
    ("vcgadd", _INT, _across(13, unit=Unit.ADD)),
    ("vcgadd", _ANY, _across(18, unit=Unit.ADD)),
    ("vcgmax vcgmin", _B32, _across(13, unit=Unit.ADD)),
    ("vcgmax vcgmin", _ANY, _across(14, 2, unit=Unit.ADD)),
    ("vcpadd", _ANY, _across(12, unit=Unit.ADD)),
    ("vdup vpack vunpack vzunpack vsunpack", _ANY, _across(11)),
    ("vintlv vdintlv", _ANY, _across(11, 2)),
    ("vselr", _ANY, _across(16, 2, _INFERRED)),
    ("vsqz", _ANY, _across(18, 4, _INFERRED)),
    ("vusqz", _ANY, _across(15, 4, _INFERRED)),
    ("dhistv2 chistv2", _ANY, _across(24, 8, _ASSUMED)),
    ("pset pge", _ANY, Cost(Unit.MOVE, 6, forward=2)),
    ("plt pltm", _ANY, Cost(Unit.MOVE, 6, 2)),
    ("pnot pmov", _ANY, Cost(Unit.MOVE, 6, 1, _INFERRED)),
    ("pand por pxor psel", _ANY, Cost(Unit.MOVE, 7, 1, _INFERRED)),
    ("pintlv pdintlv", _ANY, _across(11, 2, _INFERRED)),
    ("ppack punpack", _ANY, _across(11, 1, _INFERRED)),
    ("movvp", _ANY, _across(16, 4)),
    ("vlds vld vldas vldus plds", _ANY, Cost(Unit.LOAD, 9)),
    ("vldsx2", _ANY, Cost(Unit.LOAD, 9, ports=2)),
    ("vsldb", _ANY, Cost(Unit.LOAD, 10, 1, _INFERRED, ports=2)),
    ("vsts.1PT", _B32, Cost(Unit.STORE, 9, 1, _INFERRED)),
    ("vsts.1PT", _ANY, Cost(Unit.STORE, 13, 2, _INFERRED)),
    ("vsts vst psts", _ANY, Cost(Unit.STORE, 9)),
    ("vstsx2", _ANY, Cost(Unit.STORE, 11, 2, _INFERRED)),
    ("vsstb", _ANY, Cost(Unit.STORE, 10, 2)),
    ("vstus vstas vstur vstar", _ANY, Cost(Unit.STORE, 13, 2, _ASSUMED)),
    # Published probes hold for one index pattern each. These take the slowest published rate for 64 lanes, scale it
    # with the lane count, and follow the probes' latencies: 19 cycles plus the interval for a gather, 11 for a scatter.
    ("vgather2 vgather2_bc vgatherb", _B32, Cost(Unit.GATHER, 29, 10, _ASSUMED)),
    ("vgather2 vgather2_bc vgatherb", _ANY, Cost(Unit.GATHER, 39, 20, _ASSUMED)),
    ("vscatter", _B32, Cost(Unit.SCATTER, 21, 10, _ASSUMED)),
    ("vscatter", _ANY, Cost(Unit.SCATTER, 31, 20, _ASSUMED)),
    ("scalar", _ANY, Cost(Unit.SCALAR, 1, 1, _ASSUMED)),
    ("scalar_multiply", _ANY, Cost(Unit.SCALAR, 3, 1, _ASSUMED)),
    ("scalar_divide", _ANY, Cost(Unit.SCALAR, 16, 8, _ASSUMED)),
    ("scalar_load", _ANY, Cost(Unit.SCALAR_LOAD, 20, 4, _ASSUMED)),
    ("scalar_store", _ANY, Cost(Unit.SCALAR_STORE, 20, 4, _ASSUMED)),
    ("branch", _ANY, Cost(Unit.BRANCH, 8, 8, _ASSUMED)),
    ("mem_bar.VST_VLD", _ANY, Cost(Unit.BARRIER, 7, 11)),
    ("mem_bar.VLD_VST", _ANY, Cost(Unit.BARRIER, 18, 21)),
    ("mem_bar", _ANY, Cost(Unit.BARRIER, 18, 22, _ASSUMED)),
)


@functools.cache
def cost_of(op: str, dtype: str = "", mode: str = "") -> Cost:
    """The cost of physical instruction `op`. The dtype of a conversion reads `"f32>f16"`.

    `mode` is the instruction's pattern, such as `"1PT_B32"` for a store, or the kind of a barrier.
    """
    for name in (f"{op}.{mode}", f"{op}.{mode.partition('_')[0]}", op):
        for names, dtypes, cost in TABLE:
            if name in names.split() and re.fullmatch(dtypes, dtype):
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


def dma_cycles(to_ub: bool, row_bytes: int, rows: int, strided: bool, shared: bool) -> float:
    """Cycles of one DMA copy, by the constants of TileLang's scheduler, which no published measurement confirms.

    The two vector cores of a pair split the bandwidth when both copy, which is what `shared` says.
    """
    base, rate = (90, 100.0) if to_ub else (180, 115.0)
    if strided:
        fill = row_bytes / (-(-row_bytes // 128) * 128)
        if to_ub:
            base, rate = 75, 50.0 if row_bytes < 128 else 100.0 if row_bytes >= 256 else min(100.0, 102 * fill)
        elif row_bytes < 128:
            base, rate = 440, 40.0
        elif row_bytes < 512:
            rate = 86 * fill if row_bytes < 256 else 110.0
    return base + row_bytes * rows / (rate / 2 if shared else rate)
