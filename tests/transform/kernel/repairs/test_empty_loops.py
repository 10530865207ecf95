"""A kernel loop with no trips must not run, though TileLang simplifies its extent as if it had some."""

import numpy as np
import pytest
import tilelang.ascend.language as T

import tilelang_pto

EXTENTS = {
    "fewer rows than cores": lambda core, n: T.ceildiv(5 - core, 8),
    "bounded at run time": lambda core, n: T.ceildiv(T.min(n, 8) - core, 8),
    "three steps for each row": lambda core, n: T.ceildiv(5 - core, 8) * 3,
    "some steps for each row": lambda core, n: T.ceildiv(5 - core, 8) * n,
    "chosen": lambda core, n: T.if_then_else(core < n, 2, 0),
    "unbounded": lambda core, n: T.ceildiv(n - core, 8),
}


def rows_on_eight_cores(extent, stages):
    @T.prim_func
    def main(X: T.Tensor((8, 64), "float32"), Y: T.Tensor((8, 64), "float32"), n: T.int32):
        with T.Kernel(8) as core:
            x = T.alloc_shared((64,), "float32")
            trips = extent(core, n)
            for _ in T.Pipelined(trips, num_stages=stages) if stages else T.serial(trips):
                T.copy(X[core, :], x)
                with T.SimdVF():
                    for i in T.Parallel(64):
                        x[i] += 1
                T.copy(x, Y[core, :])

    return main


@pytest.mark.parametrize(("name", "stages"), [*((name, 0) for name in EXTENTS), ("fewer rows than cores", 2)])
def test_cores_without_a_row_write_nothing(name, stages):
    y = np.zeros((8, 64), np.float32)
    tilelang_pto.simulate(rows_on_eight_cores(EXTENTS[name], stages), np.ones_like(y), y, 5)
    assert (y[:5] == 2).all() and not y[5:].any()


def test_an_extent_that_a_branch_bounds():
    @T.prim_func
    def main(Y: T.Tensor((4,), "int32"), n: T.int32):
        with T.Kernel(1):
            if n <= 64:
                for t in T.serial(T.ceildiv(n, 64)):
                    Y[t] = 1

    for n, expected in ((0, 0), (3, 1)):
        y = np.zeros(4, np.int32)
        tilelang_pto.simulate(main, y, n)
        assert y.tolist() == [expected, 0, 0, 0]


def test_a_loop_that_tilelang_gets_right_has_no_guard():
    assert "if " not in tilelang_pto.emit(rows_on_eight_cores(EXTENTS["unbounded"], 0)).partition("for ")[0]


def test_extents_that_a_named_condition_and_a_size_bound():
    size = T.dynamic("size")

    @T.prim_func
    def main(Y: T.Tensor((size,), "int32"), n: T.int32):
        with T.Kernel(1):
            small = n <= 64
            if small:
                for t in T.serial(T.ceildiv(n, 64)):
                    Y[t] = 1
            for t in T.serial(T.ceildiv(4 - size, 4)):
                Y[t + 1] = 1

    for length, n, expected in ((4, 0, [0, 0]), (3, 3, [1, 1])):
        y = np.zeros(length, np.int32)
        tilelang_pto.simulate(main, y, n)
        assert y[:2].tolist() == expected
