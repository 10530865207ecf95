"""VMI in whole kernels: memory forms, masks, and undefined data."""

import numpy as np
import pytest

from tests.sim.kernels import run, simulate
from tilelang_pto import sim

X = np.arange(512, dtype=np.float32)
LANE = np.arange(64)


@pytest.mark.parametrize(
    "load, expected",
    [
        ("v.vload(x, 3, size=64)", LANE + 3),
        ("v.vload(x, 3, size=64, dist_mode='brc')", LANE * 0 + 3),
        ("v.vload(x, 8, size=64, dist_mode='dintlv')[1]", 2 * LANE + 9),
        ("v.vload(x, 0, size=64, group=8, stride=16)", LANE // 8 * 16 + LANE % 8),
        ("v.vload(x, 0, size=64, block_stride=2)", LANE // 8 * 16 + LANE % 8),
        ("v.channel_split(v.vload(x, 0, size=128, block_stride=2), 2)[0]", LANE // 4 * 16 + LANE % 4 * 2),
        ("v.vload(x, 1, size=64, group=4, stride=1, dist_mode='brc')", LANE // 16 + 1),
        ("v.vbrc(v.vload(x, 0, size=8, group=8, stride=8), size=64, group=8)", LANE // 8 * 8),
        ("v.vgather(x, v.vmul(v.vci(pto.i32(0), size=64), 3, full), v.create_mask(9, size=64))", LANE * 3 * (LANE < 9)),
        ("v.vadd(v.vload(x, 0, size=64), 1.0, v.create_mask(3, size=64, group=8))", (LANE + 1) * (LANE % 8 < 3)),
        ("v.vintlv(v.vload(x, 0, size=64), v.vload(x, 64, size=64), full)[1]", 32 + LANE // 2 + LANE % 2 * 64),
        ("v.vselr(v.vload(x, 0, size=64), v.vci(pto.i32(63), size=64, order='DESC'))", 63 - LANE),
    ],
)
def test_loads_and_lanes(load, expected):
    assert (run(f"v.vstore({load}, y, 0)") == expected).all()


@pytest.mark.parametrize(
    "store, places, values",
    [
        ("v.vstore(a, y, 3)", LANE + 3, LANE),
        ("v.vstore(a, y, 8, v.create_mask(5, size=64))", LANE[:5] + 8, LANE[:5]),
        ("v.vstore(a, y, 0, group=8, stride=16)", LANE // 8 * 16 + LANE % 8, LANE),
        ("v.vstore(a, y, 0, full, block_stride=2)", LANE // 8 * 16 + LANE % 8, LANE),
        ("v.vstore(v.vcmax(a, full, group=4), y, 1, group=4, stride=3)", [1, 4, 7, 10], [15, 31, 47, 63]),
        ("v.vstore((a, a), y, 0, dist_mode='intlv')", np.arange(128), np.arange(128) // 2),
        ("v.vscatter(a, y, v.vshl(v.vci(pto.i32(0), size=64), 1, full), full)", 2 * LANE, LANE),
    ],
)
def test_stores(store, places, values):
    body = f"v.vstore(v.vbrc(pto.f32(-1), size=128), y, 0)\npto.mem_bar('VST_VST')\na = v.vload(x, 0, size=64)\n{store}"
    expected = np.full(128, -1.0)
    expected[places] = values
    assert (run(body, n=128) == expected).all()


def test_cores_with_their_own_addresses_masks_and_trip_counts():
    body = """
        acc = v.vbrc(pto.f32(0), size=64)
        for i in range(core % 3):
            acc = v.vadd(acc, v.vload(x, core + i, size=64))
        v.vstore(acc, y, 0)
        pto.mem_bar("VST_VST")
        v.vstore(v.vbrc(pto.f32(-1), size=64), y, 0, v.create_mask(core, size=64))
    """
    x = np.random.default_rng(0).integers(0, 99, (7, 128))
    y, report = simulate(body, x)
    for core in range(7):
        assert (y[core] == np.where(LANE < core, -1, sum(x[core, core + i :][:64] for i in range(core % 3)))).all()
    assert (report.op_counts["vload"], report.op_counts["mem_bar"], report.ub_bytes_read) == (6, 7, 6 * 256)


@pytest.mark.parametrize(
    "body, reaches",
    [
        ("v.vstore(v.vload(x, 0, size=64), y, 0, v.create_mask(63, size=64))", "global memory"),
        ("v.vstore(v.vload(x, 449, size=64), y, 0)", "global memory"),
        ("v.vstore(v.vbrc(v.vcmax(v.vload(x, 449, size=64), full), size=64), y, 0)", "global memory"),
        ("a = v.vload(x, 0, size=64)\nv.vstore(v.vmula(a, a, a, v.create_mask(9, size=64)), y, 0)", "global memory"),
        ("v.vstore(v.vload(x, 0, size=64), y, 0, v.vcmps(v.vload(t, 0, size=64), 1.0, full, 'lt'))", "global memory"),
        ("v.vgather(x, v.vload(at(4096, pto.ui32), 0, size=64), full)", "an address"),
        ("v.vload(x, pto.load(at(4096, pto.si32), 0), size=64)", "an address"),
        ("if pto.load(at(4096, pto.si32), 0) > 0:\n  pto.trap()", "a branch"),
    ],
)
def test_undefined_data(body, reaches):
    with pytest.raises(sim.SimError, match=f"undefined data reaches {reaches}") as error:
        run(body)
    assert not isinstance(error.value, sim.HazardError)


def test_undefined_lanes_travel_through_ub_until_a_select_drops_them():
    body = """
        v.vstore(v.vexp(v.vload(x, 480, size=64)), t, 0)
        pto.mem_bar("VST_VLD")
        keep = v.vand(v.vcmps(v.vload(t, 0, size=64), 0.0, full, "gt"), v.create_mask(32, size=64))
        v.vstore(v.vsel(keep, v.vload(t, 0, size=64), v.vbrc(pto.f32(7), size=64)), y, 0)
    """
    assert run(body, np.zeros(512)).tolist() == [1] * 32 + [7] * 32


@pytest.mark.parametrize(("dtype", "factor"), [("si32", 0), ("si32", 1), ("f32", 0)])
def test_only_an_integer_zero_hides_an_undefined_factor(dtype, factor):
    zero = f"v.vbrc(pto.{dtype}({factor}), size=64)"
    body = f"v.vstore(v.vmula(v.vload(x, 0, size=64), v.vload(t, 0, size=64), {zero}, full), y, 0)"
    if (dtype, factor) == ("si32", 0):
        assert run(body, dtype=dtype).tolist() == list(range(64))
    else:
        with pytest.raises(sim.SimError, match="undefined"):
            run(body, dtype=dtype)


def test_a_word_may_hold_defined_and_undefined_bytes():
    body = """
        i = v.vinterpret_cast(v.vci(pto.i32(0), size=64), pto.ui32)
        m = v.create_mask(COUNT, size=64)
        words = v.vgather(at(0, pto.ui32), v.vshr(i, 2, full), m)
        shift = v.vshl(v.vand(i, v.vbrc(pto.ui32(3), size=64)), 3, full)
        v.vstore(v.vcvt(v.vshr(words, shift), pto.ui8, saturate="NOSAT"), y, 0)
    """
    assert run(body.replace("COUNT", "5"), [9, 8, 7, 6, 5], 8, dtype="ui8").tolist() == [9, 8, 7, 6, 5, 0, 0, 0]
    with pytest.raises(sim.SimError, match="undefined"):
        run(body.replace("COUNT", "6"), [9, 8, 7, 6, 5], 8, dtype="ui8")


@pytest.mark.parametrize(
    "body, message",
    [
        ("v.vstore(v.vload(x, 0, size=64), y, 4, full)", "provably 32-byte aligned"),
        ("v.vstore(v.vload(x, 0, size=64), y, core, full)", "provably 32-byte aligned"),
        ("for i in range(0, 9, 4):\n  v.vstore(v.vload(x, 0, size=64), y, i, full)", "provably 32-byte aligned"),
        ("v.vload(at(2), 0, size=1)", "misaligned"),
        ("v.vload(at(256 * 1024 - 32), 0, size=8)", "out of range"),
        ("v.vload(x, -1, size=64)", "out of range"),
        ("v.vgather(x, v.vci(pto.i32(65500), size=64), full)", r"\(lane 36\) is out of range"),
        ("v.vscatter(v.vload(x, 0, size=64), y, v.vbrc(pto.ui32(1), size=64), full)", "different values"),
        ("v.vstore(v.vshl(v.vci(pto.i32(0), size=64), 32, full), at(0, pto.i32), 512)", "shift count"),
        ("v.vstore(v.vload(x, 0, size=128), y, 0, group=2, stride=32)", "different values"),
        ("v.vstore(v.vload(x, 0, size=64), y, 0, block_stride=0)", "different values"),
        ("v.vstore(v.vload(x, 0, size=128), y, 0, group=8, stride=16)", "stored rows are whole registers"),
        ("v.vbrc(pto.load(x, 0) * 2.0, size=64)", "no scalar float unit"),
        ("flag('V', 'MTE3')", "not allowed inside a vector function"),
        ("pto.get_block_idx()", "not allowed inside a vector function"),
        ("with pto.vecscope():\n  pass", "not allowed inside a vector function"),
        ("pto.load(X, 0)", "cannot access global memory"),
        ("v.vbrc(tanhf(1.0), size=64)", "'tanhf' is not defined"),
        ("v.vtanh(full)", "pto.vmi.vtanh does not exist"),
    ],
)
def test_refusals(body, message):
    with pytest.raises(sim.SimError, match=message):
        run(body)


STORE_AT = "v.vstore(v.vload(x, 0, size=64), y - ({0}), {0}, full)"


@pytest.mark.parametrize(
    "offset",
    ["core * 8", "core * 4 * 2 + 16", "8 - (core >> 1) * 8", "pto.min(core, 3) * 8", "pto.select(core > 0, 8, 16)"],
)
def test_alignment_proofs(offset):
    assert (run(STORE_AT.format(offset)) == LANE).all()


@pytest.mark.parametrize(
    "body",
    [
        *map(STORE_AT.format, ["core << 4", "core * 128 // 4", "core * 64 % 128", "core & -8", "core * 8 | 8"]),
        *map(STORE_AT.format, ["pto.min(core * 8, 8)", "pto.max(core * 8, 0)", "(core * 4) * (core * 2)"]),
        "k = core * 8\nfor _ in range(core + 1):\n  " + STORE_AT.format("k") + "\n  k = k + 40",
        "k = core * 8\nwhile k < 16:\n  " + STORE_AT.format("k") + "\n  k = k + 8",
    ],
)
def test_alignment_that_the_assembler_cannot_prove(body):
    with pytest.raises(sim.SimError, match="provably 32-byte aligned"):
        run(body)
