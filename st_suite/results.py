"""The outcome of a case, and the forms that outcomes are written in: a table, JSON and JUnit XML."""

from __future__ import annotations

import dataclasses
import itertools
import json
import operator
import statistics
from collections.abc import Mapping, Sequence
from typing import Any
from xml.etree import ElementTree

from st_suite import published
from st_suite.case import Case

FORMAT = "st-suite-results/1"
# Some costs, such as a scalar load's, are assumed. These factors on them show how much a comparison leans on that.
COST_SCALES = (0.4, 2.0)


@dataclasses.dataclass
class Result:
    """One case at one lane count. All cycles but the published ones are modelled; None means there is no figure."""

    kernel: str
    name: str
    group: str
    mode: str
    lanes: int | None
    passed: bool = False
    error: str = ""
    regression: str = ""
    input_sets: int = 0
    vf_cycles: int | None = None
    twin_vf_cycles: int | None = None
    #: `vf_cycles` and `twin_vf_cycles` again, at each of `COST_SCALES`.
    rescaled_cycles: list[int] = dataclasses.field(default_factory=list)
    rescaled_twin_cycles: list[int] = dataclasses.field(default_factory=list)
    bound_cycles: int | None = None
    published_twin_cycles: int | None = None
    published_simt_cycles: int | None = None
    op_counts: dict[str, int] = dataclasses.field(default_factory=dict)
    seconds: float = 0.0
    artifacts: str = ""
    output: str = "ptodsl"
    #: `vf_cycles` and `twin_vf_cycles` again, with gathers and scatters at the slow rate.
    slow_gather_cycles: int | None = None
    slow_gather_twin_cycles: int | None = None

    @classmethod
    def blank(cls, case: Case, mode: str, lanes: int | None, error: str = "", output: str = "ptodsl") -> Result:
        """A result that has not passed yet, with the figures that are known before running."""
        return cls(
            case.kernel,
            case.name,
            case.group,
            mode,
            lanes,
            error=error,
            output=output,
            bound_cycles=case.work.cycles if case.work and mode != "simt" else None,
            published_twin_cycles=published.twin_cycles(case.name),
            published_simt_cycles=published.SIMT_CYCLES.get(case.name),
        )

    @property
    def label(self) -> str:
        return self.ptodsl_label + ("" if self.output == "ptodsl" else f"-{self.output}")

    @property
    def ptodsl_label(self) -> str:
        return f"{self.name}-{self.lanes or self.mode}"

    @property
    def problem(self) -> str:
        return self.error or self.regression


def _ratio(ours: int | None, other: int | None) -> str:
    return f"{ours / other:.2f}" if ours and other else "-"


def _count(value: int | None) -> str:
    return "-" if value is None else f"{value:,}"


def geometric_means(results: Sequence[Result]) -> list[dict[str, Any]]:
    """Our cycles over the twin's for the ST kernels, at each lane count, with and without the weak twins."""
    means = []
    for lanes, weak in itertools.product(dict.fromkeys(result.lanes for result in results), (True, False)):
        ratios = [
            map(
                operator.truediv,
                [r.vf_cycles, r.slow_gather_cycles or r.vf_cycles, *r.rescaled_cycles],
                [r.twin_vf_cycles, r.slow_gather_twin_cycles or r.twin_vf_cycles, *r.rescaled_twin_cycles],
            )
            for r in results
            if r.lanes == lanes and r.group != "product" and r.vf_cycles and r.twin_vf_cycles
            if weak or r.kernel not in published.WEAK_TWINS
        ]
        if ratios:
            ratio, slow, *rescaled = map(statistics.geometric_mean, zip(*ratios, strict=True))
            mean = {
                "lanes": lanes,
                "with_weak_twins": weak,
                "cases": len(ratios),
                "ratio": ratio,
                "slow_gather_ratio": slow,
            }
            means.append({**mean, "ratio_by_cost_scale": dict(zip(map(str, COST_SCALES), rescaled, strict=False))})
    return means


def against_published(results: Sequence[Result]) -> list[str]:
    """Our cycles over those published for the twins that are not weak, at the first lane count."""
    lines = []
    for field, title in (
        ("vf_cycles", "Geometric mean of cycles / published, fair twins"),
        ("slow_gather_cycles", "The same with gathers and scatters at the slow rate"),
    ):
        ratios = {
            r.name: getattr(r, field) / r.published_twin_cycles
            for r in results
            if r.vf_cycles and getattr(r, field) and r.published_twin_cycles
            if r.lanes == results[0].lanes and r.kernel not in published.WEAK_TWINS
        }
        if ratios:
            worst = max(ratios, key=ratios.__getitem__)
            mean = f"{statistics.geometric_mean(ratios.values()):.2f} over {len(ratios)} cases"
            lines.append(f"{title}: {mean}; at worst {ratios[worst]:.2f} ({worst}).")
    return lines


def describe_mean(mean: Mapping[str, Any]) -> str:
    scope = "all twins" if mean["with_weak_twins"] else "without the weak twins (SV5 to SV8, SP1)"
    lanes = f" at {mean['lanes']} lanes" if mean["lanes"] else ""
    rescaled = ", ".join(f"{ratio:.2f} at x{scale}" for scale, ratio in mean["ratio_by_cost_scale"].items())
    slow = f"slow gathers: {mean['slow_gather_ratio']:.2f}; " if "slow_gather_ratio" in mean else ""
    return (
        f"Geometric mean of cycles / twin{lanes}, {scope}: {mean['ratio']:.2f} over {mean['cases']} cases "
        f"({slow}assumed costs scaled: {rescaled})."
    )


def table(results: Sequence[Result], skipped: dict[str, str]) -> str:
    """The report for a terminal: a row for each result, what went wrong, and the totals."""
    rows: list[tuple[str, ...]] = [
        ("case", "lanes", "result", "cycles", "twin", "/twin", "bound", "/bound", "published SIMT")
    ]
    for r in results:
        verdict = "FAILED" if not r.passed else "SLOWER" if r.regression else "ok"
        against = [
            cell for other in (r.twin_vf_cycles, r.bound_cycles) for cell in (_count(other), _ratio(r.vf_cycles, other))
        ]
        rows.append((r.name, _count(r.lanes), verdict, _count(r.vf_cycles), *against, _count(r.published_simt_cycles)))
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = ["  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in rows]
    lines.append("")
    lines += [f"skipped {name}: {reason}" for name, reason in skipped.items()]
    for r in results:
        if r.problem:
            lines += [f"{r.label}: {r.problem}", *([f"  files kept in {r.artifacts}"] if r.artifacts else [])]
    lines += [*against_published(results), *map(describe_mean, geometric_means(results))]
    passed, slower = sum(r.passed for r in results), sum(bool(r.regression) for r in results)
    totals = f"{passed} passed, {len(results) - passed} failed, {len(skipped)} skipped"
    lines.append(totals + (f", {slower} slower than the baseline" if slower else "") + ". Nothing ran on a device.")
    return "\n".join(lines)


def as_json(results: Sequence[Result], skipped: dict[str, str]) -> str:
    cases = [dataclasses.asdict(result) for result in results]
    report = {"format": FORMAT, "cases": cases, "skipped": skipped, "geometric_means": geometric_means(results)}
    return json.dumps(report, indent=2) + "\n"


def as_junit(results: Sequence[Result], skipped: dict[str, str]) -> str:
    counts = {
        "tests": len(results) + len(skipped),
        "failures": sum(bool(result.problem) for result in results),
        "skipped": len(skipped),
    }
    suite = ElementTree.Element("testsuite", {key: str(count) for key, count in counts.items()}, name="st_suite")
    for r in results:
        test = ElementTree.SubElement(suite, "testcase", classname=r.kernel, name=r.label, time=f"{r.seconds:.2f}")
        if r.problem:
            # XML cannot hold control characters, such as a terminal's colour codes.
            text = "".join(char for char in r.problem if char.isprintable() or char == "\n")
            ElementTree.SubElement(test, "failure", message=text.partition("\n")[0]).text = text
    for name, reason in skipped.items():
        ElementTree.SubElement(ElementTree.SubElement(suite, "testcase", name=name), "skipped", message=reason)
    ElementTree.indent(suite)
    return ElementTree.tostring(suite, encoding="unicode") + "\n"
