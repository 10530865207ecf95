"""Constants and small helpers that several kernels share."""

from typing import Any

import numpy as np
import tilelang.ascend.language as T

# The published sentinel: finite, and two steps above the lowest float32.
LOW = -3.402823e38
INT_MAX = 2**31 - 1
# The least scale of SV2 and SV5 to SV8.
SCALE_FLOOR = 1e-6

NO_THREAD_LAYOUT = "TileLang finds no thread layout for this shape"

# Relative tolerances: a few float32 roundings, and one float16 rounding that may fall either way.
F32_RTOL = 1e-6
F16_RTOL = 2.0**-10
F16_TINY = 2.0**-24


def f32(value: Any) -> Any:
    return T.Cast("float32", value)


def f16(value: Any) -> Any:
    return T.Cast("float16", value)


def magnitude(value: Any) -> Any:
    """|value| as the published kernels spell it, without `T.abs`."""
    return T.max(value, -value)


def normal(rng: np.random.Generator, shape: int | tuple[int, ...], dtype: Any = np.float32) -> np.ndarray:
    return rng.standard_normal(shape).astype(dtype)


def uniform(rng: np.random.Generator, low: float, high: float, shape: int | tuple[int, ...]) -> np.ndarray:
    return rng.uniform(low, high, shape).astype(np.float32)
