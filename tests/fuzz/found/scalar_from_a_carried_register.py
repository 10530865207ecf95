"""A uniform value in a 64-lane register steers a loop, and so has to be stored as one word."""

import tilelang.ascend.language as T

from tests.fuzz import data


@T.prim_func
def main(
    A1: T.Tensor((2, 96, 5), "int32"),
    P13: T.Tensor((2, 12), "int32"),
    R14: T.Tensor((2, 96), "float32"),
    A16: T.Tensor((2, 12, 96), "int32"),
    A17: T.Tensor((2, 5, 96), "int32"),
    A17_out: T.Tensor((2, 5, 96), "int32"),
    Y18_out: T.Tensor((2, 96, 1), "int32"),
    Y19_out: T.Tensor((2, 96, 1), "int32"),
    Y20_out: T.Tensor((2, 96, 1), "float32"),
):
    with T.Kernel(2) as bx:
        a1 = T.alloc_shared((96, 5), "int32")
        p13 = T.alloc_shared((12,), "int32")
        r14 = T.alloc_shared((96,), "float32")
        a16 = T.alloc_shared((12, 96), "int32")
        a17 = T.alloc_shared((5, 96), "int32")
        y18 = T.alloc_shared((96, 1), "int32")
        y19 = T.alloc_shared((96, 1), "int32")
        y20 = T.alloc_shared((96, 1), "float32")
        T.copy(A1[bx, :, :], a1)
        T.copy(P13[bx, :], p13)
        T.copy(R14[bx, :], r14)
        T.copy(A16[bx, :, :], a16)
        T.copy(A17[bx, :, :], a17)
        with T.SimdVF(lanes=64):
            f2 = T.alloc_fragment((96, 1), "int32")
            T.reduce_max(a1, f2, dim=1)
            f3 = T.alloc_fragment((96, 1), "int32")
            T.copy(f2, f3)
            f4 = T.alloc_fragment((96, 1), "int32")
            for i5, j6 in T.Parallel(96, 1):
                f4[i5, j6] = T.clamp(T.max(i5, f3[i5, j6]), 1, 3)
            f7 = T.alloc_fragment((96, 1), "float32")
            for i8, j9 in T.Parallel(96, 1):
                f7[i8, j9] = T.cast(f2[i8, j9], "float32")
            k10 = T.alloc_var("int32", init=0)
            while k10 < T.clamp(f2[0, 0], 0, 12):
                for i11, j12 in T.Parallel(5, T.clamp(a1[p13[k10], k10 // 16], 0, 96)):
                    if T.cast(f7[j12, 0], "int32") <= T.reinterpret(r14[95 - j12], "int32"):
                        if T.max(T.cast(f3[j12, 0], "uint8"), T.cast(f2[95 - j12, 0], "uint8")) > T.cast(2, "uint8"):
                            s15 = T.if_then_else(
                                (T.cast(f3[j12, 0], "float32") == f7[(k10 * 12 + k10) % 96, 0]),
                                T.abs(f4[j12, 0]),
                                T.min(a16[i11 // 2, (j12 + 1) % 96], 2),
                            )
                            a17[i11, j12] = -f4[j12, 0]
                            a17[i11, j12] = T.max(a17[i11, j12], i11)
                        else:
                            a17[i11, j12] = T.cast(f7[(j12 + 5) % 96, 0], "int32")
                if T.cast(f7[T.clamp(k10 - 2, 0, 95), 0], "bfloat16") != T.cast(f3[3 * k10 + 8, 0], "bfloat16"):
                    break
                k10 += 1
            T.copy(f2, y18)
            T.copy(f3, y19)
            T.copy(f7, y20)
        T.copy(a17, A17_out[bx, :, :])
        T.copy(y18, Y18_out[bx, :, :])
        T.copy(y19, Y19_out[bx, :, :])
        T.copy(y20, Y20_out[bx, :, :])


ARGUMENTS = [
    data.wild((2, 96, 5), "int32", 0),
    data.indices((2, 12), "int32", 1, 96),
    data.normal((2, 96), "float32", 2),
    data.wild((2, 12, 96), "int32", 3),
    data.wild((2, 5, 96), "int32", 4),
    data.tame((2, 5, 96), "int32", 5),
    data.tame((2, 96, 1), "int32", 6),
    data.tame((2, 96, 1), "int32", 7),
    data.tame((2, 96, 1), "float32", 8),
]
TOLERANCES = {}
WELL_CONDITIONED = False
