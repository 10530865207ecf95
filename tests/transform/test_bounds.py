"""Scalar accesses outside `T.SimdVF` that are sure to leave their buffers, and near misses that must compile."""

import numpy as np
import tilelang.ascend.language as T

import tilelang_pto
from tests.language.harness import floats, kernel, refused

X = floats(64)


@refused("out-of-bounds", X, words=["index 64", "tile", "every run"], in_region=False)
def test_constant_index(tile):
    tile[64] = 1  # refused


@refused("out-of-bounds", X, words=["index 64", "k = 63"], in_region=False)
def test_load_one_past_the_end(x):
    for k in T.serial(64):
        x[k] = x[k + 1] * 2  # refused


@refused("out-of-bounds", X, words=["index -1", "k = 7"], in_region=False)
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
