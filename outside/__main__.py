"""Downloads the outside suites, runs them on the virtual NPU, and prints how far they get.

The exit status is 1 if a case fails that outside/failures.json does not list, or passes although it is listed.
"""

from __future__ import annotations

import argparse
import os
import sys

from outside import table
from outside.runs import CUBE, RUNS, SMALL, VECTOR


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m outside", description=__doc__)
    parser.add_argument("runs", nargs="*", metavar="RUN", help=f"{', '.join(RUNS)}; by default all but the last")
    parser.add_argument("--quick", action="store_true", help="only the slice that CI runs")
    parser.add_argument("--resume", action="store_true", help="keep the results that an earlier run has recorded")
    parser.add_argument("-j", "--jobs", type=int, default=os.cpu_count(), help="default: one a core")
    args = parser.parse_args()
    if unknown := set(args.runs) - set(RUNS):
        parser.error(f"there is no run {', '.join(sorted(unknown))}; choose from {', '.join(RUNS)}")
    runs = [RUNS[name] for name in args.runs] or [SMALL, VECTOR, CUBE]
    if args.quick and not all(run.quick for run in runs):
        parser.error("the whole suite has no quick slice")
    results = {run: run.execute(quick=args.quick, resume=args.resume, jobs=args.jobs) for run in runs}
    rows = [table.cases(run, records) for run, records in results.items()]
    if SMALL in results and not args.quick:
        rows += [table.kernel_files(results[SMALL]), table.swiglu_backward(results[SMALL])]
    if not (args.quick or args.runs):
        rows.append(table.divergence())
    print("\nSimulated; nothing ran on a device. Times are processor time.\n")
    print(*(f"{title:<72} {figure}" for title, figure in rows), sep="\n")
    surprises = [line for run, records in results.items() for line in run.surprises(records)]
    print("", *surprises, sep="\n")
    return int(bool(surprises))


if __name__ == "__main__":
    sys.exit(main())
