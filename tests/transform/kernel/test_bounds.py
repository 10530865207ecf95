"""Scalar accesses outside `T.SimdVF` that are sure to leave their buffers, and near misses that must compile."""

import numpy as np
import pytest
import tilelang.ascend.language as T
from tvm import tirx

import tilelang_pto
from tests.language.harness import assert_refused, floats, kernel, refused

X = floats(64)


@refused("out-of-bounds", X, words=["index 64", "tile", "every run"], in_region=False)
def test_constant_index(tile):
    tile[64] = 1  # refused


@refused("out-of-bounds", X, words=["index 64", "k = 63"], in_region=False)
def test_load_one_past_the_end(x):
    for k in T.serial(64):
        x[k] = x[k + 1] * 2  # refused


@refused("out-of-bounds", X, words=["index -1", "at = -1"], in_region=False)
def test_named_index_that_falls_below_zero(x):
    for k in T.serial(2, 8):
        at = 6 - k
        x[at] = 0  # refused


@refused("out-of-bounds", floats((4, 16)), words=["index 16", "axis 1", "i = 3, j = 15"], in_region=False)
def test_condition_that_reads_past_the_last_row(x):
    for i, j in T.grid(4, 16):
        if x[i, j + 1] > 0:  # refused
            x[i, j] = 0


@refused("out-of-bounds", X, words=["index 64"], in_region=False)
def test_index_made_of_named_constants(x):
    half = T.int32(32)
    whole = half + half
    x[whole] = 0  # refused


@refused("out-of-bounds", X, words=["k = 64"], in_region=False)
def test_stepped_loop_with_logic_in_the_line(x):
    for k in T.serial(0, 65, 8):
        x[k] = T.cast(k > 1 and k < 9, "float32")  # refused


@pytest.mark.parametrize("in_region", [False, True])
def test_index_from_the_end_is_named_as_written(in_region):
    def body(x):
        x[-65] = 0  # refused

    assert_refused(kernel(body, X, in_region=in_region)[0], "out-of-bounds", "index -65")


@refused("out-of-bounds", X, X, words=["i = 63"], in_region=False)
def test_threads(x, y):
    with T.SimtVF(threads=64):
        for i in T.Parallel(64):
            y[i] = x[i + 1]  # refused


def test_accesses_that_are_guarded_or_count_from_the_end():
    def body(x, n):
        for k in T.serial(70):
            if k < 64:
                x[k] += 1
        for k in T.serial(70):
            if k >= n:
                break
            x[k] += 1
        for k in T.serial(64):
            x[k] = T.if_then_else(k < 63, x[k + 1], x[-1])
        for _ in T.serial(n - 64):
            x[64] = 0
        for k in T.serial(0, 64, 8):
            x[k + 7] += 1

    func, (x, *rest) = kernel(body, X, np.int32(64), in_region=False)
    tilelang_pto.simulate(func, x, *rest)
    assert (x == np.append(X[1:], X[-1]) + 2 + (np.arange(64) % 8 == 7)).all()


def test_an_index_may_run_on_into_the_next_row():
    def body(x):
        for k in T.serial(64):
            x[0, k] = k

    func, (x, *rest) = kernel(body, floats((4, 16)), in_region=False)
    tilelang_pto.simulate(func, x, *rest)
    assert x.ravel().tolist() == list(range(64))


def test_an_unsigned_loop():
    @T.prim_func
    def main(X: T.Tensor((64,), "float32"), Y: T.Tensor((64,), "float32")):
        with T.Kernel(1):
            x = T.alloc_shared((64,), "float32")
            T.copy(X, x)
            for k in T.serial(T.uint32(1), T.uint32(64)):
                Y[k] = x[k - 1]

    y = np.zeros_like(X)
    tilelang_pto.simulate(main, X.copy(), y)
    assert (y[1:] == X[:-1]).all()


def big(body, shape=(4096,)):
    return kernel(body, np.zeros(shape, np.int32), np.zeros(4096, np.int32))[0]


def test_a_window_that_slides_past_the_end_of_a_long_nest():
    def body(a, y):
        for k in T.serial(1088):
            for i in T.Parallel(1088):
                y[i] += a[i + k]  # refused

    assert_refused(big(body, (2 * 1088 - 64,)), "out-of-bounds", "index 2112")


def test_one_stray_iteration_in_the_middle_of_a_long_nest():
    def body(a, y):
        for k in T.serial(100_000):
            for i in T.Parallel(4096):
                if k % 50_021 == 31_337 and i // 4 == 500:
                    y[i] += a[T.max(i, 5) + 2093]  # refused

    assert_refused(big(body), "out-of-bounds", "index 4096", "k = 31337", "i = 2003")


def test_a_long_triangular_nest_that_just_fits():
    def body(a, y):
        for k in T.serial(4096):
            for i in T.Parallel(4096 - k):
                y[i] += a[i + k]

    assert "vload" in tilelang_pto.emit(big(body))


def test_an_index_that_is_outside_whatever_the_data():
    def body(a, y):
        for i in T.Parallel(64):
            y[i] = a[4096 + y[i] % 4]  # refused

    assert_refused(big(body), "out-of-bounds", "index 4096")


def test_a_race_in_the_middle_of_a_long_nest():
    def body(a, y):
        for i in T.Parallel(2048):
            for k in T.serial(4096):
                if k == 2000:
                    a[i] = a[i + k - 999]  # refused

    assert_refused(big(body), "lane-dependence")


def test_a_write_conflict_in_a_long_nest():
    def body(a, y):
        for i in T.Parallel(2048):
            for k in T.serial(2048):
                a[i + k] = i  # refused

    assert_refused(big(body), "write-conflict")


@refused("out-of-bounds", X, words=["index 64", "k = 1000000"], in_region=False)
def test_scalar_access_under_a_branch_in_a_long_loop(x):
    for k in T.serial(3_000_000):
        if k % 1_000_000 == 0:
            x[T.min(k // 15_625, 64)] = 0  # refused


@refused("out-of-bounds", X, words=["index 64"], in_region=False)
def test_triangular_scalar_loops(x):
    for i in T.serial(64):
        for j in T.serial(65 - i):
            x[0] += T.exp(x[i + j])  # refused


@refused("out-of-bounds", X, words=["index 64", "k = 3"], in_region=False)
def test_region_under_a_branch(x):
    for k in T.serial(8):
        if k < 4:
            with T.SimdVF():
                for i in T.Parallel(32):
                    x[i + 11 * k] = 0  # refused


def test_the_core_index():
    @T.prim_func
    def main(Y: T.Tensor((8,), "int32")):
        with T.Kernel(8) as core:
            x = T.alloc_shared((7,), "int32")
            x[core] = core  # refused
            Y[core] = x[0]

    assert_refused(main, "out-of-bounds", "index 7")


def test_constant_global_index():
    @T.prim_func
    def main(X: T.Tensor((4, 64), "float32"), Y: T.Tensor((4,), "float32")):
        with T.Kernel(1):
            for r in T.serial(3):
                Y[r] = X[r, 70]  # refused

    assert_refused(main, "out-of-bounds", "index 70", "axis 1")


def test_constant_global_index_past_a_dynamic_size():
    columns = T.dynamic("columns")

    @T.prim_func
    def main(X: T.Tensor((4, columns), "float32"), Y: T.Tensor((4,), "float32")):
        with T.Kernel(1):
            for r in T.serial(3):
                Y[r] = X[r, 70]

    x, y = floats((4, 71)), floats(4)
    tilelang_pto.simulate(main, x, y)
    assert (y[:3] == x[:3, 70]).all()
    with pytest.raises(tilelang_pto.sim.SimError, match="index 70 is outside axis 1 of X"):
        tilelang_pto.simulate(main, floats((4, 64)), y)


def test_tilelang_guards_a_global_index_that_is_not_constant():
    @T.prim_func
    def main(X: T.Tensor((2, 50), "float32"), Y: T.Tensor((2, 60), "float32")):
        with T.Kernel(2) as row:
            with T.SimtVF(threads=64):
                for i in T.Parallel(64):
                    Y[row, i] = X[row, i]

    x, y = floats((2, 50)), floats((2, 60))
    tilelang_pto.simulate(main, x, y)
    assert (y == np.pad(x, ((0, 0), (0, 10)))).all()


def test_an_index_may_run_past_a_view_but_not_past_its_allocation():
    def reading(at):
        def body(x):
            view = tirx.decl_buffer((8,), "float32", data=x.data, scope="shared.dyn")
            x[0] = view[at]  # refused

        return kernel(body, X, in_region=False)

    func, args = reading(63)
    tilelang_pto.simulate(func, *args)
    assert args[0][0] == X[63]
    assert_refused(reading(64)[0], "out-of-bounds", "index 64")
