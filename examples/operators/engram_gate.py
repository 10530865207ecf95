"""Engram's gate: each stream gains the looked-up value, scaled by how well the stream and its key agree.

KV holds a key for each stream, and then the value that they share.
"""

import tilelang.ascend.language as T
import torch

import tilelang_pto  # noqa: F401

tokens = T.dynamic("tokens")


def engram_gate(hidden, streams=4, eps=1e-6, least=1e-6, cores=64):
    @T.prim_func
    def kernel(
        X: T.Tensor((tokens, streams, hidden), "bfloat16"),
        KV: T.Tensor((tokens, streams + 1, hidden), "bfloat16"),
        W: T.Tensor((streams, hidden), "float32"),
        Y: T.Tensor((tokens, streams, hidden), "bfloat16"),
    ):
        with T.Kernel(cores) as core:
            x = T.alloc_shared((streams, hidden), "bfloat16")
            kv = T.alloc_shared((streams + 1, hidden), "bfloat16")
            w = T.alloc_shared((streams, hidden), "float32")
            T.annotate_buffer_versions({x: 2, kv: 2})
            T.copy(W, w)
            for step in T.Pipelined(T.ceildiv(tokens - core, cores), num_stages=2):
                t = step * cores + core
                T.copy(X[t, :, :], x)
                T.copy(KV[t, :, :], kv)
                with T.SimdVF():
                    xx = T.alloc_fragment((streams, hidden), "float32")
                    kk = T.alloc_fragment((streams, hidden), "float32")
                    xk = T.alloc_fragment((streams, hidden), "float32")
                    x_norm = T.alloc_fragment((streams,), "float32")
                    key_norm = T.alloc_fragment((streams,), "float32")
                    dot = T.alloc_fragment((streams,), "float32")
                    gate = T.alloc_fragment((streams,), "float32")
                    for s, j in T.Parallel(streams, hidden):
                        a, key = T.float32(x[s, j]), T.float32(kv[s, j])
                        xx[s, j] = a * a
                        kk[s, j] = key * key
                        xk[s, j] = a * w[s, j] * key
                    T.reduce_sum(xx, x_norm, dim=1)
                    T.reduce_sum(kk, key_norm, dim=1)
                    T.reduce_sum(xk, dot, dim=1)
                    for s in T.Parallel(streams):
                        norms = T.rsqrt(x_norm[s] / hidden + eps) * T.rsqrt(key_norm[s] / hidden + eps)
                        score = dot[s] * norms * hidden**-0.5
                        gate[s] = T.sigmoid(T.copysign(T.sqrt(T.max(T.abs(score), least)), score))
                    for s, j in T.Parallel(streams, hidden):
                        x[s, j] = x[s, j] + gate[s] * kv[streams, j]
                T.copy(x, Y[t, :, :])

    return kernel


def reference(x, kv, w, eps=1e-6, least=1e-6):
    hidden = x.shape[2]
    a, key = (torch.nn.functional.rms_norm(v.double(), [hidden], eps=eps) for v in (x, kv[:, :-1]))
    score = (a * w * key).sum(2, keepdim=True) * hidden**-0.5
    return ((x + score.abs().clamp(min=least).sqrt().copysign(score).sigmoid() * kv[:, -1:]).bfloat16(),)
