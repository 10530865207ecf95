"""RMSNorm: y = x / sqrt(mean(x^2) + eps) * w for each token, computed in float32."""

from functools import partial

import ml_dtypes
import numpy as np
import tilelang.ascend.language as T

from st_suite.bound import Work
from st_suite.case import Arrays, Case, Frame, InputSets, PrimFunc
from st_suite.kernels.common import NO_THREAD_LAYOUT, f32

CORES, EPSILON = 4, 1e-6
_NUMPY_TYPES = {"float32": np.float32, "bfloat16": ml_dtypes.bfloat16}


@T.macro
def streaming(x: T.Buffer, w: T.Buffer, y: T.Buffer, width: int) -> None:
    squares = T.alloc_reducer((1,), "float32", op="sum")
    total = T.alloc_fragment((1,), "float32")
    T.reducer_init(squares)
    for j in T.Parallel(width):
        T.reducer_update(squares[0], f32(x[j]) * f32(x[j]))
    T.finalize_reducer(squares, total)
    rstd = T.rsqrt(total[0] / width + EPSILON)
    for j in T.Parallel(width):
        y[j] = T.Cast(y.dtype, f32(x[j]) * rstd * f32(w[j]))


@T.macro
def fragments(x: T.Buffer, w: T.Buffer, y: T.Buffer, width: int) -> None:
    row = T.alloc_fragment((width,), "float32")
    squares = T.alloc_fragment((width,), "float32")
    total = T.alloc_fragment((1,), "float32")
    for j in T.Parallel(width):
        row[j] = f32(x[j])
    for j in T.Parallel(width):
        squares[j] = row[j] * row[j]
    T.reduce_sum(squares, total)
    rstd = T.rsqrt(total[0] / width + EPSILON)
    for j in T.Parallel(width):
        y[j] = T.Cast(y.dtype, row[j] * rstd * f32(w[j]))


def build(frame: Frame, width: int, dtype: str, style: str) -> PrimFunc:
    tokens = T.dynamic("tokens")
    body = {"streaming": streaming, "fragments": fragments}[style]

    @T.prim_func
    def rmsnorm(
        X: T.Tensor((tokens, width), dtype), W: T.Tensor((width,), dtype), Y: T.Tensor((tokens, width), dtype)
    ) -> None:
        with T.Kernel(CORES) as core:
            x = T.alloc_shared((width,), dtype)
            w = T.alloc_shared((width,), dtype)
            y = T.alloc_shared((width,), dtype)
            T.copy(W, w)
            for step in T.Pipelined(T.ceildiv(tokens - core, CORES), num_stages=2):
                token = step * CORES + core
                T.copy(X[token, :], x)
                with frame():
                    body(x, w, y, width)
                T.copy(y, Y[token, :])

    return rmsnorm


def inputs(width: int, dtype: str) -> InputSets:
    rng = np.random.default_rng(202)
    x, w = rng.standard_normal((CORES, width)), rng.uniform(0.5, 1.5, width)
    # Rows so small that epsilon decides, rows whose squares overflow 16 bits, and a row that is all in its tail.
    extremes = rng.standard_normal((11, width)) * np.logspace(-5, 5, 11)[:, None]
    extremes[4] = 0
    extremes[6, :-1] = 0
    rows = {"random": x, "extreme_rows": extremes, "one_token": x[:1]}
    return {name: (values.astype(_NUMPY_TYPES[dtype]), w.astype(_NUMPY_TYPES[dtype])) for name, values in rows.items()}


def golden(x: np.ndarray, w: np.ndarray) -> Arrays:
    wide = x.astype(np.float64)
    rms = np.sqrt(np.mean(wide**2, axis=1, keepdims=True) + EPSILON)
    return ((wide / rms * w.astype(np.float64)).astype(x.dtype),)


def _case(width: int, dtype: str, style: str) -> Case:
    narrow = dtype == "bfloat16"
    return Case(
        "rmsnorm",
        f"d{width}_{'bf16' if narrow else 'f32'}_{style}",
        partial(build, width=width, dtype=dtype, style=style),
        partial(inputs, width, dtype),
        golden,
        # A multiply-add and two products an element, and in bfloat16 three conversions.
        Work((6 if narrow else 12) * width, ops=(6 if narrow else 3) * width),
        rtol=2.0**-7 if narrow else 1e-5,
        twin={"WIDTH": width, "DTYPE": "bf16" if narrow else "f32"},
        group="product",
        threads=128,
        cores=CORES,
        not_simt=NO_THREAD_LAYOUT if width % 128 else "",
    )


CASES = [
    _case(width, dtype, style)
    for dtype in _NUMPY_TYPES
    for width in (4096, 5120, 7168, 3001)
    for style in ("streaming", "fragments")
]
