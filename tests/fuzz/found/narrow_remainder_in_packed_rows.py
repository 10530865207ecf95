"""Wrong values from a guarded int16 remainder that starts a run-time loop."""

import tilelang.ascend.language as T

from tests.fuzz import data


@T.prim_func
def main(
    A1: T.Tensor((6, 5, 2, 4), "int8"),
    A3: T.Tensor((6, 5, 10), "int8"),
    A9: T.Tensor((6, 5, 8, 7), "int16"),
    A10: T.Tensor((6, 5, 40), "bool"),
    A10_out: T.Tensor((6, 5, 40), "bool"),
    P11: T.Tensor((6, 5), "int32"),
    Y12_out: T.Tensor((6, 5, 2), "int8"),
    Y13_out: T.Tensor((6, 5), "int8"),
    count4: T.int32,
):
    with T.Kernel(2) as bx:
        a3 = T.alloc_shared((5, 10), "int8")
        a9 = T.alloc_shared((5, 8, 7), "int16")
        a10 = T.alloc_shared((5, 40), "bool")
        p11 = T.alloc_shared((5,), "int32")
        for t in T.serial(3):
            T.copy(A3[bx * 3 + t, :, :], a3)
            T.copy(A9[bx * 3 + t, :, :, :], a9)
            T.copy(A10[bx * 3 + t, :, :], a10)
            T.copy(P11[bx * 3 + t, :], p11)
            with T.SimdVF(lanes=128):
                f4 = T.alloc_fragment((5,), "int8")
                T.reduce_max(a3[0:5, 8:10], f4, dim=1)
                for i5, j6 in T.Parallel(5, 8):
                    v7 = T.alloc_var(
                        "int16",
                        init=T.if_then_else(
                            T.cast(f4[4 - i5], "int16") != T.cast(0, "int16"),
                            T.truncmod(T.cast(f4[i5], "int16"), T.cast(f4[4 - i5], "int16")),
                            T.cast(2, "int16"),
                        ),
                    )
                    for k8 in T.serial(T.min(count4, 4)):
                        v7 = a9[i5, j6, k8] - v7
                    a10[p11[i5], j6 + 8] = T.cast(v7, "bool")
            T.copy(a10, A10_out[bx * 3 + t, :, :])


ARGUMENTS = [
    data.tame((6, 5, 2, 4), "int8", 0),
    data.tame((6, 5, 10), "int8", 1),
    data.tame((6, 5, 8, 7), "int16", 2),
    data.tame((6, 5, 40), "bool", 3),
    data.tame((6, 5, 40), "bool", 4),
    data.distinct((6, 5), "int32", 5, 5),
    data.tame((6, 5, 2), "int8", 6),
    data.tame((6, 5), "int8", 7),
    0,
]
TOLERANCES = {}
WELL_CONDITIONED = False
