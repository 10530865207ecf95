"""Small kernels for the plugin's tests."""

import tilelang.ascend.language as T


def scale_rows(rows=None, bias=1.0):
    """Y = X * factor + bias, a row on each core. `bias` also makes a kernel that no other test has cached."""
    rows = T.dynamic("rows") if rows is None else rows

    # TileLang sorts the parameters by name, which here reverses them.
    @T.prim_func
    def main(X: T.Tensor((rows, 100), "float32"), factor: T.float32, B: T.Tensor((rows, 100), "float32")):
        with T.Kernel(rows) as row:
            x = T.alloc_shared((100,), "float32")
            T.copy(X[row, :], x)
            with T.SimdVF():
                for i in T.Parallel(100):
                    x[i] = x[i] * factor + bias
            T.copy(x, B[row, :])

    return main


def copy(dtype, n=256):
    @T.prim_func
    def main(X: T.Tensor((n,), dtype), Y: T.Tensor((n,), dtype)):
        with T.Kernel(1):
            x = T.alloc_shared((n,), dtype)
            T.copy(X, x)
            T.copy(x, Y)

    return main


def add(n=256, region=T.SimdVF):
    @T.prim_func
    def main(A: T.Tensor((n,), "float32"), B: T.Tensor((n,), "float32"), C: T.Tensor((n,), "float32")):
        with T.Kernel(1):
            a = T.alloc_shared((n,), "float32")
            b = T.alloc_shared((n,), "float32")
            c = T.alloc_shared((n,), "float32")
            T.copy(A, a)
            T.copy(B, b)
            with region():
                for i in T.Parallel(n):
                    c[i] = a[i] + b[i]
            T.copy(c, C)

    return main


def unfenced(factor=2.0):
    """Y = X * factor + X, in hand-written VMI that reloads what it stored and has no barrier."""

    @T.prim_func
    def main(X: T.Tensor((64,), "float32"), Y: T.Tensor((64,), "float32")):
        with T.Kernel(1):
            x = T.alloc_shared((64,), "float32")
            t = T.alloc_shared((64,), "float32")
            y = T.alloc_shared((64,), "float32")
            T.copy(X, x)
            with T.SimdVF():
                every = T.vmi.create_mask(64, size=64)
                value = T.vmi.vload(x[0], size=64)
                T.vmi.vstore(T.vmi.vmuls(value, T.float32(factor), every), t[0], every)
                again = T.vmi.vload(t[0], size=64)
                T.vmi.vstore(T.vmi.vadd(again, value, every), y[0], every)
            T.copy(y, Y)

    return main


def dependent():
    """Refused: each iteration reads what the one before wrote."""

    @T.prim_func
    def main(X: T.Tensor((128,), "float32")):
        with T.Kernel(1):
            x = T.alloc_shared((128,), "float32")
            T.copy(X, x)
            with T.SimdVF():
                for i in T.Parallel(127):
                    x[i + 1] = x[i] + 1
            T.copy(x, X)

    return main
