"""TileLang refuses a gather through a word view of a bool buffer."""

import tilelang.ascend.language as T

from tests.fuzz import data


@T.prim_func
def main(
    Y1: T.Tensor((3, 256), "float32"),
    Y1_out: T.Tensor((3, 256), "float32"),
    A4: T.Tensor((3, 256, 4), "bool"),
    A5: T.Tensor((3, 128), "float32"),
    A5_out: T.Tensor((3, 128), "float32"),
    A6: T.Tensor((3, 128), "float32"),
):
    with T.Kernel(3) as bx:
        y1 = T.alloc_shared((256,), "float32")
        a4 = T.alloc_shared((256, 4), "bool")
        a5 = T.alloc_shared((128,), "float32")
        a6 = T.alloc_shared((128,), "float32")
        T.copy(Y1[bx, :], y1)
        T.copy(A4[bx, :, :], a4)
        T.copy(A5[bx, :], a5)
        T.copy(A6[bx, :], a6)
        with T.SimdVF(lanes=64):
            for i3 in T.Parallel(256):
                s2 = T.clamp(T.cast(a4[(i3 * 8 + i3) % 256, i3 % 2], "float32"), -8.0, 8.0)
                y1[i3] = T.exp(s2)
            r7 = T.vmi.vload(a5, size=128)
            T.vmi.vstore(T.vmi.vadd(r7, r7), a5, mask=T.vmi.create_mask(5, size=128))
        T.copy(y1, Y1_out[bx, :])
        T.copy(a5, A5_out[bx, :])


ARGUMENTS = [
    data.normal((3, 256), "float32", 0),
    data.tame((3, 256), "float32", 1),
    data.tame((3, 256, 4), "bool", 2),
    data.tame((3, 128), "float32", 3),
    data.tame((3, 128), "float32", 4),
    data.tame((3, 128), "float32", 5),
]
TOLERANCES = {1: (1.9073486328125e-06, 4.76837158203125e-07)}
WELL_CONDITIONED = False
