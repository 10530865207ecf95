"""Kernel loops with unsigned variables, whose last round must release the copy that follows."""

import numpy as np
import pytest
import tilelang.ascend.language as T

import tilelang_pto
from tests.language.harness import blank, check, floats, kernel
from tilelang_pto.sim import SimError


def output(body, size, *bounds, in_region=True):
    """What `body` leaves in `size` zeros, if the reference and the simulated code agree on it."""
    func, (y, *rest) = kernel(body, np.zeros(size, np.float32), *bounds, in_region=in_region)
    expected = y.copy()
    tilelang_pto.reference(func, expected, *rest)
    tilelang_pto.simulate(func, y, *rest)
    np.testing.assert_array_equal(y, expected)
    return y


def visited(body, *bounds, in_region, size=256):
    return np.flatnonzero(output(body, size, *bounds, in_region=in_region)).tolist()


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
@pytest.mark.parametrize("step", [1, 3])
@pytest.mark.parametrize(("start", "stop"), [(9, 3), (3, 10), (1, 0), (0, 255)])
def test_run_time_bounds(start, stop, step, dtype, in_region):
    def body(y, first, last):
        for k in T.serial(first, last, step):
            if k >= 64:
                break
            y[k] = 1

    marked = visited(body, *np.array([start, stop], dtype), in_region=in_region, size=64)
    assert marked == list(range(start, min(stop, 64), step))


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


def test_a_fixed_count_from_a_run_time_start():
    def body(x, y, first):
        for k in T.serial(first, first + 2):
            with T.SimdVF():
                for i in T.Parallel(64):
                    y[k, i] = x[k, i]

    check(body, floats((4, 64)), blank((4, 64)), np.uint32(1), in_region=False)


def test_a_step_around_a_region():
    def body(x, y, count):
        for k in T.serial(T.uint32(0), count, 2):
            with T.SimdVF():
                for i in T.Parallel(64):
                    y[k, i] = x[k, i]

    check(body, floats((4, 64)), blank((4, 64)), np.uint32(3), in_region=False)


@pytest.mark.parametrize("in_region", [True, False])
@pytest.mark.parametrize("step", [1, 3, -1, -3])
@pytest.mark.parametrize(
    ("dtype", "start", "stop"), [("int8", -100, 100), ("int8", 100, -100), ("uint8", 3, 200), ("uint16", 200, 3)]
)
def test_narrow_bounds_far_apart(dtype, start, stop, step, in_region):
    offset = 128 if dtype == "int8" else 0

    def body(y, first, last):
        for k in T.serial(first, last, step):
            y[(T.cast(k, "int32") + offset) & 255] = 1

    expected = sorted(k + offset for k in range(start, stop, step))
    assert visited(body, *np.array([start, stop], dtype), in_region=in_region) == expected


@pytest.mark.parametrize("in_region", [True, False])
def test_a_bound_that_the_author_wraps(in_region):
    def body(y, n, m):
        for k in T.serial(T.uint8(0), n - m, 50):
            y[k & 255] = 1

    assert visited(body, np.uint8(3), np.uint8(9), in_region=in_region) == list(range(0, 250, 50))


@pytest.mark.parametrize("step", [1, 3])
@pytest.mark.parametrize("dtype", ["int8", "uint8", "uint32"])
def test_bounds_per_lane(dtype, step):
    def body(y, first, last):
        for i in T.Parallel(256):
            for _ in T.serial(first[i], last[i], step):
                y[i] += 1

    bounds = np.random.default_rng(0).integers(-100 if dtype == "int8" else 0, 100, (2, 256)).astype(dtype)
    assert output(body, 256, *bounds).tolist() == [len(range(start, stop, step)) for start, stop in bounds.T.tolist()]
