"""The physical-register calls."""

import numpy as np
import pytest

from tests.sim.kernels import run
from tilelang_pto import sim

LANE = np.arange(64)
START = "m = pto.pset_b32('PAT_ALL')\na, b = pto.vlds(x, 0), pto.vlds(x, 64, pto.vreg_type(64, pto.f32))\n"
HALVES = "pto.vbitcast(pto.vor(*(pto.vbitcast(pto.vcvt(r, pto.f16, m, part=p), pto.ui16) for r, p in ((a, 'EVEN'), (b, 'ODD'))), pto.pset_b16('PAT_ALL')), pto.f16)"  # noqa: E501


def front(*values):
    return np.pad(values, (0, 64 - len(values)))


@pytest.mark.parametrize(
    "expression, expected",
    [
        ("pto.vadd(a, b, pto.pset_b32('PAT_VL8'))", (2 * LANE + 64) * (LANE < 8)),
        ("pto.vmuls(a, 2.0, pto.make_mask(pto.ui32, core + 5)[0])", 2 * LANE * (LANE < 5)),
        ("pto.vmadd(a, b, a, m)", LANE * (LANE + 65)),
        ("pto.vaxpy(2.0, a, b, m)", 3 * LANE + 64),
        ("pto.vsel(a, b, pto.pnot(pto.vcmps(a, 9.0, m, pto.CmpMode.LT), m))", LANE + 64 * (LANE < 9)),
        ("pto.vsel(a, b, pto.vcmp(a, b, m, 'GT'))", LANE + 64),
        ("pto.vcadd(a, m)", front(LANE.sum())),
        ("pto.vcgmax(a, m)", front(*range(7, 64, 8))),
        ("pto.vcpadd(a, m)", front(*range(1, 128, 4))),
        ("pto.vdup(pto.vcmax(b, m), m, position='LOWEST')", LANE * 0 + 127),
        (
            "pto.vcvt(pto.vbitcast(pto.vcmax(a, pto.pge_b32('PAT_H')), pto.si32), pto.f32, pto.pset_b32('PAT_ALL'))",
            front(0x41F80000, 31),
        ),
        ("pto.vsqz(a, pto.pset_b32('PAT_M4'))", front(*range(0, 64, 4))),
        ("pto.vdup(1.5, pto.pset_b32(pto.PAT.VL8))", 1.5 * (LANE < 8)),
        ("pto.vdup(a, m, pto.PositionMode.HIGHEST)", LANE * 0 + 63),
        ("pto.vintlv(a, b)[0]", LANE // 2 + LANE % 2 * 64),
        ("pto.vldsx2(x, 0, 'DINTLV_B32')[1]", 2 * LANE + 1),
        ("pto.vlds(x, 5, dist='BRC_B32')", LANE * 0 + 5),
        ("pto.vlds(x, 8, dist='E2B_B32')", LANE // 8 + 8),
        ("pto.vgather2(x, pto.vbitcast(pto.vci(pto.si32(3), order='ASC'), pto.ui32), m)", LANE + 3),
        (f"pto.vcvt({HALVES}, pto.f32, pto.pset_b16('PAT_ALL'), part='ODD')", LANE + 64),
        ("tl.vdiv_precise_f32(pto.vbr(pto.f32(1e-40)), pto.vbr(pto.f32(1)), m)", LANE * 0),
    ],
)
def test_results(expression, expected):
    assert (run(START + f"pto.vsts({expression}, y, 0, m, dist='NORM_B32')") == expected).all()


def test_unpacking_load_and_packing_store():
    body = """
        m = pto.pset_b32("PAT_ALL")
        wide = pto.vcvt(pto.vlds(x, 0, dist="UNPK_B16"), pto.f32, pto.pbitcast(m, pto.mask_b16), part="EVEN")
        pto.vsts(pto.vcvt(pto.vadds(wide, 1.0, m), pto.f16, m, rnd="R", sat="SAT", part="EVEN"), y, 0, m, dist="PK_B32")
    """
    assert (run(body, LANE, dtype="f16") == LANE + 1).all()


def test_predicates_go_through_ub_and_need_barriers():
    body = START + "pto.psts(pto.vcmps(a, 3.0, m, 'gt'), t, 0)\nBAR\npto.vsts(pto.vsel(a, b, pto.plds(t, 0)), y, 0, m)"
    assert (run(body.replace("BAR", "pto.mem_bar('VST_VLD')")) == LANE + 64 * (LANE <= 3)).all()
    with pytest.raises(sim.HazardError):
        run(body.replace("BAR", "pass"))


def test_whole_register_accesses_must_be_aligned():
    with pytest.raises(sim.SimError, match="32-byte aligned"):
        run("pto.vlds(x, 1)")


def test_block_gather_and_prefix_count():
    body = """
        m = pto.pset_b32("PAT_ALL")
        blocks = pto.vgatherb(x, pto.vmuls(pto.vci(pto.si32(0)), 64, m), m)
        pto.vsts(pto.vadd(blocks, pto.vusqz(blocks, pto.pset_b32("PAT_M4")), m), y, 0, m)
    """
    assert (run(body, dtype="si32") == LANE // 8 * 16 + LANE % 8 + (LANE + 3) // 4).all()


def test_histogram_of_the_upper_values():
    body = """
        m = pto.pset_b8("PAT_ALL")
        pto.vsts(pto.chistv2(pto.vbr(pto.ui16(0)), pto.vlds(x, 0), m, pto.const(1, dtype=pto.int32)), y, 0, m)
    """
    assert (run(body, np.arange(256), 128, dtype="ui8", out_dtype="ui16") == np.arange(129, 257)).all()


def test_fp4_round_trip():
    body = """
        m = pto.pset_b8("PAT_ALL")
        packed = pto.vcvt(pto.vlds(x, 0), pto.f4e2m1x2, m, rnd="R", part="P2")
        pto.vsts(pto.vcvt(packed, pto.bf16, m, part="P2"), y, 0, m)
    """
    assert run(body, [0.4, -2.5, 5.1, 99] * 32, 4, dtype="bf16").tolist() == [0.5, -2, 6, 6]


@pytest.mark.parametrize(("mode", "start"), [("pto.PostUpdate.ON", 0), ("'POST_UPDATE'", 0), ("'OFF'", 8)])
def test_a_block_store_moves_its_pointer_before_or_after(mode, start):
    body = START + f"pto.vsstb(a, y - {start}, 1, 1, m, post_update={mode})"
    assert (run(body) == LANE).all()


@pytest.mark.parametrize(
    "call, message",
    [
        ("pto.vgather2(x, a, m)", "offsets are integers"),
        ("pto.vreg_type(32, pto.f32)", "holds 64 lanes"),
        ("pto.vdup(a, m, 'TOP')", "no position"),
        ("pto.vsstb(a, y, 1, 1, m, post_update=True)", "post_update is"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(sim.SimError, match=message):
        run(START + call)
