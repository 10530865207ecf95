"""CF4: a two-level lane-varying branch with three outcomes."""

from functools import partial

import numpy as np
import tilelang.ascend.language as T

from st_suite.bound import Work
from st_suite.case import Arrays, Case, Frame, InputSets, PrimFunc
from st_suite.kernels.common import normal, uniform

SIZE = 256


def build(frame: Frame) -> PrimFunc:
    @T.prim_func
    def cf4(
        A: T.Tensor((SIZE,), "float32"),
        Scale: T.Tensor((SIZE,), "float32"),
        Lo: T.Tensor((1,), "float32"),
        Hi: T.Tensor((1,), "float32"),
        Y: T.Tensor((SIZE,), "float32"),
    ) -> None:
        with T.Kernel(1):
            a = T.alloc_shared((SIZE,), "float32")
            scale = T.alloc_shared((SIZE,), "float32")
            lo = T.alloc_shared((1,), "float32")
            hi = T.alloc_shared((1,), "float32")
            out = T.alloc_shared((SIZE,), "float32")
            T.copy(A, a)
            T.copy(Scale, scale)
            T.copy(Lo, lo)
            T.copy(Hi, hi)
            with frame():
                x = T.alloc_fragment((SIZE,), "float32")
                y = T.alloc_fragment((SIZE,), "float32")
                for i in T.Parallel(SIZE):
                    x[i] = a[i]
                for i in T.Parallel(SIZE):
                    high = hi[0]
                    low = lo[0]
                    if x[i] > high:
                        y[i] = high
                    elif x[i] < low:
                        y[i] = low
                    else:
                        y[i] = x[i] * scale[i]
                for i in T.Parallel(SIZE):
                    out[i] = y[i]
            T.copy(out, Y)

    return cf4


def inputs(percent: int) -> InputSets:
    rng = np.random.default_rng(14)
    scale = 1 + np.float32(0.5) * normal(rng, SIZE)
    inside = round(SIZE * percent / 100)
    above = (SIZE - inside) // 2
    pieces = [(-0.99, 0.99, inside), (1.01, 3, above), (-3, -1.01, SIZE - inside - above)]
    a = rng.permutation(np.concatenate([uniform(rng, *piece) for piece in pieces]))
    lo, hi = np.array([[-1], [1]], np.float32)
    edges = a.copy()
    edges[::4] = np.resize([-1, 1, np.nan, np.inf, -np.inf], SIZE // 4)
    return {
        "published": (a, scale, lo, hi),
        "on_the_bounds": (edges, scale, lo, hi),
        # Between crossed bounds both tests hold, which shows their order.
        "crossed_bounds": (a, scale, 2 * hi, lo / 2),
    }


def golden(a: np.ndarray, scale: np.ndarray, lo: np.ndarray, hi: np.ndarray) -> Arrays:
    return (np.where(a > hi, hi, np.where(a < lo, lo, a * scale)),)


CASES = [
    Case("cf4", f"pfat{percent}", build, partial(inputs, percent), golden, Work(12 * SIZE + 8, ops=4 * SIZE), twin={})
    for percent in (5, 25)
]
