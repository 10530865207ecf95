"""Maths functions: their error, and their values at zeros, infinities, NaN and the ends of the range."""

import numpy as np
import pytest
import tilelang.ascend.language as T

from benchmarks.maths_error import FUNCTIONS, LARGEST, SMALLEST_NORMAL, errors, samples, simulated
from tests.language.harness import agrees, blank, check, edge_values, floats, ints

SIZES = [0, SMALLEST_NORMAL, 1e-20, 0.49999997, 0.5, 1, 1.5, 2, 2.5, 3, np.pi, 10, 87, 88.7, 89, 127, 127.9, 128, 1e4]
SIZES += [2**23 - 0.5, 2**23 + 1, 2**24, 1e30, LARGEST, np.inf, np.nan]
SPECIAL = np.array([*SIZES, *np.negative(SIZES)], np.float32)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_error_and_special_values(name):
    function = FUNCTIONS[name]
    operands = samples(function, 4096)
    for operand, special in zip(operands, np.meshgrid(*[SPECIAL] * function.arity), strict=True):
        operand[: special.size] = special.ravel()
    got = simulated(function, *operands)
    wrong = errors(function, operands, got) > function.most
    assert not wrong.any(), np.transpose([*operands, got])[wrong][:8]
    with np.errstate(all="ignore"):
        exact = function.exact(*operands)
    zeros = (exact == 0) & (got == 0)
    np.testing.assert_array_equal(np.signbit(got[zeros]), np.signbit(exact[zeros]))


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_classification(dtype):
    def body(x, y):
        for i in T.Parallel(100):
            y[0, i] = T.isnan(x[i])
            y[1, i] = T.isinf(x[i])
            y[2, i] = T.isfinite(x[i])

    check(body, edge_values(dtype, 100), blank((3, 100), "bool"))


@pytest.mark.parametrize(("dtype", "rtol"), [("float16", 2**-10), ("bfloat16", 2**-7)])
def test_narrow_floats_are_computed_in_float32(dtype, rtol):
    def body(x, y):
        for i in T.Parallel(130):
            y[0, i] = T.exp(x[i])
            y[1, i] = T.tanh(x[i])
            y[2, i] = T.log2(x[i])
            y[3, i] = T.sin(x[i])
            y[4, i] = T.floor(x[i])
            y[5, i] = T.sigmoid(x[i])

    check(body, floats(130, 12, dtype), blank((6, 130), dtype), rtol=rtol)


@agrees(floats(300), blank(300), blank(8), np.float32(0.7), rtol=1e-6, lanes=256)
def test_functions_of_uniform_and_grouped_values(x, y, z, s):
    for i in T.Parallel(300):
        y[i] = x[i] * T.sin(s) * T.erf(x[0]) * T.pow(s, s)
    for g in T.Parallel(8):
        top = T.alloc_var("float32", init=0)
        for j in T.serial(32):
            top = T.max(top, T.abs(x[g * 32 + j]))
        z[g] = T.exp2(T.ceil(T.log2(top))) + T.tanh(top)


@agrees(floats(100), blank((5, 100)), ints(100, -9, 9), rtol=1e-6)
def test_integer_powers_and_other_roundings(x, y, k):
    for i in T.Parallel(100):
        y[0, i] = T.pow(x[i], 3)
        y[1, i] = T.pow(x[i], -2)
        y[2, i] = T.pow(x[i], 21)
        y[3, i] = T.round(x[i], "ties-away-from-zero")
        y[4, i] = T.copysign(x[i], x[99 - i])
        k[i] = T.pow(k[i], 5)
