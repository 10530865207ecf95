"""Indices that come from data: gather, scatter and look-up tables."""

import numpy as np
import tilelang.ascend.language as T

from tests.cases.common import BF16, case, eighths, pack


@case
def gather_with_repeats():
    """A 1-D gather with repeated indices, both ends of the source, and a tail."""
    size, n = 520, 152

    @T.prim_func
    def main(X: T.Tensor((size,), "float32"), Index: T.Tensor((n,), "int32"), Y: T.Tensor((n,), "float32")):
        with T.Kernel(1):
            x = T.alloc_shared((size,), "float32")
            index = T.alloc_shared((n,), "int32")
            y = T.alloc_shared((n,), "float32")
            T.copy(X, x)
            T.copy(Index, index)
            with T.SimdVF(lanes=64):
                for i in T.Parallel(n):
                    y[i] = x[index[i]]
            T.copy(y, Y)

    rng = np.random.default_rng(401)
    x, index = rng.standard_normal(size).astype(np.float32), rng.integers(0, size, n).astype(np.int32)
    index[:4] = [0, size - 1, 9, 9]
    return pack(main, [x, index], [x[index]])


@case
def gather_rows_with_padding():
    """bfloat16 rows are picked by an index that is the same in every lane; -1 yields a zero row."""
    rows, picks, n = 12, 8, 144

    @T.prim_func
    def main(
        Table: T.Tensor((rows, n), "bfloat16"), Index: T.Tensor((picks,), "int32"), Y: T.Tensor((picks, n), "bfloat16")
    ):
        with T.Kernel(1):
            table = T.alloc_shared((rows, n), "bfloat16")
            index = T.alloc_shared((picks,), "int32")
            y = T.alloc_shared((picks, n), "bfloat16")
            T.copy(Table, table)
            T.copy(Index, index)
            with T.SimdVF(lanes=128):
                for i, j in T.Parallel(picks, n):
                    if index[i] >= 0:
                        y[i, j] = table[index[i], j]
                    else:
                        y[i, j] = T.cast(0, "bfloat16")
            T.copy(y, Y)

    table = np.random.default_rng(402).standard_normal((rows, n)).astype(BF16)
    index = np.array([11, -1, 0, 4, 4, -1, 7, 2], np.int32)
    y = table[index]
    y[index < 0] = 0
    return pack(main, [table, index], [y])


@case
def scatter_permutation():
    """Values and their source positions are scattered through a permutation."""
    n = 200

    @T.prim_func
    def main(
        X: T.Tensor((n,), "float32"),
        P: T.Tensor((n,), "int32"),
        Y: T.Tensor((n,), "float32"),
        Inverse: T.Tensor((n,), "int32"),
    ):
        with T.Kernel(1):
            x = T.alloc_shared((n,), "float32")
            p = T.alloc_shared((n,), "int32")
            y = T.alloc_shared((n,), "float32")
            inverse = T.alloc_shared((n,), "int32")
            T.copy(X, x)
            T.copy(P, p)
            with T.SimdVF(lanes=64):
                for i in T.Parallel(n):
                    y[p[i]] = x[i]
                    inverse[p[i]] = i
            T.copy(y, Y)
            T.copy(inverse, Inverse)

    rng = np.random.default_rng(403)
    x, p = rng.standard_normal(n).astype(np.float32), rng.permutation(n).astype(np.int32)
    inverse = np.argsort(p).astype(np.int32)
    return pack(main, [x, p], [x[inverse], inverse])


@case
def masked_scatter_update():
    """Distinct slots are updated in place; lanes whose slot is far out of range are skipped."""
    size, n = 256, 104

    @T.prim_func
    def main(
        Base: T.Tensor((size,), "float32"),
        X: T.Tensor((n,), "float32"),
        Slot: T.Tensor((n,), "int32"),
        Y: T.Tensor((size,), "float32"),
    ):
        with T.Kernel(1):
            base = T.alloc_shared((size,), "float32")
            x = T.alloc_shared((n,), "float32")
            slot = T.alloc_shared((n,), "int32")
            T.copy(Base, base)
            T.copy(X, x)
            T.copy(Slot, slot)
            with T.SimdVF(lanes=64):
                for i in T.Parallel(n):
                    if slot[i] >= 0 and slot[i] < size:
                        base[slot[i]] += x[i]
            T.copy(base, Y)

    rng = np.random.default_rng(404)
    base, x = eighths(rng, size), eighths(rng, n) + 20
    slot = rng.permutation(size)[:n].astype(np.int32)
    slot[0::5], slot[1::9] = -1, 1 << 24
    live = (slot >= 0) & (slot < size)
    y = base.copy()
    y[slot[live]] += x[live]
    return pack(main, [base, x, slot], [y])


@case
def nibble_lookup_table():
    """Two 4-bit codes per byte are unpacked and looked up in a 16-entry float16 table."""
    n = 160

    @T.prim_func
    def main(Codes: T.Tensor((n,), "uint8"), Table: T.Tensor((16,), "float16"), Y: T.Tensor((2 * n,), "float16")):
        with T.Kernel(1):
            codes = T.alloc_shared((n,), "uint8")
            table = T.alloc_shared((16,), "float16")
            y = T.alloc_shared((2 * n,), "float16")
            T.copy(Codes, codes)
            T.copy(Table, table)
            with T.SimdVF(lanes=128):
                for i in T.Parallel(2 * n):
                    byte = T.cast(codes[i // 2], "int32")
                    y[i] = table[(byte >> (4 * (i % 2))) & 15]
            T.copy(y, Y)

    rng = np.random.default_rng(405)
    codes, table = rng.integers(0, 256, n).astype(np.uint8), rng.standard_normal(16).astype(np.float16)
    return pack(main, [codes, table], [table[np.stack([codes & 15, codes >> 4], axis=1).ravel()]])
