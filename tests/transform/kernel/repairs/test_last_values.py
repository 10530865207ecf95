"""Variables that a kernel's loop overwrites without reading them."""

import numpy as np
import pytest
import tilelang.ascend.language as T

import tilelang_pto


@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_the_last_value_outlives_the_loop(dtype):
    @T.prim_func
    def main(X: T.Tensor((4,), dtype), n: T.int32):
        with T.Kernel(1):
            last = T.alloc_var(dtype, init=9)
            for t in T.serial(n):
                last = X[t]
            X[3] = last

    for n, expected in ((0, 9), (2, 6)):
        x = np.array([5, 6, 7, 8], dtype)
        tilelang_pto.simulate(main, x, n)
        assert x[3] == expected


def test_the_compilers_own_variables_in_a_loop_inside_a_while():
    @T.prim_func
    def main(X: T.Tensor((64,), "float32"), n: T.int32):
        with T.Kernel(1):
            x = T.alloc_shared((64,), "float32")
            rounds = T.alloc_var("int32", init=0)
            T.copy(X, x)
            while rounds < n:
                for t in T.serial(4):
                    amount = T.cast(t, "float32") * 0.5
                    if t > 0:
                        x[0] = x[1]
                        if t == n:
                            continue
                    with T.SimdVF():
                        for i in T.Parallel(64):
                            x[i] += amount
                rounds += 1
            T.copy(x, X)

    x = np.zeros(64, np.float32)
    tilelang_pto.simulate(main, x, 2)
    assert (x == 4).all()


def test_a_variable_that_stays_inside_its_loop_is_left_alone():
    @T.prim_func
    def main(X: T.Tensor((4,), "int32")):
        with T.Kernel(1):
            for _ in T.serial(2):
                for t in T.serial(4):
                    old = T.alloc_var("int32", init=X[t])
                    X[t] = old + 1

    assert " | " not in tilelang_pto.emit(main)
