"""No simplification, ours or TileLang's, changes a value in a region: floats follow IEEE, and integers wrap."""

import numpy as np
import pytest
import tilelang
import tilelang.ascend.language as T
from tilelang.backend.target import determine_target

import tilelang_pto
from tests.language.harness import blank, ints, kernel
from tests.language.test_casts import bits, results, store_rows

INT_MAX = 2**31 - 1
IDENTITIES = (
    lambda x: x * 0.0,
    lambda x: 0 * x,
    lambda x: x * np.float32(0),
    lambda x: x * -0.0,
    lambda x: x + 0.0,
    lambda x: 0 + x,
    lambda x: x + -0.0,
    lambda x: x - 0.0,
    lambda x: x - -0.0,
    lambda x: 0.0 - x,
    lambda x: 0.0 / x,
    lambda x: x / 0.0,
    lambda x: x - x,
    lambda x: x / x,
    lambda x: x * 1 / 1,
    lambda x: (x + 1e4) - 1e4,
    lambda x: (x * 0.0 + 1.0) * x,
)


def each(functions, *operands):
    return [function(*operands) for function in functions]


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_float_identities_are_not_assumed(dtype):
    def body(x, y, z):
        for i in T.Parallel(16):
            store_rows(y, i, each(IDENTITIES, x[i]))
            store_rows(z, i, each(IDENTITIES, x[0]))

    x = np.float32([-np.inf, np.inf, np.nan, 0.0, -0.0, -2, 4, 0.5] * 2)
    _, y, z, *_ = results(body, x.astype(dtype), *[blank((len(IDENTITIES), 16))] * 2)
    with np.errstate(all="ignore"):
        expected = np.float32(each(IDENTITIES, x))
    np.testing.assert_array_equal(bits(y), bits(expected))
    np.testing.assert_array_equal(bits(z[:, 5]), bits(expected[:, 0]))


def test_a_scalar_parameter_times_zero():
    def body(y, s, n):
        for i in T.Parallel(8):
            y[0, i] = s * 0.0
            y[1, i] = n * 0.0
            y[2, i] = T.if_then_else(s * 0.0 == 0.0, 1.0, 2.0)

    y = results(body, blank((3, 8)), np.float32("inf"), np.int32(-3))[0]
    np.testing.assert_array_equal(bits(y[:, 0]), bits(np.float32([np.nan, -0.0, 2])))


@pytest.mark.parametrize("target", ["asc", "pto"])
def test_stock_targets_still_fold(target):
    def body(x, y, z):
        for i in T.Parallel(128):
            y[i] = (x[i] + 0.0) * x[i] + z[i] * 0.0 + 0 / x[i]
            z[i] = x[i] * 0

    def printed(func):
        with tilelang_pto.disabled(), tilelang.tvm.target.Target(determine_target(target, return_object=True)) as on:
            return tilelang.lower(func, target=on).kernel_source

    ours = kernel(body, *[blank(128)] * 3)[0]
    with tilelang_pto.disabled():
        stock = kernel(body, *[blank(128)] * 3)[0]
    assert printed(ours) == printed(stock)


def _hash(k):
    return k * 1103515245 + 12345


WRAPPING = (
    lambda k, f: _hash(k) % 1000,
    lambda k, f: _hash(k) // 1000,
    lambda k, f: _hash(_hash(k)) % 7,
    lambda k, f: _hash(_hash(k)),
    lambda k, f: _hash(k) >> 16,
    lambda k, f: (_hash(k) ^ 5) % 9,
    lambda k, f: (k << 30) // 3,
    lambda k, f: k * 2**30 // 2**30,
    lambda k, f: k * k * 123456789 % 11,
    lambda k, f: f.max(k * 1000000007, 0),
    lambda k, f: f.min(k + INT_MAX, k),
    lambda k, f: f.if_then_else(_hash(k) < 0, 1, 2),
    lambda k, f: f.if_then_else(k + INT_MAX > k, k, _hash(k)) % 5,
    lambda k, f: f.abs(_hash(k)) % 13,
)


class _NumPy:
    max, min, if_then_else, abs = np.maximum, np.minimum, staticmethod(np.where), np.abs


def wrapped(k):
    return np.int32(each(WRAPPING, np.int32(k), _NumPy))


def test_the_core_index_wraps():
    @T.prim_func
    def main(Y: T.Tensor((8, len(WRAPPING), 8), "int32")):
        with T.Kernel(8) as core:
            y = T.alloc_shared((len(WRAPPING), 8), "int32")
            with T.SimdVF():
                for i in T.Parallel(8):
                    store_rows(y, i, each(WRAPPING, core, T))
            T.copy(y, Y[core, :, :])

    y = blank((8, len(WRAPPING), 8), "int32")
    tilelang_pto.simulate(main, y)
    np.testing.assert_array_equal(y[:, :, 3].T, wrapped(np.arange(8)))


@pytest.mark.parametrize("loop", [T.serial, T.unroll])
@pytest.mark.parametrize("inside", [True, False])
def test_a_loop_counter_wraps(loop, inside):
    @T.macro
    def rows(y, k):
        for i in T.Parallel(8):
            store_rows(y, k * 8 + i, each(WRAPPING, k, T))

    def body(y):
        if inside:
            for k in loop(4):
                rows(y, k)
        else:
            for k in loop(4):
                with T.SimdVF():
                    rows(y, k)

    y = results(body, blank((len(WRAPPING), 32), "int32"), in_region=inside)[0]
    np.testing.assert_array_equal(y[:, ::8], wrapped(np.arange(4)))


@pytest.mark.parametrize("value", [3, INT_MAX, -INT_MAX - 1])
def test_a_scalar_parameter_wraps(value):
    def body(y, z, n):
        for i in T.Parallel(8):
            store_rows(y, i, each(WRAPPING, n, T))
            z[0, i] = (n + 1) // 2 + n * 4 // 4
            z[1, i] = T.cast(T.cast(_hash(n), "int64") * 3 // 2**31, "int32")
        for k in T.serial(8):
            z[2, k] = (
                T.if_then_else(k - 5 < n, 1, 0) + T.if_then_else(n + 1 > n, 2, 0) + T.if_then_else(n < k + 5, 4, 0)
            )

    y = results(body, blank((len(WRAPPING), 8), "int32"), blank((3, 8), "int32"), np.int32(value))[0]
    np.testing.assert_array_equal(y[:, :1], wrapped([value]))


def test_named_values_from_outside_wrap():
    def body(x, y):
        for k in T.serial(4):
            plain = _hash(k) % 1000
            mixed = T.if_then_else(_hash(k) < 0, _hash(k) ^ 5, k) % 1000
            loaded = _hash(x[k] & 7)
            long = T.cast(k, "int64") * 6364136223846793005
            with T.SimdVF():
                for i in T.Parallel(8):
                    store_rows(y, k * 8 + i, [plain, mixed, loaded % 1000, T.cast(long % 1000, "int32")])

    results(body, np.arange(8, dtype=np.int32), blank((4, 32), "int32"), in_region=False)


def test_wrapped_values_steer_addresses_branches_and_loops():
    def body(x, y):
        for k in T.serial(8):
            for i in T.Parallel(8):
                y[k, i] = x[_hash(k) % 60 * 8 + i]
            if _hash(k) < 0:
                y[k, 8] = 1
            for j in T.serial(_hash(k) % 7):
                y[k, 9 + j] = j

    y = results(body, ints(512), blank((8, 16), "int32"))[1]
    np.testing.assert_array_equal((y[:, 9:] != 7).sum(1), _hash(np.arange(8, dtype=np.int32)) % 7)


def test_arithmetic_that_cannot_wrap_is_left_in_sight():
    def body(x, y):
        for k in T.serial(60):
            for i in T.Parallel(64):
                y[k, i] = x[(k * 7 + 3) % 5, i] + T.min(k + 1, 9)

    assert "bitcast" not in tilelang_pto.emit(kernel(body, ints((5, 64)), blank((60, 64), "int32"))[0])


def test_a_pipelined_loop_counter_wraps_in_every_type():
    @T.prim_func
    def main(X: T.Tensor((6, 64), "int32"), Y: T.Tensor((2, 6, 4, 64), "int32")):
        with T.Kernel(2) as core:
            x = T.alloc_shared((64,), "int32")
            y = T.alloc_shared((4, 64), "int32")
            for k in T.Pipelined(6, num_stages=2):
                T.copy(X[k, :], x)
                step = core * 6 + k
                with T.SimdVF():
                    seed = T.alloc_var("int32", init=step)
                    for _ in T.serial(3):
                        seed = _hash(seed)
                    for i in T.Parallel(64):
                        y[0, i] = x[i] + seed % 1000
                        y[1, i] = T.cast(T.cast(step, "uint32") * 2654435761 % 1000, "int32")
                        y[2, i] = T.cast(step * 50, "int8") // 3 + T.truncmod(_hash(step), 1000)
                        y[3, i] = T.cast(T.cast(_hash(step), "float32") / 1024, "int32")
                T.copy(y, Y[core, k, :, :])

    x, got, expected = ints((6, 64)), blank((2, 6, 4, 64), "int32"), blank((2, 6, 4, 64), "int32")
    tilelang_pto.simulate(main, x, got)
    tilelang_pto.reference(main, x, expected)
    np.testing.assert_array_equal(got, expected)


def test_scalar_code_and_threads_wrap():
    def body(y, z):
        for k in T.serial(8):
            store_rows(y, k, each(WRAPPING, k, T))
        with T.SimtVF(threads=32):
            for i in T.Parallel(32):
                seed = _hash(i)
                z[i] = seed % 1000

    y, z, *_ = results(body, blank((len(WRAPPING), 8), "int32"), blank(32, "int32"), in_region=False)
    np.testing.assert_array_equal(y, wrapped(np.arange(8)))
    np.testing.assert_array_equal(z, _hash(np.arange(32, dtype=np.int32)) % 1000)


def test_a_product_outside_regions_whose_constants_overflow():
    def body(y, n):
        y[0] = (n + 2) * 1073741824
        y[1] = 1073741824 * (n - 6)

    func, args = kernel(body, blank(8, "int32"), np.int32(1), in_region=False)
    tilelang_pto.simulate(func, *args)
    assert args[0][:2].tolist() == [-(2**30), -(2**30)]


def test_a_loop_whose_extent_is_positive_only_by_wrapping():
    def body(y, n):
        for i, j in T.Parallel(T.clamp((-INT_MAX - n) // 4, 0, 3), 64):
            y[i, j] = i

    assert results(body, blank((4, 64), "int32"), np.int32(3))[0][:, 0].tolist() == [0, 1, 2, 7]
