"""RMSNorm as a SIMT kernel: float4 accesses, an all-reduce over 128 threads, and `rstd` as a second output.

The body reads the weights from UB for every token. The residency pass makes that once a core.
"""

from functools import partial

import numpy as np
import tilelang.ascend.language as T

from st_suite.case import Arrays, Case, Frame, PrimFunc
from st_suite.kernels import rmsnorm
from st_suite.kernels.rmsnorm import CORES, EPSILON

THREADS = 128


def build(frame: Frame, width: int, cores: int = CORES) -> PrimFunc:
    tokens = T.dynamic("tokens")

    @T.prim_func
    def rmsnorm_simt(
        X: T.Tensor((tokens, width), "float32"),
        W: T.Tensor((width,), "float32"),
        Y: T.Tensor((tokens, width), "float32"),
        R: T.Tensor((tokens,), "float32"),
    ) -> None:
        with T.Kernel(cores) as core:
            x = T.alloc_shared((width,), "float32")
            w = T.alloc_shared((width,), "float32")
            y = T.alloc_shared((width,), "float32")
            r = T.alloc_shared((8,), "float32")
            T.copy(W, w)
            for step in T.Pipelined(T.ceildiv(tokens - core, cores), num_stages=2):
                token = step * cores + core
                T.copy(X[token, :], x)
                with frame():
                    row = T.alloc_fragment((width,), "float32")
                    squares = T.alloc_fragment((width,), "float32")
                    total = T.alloc_fragment((1,), "float32")
                    T.copy(x, row)
                    for j in T.Parallel(width):
                        squares[j] = row[j] * row[j]
                    T.reduce_sum(squares, total)
                    rstd = T.rsqrt(total[0] / width + EPSILON)
                    r[0] = rstd
                    for j in T.Parallel(width):
                        y[j] = row[j] * rstd * w[j]
                T.copy(y, Y[token, :])
                T.copy(r[0:1], R[token : token + 1])

    return rmsnorm_simt


def golden(x: np.ndarray, w: np.ndarray) -> Arrays:
    rstd = (np.mean(x.astype(np.float64) ** 2, axis=1) + EPSILON) ** -0.5
    return (*rmsnorm.golden(x, w), rstd.astype(np.float32))


CASES = [
    Case(
        "rmsnorm_simt",
        f"d{width}",
        partial(build, width=width),
        partial(rmsnorm.inputs, width, "float32"),
        golden,
        rtol=1e-5,
        twin={"WIDTH": width},
        group="product",
        threads=THREADS,
        cores=CORES,
        not_simd="it is the SIMT form of rmsnorm",
        options={"simt_vector_bits": 128},
    )
    for width in (4096, 5120, 7168)
]
