"""Compares a case's compiled code with its twin."""

from __future__ import annotations

import tilelang_pto
from st_suite import twin
from st_suite.case import Case
from st_suite.run import compile_case


def show(case: Case, lanes: int) -> int:
    """Print the diff on the case's first input set, and give the exit status."""
    func, sample = case.simd(lanes), case.samples()[0]
    text, twin_text = compile_case(case, func).get_kernel_source(), twin.source(case.kernel, case.twin or {})
    named = twin.named_arguments(func, (*sample.inputs, *sample.blank_outputs()))
    inputs = {
        name: named[name] for name in tilelang_pto.sim.trace(text).params | tilelang_pto.sim.trace(twin_text).params
    }
    # Each side may err by the tolerance.
    result = tilelang_pto.diff(text, twin_text, inputs, grid=case.cores, rtol=2 * case.rtol, atol=2 * case.atol)
    print(result)
    return 0 if result.ok else 1
