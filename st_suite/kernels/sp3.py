"""SP3: one scale for each group of a row, stored as float32 or as an exponent byte."""

from functools import partial

import numpy as np
import tilelang.ascend.language as T

from st_suite.bound import Work
from st_suite.case import Arrays, Case, Frame, InputSets, PrimFunc
from st_suite.kernels.common import normal, uniform

ROWS, HIDDEN, GROUP = 32, 128, 32
SCALES = HIDDEN // GROUP


def build(frame: Frame, arm: str) -> PrimFunc:
    scale_type = "uint8" if arm == "e8m0" else "float32"

    @T.prim_func
    def sp3(
        V: T.Tensor((ROWS, HIDDEN), "float32"),
        Sf: T.Tensor((ROWS, SCALES), scale_type),
        Out: T.Tensor((ROWS, HIDDEN), "float32"),
    ) -> None:
        with T.Kernel(1):
            v = T.alloc_shared((ROWS, HIDDEN), "float32")
            sf = T.alloc_shared((ROWS, SCALES), scale_type)
            out = T.alloc_shared((ROWS, HIDDEN), "float32")
            T.copy(V, v)
            T.copy(Sf, sf)
            with frame():
                for m, g in T.Parallel(ROWS, SCALES):
                    if arm == "e8m0":
                        exponent = T.Cast("uint32", sf[m, g])
                        bits = exponent << 23
                        c = T.reinterpret(bits, "float32")
                    else:
                        c = sf[m, g]
                    for u in T.serial(GROUP):
                        j = g * GROUP + u
                        out[m, j] = v[m, j] * c
            T.copy(out, Out)

    return sp3


def inputs(arm: str) -> InputSets:
    rng = np.random.default_rng(103)
    v = normal(rng, (ROWS, HIDDEN))
    if arm == "fp32":
        return {"published": (v, uniform(rng, 0.25, 4, (ROWS, SCALES)))}
    published = rng.integers(100, 127, (ROWS, SCALES)).astype(np.uint8)
    # Bytes from 128 up show a widening that extends the sign. Magnitudes in [1, 2) keep every product normal.
    spread = rng.permutation(np.linspace(1, 254, ROWS * SCALES).astype(np.uint8)).reshape(ROWS, SCALES)
    return {"published": (v, published), "all_exponents": (np.copysign(uniform(rng, 1, 1.99, v.shape), v), spread)}


def golden(v: np.ndarray, sf: np.ndarray) -> Arrays:
    scale = np.ldexp(np.float32(1), sf.astype(np.int32) - 127) if sf.dtype == np.uint8 else sf
    return (v * scale.repeat(GROUP, axis=1),)


CASES = [
    Case(
        "sp3",
        arm,
        partial(build, arm=arm),
        partial(inputs, arm),
        golden,
        Work(ROWS * (8 * HIDDEN + scale_bytes * SCALES), ops=ROWS * HIDDEN),
        twin={"ARM": arm},
    )
    for arm, scale_bytes in [("fp32", 4), ("e8m0", 1)]
]
