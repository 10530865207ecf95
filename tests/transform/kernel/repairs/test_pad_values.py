"""The DMA's pad value is a register: a copy gets the value that was set last at run time."""

import ml_dtypes
import numpy as np
import pytest
import tilelang.ascend.language as T

import tilelang_pto


def pads(func, dtype="float32", *scalars):
    """The last element of each row, which the simulator and the reference agree on."""
    dtype = np.dtype(getattr(ml_dtypes, dtype, dtype))
    got, want = (np.zeros((3, 32 // dtype.itemsize), dtype) for _ in range(2))
    tilelang_pto.simulate(func, np.ones((3, 5), dtype), got, *scalars)
    tilelang_pto.reference(func, np.ones((3, 5), dtype), want, *scalars)
    np.testing.assert_array_equal(got, want)
    return got[:, -1].tolist()


def kernel(body, dtype="float32"):
    width = 256 // T.dtype(dtype).bits

    @T.prim_func
    def main(X: T.Tensor((3, 5), dtype), Y: T.Tensor((3, width), dtype), n: T.int32):
        with T.Kernel(1):
            row = T.alloc_shared((width,), dtype)
            T.ascend_set_copy_pad_value(10, dtype=dtype)
            body(X, Y, row, n, dtype)

    return main


@T.macro
def move(X, Y, row, r):
    T.copy(X[r, :], row[:5], data_select=True)
    T.copy(row, Y[r, :])


@T.macro
def for_the_next_round(X, Y, row, n, dtype):
    for r in T.serial(3):
        move(X, Y, row, r)
        T.ascend_set_copy_pad_value(20, dtype=dtype)


@T.macro
def under_a_branch(X, Y, row, n, dtype):
    for r in T.serial(3):
        if r == n:
            T.ascend_set_copy_pad_value(20, dtype=dtype)
        move(X, Y, row, r)


@T.macro
def for_after_the_loop(X, Y, row, n, dtype):
    for r in T.serial(n):
        T.ascend_set_copy_pad_value(T.Cast(dtype, r + 30), dtype=dtype)
    for r in T.serial(3):
        move(X, Y, row, r)


@T.macro
def in_a_while(X, Y, row, n, dtype):
    r = T.alloc_var("int32")
    while r < 3:
        move(X, Y, row, r)
        T.ascend_set_copy_pad_value(T.Cast(dtype, r + 30), dtype=dtype)
        r += 1


@T.macro
def by_another_copy(X, Y, row, n, dtype):
    for r in T.serial(3):
        move(X, Y, row, r)
        T.copy(X[r, :], row[:5], pad_value=40)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "int8", "uint16", "int32"])
def test_a_value_reaches_the_next_round(dtype):
    assert pads(kernel(for_the_next_round, dtype), dtype, 0) == [10, 20, 20]


@pytest.mark.parametrize(
    ("body", "n", "expected"),
    [
        (under_a_branch, 1, [10, 20, 20]),
        (for_after_the_loop, 0, [10, 10, 10]),
        (for_after_the_loop, 3, [32, 32, 32]),
        (in_a_while, 0, [10, 30, 31]),
        (by_another_copy, 0, [10, 40, 40]),
    ],
)
def test_control_flow_decides_the_value(body, n, expected):
    assert pads(kernel(body), "float32", n) == expected


def test_a_value_set_beside_its_copy_needs_no_variable():
    @T.macro
    def body(X, Y, row, n, dtype):
        for r in T.serial(3):
            T.copy(X[r, :], row[:5], pad_value=40)
            T.copy(row, Y[r, :])

    with tilelang_pto.disabled():
        stock = tilelang_pto.emit(kernel(body))
    assert tilelang_pto.emit(kernel(body)) == stock
