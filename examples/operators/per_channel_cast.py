"""Quantize to float8, with a power-of-two scale for each 32 tokens of a channel."""

import tilelang.ascend.language as T
import torch

import tilelang_pto  # noqa: F401

tokens = T.dynamic("tokens")


def per_channel_cast(hidden, rows=128, cols=256, cores=64):
    """The number of tokens is a multiple of 32."""
    if hidden % cols or rows % 32:
        raise ValueError(f"cols must divide hidden, and 32 rows: they are {cols}, {hidden} and {rows}")
    groups = rows // 32

    @T.prim_func
    def kernel(
        X: T.Tensor((tokens, hidden), "bfloat16"),
        Q: T.Tensor((tokens, hidden), "float8_e4m3fn"),
        Scales: T.Tensor((tokens // 32, hidden), "float32"),
    ):
        with T.Kernel(cores) as core:
            x = T.alloc_shared((rows, cols), "bfloat16")
            q = T.alloc_shared((rows, cols), "float8_e4m3fn")
            scales = T.alloc_shared((groups, cols), "float32")
            T.annotate_buffer_versions({x: 2, q: 2, scales: 2})
            across = hidden // cols
            for step in T.Pipelined(T.ceildiv(T.ceildiv(tokens, rows) * across - core, cores), num_stages=2):
                tile = step * cores + core
                m, n = tile // across, tile % across
                T.copy(X[m * rows, n * cols], x)
                with T.SimdVF():
                    amax = T.alloc_fragment((groups, cols), "float32")
                    factor = T.alloc_fragment((groups, cols), "float32")
                    T.reduce_absmax(T.reshape(x, (groups, 32, cols)), amax, dim=1)
                    for g, j in T.Parallel(groups, cols):
                        e = T.int32(T.ceil(T.log2(T.max(amax[g, j], 1e-4) / 448)))
                        scales[g, j] = T.exp2(T.float32(e))
                        factor[g, j] = T.exp2(T.float32(-e))
                    for i, j in T.Parallel(rows, cols):
                        q[i, j] = x[i, j] * factor[i // 32, j]
                T.copy(q, Q[m * rows, n * cols])
                T.copy(scales, Scales[m * groups, n * cols])

    return kernel


def reference(x):
    peak = x.double().unflatten(0, (-1, 32)).abs().amax(1).clamp(min=1e-4)
    scales = (peak / 448).log2().ceil().exp2().float()
    return (x / scales.repeat_interleave(32, 0)).to(torch.float8_e4m3fn), scales
