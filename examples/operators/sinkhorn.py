"""Sinkhorn for hyper-connections (mHC): a row softmax of each token's 4 x 4 matrix, then its columns and rows are
normalized in turn.
"""

import tilelang.ascend.language as T
import torch

import tilelang_pto  # noqa: F401

tokens = T.dynamic("tokens")

COLUMNS, ROWS = 1, 2  # The axis that is summed.


@T.macro
def softmax(x, m, total):
    T.reduce_max(x, total, dim=ROWS)
    for t, i, j in T.Parallel(*m.shape):
        m[t, i, j] = T.exp(x[t, i, j] - total[t, i])
    T.reduce_sum(m, total, dim=ROWS)
    for t, i, j in T.Parallel(*m.shape):
        m[t, i, j] /= total[t, i]


@T.macro
def normalize(m, total, axis, eps):
    T.reduce_sum(m, total, dim=axis)
    for t, i, j in T.Parallel(*m.shape):
        m[t, i, j] /= total[t, i if axis == ROWS else j] + eps


def sinkhorn(repeat=10, eps=1e-6, rows=4, cores=64):
    @T.prim_func
    def kernel(X: T.Tensor((tokens, 4, 4), "float32"), Y: T.Tensor((tokens, 4, 4), "float32")):
        with T.Kernel(cores) as core:
            x = T.alloc_shared((rows, 4, 4), "float32")
            y = T.alloc_shared((rows, 4, 4), "float32")
            T.annotate_buffer_versions({x: 2, y: 2})
            for step in T.Pipelined(T.ceildiv(T.ceildiv(tokens, rows) - core, cores), num_stages=2):
                n = step * cores + core
                T.copy(X[n * rows, 0, 0], x)
                with T.SimdVF():
                    m = T.alloc_fragment((rows, 4, 4), "float32")
                    total = T.alloc_fragment((rows, 4), "float32")
                    softmax(x, m, total)
                    for t, i, j in T.Parallel(rows, 4, 4):
                        m[t, i, j] += eps
                    normalize(m, total, COLUMNS, eps)
                    for _ in T.serial(repeat - 1):
                        normalize(m, total, ROWS, eps)
                        normalize(m, total, COLUMNS, eps)
                    T.copy(m, y)
                T.copy(y, Y[n * rows, 0, 0])

    return kernel


def sinkhorn_backward(repeat=10, eps=1e-6, rows=8, cores=64):
    """Runs the forward pass again, keeping each step's result and sums, and then goes back through the steps."""

    @T.macro
    def forward(m, total, results, sums, step, axis):
        normalize(m, total, axis, eps)
        T.copy(m, results[step, :, :, :])
        T.copy(total, sums[step, :, :])

    @T.macro
    def subtract_projection(grad, results, step, axis):
        terms = T.alloc_fragment((rows, 4, 4), "float32")
        dot = T.alloc_fragment((rows, 4), "float32")
        for t, i, j in T.Parallel(rows, 4, 4):
            terms[t, i, j] = grad[t, i, j] * results[step, t, i, j]
        T.reduce_sum(terms, dot, dim=axis)
        for t, i, j in T.Parallel(rows, 4, 4):
            grad[t, i, j] -= dot[t, i if axis == ROWS else j]

    @T.macro
    def backward(grad, results, sums, step, axis):
        subtract_projection(grad, results, step, axis)
        for t, i, j in T.Parallel(rows, 4, 4):
            grad[t, i, j] /= sums[step, t, i if axis == ROWS else j] + eps

    @T.prim_func
    def kernel(
        X: T.Tensor((tokens, 4, 4), "float32"),
        DY: T.Tensor((tokens, 4, 4), "float32"),
        DX: T.Tensor((tokens, 4, 4), "float32"),
    ):
        with T.Kernel(cores) as core:
            x = T.alloc_shared((rows, 4, 4), "float32")
            dy = T.alloc_shared((rows, 4, 4), "float32")
            dx = T.alloc_shared((rows, 4, 4), "float32")
            results = T.alloc_shared((2 * repeat, rows, 4, 4), "float32")
            sums = T.alloc_shared((2 * repeat, rows, 4), "float32")
            T.annotate_buffer_versions({x: 2, dy: 2, dx: 2})
            for step in T.Pipelined(T.ceildiv(T.ceildiv(tokens, rows) - core, cores), num_stages=2):
                n = step * cores + core
                T.copy(X[n * rows, 0, 0], x)
                T.copy(DY[n * rows, 0, 0], dy)
                with T.SimdVF():
                    m = T.alloc_fragment((rows, 4, 4), "float32")
                    grad = T.alloc_fragment((rows, 4, 4), "float32")
                    total = T.alloc_fragment((rows, 4), "float32")
                    softmax(x, m, total)
                    for t, i, j in T.Parallel(rows, 4, 4):
                        results[0, t, i, j] = m[t, i, j]
                        m[t, i, j] += eps
                    forward(m, total, results, sums, 1, COLUMNS)
                    for r in T.serial(1, repeat):
                        forward(m, total, results, sums, 2 * r, ROWS)
                        forward(m, total, results, sums, 2 * r + 1, COLUMNS)
                    T.copy(dy, grad)
                    for r in T.serial(1, repeat):
                        backward(grad, results, sums, 2 * (repeat - r) + 1, COLUMNS)
                        backward(grad, results, sums, 2 * (repeat - r), ROWS)
                    backward(grad, results, sums, 1, COLUMNS)
                    subtract_projection(grad, results, 0, ROWS)
                    for t, i, j in T.Parallel(rows, 4, 4):
                        dx[t, i, j] = grad[t, i, j] * results[0, t, i, j]
                T.copy(dx, DX[n * rows, 0, 0])

    return kernel


def reference(x, repeat=10, eps=1e-6):
    m = x.double().softmax(ROWS) + eps
    for axis in [COLUMNS] + [ROWS, COLUMNS] * (repeat - 1):
        m = m / (m.sum(axis, keepdim=True) + eps)
    return (m.float(),)


def reference_backward(x, dy, repeat=10, eps=1e-6):
    return torch.func.vjp(lambda x: reference(x, repeat, eps), x)[1]((dy,))
