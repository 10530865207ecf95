import tilelang.ascend.language as T

from tests.fuzz import data


@T.prim_func
def main(
    A4: T.Tensor((3, 3, 100), "int32"),
    A4_out: T.Tensor((3, 3, 100), "int32"),
    BINS5: T.Tensor((8,), "uint32"),
    BINS5_out: T.Tensor((8,), "uint32"),
    P6: T.Tensor((3, 100), "int32"),
):
    with T.Kernel(1):
        a4 = T.alloc_shared((3, 3, 100), "int32")
        bins5 = T.alloc_shared((8,), "uint32")
        p6 = T.alloc_shared((3, 100), "int32")
        T.copy(A4, a4)
        T.copy(BINS5, bins5)
        T.copy(P6, p6)
        for u1 in T.serial(3):
            with T.SimdVF(lanes=64):
                for i2, j3 in T.Parallel(3, 100):
                    a4[T.min(j3 + 1, 2), i2, j3] = -a4[u1, i2, j3]
                    bins5[p6[i2, j3]] += T.cast(a4[u1, i2, j3], "uint32")
        T.copy(a4, A4_out)
        T.copy(bins5, BINS5_out)


ARGUMENTS = [
    data.tame((3, 3, 100), "int32", 0),
    data.tame((3, 3, 100), "int32", 1),
    data.tame((8,), "uint32", 2),
    data.tame((8,), "uint32", 3),
    data.indices((3, 100), "int32", 4, 8),
]
TOLERANCES = {}
IN_ORDER = True
