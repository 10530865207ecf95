"""Reductions over all the threads of a launch."""

import numpy as np
import pytest
import tilelang.ascend.language as T

import tilelang_pto


@pytest.mark.parametrize(("reduce", "meaning"), [(T.reduce_sum, np.sum), (T.reduce_max, np.max)])
def test_every_one_of_64_warps_counts(reduce, meaning):
    @T.prim_func
    def main(X: T.Tensor((4096,), "float32"), Y: T.Tensor((8,), "float32")):
        with T.Kernel(1):
            x = T.alloc_shared((4096,), "float32")
            y = T.alloc_shared((8,), "float32")
            T.copy(X, x)
            with T.SimtVF(threads=2048):
                held = T.alloc_fragment((4096,), "float32")
                total = T.alloc_fragment((1,), "float32")
                T.copy(x, held)
                reduce(held, total, dim=0)
                for i in T.Parallel(8):
                    y[i] = total[0]
            T.copy(y, Y)

    x, y = np.arange(4096, dtype=np.float32), np.zeros(8, np.float32)
    tilelang_pto.simulate(main, x, y)
    assert (y == meaning(x)).all()
