"""A kernel's variable with no `init` lost its first value when a region's store to it moved it to UB."""

import tilelang.ascend.language as T

from tests.fuzz import data


@T.prim_func
def main(Y: T.Tensor((64,), "int32"), step: T.int32):
    with T.Kernel(1):
        y = T.alloc_shared((64,), "int32")
        g = T.alloc_var("int32")
        g += step
        with T.SimdVF(lanes=64):
            g = T.max(g, 1)
            for i in T.Parallel(64):
                y[i] = g + i
        T.copy(y, Y)


ARGUMENTS = [data.tame((64,), "int32", 0), 3]
TOLERANCES = {}
