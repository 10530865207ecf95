"""A conversion between 16-bit floats has to say whether it saturates."""

import tilelang.ascend.language as T

from tests.fuzz import data


@T.prim_func
def main(
    A6: T.Tensor((2, 5, 71), "float16"),
    A6_out: T.Tensor((2, 5, 71), "float16"),
    A11: T.Tensor((2, 63, 5), "float16"),
    A11_out: T.Tensor((2, 63, 5), "float16"),
    A12: T.Tensor((2, 5, 71), "int32"),
    P15: T.Tensor((2, 55), "uint8"),
    P16: T.Tensor((2, 55), "int32"),
    A18: T.Tensor((2, 63), "float16"),
    A18_out: T.Tensor((2, 63), "float16"),
    A20: T.Tensor((2, 63), "float16"),
    Y22_out: T.Tensor((2, 1), "float16"),
):
    with T.Kernel(2) as bx:
        a6 = T.alloc_shared((5, 71), "float16")
        a11 = T.alloc_shared((63, 5), "float16")
        a12 = T.alloc_shared((5, 71), "int32")
        p15 = T.alloc_shared((55,), "uint8")
        p16 = T.alloc_shared((55,), "int32")
        a18 = T.alloc_shared((63,), "float16")
        a20 = T.alloc_shared((63,), "float16")
        y22 = T.alloc_shared((1,), "float16")
        T.copy(A6[bx, :, :], a6)
        T.copy(A11[bx, :, :], a11)
        T.copy(A12[bx, :, :], a12)
        T.copy(P15[bx, :], p15)
        T.copy(P16[bx, :], p16)
        T.copy(A18[bx, :], a18)
        T.copy(A20[bx, :], a20)
        with T.SimdVF(lanes=128):
            f1 = T.alloc_fragment((1,), "float32")
            T.clear(f1)
            T.cumsum(f1, f1, dim=0, reverse=True)
            f2 = T.alloc_fragment((1,), "float16")
            for i3 in T.Parallel(1):
                f2[i3] = T.cast(T.cast(i3, "uint8"), "float16")
            for i4, j5 in T.Parallel(5, 63):
                a6[i4, j5 + 1] += T.cast(T.cast(i4, "float32"), "float16")
            for i7, j8 in T.Parallel(5, 63):
                v9 = T.alloc_var("float16", init=T.Select(T.cast(f2[0], "bool"), a6[i7, 70], T.cast(-0.25, "float16")))
                for _k10 in T.serial(1, 12):
                    v9 = T.min(v9, T.clamp(v9, T.cast(1, "float16"), T.cast(3, "float16")))
                a11[j8, i7] = v9
            T.copy(a12, a6)
            for i13 in T.Parallel(55):
                s14 = (T.cast(a12[T.cast(p15[i13], "int32"), i13 + 16], "bfloat16") * T.cast(0.125, "bfloat16")) * (
                    -T.cast(f2[0], "bfloat16")
                ) + (T.cast(a6[i13 // 16, i13 // 8], "bfloat16") - T.cast(a12[p16[i13], i13 + 8], "bfloat16"))
                s17 = (T.cast(i13, "float16") - T.cast(s14, "float16")) * T.clamp(
                    T.cast(i13, "float16"), T.cast(1, "float16"), T.cast(3, "float16")
                ) + a11[i13 % 63, (i13 * 1 + i13) % 5]
                a18[i13 + 8] = T.max(a18[i13 + 8], T.cast(s14, "float16"))
                v19 = T.alloc_var("float16", init=(-a20[i13 // 4]))
                k21 = T.alloc_var("int32", init=0)
                while k21 < T.clamp(T.cast(s14, "int32"), 0, 7):
                    v19 += T.cast(k21, "float16") - s17
                    k21 += 1
                a18[i13 + 8] = v19
                a18[i13 + 8] = s17
            T.copy(f2, y22)
        T.copy(a6, A6_out[bx, :, :])
        T.copy(a11, A11_out[bx, :, :])
        T.copy(a18, A18_out[bx, :])
        T.copy(y22, Y22_out[bx, :])


ARGUMENTS = [
    data.wild((2, 5, 71), "float16", 0),
    data.tame((2, 5, 71), "float16", 1),
    data.wild((2, 63, 5), "float16", 2),
    data.tame((2, 63, 5), "float16", 3),
    data.wild((2, 5, 71), "int32", 4),
    data.indices((2, 55), "uint8", 5, 5),
    data.indices((2, 55), "int32", 6, 5),
    data.wild((2, 63), "float16", 7),
    data.tame((2, 63), "float16", 8),
    data.wild((2, 63), "float16", 9),
    data.tame((2, 1), "float16", 10),
]
TOLERANCES = {}
WELL_CONDITIONED = False
