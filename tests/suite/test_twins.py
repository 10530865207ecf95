"""The hand-written twins, as published and like for like."""

import numpy as np
import pytest

from st_suite import published, twin
from st_suite.registry import all_cases
from tilelang_pto import sim

CASES = all_cases()
# Cases that differ only in the kernel's style share a twin and its inputs.
TWINNED = [case for case in CASES.values() if case.twin is not None and not case.name.endswith("_fragments")]


def test_every_st_kernel_has_a_twin_and_a_published_run():
    kernels = {case.kernel for case in CASES.values() if case.group == "st"}
    twinned = [case for case in TWINNED if case.group != "product"]
    assert len(twinned) >= 30
    assert {case.kernel for case in twinned} == kernels
    assert {CASES[run.case].kernel for run in published.TWIN_RUNS} == kernels


@pytest.mark.parametrize("case", TWINNED, ids=lambda case: case.name)
def test_like_for_like_matches_the_golden_with_no_hazard(case):
    text, func = twin.source(case.kernel, case.twin), case.simt()
    # A weak twin makes some 40,000 calls a run, so it gets the two sets that differ most.
    for sample in case.samples()[: 2 if case.kernel in ("sv5", "sv6", "sv7", "sv8") else None]:
        outputs = sample.blank_outputs()
        twin.run_text(case, text, twin.named_arguments(func, (*sample.inputs, *outputs)))
        assert case.mismatch(sample, outputs) == ""


@pytest.mark.parametrize("run", published.TWIN_RUNS, ids=lambda run: run.name)
def test_as_published_has_the_published_counts_and_faults(run):
    report = run.run()
    assert bool(report.hazards) == run.lacks_barriers
    if run.op_counts:
        vector_calls = {op for op in report.op_counts if op.startswith("v") or op in ("create_mask", "mem_bar")}
        assert {op: report.op_counts[op] for op in vector_calls - {"vecscope"}} == run.op_counts


def published_run(name):
    return next(run for run in published.TWIN_RUNS if run.name == name)


def test_a_missing_barrier_stops_a_checked_run():
    run = published_run("cf2_remat")
    with pytest.raises(sim.HazardError, match="VST_VLD"):
        twin.run_text(CASES[run.case], run.source(), run.arguments())


def test_the_published_sp2_reads_outside_ub_for_a_dropped_pick():
    run = published_run("sp2_sf0_w0_keep_acc")
    arguments = run.arguments()
    arguments["Pos"][0, 0] = -1
    with pytest.raises(sim.SimError, match="vgather"):
        twin.run_text(CASES[run.case], run.source(), arguments, hazards="list")


def test_a_published_group_twin_fills_a_vector_with_each_result():
    run = published_run("sv7_g128_reload")
    arguments = run.arguments()
    twin.run_text(CASES[run.case], run.source(), arguments)
    (expected,) = CASES[run.case].samples()[0].expected
    np.testing.assert_allclose(arguments["Y"], expected[..., None].repeat(64, axis=-1), rtol=1e-6)


def test_an_unknown_setting_is_refused():
    with pytest.raises(ValueError, match="no setting named COLOUR"):
        twin.source("sv1", {"COLOUR": 1})
