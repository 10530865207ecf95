"""The shared cases as vector code at every lane count, and what happens to those that need a barrier without one."""

import pytest

import tilelang_pto
from tests.cases import CASES, LANES, check_case, with_lanes
from tests.language.harness import as_vmi_counts
from tilelang_pto.sim import HazardError


@pytest.mark.parametrize("name", CASES)
def test_case(name):
    built = CASES[name]()
    for lanes in LANES:
        counts = check_case({**built, "func": with_lanes(built["func"], lanes)}, tilelang_pto.simulate).op_counts
        assert as_vmi_counts(counts)["vstore"] + counts["vscatter"] > 0 and counts["store"] == 0


@pytest.mark.parametrize("name", [name for name in CASES if name.startswith("in_place_then_")])
def test_without_barriers_there_is_a_hazard_or_no_trip_through_ub(name):
    built = CASES[name]()
    needs_barrier = check_case(built, tilelang_pto.simulate).op_counts["mem_bar"] > 0
    with tilelang_pto.options(barriers=False):
        if needs_barrier:
            with pytest.raises(HazardError):
                check_case(built, tilelang_pto.simulate)
        else:
            read = check_case(built, tilelang_pto.simulate).ub_bytes_read
            assert read < built["inputs"][0].nbytes + 256, "each element is loaded once"
