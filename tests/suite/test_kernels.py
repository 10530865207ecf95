"""The cases themselves: their number, their goldens, their inputs, and what stock TileLang makes of them."""

from collections import Counter

import numpy as np
import pytest
import tilelang
from tilelang import tvm

import tilelang_pto
from st_suite import published
from st_suite.bound import Work
from st_suite.kernels import cf5_cf6
from st_suite.registry import all_cases

CASES = all_cases()
ST_CASES = [case for case in CASES.values() if case.group == "st"]


def test_the_published_cases_are_all_there():
    counts = [2, 7, 3, 18, 4, 2, 4, 2, 4, 2, 1, 1, 2, 2, 2, 2, 6, 2, 1, 2, 2]
    kernels = [f"{family}{n + 1}" for family, size in (("sv", 9), ("cf", 6), ("sp", 6)) for n in range(size)]
    assert list(Counter(case.kernel for case in ST_CASES).items()) == list(zip(kernels, counts, strict=True))
    assert set(published.SIMT_CYCLES) <= {case.name for case in ST_CASES}


@pytest.mark.parametrize("name", CASES)
def test_the_golden_agrees_with_the_scalar_meaning(name):
    case = CASES[name]
    func = case.simt() if case.not_simd else case.simd()
    for sample in case.samples():
        outputs = sample.blank_outputs()
        assert case.mismatch(sample, outputs)
        tilelang_pto.reference(func, *sample.inputs, *outputs)
        assert case.mismatch(sample, outputs) == ""


def lower_with_stock_tilelang(func):
    target = tvm.target.Target({"kind": "ascend", "keys": ["pto", "ascend"]})
    with tilelang_pto.disabled(), target:
        return tilelang.lower(func, target=target).kernel_source


def stock_refusal(case):
    """What stock TileLang says about the published kernel. A nest that was simplified would fail in another way."""
    if case.kernel == "sv9":
        return "layout"
    if case.kernel in ("sv2", "sv5", "sv6", "sv7", "sv8", "sp3", "sp6") or "sf1" in case.name:
        return "no vectorizable dimension"
    return {
        "sp1": "T.Parallel under a conditional branch",
        "sp2": "T.Parallel under a conditional branch",
        "sp4": "conditional branches inside T.Parallel",
        "sp5": r"loops \(serial/pipelined/while\) inside T.Parallel",
    }.get(case.kernel, "has scope `local.fragment`")


@pytest.mark.parametrize("case", ST_CASES, ids=lambda case: case.name)
def test_stock_tilelang_refuses_the_simd_form_as_it_does_the_published_kernel(case):
    with pytest.raises(Exception, match=stock_refusal(case)):
        lower_with_stock_tilelang(case.simd())


@pytest.mark.parametrize("case", [case for case in CASES.values() if case.not_simt], ids=lambda case: case.name)
def test_only_cases_that_tilelang_cannot_lower_are_left_out_of_simt(case):
    with pytest.raises(Exception, match="(?i)layout|eval_vec_"):
        lower_with_stock_tilelang(case.simt())


def unclamped(x):
    return (1 / np.abs(x.astype(np.float32)).reshape(64, 8, 16).max(axis=2),)


def identity_routing(vx, sf, w, pos):
    return CASES["sp2_sf0_w0_keep_acc"].golden(vx, sf, w, np.where(pos < 0, pos, np.arange(64).reshape(32, 2)))


def first_writer_wins(v, sf, pos, expert):
    return CASES["sp1_keep_pos"].golden(v[::-1], sf[::-1], pos[::-1], expert)


def sign_extended_exponent(v, sf):
    return (v * (sf.view(np.int8).astype(np.int32) << 23).view(np.float32).repeat(32, axis=1),)


def skip_round(k):
    return lambda a, keys: CASES["cf1_k8_keep"].golden(a, np.delete(keys, k))


BLIND_SPOTS = [
    ("sv2_r32_c32_frag_live", lambda x: (np.sign(x),)),
    ("sv4_e256_b8_keep_idx", lambda a, w, idx: CASES["sv4_e256_b8_remat_idx_calc"].golden(a, w, idx)),
    ("sv5_ub_stream", unclamped),
    ("sv9_k8_keep", lambda a: (np.argsort(a, kind="stable")[:-9:-1].astype(np.int32),)),
    *(("cf1_k8_keep", skip_round(k)) for k in range(7)),
    ("cf4_pfat5", lambda a, s, lo, hi: (np.where(a < lo, lo, np.where(a > hi, hi, a * s)),)),
    ("cf5_pnear5", lambda a, b: (a / b * (np.abs(a) >= np.float32(1e-4)),)),
    ("cf6_pnear5", lambda x: (np.where(np.abs(x) < np.float32(1e-4), np.float32(0), 1 / x),)),
    ("sp1_keep_pos", first_writer_wins),
    ("sp2_sf0_w0_keep_acc", identity_routing),
    ("sp3_e8m0", sign_extended_exponent),
]


@pytest.mark.parametrize(("name", "faulty"), BLIND_SPOTS, ids=[name for name, _ in BLIND_SPOTS])
def test_a_fault_that_the_published_input_hides_shows_on_another(name, faulty):
    case = CASES[name]
    with np.errstate(all="ignore"):
        hidden, *others = (case.mismatch(sample, faulty(*sample.inputs)) for sample in case.samples())
    assert not hidden
    assert any(others)


@pytest.mark.parametrize("steps", [0, 1, 2, 4])
def test_the_rough_start_counts_newton_steps(steps, monkeypatch):
    case = CASES["cf6_rough_start"]
    sample = case.samples()[0]
    monkeypatch.setattr(cf5_cf6, "STEPS", steps)
    outputs = sample.blank_outputs()
    tilelang_pto.reference(case.simd(), *sample.inputs, *outputs)
    assert case.mismatch(sample, outputs)


def test_an_exact_case_tells_the_two_zeros_apart():
    case = CASES["sp6_unpack"]
    sample = case.samples()[0]
    assert "got 0.0, expected -0.0" in case.mismatch(sample, (sample.expected[0] + 0,))


def test_the_bound_is_start_up_plus_the_busiest_resource():
    assert Work(ub_bytes=5120, ops=128).cycles == 48 + 10
    assert Work(ub_bytes=512, ops=1280, slow_ops=128).cycles == 48 + 11
    assert Work(ub_bytes=512, slow_ops=640).cycles == 48 + 20
