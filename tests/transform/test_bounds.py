"""Scalar accesses outside `T.SimdVF` that are sure to leave their buffers, and near misses that must compile."""

import numpy as np
import pytest
import tilelang.ascend.language as T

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
