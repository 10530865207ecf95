"""NaN, infinities and rounding in a kernel's scalar code and in SIMT code."""

import itertools
import operator

import numpy as np
import pytest
import tilelang.ascend.language as T
from tvm import tirx

import tilelang_pto
from tests.cases.equality import assert_same

PAIRS = list(itertools.product([np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -2.5, 4096.0], repeat=2))
N = len(PAIRS)
PLACES = ("scalar", "simt")
ORDERS = (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne)


def operands(dtype):
    return np.array(PAIRS, dtype).T.copy()


def run(place, dtype, rows, step, result=None):
    """Runs the macro `step(y, i, a, b)` for each pair of values."""
    result = result or dtype

    @T.prim_func
    def main(X: T.Tensor((2, N), dtype), Y: T.Tensor((rows, N), result)):
        with T.Kernel(1):
            x = T.alloc_shared((2, N), dtype)
            y = T.alloc_shared((rows, N), result)
            T.copy(X, x)
            if place == "simt":
                with T.SimtVF(threads=32):
                    for i in T.Parallel(N):
                        step(y, i, x[0, i], x[1, i])
            else:
                for i in T.serial(N):
                    step(y, i, x[0, i], x[1, i])
            T.copy(y, Y)

    y = np.zeros((rows, N), result)
    tilelang_pto.simulate(main, operands(dtype), y)
    return y


def check(place, dtype, cases):
    """Each case is an expression of two floats, and the same in NumPy."""

    @T.macro
    def assign(y, row, i, value):
        y[row, i] = T.Cast(dtype, value)

    def step(y, i, a, b):
        for row, (expression, _) in enumerate(cases):
            assign(y, row, i, tirx.convert(expression(a, b)))

    with np.errstate(all="ignore"):
        for got, (_, meaning) in zip(run(place, dtype, len(cases), step), cases, strict=True):
            assert_same(got, meaning(*operands(dtype)).astype(dtype))


def chosen(test):
    return lambda a, b: T.if_then_else(test(a, b), 1.0, 0.0)


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_comparisons_and_their_negations(place, dtype):
    cases = []
    for order in ORDERS:
        cases += [
            (order, order),
            (lambda a, b, f=order: T.Not(f(a, b)), lambda a, b, f=order: ~f(a, b)),
            (lambda a, b, f=order: f(a, a),) * 2,
        ]
    check(place, dtype, [(chosen(test), meaning) for test, meaning in cases])


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_classes_and_truth(place, dtype):
    cases = [
        (lambda a, b: T.isnan(a), lambda a, b: np.isnan(a)),
        (lambda a, b: T.isinf(a), lambda a, b: np.isinf(a)),
        (lambda a, b: T.Not(T.isfinite(a)), lambda a, b: ~np.isfinite(a)),
        (lambda a, b: T.Cast("bool", a), lambda a, b: a != 0),
        (lambda a, b: T.Or(a < b, b <= a), lambda a, b: (a < b) | (b <= a)),
        (lambda a, b: T.Not(T.And(a > 0, b >= 1)), lambda a, b: ~((a > 0) & (b >= 1))),
    ]
    check(place, dtype, cases)


@pytest.mark.parametrize("place", PLACES)
def test_an_else_branch_does_not_assume_the_opposite_order(place):
    @T.macro
    def step(y, i, a, b):
        if a < b:
            y[0, i] = 1.0
        elif a >= b:
            y[0, i] = 2.0
        else:
            y[0, i] = 3.0
        y[1, i] = 0.0
        if a:
            y[1, i] = 1.0

    a, b = operands("float32")
    assert np.array_equal(run(place, "float32", 2, step), [np.select([a < b, a >= b], [1, 2], 3), a != 0])


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_arithmetic_is_not_cancelled(place, dtype):
    zero = tirx.const(0, dtype)
    cases = [
        (lambda a, b: a - a,) * 2,
        (lambda a, b: (a + b) - b,) * 2,
        (lambda a, b: a - (a + b),) * 2,
        (lambda a, b: tirx.Mul(a, zero), lambda a, b: a * 0),
        (lambda a, b: tirx.Add(a, zero), lambda a, b: a + 0),
        (lambda a, b: tirx.Div(zero, a), lambda a, b: 0 / a),
        (lambda a, b: T.Select(a < 1, a, b) - b, lambda a, b: np.where(a < 1, a, b) - b),
    ]
    check(place, dtype, cases)


@pytest.mark.parametrize("place", PLACES)
def test_folds_that_appear_only_after_inlining_and_unrolling(place):
    @T.macro
    def step(y, i, a, b):
        shifted = a + 12582912.0
        y[0, i] = shifted - 12582912.0
        for k in T.unroll(2, explicit=True):
            y[1 + k, i] = a * T.Cast("float32", k)
        y[3, i] = T.min(T.max(a, b), a)

    a, b = operands("float32")
    y = run(place, "float32", 4, step)
    with np.errstate(all="ignore"):
        assert_same(y[:3], np.stack([a + 12582912 - 12582912, a * 0, a]))
    np.testing.assert_array_equal(y[3], np.minimum(np.maximum(a, b), a))


def test_a_test_of_a_parameter_reaches_a_region():
    @T.prim_func
    def main(Y: T.Tensor((64,), "float32"), loss: T.float32):
        with T.Kernel(1):
            y = T.alloc_shared((64,), "float32")
            bad = T.Not(loss < 1.0)
            with T.SimdVF():
                for i in T.Parallel(64):
                    y[i] = T.if_then_else(bad, 1.0, 2.0)
            T.copy(y, Y)

    for loss, expected in ((np.nan, 1), (0.5, 2)):
        y = np.zeros(64, np.float32)
        tilelang_pto.simulate(main, y, loss)
        assert (y == expected).all()


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2"])
def test_comparisons_of_float8(place, dtype):
    @T.macro
    def step(y, i, a, b):
        y[0, i] = T.if_then_else(a != a, 1, 0)
        y[1, i] = T.if_then_else(a >= b, 0, 1)
        y[2, i] = T.if_then_else(a == b, 1, 0)
        y[3, i] = T.if_then_else(a < tirx.const(-1, dtype), 1, 0)

    a, b = operands(dtype).astype("float32")
    assert_same(run(place, dtype, 4, step, "int32"), np.array([a != a, ~(a >= b), a == b, a < -1], np.int32))


@pytest.mark.parametrize("place", PLACES)
def test_in_float8_nothing_cancels_and_a_maximum_does_not_saturate(place):
    @T.macro
    def step(y, i, a, b):
        y[0, i] = (a + b) - b
        y[1, i] = a / a
        y[2, i] = T.max(a, T.cast(1, a.dtype))

    def rounded(x):
        return np.nan_to_num(x.clip(-57344, 57344)).astype("float8_e5m2").astype("float32")

    a, b = operands("float8_e5m2").astype("float32")
    with np.errstate(all="ignore"):
        wanted = np.array([rounded(rounded(a + b) - b), rounded(a / a), np.maximum(a, 1)])
    assert_same(run(place, "float8_e5m2", 3, step).astype("float32"), wanted)


@pytest.mark.parametrize("place", PLACES)
def test_a_scale_may_be_nan(place):
    @T.macro
    def step(y, i, a, b):
        y[0, i] = T.if_then_else(a != a, 1, 0)
        y[1, i] = T.if_then_else(a >= b, 0, 1)

    a, b = operands("float8_e8m0fnu").astype("float32")
    assert_same(run(place, "float8_e8m0fnu", 2, step, "int32"), np.array([a != a, ~(a >= b)], np.int32))
