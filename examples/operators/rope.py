"""Rotary position embedding. A row of Angles is the cosines of a token, then its sines."""

import tilelang.ascend.language as T
import torch

import tilelang_pto  # noqa: F401

tokens = T.dynamic("tokens")


def rope(heads, dim, interleaved=False, rows=16, cores=64):
    """Rotates neighbouring channels if `interleaved`, and else the two halves of each head."""
    if dim % 2:
        raise ValueError(f"dim must be even, not {dim}")
    half = dim // 2

    @T.prim_func
    def kernel(
        X: T.Tensor((tokens, heads, dim), "bfloat16"),
        Angles: T.Tensor((tokens, dim), "float32"),
        Y: T.Tensor((tokens, heads, dim), "bfloat16"),
    ):
        with T.Kernel(cores) as core:
            x = T.alloc_shared((rows, heads, dim), "bfloat16")
            angles = T.alloc_shared((rows, dim), "float32")
            T.annotate_buffer_versions({x: 2, angles: 2})
            for step in T.Pipelined(T.ceildiv(T.ceildiv(tokens, rows) - core, cores), num_stages=2):
                m = step * cores + core
                T.copy(X[m * rows, 0, 0], x)
                T.copy(Angles[m * rows, 0], angles)
                with T.SimdVF():
                    for t, h, j in T.Parallel(rows, heads, half):
                        first = 2 * j if interleaved else j
                        second = 2 * j + 1 if interleaved else half + j
                        a, b = T.float32(x[t, h, first]), T.float32(x[t, h, second])
                        x[t, h, first] = a * angles[t, j] - b * angles[t, half + j]
                        x[t, h, second] = a * angles[t, half + j] + b * angles[t, j]
                T.copy(x, Y[m * rows, 0, 0])

    return kernel


def reference(x, angles, interleaved=False):
    cos, sin = angles.double()[:, None].chunk(2, 2)
    a, b = (x[..., 0::2], x[..., 1::2]) if interleaved else x.chunk(2, 2)
    return (torch.stack([a * cos - b * sin, a * sin + b * cos], 3 if interleaved else 2).flatten(2).bfloat16(),)
