"""`explain`: what the compiler made of each line, what limits the kernel, and what its author could change."""

from __future__ import annotations

import copy
import dataclasses
import itertools
from collections import Counter
from collections.abc import Iterator
from typing import Any

from tilelang_pto import sim
from tilelang_pto.diagnostics import Diagnostic, Span
from tilelang_pto.isa.machine import UB_USABLE_BYTES
from tilelang_pto.mir.program import Program
from tilelang_pto.runtime.clock import MOST_BYTES_RUN
from tilelang_pto.sim import timing
from tilelang_pto.sim.timing.kernel import MEMORY
from tilelang_pto.tools import advice, loader
from tilelang_pto.tools.explain import page, pipes, timeline
from tilelang_pto.tools.inputs import SIGNED, Inputs, Shapes, given_values, seeded
from tilelang_pto.tools.kernels import Kernel
from tilelang_pto.tools.record import Record, Section, Table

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

    def listing(self) -> Iterator[str]:
        yield f"{self.span.line:5} | {self.span.text}"
        for note in self.notes:
            yield f"      |   {note.code}: {note.message}"
            if note.cause:
                yield f"      |     {note.cause}"
        if self.instructions:
            yield f"      |   runs: {self.work}"


@dataclasses.dataclass(repr=False)
class Explanation(Record):
    """`profile` and `report` are None when the run failed, and `failures` then says why."""

    kernel: Kernel
    lines: list[Line]
    remarks: list[Diagnostic]
    silenced: int
    profile: timing.Profile | None
    report: sim.Report | None
    limits: list[str]
    failures: list[str]

    @property
    def name(self) -> str:
        return self.kernel.name

    @property
    def ok(self) -> bool:
        return not self.failures

    @property
    def program(self) -> Program | None:
        return self.report.program if self.report else None

    @property
    def time(self) -> timing.KernelTime | None:
        """That of the last kernel launched."""
        return self.report.times[-1] if self.report and self.report.times[-1].grid else None

    @property
    def kernel_us(self) -> float | None:
        return self.report.kernel_us if self.report else None

    @property
    def vf_cycles(self) -> int | None:
        return self.profile.cycles if self.profile else None

    @property
    def bottleneck(self) -> str | None:
        profile = self.profile
        if profile is None or profile.simt_regions or not (profile.cycles or profile.dma_cycles):
            return None
        return profile.bottleneck

    def overview(self) -> list[tuple[str, str]]:
        time, used = self.time, self.report.ub_bytes_used if self.report else None
        if time is None:
            return []
        in_ub = f"{used / 1024:,.1f} of {UB_USABLE_BYTES // 1024} KiB" if used else "none known"
        turns = f", up to {time.waves} in turn on a core" * (time.waves > 1)
        return [
            ("time", f"{time.kernel_us:,.2f} us, modelled for a {time.machine}"),
            ("global memory", pipes.traffic(time)),
            ("bound by", pipes.bound(time)),
            ("UB in use", in_ub),
            ("blocks", f"{time.grid}{turns}"),
        ]

    def pipe_rows(self) -> list[tuple[str, float, str]]:
        """Each pipe of the core that ends last: its busy microseconds, and what it waits for."""
        time = self.time
        if time is None:
            return []
        return [(title, time.microseconds(x.busy), pipes.waits(time, x)) for title, x in pipes.working(time)]

    def summary(self) -> list[tuple[str, str]]:
        profile = self.profile
        if profile is None:
            return [("cycles", "none, because the run failed")]
        spills = f"; {profile.spilled_registers} spilled" if profile.spilled_registers else ""
        launches = profile.launches.total()
        return [
            ("bottleneck", self.bottleneck or "unknown"),
            ("vector functions", f"{profile.cycles} modelled cycles, {launches} launch{'es' * (launches != 1)}"),
            ("barriers run", ", ".join(f"{count} {kind}" for kind, count in profile.barriers.items()) or "none"),
            ("peak registers", f"{profile.peak_registers} vector, {profile.peak_predicates} predicate{spills}"),
        ]

    def shares(self) -> dict[str, list[tuple[str, float]]]:
        """Two tables of cycles, largest first."""
        if self.profile is None or not self.profile.cycles:
            return {}
        tables = {"Where the cycles go": self.profile.causes, "Unit pressure": self.profile.pressure}
        return {title: [row for row in Counter(rows).most_common() if row[1] >= 0.5] for title, rows in tables.items()}

    def sections(self) -> Iterator[Section]:
        notes = [f"  note: {limit}" for limit in self.limits]
        yield Section(self.name, notes, Table(self.overview(), "<"))
        if busy := [(title, f"{us:9,.2f} us", waits and f"waits {waits}") for title, us, waits in self.pipe_rows()]:
            yield Section("Pipes of the core that ends last", table=Table(busy, "<"))
        yield Section("Vector functions of the busiest core", table=Table(self.summary(), "<"))
        for title, rows in self.shares().items():
            yield Section(title, table=Table([(name, n, f"{n / (self.vf_cycles or 1):.0%}") for name, n in rows]))
        shown = (line for line in self.lines if line.notes or line.instructions)
        for path, lines in itertools.groupby(shown, key=lambda line: line.span.path):
            yield Section(path, [text for line in lines for text in line.listing()])
        yield from (Section("", [str(remark)]) for remark in self.remarks)
        if self.remarks or self.silenced:
            count = f" Silenced here: {self.silenced}." if self.silenced else ""
            yield Section("", [f'To silence a remark, end its line with "# pto: allow(CODE)".{count}'])

    def as_html(self) -> str:
        """One self-contained page, with timelines and the source beside its PTODSL."""
        return page.render(self)

    def as_trace(self) -> dict[str, Any]:
        """The timelines as trace-event JSON, for Perfetto."""
        return timeline.perfetto(self)

    def as_json(self) -> dict[str, Any]:
        profile = self.profile
        return {
            "format": FORMAT,
            "kernel": self.name,
            "bottleneck": self.bottleneck,
            "time": self.time and {**pipes.as_json(self.time), "ub_bytes": self.report and self.report.ub_bytes_used},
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
    if len(report.times) > 1:
        limits.append(
            f"the figures are those of the last kernel launched; all together take {report.kernel_us:,.2f} us"
        )
    last = report.times[-1]
    if last.bound == MEMORY and last.shared_cycles > 0.95 * last.cycles and profile.cycles:
        limits.append("the bandwidth is used up, so faster vector code would not shorten this kernel")
    if profile.simt_regions:
        limits.append("SIMT regions count in the time, by a rougher model, and not in the vector functions' cycles")
    if profile.assumed_ops:
        limits.append(f"the costs of {', '.join(sorted(profile.assumed_ops))} are assumed, not published")
    return limits


def _lines(found: list[Diagnostic], profile: timing.Profile | None, kernel: Kernel) -> list[Line]:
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
            at(kernel.span_of(number)).instructions.update(ops)
        for number, cycles in profile.barrier_stalls.items():
            at(kernel.span_of(number)).barrier_cycles += cycles
    return [lines[span] for span in sorted(lines)]


def explain(kernel: Any, inputs: Inputs = None, *, seed: int = 0, shapes: Shapes = None, grid: int = 1) -> Explanation:
    """Explain a kernel from one timed run. A run that fails still leaves the compiler's notes and remarks.

    A kernel with large tensors is timed without them if it can be. The arguments are those of `tilelang_pto.check`.
    """
    kernel = loader.load(kernel, inputs, grid)
    given = given_values(kernel, inputs, shapes)
    values = seeded(kernel, SIGNED, seed, given, shapes, blank=True)
    runs = sum(getattr(value, "nbytes", 0) for value in values.values()) <= MOST_BYTES_RUN or kernel.needs_data
    values = seeded(kernel, SIGNED, seed, given, shapes) if runs else values
    found = advice.on_code(kernel)
    try:
        report = kernel.simulate(copy.deepcopy(values) if runs else values, timing=runs or "only", hazards="list")
    except sim.SimError as error:
        report, profile, limits, failures = None, None, [], [str(error)]
    else:
        profile, failures = timing.profile(report), list(map(str, report.hazards))
        limits = _limits(report, profile)
        found += advice.on_run(kernel, values, report)
    found = list(dict.fromkeys(found))
    lines, silenced = _lines(found, profile, kernel), sum(each.is_silenced for each in found)
    return Explanation(kernel, lines, advice.remarks(found), silenced, profile, report, limits, failures)
