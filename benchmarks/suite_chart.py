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
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.chart import BAR, CROSS, DIAMOND, DOT, Line, dot_plot
from st_suite.results import FORMAT, describe_mean

Row = dict[str, Any]

# Key in the results, name, and mark.
SERIES = [
    ("vf_cycles", "ours (modelled)", DOT),
    ("twin_vf_cycles", "hand-written twin (modelled)", DIAMOND),
    ("bound_cycles", "bound", BAR),
    ("published_simt_cycles", "SIMT (published)", CROSS),
]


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
    lines = [Line(row["name"], [row[key] for key, *_ in SERIES], _ratio(row)) for row in rows]
    title = "Vector-function cycles, fewer is better. None is measured on a device."
    return dot_plot(lines, [(name, mark) for _, name, mark in SERIES], "ours / twin", title)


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
