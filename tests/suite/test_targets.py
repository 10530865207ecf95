"""The modelled cycles that the compiler must reach."""

import os
from statistics import geometric_mean

from st_suite.jobs import run_all
from st_suite.published import WEAK_TWINS
from st_suite.registry import all_cases
from st_suite.results import geometric_means
from st_suite.run import Plan

TWINNED = {name: case for name, case in all_cases().items() if case.twin is not None and not case.not_simd}
# RMSNorm's timed input is one token for each core.
CEILINGS = {
    "sv5_ub_stream": 1200,
    "sv6_reload": 1200,
    "sv7_g64_reload": 1200,
    "sv7_g128_reload": 1200,
    "sv8_live": 2000,
    "sv3_m32_keep": 1100,
    "sv3_m32_split": 1100,
    "sp1_keep_pos": 974,
    "sp1_remat_pos": 974,
    "sp2_sf0_w0_keep_acc": 538,
    "sp2_sf1_w1_keep_acc": 734,
    "sp5_sideband": 299,
    "sp5_interleave": 326,
    "rmsnorm_d4096_f32_streaming": 350,
    "rmsnorm_d4096_f32_fragments": 350,
}
MEASURED = [case for name, case in all_cases().items() if name in TWINNED or name in CEILINGS]


def test_the_targets():
    """One test, so that the cases are compiled once however the tests are spread over processes."""
    results = {batch[0].name: batch[0] for batch in run_all(MEASURED, Plan(), jobs=os.cpu_count(), timeout=600)}
    missed = [f"{result.name}: {result.error}" for result in results.values() if not result.passed]
    for name, result in results.items():
        if not result.passed:
            continue
        ours = result.vf_cycles
        if name in TWINNED and ours > 1.10 * result.twin_vf_cycles:
            missed.append(f"{name}: {ours} cycles is over 1.10 times the twin's {result.twin_vf_cycles}")
        if name in CEILINGS and ours > CEILINGS[name]:
            missed.append(f"{name}: {ours} cycles is over {CEILINGS[name]}")
        if min(ours, result.twin_vf_cycles or ours) < result.bound_cycles:
            missed.append(f"{name}: the bound of {result.bound_cycles} is beaten, so it or the model is wrong")
    assert not missed, "\n".join(missed)
    with_weak_twins, _ = geometric_means(list(results.values()))
    assert with_weak_twins["cases"] >= 30
    assert with_weak_twins["ratio"] <= 0.5
    fair = [result for result in results.values() if result.published_twin_cycles and result.kernel not in WEAK_TWINS]
    assert geometric_mean(result.slow_gather_cycles / result.published_twin_cycles for result in fair) <= 0.75
