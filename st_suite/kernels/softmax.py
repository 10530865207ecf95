"""Softmax along each row, a tile of rows to a launch."""

from functools import partial

import numpy as np
import tilelang.ascend.language as T

from st_suite.bound import Work
from st_suite.case import Arrays, Case, Frame, InputSets, PrimFunc
from st_suite.kernels.common import normal

CORES, TILE = 4, 8


def build(frame: Frame, cols: int) -> PrimFunc:
    tiles = T.dynamic("tiles")

    @T.prim_func
    def softmax(X: T.Tensor((tiles, TILE, cols), "float32"), Y: T.Tensor((tiles, TILE, cols), "float32")) -> None:
        with T.Kernel(CORES) as core:
            x = T.alloc_shared((TILE, cols), "float32")
            y = T.alloc_shared((TILE, cols), "float32")
            for step in T.Pipelined(T.ceildiv(tiles - core, CORES), num_stages=2):
                tile = step * CORES + core
                T.copy(X[tile, :, :], x)
                with frame():
                    e = T.alloc_fragment((TILE, cols), "float32")
                    top = T.alloc_fragment((TILE,), "float32")
                    total = T.alloc_fragment((TILE,), "float32")
                    for i, j in T.Parallel(TILE, cols):
                        e[i, j] = x[i, j]
                    T.reduce_max(e, top, dim=1)
                    for i, j in T.Parallel(TILE, cols):
                        e[i, j] = T.exp(e[i, j] - top[i])
                    T.reduce_sum(e, total, dim=1)
                    for i in T.Parallel(TILE):
                        total[i] = 1.0 / total[i]
                    for i, j in T.Parallel(TILE, cols):
                        y[i, j] = e[i, j] * total[i]
                T.copy(y, Y[tile, :, :])

    return softmax


def inputs(cols: int) -> InputSets:
    rng = np.random.default_rng(203)
    random = 3 * normal(rng, (CORES, TILE, cols))
    extremes = 3 * normal(rng, (9, TILE, cols))
    extremes[:, 0] += 500
    extremes[:, 1] -= 500
    extremes[:, 2, 50:] = -np.inf
    extremes[:, 3, :-1] = -np.inf
    return {"random": (random,), "extreme_rows": (extremes,)}


def golden(x: np.ndarray) -> Arrays:
    e = np.exp(x.astype(np.float64) - x.max(axis=2, keepdims=True))
    return ((e / e.sum(axis=2, keepdims=True)).astype(np.float32),)


CASES = [
    Case(
        "softmax",
        f"n{cols}",
        partial(build, cols=cols),
        partial(inputs, cols),
        golden,
        # A maximum, a sum, a product and an exponential an element.
        Work(8 * TILE * cols, ops=3 * TILE * cols, slow_ops=TILE * cols),
        rtol=1e-5,
        twin={"COLS": cols},
        group="product",
        cores=CORES,
    )
    for cols in (200, 512, 1024)
]
