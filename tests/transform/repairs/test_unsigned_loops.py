"""Kernel loops with unsigned variables, whose last round must release the copy that follows."""

import numpy as np
import pytest
import tilelang.ascend.language as T

import tilelang_pto
from tests.language.harness import blank, check, floats, kernel
from tilelang_pto.sim import SimError


@pytest.mark.parametrize("dtype", ["uint8", "uint32", "uint64"])
def test_scalar_stores(dtype):
    def body(x, y):
        for k in T.serial(T.cast(1, dtype), T.cast(64, dtype)):
            y[k] = x[k - T.cast(1, dtype)] + 1
        with T.SimdVF():
            for i in T.Parallel(64):
                x[i] += 1

    check(body, floats(64), blank(64), in_region=False, scalar=True)


@pytest.mark.parametrize("stages", [1, 2])
@pytest.mark.parametrize("fixed", [False, True])
def test_regions(fixed, stages):
    def body(x, y, n):
        for k in T.Pipelined(T.uint32(4) if fixed else T.min(n, T.uint32(4)), num_stages=stages):
            with T.SimdVF():
                for i in T.Parallel(64):
                    y[k, i] = x[i] + T.cast(k, "float32")

    check(body, floats(64), blank((4, 64)), np.uint32(3), in_region=False)


@pytest.mark.parametrize(("count", "rounds"), [(0, 0), (2, 2), (2**31, 3), (2**32 - 1, 3)])
def test_a_count_of_any_size(count, rounds):
    @T.prim_func
    def main(Y: T.Tensor((4, 64), "float32"), n: T.uint32):
        with T.Kernel(1):
            y = T.alloc_shared((4, 64), "float32")
            T.copy(Y, y)
            for k in T.serial(n):
                if k == 3:
                    break
                with T.SimdVF():
                    for i in T.Parallel(64):
                        y[k, i] = 1
            T.copy(y, Y)

    y = np.zeros((4, 64), np.float32)
    tilelang_pto.simulate(main, y, count)
    assert y[:, 63].tolist() == [1] * rounds + [0] * (4 - rounds)


@pytest.mark.parametrize("in_region", [True, False])
@pytest.mark.parametrize("dtype", ["uint8", "uint32"])
@pytest.mark.parametrize(("start", "stop"), [(5, 3), (3, 5), (1, 0)])
def test_a_start_past_the_end(start, stop, dtype, in_region):
    def body(y, first, last):
        for k in T.serial(first, last):
            if k >= 64:
                break
            y[k] = 1

    func, args = kernel(body, np.zeros(64, np.float32), *np.array([start, stop], dtype), in_region=in_region)
    for run in (tilelang_pto.reference, tilelang_pto.simulate):
        args[0][:] = 0
        run(func, *args)
        assert np.flatnonzero(args[0]).tolist() == list(range(start, stop))


@pytest.mark.parametrize("count", [np.uint32(2**31), np.int64(2**32), np.uint64(2**40)])
def test_a_huge_count_in_a_region_is_not_taken_for_none(count):
    def body(y, n):
        for k in T.serial(n):
            if k == 3:
                break
            y[k] = 1

    func, args = kernel(body, np.zeros(64, np.float32), count)
    with pytest.raises(SimError, match="simulated steps"):
        tilelang_pto.simulate(func, *args)
