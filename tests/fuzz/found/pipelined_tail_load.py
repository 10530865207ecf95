"""A tail load on a pipelined 2-D buffer crossed into the next version of it."""

import tilelang.ascend.language as T

from tests.fuzz import data


@T.prim_func
def main(A1: T.Tensor((9, 1, 203), "float32"), Y4_out: T.Tensor((9, 1), "int32")):
    with T.Kernel(3) as bx:
        a1 = T.alloc_shared((1, 203), "float32")
        y4 = T.alloc_shared((1,), "int32")
        for t in T.Pipelined(3, num_stages=2):
            T.copy(A1[bx * 3 + t, :, :], a1)
            with T.SimdVF(lanes=64):
                for i in T.Parallel(1):
                    total2 = T.alloc_var("float32", init=-T.infinity("float32"))
                    for j in T.serial(200):
                        total2 = T.max(total2, a1[i, j])
                    total3 = T.alloc_var("int32", init=T.max_value("int32"))
                    for j in T.serial(200):
                        total3 = T.min(total3, T.if_then_else(a1[i, j] == total2, j, 200))
                    y4[i] = total3
            T.copy(y4, Y4_out[bx * 3 + t, :])


ARGUMENTS = [data.tame((9, 1, 203), "float32", 0), data.tame((9, 1), "int32", 1)]
TOLERANCES = {}
WELL_CONDITIONED = True
