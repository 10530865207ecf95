"""What the tests call equal: the same bits, but for those of a NaN and a stated tolerance on floats."""

import numpy as np


def differing(got, expected, rtol=0.0, atol=0.0, signed_zeros=True):
    """Where two arrays of one dtype and shape differ. A tolerance never applies to integers."""
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    bits = f"u{got.itemsize}"
    wrong = got.view(bits) != expected.view(bits)
    if "float" not in got.dtype.name:
        return wrong
    with np.errstate(invalid="ignore"):
        got, expected = got.astype(np.float64), expected.astype(np.float64)
        close = np.isclose(got, expected, rtol, atol, equal_nan=True)
    if signed_zeros and not atol:
        close &= (expected != 0) | ~wrong
    return wrong & ~close


def describe(wrong, got, expected):
    first = tuple(map(int, np.argwhere(wrong)[0]))
    return f"{wrong.sum()} of {wrong.size} {got.dtype} differ; {first} is {got[first]}, not {expected[first]}"


def assert_same(got, expected, rtol=0.0, atol=0.0):
    """`expected` may be a list or of another dtype, if the dtype of `got` holds its values exactly."""
    got, stated = np.asarray(got), np.asarray(expected)
    with np.errstate(invalid="ignore"):
        expected = stated.astype(got.dtype)
        assert not differing(expected.astype(stated.dtype), stated).any(), f"{got.dtype} cannot hold {stated}"
    wrong = differing(got, expected, rtol, atol)
    assert not wrong.any(), describe(wrong, got, expected)
