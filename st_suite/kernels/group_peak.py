"""What SV5 to SV8 share: the inverse of each group's largest magnitude, as a serial recurrence on a variable."""

import numpy as np
import tilelang.ascend.language as T

from st_suite.case import InputSets
from st_suite.kernels.common import F16_TINY, SCALE_FLOOR, f32, magnitude, normal

ROWS, COLS = 64, 128


@T.macro
def invert_peaks(source: T.Buffer, target: T.Buffer, size: int, preloaded: bool = False) -> None:
    for i, g in T.Parallel(ROWS, COLS // size):
        m = T.alloc_var("float32", init=0.0)
        for t in T.serial(size):
            v = source[i, g, t] if preloaded else f32(source[i, g * size + t])
            m = T.max(m, magnitude(v))
        m = T.max(m, SCALE_FLOOR)
        target[i, g] = 1.0 / m


def inputs(size: int, seed: int) -> InputSets:
    rng = np.random.default_rng(seed)
    published = normal(rng, (ROWS, COLS), np.float16)

    clamped = published.reshape(-1, size).copy()
    clamped[::3] = 0
    clamped[1::3] = rng.integers(-12, 13, clamped[1::3].shape) * F16_TINY

    # Each position of a group holds the peak somewhere, with either sign, so no step of the fold can be lost.
    moving = published.reshape(-1, size).copy()
    groups = np.arange(len(moving))
    sets: InputSets = {"published": (published,), "zero_groups": (clamped.reshape(ROWS, COLS),)}
    for start in range(0, size, len(moving)):
        peaks = moving.copy()
        peaks[groups, (start + groups) % size] = rng.choice([-1, 1], len(groups)) * rng.uniform(8, 6e4, len(groups))
        sets[f"moving_peak_{start}"] = (peaks.reshape(ROWS, COLS),)
    return sets


def magnitudes(size: int, x: np.ndarray) -> np.ndarray:
    return np.abs(x.astype(np.float32)).reshape(ROWS, -1, size)


def inverse_peaks(size: int, x: np.ndarray) -> np.ndarray:
    return 1 / np.maximum(magnitudes(size, x).max(axis=2), np.float32(SCALE_FLOOR))
