"""The chart and the table of the suite's cycles: ours, the twin's, the bound and the published SIMT figure.

Usage, from the repository's root:

    python -m st_suite --json results.json
    python -m benchmarks.suite_chart results.json docs/cycles.svg

It writes the chart and prints the table in Markdown. Both show the first case of each kernel that has a twin,
or with --all every such case.
"""

from __future__ import annotations

import argparse
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

from st_suite.results import FORMAT, describe_mean

Row = dict[str, Any]

# Key in the results, name, and a mark centred on the origin. Shapes differ so that colour is not needed.
SERIES = [
    ("vf_cycles", "ours (modelled)", '<circle r="4.5" fill="#0969da"/>'),
    (
        "twin_vf_cycles",
        "hand-written twin (modelled)",
        '<path d="M0-7 7 0 0 7-7 0Z" fill="none" stroke="#d1570a" stroke-width="1.6"/>',
    ),
    ("bound_cycles", "bound", '<path d="M0-7V7" stroke="#1f2328" stroke-width="2"/>'),
    ("published_simt_cycles", "SIMT (published)", '<path d="M-4-4 4 4M-4 4 4-4" stroke="#6e7781" stroke-width="2"/>'),
]
WIDTH, LEFT, RIGHT, TOP, ROW_HEIGHT = 900, 220, 780, 64, 20


def chosen(cases: Sequence[Row], every: bool) -> list[Row]:
    """The rows to show, at the first lane count of the run."""
    twinned = [c for c in cases if c["passed"] and c["twin_vf_cycles"] and c["lanes"] == cases[0]["lanes"]]
    first = {row["kernel"]: row for row in reversed(twinned)}
    return [row for row in twinned if every or row is first[row["kernel"]]]


def _ratio(row: Row) -> str:
    return f"{row['vf_cycles'] / row['twin_vf_cycles']:.2f}"


def table(rows: Sequence[Row]) -> str:
    lines = ["| Case | Ours | Twin | Bound | Published SIMT | Ours / twin |", "|---|---:|---:|---:|---:|---:|"]
    for row in rows:
        counts = [f"{row[key]:,}" if row[key] else "-" for key, *_ in SERIES]
        lines.append(f"| `{row['name']}` | {' | '.join(counts)} | {_ratio(row)} |")
    return "\n".join(lines)


def chart(rows: Sequence[Row]) -> str:
    """A dot plot on a logarithmic axis, since the figures span three decades."""
    counts = [row[key] for row in rows for key, *_ in SERIES if row[key]]
    low, high = min(counts) / 1.3, max(counts) * 1.3
    bottom = TOP + ROW_HEIGHT * len(rows)

    def x(cycles: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * math.log(cycles / low, high / low), 1)

    def text(left: float, top: float, words: str, anchor: str) -> str:
        return f'<text x="{left}" y="{top + 4}" text-anchor="{anchor}">{escape(words)}</text>'

    def mark(left: float, top: float, shape: str) -> str:
        return f'<g transform="translate({left} {top})">{shape}</g>'

    parts = [text(WIDTH - 12, TOP - 14, "ours / twin", "end")]
    left = LEFT + 8.0
    for _, name, shape in SERIES:
        parts += [mark(left, 20, shape), text(left + 12, 20, name, "start")]
        left += 50 + 6 * len(name)
    for top in range(TOP, bottom, 2 * ROW_HEIGHT):
        parts.append(f'<rect y="{top}" width="{WIDTH}" height="{ROW_HEIGHT}" fill="#f6f8fa"/>')
    for tick in (digit * 10**power for power in range(9) for digit in (1, 2, 5)):
        if low <= tick <= high:
            parts.append(f'<path d="M{x(tick)} {TOP}V{bottom}" stroke="#d8dee4"/>')
            parts += [text(x(tick), top, f"{tick:,}", "middle") for top in (TOP - 14, bottom + 14)]
    for position, row in enumerate(rows):
        middle = TOP + ROW_HEIGHT * position + ROW_HEIGHT // 2
        parts += [text(LEFT - 8, middle, row["name"], "end"), text(WIDTH - 12, middle, _ratio(row), "end")]
        parts += [mark(x(row[key]), middle, shape) for key, _, shape in reversed(SERIES) if row[key]]
    title = "Vector-function cycles, fewer is better. None is measured on a device."
    parts.append(text((LEFT + RIGHT) / 2, bottom + 38, title, "middle"))
    size = f'width="{WIDTH}" height="{bottom + 56}"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {WIDTH} {bottom + 56}" role="img"'
            ' font-family="Helvetica, Arial, sans-serif" font-size="12" fill="#1f2328">',
            f'<title>{title}</title><rect {size} fill="#fff"/>',
            *parts,
            "</svg>\n",
        ]
    )


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", type=Path, help="the file written by python -m st_suite --json")
    parser.add_argument("chart", type=Path, help="the SVG file to write")
    parser.add_argument("--all", action="store_true", help="show every case that has a twin")
    args = parser.parse_args(argv)
    try:
        report = json.loads(args.results.read_bytes())
    except (OSError, ValueError) as error:
        parser.error(f"cannot read {args.results}: {error}")
    if not isinstance(report, dict) or report.get("format") != FORMAT:
        parser.error(f"{args.results} is not of format {FORMAT}")
    rows = chosen(report["cases"], args.all)
    if not rows:
        parser.error(f"{args.results} has no passing case with a twin")
    args.chart.write_text(chart(rows), encoding="utf-8")
    means = [describe_mean(mean) for mean in report["geometric_means"] if mean["lanes"] == rows[0]["lanes"]]
    print(table(rows), *means, sep="\n\n")


if __name__ == "__main__":
    main()
