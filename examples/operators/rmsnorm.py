"""Weighted RMSNorm of bfloat16 rows. The forward pass saves 1 / rms for the backward pass."""

import tilelang.ascend.language as T
import torch

import tilelang_pto  # noqa: F401

tokens = T.dynamic("tokens")


def rmsnorm(hidden, eps=1e-6, rows=4, cores=64):
    @T.prim_func
    def kernel(
        X: T.Tensor((tokens, hidden), "bfloat16"),
        W: T.Tensor((hidden,), "bfloat16"),
        Y: T.Tensor((tokens, hidden), "bfloat16"),
        Rstd: T.Tensor((tokens,), "float32"),
    ):
        with T.Kernel(cores) as core:
            x = T.alloc_shared((rows, hidden), "bfloat16")
            w = T.alloc_shared((hidden,), "bfloat16")
            y = T.alloc_shared((rows, hidden), "bfloat16")
            rstd = T.alloc_shared((rows,), "float32")
            T.annotate_buffer_versions({x: 2, y: 2, rstd: 2})
            T.copy(W, w)
            for step in T.Pipelined(T.ceildiv(T.ceildiv(tokens, rows) - core, cores), num_stages=2):
                m = step * cores + core
                T.copy(X[m * rows, 0], x)
                with T.SimdVF():
                    squares = T.alloc_fragment((rows, hidden), "float32")
                    total = T.alloc_fragment((rows,), "float32")
                    for i, j in T.Parallel(rows, hidden):
                        squares[i, j] = T.float32(x[i, j]) * T.float32(x[i, j])
                    T.reduce_sum(squares, total, dim=1)
                    for i in T.Parallel(rows):
                        rstd[i] = T.rsqrt(total[i] / hidden + eps)
                    for i, j in T.Parallel(rows, hidden):
                        y[i, j] = x[i, j] * rstd[i] * w[j]
                T.copy(y, Y[m * rows, 0])
                T.copy(rstd, Rstd[m * rows])

    return kernel


def rmsnorm_backward(hidden, rows=2, cores=64):
    """Each core adds its share of the weight's gradient to DW, so that starts as zeros."""

    @T.prim_func
    def kernel(
        X: T.Tensor((tokens, hidden), "bfloat16"),
        W: T.Tensor((hidden,), "bfloat16"),
        Rstd: T.Tensor((tokens,), "float32"),
        DY: T.Tensor((tokens, hidden), "bfloat16"),
        DX: T.Tensor((tokens, hidden), "bfloat16"),
        DW: T.Tensor((hidden,), "float32"),
    ):
        with T.Kernel(cores) as core:
            x = T.alloc_shared((rows, hidden), "bfloat16")
            w = T.alloc_shared((hidden,), "bfloat16")
            rstd = T.alloc_shared((rows,), "float32")
            dy = T.alloc_shared((rows, hidden), "bfloat16")
            dx = T.alloc_shared((rows, hidden), "bfloat16")
            dw = T.alloc_shared((hidden,), "float32")
            T.annotate_buffer_versions({x: 2, rstd: 2, dy: 2, dx: 2})
            T.copy(W, w)
            T.clear(dw)
            # A last tile writes only some rows of dx, so TileLang must be told that it may have two versions.
            hints = {"multi_buffer_eligible": [x, rstd, dy, dx]}
            for step in T.Pipelined(T.ceildiv(T.ceildiv(tokens, rows) - core, cores), num_stages=2, annotations=hints):
                m = step * cores + core
                T.copy(X[m * rows, 0], x)
                T.copy(Rstd[m * rows], rstd)
                T.copy(DY[m * rows, 0], dy)
                with T.SimdVF():
                    terms = T.alloc_fragment((hidden,), "float32")
                    total = T.alloc_fragment((1,), "float32")
                    for i in T.serial(T.min(rows, tokens - m * rows)):
                        for j in T.Parallel(hidden):
                            term = x[i, j] * rstd[i] * dy[i, j]
                            dw[j] += term
                            terms[j] = term * w[j]
                        T.reduce_sum(terms, total)
                        for j in T.Parallel(hidden):
                            dx[i, j] = (T.float32(dy[i, j]) * w[j] - x[i, j] * rstd[i] * (total[0] / hidden)) * rstd[i]
                T.copy(dx, DX[m * rows, 0])
            T.set_atomic("add", "float32")
            T.copy(dw, DW)
            T.set_atomic_none()

    return kernel


def reference(x, w, eps=1e-6):
    rstd = (x.double().square().mean(1) + eps).rsqrt()
    return (x * rstd[:, None] * w).to(x.dtype), rstd.float()


def reference_backward(x, w, dy, eps=1e-6):
    dx, dw = torch.func.vjp(lambda x, w: reference(x, w, eps)[0], x.double(), w.double())[1](dy.double())
    return dx.bfloat16(), dw.float()
