"""SV1: streaming addition through three fragments that never need to exist whole."""

from functools import partial

import numpy as np
import tilelang.ascend.language as T

from st_suite.bound import Work
from st_suite.case import Arrays, Case, Frame, InputSets, PrimFunc
from st_suite.kernels.common import normal


def build(frame: Frame, size: int) -> PrimFunc:
    @T.prim_func
    def sv1(A: T.Tensor((size,), "float32"), B: T.Tensor((size,), "float32"), C: T.Tensor((size,), "float32")) -> None:
        with T.Kernel(1):
            a = T.alloc_shared((size,), "float32")
            b = T.alloc_shared((size,), "float32")
            c = T.alloc_shared((size,), "float32")
            T.copy(A, a)
            T.copy(B, b)
            with frame():
                p = T.alloc_fragment((size,), "float32")
                q = T.alloc_fragment((size,), "float32")
                r = T.alloc_fragment((size,), "float32")
                for i in T.Parallel(size):
                    p[i] = a[i]
                    q[i] = b[i]
                    r[i] = p[i] + q[i]
                    c[i] = r[i]
            T.copy(c, C)

    return sv1


def inputs(size: int) -> InputSets:
    ramp, rng = np.arange(size), np.random.default_rng(1)
    return {
        "published": ((0.01 * ramp).astype(np.float32), (0.02 * ramp + 1).astype(np.float32)),
        "random": (normal(rng, size), normal(rng, size)),
    }


def golden(a: np.ndarray, b: np.ndarray) -> Arrays:
    return (a + b,)


CASES = [
    Case(
        "sv1",
        f"e{size}",
        partial(build, size=size),
        partial(inputs, size),
        golden,
        Work(12 * size, ops=size),
        twin={} if size == 256 else None,
    )
    for size in (256, 2048)
]
