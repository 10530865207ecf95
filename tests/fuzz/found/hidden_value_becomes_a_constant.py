"""TileLang folds a hidden index to a constant, which PTODSL cannot reinterpret."""

import tilelang.ascend.language as T

from tests.fuzz import data


@T.prim_func
def main(
    A5: T.Tensor((3, 2, 63), "uint32"),
    BINS7: T.Tensor((8,), "float32"),
    BINS7_out: T.Tensor((8,), "float32"),
    P8: T.Tensor((63,), "int32"),
    A9: T.Tensor((3, 63), "uint32"),
    A9_out: T.Tensor((3, 63), "uint32"),
    step: T.int32,
):
    with T.Kernel(1):
        a5 = T.alloc_shared((3, 2, 63), "uint32")
        bins7 = T.alloc_shared((8,), "float32")
        p8 = T.alloc_shared((63,), "int32")
        a9 = T.alloc_shared((3, 63), "uint32")
        T.copy(A5, a5)
        T.copy(BINS7, bins7)
        T.copy(P8, p8)
        T.copy(A9, a9)
        for u1 in T.serial(T.clamp(step, 0, 1)):
            with T.SimdVF(lanes=128):
                f2 = T.alloc_fragment((2, 63), "uint32")
                for i3, j4 in T.Parallel(2, 63):
                    f2[i3, j4] = a5[u1, 0, j4]
                for i6 in T.Parallel(63):
                    a9[u1, i6] = T.cast(bins7[p8[i6]], "uint32")
                    bins7[p8[i6]] += 1.0
                T.copy(f2, f2)
        T.copy(bins7, BINS7_out)
        T.copy(a9, A9_out)


ARGUMENTS = [
    data.tame((3, 2, 63), "uint32", 0),
    data.tame((8,), "float32", 1),
    data.tame((8,), "float32", 2),
    data.indices((63,), "int32", 3, 8),
    data.tame((3, 63), "uint32", 4),
    data.tame((3, 63), "uint32", 5),
    3,
]
TOLERANCES = {}
IN_ORDER = True
