"""The comparison tells right from wrong."""

import ml_dtypes
import numpy as np
import pytest

import tilelang_pto
from tests.cli.sources import HEADER, kernel
from tilelang_pto.tools.compare import Tolerance, compare


def compared(got, want, dtype):
    return compare("Y", np.array(got, dtype), np.array(want, dtype), Tolerance())


def text(statement, dtype="float32"):
    return HEADER + kernel(statement, dtype=dtype)


FLOATS = [1, 0, -1e30, -1e30, -1e30, np.inf, np.nan]


def test_rounding_is_tolerated():
    result = compared(np.array(FLOATS) * (1 + 1e-6), FLOATS, np.float32)
    assert result.agrees and result.nans == 1


@pytest.mark.parametrize(("position", "value"), [(0, 1.001), (1, 0.001), (1, -0.0), (5, -np.inf), (6, 0), (0, np.nan)])
def test_a_wrong_float_is_found(position, value):
    result = compared([*FLOATS[:position], value, *FLOATS[position + 1 :]], FLOATS, np.float32)
    assert result.wrong == 1 and f"at [{position}]" in result.summary


@pytest.mark.parametrize(("value", "dtype"), [(10**9, np.int32), (-(2**63), np.int64), (2**64 - 2, np.uint64)])
def test_integers_are_compared_as_integers(value, dtype):
    result = compared([value + 1], [value], dtype)
    assert (result.wrong, result.error) == (1, 1) and f"got {value + 1}, expected {value}" in result.summary


def test_an_8_bit_float_may_be_one_step_off_and_a_scale_none():
    assert compared([20], [16], ml_dtypes.float8_e5m2).agrees is True
    assert compared([28], [16], ml_dtypes.float8_e5m2).agrees is False
    assert compared([8], [16], ml_dtypes.float8_e8m0fnu).agrees is False


def test_the_sign_of_a_zero_counts_unless_an_absolute_tolerance_is_given():
    sides = text("y[i] = T.abs(x[i])"), text("y[i] = T.if_then_else(x[i] < 0, -x[i], x[i])")
    inputs = {"X": np.full(128, -0.0, np.float32)}
    assert "got -0.0, expected 0.0" in str(strict := tilelang_pto.diff(*sides, inputs)) and not strict
    assert (
        "128 elements are zeros of opposite sign" in str(loose := tilelang_pto.diff(*sides, inputs, atol=1e-9))
        and loose
    )


def test_a_zero_whose_sign_comes_from_fusion_is_no_failure():
    source = text(
        'y[i] = T.cast(T.cast(x[i], "float32") * 0.1 - T.cast(x[127 - i], "float32") * 0.1, "float16")', "float16"
    )
    half = (np.arange(64) / 256 - 0.125).astype(np.float16)
    result = tilelang_pto.check(source, {"X": np.concatenate([half, half[::-1]])})
    assert result.ok and result.outputs[0].zero_signs


def test_kernels_with_no_arithmetic_get_no_tolerance():
    moved = text("y[i] = x[i]", "float16")
    clamped = text("y[i] = T.min(x[i], T.float16(1))", "float16")
    inputs = {"X": np.full(128, 1 + 2**-10, np.float16)}
    assert not tilelang_pto.diff(moved, clamped, inputs)
    assert tilelang_pto.diff(moved, clamped, inputs, rtol=2**-9)
