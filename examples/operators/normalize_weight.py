"""Divide each token's k routing weights by their sum, and keep the sum."""

import tilelang.ascend.language as T

import tilelang_pto  # noqa: F401

tokens = T.dynamic("tokens")


def normalize_weight(k, rows=128, cores=64):
    @T.prim_func
    def kernel(
        W: T.Tensor((tokens, k), "float32"),
        Total: T.Tensor((tokens,), "float32"),
        Y: T.Tensor((tokens, k), "float32"),
    ):
        with T.Kernel(cores) as core:
            w = T.alloc_shared((rows, k), "float32")
            total = T.alloc_shared((rows,), "float32")
            y = T.alloc_shared((rows, k), "float32")
            T.annotate_buffer_versions({w: 2, total: 2, y: 2})
            for step in T.Pipelined(T.ceildiv(T.ceildiv(tokens, rows) - core, cores), num_stages=2):
                m = step * cores + core
                T.copy(W[m * rows, 0], w)
                with T.SimdVF():
                    T.reduce_sum(w, total, dim=1)
                    for i in T.Parallel(rows):
                        total[i] += 1e-20
                    for i, j in T.Parallel(rows, k):
                        y[i, j] = w[i, j] / total[i]
                T.copy(total, Total[m * rows])
                T.copy(y, Y[m * rows, 0])

    return kernel


def reference(w):
    total = w.sum(1) + 1e-20
    return total, w / total[:, None]
