"""Memory dependences inside one SimdVF region: each case goes wrong if an access is reordered."""

import numpy as np
import tilelang.ascend.language as T

from tests.cases.common import CASES, case, eighths, pack


def in_place_then_reduce(op, n):
    def build():
        """A Parallel loop doubles a buffer in place and a reduction to one element reads it straight afterwards."""
        reduce = getattr(T, "reduce_" + op)

        @T.prim_func
        def main(X: T.Tensor((n,), "float32"), Y: T.Tensor((1,), "float32")):
            with T.Kernel(1):
                x = T.alloc_shared((n,), "float32")
                y = T.alloc_shared((1,), "float32")
                T.copy(X, x)
                with T.SimdVF(lanes=64):
                    for i in T.Parallel(n):
                        x[i] = x[i] * 2
                    reduce(x, y, dim=0, clear=True)
                T.copy(y, Y)

        x = eighths(np.random.default_rng(500 + n), n) + 1
        x[-2:] = [-11, 12]
        return pack(main, [x], [getattr(np, op)(x * 2, keepdims=True)])

    return build


CASES.update(
    {f"in_place_then_{op}_{n}": in_place_then_reduce(op, n) for op in ("max", "min", "sum") for n in (64, 128, 1000)}
)


@case
def write_then_shifted_read():
    """The second loop reads what other lanes and later vectors of the first loop wrote."""
    n, shift = 200, 8

    @T.prim_func
    def main(X: T.Tensor((n,), "float32"), Y: T.Tensor((n - shift,), "float32")):
        with T.Kernel(1):
            x = T.alloc_shared((n,), "float32")
            y = T.alloc_shared((n - shift,), "float32")
            T.copy(X, x)
            with T.SimdVF(lanes=64):
                for i in T.Parallel(n):
                    x[i] = x[i] * x[i]
                for i in T.Parallel(n - shift):
                    y[i] = x[i + shift] - x[i]
            T.copy(y, Y)

    x = eighths(np.random.default_rng(501), n)
    return pack(main, [x], [(x * x)[shift:] - (x * x)[:-shift]])


@case
def read_then_overwrite():
    """Write after read, then write after write: a buffer is read, refilled and partly rewritten."""
    n = 192

    @T.prim_func
    def main(X: T.Tensor((n,), "float32"), Y: T.Tensor((128,), "float32"), Z: T.Tensor((n,), "float32")):
        with T.Kernel(1):
            x = T.alloc_shared((n,), "float32")
            y = T.alloc_shared((128,), "float32")
            T.copy(X, x)
            with T.SimdVF(lanes=64):
                for i in T.Parallel(128):
                    y[i] = x[i + 64] + x[i]
                for i in T.Parallel(n):
                    x[i] = 100.0
                for i in T.Parallel(64):
                    x[i + 32] = -100.0
            T.copy(y, Y)
            T.copy(x, Z)

    x = eighths(np.random.default_rng(502), n)
    z = np.full(n, 100, np.float32)
    z[32:96] = -100
    return pack(main, [x], [x[64:] + x[:128], z])


@case
def loop_carried_through_ub():
    """Each serial step reads the previous step's row, shifted, across the loop's back edge."""
    steps, n = 7, 136

    @T.prim_func
    def main(X: T.Tensor((steps, n), "float32"), Y: T.Tensor((steps, n), "float32")):
        with T.Kernel(1):
            x = T.alloc_shared((steps, n), "float32")
            T.copy(X, x)
            with T.SimdVF(lanes=64):
                for t in T.serial(1, steps):
                    for j in T.Parallel(128):
                        x[t, j] = x[t, j] + x[t - 1, j + 8]
            T.copy(x, Y)

    x = eighths(np.random.default_rng(503), (steps, n))
    y = x.copy()
    for t in range(1, steps):
        y[t, :128] += y[t - 1, 8:]
    return pack(main, [x], [y])


@case
def reduce_result_read_as_scalar():
    """A reduction's slot is read as a scalar, both as an operand and as a branch condition, then reused."""
    m, n = 8, 104

    @T.prim_func
    def main(X: T.Tensor((m, n), "float32"), Y: T.Tensor((m, n), "float32"), Tops: T.Tensor((m,), "float32")):
        with T.Kernel(1):
            x = T.alloc_shared((m, n), "float32")
            row = T.alloc_shared((n,), "float32")
            top = T.alloc_shared((1,), "float32")
            tops = T.alloc_shared((m,), "float32")
            T.copy(X, x)
            with T.SimdVF(lanes=64):
                for r in T.serial(m):
                    for j in T.Parallel(n):
                        row[j] = x[r, j] + 1.0
                    T.reduce_max(row, top, dim=0)
                    tops[r] = top[0]
                    if top[0] > 0.0:
                        for j in T.Parallel(n):
                            x[r, j] = row[j] - top[0]
            T.copy(x, Y)
            T.copy(tops, Tops)

    x = eighths(np.random.default_rng(504), (m, n)) + np.array([0, -20, 5, 9, -30, -15, 2, -40], np.float32)[:, None]
    tops = (x + 1).max(1, keepdims=True)
    return pack(main, [x], [np.where(tops > 0, x + 1 - tops, x), tops.ravel()])


@case
def value_bound_before_overwrite():
    """A named value keeps what was loaded after its source changes; a fresh load sees the change."""
    n = 128

    @T.prim_func
    def main(
        A: T.Tensor((n,), "float32"),
        B: T.Tensor((n,), "float32"),
        C: T.Tensor((n,), "float32"),
        D: T.Tensor((n,), "float32"),
    ):
        with T.Kernel(1):
            a = T.alloc_shared((n,), "float32")
            b = T.alloc_shared((n,), "float32")
            T.copy(A, a)
            T.copy(B, b)
            with T.SimdVF(lanes=64):
                for i in T.Parallel(n):
                    before = a[i] + 1.0
                    a[i] = b[i] * 3.0
                    b[i] = before - a[i]
            T.copy(a, C)
            T.copy(b, D)

    rng = np.random.default_rng(505)
    a, b = eighths(rng, n), eighths(rng, n)
    return pack(main, [a, b], [b * 3, a + 1 - b * 3])
