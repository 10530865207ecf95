"""Stored cycle counts. The model is deterministic, so a single cycle more is a regression."""

from __future__ import annotations

import json
import statistics
from collections.abc import Sequence
from pathlib import Path

from st_suite.results import Result

FORMAT = "st-suite-baseline/1"
# Modelled cycles by `Result.label`.
Baseline = dict[str, int]


def read(path: Path) -> Baseline:
    """Raises `ValueError` with one line for a file that is missing, broken or of another version."""
    try:
        stored = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise ValueError(f"cannot read the baseline {path}: {error}") from error
    match stored:
        case {"format": version, "vf_cycles": dict(cycles)} if version == FORMAT:
            if all(isinstance(count, int) for count in cycles.values()):
                return cycles
    raise ValueError(f"{path} is not a baseline of format {FORMAT}; make one with --write-baseline")


def updated(old: Baseline, results: Sequence[Result]) -> str:
    """The text of a baseline with the cycles of `results`. Cases that did not run, or failed, keep their old entry."""
    cycles = old | {result.label: result.vf_cycles for result in results if result.passed and result.vf_cycles}
    return json.dumps({"format": FORMAT, "vf_cycles": cycles}, indent=2, sort_keys=True) + "\n"


def compare(baseline: Baseline, results: Sequence[Result]) -> str:
    """Mark each result that is slower than its entry, and sum up the other differences."""
    faster = new = 0
    for result in results:
        if result.vf_cycles is None:
            continue
        before = baseline.get(result.label)
        if before is None:
            new += 1
        elif result.vf_cycles > before:
            result.regression = f"{result.vf_cycles:,} cycles, up from {before:,} in the baseline"
        elif result.vf_cycles < before:
            faster += 1
    return (
        f"{faster} faster than the baseline and {new} not in it; --write-baseline records them."
        if faster or new
        else ""
    )


def against_ptodsl(expected: Baseline, results: Sequence[Result]) -> str:
    """The cycles of the AscendC output over those that the baseline has for the same cases as PTODSL."""
    ratios = {
        result.ptodsl_label: result.vf_cycles / expected[result.ptodsl_label]
        for result in results
        if result.output == "ascendc" and result.vf_cycles and result.ptodsl_label in expected
    }
    if not ratios:
        return ""
    worst = max(ratios, key=ratios.__getitem__)
    mean = f"{statistics.geometric_mean(ratios.values()):.3f} over {len(ratios)} cases"
    return f"Geometric mean of cycles, AscendC / PTODSL: {mean}; at worst {ratios[worst]:.2f} ({worst})."
