"""Copies whose position or length is loaded from memory that another pipe writes."""

import numpy as np
import pytest
import tilelang.ascend.language as T

import tilelang_pto

X = np.arange(4 * 64, dtype=np.float32).reshape(4, 64)
P = np.array([2, 0, 3, 1], np.int32)


def run(step, stages):
    macro = T.macro(step)

    @T.prim_func
    def main(X: T.Tensor((4, 64), "float32"), P: T.Tensor((4,), "int32"), Y: T.Tensor((4, 64), "float32")):
        with T.Kernel(1):
            x = T.alloc_shared((64,), "float32")
            p = T.alloc_shared((4,), "int32")
            T.copy(P, p)
            for k in T.Pipelined(4, num_stages=stages):
                macro(X, Y, x, p, k)

    y = np.zeros_like(X)
    tilelang_pto.simulate(main, X, P, y)
    return y


@pytest.mark.parametrize("stages", [1, 2])
def test_rows_gathered_by_a_table(stages):
    def step(X, Y, x, p, k):
        T.copy(X[p[k], :], x)
        T.copy(x, Y[k, :])

    assert np.array_equal(run(step, stages), X[P])


def test_a_row_that_a_region_computes_under_a_guard():
    def step(X, Y, x, p, k):
        with T.SimdVF():
            for i in T.Parallel(4):
                p[i] = 3 - p[i]
        T.copy(X[T.if_then_else(k > 0, p[k - 1], 0), :], x)
        T.copy(x, Y[k, :])

    assert np.array_equal(run(step, 1), X[[0, 2, 3, 3]])


def test_lengths_from_a_table():
    def step(X, Y, x, p, k):
        T.copy(X[k, :], x)
        T.copy(x[0 : p[k] * 8 + 8], Y[k, 0 : p[k] * 8 + 8])

    assert np.array_equal(run(step, 2), np.where(np.arange(64) < P[:, None] * 8 + 8, X, 0))


def test_a_copy_in_a_task():
    def step(X, Y, x, p, k):
        with T.Task():
            T.copy(X[p[k], :], x)
        T.copy(x, Y[k, :])

    assert np.array_equal(run(step, 1), X[P])


def test_a_table_that_the_kernel_copied_to_global_memory():
    @T.prim_func
    def main(X: T.Tensor((4, 64), "float32"), P: T.Tensor((2, 4), "int32"), Y: T.Tensor((64,), "float32")):
        with T.Kernel(1):
            x = T.alloc_shared((64,), "float32")
            p = T.alloc_shared((4,), "int32")
            T.copy(P[0, :], p)
            T.copy(p, P[1, :])
            T.copy(X[P[1, 2], :], x)
            T.copy(x, Y)

    y = np.zeros(64, np.float32)
    tilelang_pto.simulate(main, X, np.stack([P, 0 * P]), y)
    assert np.array_equal(y, X[3])
