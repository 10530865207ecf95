"""Branches, selects and serial loops in and around T.Parallel bodies."""

import numpy as np
import tilelang.ascend.language as T

from tests.cases.common import case, eighths, pack


@case
def if_without_else():
    """A float32 condition guards float32 and float16 stores; the other lanes keep their old value."""
    n = 208

    @T.prim_func
    def main(
        X: T.Tensor((n,), "float32"),
        H: T.Tensor((n,), "float16"),
        Y: T.Tensor((n,), "float32"),
        G: T.Tensor((n,), "float16"),
    ):
        with T.Kernel(1):
            x = T.alloc_shared((n,), "float32")
            h = T.alloc_shared((n,), "float16")
            T.copy(X, x)
            T.copy(H, h)
            with T.SimdVF(lanes=64):
                for i in T.Parallel(n):
                    if x[i] > 1.0:
                        h[i] = T.cast(x[i], "float16")
                        x[i] = x[i] * 4.0
            T.copy(x, Y)
            T.copy(h, G)

    rng = np.random.default_rng(201)
    x, h = eighths(rng, n), eighths(rng, n, dtype=np.float16)
    x[:2] = 1
    x[64:128] = -np.abs(x[64:128])
    return pack(main, [x, h], [np.where(x > 1, x * 4, x), np.where(x > 1, x.astype(np.float16), h)])


@case
def nested_branches():
    """if / elif / else two levels deep, with and, or, not, and a variable assigned in some arms only."""
    n = 232

    @T.prim_func
    def main(
        X: T.Tensor((n,), "float32"),
        K: T.Tensor((n,), "int32"),
        Y: T.Tensor((n,), "float32"),
        Tag: T.Tensor((n,), "int32"),
    ):
        with T.Kernel(1):
            x = T.alloc_shared((n,), "float32")
            k = T.alloc_shared((n,), "int32")
            y = T.alloc_shared((n,), "float32")
            tag = T.alloc_shared((n,), "int32")
            T.copy(X, x)
            T.copy(K, k)
            with T.SimdVF(lanes=64):
                for i in T.Parallel(n):
                    arm = T.alloc_var("int32", init=0)
                    if x[i] >= 0.0 and k[i] != 2:
                        if k[i] == 0 or x[i] > 5.0:
                            y[i] = x[i] + 10.0
                            arm = 1
                        else:
                            y[i] = x[i] * x[i]
                    elif not (k[i] <= 1):
                        y[i] = -x[i]
                        arm = 2
                    else:
                        y[i] = 0.5
                        arm = arm - 3
                    tag[i] = arm
            T.copy(y, Y)
            T.copy(tag, Tag)

    rng = np.random.default_rng(202)
    x, k = eighths(rng, n), rng.integers(0, 4, n).astype(np.int32)
    outer = (x >= 0) & (k != 2)
    arms = [outer & ((k == 0) | (x > 5)), outer, k > 1]
    y = np.select(arms, [x + 10, x * x, -x], 0.5).astype(np.float32)
    return pack(main, [x, k], [y, np.select(arms, [1, 0, 2], -3).astype(np.int32)])


@case
def guarded_integer_division():
    """Lanes whose divisor is zero take the other arm and must not divide."""
    n = 136

    @T.prim_func
    def main(A: T.Tensor((n,), "int32"), B: T.Tensor((n,), "int32"), Q: T.Tensor((n,), "int32")):
        with T.Kernel(1):
            a = T.alloc_shared((n,), "int32")
            b = T.alloc_shared((n,), "int32")
            q = T.alloc_shared((n,), "int32")
            T.copy(A, a)
            T.copy(B, b)
            with T.SimdVF(lanes=64):
                for i in T.Parallel(n):
                    q[i] = T.if_then_else(b[i] == 0, -1, a[i] // b[i])
            T.copy(q, Q)

    rng = np.random.default_rng(203)
    a, b = rng.integers(0, 5000, n).astype(np.int32), rng.integers(0, 5, n).astype(np.int32)
    return pack(main, [a, b], [np.where(b == 0, -1, a // np.maximum(b, 1)).astype(np.int32)])


@case
def guarded_neighbour_loads():
    """Loads one element either side, guarded at both ends of the buffer."""
    n = 128

    @T.prim_func
    def main(X: T.Tensor((n,), "float32"), Y: T.Tensor((n,), "float32")):
        with T.Kernel(1):
            x = T.alloc_shared((n,), "float32")
            y = T.alloc_shared((n,), "float32")
            T.copy(X, x)
            with T.SimdVF(lanes=64):
                for i in T.Parallel(n):
                    left = T.if_then_else(i > 0, x[i - 1], 50.0)
                    right = T.if_then_else(i + 1 < n, x[i + 1], -70.0)
                    y[i] = left - 2.0 * x[i] + right
            T.copy(y, Y)

    x = eighths(np.random.default_rng(204), n)
    padded = np.concatenate([[50], x, [-70]]).astype(np.float32)
    return pack(main, [x], [padded[:-2] - 2 * x + padded[2:]])


@case
def select_with_nan_and_infinity():
    """A NaN fails every ordered comparison, and the value not selected does not leak into the result."""
    n = 96

    @T.prim_func
    def main(X: T.Tensor((n,), "float32"), W: T.Tensor((n,), "float32"), Y: T.Tensor((2, n), "float32")):
        with T.Kernel(1):
            x = T.alloc_shared((n,), "float32")
            w = T.alloc_shared((n,), "float32")
            y = T.alloc_shared((2, n), "float32")
            T.copy(X, x)
            T.copy(W, w)
            with T.SimdVF(lanes=64):
                for i in T.Parallel(n):
                    y[0, i] = T.Select(x[i] < w[i], x[i], w[i])
                    if x[i] > 0.0:
                        y[1, i] = w[i]
                    else:
                        y[1, i] = 7.0
            T.copy(y, Y)

    rng = np.random.default_rng(205)
    x, w = eighths(rng, n), eighths(rng, n)
    x[0::7], x[1::11], x[2::13] = np.nan, np.inf, -np.inf
    w[3::5], w[4::9] = np.nan, np.inf
    return pack(main, [x, w], [np.stack([np.where(x < w, x, w), np.where(x > 0, w, np.float32(7))])])


@case
def newton_steps_in_a_branch():
    """A constant serial loop refines a cube root in a local variable, inside one arm of a branch."""
    n = 168

    @T.prim_func
    def main(X: T.Tensor((n,), "float32"), Y: T.Tensor((n,), "float32")):
        with T.Kernel(1):
            x = T.alloc_shared((n,), "float32")
            y = T.alloc_shared((n,), "float32")
            T.copy(X, x)
            with T.SimdVF(lanes=64):
                for i in T.Parallel(n):
                    if x[i] > 0.5:
                        root = T.alloc_var("float32", init=x[i])
                        for _step in T.serial(3):
                            root = (2.0 * root + x[i] / (root * root)) / 3.0
                        y[i] = root
                    else:
                        y[i] = x[i]
            T.copy(y, Y)

    x = eighths(np.random.default_rng(206), n)
    v = np.where(x > 0.5, x, 1).astype(np.float64)
    root = v
    for _ in range(3):
        root = (2 * root + v / root**2) / 3
    return pack(main, [x], [np.where(x > 0.5, root, x).astype(np.float32)], rtol=1e-5, atol=1e-6)


@case
def runtime_bounds_and_uniform_branch():
    """Row count, Parallel extent and a per-row flag come from UB; one core has no rows at all."""
    cores, m, n = 3, 8, 136

    @T.prim_func
    def main(
        X: T.Tensor((cores * m, n), "float32"),
        Size: T.Tensor((cores, 8), "int32"),
        Flag: T.Tensor((m,), "int32"),
        Y: T.Tensor((cores * m, n), "float32"),
    ):
        with T.Kernel(cores) as bx:
            x = T.alloc_shared((m, n), "float32")
            size = T.alloc_shared((8,), "int32")
            flag = T.alloc_shared((m,), "int32")
            T.copy(X[bx * m : (bx + 1) * m, :], x)
            T.copy(Size[bx, :], size)
            T.copy(Flag, flag)
            with T.SimdVF(lanes=64):
                for r in T.serial(T.min(size[0], m)):
                    if flag[r] != 0:
                        for j in T.Parallel(T.min(size[1], n)):
                            x[r, j] = x[r, j] + 32.0
                    else:
                        for j in T.Parallel(n):
                            x[r, j] = x[r, j] * 0.5
            T.copy(x, Y[bx * m : (bx + 1) * m, :])

    x = eighths(np.random.default_rng(207), (cores * m, n))
    size = np.zeros((cores, 8), np.int32)
    size[:, :2] = [[5, 70], [0, 136], [8, 1]]
    flag = np.array([1, 0, 1, 1, 0, 0, 1, 0], np.int32)
    y = x.copy()
    for core, (rows, cols) in enumerate(size[:, :2]):
        for r in range(rows):
            if flag[r]:
                y[core * m + r, :cols] += 32
            else:
                y[core * m + r] *= 0.5
    return pack(main, [x, size, flag], [y])


@case
def trip_count_per_lane():
    """Each lane sums its own number of rows, from zero up to a constant limit."""
    depth, n = 6, 104

    @T.prim_func
    def main(X: T.Tensor((depth, n), "float32"), Count: T.Tensor((n,), "int32"), Y: T.Tensor((n,), "float32")):
        with T.Kernel(1):
            x = T.alloc_shared((depth, n), "float32")
            count = T.alloc_shared((n,), "int32")
            y = T.alloc_shared((n,), "float32")
            T.copy(X, x)
            T.copy(Count, count)
            with T.SimdVF(lanes=64):
                for i in T.Parallel(n):
                    total = T.alloc_var("float32", init=0.0)
                    for r in T.serial(T.min(count[i], depth)):
                        total += x[r, i]
                    y[i] = total
            T.copy(y, Y)

    rng = np.random.default_rng(208)
    x, count = eighths(rng, (depth, n)), rng.integers(0, 9, n).astype(np.int32)
    return pack(main, [x, count], [np.where(np.arange(depth)[:, None] < count, x, np.float32(0)).sum(0)])
