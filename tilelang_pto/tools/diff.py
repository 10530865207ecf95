"""`diff`: two kernels' outputs, code, counts, time and cycles side by side, and what causes the gap between them."""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tilelang_pto.mir.hardware import PIPE_NAMES
from tilelang_pto.sim.report import Report
from tilelang_pto.sim.timing import Profile, core, profile
from tilelang_pto.tools import loader
from tilelang_pto.tools.compare import Output, Tolerance, changed, compare
from tilelang_pto.tools.diff_code import code_diff
from tilelang_pto.tools.explain.pipes import pipe_name
from tilelang_pto.tools.inputs import POSITIVE, SIGNED, Inputs, Shapes, given_values, passed_on, seeded
from tilelang_pto.tools.kernels import TileLangKernel
from tilelang_pto.tools.record import Record, Section, Table

FORMAT = "tilelang-pto-diff/1"
#: A cause that explains less than this share of the gap is left out of the explanation.
_LEAST_SHARE = 0.05
_POINTER_WORK = ("castptr", "addptr", "cast", "bitcast")


@dataclasses.dataclass(frozen=True)
class Side:
    """A run with `timing=True`."""

    label: str
    report: Report

    @functools.cached_property
    def profile(self) -> Profile:
        return profile(self.report)

    @property
    def gap_in_profile(self) -> str:
        """Why the profile leaves out some of the vector work, if it does."""
        if self.profile.simt_regions:
            return "SIMT regions count only in the time"
        return "only the last of several kernels is profiled" if self.report.vf_cycles != self.profile.cycles else ""

    def as_json(self) -> dict[str, Any]:
        timing = self.profile
        return {
            "label": self.label,
            "kernel_us": self.report.kernel_us,
            "pipe_us": self.report.pipe_us,
            "bound": self.report.times[-1].bound,
            "vf_cycles": self.report.vf_cycles,
            "cycles_by_cause": timing.causes,
            "bottleneck": timing.bottleneck,
            "dma_cycles": timing.dma_cycles,
            "op_counts": {op: count for op, count in sorted(self.report.op_counts.items()) if op not in _POINTER_WORK},
            "physical_op_counts": dict(sorted(timing.ops.items())),
            "barriers": dict(sorted(timing.barriers.items())),
            "peak_registers": timing.peak_registers,
            "peak_predicates": timing.peak_predicates,
            "spilled_registers": timing.spilled_registers,
            "ub_bytes_read": self.report.ub_bytes_read,
            "hazards": [str(hazard) for hazard in self.report.hazards],
            "notes": self.report.notes,
        }


def _excess(more: Mapping[str, int], fewer: Mapping[str, int]) -> str:
    extra = (Counter(more) - Counter(fewer)).most_common(4)
    return ", ".join(f"{count:,} more {name}" for name, count in extra)


def _evidence(cause: str, worse: Profile, better: Profile) -> str:
    """What the side that spends more cycles on `cause` does differently."""
    if cause == core.START:
        return _excess({"launches": worse.launches.total()}, {"launches": better.launches.total()})
    if cause == core.BARRIERS:
        spills = f"{worse.spilled_registers} spilled registers" if worse.spilled_registers else ""
        return "; ".join(filter(None, (_excess(worse.barriers, better.barriers), spills)))
    if cause == core.LATENCY:
        return "dependent instructions, with too little other work to overlap them"
    if cause == core.FETCH:
        return f"{worse.code_size:,} instructions of code against {better.code_size:,}"
    return _excess(worse.ops_by_cause[cause], better.ops_by_cause[cause])


@dataclasses.dataclass(frozen=True, repr=False)
class Diff(Record):
    """`outputs` has each tensor that either side changed, with A's as what is expected."""

    a: Side
    b: Side
    outputs: Sequence[Output]

    @property
    def ok(self) -> bool:
        """Whether something was compared, all of it agrees, and neither side's result hangs on a race."""
        hazards = self.a.report.hazards + self.b.report.hazards
        return bool(self.outputs) and all(output.agrees for output in self.outputs) and not hazards

    @functools.cached_property
    def code(self) -> list[str]:
        return code_diff(self.a.report.program, self.b.report.program, (self.a.label, self.b.label))

    @property
    def obstacle(self) -> str:
        """Why the cycles cannot be compared, if they cannot."""
        return self.a.gap_in_profile or self.b.gap_in_profile

    def causes(self) -> list[dict[str, Any]]:
        """What makes up the gap, largest first. `cycles` is B's minus A's."""
        a, b = self.a.profile, self.b.profile
        gaps = {cause: b.causes[cause] - a.causes[cause] for cause in core.CAUSES}
        least = max(1, _LEAST_SHARE * abs(b.cycles - a.cycles))
        return [
            {"cause": cause, "cycles": gap, "evidence": _evidence(cause, *((b, a) if gap > 0 else (a, b)))}
            for cause, gap in sorted(gaps.items(), key=lambda item: -abs(item[1]))
            if abs(gap) >= least and not self.obstacle
        ]

    def time_verdict(self) -> str:
        a, b = (side.report.kernel_us or 0.0 for side in (self.a, self.b))
        if abs(a - b) < 0.005:
            return f"A and B take the same modelled time, {a:,.2f} us"
        slow, fast = "AB" if a > b else "BA"
        ratio = f" ({max(a, b) / min(a, b):.2f} times as long)" if min(a, b) else ""
        return f"{slow} takes {abs(a - b):,.2f} us more modelled time than {fast}{ratio}"

    def verdict(self) -> str:
        a, b = self.a.profile.cycles, self.b.profile.cycles
        if self.obstacle:
            return f"the cycles cannot be compared, because {self.obstacle}"
        if a == b:
            return "A and B take the same number of modelled cycles"
        slow, fast = "AB" if a > b else "BA"
        ratio = f" ({max(a, b) / min(a, b):.2f} times as many)" if min(a, b) else ""
        return f"{slow} takes {abs(a - b):,} more modelled cycles than {fast}{ratio}"

    def as_json(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "outputs_agree": self.ok,
            "outputs": [{"name": out.name, "agrees": out.agrees, "summary": out.summary} for out in self.outputs],
            "code_diff": self.code,
            "a": self.a.as_json(),
            "b": self.b.as_json(),
            "gap": {"time": self.time_verdict(), "summary": self.verdict(), "causes": self.causes()},
        }

    def _figures(self) -> Iterator[Sequence[object]]:
        a, b = self.a.as_json(), self.b.as_json()

        def counts(key: str) -> Iterator[Sequence[object]]:
            for name in dict.fromkeys([*a[key], *b[key]] if key == "cycles_by_cause" else sorted({*a[key], *b[key]})):
                if a[key].get(name) or b[key].get(name):
                    yield f"  {name}", a[key].get(name, 0), b[key].get(name, 0)

        yield "", "A", "B"
        yield "modelled microseconds", f"{a['kernel_us']:,.2f}", f"{b['kernel_us']:,.2f}"
        for pipe in PIPE_NAMES:
            if any(busy := [side["pipe_us"].get(pipe, 0.0) for side in (a, b)]):
                yield f"  pipe {pipe_name(pipe)} is busy", *(f"{us:,.2f}" for us in busy)
        yield "  bound by", a["bound"], b["bound"]
        for title, key in (
            ("modelled VF cycles", "cycles_by_cause"),
            ("barriers", "barriers"),
            ("physical instructions", "physical_op_counts"),
            ("PTODSL calls, all cores", "op_counts"),
        ):
            yield title, sum(a[key].values()), sum(b[key].values())
            yield from counts(key)
        for title, key in (
            ("peak vector registers", "peak_registers"),
            ("peak predicates", "peak_predicates"),
            ("spilled registers", "spilled_registers"),
            ("UB bytes read, all cores", "ub_bytes_read"),
            ("bottleneck", "bottleneck"),
        ):
            yield title, a[key], b[key]

    def sections(self) -> Iterator[Section]:
        sides = {"A": self.a, "B": self.b}
        yield Section("", [f"{letter}: {side.label}" for letter, side in sides.items()])
        title = "outputs agree" if self.ok else "outputs DO NOT AGREE"
        lines = [f"  {output}" for output in self.outputs]
        lines += [f"  hazard in {letter}: {hazard}" for letter, side in sides.items() for hazard in side.report.hazards]
        yield Section(title if self.outputs else "neither side changed a tensor, so no outputs were compared", lines)
        yield Section("", self.code or ["the code is the same, but for names and pointer casts"])
        yield Section("", table=Table(list(self._figures())))
        lines = []
        for cause in self.causes():
            evidence = cause["evidence"] and f": {cause['evidence']}"
            slower = "B" if cause["cycles"] > 0 else "A"
            lines.append(f"  {cause['cause']}, {abs(cause['cycles']):,.0f} more in {slower}{evidence}")
        lines += [f"note on {letter}: {note}" for letter, side in sides.items() for note in side.report.notes]
        yield Section(self.time_verdict())
        yield Section(self.verdict(), lines)


def diff(
    a: Any,
    b: Any,
    inputs: Inputs = None,
    *,
    seed: int = 0,
    rtol: float | None = None,
    atol: float | None = None,
    shapes: Shapes = None,
    grid: int = 1,
) -> Diff:
    """Compare two kernels on the same inputs. Their parameters pair up by name, or else outputs with outputs
    and inputs with inputs, in order.

    The arguments are those of `tilelang_pto.check`. `inputs` go by the names of the first TileLang kernel, or of `a`.
    """
    kernels = [loader.load(kernel, inputs, grid) for kernel in (a, b)]
    labels = [str(spec) if loader.is_file(spec) else k.name for spec, k in zip((a, b), kernels, strict=True)]
    # Only TileLang declares shapes and index ranges, so such a kernel says what the inputs are.
    source = next((kernel for kernel in kernels if isinstance(kernel, TileLangKernel)), kernels[0])
    given, tolerance = given_values(source, inputs, shapes, kernels), Tolerance.between(kernels, rtol, atol)
    sides: list[Side] = []
    outputs: dict[str, Output] = {}
    for style in (SIGNED, POSITIVE):
        values = seeded(source, style, seed, given, shapes)
        want, got = results = [copy.deepcopy(values) for _ in kernels]
        reports = [
            kernel.simulate(passed_on(result, source, kernel), timing=not sides, hazards="list")
            for kernel, result in zip(kernels, results, strict=True)
        ]
        sides = sides or list(map(Side, labels, reports))
        for side, report in zip(sides, reports, strict=True):
            known = {(hazard.kind, hazard.lines) for hazard in side.report.hazards}
            side.report.hazards += [hazard for hazard in report.hazards if (hazard.kind, hazard.lines) not in known]
        for name in changed(source, values, want, got):
            output = compare(name, got[name], want[name], tolerance)
            outputs[name] = max(outputs.get(name, output), output, key=lambda output: output.severity)
    return Diff(sides[0], sides[1], list(outputs.values()))
