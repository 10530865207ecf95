import pytest
import tilelang.ascend.language as T

from barriers.regions import REGIONS, S, V, kernel, load, ones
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
