"""The core's mechanisms, one at a time, on programs of physical instructions."""

import pytest

from tilelang_pto.sim.timing import case_cycles, core
from tilelang_pto.sim.timing.cases import case_stream


def op(name, dst="", src="", dtype="f32", **more):
    return {"op": name, "dtype": dtype, "dst": dst.split(), "src": src.split(), **more}


def load(register):
    return op("vlds", register)


def store(register):
    return op("vsts", "", register)


def cycles(*program):
    return case_cycles({"program": list(program)})


def per_trip(*body, before=()):
    """Cycles that each further trip of a long loop adds."""
    short, long = (cycles(*before, {"loop": trips, "body": list(body)}) for trips in (200, 400))
    return (long - short) / 200


def starts(*program):
    return [event.start for event in core.run_stream(case_stream(program), timeline=True).timeline]


def test_the_published_worked_example():
    program = load("v0"), load("v1"), op("vadd", "v0", "v0 v1"), store("v0")
    assert starts(*program) == [21, 21, 27, 32]
    assert cycles(*program) == 53


def test_only_the_program_of_a_case_is_read():
    program = [load("v0"), store("v0")]
    assert case_cycles({"id": "add_no_loop", "cycles": 1, "program": program}) == cycles(*program)


@pytest.mark.parametrize(
    "name, dtype, distance",
    [("vadd", "f32", 3), ("vmul", "f32", 4), ("vmax", "f32", 2), ("vexp", "f32", 13), ("vexp", "f16", 18)]
    + [("vcadd", "f32", 19), ("vcadd", "s32", 13), ("vcmax", "f32", 13), ("vsel", "f32", 2)],
)
def test_a_chain_runs_at_the_forwarding_distance(name, dtype, distance):
    assert per_trip(op(name, "v0", "v0", dtype)) == distance


@pytest.mark.parametrize(
    "body, expected",
    [
        ([op("vadd", "v1", "v0")] * 4, 2),
        ([op("vexp", "v1", "v0")] * 4, 8),
        ([op("vdup", "v1", "v0")] * 2, 2 * 11 / 7),  # unit 0 alone, which holds seven in flight
        ([op("vcvt", "v1", "v0", to="s32")] * 4, 4),
        ([op("vcvt", "v1", "v0", to="f16")] * 4, 2),
        ([load("v1")] * 4, 2),
        ([store("v0")] * 4, 4),
        ([load("v1"), load("v2"), load("v3"), store("v0")], 2),
        ([op("vldsx2", "v1 v2")] * 2, 2),
        ([op("vgather2", "v1", "v0"), op("vscatter", "", "v0")], 8),
        ([op("vadd", "v1", "v0")], 1),  # one trip a cycle at most
    ],
)
def test_independent_work_runs_at_the_rate_of_its_unit(body, expected):
    assert per_trip(*body, before=[load("v0")]) == pytest.approx(expected, abs=0.05)


def test_renaming_overlaps_trips_that_reuse_a_register():
    assert per_trip(load("v0"), op("vmuls", "v0", "v0"), op("vadds", "v0", "v0"), store("v0")) < 1.5


def test_the_window_limits_the_overlap_of_long_chains():
    chain = [load("v0"), *[op("vadds", "v0", "v0")] * 200, store("v0")]
    assert 3 * (200 - core.WAIT_QUEUE - 10) < per_trip(*chain) < 3 * (200 - core.WAIT_QUEUE + 10)


def test_two_results_do_not_leave_a_unit_in_one_cycle():
    first, second = starts(op("vcmax", "v1"), op("vcgadd", "v2", dtype="f32"), op("vcgmax", "v3", dtype="f16"))[::2]
    assert second == first + 4  # it could start at 2, but the first two complete 16 and 17 cycles on


@pytest.mark.parametrize("kind, period", [("VST_VLD", 11), ("VLD_VST", 21)])
def test_barriers_run_one_at_a_time(kind, period):
    assert per_trip({"barrier": kind}) == period


def test_a_barrier_holds_only_the_accesses_that_it_names():
    program = load("v0"), store("v0"), {"barrier": "VST_VLD"}, load("v1"), op("vadds", "v2", "v0"), store("v2")
    _, stored, _, reloaded, added, stored_again = starts(*program)
    assert reloaded > stored + 9
    assert added < stored_again < reloaded


def test_long_straight_code_waits_for_its_instructions():
    body = [op("vadd", "v1", "v0"), op("vmax", "v2", "v0"), load("v3"), store("v0")]
    assert cycles(*body * 200) > 1.5 * cycles({"loop": 200, "body": body})


def test_the_causes_add_up_and_name_the_limit():
    for body, cause in [
        ([op("vexp", "v1", "v0")], core.COMPUTE),
        ([store("v0")] * 2, core.PORTS),
        ([op("vexp", "v0", "v0")], core.LATENCY),
        ([store("v0"), {"barrier": "VST_VLD"}, load("v0")], core.BARRIERS),
    ]:
        result = core.run_stream(case_stream([{"loop": 100, "body": body}]))
        assert sum(result.causes.values()) == result.cycles
        assert min(result.causes.values()) >= 0
        assert max(result.causes, key=result.causes.get) == cause


def test_an_unknown_instruction_is_refused():
    with pytest.raises(ValueError, match="no physical instruction 'vfoo'"):
        cycles(op("vfoo", "v0"))


def test_a_program_with_too_many_registers_is_refused():
    with pytest.raises(ValueError, match="more registers"):
        cycles(*(load(f"v{number}") for number in range(70)))
