"""Many unaligned byte stores at addresses from data, whose pairs are too many to give to isl."""

import tilelang.ascend.language as T

from tests.fuzz import data


@T.prim_func
def main(
    X: T.Tensor((3, 127), "float32"), P: T.Tensor((127,), "int32"), Y: T.Tensor((4, 3, 127), "int8"), rows: T.int32
):
    with T.Kernel(1):
        x = T.alloc_shared((3, 127), "float32")
        p = T.alloc_shared((127,), "int32")
        y = T.alloc_shared((4, 3, 127), "int8")
        T.copy(X, x)
        T.copy(P, p)
        T.copy(Y, y)
        with T.SimdVF(lanes=128):
            for i, j in T.Parallel(T.min(rows, 3), 127):
                y[p[j], i, (j + 5) % 127] = T.cast(x[i, j], "int8")
        T.copy(y, Y)


ARGUMENTS = [
    data.tame((3, 127), "float32", 0),
    data.indices((127,), "int32", 1, 4),
    data.tame((4, 3, 127), "int8", 2),
    3,
]
TOLERANCES = {}
