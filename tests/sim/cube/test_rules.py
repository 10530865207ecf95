"""Hand-written PTODSL for the cube: what the device forbids, and the order that it needs."""

import textwrap

import numpy as np
import pytest

from tilelang_pto import sim

STEPS = {
    "load": "pto.mte_gm_l1_frac(A, at(0, 'mat'), 'nd2nz', shape=(32, 32), src_layout=(64,), dst_group=(1, 1, 32, 0), "
    "ctrl=(0, False))",
    "loaded": "flag('MTE2', 'MTE1')",
    "left": "pto.mte_l1_l0a(at(0, 'mat'), at(0, 'left'), 32, 32)",
    "right": "pto.mte_l1_l0b(at(0, 'mat'), at(0, 'right'), 32, 32)",
    "staged": "flag('MTE1', 'M')",
    "mad": "pto.mad(at(0, 'left'), at(0, 'right'), sums, 32, 32, 32)",
    "summed": "flag('M', 'FIX')",
    "store": "pto.mte_l0c_gm(sums, C, 32, 32, 32, 32, 0, 0, layout='nz2nd')",
}
A = np.random.default_rng(0).integers(-4, 5, (32, 32)).astype(np.float16)
SQUARE = A.astype(float) @ A.astype(float).T


def edited(step, old, new):
    assert old in STEPS[step]
    return {step: STEPS[step].replace(old, new)}


def flagged(step, mode):
    return STEPS[step][:-1] + (f", unit_flag='{mode}')" if mode else ")")


def run(a=A, grid=1, **changes):
    text = f"""\
from ptodsl import pto
def at(address, space, dtype=pto.f16): return pto.castptr(pto.const(address, dtype=pto.i64), pto.ptr(dtype, space))
def flag(a, b): pto.set_flag(a, b, event_id=0); pto.wait_flag(a, b, event_id=0)
@pto.jit(name="k", kernel_kind="cube", mode="explicit")
def k(A: pto.ptr(pto.f16, "gm"), C: pto.ptr(pto.f32, "gm")):
    sums = at(0, "acc", pto.f32)
{textwrap.indent(chr(10).join((STEPS | changes).values()), "    ")}
"""
    c = np.zeros((32, 32), np.float32)
    sim.run_source(text, {"A": a, "C": c}, grid)
    return c


def test_a_product():
    np.testing.assert_array_equal(run(), SQUARE)


@pytest.mark.parametrize(("step", "memory"), [("loaded", "L1"), ("staged", "L0A"), ("summed", "L0C")])
def test_each_flag_is_needed(step, memory):
    with pytest.raises(sim.HazardError, match=f"RAW hazard on {memory} bytes 0 to"):
        run(**{step: ""})


@pytest.mark.parametrize(
    ("step", "pipe", "memory"), [("load", "MTE2", "L1"), ("right", "MTE1", "L0B"), ("mad", "M", "L0C")]
)
def test_a_tile_is_not_replaced_while_it_is_read(step, pipe, memory):
    with pytest.raises(sim.HazardError, match=f"WAR hazard on {memory}"):
        run(drain=f"pto.pipe_barrier({pipe!r})", again=STEPS[step])


def twice(mad="check_and_set", store="check_and_clear", second_mad="check_and_set", second_store="check_and_clear"):
    """Two rounds through one tile of L0C, with only unit flags between the products and the stores."""
    return {
        "mad": flagged("mad", mad),
        "summed": "",
        "store": flagged("store", store),
        "mad_again": flagged("mad", second_mad).replace("mad(", "mad_acc("),
        "store_again": flagged("store", second_store),
    }


def test_unit_flags_stand_in_for_flags():
    np.testing.assert_array_equal(run(**twice()), 2 * SQUARE)


def test_a_store_waits_for_the_unit_flags_of_a_later_product():
    result = run(mad=flagged("store", "check_and_clear"), summed="", store=flagged("mad", "check_and_set"))
    np.testing.assert_array_equal(result, SQUARE)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"store": None}, "RAW hazard on L0C"),
        ({"second_mad": None}, "WAR hazard on L0C"),
        ({"mad": "check_only", "second_mad": "check_only"}, "mte_l0c_gm"),
        ({"store": "check_only", "second_store": "check_only"}, "mad_acc"),
    ],
)
def test_each_unit_flag_is_needed(change, message):
    with pytest.raises(sim.HazardError, match=message):
        run(**twice(**change))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (edited("left", "at(0, 'left')", "at(32, 'left')"), "L0A address 32 is misaligned: it must be 512-byte"),
        (edited("mad", "sums", "at(512, 'acc', pto.f32)"), "L0C address 512 is misaligned: it must be 1024-byte"),
        (
            edited("right", "at(0, 'right')", "at(65024, 'right')"),
            "writes bytes 65024 to 67071 of L0B, which has 65536",
        ),
        (edited("load", "at(0, 'mat')", "at(523264, 'mat')"), "of L1, which has 524288"),
        (edited("load", "(1, 1, 32, 0)", "(1, 1, 16, 0)"), "writes some bytes twice"),
        (edited("load", "shape=(32, 32)", "shape=(33, 16)"), "reads bytes 2048 to 2079 of A"),
        (edited("mad", "32, 32, 32", "4096, 32, 32"), "m is 0 to 4095, not 4096"),
        (edited("mad", "at(0, 'right')", "at(0, 'right', pto.bf16)"), "cannot multiply f16 by bf16"),
        (edited("mad", "at(0, 'right')", "at(0, 'left')"), "expected a pointer into right"),
        (edited("mad", "32)", "32, tf32_mode='round_even')"), "tf32_mode is for f32"),
        (edited("mad", "mad(", "mad_acc("), "reads L0C byte 0, which nothing has written"),
        (edited("mad", "32, 32, 32", "32, 20, 32"), "leaves filler in the rest of the fractals"),
        (edited("load", "shape=(32, 32)", "shape=(30, 32)"), "reads L1 byte 960, which nothing has written"),
        (edited("store", "layout", "pre_relu=('normal_relu',), layout"), "pre_relu and loop3 are not simulated"),
        ({"left": "pto.load(at(0, 'mat'), 0)"}, "cannot reach L1"),
        ({"loaded": "flag('MTE2', 'V')"}, "on a cube core the pipe is one of S, MTE2, M, MTE1, FIX"),
        ({"store": "pto.mte_l0c_ub(sums, at(0, 'ub', pto.f32), 32, 32, 32, 32, layout='nz2nd')"}, "no vector"),
        (
            {"store": "pto.mte_l0c_ub(sums, at(0, 'ub', pto.f32), 31, 32, 32, 32, split='M', layout='nz2nd')"},
            "a split by rows needs an even number",
        ),
        (
            {"store": "pto.mte_l0c_ub(sums, at(0, 'ub', pto.f32), 32, 20, 32, 20, layout='nz2nd')"},
            "multiples of 32 bytes, and one is 80",
        ),
        (
            {
                "left": "pto.mte_l1_l0a(at(0, 'mat', pto.si8), at(0, 'left', pto.si8), m_start=0, k_start=0, m_step=1, "
                "k_step=1, src_stride=1, dst_stride=1, transpose=True)"
            },
            "a transposing load of si8 moves squares of 32",
        ),
    ],
)
def test_what_the_device_forbids(changes, message):
    with pytest.raises(sim.SimError, match=message):
        run(**changes)


def test_rows_that_nothing_loaded_may_go_unused():
    changes = edited("load", "shape=(32, 32)", "shape=(30, 32)") | edited("store", "C, 32, 32", "C, 30, 30")
    np.testing.assert_array_equal(run(**changes)[:30, :30], SQUARE[:30, :30])


@pytest.mark.parametrize("value", [0, 1])
def test_fills_may_overlap_only_with_one_value(value):
    fill = "pto.raw_fill_l1(at(4096, 'mat'), 0, {}, repeat_times=1, block_num_32b=2, dst_gap_32b=0, fill_word_bits=16)"
    fills = {"first": fill.format(0), "second": fill.format(value)}
    if value:
        with pytest.raises(sim.HazardError, match="WAW hazard on L1 bytes 4096 to 4159"):
            run(**fills)
    else:
        np.testing.assert_array_equal(run(**fills), SQUARE)


def test_a_result_goes_back_to_l1_as_the_next_operand():
    result = run(
        store="pto.mte_l0c_l1(sums, at(4096, 'mat'), 32, 32, 32, 512, pre_quant=(1.0, 'f32_f16')); flag('FIX', 'MTE1')",
        left_again=STEPS["left"].replace("at(0, 'mat')", "at(4096, 'mat')"),
        **{f"{step}_again": STEPS[step] for step in ("staged", "mad", "summed", "store")},
    )
    np.testing.assert_array_equal(result, SQUARE @ A.astype(float).T)


def test_a_single_row_lies_flat_in_l0a():
    result = run(**edited("mad", "32, 32, 32", "1, 32, 32"), **edited("store", "32, 32, 32, 32", "1, 32, 16, 32"))
    np.testing.assert_array_equal(result[0], A[:2, :16].astype(float).ravel() @ A.astype(float).T)


@pytest.mark.parametrize(("mode", "expected"), [("nosat", [np.inf, np.nan]), ("sat", [65504, 0])])
def test_saturation(mode, expected):
    a = np.zeros((32, 32), np.float16)
    a[:3, 0] = 1, np.inf, np.nan
    np.testing.assert_array_equal(run(a, **edited("mad", "32)", f"32, sat='{mode}')"))[0, 1:3], expected)


def test_blocks_share_a_tile_only_by_atomic_stores():
    np.testing.assert_array_equal(run(grid=3, **edited("store", "layout", "atomic=('f32', 'add'), layout")), 3 * SQUARE)
    with pytest.raises(sim.HazardError, match="cores 0 and 1 race"):
        run(grid=2)
