"""Rules of the device that the text alone does not show: DMA shapes, flags, the vector stack and reserved UB."""

import numpy as np
import pytest

from tests.sim.kernels import kernel, run
from tilelang_pto import isa, sim

X = np.arange(8192, dtype=np.float32)
RELEASED = sim.Limits().built_with(["--cce-disable-vf-stack-reserved-ubuf", "--cce-disable-asc-reserved-ubuf"])


def launch(body, **settings):
    y = np.zeros_like(X)
    text = kernel(body, 'X: pto.ptr(pto.f32, "gm"), Y: pto.ptr(pto.f32, "gm"), n: pto.si32')
    return y, sim.run_source(text, {"X": X, "Y": y, "n": 3}, **settings)


def round_trip(rows, length, pitch_in, pitch_out):
    return f"""
        pto.mte_gm_ub(X, at(0), 0, {length}, nburst=({rows}, {length}, {pitch_in}))
        flag("MTE2", "MTE3")
        pto.mte_ub_gm(at(0), Y, {length}, nburst=({rows}, {pitch_out}, {length}))
    """


@pytest.mark.parametrize(("rows", "length", "pitch"), [(5, 200, 200), (5, 200, 224), (1, 200, 4), (4095, 4, 4)])
def test_legal_dma_rows(rows, length, pitch):
    count = rows * length // 4
    assert (launch(round_trip(rows, length, pitch, pitch))[0][:count] == X[:count]).all()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (round_trip(5, 200, 400, 416), "mte_gm_ub has rows of 200 bytes that lie 400 bytes apart"),
        (round_trip(5, 200, 416, 400), "mte_ub_gm has rows of 200 bytes that lie 400 bytes apart"),
        (round_trip("n", 32, "n * 12", 32), "lie 36 bytes apart"),
        ("pto.mte_gm_ub(X, at(0), 0, 20, nburst=(2, 20, 24), pad=(0.0, 0, 1))", "padded rows"),
        (round_trip(4096, 4, 4, 4), "4096 rows"),
        ("pto.mte_ub_gm(at(0), Y, 4, nburst=(n * 2000, 4, 4))", "6000 rows"),
    ],
)
def test_illegal_dma_rows(body, message):
    with pytest.raises(sim.SimError, match=message):
        launch(body)


SET, WAIT = (f'pto.{name}_flag("MTE2", "MTE3", event_id=1)' for name in ("set", "wait"))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (f"{SET}\n{SET}\n{WAIT}\n{WAIT}", "set again while line 10"),
        (f"for _ in range(n):\n  {SET}\nfor _ in range(n):\n  {WAIT}", "set again"),
        # The first wait stands behind another, which ends only after the second set.
        (f'pto.wait_flag("V", "MTE3")\n{SET}\n{WAIT}\n{SET}\npto.set_flag("V", "MTE3")\n{WAIT}', "set again"),
        (SET, "MTE2 to MTE3, event 1, is still set at exit"),
        (f"{SET}\nif n < 3:\n  {WAIT}", "still set at exit"),
    ],
)
def test_a_flag_is_one_bit(body, message):
    with pytest.raises(sim.HazardError, match=message):
        launch(body)
    assert [hazard.kind for hazard in launch(body, hazards="list")[1].hazards] == ["flag"]


@pytest.mark.parametrize(
    ("back", "noted"), [("pass", True), ('flag("MTE3", "MTE2")', False), ('pto.pipe_barrier("ALL")', False)]
)
def test_a_set_that_may_overtake_the_last_wait(back, noted):
    body = f"""
        for i in range(n):
            copy_in(X + i * 8, at(0) + i * 8, 32); {SET}
            {WAIT}; copy_out(at(0) + i * 8, Y + i * 8, 32)
            {back}
    """
    y, report = launch(body)
    assert (y[:24] == X[:24]).all()
    assert ["runs ahead" in note for note in report.notes] == [True] * noted


def test_a_flag_may_be_seeded_again_after_its_last_wait():
    assert not launch(f"for i in range(n):\n  {SET}\n  copy_in(X, at(0) + i * 8, 32)\n  {WAIT}")[1].notes


def live(count, lanes=64):
    """Loads `count` registers, and only then stores them."""
    return f"""
        copy_in(X, at(0), {count * 256}); flag("MTE2", "V")
        with pto.vecscope():
            held = [v.vload(at(0), k, size={lanes}) for k in pto.static_range(0, {count * 64}, {lanes})]
            for k in pto.static_range(len(held)):
                v.vstore(held[k], at(32768), k * {lanes})
        flag("V", "MTE3"); copy_out(at(32768), Y, {count * 256})
    """


@pytest.mark.parametrize("lanes", [64, 256])
def test_the_vector_stack_holds_24_registers(lanes):
    assert (launch(live(56, lanes))[0][: 56 * 64] == X[: 56 * 64]).all()
    with pytest.raises(sim.SimError, match="keeps 60 registers live.*6,144 bytes holds 24"):
        launch(live(60, lanes))


def test_compile_flags_trade_the_stack_for_ub():
    top = f'copy_in(X, at({isa.UB_BYTES - 32}), 32)\nflag("MTE2", "MTE3")\ncopy_out(at({isa.UB_BYTES - 32}), Y, 32)'
    assert (launch(top, limits=RELEASED)[0][:8] == X[:8]).all()
    with pytest.raises(sim.SimError, match="out of range"):
        launch(top, limits=sim.Limits().built_with(["--cce-disable-asc-reserved-ubuf"]))
    launch(live(32), limits=RELEASED)
    with pytest.raises(sim.SimError, match="vector stack"):
        launch(live(33), limits=RELEASED)


def physical(expression, x, n, dtype, out_dtype=None):
    body = f"m = pto.pset_b8('PAT_ALL')\na = pto.vlds(x, 0)\npto.vsts({expression}, y, 0, m)"
    return run(body, x, n, dtype=dtype, out_dtype=out_dtype)


@pytest.mark.parametrize(("dtype", "wide", "value"), [("si16", "si32", -30000), ("ui16", "ui32", 60000)])
def test_sums_of_16_bit_integers_are_32_bits_wide(dtype, wide, value):
    assert physical("pto.vcgadd(a, m)", [value] * 128, 9, dtype, wide).tolist() == [16 * value] * 8 + [0]
    assert physical("pto.vcadd(a, m)", [value] * 128, 2, dtype, wide).tolist() == [128 * value, 0]
    assert physical("pto.vcgmax(a, m)", [value] * 128, 9, dtype).tolist() == [value] * 8 + [0]


@pytest.mark.parametrize(("name", "dtype"), [("vcgadd", "si8"), ("vcadd", "ui8"), ("vcmax", "si8"), ("vcpadd", "si32")])
def test_reductions_that_the_core_lacks(name, dtype):
    with pytest.raises(sim.SimError, match=f"{name}: it does not take {dtype}"):
        physical(f"pto.{name}(a, m)", [1] * 256, 8, dtype)


@pytest.mark.parametrize("dtype", ["f32", "f16", "bf16"])
def test_bitwise_calls_take_floats(dtype):
    sign = f"pto.vbr(pto.{dtype}(-0.0))"
    x = [1.5, -2.0] * 64
    assert physical(f"pto.vxor(a, {sign}, m)", x, 2, dtype).tolist() == [-1.5, 2]
    assert physical(f"pto.vor(a, {sign}, m)", x, 2, dtype).tolist() == [-1.5, -2]
    assert physical(f"pto.vand(a, pto.vnot({sign}, m), m)", x, 2, dtype).tolist() == [1.5, 2]


def test_a_vselr_index_wraps_at_the_end_of_the_register():
    wrapped = (np.arange(64) + 60) % 64
    assert (physical("pto.vselr(a, pto.vci(pto.si32(124)))", X[:64], 64, "f32") == wrapped).all()
    assert (run("v.vstore(v.vselr(v.vload(x, 0, size=64), v.vci(pto.i32(-4), size=64)), y, 0)") == wrapped).all()
    with pytest.raises(sim.SimError, match="undefined"):
        run("v.vstore(v.vselr(v.vload(x, 0, size=64), v.vci(pto.i16(1), size=64)), y, 0)", dtype="f16")


@pytest.mark.parametrize(
    ("call", "x", "expected"),
    [
        ("tl.vdiv_precise_f32(a, pto.vbr(pto.f32(16.0)), m)", 2e-38, 0),
        ("tl.vdiv_precise_f32(a, pto.vbr(pto.f32(3.0)), m)", 1, np.float32(1) / np.float32(3)),
        ("tl.vsqrt_0ulp_ftz_false(a, m)", 2.0**-140, 2.0**-70),
        ("tl.vexp_1ulp_ftz_false(a, m)", -100, np.float32(np.exp(-100.0))),
    ],
)
def test_tilelangs_precise_maths_runs_as_it_is_written(call, x, expected):
    assert physical(call, [x] * 64, 1, "f32")[0] == expected


GLOBAL = "pto.set_ctrl(pto.get_ctrl() | 1 << 60)"
TO_BYTES = "v.vcvt(v.vbrc(pto.ui32(300), size=64), pto.ui8, saturate='{}')"
TO_HALF = "pto.vcvt(pto.vbr(pto.f32(1e6)), pto.f16, pto.pset_b32('PAT_ALL'), sat='NOSAT', part='EVEN')"
HALF_SUM = "v.vadd(v.vbrc(pto.f16(6e4), size=64), v.vbrc(pto.f16(6e4), size=64))"


@pytest.mark.parametrize(
    ("mode", "value", "dtype", "expected"),
    [
        ("pto.init_core()", TO_BYTES.format("NOSAT"), "ui8", 44),
        (GLOBAL, TO_BYTES.format("NOSAT"), "ui8", 255),
        (GLOBAL + "; pto.init_core()", TO_BYTES.format("NOSAT"), "ui8", 44),
        ("pto.set_ctrl(3 << 59)", TO_BYTES.format("SAT"), "ui8", 44),
        ("pto.init_core()", TO_HALF, "f16", np.inf),
        (GLOBAL, TO_HALF, "f16", 65504),
        (GLOBAL, HALF_SUM, "f16", 65504),
        ("pto.set_ctrl(1 << 48); pto.init_core(); " + GLOBAL, HALF_SUM, "f16", np.inf),
    ],
)
def test_saturation_is_a_mode_of_the_core(mode, value, dtype, expected):
    store = "pto.vsts({}, {}, 0, pto.pset_b16('PAT_ALL'))" if value == TO_HALF else "v.vstore({}, {}, 0)"
    ub = f"at(0, pto.{dtype})"
    body = f"{mode}\n{store.format(value, ub)}\nflag('V', 'MTE3')\ncopy_out({ub}, Y, 32)"
    y = np.zeros(32, isa.lane_dtype(dtype))
    report = sim.run_source(kernel(body, f'Y: pto.ptr(pto.{dtype}, "gm")'), {"Y": y})
    assert y[0] == expected and not report.notes


def test_modes_that_are_unknown():
    assert "call pto.init_core() first" in launch(TO_BYTES.format("NOSAT"))[1].notes[0]
    with pytest.raises(sim.SimError, match="only bits 48, 59 and 60"):
        launch("pto.set_ctrl(1 << 53)")
