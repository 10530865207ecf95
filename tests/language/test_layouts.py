"""`T.annotate_layout` decides where an index lies. A DMA and any other view see the bytes as they are."""

import numpy as np
import pytest
import tilelang.ascend.language as T
from tilelang.layout import make_ascend_compact_nz_layout

from tests.language.harness import agrees, blank, floats
from tests.language.test_copies import results

ROWS = np.arange(2048, dtype=np.float16).reshape(32, 64)
NZ = ROWS.reshape(32, 4, 16).transpose(1, 0, 2).ravel()


@pytest.mark.parametrize("pack_in_region", [True, False])
def test_a_loop_that_changes_nothing_keeps_the_bytes(pack_in_region):
    def body(rows, flat, back):
        packed = T.alloc_shared((32, 64), "float16")
        T.annotate_layout({packed: make_ascend_compact_nz_layout(packed)})
        if pack_in_region:
            with T.SimdVF():
                T.copy(rows, packed)
        else:
            T.copy(rows, packed)
        with T.SimdVF():
            for i, j in T.Parallel(32, 64):
                packed[i, j] = T.abs(packed[i, j])
        T.copy(T.reshape(packed, (2048,)), flat)
        T.copy(packed, back)

    _, flat, back, *_ = results(body, ROWS, blank(2048, "float16"), blank((32, 64), "float16"), in_region=False)
    np.testing.assert_array_equal(flat, NZ)
    np.testing.assert_array_equal(back, ROWS)


def test_a_dma_moves_the_bytes_as_they_lie():
    def body(packed, rows):
        T.annotate_layout({packed: make_ascend_compact_nz_layout(packed)})
        with T.SimdVF():
            for i, j in T.Parallel(32, 64):
                rows[i, j] = packed[i, j]

    np.testing.assert_array_equal(
        results(body, NZ.reshape(32, 64), blank((32, 64), "float16"), in_region=False)[1], ROWS
    )


@pytest.mark.parametrize("in_region", [True, False])
def test_a_view_has_its_own_layout(in_region):
    def body(x, y):
        turned = T.view(x, (16, 8))
        T.annotate_layout({turned: T.Layout((16, 8), lambda i, j: (j, i))})
        T.copy(turned, y)

    x, y, *_ = results(body, floats((8, 16)), blank((16, 8)), in_region=in_region)
    np.testing.assert_array_equal(y, x.T)


@pytest.mark.parametrize("own", [True, False])
def test_padded_rows_take_more_room(own):
    @T.macro
    def padded():
        wide = T.alloc_shared((4, 64), "float32")
        T.annotate_layout({wide: T.Layout((4, 64), lambda i, j: i * 80 + j)})
        return wide

    def body(x, y):
        outer = None if own else padded()
        after = T.alloc_shared((4, 64), "float32")
        with T.SimdVF():
            wide = padded() if own else outer
            T.copy(x, wide)
            T.fill(after, 1)
            if own:
                T.copy(wide, y)
        if not own:
            with T.SimdVF():
                T.copy(wide if own else outer, y)
        T.copy(after, x)

    np.testing.assert_array_equal(results(body, floats((4, 64)), blank((4, 64)), in_region=False)[1], floats((4, 64)))


@agrees(floats(64), blank(64), in_region=False, scalar=True)
def test_threads_and_lanes_agree_on_a_flat_layout(x, y):
    rotated = T.alloc_shared((64,), "float32")
    T.annotate_layout({rotated: T.Layout((64,), lambda i: (i + 8) % 64)})
    with T.SimtVF(threads=64):
        for i in T.Parallel(64):
            rotated[i] = x[i]
    with T.SimdVF():
        for i in T.Parallel(64):
            y[i] = rotated[i]


@pytest.mark.parametrize(
    "shape, dtype, rows", [((20, 64), "float16", 20), ((32, 64), "float32", 32), ((16, 128), "float16", 32)]
)
def test_packing_that_tilelang_has_no_code_for(shape, dtype, rows):
    def body(x, y):
        packed = T.alloc_shared((rows, 64), "float16")
        T.annotate_layout({packed: make_ascend_compact_nz_layout(packed)})
        T.copy(x, packed)
        T.copy(packed, y)

    x, y, *_ = results(body, floats(shape, dtype=dtype), blank((rows, 64), "float16"), in_region=False)
    np.testing.assert_array_equal(y, x.reshape(rows, 64))


def test_a_layout_of_odd_size_in_a_pipelined_loop():
    def body(x, y):
        padded = T.alloc_shared((3, 5), "float32")
        T.annotate_layout({padded: T.Layout((3, 5), lambda i, j: i * 9 + j)})
        for k in T.Pipelined(4, num_stages=2):
            T.copy(x[k, :, :], padded)
            T.copy(padded, y[k, :, :])

    x, y, *_ = results(body, floats((4, 3, 5)), blank((4, 3, 5)), in_region=False)
    np.testing.assert_array_equal(y, x)
