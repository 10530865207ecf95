"""SwiGLU with clamped inputs and a weight for each token. A row of X is the gates, then the values."""

import tilelang.ascend.language as T
import torch

import tilelang_pto  # noqa: F401

tokens = T.dynamic("tokens")


def swiglu(hidden, limit=10.0, cores=64):
    @T.prim_func
    def kernel(
        X: T.Tensor((tokens, 2 * hidden), "bfloat16"),
        W: T.Tensor((tokens,), "float32"),
        Y: T.Tensor((tokens, hidden), "bfloat16"),
    ):
        with T.Kernel(cores) as core:
            x = T.alloc_shared((2 * hidden,), "bfloat16")
            y = T.alloc_shared((hidden,), "bfloat16")
            T.annotate_buffer_versions({x: 2, y: 2})
            for step in T.Pipelined(T.ceildiv(tokens - core, cores), num_stages=2):
                t = step * cores + core
                weight = W[t]
                T.copy(X[t, :], x)
                with T.SimdVF():
                    for j in T.Parallel(hidden):
                        gate = T.min(T.float32(x[j]), limit)
                        up = T.clamp(T.float32(x[hidden + j]), -limit, limit)
                        y[j] = gate / (1 + T.exp(-gate)) * up * weight
                T.copy(y, Y[t, :])

    return kernel


def swiglu_backward(hidden, limit=10.0, cores=64):
    @T.prim_func
    def kernel(
        X: T.Tensor((tokens, 2 * hidden), "bfloat16"),
        W: T.Tensor((tokens,), "float32"),
        DY: T.Tensor((tokens, hidden), "bfloat16"),
        DX: T.Tensor((tokens, 2 * hidden), "bfloat16"),
        DW: T.Tensor((tokens,), "float32"),
    ):
        with T.Kernel(cores) as core:
            x = T.alloc_shared((2 * hidden,), "bfloat16")
            dy = T.alloc_shared((hidden,), "bfloat16")
            dx = T.alloc_shared((2 * hidden,), "bfloat16")
            dw = T.alloc_shared((1,), "float32")
            T.annotate_buffer_versions({x: 2, dy: 2, dx: 2, dw: 2})
            for step in T.Pipelined(T.ceildiv(tokens - core, cores), num_stages=2):
                t = step * cores + core
                weight = W[t]
                T.copy(X[t, :], x)
                T.copy(DY[t, :], dy)
                with T.SimdVF():
                    terms = T.alloc_fragment((hidden,), "float32")
                    for j in T.Parallel(hidden):
                        a, b = T.float32(x[j]), T.float32(x[hidden + j])
                        gate, up = T.min(a, limit), T.clamp(b, -limit, limit)
                        s = 1 / (1 + T.exp(-gate))
                        terms[j] = dy[j] * s * gate * up
                        d = dy[j] * s * weight
                        dx[j] = T.if_then_else(a > limit, 0, d * up * (1 + gate * (1 - s)))
                        dx[hidden + j] = T.if_then_else(T.abs(b) > limit, 0, d * gate)
                    T.reduce_sum(terms, dw)
                T.copy(dx, DX[t, :])
                T.copy(dw, DW[t])

    return kernel


def reference(x, w, limit=10.0):
    gate, up = x.double().chunk(2, 1)
    return ((torch.nn.functional.silu(gate.clamp(max=limit)) * up.clamp(-limit, limit) * w[:, None]).to(x.dtype),)


def reference_backward(x, w, dy, limit=10.0):
    dx, dw = torch.func.vjp(lambda x, w: reference(x, w, limit), x.float(), w)[1]((dy.float(),))
    return dx.bfloat16(), dw
