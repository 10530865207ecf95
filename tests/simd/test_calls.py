"""Every call and mode of `T.simd` compiles, gets its barriers, runs and is timed."""

import functools
import inspect

import ml_dtypes
import numpy as np
import pytest
import tilelang.ascend.language as T
import torch

import tilelang_pto
from tests.simd.cases import F32, GROUPS, I32, U8, binary, unary
from tests.simd.harness import Case, S, registers, run_all
from tilelang_pto import sim

PUBLIC = {
    name for name, f in vars(S).items() if inspect.isfunction(f) and f.__module__ == S.__name__ and name[0] != "_"
}


@functools.cache
def outcomes(group):
    """Those of the group's cases, and the functions of `T.simd` that they call."""
    called = set()

    def counted(name, function, *args, **keywords):
        called.add(name)
        return function(*args, **keywords)

    with pytest.MonkeyPatch.context() as patch:
        for name in PUBLIC:
            patch.setattr(S, name, functools.partial(counted, name, getattr(S, name)))
        return run_all(GROUPS[group])[0], called


@pytest.mark.parametrize("group", GROUPS)
def test_values(group):
    for name, (got, wanted) in outcomes(group)[0].items():
        if rtol := GROUPS[group][name].rtol:
            np.testing.assert_allclose(got, wanted, rtol, err_msg=name)
        else:
            assert got.tobytes() == wanted.tobytes(), name


def test_every_public_function_has_a_case():
    assert set().union(*(outcomes(group)[1] for group in GROUPS)) == PUBLIC


@pytest.mark.parametrize(
    ("dtype", "compute", "data", "message"),
    [
        (I32, binary("vdiv"), [0], "integer division by zero"),
        (I32, binary("vshr"), [-1], "a shift count is negative"),
        ("int8", binary("vmul"), None, "it does not take si8"),
        ("int64", binary("vmax"), None, "it does not take si64"),
        (F32, unary("vcvt", "bfloat16", round="ROUND_O"), None, "no rnd 'O'"),
    ],
)
def test_what_the_instruction_cannot_do_is_an_error(dtype, compute, data, message):
    with pytest.raises((sim.SimError, tilelang_pto.VectorizeError), match=message):
        run_all({"only": registers(dtype, compute, None, data)})


def test_an_inactive_lane_may_divide_by_zero():
    case = registers(I32, binary("vdiv"), lambda a, b, m: a * m, np.r_[np.arange(64), np.arange(64) % 3 == 0])
    ((got, wanted),) = run_all({"only": case})[0].values()
    assert (got == wanted).all()


@pytest.mark.parametrize(
    "store",
    [
        lambda x: S.vst2(x[0], S.vdup(1, U8), S.vdup(1, U8)),
        lambda x: S.pst(x[272], S.pset(8), "PK"),
        lambda x: S.vscatter(S.vdup(1, U8), x[256], T.reinterpret(S.vci(0, "int16"), "uint16x128")),
    ],
)
@pytest.mark.parametrize(("start", "needed"), [(256, True), (512, False)])
def test_a_later_load_gets_a_barrier_only_if_it_overlaps(store, start, needed):
    def run(x, y):
        T.evaluate(store(x))
        T.evaluate(S.pst(y[0], S.pld(x[start], "DS")))

    spare = Case(U8, lambda x, y: None, np.asarray)
    _, report = run_all({"only": Case(U8, run, np.asarray), "spare": spare})
    assert report.op_counts["mem_bar"] == needed


@pytest.mark.parametrize("as_torch", [False, True])
def test_tensors_of_scales(as_torch):
    @T.prim_func
    def reverse(X: T.Tensor((256,), "float8_e8m0fnu"), Y: T.Tensor((256,), "float8_e8m0fnu")):
        with T.Kernel(1):
            x = T.alloc_shared((256,), "float8_e8m0fnu")
            T.copy(X, x)
            with T.SimdVF():
                S.vsts(x[0], S.vselr(S.vld(x[0]), S.vci(0, "int8", "DEC_ORDER")))
            T.copy(x, Y)

    x, y = np.arange(256, dtype=U8), np.zeros(256, U8)
    views = [
        torch.from_numpy(a).view(torch.float8_e8m0fnu) if as_torch else a.view(ml_dtypes.float8_e8m0fnu) for a in (x, y)
    ]
    tilelang_pto.simulate(reverse, *views)
    assert (y == x[::-1]).all()


def test_a_predicate_is_cast_only_where_the_assembler_would_refuse_its_width():
    @T.prim_func
    def main():
        with T.Kernel(1):
            x = T.alloc_shared((128,), "float16")
            with T.SimdVF():
                words = S.vcmps(S.vci(0, I32), 3)
                S.vsts(x[0], S.vdup(1, "float16", words))

    (line,) = (line for line in tilelang_pto.emit(main).splitlines() if "pbitcast" in line)
    assert 'pto.pbitcast(words, pto.mask_type("b16"))' in line
