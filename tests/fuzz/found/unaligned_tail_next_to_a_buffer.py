"""An unaligned tail store rewrote bytes of the next buffer, with no barrier."""

import tilelang.ascend.language as T

from tests.fuzz import data


@T.prim_func
def main(
    A2: T.Tensor((523,), "int32"),
    A2_out: T.Tensor((523,), "int32"),
    A3: T.Tensor((520,), "int32"),
    A3_out: T.Tensor((520,), "int32"),
    A4: T.Tensor((520,), "int32"),
    A7: T.Tensor((3, 1040), "int32"),
    A7_out: T.Tensor((3, 1040), "int32"),
    A8: T.Tensor((1560,), "uint32"),
    A9: T.Tensor((3, 520), "int32"),
    A12: T.Tensor((3, 1560), "int32"),
    A12_out: T.Tensor((3, 1560), "int32"),
    A13: T.Tensor((520,), "int32"),
    count520: T.int32,
):
    with T.Kernel(1):
        a2 = T.alloc_shared((523,), "int32")
        a3 = T.alloc_shared((520,), "int32")
        a4 = T.alloc_shared((520,), "int32")
        a7 = T.alloc_shared((3, 1040), "int32")
        a8 = T.alloc_shared((1560,), "uint32")
        a9 = T.alloc_shared((3, 520), "int32")
        a12 = T.alloc_shared((3, 1560), "int32")
        a13 = T.alloc_shared((520,), "int32")
        T.copy(A2, a2)
        T.copy(A3, a3)
        T.copy(A4, a4)
        T.copy(A7, a7)
        T.copy(A8, a8)
        T.copy(A9, a9)
        T.copy(A12, a12)
        T.copy(A13, a13)
        with T.SimdVF(lanes=256):
            for i1 in T.Parallel(T.min(count520, 520)):
                a2[i1 + 3] = T.cast(T.cast(a2[i1 + 3], "uint8"), "int32")
                a3[i1] += T.Select((a3[i1] >= a3[i1]), (a2[i1 + 3] << (a3[i1] & 31)), (a4[260] * i1))
            for i5, j6 in T.Parallel(3, 520):
                a7[i5, 2 * j6 + 1] = T.Select(
                    (T.cast(a8[j6], "int32") < -1), a7[i5, 2 * j6 + 1], (a9[i5, 519 - j6] + a3[j6])
                )
            for i10, j11 in T.Parallel(3, 520):
                a12[i10, j11 + 3] = a13[(j11 + 64) % 520]
        T.copy(a2, A2_out)
        T.copy(a3, A3_out)
        T.copy(a7, A7_out)
        T.copy(a12, A12_out)


ARGUMENTS = [
    data.wild((523,), "int32", 0),
    data.tame((523,), "int32", 1),
    data.wild((520,), "int32", 2),
    data.tame((520,), "int32", 3),
    data.wild((520,), "int32", 4),
    data.wild((3, 1040), "int32", 5),
    data.tame((3, 1040), "int32", 6),
    data.wild((1560,), "uint32", 7),
    data.wild((3, 520), "int32", 8),
    data.wild((3, 1560), "int32", 9),
    data.tame((3, 1560), "int32", 10),
    data.wild((520,), "int32", 11),
    519,
]
TOLERANCES = {}
WELL_CONDITIONED = False
