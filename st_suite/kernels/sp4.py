"""SP4: a copy that zeroes the padded rows, under a condition that is uniform along a row."""

import numpy as np
import tilelang.ascend.language as T

from st_suite.bound import Work
from st_suite.case import Arrays, Case, Frame, InputSets, PrimFunc
from st_suite.kernels.common import INT_MAX, normal

SLOTS, HIDDEN, PADDED = 64, 128, 16


def build(frame: Frame) -> PrimFunc:
    @T.prim_func
    def sp4(
        Buf: T.Tensor((SLOTS, HIDDEN), "float32"),
        Expert: T.Tensor((SLOTS,), "int32"),
        Out: T.Tensor((SLOTS, HIDDEN), "float32"),
    ) -> None:
        with T.Kernel(1):
            buf = T.alloc_shared((SLOTS, HIDDEN), "float32")
            expert = T.alloc_shared((SLOTS,), "int32")
            out = T.alloc_shared((SLOTS, HIDDEN), "float32")
            T.copy(Buf, buf)
            T.copy(Expert, expert)
            with frame():
                for p, j in T.Parallel(SLOTS, HIDDEN):
                    if expert[p] >= 0:
                        out[p, j] = buf[p, j]
                    else:
                        out[p, j] = 0.0
            T.copy(out, Out)

    return sp4


def inputs() -> InputSets:
    rng = np.random.default_rng(104)
    buf, expert = normal(rng, (SLOTS, HIDDEN)), np.arange(SLOTS, dtype=np.int32)
    expert[rng.choice(SLOTS, PADDED, replace=False)] = -1
    limits = rng.choice([0, -1, -2, INT_MAX, -INT_MAX - 1], SLOTS).astype(np.int32)
    return {
        "published": (buf, expert),
        "padding_is_nan": (np.where(limits[:, None] < 0, np.float32(np.nan), buf), limits),
    }


def golden(buf: np.ndarray, expert: np.ndarray) -> Arrays:
    return (np.where(expert[:, None] >= 0, buf, np.float32(0)),)


CASES = [Case("sp4", "pad25", build, inputs, golden, Work(4 * (HIDDEN * (2 * SLOTS - PADDED) + SLOTS)), twin={})]
