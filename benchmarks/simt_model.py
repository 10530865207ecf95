"""Fits the delays of the SIMT time model to the ST suite's published cycles, and reports its error.

Usage, from the repository's root: python -m benchmarks.simt_model

Each kernel, with all its variants, is predicted from a fit to the other kernels alone.
"""

from __future__ import annotations

import sys
from unittest import mock

import numpy as np

from benchmarks.cycle_model import report
from st_suite import twin
from st_suite.case import Case
from st_suite.published import SIMT_CYCLES
from st_suite.registry import all_cases
from st_suite.run import compile_case
from tilelang_pto.sim.timing import simt

MEAN_LIMIT = 0.35


def counted(case: Case) -> simt.Counts:
    """What the case's one launch runs."""
    func, sample = case.simt(), case.samples()[0]
    text = compile_case(case, func, "simt").get_kernel_source()
    with mock.patch.object(simt, "cycles", wraps=simt.cycles) as priced:
        twin.run_text(case, text, twin.named_arguments(func, (*sample.inputs, *sample.blank_outputs())), timing="only")
    return priced.call_args.args[0]


def fitted(counts: dict[str, simt.Counts]) -> dict[str, float]:
    """The delays with the least sum of relative errors, by reweighted least squares."""
    published, nothing = np.array([SIMT_CYCLES[name] for name in counts]), dict.fromkeys(simt.DELAYS, 0.0)
    table = np.array([[each.longest[kind] for kind in simt.DELAYS] for each in counts.values()]) / published[:, None]
    wanted = 1 - np.array([simt.warp_cycles(each, nothing) for each in counts.values()]) / published
    weights = np.ones(len(table))
    for _ in range(50):
        delays = np.linalg.lstsq(table * weights[:, None], wanted * weights, rcond=None)[0]
        weights = np.maximum(abs(table @ delays - wanted), 0.05) ** -0.5
    return dict(zip(simt.DELAYS, delays.tolist(), strict=True))


def main() -> int:
    cases = {name: all_cases()[name] for name in SIMT_CYCLES}
    counts = {name: counted(case) for name, case in cases.items()}
    print("Fitted to all:", {kind: round(delay, 1) for kind, delay in fitted(counts).items()})
    report("With the delays in use", [(name, SIMT_CYCLES[name], round(simt.cycles(counts[name]))) for name in cases])
    rows = []
    for name, case in cases.items():
        delays = fitted({other: counts[other] for other in cases if cases[other].kernel != case.kernel})
        rows.append((name, SIMT_CYCLES[name], round(simt.cycles(counts[name], delays))))
    return int(report("Each kernel left out of its own fit", rows)[0] > MEAN_LIMIT)


if __name__ == "__main__":
    sys.exit(main())
