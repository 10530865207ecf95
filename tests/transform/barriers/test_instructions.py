"""Physical instructions between a load and a store get a barrier exactly if they use a stale lane."""

import pytest
import tilelang.ascend.language as T

from barriers.checks import check_barriers, placed, region_arguments
from barriers.regions import S, kernel


def words(v):
    return T.reinterpret(v, "uint32x64")


def floats(v):
    return T.reinterpret(v, "float32x64")


def positive(v, mask):
    return S.vcmps(v, T.float32(0), mask, "gt")


#: Each takes a register whose upper half is stale, a clean one, and a mask.
MASKED = {
    "vabsdif": lambda v, w, m: S.vabsdif(v, w, m),
    "vexpdif": lambda v, w, m: S.vexpdif(v, w, m),
    "vlrelu": lambda v, w, m: S.vlrelu(v, T.float32(0.5), m),
    "vmull": lambda v, w, m: floats(S.vmull(words(v), words(w), m)[1]),
    "vaddc": lambda v, w, m: floats(S.vaddc(words(v), words(w), m)[1]),
    "carry": lambda v, w, m: S.vsel(w, S.vneg(w), S.vaddc(words(v), words(w), m)[0]),
    "vcvt": lambda v, w, m: floats(S.vcvt(v, "int32", m)),
    "vcgadd": lambda v, w, m: S.vcgadd(v, m),
    "vcpadd": lambda v, w, m: S.vcpadd(v, m),
    "vsqz": lambda v, w, m: S.vsqz(v, m),
    "vsel": lambda v, w, m: S.vsel(v, w, m),
    "vcmps": lambda v, w, m: S.vsel(w, S.vneg(w), positive(v, m)),
    "pand": lambda v, w, m: S.vsel(w, S.vneg(w), S.pand(positive(v, S.pset(32)), m, S.pset(32))),
}
CASES = {
    **{f"{name} on all lanes": (lambda v, w, f=f: f(v, w, S.pset(32)), True) for name, f in MASKED.items()},
    **{f"{name} on half": (lambda v, w, f=f: f(v, w, S.pge(32, "PAT_H")), False) for name, f in MASKED.items()},
    "tail": (lambda v, w: S.vabs(v, S.update_mask(32)), False),
    "longer tail": (lambda v, w: S.vabs(v, S.update_mask(33)), True),
    "lowest lane": (lambda v, w: S.vdupv(v), False),
    "highest lane": (lambda v, w: S.vdupv(v, pos="POS_HIGHEST"), True),
    "lower interleave": (lambda v, w: S.vintlv(v, w)[0], False),
    "upper interleave": (lambda v, w: S.vintlv(v, w)[1], True),
    "clean selection": (lambda v, w: S.vselr(v, words(S.vshrs(S.vci(0, "int32"), 1))), False),
    "vpack": (lambda v, w: floats(S.vpack(words(v))), True),
}


def barriers_of(region):
    return placed(check_barriers(kernel(T.macro(region)), region_arguments(), exact=True))


@pytest.mark.parametrize("name", CASES)
def test_only_a_stale_lane_needs_a_barrier(name):
    compute, needed = CASES[name]

    def region(x, y, z, ix, n):
        S.vsts(x[32], S.vdup(T.float32(1), "float32"))
        S.vsts(y[0], compute(S.vld(x[0]), S.vld(z[0])))

    assert barriers_of(region) == [("VST_VLD", 0)] * needed


@pytest.mark.parametrize(("start", "needed"), [(0, True), (64, False)])
def test_a_merging_instruction_keeps_the_old_lanes(start, needed):
    def region(x, y, z, ix, n):
        S.vsts(x[0], S.vdup(T.float32(1), "float32"))
        kept = S.alloc_var("float32")
        kept = S.vld(x[start])
        kept = S.vabs(S.vld(z[0]), S.pge(32, "PAT_H"), "MODE_MERGING")
        S.vsts(y[0], kept)

    assert barriers_of(region) == [("VST_VLD", 0)] * needed


@pytest.mark.parametrize(("at", "needed"), [(7, True), (8, False)])
def test_a_load_mode_counts_in_the_width_of_its_elements(at, needed):
    def region(x, y, z, ix, n):
        S.vsts(x[at], S.vdup(T.float32(1), "float32"), dist="ONEPT_B32")
        S.vsts(y[0], S.vld(x[0], "E2B_B16"))

    assert barriers_of(region) == [("VST_VLD", 0)] * needed
