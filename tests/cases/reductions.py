"""T.reduce_* on UB and on fragments, reducers, and accumulation in serial loops."""

import numpy as np
import tilelang.ascend.language as T

from tests.cases.common import BF16, case, eighths, pack


@case
def row_sum_non_divisible():
    """Rows of 200 leave eight live lanes in the last vector; the results are stored side by side."""
    m, n = 8, 200

    @T.prim_func
    def main(X: T.Tensor((m, n), "float32"), S: T.Tensor((m,), "float32")):
        with T.Kernel(1):
            x = T.alloc_shared((m, n), "float32")
            s = T.alloc_shared((m,), "float32")
            T.copy(X, x)
            with T.SimdVF(lanes=64):
                T.reduce_sum(x, s, dim=1)
            T.copy(s, S)

    x = eighths(np.random.default_rng(301), (m, n))
    return pack(main, [x], [x.sum(1)])


@case
def max_of_negative_slice():
    """Max over 77 of 96 columns: the padding is larger than any value, and one row is all -inf."""
    m, n, used = 8, 96, 77

    @T.prim_func
    def main(X: T.Tensor((m, n), "float32"), Top: T.Tensor((m,), "float32")):
        with T.Kernel(1):
            x = T.alloc_shared((m, n), "float32")
            top = T.alloc_shared((m,), "float32")
            T.copy(X, x)
            with T.SimdVF(lanes=64):
                T.reduce_max(x[:, :used], top, dim=1)
            T.copy(top, Top)

    x = np.random.default_rng(302).uniform(-50, -1, (m, n)).astype(np.float32)
    x[:, used:] = 1000
    x[2, :used] = -np.inf
    x[3, : used - 1] = -np.inf
    x[4, 0] = -0.5
    return pack(main, [x], [x[:, :used].max(1)])


@case
def column_min_and_sum():
    """Reduction over the leading axis, with 13 rows and a column tail."""
    m, n = 13, 88

    @T.prim_func
    def main(X: T.Tensor((m, n), "float32"), Low: T.Tensor((n,), "float32"), S: T.Tensor((n,), "float32")):
        with T.Kernel(1):
            x = T.alloc_shared((m, n), "float32")
            low = T.alloc_shared((n,), "float32")
            s = T.alloc_shared((n,), "float32")
            T.copy(X, x)
            with T.SimdVF(lanes=64):
                T.reduce_min(x, low, dim=0)
                T.reduce_sum(x, s, dim=0)
            T.copy(low, Low)
            T.copy(s, S)

    x = eighths(np.random.default_rng(303), (m, n)) + 9
    return pack(main, [x], [x.min(0), x.sum(0)])


@case
def merge_without_clearing():
    """clear=False folds the old output in exactly once, for sum, max and min."""
    m, n = 8, 136

    @T.prim_func
    def main(X: T.Tensor((m, n), "float32"), Old: T.Tensor((3, m), "float32"), New: T.Tensor((3, m), "float32")):
        with T.Kernel(1):
            x = T.alloc_shared((m, n), "float32")
            s = T.alloc_shared((m,), "float32")
            high = T.alloc_shared((m,), "float32")
            low = T.alloc_shared((m,), "float32")
            T.copy(X, x)
            T.copy(Old[0, :], s)
            T.copy(Old[1, :], high)
            T.copy(Old[2, :], low)
            with T.SimdVF(lanes=64):
                T.reduce_sum(x, s, dim=1, clear=False)
                T.reduce_max(x, high, dim=1, clear=False)
                T.reduce_min(x, low, dim=1, clear=False)
            T.copy(s, New[0, :])
            T.copy(high, New[1, :])
            T.copy(low, New[2, :])

    x = eighths(np.random.default_rng(304), (m, n), span=40)
    old = np.array(
        [
            [1, -2, 3, 100, 5, -6, 7, 8],
            [50, -np.inf, 0, 61, -3, np.inf, 2, 45],
            [-50, np.inf, 0, 3, -77, -np.inf, 2, -45],
        ],
        np.float32,
    )
    new = np.stack([old[0] + x.sum(1), np.maximum(old[1], x.max(1)), np.minimum(old[2], x.min(1))])
    return pack(main, [x, old], [new])


@case
def fragment_absmax_and_abssum():
    """T.copy widens bfloat16 into a fragment, which is reduced into a fragment and straight into UB."""
    m, n = 8, 576

    @T.prim_func
    def main(X: T.Tensor((m, n), "bfloat16"), Peak: T.Tensor((m,), "float32"), Norm: T.Tensor((m,), "float32")):
        with T.Kernel(1):
            x = T.alloc_shared((m, n), "bfloat16")
            peak = T.alloc_shared((m,), "float32")
            norm = T.alloc_shared((m,), "float32")
            T.copy(X, x)
            with T.SimdVF(lanes=128):
                wide = T.alloc_fragment((m, n), "float32")
                peak_f = T.alloc_fragment((m,), "float32")
                T.copy(x, wide)
                T.reduce_absmax(wide, peak_f, dim=1)
                T.reduce_abssum(wide, norm, dim=1)
                T.copy(peak_f, peak)
            T.copy(peak, Peak)
            T.copy(norm, Norm)

    x = eighths(np.random.default_rng(305), (m, n), dtype=BF16)
    x[np.arange(m), [0, 63, 64, 127, 128, 511, 512, 575]] = [-9, 10, -11, 12, -13, 14, -15, -16]
    size = np.abs(x.astype(np.float32))
    return pack(main, [x], [size.max(1), size.sum(1)])


@case
def integer_reductions():
    """int32 max and min beyond float32 precision, and an int8 sum that needs its int32 output's width."""
    m, n = 8, 160

    @T.prim_func
    def main(X: T.Tensor((m, n), "int32"), B: T.Tensor((m, n), "int8"), Y: T.Tensor((3, m), "int32")):
        with T.Kernel(1):
            x = T.alloc_shared((m, n), "int32")
            b = T.alloc_shared((m, n), "int8")
            high = T.alloc_shared((m,), "int32")
            low = T.alloc_shared((m,), "int32")
            s = T.alloc_shared((m,), "int32")
            T.copy(X, x)
            T.copy(B, b)
            with T.SimdVF(lanes=64):
                T.reduce_max(x, high, dim=1)
                T.reduce_min(x, low, dim=1)
                T.reduce_sum(b, s, dim=1)
            T.copy(high, Y[0, :])
            T.copy(low, Y[1, :])
            T.copy(s, Y[2, :])

    rng = np.random.default_rng(306)
    x = rng.integers(-(2**31), 2**31, (m, n)).astype(np.int32)
    x[0], x[1] = -(2**31), 2**31 - 1
    x[2], x[3] = 2**30 + rng.permutation(n) + 1, -(2**30) - rng.permutation(n) - 1
    b = rng.integers(-128, 128, (m, n)).astype(np.int8)
    b[0], b[1] = 127, -128
    return pack(main, [x, b], [np.stack([x.max(1), x.min(1), b.sum(1, dtype=np.int32)])])


@case
def group_max_through_reshape():
    """float16 groups of 32, narrower than a vector, are reduced through a view and broadcast back."""
    m, groups, width = 4, 6, 32
    n = groups * width

    @T.prim_func
    def main(X: T.Tensor((m, n), "float16"), Y: T.Tensor((m, n), "float16")):
        with T.Kernel(1):
            x = T.alloc_shared((m, n), "float16")
            y = T.alloc_shared((m, n), "float16")
            top = T.alloc_shared((m, groups), "float16")
            T.copy(X, x)
            with T.SimdVF(lanes=128):
                T.reduce_max(T.reshape(x, (m, groups, width)), top, dim=2)
                for i, j in T.Parallel(m, n):
                    y[i, j] = x[i, j] - top[i, j // width]
            T.copy(y, Y)

    x = eighths(np.random.default_rng(307), (m, n), span=60, dtype=np.float16)
    g = x.reshape(m, groups, width)
    return pack(main, [x], [(g - g.max(2, keepdims=True)).reshape(m, n)])


@case
def reducer_with_condition():
    """A reducer sums the positive elements of each row, on top of a starting value."""
    m, n = 8, 120

    @T.prim_func
    def main(X: T.Tensor((m, n), "float32"), S: T.Tensor((m,), "float32")):
        with T.Kernel(1):
            x = T.alloc_shared((m, n), "float32")
            s = T.alloc_shared((m,), "float32")
            T.copy(X, x)
            with T.SimdVF(lanes=64):
                acc = T.alloc_reducer((m,), "float32", op="sum")
                total = T.alloc_fragment((m,), "float32")
                T.reducer_init(acc, 2.0)
                for i, j in T.Parallel(m, n):
                    if x[i, j] > 0.0:
                        T.reducer_update(acc[i], x[i, j])
                T.finalize_reducer(acc, total)
                for i in T.Parallel(m):
                    s[i] = total[i]
            T.copy(s, S)

    x = eighths(np.random.default_rng(308), (m, n))
    x[5] = -1
    return pack(main, [x], [np.maximum(x, 0).sum(1) + 2])


@case
def matvec_in_fragment():
    """A cleared fragment accumulates across a serial loop that surrounds the Parallel loop."""
    depth, n = 24, 168

    @T.prim_func
    def main(W: T.Tensor((depth, n), "float32"), V: T.Tensor((depth,), "float32"), Y: T.Tensor((n,), "float32")):
        with T.Kernel(1):
            w = T.alloc_shared((depth, n), "float32")
            v = T.alloc_shared((depth,), "float32")
            y = T.alloc_shared((n,), "float32")
            T.copy(W, w)
            T.copy(V, v)
            with T.SimdVF(lanes=64):
                acc = T.alloc_fragment((n,), "float32")
                T.clear(acc)
                for k in T.serial(depth):
                    for j in T.Parallel(n):
                        acc[j] += w[k, j] * v[k]
                for j in T.Parallel(n):
                    y[j] = acc[j]
            T.copy(y, Y)

    rng = np.random.default_rng(309)
    w, v = eighths(rng, (depth, n)), eighths(rng, depth)
    return pack(main, [w, v], [v @ w])
