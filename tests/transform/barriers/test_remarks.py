import warnings

import pytest
import tilelang
import tilelang.ascend.language as T

from barriers.regions import REGIONS, S, V, kernel, load, ones
from tilelang_pto import diagnostics
from tilelang_pto.plugin import build
from tilelang_pto.plugin.adapter import SimKernelCache
from tilelang_pto.runtime import npu
from tilelang_pto.transform.barriers.place import Placer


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


@T.macro
def lacks_two_barriers(x, y, z, ix, n):
    for i in T.unroll(2, explicit=True):
        V.vstore(ones(), x[64 * i])
        V.vstore(load(x[64 * i]), y[64 * i])
    V.vstore(ones(), y[0])


def test_a_hand_written_region_gets_one_remark_for_all_that_it_lacks():
    (remark,) = found(kernel(lacks_two_barriers), "missing-barrier")
    store, read = remark.related
    assert store.text.strip() == "V.vstore(ones(), x[64 * i])" and read.line == store.line + 1
    assert (
        remark.message == f"nothing orders the load of x on line {read.line} after the store to x on line {store.line}"
    )
    assert remark.fix.endswith(
        f'mem_bar("VST_VLD") before line {read.line}, and T.simd.mem_bar("VST_VST") before line {read.line + 1}'
    )


@T.macro
def scalar_code_that_needs_a_barrier(x, y, z, ix, n):
    for i in T.Parallel(128):
        x[i] = x[i] * 2
    for i in T.Parallel(64):
        y[i] = x[i + 8]


def test_only_what_the_author_should_have_written_is_missing():
    assert not found(named("own_barrier_is_enough"), "missing-barrier")
    codes = {diagnostic.code for diagnostic in build(kernel(scalar_code_that_needs_a_barrier)).diagnostics}
    assert "barrier" in codes and "missing-barrier" not in codes


@pytest.mark.parametrize("reads_back", [False, True])
def test_indices_from_data_are_trusted_not_to_repeat(reads_back):
    @T.macro
    def scatters(x, y, z, ix, n):
        for i in T.serial(n):
            S.vscatter(S.vld(x[0]), y[0], T.reinterpret(S.vld(ix[8 * i]), "uint32x64"))
        if reads_back:
            S.vsts(z[0], S.vld(y[0]))

    diagnostics = build(kernel(scatters)).diagnostics
    assert any(note.message.startswith("VST_VST orders") for note in diagnostics)
    missing = [remark for remark in diagnostics if remark.code == "missing-barrier"]
    assert len(missing) == reads_back and all("unless" in x.cause and "VST_VST" not in x.fix for x in missing)


def test_the_virtual_npu_warns_once_and_after_a_cache_hit_too(monkeypatch, caplog):
    func = kernel(lacks_two_barriers)
    tilelang.compile(func, target="ascend")
    monkeypatch.setattr(npu, "is_active", lambda: True)
    monkeypatch.setattr(Placer, "place", None)
    monkeypatch.setattr(diagnostics, "_warned", set())

    def from_disk():
        SimKernelCache()._memory_cache.clear()
        tilelang.compile(func, target="ascend")

    with pytest.warns(UserWarning, match="missing-barrier") as caught:
        from_disk(), from_disk()
    (warning,) = caught
    assert "load(x[64 * i])" in diagnostics.Span(warning.filename, warning.lineno).text

    diagnostics._warned.clear()
    with warnings.catch_warnings(action="error"):
        from_disk()
    assert "missing-barrier" in caplog.text
