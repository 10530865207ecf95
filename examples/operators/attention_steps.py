"""The two vector steps of flash attention, each as a kernel. ../flash_attention.py sets them between the products."""

import tilelang.ascend.language as T
import torch

import tilelang_pto  # noqa: F401

tokens = T.dynamic("tokens")


def online_softmax(cols=128, scale=128**-0.5, rows=64, cores=64):
    """Takes a block of scores into each query's running maximum and sum.

    P is laid out as the cube reads it, in strips of 16 columns. In UB a spare row keeps the strips in different banks.
    """
    if cols % 16:
        raise ValueError(f"cols must be a multiple of 16, not {cols}")

    @T.prim_func
    def kernel(
        S: T.Tensor((tokens, cols), "float32"),
        Peak: T.Tensor((tokens,), "float32"),
        Total: T.Tensor((tokens,), "float32"),
        NewPeak: T.Tensor((tokens,), "float32"),
        NewTotal: T.Tensor((tokens,), "float32"),
        Alpha: T.Tensor((tokens,), "float32"),
        P: T.Tensor((cols // 16, tokens, 16), "bfloat16"),
    ):
        with T.Kernel(cores) as core:
            s = T.alloc_shared((rows, cols), "float32")
            peak = T.alloc_shared((rows,), "float32")
            total = T.alloc_shared((rows,), "float32")
            alpha = T.alloc_shared((rows,), "float32")
            p = T.alloc_shared((cols // 16, rows + 1, 16), "bfloat16")
            T.annotate_buffer_versions({s: 2, peak: 2, total: 2, alpha: 2, p: 2})
            for step in T.Pipelined(T.ceildiv(T.ceildiv(tokens, rows) - core, cores), num_stages=2):
                m = step * cores + core
                T.copy(S[m * rows, 0], s)
                T.copy(Peak[m * rows], peak)
                T.copy(Total[m * rows], total)
                with T.SimdVF():
                    e = T.alloc_fragment((rows, cols), "float32")
                    top = T.alloc_fragment((rows,), "float32")
                    part = T.alloc_fragment((rows,), "float32")
                    T.reduce_max(s, top, dim=1)
                    for i in T.Parallel(rows):
                        new = T.max(peak[i], top[i] * scale)
                        alpha[i] = T.exp(peak[i] - new)
                        peak[i] = new
                    for i, j in T.Parallel(rows, cols):
                        e[i, j] = T.exp(s[i, j] * scale - peak[i])
                        p[j // 16, i, j % 16] = e[i, j]
                    T.reduce_sum(e, part, dim=1)
                    for i in T.Parallel(rows):
                        total[i] = total[i] * alpha[i] + part[i]
                T.copy(peak, NewPeak[m * rows])
                T.copy(total, NewTotal[m * rows])
                T.copy(alpha, Alpha[m * rows])
                T.copy(p[:, :rows, :], P[:, m * rows : (m + 1) * rows, :])

    return kernel


def rescale(cols=128, rows=64, cores=64):
    """Scales the output so far to the new maximum, and adds the new block's share."""

    @T.prim_func
    def kernel(
        Old: T.Tensor((tokens, cols), "float32"),
        Alpha: T.Tensor((tokens,), "float32"),
        Share: T.Tensor((tokens, cols), "float32"),
        New: T.Tensor((tokens, cols), "float32"),
    ):
        with T.Kernel(cores) as core:
            out = T.alloc_shared((rows, cols), "float32")
            alpha = T.alloc_shared((rows,), "float32")
            share = T.alloc_shared((rows, cols), "float32")
            T.annotate_buffer_versions({out: 2, alpha: 2, share: 2})
            for step in T.Pipelined(T.ceildiv(T.ceildiv(tokens, rows) - core, cores), num_stages=2):
                m = step * cores + core
                T.copy(Old[m * rows, 0], out)
                T.copy(Alpha[m * rows], alpha)
                T.copy(Share[m * rows, 0], share)
                with T.SimdVF():
                    for i, j in T.Parallel(rows, cols):
                        out[i, j] = out[i, j] * alpha[i] + share[i, j]
                T.copy(out, New[m * rows, 0])

    return kernel


def reference_softmax(s, peak, total, scale=128**-0.5):
    scaled = s.double() * scale
    new = torch.maximum(peak, scaled.amax(1))
    e, alpha = (scaled - new[:, None]).exp(), (peak - new).exp()
    strips = e.unflatten(1, (-1, 16)).transpose(0, 1).contiguous()
    return new.float(), (total * alpha + e.sum(1)).float(), alpha.float(), strips.bfloat16()


def reference_rescale(old, alpha, share):
    return ((old.double() * alpha[:, None] + share).float(),)
