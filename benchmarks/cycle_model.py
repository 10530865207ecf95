"""How close the cycle model comes to the vendor's cycle simulator.

Usage, from the repository's root: python -m benchmarks.cycle_model [TIMING_CASES.json]

It always times the ST suite's twins as they were published. The calibration cases are measurements of the VfSimulator
project, and are not part of this repository; docs/cycle-model.md gives their format.
"""

from __future__ import annotations

import argparse
import json
import statistics
from collections.abc import Sequence
from pathlib import Path

from st_suite.published import TWIN_RUNS
from tilelang_pto.sim import timing

MEAN_LIMIT, WORST_LIMIT = 0.05, 0.15

Row = tuple[str, int, int]


def report(title: str, rows: Sequence[Row]) -> tuple[float, float]:
    """Print rows of (name, measured, modelled), and return the mean and the worst absolute error."""
    print(f"\n{title}\n{'':40}{'measured':>10}{'modelled':>10}{'error':>9}")
    for name, measured, modelled in rows:
        print(f"{name:40}{measured:>10,}{modelled:>10,}{modelled / measured - 1:>+9.1%}")
    errors = [abs(modelled / measured - 1) for _, measured, modelled in rows]
    mean, worst = statistics.mean(errors), max(errors)
    print(f"{len(rows)} programs: mean {mean:.1%}, median {statistics.median(errors):.1%}, worst {worst:.1%}")
    return mean, worst


def twins() -> None:
    plain: list[Row] = []
    probed: list[Row] = []
    slow: list[Row] = []
    for run in TWIN_RUNS:
        if run.cycles is None:
            continue
        result = run.run(timing=True)
        profile = timing.profile(result)
        indexed = "gather and scatter" in profile.pressure
        (probed if indexed else plain).append((run.name, run.cycles, profile.cycles))
        if indexed:
            with timing.slow_gathers():
                slow.append((run.name, run.cycles, timing.profile(result).cycles))
    report("Twins as published that neither gather nor scatter", plain)
    report("Twins as published that gather or scatter", probed)
    report("The same, at the slow rate", slow)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="?", type=Path, help="a JSON file of calibration cases")
    path = parser.parse_args().cases
    try:
        cases = json.loads(path.read_bytes())["cases"] if path else None
    except (OSError, ValueError, KeyError, TypeError) as error:
        parser.error(f"cannot read the cases in {path}: {error}")
    twins()
    if cases is None:
        return 0
    mean, worst = report("Calibration cases", [(c["id"], c["cycles"], timing.case_cycles(c)) for c in cases])
    return int(mean > MEAN_LIMIT or worst > WORST_LIMIT)


if __name__ == "__main__":
    raise SystemExit(main())
