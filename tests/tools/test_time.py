"""`explain` and `diff` on kernel time. Each remark on the copies lowers the modelled time when it is followed."""

import functools

import pytest
import tilelang.ascend.language as T
from tilelang.layout import make_ascend_compact_nz_layout

import tilelang_pto

SIDE = 2048


@functools.cache
def tiled(height=1, width=SIDE, stages=2, cores=64, side=SIDE):
    across, tiles = SIDE // width, side * SIDE // (height * width)
    cores = cores or tiles

    @T.prim_func
    def main(X: T.Tensor((side, SIDE), "float32"), Y: T.Tensor((side, SIDE), "float32")):
        with T.Kernel(cores) as core:
            x, y = T.alloc_shared((height, width), "float32"), T.alloc_shared((height, width), "float32")
            for step in T.Pipelined(tiles // cores, num_stages=stages):
                tile = step * cores + core
                T.copy(X[tile // across * height, tile % across * width], x)
                with T.SimdVF():
                    for i, j in T.Parallel(height, width):
                        y[i, j] = T.exp(T.sqrt(x[i, j]))
                T.copy(y, Y[tile // across * height, tile % across * width])

    return main


@functools.cache
def explained(**shape):
    return tilelang_pto.explain(tiled(**shape))


def codes(explanation):
    return {remark.code for remark in explanation.remarks}


@pytest.mark.parametrize(
    ("code", "draft"),
    [
        ("one-stage", {"stages": 1}),
        ("one-stage", {"cores": 0, "stages": 1}),
        ("small-tiles", {"width": 256}),
        ("short-rows", {"height": 128, "width": 16}),
        ("idle-cores", {"cores": 8}),
    ],
)
def test_following_a_remark_lowers_the_time(code, draft):
    before, after = explained(**draft), explained()
    assert code in codes(before) and codes(after) == {"dma-bound"}
    assert after.kernel_us < 0.9 * before.kernel_us


def test_the_load_that_lacks_a_second_buffer_is_named():
    def added(versions):
        @T.prim_func
        def main(X: T.Tensor((64, 4096), "float32"), Y: T.Tensor((64, 4096), "float32")):
            with T.Kernel(1):
                x, y, z = (T.alloc_shared((4096,), "float32") for _ in range(3))
                T.annotate_buffer_versions({x: 2, y: versions, z: 2})
                for row in T.Pipelined(64, num_stages=2):
                    T.copy(X[row, 0], x)
                    T.copy(Y[row, 0], y)
                    with T.SimdVF():
                        for i in T.Parallel(4096):
                            z[i] = x[i] + y[i]
                    T.copy(z, Y[row, 0])

        return tilelang_pto.explain(main)

    before, after = added(1), added(2)
    (remark,) = (remark for remark in before.remarks if remark.code == "one-stage")
    assert "T.copy(Y[row, 0], y)" in remark.span.text and after.kernel_us < 0.9 * before.kernel_us


def test_a_large_kernel_is_explained_without_data():
    explanation = explained()
    time = explanation.as_json()["time"]
    assert not explanation.report.ran and "timed without its data" in explanation.limits[0]
    assert time["bound"] == "memory" and time["ub_bytes"] == 4 * SIDE * 4
    assert time["gbps"] == pytest.approx(8 * SIDE**2 / time["kernel_us"] / 1e3) and 0.8 < time["share_of_peak"] < 1


def test_diff_tells_one_stage_from_three():
    result = tilelang_pto.diff(*(tiled(stages=stages, cores=1, side=8) for stages in (1, 3)))
    a, b, gap = (result.as_json()[key] for key in ("a", "b", "gap"))
    assert result.ok and a["vf_cycles"] == b["vf_cycles"] and a["kernel_us"] > 1.2 * b["kernel_us"]
    assert gap["time"].startswith("A takes") and gap["time"] in result.text()


@pytest.mark.parametrize("divides", [False, True])
def test_a_reciprocal_is_advised_only_for_a_division(divides):
    @T.prim_func
    def main(X: T.Tensor((1024,), "float32")):
        with T.Kernel(1):
            x = T.alloc_shared((1024,), "float32")
            T.copy(X, x)
            for _ in T.serial(40):
                with T.SimdVF():
                    for i in T.Parallel(1024):
                        x[i] = 3 / x[i] if divides else T.exp(-T.sqrt(T.exp(-x[i])))
            T.copy(x, X)

    (remark,) = (remark for remark in tilelang_pto.explain(main).remarks if remark.code == "compute-bound")
    assert ("reciprocal" in remark.fix) == divides


def test_a_fixed_layout_is_not_to_be_transposed():
    @T.prim_func
    def main(X: T.Tensor((64, 64), "float32"), Y: T.Tensor((64,), "float32")):
        with T.Kernel(1):
            x, y = T.alloc_shared((64, 64), "float32"), T.alloc_shared((64,), "float32")
            p = T.alloc_shared((64, 64), "float32")
            T.annotate_layout({p: make_ascend_compact_nz_layout(p)})
            T.copy(X, x)
            with T.SimdVF():
                for i, j in T.Parallel(64, 64):
                    p[i, j] = x[i, j]
            with T.SimdVF():
                for i in T.Parallel(64):
                    y[i] = p[i, 3] + x[i, 5]
            T.copy(y, Y)

    explanation = tilelang_pto.explain(main)
    assert "load from p: gather" in explanation.text()
    assert [remark.fix.split()[2] for remark in explanation.remarks if remark.code == "gather"] == ["x"]


def test_the_scheduler_knows_a_regions_cycles_and_so_gives_both_tiles_two_buffers():
    assert explained().report.ub_bytes_used == 2 * explained(stages=1).report.ub_bytes_used
