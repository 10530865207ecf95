"""Runs the library's operators beside the experts' kernels, checks both against torch, and prints their cycles.

A run of all rows also rewrites docs/operators.svg and the tables in README.md and docs/operators.md.
"""

from __future__ import annotations

import argparse
import multiprocessing
import sys
from pathlib import Path

import torch

from benchmarks.operators import experts, measure, report
from benchmarks.operators.rows import ROWS

ROOT = Path(__file__).resolve().parents[2]


def compare(name: str) -> report.Result:
    row = ROWS[name]
    try:
        ours = [measure.ours(row, output) for output in report.OUTPUTS]
        result = report.Result(name, row.simt, ours, measure.expert(row))
    except Exception as error:
        raise RuntimeError(f"{name} failed: {error}") from error
    print(name, *(f"{ratio:.2f}" for ratio in result.ratios()), file=sys.stderr, flush=True)
    return result


def publish(results: list[report.Result]) -> None:
    (ROOT / "docs" / "operators.svg").write_text(report.chart(results), "utf-8")
    report.replace_section(ROOT / "README.md", "operators", report.headline(results))
    report.replace_section(ROOT / "docs" / "operators.md", "cycles", report.table(results))
    report.replace_section(ROOT / "docs" / "operators.md", "others", report.other_measures(results))


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.operators", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=ROWS, metavar="ROW", help="run these rows, and write no file")
    parser.add_argument("--jobs", type=int, default=1, help="rows to run at a time")
    args = parser.parse_args()
    if args.jobs < 1:
        parser.error("--jobs must be at least 1")
    experts.load()
    torch.set_num_threads(1)
    measure.ours(ROWS["rescale"], "ptodsl")  # So that no row's compile time includes imports.
    # A process for each row, since TileLang traces a kernel only once, and its lines are counted while it does.
    with multiprocessing.get_context("fork").Pool(args.jobs, maxtasksperchild=1) as pool:
        results = list(pool.imap(compare, args.only or ROWS))
    print(report.table(results), report.headline(results), report.other_measures(results), sep="\n\n")
    if not args.only:
        publish(results)


if __name__ == "__main__":
    main()
