"""The assembler refuses a register that a loop overwrites without reading."""

import tilelang.ascend.language as T

from tests.fuzz import data


@T.prim_func
def main(
    A1: T.Tensor((128,), "float32"),
    A1_out: T.Tensor((128,), "float32"),
    A2: T.Tensor((128,), "float32"),
    A2_out: T.Tensor((128,), "float32"),
    P8: T.Tensor((16,), "int16"),
    alpha: T.float32,
    count3: T.int32,
):
    with T.Kernel(1):
        a1 = T.alloc_shared((128,), "float32")
        a2 = T.alloc_shared((128,), "float32")
        p8 = T.alloc_shared((16,), "int16")
        T.copy(A1, a1)
        T.copy(A2, a2)
        T.copy(P8, p8)
        with T.SimdVF(lanes=256):
            r3 = T.vmi.vload(a1, size=128)
            T.vmi.vstore(T.vmi.vadd(r3, r3), a2, mask=T.vmi.create_mask(128, size=128))
            for i4 in T.Parallel(16):
                a2[i4] = T.cast((T.cast(alpha, "float16") < T.cast(a1[8 * i4 + 7], "float16")), "float32") + a2[i4]
            for i5 in T.Parallel(16):
                v6 = T.alloc_var("float16", init=T.cast(1.5, "float16"))
                for k7 in T.serial(T.min(count3, 3)):
                    v6 = T.cast(a2[2 * k7], "float16")
                a1[T.cast(p8[i5], "int32")] = T.cast(v6, "float32")
        T.copy(a1, A1_out)
        T.copy(a2, A2_out)


ARGUMENTS = [
    data.wild((128,), "float32", 0),
    data.tame((128,), "float32", 1),
    data.wild((128,), "float32", 2),
    data.tame((128,), "float32", 3),
    data.distinct((16,), "int16", 4, 128),
    1.5,
    2,
]
TOLERANCES = {}
WELL_CONDITIONED = False
