"""Two timed runs side by side: their outputs, code, counts and cycles, and what causes the gap between them."""

from __future__ import annotations

import dataclasses
import functools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tilelang_pto.codegen.diff_code import code_diff
from tilelang_pto.sim.report import Report
from tilelang_pto.sim.timing import Profile, core, profile

FORMAT = "tilelang-pto-diff/1"
#: A cause that explains less than this share of the gap is left out of the explanation.
_LEAST_SHARE = 0.05
_POINTER_WORK = ("castptr", "addptr", "cast", "bitcast")


@dataclasses.dataclass(frozen=True)
class Output:
    """Whether the two sides agree on one tensor, and in `summary` how well."""

    name: str
    agrees: bool
    summary: str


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
        if self.profile.untimed_regions:
            return "SIMT regions have no cycle model"
        return "only the last of several kernels is profiled" if self.report.vf_cycles != self.profile.cycles else ""

    def as_json(self) -> dict[str, Any]:
        timing = self.profile
        return {
            "label": self.label,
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


def _table(rows: Sequence[Sequence[object]]) -> Iterator[str]:
    cells = [[cell if isinstance(cell, str) else f"{cell:,.0f}" for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for title, *figures in cells:
        padded = (figure.rjust(width + 3) for figure, width in zip(figures, widths[1:], strict=True))
        yield (title.ljust(widths[0]) + "".join(padded)).rstrip()


@dataclasses.dataclass(frozen=True)
class Diff:
    """`outputs` lists the tensors that either side wrote; the caller compares them, since it knows their types."""

    a: Side
    b: Side
    outputs: Sequence[Output]

    @property
    def agrees(self) -> bool:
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
            "outputs_agree": self.agrees,
            "outputs": [dataclasses.asdict(output) for output in self.outputs],
            "code_diff": self.code,
            "a": self.a.as_json(),
            "b": self.b.as_json(),
            "gap": {"summary": self.verdict(), "causes": self.causes()},
        }

    def _figures(self) -> Iterator[Sequence[object]]:
        a, b = self.a.as_json(), self.b.as_json()

        def counts(key: str) -> Iterator[Sequence[object]]:
            for name in dict.fromkeys([*a[key], *b[key]] if key == "cycles_by_cause" else sorted({*a[key], *b[key]})):
                if a[key].get(name) or b[key].get(name):
                    yield f"  {name}", a[key].get(name, 0), b[key].get(name, 0)

        yield "", "A", "B"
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
            ("modelled DMA cycles", "dma_cycles"),
            ("bottleneck", "bottleneck"),
        ):
            yield title, a[key], b[key]

    def text(self) -> str:
        sides = {"A": self.a, "B": self.b}
        lines = [f"{letter}: {side.label}" for letter, side in sides.items()]
        if self.outputs:
            lines += ["", "outputs agree" if self.agrees else "outputs DO NOT AGREE"]
        else:
            lines += ["", "neither side changed a tensor, so no outputs were compared"]
        lines += [f"  {output.name} {output.summary}" for output in self.outputs]
        for letter, side in sides.items():
            lines += [f"  hazard in {letter}: {hazard}" for hazard in side.report.hazards]
        lines += ["", *(self.code or ["the code is the same, but for names and pointer casts"])]
        lines += ["", *_table(list(self._figures())), "", self.verdict()]
        for cause in self.causes():
            evidence = cause["evidence"] and f": {cause['evidence']}"
            side_name = "B" if cause["cycles"] > 0 else "A"
            lines.append(f"  {cause['cause']}, {abs(cause['cycles']):,.0f} more in {side_name}{evidence}")
        lines += [f"note on {letter}: {note}" for letter, side in sides.items() for note in side.report.notes]
        return "\n".join(lines)
