"""A loop of at most one trip was inlined as if it always ran."""

import tilelang.ascend.language as T

from tests.fuzz import data


@T.prim_func
def main(
    A2: T.Tensor((64,), "int32"),
    A2_out: T.Tensor((64,), "int32"),
    A5: T.Tensor((2, 2, 24), "int32"),
    A6: T.Tensor((2, 2, 24), "int32"),
    A8: T.Tensor((24,), "float32"),
    A8_out: T.Tensor((24,), "float32"),
    Y12_out: T.Tensor((24,), "float32"),
):
    with T.Kernel(1):
        a2 = T.alloc_shared((64,), "int32")
        a5 = T.alloc_shared((2, 2, 24), "int32")
        a6 = T.alloc_shared((2, 2, 24), "int32")
        a8 = T.alloc_shared((24,), "float32")
        y12 = T.alloc_shared((24,), "float32")
        T.copy(A2, a2)
        T.copy(A5, a5)
        T.copy(A6, a6)
        T.copy(A8, a8)
        with T.SimdVF(lanes=128):
            for k1 in T.serial(T.clamp(a2[32], 0, 2)):
                for i3, j4 in T.Parallel(2, 24):
                    a2[i3 * 24 + j4] = T.max(a2[i3 * 24 + j4], (((-a5[k1, i3, j4]) + a6[k1, i3, j4]) + 1))
            for i7 in T.Parallel(24):
                a8[i7] = a8[i7]
            f9 = T.alloc_fragment((24,), "float32")
            for i10 in T.Parallel(24):
                f9[i10] = a8[i10]
            for i11 in T.Parallel(2):
                f9[i11] = f9[i11]
            T.copy(f9, y12)
        T.copy(a2, A2_out)
        T.copy(a8, A8_out)
        T.copy(y12, Y12_out)


ARGUMENTS = [
    data.tame((64,), "int32", 0),
    data.tame((64,), "int32", 1),
    data.tame((2, 2, 24), "int32", 2),
    data.tame((2, 2, 24), "int32", 3),
    data.tame((24,), "float32", 4),
    data.tame((24,), "float32", 5),
    data.tame((24,), "float32", 6),
]
TOLERANCES = {}
WELL_CONDITIONED = False
