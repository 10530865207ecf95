"""Quantize to float8, with a power-of-two scale for each block of 32 tokens by 32 channels."""

import tilelang.ascend.language as T
import torch

import tilelang_pto  # noqa: F401

tokens = T.dynamic("tokens")


def per_block_cast(hidden, cols=1024, cores=64):
    if hidden % cols or cols % 32:
        raise ValueError(f"32 must divide cols, and cols hidden: they are {cols} and {hidden}")
    blocks = cols // 32

    @T.prim_func
    def kernel(
        X: T.Tensor((tokens, hidden), "bfloat16"),
        Q: T.Tensor((tokens, hidden), "float8_e4m3fn"),
        Scales: T.Tensor((T.ceildiv(tokens, 32), hidden // 32), "float32"),
    ):
        with T.Kernel(cores) as core:
            x = T.alloc_shared((32, cols), "bfloat16")
            q = T.alloc_shared((32, cols), "float8_e4m3fn")
            scales = T.alloc_shared((blocks,), "float32")
            T.annotate_buffer_versions({x: 2, q: 2, scales: 2})
            across = hidden // cols
            for step in T.Pipelined(T.ceildiv(T.ceildiv(tokens, 32) * across - core, cores), num_stages=2):
                tile = step * cores + core
                m, n = tile // across, tile % across
                if tokens - m * 32 < 32:
                    T.clear(x)  # Rows past the last token must not count towards a scale.
                T.copy(X[m * 32, n * cols], x)
                with T.SimdVF():
                    columns = T.alloc_fragment((cols,), "float32")
                    amax = T.alloc_fragment((blocks,), "float32")
                    factor = T.alloc_fragment((blocks,), "float32")
                    T.reduce_absmax(x, columns, dim=0)
                    T.reduce_max(T.reshape(columns, (blocks, 32)), amax, dim=1)
                    for b in T.Parallel(blocks):
                        e = T.int32(T.ceil(T.log2(T.max(amax[b], 1e-4) / 448)))
                        scales[b] = T.exp2(T.float32(e))
                        factor[b] = T.exp2(T.float32(-e))
                    for i, j in T.Parallel(32, cols):
                        q[i, j] = x[i, j] * factor[j // 32]
                T.copy(q, Q[m * 32, n * cols])
                T.copy(scales, Scales[m, n * blocks])

    return kernel


def reference(x):
    peak = torch.nn.functional.max_pool2d(x.double().abs()[None], 32, ceil_mode=True)[0].clamp(min=1e-4)
    scales = (peak / 448).log2().ceil().exp2().float()
    return (x / scales.repeat_interleave(32, 0).repeat_interleave(32, 1)[: len(x)]).to(torch.float8_e4m3fn), scales
