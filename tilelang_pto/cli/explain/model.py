"""Everything that `explain` knows of a kernel, which each renderer shows in its own way."""

from __future__ import annotations

import copy
import dataclasses
from collections import Counter
from typing import Any

from ... import sim
from ...diagnostics import Diagnostic, Span
from ...plugin.signature import Values
from ...sim import timing
from ...sim.program import Program
from .. import advice
from ..advice.places import Places
from ..kernels import Kernel

FORMAT = "tilelang-pto-explain/1"


@dataclasses.dataclass
class Line:
    """One line of the author's. `lanes` names the lane axis of the loop that it is, or is in."""

    span: Span
    lanes: str | None = None
    notes: list[Diagnostic] = dataclasses.field(default_factory=list)
    instructions: Counter[str] = dataclasses.field(default_factory=Counter)
    barrier_cycles: float = 0.0

    @property
    def work(self) -> str:
        """The executed instructions in a few words."""
        most = ", ".join(f"{count} {op}" for op, count in self.instructions.most_common(5))
        stall = f"; barriers cost {self.barrier_cycles:.0f} cycles" if self.barrier_cycles >= 0.5 else ""
        return f"{most}{', ...' if len(self.instructions) > 5 else ''}{stall}"


@dataclasses.dataclass
class Explanation:
    """`profile` and `program` are None when the run failed, and `failures` then says why."""

    name: str
    code: str
    places: Places
    lines: list[Line]
    remarks: list[Diagnostic]
    silenced: int
    profile: timing.Profile | None
    program: Program | None
    limits: list[str]
    failures: list[str]

    @property
    def bottleneck(self) -> str | None:
        profile = self.profile
        if profile is None or profile.untimed_regions or not (profile.cycles or profile.dma_cycles):
            return None
        return profile.bottleneck

    def summary(self) -> list[tuple[str, str]]:
        profile = self.profile
        if profile is None:
            return [("cycles", "none, because the run failed")]
        spills = f"; {profile.spilled_registers} spilled" if profile.spilled_registers else ""
        launches = profile.launches.total()
        return [
            ("bottleneck", self.bottleneck or "unknown"),
            ("vector functions", f"{profile.cycles} modelled cycles, {launches} launch{'es' * (launches != 1)}"),
            ("DMA", f"{profile.dma_cycles} modelled cycles, which can overlap them"),
            ("barriers run", ", ".join(f"{count} {kind}" for kind, count in profile.barriers.items()) or "none"),
            ("peak registers", f"{profile.peak_registers} vector, {profile.peak_predicates} predicate{spills}"),
        ]

    def shares(self) -> dict[str, list[tuple[str, float]]]:
        """Two tables of cycles, largest first."""
        if self.profile is None or not self.profile.cycles:
            return {}
        tables = {"Where the cycles go": self.profile.causes, "Unit pressure": self.profile.pressure}
        return {title: [row for row in Counter(rows).most_common() if row[1] >= 0.5] for title, rows in tables.items()}

    def as_json(self) -> dict[str, Any]:
        profile = self.profile
        return {
            "format": FORMAT,
            "kernel": self.name,
            "bottleneck": self.bottleneck,
            "timing": profile
            and {
                "vf_cycles": profile.cycles,
                "dma_cycles": profile.dma_cycles,
                "cycles_by_cause": {cause: round(cycles, 1) for cause, cycles in profile.causes.items()},
                "unit_pressure": {unit: round(cycles, 1) for unit, cycles in profile.pressure.items()},
                "barriers": dict(profile.barriers),
                "peak_registers": profile.peak_registers,
                "spilled_registers": profile.spilled_registers,
            },
            "lines": [
                {
                    **dataclasses.asdict(line.span),
                    "text": line.span.text,
                    "lanes": line.lanes,
                    "notes": list(map(_record, line.notes)),
                    "instructions": dict(line.instructions),
                    "barrier_cycles": round(line.barrier_cycles, 1),
                }
                for line in self.lines
            ],
            "remarks": list(map(_record, self.remarks)),
            "silenced": self.silenced,
            "limits": self.limits,
            "failures": self.failures,
        }


def _record(diagnostic: Diagnostic) -> dict[str, Any]:
    fields = dataclasses.asdict(diagnostic)
    return {**fields.pop("span"), **fields}


def _limits(report: sim.Report, profile: timing.Profile) -> list[str]:
    """What the figures leave out, or rest on."""
    limits = list(report.notes)
    if profile.cycles != report.vf_cycles:
        limits.append(f"the figures are those of the last kernel launched; all together take {report.vf_cycles} cycles")
    if profile.assumed_ops:
        limits.append(f"the costs of {', '.join(sorted(profile.assumed_ops))} are assumed, not published")
    return limits


def _lines(found: list[Diagnostic], profile: timing.Profile | None, places: Places) -> list[Line]:
    lines: dict[Span, Line] = {}

    def at(span: Span) -> Line:
        return lines.setdefault(span, Line(span))

    for diagnostic in found:
        line = at(diagnostic.span)
        if diagnostic.severity == "note":
            line.notes.append(diagnostic)
        for span in (diagnostic.span, *diagnostic.related) if diagnostic.code == "lanes" else ():
            at(span).lanes = at(span).lanes or diagnostic.message
    if profile is not None:
        for number, ops in profile.ops_by_line.items():
            at(places(number)).instructions.update(ops)
        for number, cycles in profile.barrier_stalls.items():
            at(places(number)).barrier_cycles += cycles
    return [lines[span] for span in sorted(lines)]


def explain(kernel: Kernel, values: Values) -> Explanation:
    """A run that fails still leaves all that the compiler had to say."""
    found, places = advice.on_code(kernel), Places(kernel)
    try:
        report = kernel.simulate(copy.deepcopy(values), timing=True, hazards="list")
    except sim.SimError as error:
        profile, program, limits, failures = None, None, [], [str(error)]
    else:
        profile, program, failures = timing.profile(report), report.program, list(map(str, report.hazards))
        limits = _limits(report, profile)
        found += advice.on_run(kernel, values, report)
    found = list(dict.fromkeys(found))
    lines, silenced = _lines(found, profile, places), sum(map(advice.is_silenced, found))
    remarks = advice.remarks(found)
    return Explanation(kernel.name, kernel.source, places, lines, remarks, silenced, profile, program, limits, failures)
