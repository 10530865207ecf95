"""The pass as a whole: on vectorized kernels, in other pipelines, and as its input grows."""

import cProfile
import pstats
from unittest import mock

import islpy
import numpy as np
import pytest
import tilelang
import tilelang.ascend.language as T
from tilelang import tvm
from tilelang.backend.target import determine_target

import tilelang_pto
from barriers.checks import check_barriers, placed
from barriers.regions import REGIONS, V, first, indices, kernel, load, ones
from tests.cases import CASES, LANES, with_lanes
from tilelang_pto.plugin import build
from tilelang_pto.transform import InsertMemBar
from tilelang_pto.transform.barriers.builder import Builder, Shape
from tilelang_pto.transform.barriers.instructions import read

ORDERING = ("write_then_shifted_read", "read_then_overwrite", "loop_carried_through_ub", "value_bound_before_overwrite")


def without_barriers(func):
    with tilelang_pto.options(barriers=False):
        return build(func).device_mod


def count(mod):
    return sum(func.body.script().count("mem_bar") for func in mod.functions.values())


@pytest.mark.parametrize("lanes", LANES)
@pytest.mark.parametrize("name", ORDERING)
def test_vectorized_kernels_have_no_missing_and_no_idle_barrier(name, lanes):
    case = CASES[name]()
    arguments = [*case["inputs"], *map(np.zeros_like, case["expected"])]
    check_barriers(with_lanes(case["func"], lanes), arguments, exact=True)


def test_the_pass_runs_on_its_own_and_only_once():
    bare = without_barriers(kernel(REGIONS["chain_breaks_at_an_independent_store"][0]))
    once = InsertMemBar()(bare)
    assert (count(bare), count(once)) == (0, 2)
    assert tvm.ir.structural_equal(InsertMemBar()(once), once)


def test_after_the_stock_pipeline_only_gathers_have_bounds():
    @T.macro
    def gather(x, y, z, ix, n):
        V.vstore(ones(), z[0])
        V.vstore(V.vgather(y[0], indices(ix[0]), first(64)), x[0])

    def barriers(region):
        with tilelang_pto.disabled(), determine_target("pto", return_object=True):
            return count(InsertMemBar()(tilelang.lower(kernel(region), target="pto").device_mod))

    assert barriers(gather) == 0
    assert barriers(REGIONS["data_stays_in_its_buffer"][0]) > 0


def test_a_view_of_another_shape_aliases_its_buffer():
    @T.prim_func
    def main(X: T.Tensor((64,), "float32"), Y: T.Tensor((64,), "float32")):
        with T.Kernel(1):
            x = T.alloc_shared((64,), "float32")
            y = T.alloc_shared((64,), "float32")
            alias = T.view(y, (2, 32), "float32")
            T.copy(X, x)
            with T.SimdVF():
                V.vstore(ones(), y[0])
                V.vstore(load(x[0], 8), alias[1, 8])
            T.copy(y, Y)

    arguments = [np.ones(64, np.float32), np.zeros(64, np.float32)]
    assert placed(check_barriers(main, arguments, exact=True)) == [("VST_VST", 0)]


def test_pipelined_versions_of_a_buffer_move_together():
    @T.prim_func
    def main(X: T.Tensor((6, 128), "float32"), Y: T.Tensor((6, 128), "float32")):
        with T.Kernel(2) as core:
            x = T.alloc_shared((128,), "float32")
            y = T.alloc_shared((128,), "float32")
            for t in T.Pipelined(3, num_stages=2):
                T.copy(X[3 * core + t, :], x)
                with T.SimdVF():
                    V.vstore(V.vabs(load(x[0])), y[0])
                    V.vstore(V.vabs(load(x[64])), y[64])
                    V.vstore(V.vneg(load(y[64])), y[64])
                T.copy(y, Y[3 * core + t, :])

    arguments = [np.ones((6, 128), np.float32), np.zeros((6, 128), np.float32)]
    assert placed(check_barriers(main, arguments, exact=True)) == [("VST_VLD", 0)]


def test_a_nested_function_brings_its_own_barrier():
    @T.macro
    def region(x, y, z, ix, n):
        V.vstore(ones(), x[0])
        with T.SimdVF():
            V.vstore(load(x[0]), y[0])

    assert build(kernel(region)).source.count("mem_bar") == 1


def test_a_barrier_behind_a_break_protects_nothing_after_the_loop():
    @T.macro
    def region(x, y, z, ix, n):
        V.vstore(ones(), x[0])
        for i in T.serial(4):
            if i >= n:
                T.loop_break()
            T.simd.mem_bar("VST_VLD")
        V.vstore(load(x[0]), y[0])

    func = kernel(region).with_attr(
        "tilelang_pass_configs", {tilelang.PassConfigKey.TL_ENABLE_AUTO_SCHEDULE.value: False}
    )
    assert build(func).source.count("mem_bar") == 2


def test_columns_of_a_narrow_type_need_no_barrier():
    @T.prim_func
    def main(X: T.Tensor((64, 11), "float16")):
        with T.Kernel(1):
            x = T.alloc_shared((64, 11), "float16")
            T.copy(X, x)
            with T.SimdVF(lanes=64):
                for column in T.serial(9):
                    for r in T.Parallel(64):
                        x[r, column] += 1
            T.copy(x, X)

    built = check_barriers(main, [np.ones((64, 11), np.float16)], exact=True)
    assert "vscatter" in built.source and not placed(built)


def stencil(rows, statements):
    """A loop over rows whose statements each update one chunk from the row above."""

    @T.macro
    def update(x, r, chunk):
        V.vstore(V.vmax(load(x[r - 1, 8 * chunk]), load(x[r, 8 * chunk])), x[r, 8 * chunk], first(8))

    def body(x, r):
        for chunk in range(statements):
            update(x, r, chunk)

    @T.prim_func
    def main(X: T.Tensor((rows, 8 * statements), "float32")):
        with T.Kernel(1):
            x = T.alloc_shared((rows, 8 * statements), "float32")
            T.copy(X, x)
            with T.SimdVF():
                for r in T.serial(1, rows):
                    body(x, r)
            T.copy(x, X)

    return main


def python_calls(func, barriers=1):
    """The pass's work, in a unit that does not depend on the machine."""
    mod, profile = without_barriers(func), cProfile.Profile()
    assert count(profile.runcall(InsertMemBar(), mod)) == barriers
    return pstats.Stats(profile).total_calls


def test_work_does_not_grow_with_the_extent():
    assert python_calls(stencil(400, 4)) <= 1.1 * python_calls(stencil(40, 4))


def test_work_is_linear_in_the_statements():
    assert python_calls(stencil(8, 200)) <= 11 * python_calls(stencil(8, 20))


def many_regions(regions):
    @T.macro
    def shift(x):
        with T.SimdVF():
            V.vstore(ones(), x[0])
            V.vstore(load(x[8]), x[128])

    def body(x):
        for _ in range(regions):
            shift(x)

    @T.prim_func
    def main(X: T.Tensor((192,), "float32")):
        with T.Kernel(1):
            x = T.alloc_shared((192,), "float32")
            T.copy(X, x)
            body(x)
            T.copy(x, X)

    return main


def test_work_is_linear_in_the_regions():
    assert python_calls(many_regions(12), 12) <= 4.4 * python_calls(many_regions(3), 3)


def ragged_rows(chunks, pitch):
    """Rows `pitch` apart, of which `n` elements are written in chunks of 16, from the block boundary below."""

    @T.macro
    def write(x, r, chunk, n):
        V.vstore(ones(), x[pitch * r // 8 * 8 + 16 * chunk], first(T.min(n - 16 * chunk, 16)))

    def body(x, r, n):
        for chunk in range(chunks):
            write(x, r, chunk, n)

    @T.prim_func
    def main(X: T.Tensor((8 * pitch + 64,), "float32"), n: T.int32):
        with T.Kernel(1):
            x = T.alloc_shared((8 * pitch + 64,), "float32")
            T.copy(X, x)
            with T.SimdVF():
                for r in T.serial(8):
                    body(x, r, n)
            T.copy(x, X)

    return main


@pytest.mark.parametrize(("pitch", "barriers"), [(163, []), (159, [("VST_VST", 1)])])
def test_only_rows_that_meet_get_a_barrier(pitch, barriers):
    arguments = [np.ones(8 * pitch + 64, np.float32), 160]
    assert placed(check_barriers(ragged_rows(10, pitch), arguments, exact=True)) == barriers


def test_the_solver_is_not_asked_about_every_pair():
    def queries(chunks):
        mod = without_barriers(ragged_rows(chunks, 16 * chunks + 11))
        with mock.patch.object(islpy, "Context", wraps=islpy.Context) as contexts:
            assert count(InsertMemBar()(mod)) == 0
        return contexts.call_count

    assert 0 < queries(32) <= 5 * queries(8)


@pytest.mark.parametrize("family", ["vmi", "simd"])
def test_an_unknown_instruction_is_refused(family):
    with pytest.raises(tilelang_pto.VectorizeError, match=f"barriers for T.{family}.vnovel cannot be placed"):
        read(Builder(), f"tl.{family}.vnovel", Shape(64), False, [], {})
