"""SIMT code on both sub-cores."""

import numpy as np
import tilelang.ascend.language as T

import tilelang_pto


def test_each_sub_core_has_its_own_threads():
    @T.prim_func
    def main(X: T.Tensor((3, 2, 64), "int32")):
        with T.MixedKernel(3) as (block, sid):
            row = T.alloc_shared((64,), "int32")
            T.copy(X[block, sid, :], row)
            with T.SimtVF(threads=64):
                for i in T.Parallel(64):
                    row[i] += 128 * block + 64 * sid + i
            T.copy(row, X[block, sid, :])

    x = np.ones((3, 2, 64), np.int32)
    tilelang_pto.simulate(main, x)
    assert x.ravel().tolist() == list(range(1, 385))
