"""The tables and the chart."""

from __future__ import annotations

import dataclasses
import re
import statistics
from collections.abc import Callable, Sequence
from pathlib import Path

from benchmarks.chart import BAR, DIAMOND, DOT, Line, dot_plot
from benchmarks.operators.measure import Figures

OUTPUTS = ("ptodsl", "ascendc")


@dataclasses.dataclass(frozen=True)
class Result:
    name: str
    simt: bool
    #: One for each of OUTPUTS.
    ours: Sequence[Figures]
    expert: Figures

    def ratios(self, figure: str = "cycles") -> list[float]:
        return [getattr(ours, figure) / getattr(self.expert, figure) for ours in self.ours]


def _markdown(heading: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    first, *others = (f"| {' | '.join(cells)} |" for cells in (heading, *rows))
    return "\n".join([first, "|---|" + "---:|" * (len(heading) - 1), *others])


def _spread(results: Sequence[Result], figure: str, simt: bool, label: Callable[[int], str]) -> list[list[str]]:
    """The geometric mean and the worst case in each output."""
    ratios = {result.name: result.ratios(figure) for result in results if result.simt == simt}
    if not ratios:
        return []
    cells = [label(len(ratios))]
    for column in zip(*ratios.values(), strict=True):
        worst, name = max(zip(column, ratios, strict=True))
        cells += [f"{statistics.geometric_mean(column):.2f}", f"{worst:.2f} (`{name}`)"]
    return [cells]


_SPREAD = ("Ours / expert's", "Geometric mean, PTODSL", "Worst", "Geometric mean, AscendC", "Worst")


def headline(results: Sequence[Result]) -> str:
    simd = [result for result in results if not result.simt]
    rows = _spread(results, "cycles", False, "Vector cycles, {} `T.simd` kernels".format)
    rows += _spread(results, "cycles", True, "Vector cycles, {} SIMT kernels".format)
    ours, theirs = sum(result.ours[0].lines for result in simd), sum(result.expert.lines for result in simd)
    lines = f"The vector code is **{ours:,} lines of scalar source** in place of **{theirs:,} lines of `T.simd`**."
    return f"{_markdown(_SPREAD, rows)}\n\n{lines}"


def other_measures(results: Sequence[Result]) -> str:
    rows = _spread(results, "slow_gather_cycles", False, lambda _: "Vector cycles, with slow gathers")
    rows += _spread(results, "microseconds", False, lambda _: "Time of the whole kernel")
    return _markdown(_SPREAD, rows)


def table(results: Sequence[Result]) -> str:
    heading = (
        "Operator",
        "PTODSL",
        "AscendC",
        "Expert",
        "Ratio, PTODSL",
        "Ratio, AscendC",
        "Compile, s",
        "Lines, ours",
        "Lines, expert",
    )
    rows = [
        [
            f"`{result.name}`" + " (SIMT)" * result.simt,
            *(f"{side.cycles:,}" for side in (*result.ours, result.expert)),
            *(f"{ratio:.2f}" for ratio in result.ratios()),
            f"{max(side.seconds for side in result.ours):.1f}",
            *(str(side.lines) for side in (result.ours[0], result.expert)),
        ]
        for result in results
    ]
    return _markdown(heading, rows)


def chart(results: Sequence[Result]) -> str:
    lines = [
        Line(r.name + " (SIMT)" * r.simt, [*r.ratios(), 1], f"{r.ours[0].lines} / {r.expert.lines}")
        for r in sorted(results, key=lambda r: (r.simt, r.ratios()))
    ]
    series = [("ours, PTODSL", DOT), ("ours, AscendC", DIAMOND), ("the expert's kernel", BAR)]
    title = "Modelled vector cycles as a multiple of the expert's; fewer is better. None is measured on a device."
    return dot_plot(lines, series, "lines, ours / expert", title)


def replace_section(page: Path, name: str, text: str) -> None:
    """Puts `text` between the page's two comments `<!-- name -->` and `<!-- /name -->`."""
    start, end = f"<!-- {name} -->", f"<!-- /{name} -->"
    new, count = re.subn(
        f"{start}.*?{end}", lambda _: f"{start}\n\n{text}\n\n{end}", page.read_text("utf-8"), flags=re.S
    )
    if count != 1:
        raise ValueError(f"{page} should have one section from {start} to {end}, but has {count}")
    page.write_text(new, "utf-8")
