"""A reducer was updated beyond the run-time extent of an outer axis."""

import tilelang.ascend.language as T

from tests.fuzz import data


@T.prim_func
def main(A5: T.Tensor((8,), "int32"), Y7_out: T.Tensor((4, 3), "float32")):
    with T.Kernel(1):
        a5 = T.alloc_shared((8,), "int32")
        y7 = T.alloc_shared((4, 3), "float32")
        T.copy(A5, a5)
        with T.SimdVF(lanes=64):
            acc1 = T.alloc_reducer((4, 3), "float32", op="sum")
            T.reducer_init(acc1)
            for i2, j3, _l4 in T.Parallel(4, T.clamp(a5[7], 0, 3), 32):
                T.reducer_update(acc1[i2, j3], ((T.cast(a5[j3], "float32") + T.cast(a5[2 * j3], "float32")) + 3.0))
            f6 = T.alloc_fragment((4, 3), "float32")
            T.finalize_reducer(acc1, f6)
            T.copy(f6, y7)
        T.copy(y7, Y7_out)


ARGUMENTS = [data.wild((8,), "int32", 0), data.tame((4, 3), "float32", 1)]
TOLERANCES = {}
WELL_CONDITIONED = False
