"""SV2: fold each row into per-lane scales, then divide the row by them."""

from functools import partial

import numpy as np
import tilelang.ascend.language as T

from st_suite.bound import Work
from st_suite.case import Arrays, Case, Frame, InputSets, PrimFunc
from st_suite.kernels.common import F16_RTOL, F16_TINY, NO_THREAD_LAYOUT, SCALE_FLOOR, f16, f32, magnitude, normal


def build(frame: Frame, rows: int, cols: int, width: int, arm: str) -> PrimFunc:
    keep, reload = arm == "input_keep", arm == "reload"

    @T.prim_func
    def sv2(X: T.Tensor((rows, cols), "float16"), Out: T.Tensor((rows, cols), "float16")) -> None:
        with T.Kernel(1):
            x = T.alloc_shared((rows, cols), "float16")
            out = T.alloc_shared((rows, cols), "float16")
            if reload:
                spilled = T.alloc_shared((rows, width), "float32")
            T.copy(X, x)
            with frame():
                if keep:
                    held = T.alloc_fragment((rows, cols), "float32")
                scale = T.alloc_fragment((rows, width), "float32")
                for i, lane in T.Parallel(rows, width):
                    m = T.alloc_var("float32", init=SCALE_FLOOR)
                    for n in T.serial(cols // width):
                        j = n * width + lane
                        v = f32(x[i, j])
                        if keep:
                            held[i, j] = v
                        m = T.max(m, magnitude(v))
                    scale[i, lane] = T.max(m, SCALE_FLOOR)
                    if reload:
                        spilled[i, lane] = scale[i, lane]
                for i, lane in T.Parallel(rows, width):
                    s = T.alloc_var("float32")
                    s = spilled[i, lane] if reload else scale[i, lane]
                    for n in T.serial(cols // width):
                        j = n * width + lane
                        out[i, j] = f16((held[i, j] if keep else f32(x[i, j])) / s)
            T.copy(out, Out)

    return sv2


def inputs(rows: int, cols: int) -> InputSets:
    rng = np.random.default_rng(2)
    published = normal(rng, (rows, cols), np.float16)
    # With one fold step every ordinary element gives 1 or -1. Only those under the floor give anything else.
    tiny = (rng.integers(-24, 25, (rows, cols)) * F16_TINY).astype(np.float16)
    tiny[1] = 0
    return {"published": (published,), "under_the_floor": (tiny,)}


def golden(width: int, x: np.ndarray) -> Arrays:
    folded = x.astype(np.float32).reshape(len(x), -1, width)
    scale = np.maximum(np.abs(folded).max(axis=1, keepdims=True), np.float32(SCALE_FLOOR))
    return ((folded / scale).astype(np.float16).reshape(x.shape),)


def _case(rows: int, cols: int, arm: str, width: int = 32) -> Case:
    size, wide = rows * cols, width == 64
    return Case(
        "sv2",
        f"r{rows}_c{cols}_{arm}" + ("_fold64" if wide else ""),
        partial(build, rows=rows, cols=cols, width=width, arm=arm),
        partial(inputs, rows, cols),
        partial(golden, width),
        # Two conversions, a magnitude and a maximum an element.
        Work(4 * size, ops=3 * size, slow_ops=size),
        rtol=F16_RTOL,
        atol=F16_TINY,
        twin={"ROWS": rows, "COLS": cols, "ARM": arm} if wide else None,
        group="extra" if wide else "st",
        threads=width,
        not_simt=NO_THREAD_LAYOUT if (arm, cols) == ("input_keep", 2 * width) else "",
    )


_TWINNED = [(16, 64, "input_keep"), (32, 64, "input_stream"), (32, 64, "reload"), (32, 128, "input_stream")]
CASES = [
    _case(32, 32, "frag_live"),
    _case(32, 32, "reload"),
    _case(16, 32, "input_keep"),
    *(_case(*shape) for shape in _TWINNED),
    # The published twin folds 64 wide, which is another function, so these are the cases that compare with it.
    *(_case(*shape, width=64) for shape in _TWINNED),
]
