"""Whole vector functions, from PTODSL text to cycles."""

import numpy as np
import pytest

from tests.sim.timing.programs import kernel
from tilelang_pto import sim
from tilelang_pto.sim import timing


def run(body, lanes=64, n=64, grid=1):
    args = {"X": np.zeros(65536, np.uint8), "n": n}
    return sim.run_source(kernel(body, lanes), args, grid=grid, timing=True, hazards="list")


def profile(body, **settings):
    return timing.profile(run(body, **settings))


def loop(header, line="st(vadds(ld(f32, i * 64), 1.0, full), f32, full, i * 64)"):
    return f"for i in {header}:\n    {line}"


def test_one_addition_takes_the_published_53_cycles():
    report = run("st(vadd(ld(f32), ld(f32, 64), full), f32, full)", grid=3)
    assert report.vf_cycles == timing.profile(report).cycles == 53
    (launch,) = report.launches[0]
    events = timing.launch_timeline(report.program, launch)
    assert [(event.op, event.start) for event in events if event.track == "port 0"] == [("vlds", 21), ("vsts", 32)]


def test_an_untimed_run_has_no_profile():
    report = sim.run_source(kernel("st(ld(f32), f32)"), {"X": np.zeros(65536, np.uint8), "n": 1})
    with pytest.raises(ValueError, match="timing=True"):
        timing.profile(report)


def test_repeated_dead_and_invariant_work_is_not_run():
    ops = profile("""
        x = ld(f32)
        for i in range(10):
            vexp(ld(f32, i * 64))
            st(vadd(vmul(vsqrt(x), ld(f32, i * 64 + 64)), vsqrt(x)), f32, full, i * 64)
    """).ops
    assert (ops["vexp"], ops["vsqrt"], ops["vlds"], ops["vmul"]) == (0, 1, 11, 10)


def test_loads_are_not_hoisted_and_do_not_merge_across_a_store():
    assert profile(loop("range(10)", "st(vadd(ld(f32), ld(f32)), f32, full, i * 64)")).ops["vlds"] == 10
    assert profile("st(ld(f32), f32)\nst(ld(f32), f32, full, 64)").ops["vlds"] == 2


def test_work_is_not_hoisted_out_of_a_branch():
    body = "x = ld(f32)\n" + loop("range(10)", "if i < 3:\n        st(vexp(x), f32, full, i * 64)")
    assert profile(body).ops["vexp"] == 3


@pytest.mark.parametrize(
    "body, branches",
    [
        (loop("range(64)"), 0),
        (loop("range(n)"), 65),
        (loop("range(1, 65)"), 64),
        (loop("range(0, 128, 2)"), 64),
        (loop("range(64)", "if i < n:\n        st(ld(f32), f32, full, i * 64)"), 128),
        (loop("range(64)", "k = i if i < n else i - n\n    st(ld(f32, k * 64), f32, full, i * 64)"), 0),
        ("i = n\nwhile i > 0:\n    st(ld(f32), f32, full, i * 64)\n    i = i - 1", 65),
    ],
)
def test_only_plain_counted_loops_are_hardware_loops(body, branches):
    result = profile(body)
    assert (result.ops["vsts"], result.ops["branch"]) == (64, branches)
    assert not branches or result.vector_bottleneck == "scalar control"


def test_the_fifth_level_of_a_nest_is_a_software_loop():
    nest = "".join(f"{'    ' * level}for i{level} in range(2):\n" for level in range(5))
    assert profile(nest + "    " * 5 + "st(ld(f32), f32)").ops["branch"] == 2


def test_linear_addresses_are_free_and_others_are_not():
    assert "scalar" not in profile(loop("range(8)", "st(ld(f32, (i * 3 + n) * 64 - 64), f32, full, i * 64)")).ops
    assert profile(loop("range(8)", "st(ld(f32, i % 3 * 64), f32, full, i * 64)")).ops["scalar_multiply"] == 8


def test_arithmetic_on_the_counter_of_an_unrolled_loop_is_free():
    line = "st(ld(f32, i % 3 * tl.if_then_else(i == 7, lambda: pto.const(8), lambda: pto.const(16)) * 8), f32, full)"
    rolled, unrolled = (profile(loop(f"pto.range(0, 8, 1{hint})", line)).ops for hint in ("", ', unroll="enable"'))
    assert rolled["scalar_multiply"] and not any(op.startswith("scalar") for op in unrolled)


def test_a_scalar_load_stalls_dispatch():
    by_scalar = loop("range(32)", "st(brc(pto.load(at(ub, f32), i)), f32, full, i * 64)")
    by_vector = loop("range(32)", "st(brc(ld(f32, i, 1)), f32, full, i * 64)")
    assert profile(by_scalar).vector_bottleneck == "scalar control"
    assert run(by_scalar).vf_cycles > 32 * 20 > 4 * run(by_vector).vf_cycles


def test_a_scalar_load_waits_for_its_barrier():
    body = "st(vexp(ld(f32)), f32)\n{}\nst(brc(pto.load(at(ub, f32), 0)), f32, full, 64)"
    assert run(body.format('mem_bar("VST_LD")')).vf_cycles > run(body.format("")).vf_cycles + 25


def test_unaligned_accesses_take_the_stateful_path():
    ops = profile("st(ld(f32, 1), f32, None, 3)", lanes=128).ops
    assert ops == {"vldas": 1, "vldus": 2, "vstus": 2, "vstas": 1}


def test_barrier_stalls_go_to_the_barrier_s_line():
    report = run(loop("range(20)", 'st(ld(f32), f32, full, i * 64)\n    mem_bar("VST_VLD")'))
    result = timing.profile(report)
    (line,) = result.barrier_stalls
    assert "mem_bar" in report.program.source(line)
    assert result.barriers == {"VST_VLD": 20} and result.vector_bottleneck == "barriers"


def accumulators(count):
    names = [f"a{k}" for k in range(count)]
    lines = [f"{name} = brc(f32(0.0))" for name in names] + ["for i in range(4):"]
    lines += [f"    {name} = vadd({name}, ld(f32, (i * {count} + {k}) * 64))" for k, name in enumerate(names)]
    return "\n".join(lines + [f"st({name}, f32, full, {64 * k})" for k, name in enumerate(names)])


def test_registers_spill_from_the_33rd():
    fits, spills = profile(accumulators(31)), profile(accumulators(34))
    assert (fits.peak_registers, fits.spilled_registers, fits.barriers) == (32, 0, {})
    assert fits.ops["vmov"] == 30  # copies of the one zero, and none in the loop
    assert spills.peak_registers == 35 and spills.spilled_registers == 4  # a reloaded one needs a register too
    assert spills.barriers.total() == spills.spill_accesses >= 3 * 4 * 2
    assert spills.cycles > 2 * fits.cycles


def test_a_wide_value_takes_several_registers():
    assert profile(accumulators(8), lanes=256).spilled_registers > 0


def test_a_value_that_a_loop_does_not_touch_spills_outside_it():
    held = "".join(f"h{k} = vexp(ld(f32, {64 * k}))\n" for k in range(4))
    used = "".join(f"\nst(h{k}, f32, full, {4096 + 64 * k})" for k in range(4))
    result = profile(held + accumulators(30) + used)
    assert (result.spilled_registers, result.spill_accesses) == (3, 6)


def test_predicates_spill_from_the_eighth():
    def compares(count):
        made = "".join(f'p{k} = vcmps(ld(f32, {64 * k}), 0.0, full, "gt")\n' for k in range(count))
        return profile(made + "".join(f"st(ld(f32), f32, p{k}, {64 * k})\n" for k in range(count)))

    assert compares(7).spilled_registers == 0
    assert compares(9).ops["psts"] >= 2


def test_an_accumulator_that_lives_on_is_copied():
    in_place = "a = ld(f32)\n" + loop("range(9)", "a = vmula(a, ld(f32, i * 64), a, full)") + "\nst(a, f32)"
    kept = "a = ld(f32)\n" + loop("range(9)", "st(vmula(a, ld(f32, i * 64), a, full), f32, full, i * 64)")
    assert (profile(in_place).ops["vmov"], profile(kept).ops["vmov"]) == (0, 9)


def test_carried_values_cost_copies_only_when_they_change_places():
    start, end = "a = ld(f32)\nb = ld(f32, 64)\n", "\nst(vsub(a, b), f32)"
    assert profile(start + loop("range(9)", "if i < n:\n        a = vadd(a, b)") + end).ops["vmov"] == 0
    assert profile(start + loop("range(9)", "a, b = b, a") + end).ops["vmov"] == 27


def test_assumed_costs_scale_and_others_do_not():
    unaligned, plain = run(loop("range(64)", "vstore(ld(f32), at(out, f32), i * 65)")), run(loop("range(64)"))
    assert timing.profile(unaligned).assumed_ops == {"vstus": 64, "vstas": 64}
    with timing.assumed_costs(2):
        assert timing.profile(unaligned).cycles == pytest.approx(2 * unaligned.vf_cycles, rel=0.15)
        assert timing.profile(plain).cycles == plain.vf_cycles
    assert timing.profile(unaligned).cycles == unaligned.vf_cycles


def test_gathers_have_two_rates():
    gathers = run(loop("range(64)", "st(vgather(at(ub, f32), ld(ui32, i * 64), full), f32, full, i * 64)"))
    assert timing.profile(gathers).pressure["gather and scatter"] == 256 < gathers.vf_cycles < 640
    with timing.slow_gathers():
        assert timing.profile(gathers).pressure["gather and scatter"] == 640 < timing.profile(gathers).cycles
    assert timing.profile(gathers).cycles == gathers.vf_cycles


def test_copies_that_outlast_the_vector_work_are_the_bottleneck():
    alone, paired = (profile("st(ld(f32), f32)", grid=grid) for grid in (1, 2))
    assert (alone.dma_cycles, paired.dma_cycles) == (30 + 655 + 490, 30 + 1311 + 290)  # The second finds it in L2.
    assert alone.bottleneck == "DMA"


def test_physical_predicates_and_precise_maths():
    ops = profile("""
        on = pto.pset_b16("PAT_ALL")
        for i in range(4):
            x = pto.vlds(at(ub, f16), i * 128)
            on = pto.vcmps(x, 1.0, on, "lt")
            pto.vsts(x, at(out, f16), i * 128, on)
        wide = pto.pset_b32("PAT_ALL")
        pto.vsts(tl.vln_1ulp_ftz_false(pto.vlds(at(ub, f32), 0), wide), at(out, f32), 512, wide)
    """).ops
    assert ops == {"pset": 2, "vlds": 5, "vcmps": 6, "vsts": 5, "vln": 2, "vmuls": 1, "pand": 1, "vadds": 1, "vsel": 1}


def test_physical_calls_cost_what_their_vmi_twins_cost():
    physical = """
        on = pto.pset_b32("PAT_ALL")
        total = pto.vdup(f32(0.0), on)
        for i in range(16):
            total = pto.vadd(total, pto.vexp(pto.vlds(at(ub, f32), i * 64), on), on)
        pto.vsts(total, at(out, f32), 0, on)
    """
    logical = "total = brc(f32(0.0))\n" + loop("range(16)", "total = vadd(total, vexp(ld(f32, i * 64)))")
    ours, theirs = profile(physical), profile(logical + "\nst(total, f32)")
    assert (ours.ops, ours.cycles) == (theirs.ops, theirs.cycles)
