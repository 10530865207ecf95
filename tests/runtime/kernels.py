"""Tiny kernels that differ in how they take their tensors."""

import tilelang.ascend.language as T

rows, spare = T.dynamic("rows"), T.dynamic("spare")


@T.prim_func
def doubled(X: T.Tensor((rows, 64), "float32"), Y: T.Tensor((rows, 64), "float32")):
    with T.Kernel(rows) as row:
        x = T.alloc_shared((64,), "float32")
        T.copy(X[row, :], x)
        with T.SimdVF():
            for i in T.Parallel(64):
                x[i] = x[i] * 2
        T.copy(x, Y[row, :])


@T.prim_func
def optional(
    Unused: T.Tensor((rows, spare), "float32"), X: T.Tensor((rows, 32), "bool"), Y: T.Tensor((rows, 32), "bool")
):
    with T.Kernel(rows) as row:
        x = T.alloc_shared((32,), "bool")
        T.copy(X[row, :], x)
        T.copy(x, Y[row, :])


@T.prim_func
def through_table(Table: T.Tensor((rows, 2), T.ptr), Y: T.Tensor((rows, 8), "float32")):
    """Each core copies from the first address of its row to the second, and to its row of Y."""
    with T.Kernel(rows) as row:
        x = T.alloc_shared((8,), "float32")
        source = T.make_tensor(Table[row, 0], (8,), "float32")
        target = T.make_tensor(Table[row, 1], (8,), "float32")
        T.copy(source, x)
        T.copy(x, target)
        T.copy(x, Y[row, :])


@T.prim_func
def to_the_host(X: T.Tensor((8,), "float32"), Y: T.Tensor((8,), "float32")):
    T.annotate_host_mapped_buffers(Y)
    with T.Kernel(1):
        x = T.alloc_shared((8,), "float32")
        T.copy(X, x)
        T.copy(x, Y)


def copied(size):
    @T.prim_func
    def main(X: T.Tensor((size,), "float32"), Y: T.Tensor((size,), "float32")):
        with T.Kernel(1):
            x = T.alloc_shared((size,), "float32")
            T.copy(X, x)
            T.copy(x, Y)

    return main
