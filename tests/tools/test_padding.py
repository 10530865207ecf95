"""The `padding-in-reduction` remark on TileLang kernels. `test_advice.py` has it on PTODSL."""

import pytest
import tilelang.ascend.language as T

from tilelang_pto.tools import advice
from tilelang_pto.tools.kernels import TileLangKernel

V, S = T.vmi, T.simd


def found(func):
    return [remark for remark in advice.on_code(TileLangKernel(func)) if remark.code == "padding-in-reduction"]


def first(count):
    return V.create_mask(count, size=64)


def row_maxima(allocated, lanes_of, *, rows=1):
    """Reduces rows of 100 floats in two registers each. `lanes_of` gives the value and the mask of a chunk."""

    @T.prim_func
    def main(X: T.Tensor((rows, 100), "float32"), Y: T.Tensor((rows, 2), "float32")):
        with T.Kernel(1):
            x = T.alloc_shared((rows, allocated), "float32")
            y = T.alloc_shared((rows, 2), "float32")
            T.copy(X, x[:, 0:100])
            with T.SimdVF():
                for r in T.serial(rows):
                    for i in T.serial(2):
                        V.vstore(V.vcmax(*lanes_of(V.vload(x[r, 64 * i], size=64), first(100 - 64 * i))), y[r, i])
            T.copy(y, Y)

    return main


@pytest.mark.parametrize(("allocated", "rows"), [(100, 1), (128, 1), (128, 3), (128, 200)])
def test_padding_in_a_reduction(allocated, rows):
    (remark,) = found(row_maxima(allocated, lambda v, tail: (V.vabs(v), first(64)), rows=rows))
    assert "vcmax" in remark.span.text and "past the data in x" in remark.cause


def test_zeros_of_a_masked_instruction_in_a_maximum():
    (remark,) = found(row_maxima(128, lambda v, tail: (V.vneg(v, tail), first(64))))
    assert "zeros" in remark.cause


@pytest.mark.parametrize(
    "lanes_of",
    [
        lambda v, tail: (v, tail),
        lambda v, tail: (V.vsel(tail, v, V.vbrc(-T.infinity("float32"), size=64)), first(64)),
        lambda v, tail: (V.vabs(v, tail), first(64)),
    ],
    ids=["masked", "selected", "zeros_cannot_win"],
)
def test_no_remark_once_the_padding_is_dropped(lanes_of):
    assert not found(row_maxima(128, lanes_of, rows=3))


@pytest.mark.parametrize(("stored", "pattern", "remarks"), [(32, "PAT_ALL", 1), (32, "PAT_H", 0), (64, "PAT_ALL", 0)])
def test_physical_registers_and_bytes_that_no_store_writes(stored, pattern, remarks):
    @T.prim_func
    def main(Y: T.Tensor((64,), "float32")):
        with T.Kernel(1):
            x = T.alloc_shared((64,), "float32")
            y = T.alloc_shared((64,), "float32")
            with T.SimdVF():
                S.vsts(x[0], S.vdup(T.float32(1), "float32"), S.pset(32, f"PAT_VL{stored}"))
                S.vsts(y[0], S.vcadd(S.vabs(S.vld(x[0])), S.pset(32, pattern)))
            T.copy(y, Y)

    assert len(found(main)) == remarks
