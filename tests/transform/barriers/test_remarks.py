import pytest
import tilelang.ascend.language as T

from barriers.regions import REGIONS, S, V, first, kernel, load, ones
from tilelang_pto.plugin import build


def found(func, code):
    return [diagnostic for diagnostic in build(func).diagnostics if diagnostic.code == code]


def named(name):
    return kernel(REGIONS[name][0])


def test_a_note_names_both_accesses():
    (note,) = found(named("read_after_write"), "barrier")
    store, read = note.related
    assert (note.severity, note.span) == ("note", read)
    assert store.text.strip() == "V.vstore(ones(), x[0])" and "load(x[56])" in read.text
    assert note.message == f"VST_VLD orders the load of x on line {read.line} after the store to x on line {store.line}"


def test_scalar_accesses_have_buffer_names_too():
    assert "the scalar load of x" in found(named("own_barrier_of_another_row"), "barrier")[0].message


def test_a_barrier_in_every_iteration_gets_a_remark():
    (remark,) = found(named("accumulator_in_ub"), "barrier-in-loop")
    assert "load(y[0])" in remark.span.text and "earlier iteration" in remark.cause and "register" in remark.fix


@pytest.mark.parametrize("name", ["producer_before_a_nest", "barrier_stays_in_its_arm", "carried_register_drops_lanes"])
def test_other_barriers_get_none(name):
    assert not found(named(name), "barrier-in-loop")


@T.macro
def three_barriers_for_one_dependence(x, y, z, ix, n):
    V.vstore(ones(), x[0])
    S.mem_bar("VV_ALL")
    S.mem_bar("VST_VLD")
    V.vstore(load(x[0]), y[0])
    S.mem_bar("VST_VST")


def test_idle_barriers_are_those_that_can_all_be_deleted():
    remarks = found(kernel(three_barriers_for_one_dependence), "idle-barrier")
    assert [remark.span.text.strip() for remark in remarks] == ['S.mem_bar("VV_ALL")', 'S.mem_bar("VST_VST")']


@pytest.mark.parametrize("name", ["own_barrier_is_enough", "guarded_barrier_lies_between", "accumulator_in_ub"])
def test_a_barrier_that_works_is_not_idle(name):
    assert not found(named(name), "idle-barrier")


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
                        V.vstore(V.vcmax(*lanes_of(load(x[r, 64 * i]), first(100 - 64 * i))), y[r, i])
            T.copy(y, Y)

    return main


@pytest.mark.parametrize(("allocated", "rows"), [(100, 1), (128, 1), (128, 3)])
def test_padding_in_a_reduction(allocated, rows):
    (remark,) = found(row_maxima(allocated, lambda v, tail: (V.vabs(v), first(64)), rows=rows), "padding-in-reduction")
    assert "vcmax" in remark.span.text and "past the data in x" in remark.cause


def test_zeros_of_a_masked_instruction_in_a_maximum():
    (remark,) = found(row_maxima(128, lambda v, tail: (V.vneg(v, tail), first(64))), "padding-in-reduction")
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
    assert not found(row_maxima(128, lanes_of, rows=3), "padding-in-reduction")
