"""Quantize to float8 or float4, with one scale for each group of channels of a token."""

import ml_dtypes
import tilelang.ascend.language as T
import torch

import tilelang_pto  # noqa: F401

tokens = T.dynamic("tokens")

#: For each format: its largest value, and the least magnitude that a group is taken to have.
RANGES = {"float8_e4m3fn": (448.0, 1e-4), "float4_e2m1fn": (6.0, 6.0 * 2.0**-126)}


def per_token_cast(
    hidden,
    group=32,
    dtype="bfloat16",
    out="float8_e4m3fn",
    scale="float8_e8m0fnu",
    divide=False,
    rows=8,
    cols=None,
    stages=2,
    cores=64,
    tokens=tokens,
):
    """A scale is "float32", or "float8_e8m0fnu" for the next power of two. A tile is `rows` by `cols`.

    With `divide`, values are divided by their scale. That is slower than multiplying by its inverse, and rounds once.
    """
    cols = cols or hidden
    if hidden % cols or cols % group:
        raise ValueError(f"group must divide cols, and cols hidden: they are {group}, {cols} and {hidden}")
    groups = cols // group
    top, least = RANGES[out]

    @T.prim_func
    def kernel(
        X: T.Tensor((tokens, hidden), dtype),
        Q: T.Tensor((tokens, hidden), out),
        Scales: T.Tensor((tokens, hidden // group), scale),
    ):
        with T.Kernel(cores) as core:
            x = T.alloc_shared((rows, cols), dtype)
            q = T.alloc_shared((rows, cols), out)
            scales = T.alloc_shared((rows, groups), scale)
            T.annotate_buffer_versions({x: stages, q: stages, scales: stages})
            across = hidden // cols
            for step in T.Pipelined(T.ceildiv(T.ceildiv(tokens, rows) * across - core, cores), num_stages=stages):
                tile = step * cores + core
                m, n = tile // across, tile % across
                T.copy(X[m * rows, n * cols], x)
                with T.SimdVF():
                    amax = T.alloc_fragment((rows, groups), "float32")
                    factor = T.alloc_fragment((rows, groups), "float32")
                    T.reduce_absmax(T.reshape(x, (rows, groups, group)), amax, dim=2)
                    for i, g in T.Parallel(rows, groups):
                        peak = T.max(amax[i, g], least)
                        if scale == "float32":
                            scales[i, g] = peak / top
                            factor[i, g] = peak / top if divide else top / peak
                        else:
                            e = T.int32(T.ceil(T.log2(peak / top)))
                            scales[i, g] = T.exp2(T.float32(e))
                            factor[i, g] = T.exp2(T.float32(e if divide else -e))
                    for i, j in T.Parallel(rows, cols):
                        q[i, j] = x[i, j] / factor[i, j // group] if divide else x[i, j] * factor[i, j // group]
                T.copy(q, Q[m * rows, n * cols])
                T.copy(scales, Scales[m * rows, n * groups])

    return kernel


def reference(x, group=32, out="float8_e4m3fn", scale="float8_e8m0fnu", divide=False):
    top, least = RANGES[out]
    groups = x.float().unflatten(1, (-1, group))
    peak = groups.abs().amax(2).clamp(min=least)
    scales, factor = peak / top, torch.tensor(top) / peak
    if scale != "float32":
        scales = scales.double().log2().ceil().exp2().float()
        factor = 1 / scales
    q = (groups / scales[..., None] if divide else groups * factor[..., None]).flatten(1)
    return pack_float4(q) if out == "float4_e2m1fn" else q.to(torch.float8_e4m3fn), scales.to(getattr(torch, scale))


def pack_float4(x):
    """Two values to a byte. Torch has no cast to float4."""
    codes = torch.from_numpy(x.numpy().astype(ml_dtypes.float4_e2m1fn).view("uint8"))
    return codes[:, 0::2] | codes[:, 1::2] << 4
