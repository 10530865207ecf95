import numpy as np
import pytest

from tests.cases.equality import assert_same


@pytest.mark.parametrize(
    ("dtype", "got", "expected", "rtol"),
    [
        ("float32", 0.0, -0.0, 0),
        ("float8_e4m3fn", -0.0, 0.0, 0),
        ("bfloat16", -0.0, 0.0, 0.1),
        ("float32", 1e-45, 0.0, 0),
        ("float16", np.nan, np.inf, 0.1),
        ("int64", 2**62 + 1, 2**62, 0),
        ("int32", 1001, 1000, 0.1),
    ],
)
def test_these_differ(dtype, got, expected, rtol):
    with pytest.raises(AssertionError, match="1 of 1"):
        assert_same(np.array([got], dtype), np.array([expected], dtype), rtol)


def test_the_bits_of_a_nan_and_a_stated_error_do_not_count():
    assert_same(np.array([0x7FC00000, 0xFFC00001], np.uint32).view(np.float32), [np.nan, np.nan])
    assert_same(np.float32([1.25]), [1.0], rtol=0.25)


def test_an_expected_value_is_not_rounded_to_fit():
    with pytest.raises(AssertionError, match="cannot hold"):
        assert_same(np.float16([2048]), [2049])
