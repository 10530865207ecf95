"""TileLang refuses an address with a cast that might wrap."""

import tilelang.ascend.language as T

from tests.fuzz import data


@T.prim_func
def main(
    A3: T.Tensor((1, 384), "float32"),
    A3_out: T.Tensor((1, 384), "float32"),
    P4: T.Tensor((1,), "uint32"),
    A5: T.Tensor((384,), "uint32"),
    A9: T.Tensor((128,), "float32"),
    alpha: T.float32,
):
    with T.Kernel(1):
        a3 = T.alloc_shared((1, 384), "float32")
        p4 = T.alloc_shared((1,), "uint32")
        a5 = T.alloc_shared((384,), "uint32")
        a9 = T.alloc_shared((128,), "float32")
        T.copy(A3, a3)
        T.copy(P4, p4)
        T.copy(A5, a5)
        T.copy(A9, a9)
        with T.SimdVF(lanes=256):
            for i1, j2 in T.Parallel(1, 128):
                if j2 < 64:
                    a3[T.cast(p4[i1], "int32"), 3 * j2] += (
                        (a3[T.cast(p4[i1], "int32"), 3 * j2] + 0.5)
                        - T.Select((j2 > 127), alpha, T.cast(a5[j2], "float32"))
                    ) + a3[T.cast(p4[i1], "int32"), 3 * j2]
                elif (a3[T.cast(p4[i1], "int32"), 3 * j2] + alpha) < 0.5:
                    for _k6 in T.serial(7):
                        v7 = T.alloc_var("float32", init=T.abs(a3[T.cast(p4[i1], "int32"), 3 * j2]))
                        (a3[T.cast(p4[i1], "int32"), 3 * j2] + v7)
                        a3[T.cast(p4[i1], "int32"), 3 * j2] = a3[T.cast(p4[i1], "int32"), 3 * j2]
                else:
                    if not (a9[j2] > 0.5):
                        a3[T.cast(p4[i1], "int32"), 3 * j2]
                        a3[T.cast(p4[i1], "int32"), 3 * j2] += a3[T.cast(p4[i1], "int32"), 3 * j2]
        T.copy(a3, A3_out)


ARGUMENTS = [
    data.tame((1, 384), "float32", 0),
    data.tame((1, 384), "float32", 1),
    data.distinct((1,), "uint32", 2, 1),
    data.tame((384,), "uint32", 3),
    data.tame((128,), "float32", 4),
    1.5,
]
TOLERANCES = {}
WELL_CONDITIONED = False
