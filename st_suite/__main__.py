"""`python -m st_suite`: compile the cases, run them in the simulator and compare them with their goldens and twins."""

from __future__ import annotations

import argparse
import fnmatch
import logging
import os
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tqdm import tqdm

from st_suite import baseline, diff, results
from st_suite.case import Case
from st_suite.jobs import run_all
from st_suite.registry import all_cases
from st_suite.run import MODES, OUTPUTS, Plan

LANES = (64, 128, 256)


def _lanes(text: str) -> tuple[int, ...]:
    words = list(map(str, LANES)) if text == "all" else text.split(",")
    if not set(words) <= set(map(str, LANES)):
        raise argparse.ArgumentTypeError(f"{text!r} is not 64, 128, 256, a list of them with commas, or all")
    return tuple(sorted(set(map(int, words))))


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m st_suite", description=__doc__.partition(": ")[2])
    add = parser.add_argument
    add("filters", nargs="*", metavar="FILTER", help="a kernel (sv5), group (st, extra, product), case or glob")
    add("--list", action="store_true", help="print the names of the chosen cases and stop")
    add("--lanes", type=_lanes, default=(64,), help="64 (default), 128, 256, a list such as 64,256, or all")
    add("--mode", choices=MODES, default="simd", help="the frame: T.SimdVF (default), T.SimtVF, or T.SimtVF vectorized")
    add("--output", choices=OUTPUTS, default="ptodsl", help="the code to simulate: VMI (default), or that of AscendC")
    add("-j", "--jobs", type=_positive, default=os.cpu_count() or 1, help="cases at a time (default: one a core)")
    add("--timeout", type=_positive, default=600, metavar="SECONDS", help="the limit for one case (default: 600)")
    add("--json", type=Path, metavar="FILE", help="write the results as JSON")
    add("--junit", type=Path, metavar="FILE", help="write the results as JUnit XML")
    add("--baseline", type=Path, metavar="FILE", help="fail if a case takes more cycles than FILE records")
    add("--write-baseline", type=Path, metavar="FILE", help="record the cycles of the passing cases in FILE")
    add("--emit", type=Path, metavar="FOLDER", help="write each case's code, and its twin's, into FOLDER")
    add("--artifacts", type=Path, metavar="FOLDER", help="keep a failure's files here (default: a temporary folder)")
    add("--diff", metavar="CASE", help="compare one case's code and cycles with its twin's, and stop")
    return parser


def select(filters: Sequence[str]) -> list[Case]:
    """The cases that any filter names. A filter that names none is a mistake, not an empty run."""
    cases = all_cases().values()
    chosen: set[str] = set()
    for pattern in filters:
        names = {c.name for c in cases if fnmatch.filter((c.name, c.kernel, c.group), pattern.lower())}
        if not names:
            raise ValueError(f"no case matches {pattern!r}; --list shows them all")
        chosen |= names
    return [case for case in cases if case.name in chosen or not filters]


def _twinned_case(name: str) -> Case:
    twinned = [case for case in select([name]) if case.twin is not None and not case.not_simd]
    if len(twinned) != 1:
        choices = ", ".join(case.name for case in twinned)
        raise ValueError(f"--diff takes one case; choose from {choices}" if twinned else f"{name} has no twin")
    return twinned[0]


def _prepare_outputs(args: argparse.Namespace) -> None:
    """Make the folders first, so that a bad path does not cost a whole run."""
    files = [path for path in (args.json, args.junit, args.write_baseline) if path]
    for folder in filter(None, [args.emit, args.artifacts, *(path.parent for path in files)]):
        folder.mkdir(parents=True, exist_ok=True)
    for path in files:
        if path.is_dir():
            raise ValueError(f"{path} is a folder")


def _run(cases: list[Case], plan: Plan, args: argparse.Namespace) -> list[results.Result]:
    done: dict[str, list[results.Result]] = {}
    tqdm.monitor_interval = 0  # No thread may run while we fork.
    # A log that is not a terminal gets a line of progress now and then.
    with tqdm(
        total=len(cases), unit="case", leave=False, miniters=1, mininterval=0.1 if sys.stderr.isatty() else 20
    ) as progress:
        for batch in run_all(cases, plan, args.jobs, args.timeout):
            done[batch[0].name] = batch
            progress.set_postfix(failed=sum(not r.passed for rs in done.values() for r in rs), refresh=False)
            progress.update()
    return [result for case in cases for result in done[case.name]]


def main(argv: Sequence[str] | None = None) -> int:
    """The exit status is 0 when all is well, 1 for a failure or a regression, and 2 for a bad command."""
    parser = _parser()
    args = parser.parse_args(argv)
    logging.getLogger("tilelang").setLevel(logging.WARNING)
    try:
        cases = select(args.filters)
        twinned = _twinned_case(args.diff) if args.diff else None
        expected = baseline.read(args.baseline) if args.baseline else None
        recorded = baseline.read(args.write_baseline) if args.write_baseline and args.write_baseline.exists() else {}
        _prepare_outputs(args)
    except (OSError, ValueError) as error:
        parser.exit(2, f"{parser.prog}: error: {error}\n")
    if args.list:
        print("\n".join(case.name for case in cases))
        return 0
    if twinned:
        return diff.show(twinned, args.lanes[0])

    artifacts = args.artifacts or Path(tempfile.mkdtemp(prefix="st_suite-"))
    plan = Plan(args.mode, args.lanes, artifacts, args.emit, args.output)
    skipped = {case.name: reason for case in cases if (reason := plan.skip_reason(case))}
    found = _run([case for case in cases if case.name not in skipped], plan, args)
    if not args.artifacts and not any(artifacts.iterdir()):
        artifacts.rmdir()

    notes = [] if expected is None else [baseline.compare(expected, found), baseline.against_ptodsl(expected, found)]
    for path, render in ((args.json, results.as_json), (args.junit, results.as_junit)):
        if path:
            path.write_text(render(found, skipped), encoding="utf-8")
    if args.write_baseline:
        args.write_baseline.write_text(baseline.updated(recorded, found), encoding="utf-8")
    print(results.table(found, skipped), *filter(None, notes), sep="\n")
    return int(any(result.problem for result in found))


if __name__ == "__main__":
    sys.exit(main())
