"""Each optimization shows in the code or the modelled cycles, and the result is right with and without its pass."""

import numpy as np
import pytest
import tilelang.ascend.language as T

import tilelang_pto
from tests.language.harness import assert_same, blank, floats, ints, kernel, shuffled


def run(body, *values, rtol=0.0, **options):
    """The timed report of `body`, whose results have been checked."""
    func, args = kernel(body, *values)
    expected = [np.copy(arg) if isinstance(arg, np.ndarray) else arg for arg in args]
    tilelang_pto.reference(func, *expected)
    with tilelang_pto.options(**options):
        report = tilelang_pto.simulate(func, *args, timing=True)
    for got, wanted in zip(args[:4], expected, strict=False):
        assert_same(got, wanted, rtol)
    return report


def with_and_without(name, body, *values, **settings):
    return [run(body, *values, disable_passes=names, **settings) for names in ((), name)]


def test_fusion_keeps_an_intermediate_in_registers():
    def body(x, t, y):
        for i in T.Parallel(2048):
            t[i] = x[i] * 2
        for i in T.Parallel(2048):
            y[i] = t[i] + 1

    on, off = with_and_without("fuse", body, floats(2048), blank(2048), blank(2048))
    assert (on.op_counts["vload"], off.op_counts["vload"]) == (32, 64)
    assert (on.op_counts["mem_bar"], off.op_counts["mem_bar"]) == (0, 1)


def test_interchange_finishes_each_element_in_a_register():
    def body(a, v, u):
        for k in T.serial(6):
            for i in T.Parallel(2048):
                u[i] = u[i] + a[k, i] * v[k]

    on, off = with_and_without("interchange", body, floats((6, 2048)), floats(6), floats(2048))
    assert (on.op_counts["vstore"], off.op_counts["vstore"]) == (32, 6 * 32)
    assert on.vf_cycles < off.vf_cycles


def test_register_blocking_stores_each_sum_once():
    def body(a, u, n):
        for k in T.serial(n):
            for i in T.Parallel(256):
                u[i] = u[i] + a[k, i]

    on, off = with_and_without("promote", body, floats((6, 256)), floats(256), np.int32(6))
    assert on.op_counts["vstore"] == 4 < off.op_counts["vstore"]
    assert on.op_counts["mem_bar"] == 0 < off.op_counts["mem_bar"]


def test_forwarding_removes_a_load_and_its_barrier():
    def body(x, t, y):
        for i in T.Parallel(64):
            t[i] = x[i] * 2
            y[i] = t[i] + 1

    on, off = with_and_without("forward", body, floats(64), blank(64), blank(64))
    assert (on.op_counts["vload"], off.op_counts["vload"]) == (1, 2)
    assert (on.op_counts["mem_bar"], off.op_counts["mem_bar"]) == (0, 1)


def test_a_dead_store_goes_with_its_barrier():
    def body(x, y):
        T.clear(y)
        for i in T.Parallel(64):
            y[i] = x[i] + 1

    on, off = with_and_without("dead-code", body, floats(64), blank(64))
    assert (on.op_counts["vstore"], off.op_counts["vstore"]) == (1, 2)
    assert (on.op_counts["mem_bar"], off.op_counts["mem_bar"]) == (0, 1)


def test_invariant_loads_and_gathers_are_hoisted():
    def body(table, order, y, n):
        for r in T.serial(n):
            for i in T.Parallel(64):
                y[r, i] = table[order[i]] + r

    on, off = with_and_without("hoist", body, floats(256), shuffled(256), blank((32, 64)), np.int32(32))
    assert on.op_counts["vload"] == on.op_counts["vgather"] == 1
    assert min(off.op_counts["vload"], off.op_counts["vgather"]) > 1
    assert run(body, floats(256), np.full(64, 10**6, np.int32), blank((32, 64)), np.int32(0)).op_counts["vgather"] == 0


def test_several_accumulators_shorten_a_reduction():
    def body(x, total):
        T.reduce_sum(x, total, dim=0)

    on, off = with_and_without("accumulators", body, floats(8192), blank(1))
    assert on.op_counts["vcadd"] == off.op_counts["vcadd"] == 1
    assert on.vf_cycles < 0.8 * off.vf_cycles


def test_reductions_of_independent_rows_overlap():
    def body(x, y):
        for r in T.serial(16):
            top = T.alloc_fragment((1,), "float32")
            T.reduce_max(x[r, :], top, dim=1)
            for i in T.Parallel(512):
                y[r, i] = x[r, i] - top[0]

    on, off = with_and_without("overlap", body, floats((16, 512)), blank((16, 512)))
    assert on.vf_cycles < off.vf_cycles


def scaled_by_the_maximum(size):
    def body(x, y):
        kept, top = T.alloc_fragment((size,), "float32"), T.alloc_fragment((1,), "float32")
        for i in T.Parallel(size):
            kept[i] = T.exp(x[i])
        T.reduce_max(kept, top, dim=0)
        for i in T.Parallel(size):
            y[i] = kept[i] * top[0]

    return body, floats(size), blank(size)


def test_unrolling_keeps_a_fragment_in_registers_within_the_budget():
    on, off = with_and_without("unroll", *scaled_by_the_maximum(1024), rtol=1e-5)
    assert (on.op_counts["vload"], on.op_counts["vstore"], on.op_counts["mem_bar"]) == (16, 16, 0)
    assert off.op_counts["vload"] > 16
    assert run(*scaled_by_the_maximum(4096), rtol=1e-5).op_counts["vload"] == 2 * 64


def test_one_instruction_does_two_operations():
    def body(x, y, z, w):
        for i in T.Parallel(64):
            y[i] = x[i] * z[i] + y[i]
            w[i] = x[i] * 3 + w[i]
            z[i] = T.exp(x[i] - z[i])

    on, off = with_and_without("contract", body, *(floats(64, span) for span in (1, 2, 3, 4)), rtol=1e-5)
    for name in ("vmula", "vaxpy", "vexpdif"):
        assert (on.op_counts[name], off.op_counts[name]) == (1, 0)


def test_the_larger_of_a_value_and_its_negation_is_vabs():
    def body(x, y):
        for i in T.Parallel(64):
            y[i] = T.max(x[i], -x[i])

    counts = run(body, floats(64), blank(64)).op_counts
    assert (counts["vabs"], counts["vmax"]) == (1, 0)


def test_a_small_table_is_looked_up_in_a_register():
    def body(table, codes, y):
        for i in T.Parallel(128):
            y[i] = table[codes[i]]

    counts = run(body, floats(16), ints(128, 0, 16), blank(128)).op_counts
    assert (counts["vselr"], counts["vgather"]) == (2, 0)


def test_stride_two_is_done_by_interleaving():
    def body(x, y):
        for i in T.Parallel(64):
            y[2 * i] = x[2 * i] + x[2 * i + 1]
            y[2 * i + 1] = x[2 * i] - x[2 * i + 1]

    counts = run(body, floats(128), blank(128)).op_counts
    assert (counts["vdintlv"], counts["vintlv"], counts["vgather"], counts["vscatter"]) == (1, 1, 0, 0)


@pytest.mark.parametrize(("dtype", "vectors"), [("float16", 4), ("int8", 2)])
def test_narrow_types_fill_whole_registers(dtype, vectors):
    def body(x, y):
        for i in T.Parallel(512):
            y[i] = x[i] + y[i]

    assert run(body, ints(512, -50, 50, dtype), ints(512, 0, 50, dtype)).op_counts["vadd"] == vectors


def test_constants_and_masks_are_made_once():
    def body(x, y):
        for i in T.Parallel(4096):
            y[i] = T.if_then_else(x[i] > 0, x[i] * 2, 5)

    counts = run(body, floats(4096), blank(4096)).op_counts
    assert (counts["vsel"], counts["vbrc"], counts["create_mask"]) == (64, 1, 1)


def test_only_the_tail_of_a_run_time_extent_is_masked():
    def body(x, y, n):
        for i in T.Parallel(n):
            y[i] = -x[i]

    full, ragged = (run(body, floats(4096), blank(4096), np.int32(n)).op_counts for n in (4032, 4033))
    assert full["create_mask"] == 1
    assert ragged["create_mask"] == 2
    assert full["vcmps"] == full["vand"] == full["vsel"] == 0


def test_a_long_body_over_short_contiguous_rows_keeps_to_one_register():
    def body(x, e, y):
        for i, j in T.Parallel(32, 32):
            power = T.cast(T.ceil(T.log2(T.abs(x[i, j]) + 1.5)), "int32")
            e[i, j] = T.cast(power + 127, "uint8")
            y[i, j] = T.exp2(T.cast(-power, "float32"))

    report = run(body, floats((32, 32)), blank((32, 32), "uint8"), blank((32, 32)))
    assert report.op_counts["vln"] == 32 * 32 // 64


def test_each_unrolled_copy_of_an_invariant_store_keeps_its_branch():
    def body(flags, y):
        for k in T.serial(3):
            if flags[k] > 0:
                for i in T.Parallel(64):
                    y[i] = 1.0
            if flags[k] > 1:
                y[64] = 2.0

    for hot in range(3):
        run(body, np.eye(8, dtype=np.int32)[hot] * 2, blank(128))


def doubled(x):
    for i in T.Parallel(64):
        x[i] = x[i] * 2


def test_dump_dir_holds_the_ir_after_each_pass(tmp_path):
    run(doubled, floats(64), dump_dir=tmp_path, disable_passes="fuse")
    dumps = {path.stem.partition("-")[2]: path.read_text() for path in tmp_path.rglob("*.ir")}
    assert "in parallel(64)" in dumps["import"]
    assert dumps["vectorize"].startswith("# vectorize: changed") and "64 of 64" in dumps["vectorize"]
    assert dumps["interchange"].startswith("# interchange: unchanged")
    assert "fuse" not in dumps
    assert any(tmp_path.rglob("*-vectorize.diff"))


def test_an_unknown_pass_is_refused():
    with pytest.raises(ValueError, match="no pass named 'fusion'.*fuse"):
        run(doubled, floats(64), disable_passes="fusion")
