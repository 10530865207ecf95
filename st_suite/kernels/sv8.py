"""SV8: block quantisation from end to end. Reduce a group, invert, spread the scale back and multiply."""

from functools import partial

import numpy as np
import tilelang.ascend.language as T

from st_suite.bound import Work
from st_suite.case import Arrays, Case, Frame, PrimFunc
from st_suite.kernels.common import F16_RTOL, F16_TINY, f16, f32
from st_suite.kernels.group_peak import COLS, ROWS, inputs, inverse_peaks, invert_peaks

GROUP = 16


def build(frame: Frame, arm: str) -> PrimFunc:
    spill = arm == "spill_dist"

    @T.prim_func
    def sv8(X: T.Tensor((ROWS, COLS), "float16"), Out: T.Tensor((ROWS, COLS), "float16")) -> None:
        with T.Kernel(1):
            x = T.alloc_shared((ROWS, COLS), "float16")
            out = T.alloc_shared((ROWS, COLS), "float16")
            if spill:
                spread = T.alloc_shared((ROWS, COLS), "float32")
            T.copy(X, x)
            with frame():
                scale = T.alloc_fragment((ROWS, COLS // GROUP), "float32")
                invert_peaks(x, scale, GROUP)
                for i, g in T.Parallel(ROWS, COLS // GROUP):
                    s = T.alloc_var("float32")
                    s = scale[i, g]
                    for t in T.serial(GROUP):
                        j = g * GROUP + t
                        if spill:
                            spread[i, j] = s
                        else:
                            out[i, j] = f16(f32(x[i, j]) * s)
                if spill:
                    for i, j in T.Parallel(ROWS, COLS):
                        factor = T.alloc_var("float32")
                        factor = spread[i, j]
                        out[i, j] = f16(f32(x[i, j]) * factor)
            T.copy(out, Out)

    return sv8


def golden(x: np.ndarray) -> Arrays:
    return ((x.astype(np.float32) * inverse_peaks(GROUP, x).repeat(GROUP, axis=1)).astype(np.float16),)


CASES = [
    Case(
        "sv8",
        arm,
        partial(build, arm=arm),
        partial(inputs, GROUP, 8),
        golden,
        # A 16-bit magnitude and maximum, two conversions and a product an element.
        Work(4 * ROWS * COLS, ops=4 * ROWS * COLS, slow_ops=ROWS * COLS // GROUP),
        rtol=F16_RTOL,
        atol=F16_TINY,
        twin={"ARM": arm},
    )
    for arm in ("live", "spill_dist")
]
