"""Engram's n-gram hash: the row of each embedding table that a token's last 2, 3, ... ids select, in int64."""

import tilelang.ascend.language as T
import torch

import tilelang_pto  # noqa: F401

tokens = T.dynamic("tokens")


def engram_hash(layers=2, ngram=3, tables=8, rows=128, cores=64):
    cols = (ngram - 1) * tables

    @T.prim_func
    def kernel(
        Ids: T.Tensor((tokens, ngram), "int32"),
        Multipliers: T.Tensor((layers, ngram), "int64"),
        Sizes: T.Tensor((layers, cols), "int32"),
        Offsets: T.Tensor((layers, cols), "int32"),
        Y: T.Tensor((layers, tokens, cols), "int32"),
    ):
        with T.Kernel(cores) as core:
            ids = T.alloc_shared((rows, ngram), "int32")
            multipliers = T.alloc_shared((layers, ngram), "int64")
            sizes = T.alloc_shared((layers, cols), "int32")
            offsets = T.alloc_shared((layers, cols), "int32")
            y = T.alloc_shared((layers, rows, cols), "int32")
            T.annotate_buffer_versions({ids: 2, y: 2})
            T.copy(Multipliers, multipliers)
            T.copy(Sizes, sizes)
            T.copy(Offsets, offsets)
            for step in T.Pipelined(T.ceildiv(T.ceildiv(tokens, rows) - core, cores), num_stages=2):
                m = step * cores + core
                T.copy(Ids[m * rows, 0], ids)
                with T.SimdVF():
                    for n, t, c in T.Parallel(layers, rows, cols):
                        mixed = T.alloc_var("int64")
                        for g in T.serial(ngram):
                            if g <= c // tables + 1:
                                mixed ^= ids[t, g] * multipliers[n, g]
                        y[n, t, c] = T.int32(mixed % sizes[n, c]) + offsets[n, c]
                for n in T.serial(layers):
                    T.copy(y[n, :, :], Y[n, m * rows : (m + 1) * rows, :])

    return kernel


def reference(ids, multipliers, sizes, offsets):
    first, *others = (ids * multipliers[:, None]).unbind(2)
    mixed = torch.stack([first := first ^ other for other in others], 2)
    mixed = mixed.repeat_interleave(sizes.shape[1] // len(others), 2)
    return ((mixed % sizes[:, None] + offsets[:, None]).int(),)
