"""Float division is IEEE's, bit for bit, even where the machine's is a whole ulp off."""

import dataclasses
import functools

import ml_dtypes
import numpy as np
import pytest
import tilelang
import tilelang.ascend.language as T

import tilelang_pto
from tilelang_pto import isa
from tilelang_pto.sim.dialects import code_of

N = 8192
DTYPES = {"float32": np.float32, "float16": np.float16, "bfloat16": ml_dtypes.bfloat16}


def kernel(divide, dtype="float32", rows=N // 256, lanes=128):
    @T.prim_func
    def main(A: T.Tensor((rows, 256), dtype), B: T.Tensor((rows, 256), dtype), Y: T.Tensor((rows, 256), dtype)):
        with T.Kernel(1):
            a = T.alloc_shared((rows, 256), dtype)
            b = T.alloc_shared((rows, 256), dtype)
            y = T.alloc_shared((rows, 256), dtype)
            T.copy(A, a)
            T.copy(B, b)
            with T.SimdVF(lanes=lanes):
                for i, j in T.Parallel(rows, 256):
                    y[i, j] = divide(a, b, i, j)
            T.copy(y, Y)

    return main


def by_element(a, b, i, j):
    return a[i, j] / b[i, j]


def by_row(a, b, i, j):
    return a[i, j] / b[i, 0]


def operands(dtype):
    """Random bits, short mantissas, the ends of each binade, subnormal ties and quotients next to a tie."""
    random, info = np.random.default_rng(0), ml_dtypes.finfo(dtype)
    word, count, digits = np.dtype(f"u{info.bits // 8}"), N // 8, info.nmant + 1
    bits = random.integers(0, 1 << info.bits, (2, 3, count))
    bits[:, 1] &= -1 << (info.nmant - 3)
    bits[:, 2] = (bits[:, 2] & -1 << info.nmant) + random.integers(-2, 3, (2, count))
    edges = np.array([0, info.smallest_subnormal, info.tiny, 0.5, 1, 3, info.max, np.inf, np.nan], float)
    divisors = random.integers(1, 64, count) * 2.0
    ties = divisors * (random.integers(0, 4, count) + 0.5) * float(info.smallest_subnormal), divisors
    odd = [*range((1 << digits) - 1, 1 << (digits - 1), -2)[:128]]
    near = [(sign * pow(2, -shift, y) % y, y) for y in odd for shift in (digits, digits + 1) for sign in (1, -1)]
    near = np.tile(np.array(near, float).T, 6)
    near = np.ldexp(near, random.integers(info.minexp - digits, info.maxexp - digits, near.shape))
    parts = [np.reshape(np.meshgrid(*[[*edges, *-edges]] * 2), (2, -1)), np.array(ties), near]
    pairs = np.concatenate([*(part.astype(dtype) for part in parts), bits.astype(word).view(dtype).reshape(2, -1)], 1)
    return [np.resize(side, (N // 256, 256)) for side in pairs]


@pytest.fixture(params=[-1, 0, 1])
def machine_error(request, monkeypatch):
    """Moves each ordinary result of `vdiv` by this many ulp."""
    entry, calls = isa.INSTRUCTIONS["vdiv"], []

    def perturbed(*operands, signature):
        calls.append(exact := entry.meaning(*signature)(*operands))
        moved = (exact.view(f"i{exact.itemsize}") + request.param).view(exact.dtype)
        return np.where(np.isfinite(exact) & (exact != 0), moved, exact)

    code_of.cache_clear()
    changed = dataclasses.replace(entry, meaning=lambda *signature: functools.partial(perturbed, signature=signature))
    monkeypatch.setitem(isa.INSTRUCTIONS, "vdiv", changed)
    yield
    code_of.cache_clear()
    assert calls


def assert_ieee(divide, numpy_divide, dtype="float32"):
    a, b = operands(DTYPES[dtype])
    got = np.zeros_like(a)
    tilelang_pto.simulate(kernel(divide, dtype), a, b, got)
    with np.errstate(all="ignore"):
        want = numpy_divide(a.astype(np.float32), b.astype(np.float32)).astype(a.dtype)
        got, want = (np.where(x != x, -1, x.view(f"u{a.itemsize}").astype(int)) for x in (got, want))
    np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_quotient_is_correctly_rounded(dtype, machine_error):
    assert_ieee(by_element, np.divide, dtype)


@pytest.mark.parametrize("dtype", [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2])
def test_every_quotient_of_8_bit_floats_that_fits(dtype, machine_error):
    a, b = (np.ascontiguousarray(side).view(dtype) for side in np.indices((256, 256), np.uint8))
    got = np.zeros_like(a)
    tilelang_pto.simulate(kernel(by_element, got.dtype.name, rows=256), a, b, got)
    with np.errstate(all="ignore"):
        want = a.astype(float) / b.astype(float)
    fits = np.abs(want) <= float(ml_dtypes.finfo(dtype).max)
    np.testing.assert_array_equal(got[fits].view(np.uint8), want[fits].astype(dtype).view(np.uint8))


def test_a_divisor_for_each_row(machine_error):
    assert_ieee(by_row, lambda a, b: a / b[:, :1])


@pytest.mark.parametrize("constant", [-6.0, 2.0**-130, 3e38, np.inf])
def test_a_constant_operand(constant):
    assert_ieee(lambda a, b, i, j: a[i, j] / T.float32(constant), lambda a, b: a / np.float32(constant))
    assert_ieee(lambda a, b, i, j: T.float32(constant) / b[i, j], lambda a, b: np.float32(constant) / b)


def test_a_guarded_division_by_a_subnormal():
    assert_ieee(
        lambda a, b, i, j: T.if_then_else(b[i, j] > 0, a[i, j] / b[i, j], 0.0), lambda a, b: np.where(b > 0, a / b, 0)
    )


@pytest.mark.parametrize("fast_math", [False, True])
@pytest.mark.parametrize("option", [None, False, True])
def test_fast_math_decides_unless_the_option_does(option, fast_math):
    with tilelang_pto.options(precise_division=option):
        compiled = tilelang.compile(
            kernel(by_element, rows=1), target="ascend", pass_configs={"tl.enable_fast_math": fast_math}
        )
    assert ("vmula" in compiled.get_kernel_source()) == (not fast_math if option is None else option)


def cycles(func, dtype="float32"):
    return tilelang_pto.simulate(func, *np.ones((3, N // 256, 256), dtype), timing=True).vf_cycles


def test_cycles_against_the_exact_helper():
    @T.prim_func
    def helper(A: T.Tensor((32, 256), "float32"), B: T.Tensor((32, 256), "float32"), Y: T.Tensor((32, 256), "float32")):
        with T.Kernel(1):
            a = T.alloc_shared((32, 256), "float32")
            b = T.alloc_shared((32, 256), "float32")
            y = T.alloc_shared((32, 256), "float32")
            T.copy(A, a)
            T.copy(B, b)
            with T.SimdVF():
                for i, j in T.grid(32, 4):
                    T.simd.vsts(y[i, j * 64], T.simd.vdiv(T.simd.vld(a[i, j * 64]), T.simd.vld(b[i, j * 64])))
            T.copy(y, Y)

    budget = cycles(helper)
    assert cycles(kernel(by_element)) <= 1.4 * budget
    assert cycles(kernel(by_row)) <= 1.25 * budget
    assert cycles(kernel(lambda a, b, i, j: a[i, j] / 3.0)) <= budget
    assert cycles(kernel(by_element, "float16"), "float16") <= 0.35 * budget
    assert cycles(kernel(by_element, "bfloat16"), "bfloat16") <= 0.8 * budget


def test_short_rows_share_one_division():
    @T.prim_func
    def main(X: T.Tensor((16, 4), "float32")):
        with T.Kernel(1):
            x = T.alloc_shared((16, 4), "float32")
            T.copy(X, x)
            with T.SimdVF():
                total = T.alloc_fragment((16,), "float32")
                T.reduce_sum(x, total, dim=1)
                for i, j in T.Parallel(16, 4):
                    x[i, j] /= total[i]
            T.copy(x, X)

    x = np.arange(1, 65, dtype=np.float32).reshape(16, 4)
    want = x / x.sum(1, keepdims=True)
    assert tilelang_pto.simulate(main, x).op_counts["vdiv"] == 1
    np.testing.assert_array_equal(x, want)
