"""64-bit integers as data, on the values at which a carry, a sign or a rounding changes."""

import numpy as np
import pytest
import tilelang.ascend.language as T

import tilelang_pto
from tests.language.harness import blank, check, compare, edge_values, floats, ints, kernel, shuffled


def operands(dtype, count=512):
    """Pairs of limits, then random values of every length."""
    edges = [0, 1, -1, 2**31, 2**32 - 1, 2**32, -(2**31), -(2**32), 2**63 - 1, -(2**63), 2**48 + 2**24 + 1, 3]
    rng = np.random.default_rng(0)
    values = rng.integers(-(2**63), 2**63, (2, count)) >> rng.integers(0, 63, (2, count))
    values[:, : len(edges) ** 2] = np.reshape(np.meshgrid(edges, edges), (2, -1))
    return values.view(dtype)


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
def test_arithmetic_and_comparisons(dtype):
    def body(x, y, z):
        for j in T.Parallel(512):
            a, b = x[0, j], x[1, j]
            y[0, j] = (a + b) ^ (a * b)
            y[1, j] = T.max(a - b, ~a | b)
            y[2, j] = (a << (b & 63)) + (a >> (b & 63)) + (a >> 40)
            z[j] = T.cast(a < b, "int32") + 2 * T.cast(a >= b * 2, "int32") + 4 * T.cast(a == b, "int32")

    check(body, operands(dtype), blank((3, 512), dtype), blank(512, "int32"))


@pytest.mark.parametrize(
    "dtype, quotient, remainder",
    [("int64", T.floordiv, T.floormod), ("int64", T.truncdiv, T.truncmod), ("uint64", T.floordiv, T.floormod)],
)
def test_division_is_exact(dtype, quotient, remainder):
    def body(x, y):
        for j in T.Parallel(512):
            y[0, j] = quotient(x[0, j], x[1, j])
            y[1, j] = remainder(x[0, j], x[1, j])

    x = operands(dtype)
    x[1, x[1] == 0] = 7
    x[0, 400:] -= x[0, 400:] % x[1, 400:]
    check(body, x, blank((2, 512), dtype))


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
def test_casts_round_once_and_saturate(dtype):
    def body(x, f, y, g):
        for j in T.Parallel(256):
            y[j] = T.cast(f[j], dtype)
            g[0, j] = T.cast(x[1, j], "float32")
            g[1, j] = T.cast(T.cast(x[0, j], "bfloat16"), "float32")

    f = edge_values("float32", 256)
    f[-4:] = 2.0**63, -(2.0**63), 2.0**64, 2.0**63 - 2.0**39
    check(body, operands(dtype, 256), f, blank(256, dtype), blank((2, 256)))


def test_indices_in_and_out():
    def body(index, x, y, found):
        for j in T.Parallel(50):
            y[j] = T.if_then_else(index[j] >= 0, x[index[j]], 0)
            found[j] = j - 3

    index = ints(50, -9, 60, "int64")
    index[:2] = -(2**32), -(2**40) + 5
    check(body, index, floats(60), blank(50), blank(50, "int64"))


def test_gather_and_scatter():
    def body(index, x, y):
        for j in T.Parallel(100):
            y[index[j]] = x[index[99 - j]]

    check(body, shuffled(100), operands("int64")[0], blank(100, "int64"), indexed=True)


def test_a_variable_carries_both_words_and_a_parameter_gives_both():
    def body(x, y, seed):
        for j in T.Parallel(64):
            mixed = T.alloc_var("int64")
            for k in T.serial(3):
                if x[k, j] > 0:
                    mixed = mixed ^ (T.cast(x[k, j], "int64") * seed)
            y[j] = mixed

    check(body, ints((3, 64), -(2**30), 2**31), blank(64, "int64"), np.int64(0x1234_5678_9ABC))


def test_whole_tiles_are_filled_and_copied():
    def body(x, y, z):
        T.fill(y, T.int64(-(2**40)))
        T.copy(x[0, 0:70], y[0:70])
        T.copy(y[0:60], y[1:61])
        T.copy(y, z)

    check(body, operands("int64"), blank(80, "int64"), blank(80))


def simulated(body, *values, in_region=True):
    """The arguments afterwards, once the reference agrees."""
    func, args = kernel(body, *values, in_region=in_region)
    compare(func, args, indexed=True, scalar=True)
    return args


def test_a_loop_may_start_beyond_32_bits():
    def body(x, y, first):
        for j in T.Parallel(64):
            for k in T.serial(first, first + 3):
                y[0, j] += k
            for k in T.serial(x[j], x[j] + 2):
                y[1, j] += k

    x = operands("int64")[1, -64:] >> 1
    y = simulated(body, x, np.zeros((2, 64), np.int64), np.int64(2**33 - 1))[1]
    assert (y[0] == 3 * 2**33).all() and (y[1] == 2 * x + 1).all()


def test_a_count_far_below_zero_runs_nothing():
    def body(x, y, count):
        for j in T.Parallel(count):
            y[0, j] = 1
        T.fill(y[1, 0:count], 1)
        for j in T.Parallel(64):
            for _ in T.serial(T.min(x[j], 3)):
                y[2, j] += 1

    x = np.resize([2 - 2**32, 2, 2**32 + 1, 2**31], 64)
    y = simulated(body, x, np.zeros((3, 64), np.int32), np.int64(2 - 2**32))[1]
    np.testing.assert_array_equal(y, [0 * x, 0 * x, x.clip(0, 3)])


def test_rows_between_loaded_offsets_are_counted_by_the_scalar_unit():
    def body(ends, y):
        for i in T.serial(6):
            for j in T.Parallel(ends[i + 1] - ends[i]):
                y[i, j] = 1

    ends = np.array([2**32 - 3, 2**32 + 2, 4, 9, 2**31 - 1 - 2**33, 2**31 + 6 - 2**33, 2**31 - 2**33, 0])
    func, args = kernel(body, ends, np.zeros((6, 64), np.int32))
    assert compare(func, args).op_counts["mem_bar"] == 0
    assert args[1].sum(1).tolist() == [5, 0, 5, 0, 7, 0]


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
def test_reductions(dtype):
    def body(x, y, z):
        found = T.alloc_fragment((2,), dtype)
        T.fill(found, 7)
        T.reduce_sum(x, found, dim=1, clear=False)
        T.copy(found, y[0, :])
        T.reduce_max(x, found, dim=1)
        T.copy(found, y[1, :])
        T.reduce_min(x, found, dim=1)
        T.copy(found, y[2, :])
        T.reduce_bitxor(x, found, dim=1)
        T.copy(found, y[3, :])
        T.reduce_absmax(x, z, dim=0)

    x = operands(dtype, 200)
    _, y, z, *_ = simulated(body, x, blank((4, 2), dtype), blank(200, dtype))
    assert (y == np.stack([x.sum(1) + 7, x.max(1), x.min(1), np.bitwise_xor.reduce(x, 1)])).all()
    assert (z == abs(x).max(0)).all()


def test_a_sum_of_words_carries_and_needs_no_region():
    def body(x, y):
        T.reduce_sum(x, y, dim=1)

    x = np.repeat(np.int32([[-1], [2**31 - 1]]), 1024, axis=1)
    assert simulated(body, x, blank(2, "int64"), in_region=False)[1].tolist() == [-1024, 2**41 - 1024]


def test_scans():
    def body(x, y):
        T.cummax(x, y, dim=0, reverse=True)
        T.cumsum(x, dim=1)

    x = operands("int64")[1, -100:].reshape(5, 20)
    sums, tops, *_ = simulated(body, x, blank((5, 20), "int64"))
    assert (sums == x.cumsum(1)).all() and (tops[::-1] == np.maximum.accumulate(x[::-1])).all()


def test_every_atomic_and_every_update_of_a_reducer_counts():
    def body(x, bins, y, z):
        least = T.alloc_reducer((1,), "int64", op="min")
        T.reducer_init(least)
        for j in T.Parallel(64):
            T.atomic_add(y[0, bins[j]], x[j])
            T.reducer_update(least[0], x[j])
        for j in T.Parallel(63):
            T.atomic_add(y[1, j], x[j])
            T.atomic_add(y[1, j + 1], 1)
        T.atomic_max(y[2, :], x)
        T.finalize_reducer(least, z)

    x, bins = operands("int64")[1, -64:], ints(64, 0, 5)
    _, _, y, z, *_ = simulated(body, x, bins, np.zeros((3, 64), np.int64), blank(1, "int64"))
    assert y[0].tolist() == [x[bins == k].sum() for k in range(64)] and z[0] == x.min()
    assert y[1].tolist() == [x[0], *(x[1:63] + 1), 1] and (y[2] == x.clip(0)).all()


def test_a_comparison_with_scalars_far_apart_does_not_overflow():
    def body(y, m, n):
        for j in T.Parallel(64):
            y[0, j] = T.cast(j + m < n, "int32")
            y[1, j] = T.cast(j + m >= n, "int32")
            y[2, j] = T.cast(j + m == n, "int32")
            y[3, j] = T.cast(m < j, "int32")

    func, (y, *rest, _, _) = kernel(body, blank((4, 64), "int32"), np.int64(0), np.int64(0))
    for m, n in [(-5, 2**63 - 1), (5, -(2**63)), (-(2**63), 2**63 - 1), (2**62 - 9, 2**62 + 9), (-7, 20)]:
        tilelang_pto.simulate(func, y, *rest, m, n)
        wanted = [(j + m < n, j + m >= n, j + m == n, m < j) for j in range(64)]
        np.testing.assert_array_equal(y.T, wanted)


@pytest.mark.parametrize("dtype, word", [("int64", "int32"), ("uint64", "uint16")])
def test_a_remainder_by_one_word_is_exact(dtype, word):
    def body(x, sizes, y):
        for i, j in T.Parallel(32, 64):
            size = T.cast(sizes[j], dtype)
            y[0, i, j] = x[i, j] % size
            y[1, i, j] = T.truncmod(x[i, j], size)
            y[2, i, j] = x[i, j] % (2**31 - 1)

    sizes = edge_values(word, 64)
    sizes[sizes == 0] = 3
    x = ints(32 * 64 * 8, 0, 256, "uint8").view(dtype).reshape(32, 64)
    x[:7] = np.array([0, 1, -1, 2**32, 2**32 - 1, 2**63 - 1, 1 - 2**63]).astype(dtype)[:, None]
    x[7:13] = (x[7:13] >> 33) * sizes.astype(dtype) + np.array([-1, 0, 1] * 2).astype(dtype)[:, None]
    assert check(body, x, sizes, blank((3, 32, 64), dtype)).op_counts["vcvt"] < 32 * 8
