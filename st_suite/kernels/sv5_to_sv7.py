"""SV5, SV6 and SV7: the inverse peak of groups of 16, 32, and 64 or 128 elements."""

from functools import partial

import numpy as np
import tilelang.ascend.language as T

from st_suite.bound import Work
from st_suite.case import Arrays, Case, Frame, PrimFunc
from st_suite.kernels.common import F32_RTOL, SCALE_FLOOR, f32, magnitude
from st_suite.kernels.group_peak import COLS, ROWS, inputs, inverse_peaks, invert_peaks, magnitudes

PARTS = 4
_PRELOADING = ("keep_in_rf", "keep_in_warp")
_SUMMING = ("keep_reg", "ub_reload")


@T.macro
def preload_then_invert(x: T.Buffer, y: T.Buffer, size: int) -> None:
    held = T.alloc_fragment((ROWS, COLS // size, size), "float32")
    for i, g in T.Parallel(ROWS, COLS // size):
        for t in T.serial(size):
            held[i, g, t] = f32(x[i, g * size + t])
    invert_peaks(held, y, size, preloaded=True)


@T.macro
def invert_then_sum(x: T.Buffer, scale: T.Buffer, y: T.Buffer, sums: T.Buffer, size: int) -> None:
    invert_peaks(x, scale, size)
    for i, g in T.Parallel(ROWS, COLS // size):
        s = T.alloc_var("float32")
        s = scale[i, g]
        y[i, g] = s
        total = T.alloc_var("float32", init=0.0)
        for t in T.serial(size):
            v = f32(x[i, g * size + t])
            total = total + magnitude(v) * s
        sums[i, g] = total


@T.macro
def invert_in_parts(x: T.Buffer, parts: T.Buffer, y: T.Buffer, size: int) -> None:
    for i, g in T.Parallel(ROWS, COLS // size):
        for w in T.serial(PARTS):
            m = T.alloc_var("float32", init=0.0)
            for t in T.serial(size // PARTS):
                v = f32(x[i, g * size + w * (size // PARTS) + t])
                m = T.max(m, magnitude(v))
            parts[i, g, w] = m
    for i, g in T.Parallel(ROWS, COLS // size):
        n = T.alloc_var("float32", init=0.0)
        for w in T.serial(PARTS):
            n = T.max(n, parts[i, g, w])
        n = T.max(n, SCALE_FLOOR)
        y[i, g] = 1.0 / n


def build(frame: Frame, size: int, arm: str, output_sums: bool) -> PrimFunc:
    """The published summing arms never copy their sums out. With `output_sums` those are the output instead."""
    shape = (ROWS, COLS // size)

    @T.prim_func
    def group_inverse(X: T.Tensor((ROWS, COLS), "float16"), Y: T.Tensor(shape, "float32")) -> None:
        with T.Kernel(1):
            x = T.alloc_shared((ROWS, COLS), "float16")
            y = T.alloc_shared(shape, "float32")
            if arm in _SUMMING:
                sums = T.alloc_shared(shape, "float32")
            if arm == "ub_reload":
                scale = T.alloc_shared(shape, "float32")
            if arm == "multiwarp_ub":
                parts = T.alloc_shared((*shape, PARTS), "float32")
            T.copy(X, x)
            with frame():
                if arm == "keep_reg":
                    scale = T.alloc_fragment(shape, "float32")
                if arm in _SUMMING:
                    invert_then_sum(x, scale, y, sums, size)
                elif arm in _PRELOADING:
                    preload_then_invert(x, y, size)
                elif arm == "multiwarp_ub":
                    invert_in_parts(x, parts, y, size)
                else:
                    invert_peaks(x, y, size)
            T.copy(sums if output_sums else y, Y)

    return group_inverse


def golden(size: int, output_sums: bool, x: np.ndarray) -> Arrays:
    scale = inverse_peaks(size, x)
    if output_sums:
        return ((magnitudes(size, x).sum(axis=2, dtype=np.float64) * scale).astype(np.float32),)
    return (scale,)


def _case(kernel: str, size: int, arm: str, output_sums: bool = False) -> Case:
    elements, groups = ROWS * COLS, ROWS * COLS // size
    return Case(
        kernel,
        (f"g{size}_" if kernel == "sv7" else "") + arm + ("_sums" if output_sums else ""),
        partial(build, size=size, arm=arm, output_sums=output_sums),
        partial(inputs, size, 5 if kernel == "sv5" else 6),
        partial(golden, size, output_sums),
        # The magnitude and the maximum are exact in 16 bits. A sum adds a conversion and a multiply-add.
        Work(2 * elements + 4 * groups, ops=(3 if output_sums else 1) * elements, slow_ops=groups),
        rtol=2 * F32_RTOL if output_sums else F32_RTOL,
        twin=None if arm in _SUMMING else {"GROUP": size, "ARM": arm},
        group="extra" if output_sums else "st",
    )


CASES = [
    *(_case("sv5", 16, arm) for arm in ("ub_stream", "keep_in_rf", *_SUMMING)),
    *(_case("sv5", 16, arm, output_sums=True) for arm in _SUMMING),
    *(_case("sv6", 32, arm) for arm in ("reload", "keep_in_warp")),
    *(_case("sv7", size, arm) for size in (64, 128) for arm in ("reload", "multiwarp_ub")),
]
