"""Kernels with many tasks for TileLang's scheduler."""

import tilelang.ascend.language as T

ROUNDS, WIDTH = 4, 256


@T.macro
def _update(x, y, k):
    with T.SimdVF():
        for i in T.Parallel(WIDTH):
            y[i] = y[i] * x[i] + (k + 0.5)


def _repeat(count, step):
    for k in range(count):
        step(k)


def regions(count):
    """`count` regions in a row, on the same two buffers."""

    @T.prim_func
    def main(X: T.Tensor((WIDTH,), "float32"), Y: T.Tensor((WIDTH,), "float32")):
        with T.Kernel(1):
            x = T.alloc_shared((WIDTH,), "float32")
            y = T.alloc_shared((WIDTH,), "float32")
            T.copy(X, x)
            T.copy(X, y)
            _repeat(count, lambda k: _update(x, y, k))
            T.copy(y, Y)

    return main


def pairs(count, stages=1, buffers=1):
    """A loop of `count` copies, each followed by a region. They take turns at `buffers` buffers."""

    @T.macro
    def pair(X, x, y, t, k):
        T.copy(X[t, k, :], x)
        _update(x, y, k)

    def allocate():
        return [T.alloc_shared((WIDTH,), "float32") for _ in range(buffers)]

    @T.prim_func
    def main(X: T.Tensor((ROUNDS, count, WIDTH), "float32"), Y: T.Tensor((ROUNDS, WIDTH), "float32")):
        with T.Kernel(1):
            xs = allocate()
            y = T.alloc_shared((WIDTH,), "float32")
            for t in T.Pipelined(ROUNDS, num_stages=stages):
                T.copy(X[t, 0, :], y)
                _repeat(count, lambda k, t=t: pair(X, xs[k % buffers], y, t, k))
                T.copy(y, Y[t, :])

    return main
