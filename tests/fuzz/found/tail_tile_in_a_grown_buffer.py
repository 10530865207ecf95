"""The simulator held a buffer to its declared size, after its rows had been lengthened for a legal DMA."""

import tilelang.ascend.language as T

from tests.fuzz import data


@T.prim_func
def main(X: T.Tensor((3, 592), "bfloat16"), Y: T.Tensor((3, 592), "bfloat16")):
    with T.Kernel(1):
        x = T.alloc_shared((3, 300), "bfloat16")
        for t in T.Pipelined(2, num_stages=2):
            T.copy(X[0, t * 300], x)
            with T.SimdVF(lanes=64):
                for i, j in T.Parallel(3, 300):
                    x[i, j] += x[i, j]
            T.copy(x, Y[0, t * 300])


ARGUMENTS = [data.tame((3, 592), "bfloat16", 0), data.tame((3, 592), "bfloat16", 1)]
TOLERANCES = {}
