"""Dequantize float8, with one scale for each 32 channels of a token, to bfloat16."""

import tilelang.ascend.language as T

import tilelang_pto  # noqa: F401

tokens = T.dynamic("tokens")


def cast_back(hidden, scale="float8_e8m0fnu", rows=8, cores=64):
    if hidden % 32:
        raise ValueError(f"hidden must be a multiple of 32, not {hidden}")

    @T.prim_func
    def kernel(
        Q: T.Tensor((tokens, hidden), "float8_e4m3fn"),
        Scales: T.Tensor((tokens, hidden // 32), scale),
        Y: T.Tensor((tokens, hidden), "bfloat16"),
    ):
        with T.Kernel(cores) as core:
            q = T.alloc_shared((rows, hidden), "float8_e4m3fn")
            scales = T.alloc_shared((rows, hidden // 32), scale)
            y = T.alloc_shared((rows, hidden), "bfloat16")
            T.annotate_buffer_versions({q: 2, scales: 2, y: 2})
            for step in T.Pipelined(T.ceildiv(T.ceildiv(tokens, rows) - core, cores), num_stages=2):
                m = step * cores + core
                T.copy(Q[m * rows, 0], q)
                T.copy(Scales[m * rows, 0], scales)
                with T.SimdVF():
                    for i, j in T.Parallel(rows, hidden):
                        y[i, j] = T.float32(q[i, j]) * T.float32(scales[i, j // 32])
                T.copy(y, Y[m * rows, 0])

    return kernel


def reference(q, scales):
    return ((q.float() * scales.float().repeat_interleave(32, 1)).bfloat16(),)
