"""A fill before a pipelined loop reaches every version of its array."""

import numpy as np
import pytest
import tilelang.ascend.language as T

import tilelang_pto


@pytest.mark.parametrize(("dtype", "size", "is_vector"), [("float32", 64, True), ("int16", 48, False)])
def test_every_version_is_filled(dtype, size, is_vector):
    @T.prim_func
    def heads(X: T.Tensor((6, size), dtype), Y: T.Tensor((6, size), dtype), Z: T.Tensor((size,), dtype)):
        with T.Kernel(1):
            y, z = T.alloc_shared((size,), dtype), T.alloc_shared((size,), dtype)
            T.annotate_buffer_versions({y: 2})
            with T.SimdVF():
                T.fill(y, 3)
                T.clear(z)
            for r in T.Pipelined(6, num_stages=2, annotations={"multi_buffer_eligible": [y]}):
                T.copy(X[r, :16], y[:16])
                T.copy(y, Y[r, :])
            T.copy(z, Z)

    x = np.arange(6 * size).astype(dtype).reshape(6, size)
    y, z = np.ones_like(x), np.ones(size, dtype)
    report = tilelang_pto.simulate(heads, x, y, z)
    assert np.array_equal(y, np.where(np.arange(size) < 16, x, 3).astype(dtype)) and not z.any()
    assert bool(report.op_counts["store"]) != is_vector


def test_the_fill_may_share_its_region_with_hand_written_code():
    @T.prim_func
    def heads(Y: T.Tensor((4, 64), "float32")):
        with T.Kernel(1):
            y, ones = T.alloc_shared((64,), "float32"), T.alloc_shared((64,), "float32")
            T.annotate_buffer_versions({y: 2})
            with T.SimdVF():
                T.simd.vsts(ones[0], T.simd.vdup(1.0, "float32"))
                T.clear(y)
            for r in T.Pipelined(4, num_stages=2, annotations={"multi_buffer_eligible": [y]}):
                with T.SimdVF():
                    T.simd.vsts(y[0], T.simd.vld(ones[0]), dist="ONEPT_B32")
                T.copy(y, Y[r, :])

    tilelang_pto.simulate(heads, y := np.full((4, 64), 7, np.float32))
    assert (y == (np.arange(64) == 0)).all()
