"""SP6: two four-bit codes a byte, decoded through a table and optionally scaled by group."""

from functools import partial

import numpy as np
import tilelang.ascend.language as T

from st_suite.bound import Work
from st_suite.case import Arrays, Case, Frame, InputSets, PrimFunc
from st_suite.kernels.common import normal, uniform

ROWS, HIDDEN, GROUP = 32, 128, 32
BYTES, SCALES = HIDDEN // 2, HIDDEN // GROUP


@T.macro
def decode(code: T.Buffer, lut: T.Buffer, out: T.Buffer) -> None:
    for n, b in T.Parallel(ROWS, BYTES):
        z = T.Cast("int32", code[n, b])
        low = z & 15
        high = (z >> 4) & 15
        out[n, 2 * b] = lut[low]
        out[n, 2 * b + 1] = lut[high]


def build_unpack(frame: Frame) -> PrimFunc:
    @T.prim_func
    def sp6(
        Code: T.Tensor((ROWS, BYTES), "int8"), Lut: T.Tensor((16,), "float32"), Out: T.Tensor((ROWS, HIDDEN), "float32")
    ) -> None:
        with T.Kernel(1):
            code = T.alloc_shared((ROWS, BYTES), "int8")
            lut = T.alloc_shared((16,), "float32")
            out = T.alloc_shared((ROWS, HIDDEN), "float32")
            T.copy(Code, code)
            T.copy(Lut, lut)
            with frame():
                decode(code, lut, out)
            T.copy(out, Out)

    return sp6


def build_unpack_sf(frame: Frame) -> PrimFunc:
    @T.prim_func
    def sp6(
        Code: T.Tensor((ROWS, BYTES), "int8"),
        Sf: T.Tensor((ROWS, SCALES), "float32"),
        Lut: T.Tensor((16,), "float32"),
        Out: T.Tensor((ROWS, HIDDEN), "float32"),
    ) -> None:
        with T.Kernel(1):
            code = T.alloc_shared((ROWS, BYTES), "int8")
            sf = T.alloc_shared((ROWS, SCALES), "float32")
            lut = T.alloc_shared((16,), "float32")
            out = T.alloc_shared((ROWS, HIDDEN), "float32")
            T.copy(Code, code)
            T.copy(Sf, sf)
            T.copy(Lut, lut)
            with frame():
                decode(code, lut, out)
                for n, g in T.Parallel(ROWS, SCALES):
                    c = sf[n, g]
                    for u in T.serial(GROUP):
                        j = g * GROUP + u
                        out[n, j] = out[n, j] * c
            T.copy(out, Out)

    return sp6


def inputs(scaled: bool) -> InputSets:
    rng = np.random.default_rng(106)
    code = rng.integers(0, 256, (ROWS, BYTES), dtype=np.int16).astype(np.int8)
    scales = (uniform(rng, 0.5, 2, (ROWS, SCALES)),) if scaled else ()
    e2m1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6], np.float32)
    return {
        "published": (code, *scales, np.concatenate([e2m1, -e2m1])),
        # The table is an input, so code that decodes e2m1 by arithmetic is wrong.
        "another_table": (code, *scales, normal(rng, 16)),
    }


def golden(code: np.ndarray, *rest: np.ndarray) -> Arrays:
    *scales, lut = rest
    high, low = np.divmod(code.view(np.uint8), 16)
    out = lut[np.stack([low, high], axis=2)].reshape(ROWS, HIDDEN)
    return (out * scales[0].repeat(GROUP, axis=1) if scales else out,)


CASES = [
    Case(
        "sp6",
        arm,
        build,
        partial(inputs, scaled),
        golden,
        # One operation extracts a code and one looks it up.
        Work(ROWS * (BYTES + 4 * HIDDEN + scaled * 4 * SCALES) + 64, ops=(2 + scaled) * ROWS * HIDDEN),
        twin={"ARM": arm},
    )
    for arm, build, scaled in [("unpack", build_unpack, False), ("unpack_sf", build_unpack_sf, True)]
]
