"""Before a layer with hyper-connections (mHC): its input is a weighted sum of the token's residual streams."""

import tilelang.ascend.language as T
import torch

import tilelang_pto  # noqa: F401

tokens = T.dynamic("tokens")


def mhc_pre(hidden, streams=4, cores=64):
    @T.prim_func
    def kernel(
        X: T.Tensor((tokens, streams, hidden), "bfloat16"),
        Mix: T.Tensor((tokens, streams), "float32"),
        Y: T.Tensor((tokens, hidden), "bfloat16"),
    ):
        with T.Kernel(cores) as core:
            x = T.alloc_shared((streams, hidden), "bfloat16")
            mix = T.alloc_shared((streams,), "float32")
            y = T.alloc_shared((hidden,), "bfloat16")
            T.annotate_buffer_versions({x: 2, mix: 2, y: 2})
            for step in T.Pipelined(T.ceildiv(tokens - core, cores), num_stages=2):
                t = step * cores + core
                T.copy(X[t, :, :], x)
                T.copy(Mix[t, :], mix)
                with T.SimdVF():
                    for j in T.Parallel(hidden):
                        total = T.alloc_var("float32")
                        for s in T.serial(streams):
                            total += mix[s] * x[s, j]
                        y[j] = total
                T.copy(y, Y[t, :])

    return kernel


def mhc_pre_backward(hidden, streams=4, cores=64):
    """DX is Skip, the gradient that reaches the streams past the layer, plus the gradient through it."""

    @T.prim_func
    def kernel(
        X: T.Tensor((tokens, streams, hidden), "bfloat16"),
        Mix: T.Tensor((tokens, streams), "float32"),
        DY: T.Tensor((tokens, hidden), "bfloat16"),
        Skip: T.Tensor((tokens, streams, hidden), "bfloat16"),
        DX: T.Tensor((tokens, streams, hidden), "bfloat16"),
        DMix: T.Tensor((tokens, streams), "float32"),
    ):
        with T.Kernel(cores) as core:
            x = T.alloc_shared((streams, hidden), "bfloat16")
            mix = T.alloc_shared((streams,), "float32")
            dy = T.alloc_shared((hidden,), "bfloat16")
            dx = T.alloc_shared((streams, hidden), "bfloat16")
            dmix = T.alloc_shared((streams,), "float32")
            T.annotate_buffer_versions({x: 2, mix: 2, dy: 2, dx: 2, dmix: 2})
            for step in T.Pipelined(T.ceildiv(tokens - core, cores), num_stages=2):
                t = step * cores + core
                T.copy(X[t, :, :], x)
                T.copy(Mix[t, :], mix)
                T.copy(DY[t, :], dy)
                T.copy(Skip[t, :, :], dx)
                with T.SimdVF():
                    terms = T.alloc_fragment((streams, hidden), "float32")
                    for s, j in T.Parallel(streams, hidden):
                        dx[s, j] = dx[s, j] + mix[s] * dy[j]
                        terms[s, j] = T.float32(dy[j]) * x[s, j]
                    T.reduce_sum(terms, dmix, dim=1)
                T.copy(dx, DX[t, :, :])
                T.copy(dmix, DMix[t, :])

    return kernel


def reference(x, mix):
    return (torch.einsum("ts,tsh->th", mix.double(), x.double()).to(x.dtype),)


def reference_backward(x, mix, dy, skip):
    dx, dmix = torch.func.vjp(reference, x.double(), mix)[1]((dy.double(),))
    return (skip + dx).bfloat16(), dmix
