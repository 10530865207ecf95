"""What the case modules share: the registry, and helpers that make inputs and package a case."""

import ml_dtypes
import numpy as np

BF16 = ml_dtypes.bfloat16
FP8 = ml_dtypes.float8_e4m3fn
CASES = {}


def case(build):
    CASES[build.__name__] = build
    return build


def pack(func, inputs, expected, rtol=0.0, atol=0.0):
    return {
        "func": func,
        "inputs": [np.ascontiguousarray(x) for x in inputs],
        "expected": [np.ascontiguousarray(x) for x in expected],
        "rtol": rtol,
        "atol": atol,
    }


def eighths(rng, shape, span=8, dtype=np.float32):
    """Multiples of 1/8 in [-span, span]: short sums and products stay exact in any order."""
    return (rng.integers(-8 * span, 8 * span + 1, shape) / 8).astype(dtype)
