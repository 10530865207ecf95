"""The argmax rewrite crashed on a division by a group width that is no power of two."""

import tilelang.ascend.language as T

from tests.fuzz import data


@T.prim_func
def main(A1: T.Tensor((3, 2, 30), "bfloat16"), Y2_out: T.Tensor((3, 2, 30), "float32")):
    with T.Kernel(3) as bx:
        a1 = T.alloc_shared((2, 30), "bfloat16")
        y2 = T.alloc_shared((2, 30), "float32")
        T.copy(A1[bx, :, :], a1)
        with T.SimdVF(lanes=64):
            f3 = T.alloc_fragment((2, 5), "float32")
            for i, g in T.Parallel(2, 5):
                f3[i, g] = 0.0
                for e in T.serial(6):
                    f3[i, g] = f3[i, g] + T.cast(a1[i, g * 6 + e], "float32")
            for i, j in T.Parallel(2, 30):
                y2[i, j] = T.cast(a1[i, j], "float32") * f3[i, j // 6]
        T.copy(y2, Y2_out[bx, :, :])


ARGUMENTS = [data.tame((3, 2, 30), "bfloat16", 0), data.tame((3, 2, 30), "float32", 1)]
TOLERANCES = {}
WELL_CONDITIONED = True
