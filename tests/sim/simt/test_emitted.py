"""What TileLang prints for SIMT bodies runs, through each of its `tl` helpers."""

import ml_dtypes
import numpy as np
import pytest
import tilelang.ascend.language as T

import tilelang_pto

N = 256


def elementwise(function, source="float32", result="float32"):
    @T.prim_func
    def main(A: T.Tensor((N,), source), B: T.Tensor((N,), source), C: T.Tensor((N,), result)):
        with T.Kernel(1), T.SimtVF(threads=32):
            for i in T.Parallel(N):
                C[i] = function(A[i], B[i], i)

    return main


def numpy_type(name):
    return getattr(ml_dtypes, name, None) or np.dtype(name)


@pytest.mark.parametrize(
    ("source", "result", "function", "expected", "helper"),
    [
        ("float32", "float32", lambda a, b, i: T.rsqrt(a) / b, lambda a, b: a**-0.5 / b, "pto.sqrt"),
        (
            "float32",
            "float32",
            lambda a, b, i: T.max(T.exp(a), b),
            lambda a, b: np.maximum(np.exp(a), b),
            "binary_f32x2",
        ),
        (
            "float32",
            "float32",
            lambda a, b, i: T.if_then_else(a > b, a, i),
            lambda a, b: np.where(a > b, a, np.arange(N)),
            "if_then_else",
        ),
        ("float16", "float32", lambda a, b, i: a + b, lambda a, b: a + b, "contiguous"),
        ("bfloat16", "bfloat16", lambda a, b, i: a * b, lambda a, b: a * b, "contiguous"),
        ("int32", "int32", lambda a, b, i: a * b, lambda a, b: a * b, "contiguous"),
        ("int8", "int8", lambda a, b, i: a - b, lambda a, b: a - b, "contiguous"),
        ("float32", "float8_e4m3fn", lambda a, b, i: a * b, lambda a, b: a * b, "saturation"),
        ("float8_e5m2", "float8_e5m2", lambda a, b, i: a + b, lambda a, b: a + b, "vectorize_binary_fp8"),
    ],
)
def test_elementwise(source, result, function, expected, helper):
    a, b = np.random.default_rng(3).uniform(1, 9, (2, N)).astype(numpy_type(source))
    c, func = np.zeros(N, numpy_type(result)), elementwise(function, source, result)
    report = tilelang_pto.simulate(func, a, b, c)
    assert helper in "\n".join(report.program.lines)
    np.testing.assert_allclose(c.astype(float), expected(a, b).astype(c.dtype).astype(float), rtol=1e-6)


def test_scalar_fp8_saturates():
    @T.prim_func
    def main(A: T.Tensor((3,), "float8_e4m3fn"), C: T.Tensor((3,), "float8_e4m3fn")):
        with T.Kernel(1), T.SimtVF(threads=3):
            t = T.get_thread_binding()
            C[t] = A[t] * A[2 - t]

    a = np.array([1.5, 64, -2]).astype(ml_dtypes.float8_e4m3fn)
    c = np.zeros_like(a)
    tilelang_pto.simulate(main, a, c)
    assert c.astype(float).tolist() == [-3, 448, -3]


def test_histogram_and_warp_reduction():
    @T.prim_func
    def main(A: T.Tensor((2, 64), "int32"), H: T.Tensor((8,), "int32"), M: T.Tensor((2, 64), "int32")):
        with T.Kernel(2) as core, T.SimtVF(threads=64):
            t = T.get_thread_binding()
            T.atomic_add(H[A[core, t] % 8], 1)
            M[core, t] = T.warp_reduce_max(A[core, t])

    a = np.random.default_rng(4).integers(-99, 99, (2, 64), np.int32)
    counts, peaks = np.zeros(8, np.int32), np.zeros_like(a)
    tilelang_pto.simulate(main, a, counts, peaks)
    np.testing.assert_array_equal(counts, np.bincount(a.ravel() % 8))
    np.testing.assert_array_equal(peaks.ravel(), a.reshape(4, 32).max(axis=1).repeat(32))


@pytest.mark.parametrize(("distribution", "mean", "deviation"), [("uniform", 0.5, 12**-0.5), ("normal", 0, 1)])
def test_random_numbers(distribution, mean, deviation):
    @T.prim_func
    def main(C: T.Tensor((16, 512), "float32")):
        with T.Kernel(1), T.SimtVF(threads=512):
            t = T.get_thread_binding()
            T.rng_init(42, t, 0)
            for k in T.serial(16):
                C[k, t] = T.rng_rand_float(dist=distribution)

    c = np.zeros((16, 512), np.float32)
    tilelang_pto.simulate(main, c)
    np.testing.assert_allclose([c.mean(), c.std()], [mean, deviation], atol=0.04 * deviation)
    assert len(np.unique(c)) > 0.99 * c.size
