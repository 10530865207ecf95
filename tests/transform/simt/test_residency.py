import ml_dtypes
import numpy as np
import pytest
import tilelang.ascend.language as T

import tilelang_pto
from tilelang_pto.plugin import build

CORES, TOKENS = 2, 64


@T.macro
def direct(x, w, y, t, d):
    for i in T.Parallel(d):
        y[i] = x[i] * w[i]


@T.macro
def filled(x, w, y, t, d):
    weights = T.alloc_fragment((d,), "float32")
    T.copy(w, weights)
    for i in T.Parallel(d):
        y[i] = x[i] * weights[i]


@T.macro
def used_twice(x, w, y, t, d):
    for i in T.Parallel(d):
        y[i] = x[i] * w[i]
    for i in T.Parallel(d):
        y[i] = y[i] + w[i]


@T.macro
def by_thread_id(x, w, y, t, d):
    tx = T.get_thread_binding()
    for k in T.serial(d // 128):
        y[k * 128 + tx] = x[k * 128 + tx] * w[k * 128 + tx]


@T.macro
def under_a_branch(x, w, y, t, d):
    for i in T.Parallel(d):
        if x[i] > 0:
            y[i] = x[i] * w[i]
        else:
            y[i] = x[i]


@T.macro
def by_rows(x, w, y, t, d):
    for r, i in T.Parallel(4, d // 4):
        y[r * (d // 4) + i] = x[r * (d // 4) + i] * w[i]


@T.macro
def other_half_written(x, w, y, t, d):
    for i in T.Parallel(d // 2):
        w[d // 2 + i] = x[i]
        y[i] = x[i] * w[i]
        y[d // 2 + i] = x[i]


@T.macro
def updated(x, w, y, t, d):
    for i in T.Parallel(d):
        y[i] = x[i] * w[i]
        w[i] = x[i]


@T.macro
def last_element_updated(x, w, y, t, d):
    direct(x, w, y, t, d)
    T.sync_threads()
    for i in T.Parallel(1):
        w[d - 1 + i] = x[i]


@T.macro
def updated_through_a_view(x, w, y, t, d):
    rows = T.reshape(w, (2, d // 2))
    direct(x, w, y, t, d)
    T.sync_threads()
    for i in T.Parallel(d // 2):
        rows[1, i] = x[i]


@T.macro
def updated_atomically(x, w, y, t, d):
    direct(x, w, y, t, d)
    T.sync_threads()
    for i in T.Parallel(d):
        T.atomic_add(w[i], x[i])


@T.macro
def rotating(x, w, y, t, d):
    for i in T.Parallel(d):
        y[i] = x[i] * w[(i + t) % d]


@T.macro
def nothing(X, W, x, w, y, t, d):
    T.evaluate(0)


@T.macro
def reload(X, W, x, w, y, t, d):
    if t == 3:
        T.copy(X[0, :], w)


@T.macro
def scalar_store(X, W, x, w, y, t, d):
    w[5] = T.Cast("float32", t)


@T.macro
def simd_region(X, W, x, w, y, t, d):
    with T.SimdVF():
        for i in T.Parallel(d):
            y[i] = y[i] + 1.0


@T.macro
def narrower_region(X, W, x, w, y, t, d):
    with T.SimtVF(threads=64):
        for i in T.Parallel(d):
            y[i] = y[i] + 1.0


def scale(body, d=1024, threads=128, stages=0, dtype="float32", after=nothing, tokens=TOKENS):
    @T.prim_func
    def main(
        X: T.Tensor((CORES * tokens, d), "float32"),
        W: T.Tensor((d,), dtype),
        Y: T.Tensor((CORES * tokens, d), "float32"),
    ):
        with T.Kernel(CORES) as core:
            x = T.alloc_shared((d,), "float32")
            w = T.alloc_shared((d,), dtype)
            y = T.alloc_shared((d,), "float32")
            T.copy(W, w)
            for t in T.Pipelined(tokens, num_stages=stages) if stages else T.serial(tokens):
                T.copy(X[core * tokens + t, :], x)
                with T.SimtVF(threads=threads):
                    body(x, w, y, t, d)
                after(X, W, x, w, y, t, d)
                T.copy(y, Y[core * tokens + t, :])

    return main


def both_ways(func, *inputs):
    """(build, output, UB bytes read) with residency and without."""
    runs = []
    for persist in (True, False):
        with tilelang_pto.options(persist_fragments=persist):
            built = build(func)
        out = np.zeros_like(inputs[0])
        report = built.run(built.signature.bind((*inputs, out)))
        runs.append((built, out, report.ub_bytes_read))
    return runs


def arrays(d, dtype="float32", tokens=TOKENS):
    rng = np.random.default_rng(5)
    x = rng.standard_normal((CORES * tokens, d)).astype(np.float32)
    if dtype == "int32":  # every pattern must survive its stay in a float32 slot, NaNs included
        return x, rng.integers(-(2**31), 2**31, d).astype(np.int32)
    return x, (rng.standard_normal(d) * 40).astype(getattr(ml_dtypes, dtype, dtype))


def verdicts(built, name="w"):
    return [note for note in built.diagnostics if "resident" in note.code and note.message.startswith(f"{name} ")]


@pytest.mark.parametrize(
    ("body", "settings"),
    [
        (direct, {}),
        (direct, {"stages": 2}),
        (filled, {}),
        (filled, {"stages": 3}),
        (by_thread_id, {}),
        (direct, {"d": 1000}),
        (direct, {"d": 128}),
        (direct, {"dtype": "bfloat16"}),
        (direct, {"dtype": "int32", "d": 128}),
    ],
)
def test_weights_are_read_once_a_core(body, settings):
    x, w = arrays(settings.get("d", 1024), settings.get("dtype", "float32"))
    (built, moved, fewer), (_, plain, more) = both_ways(scale(body, **settings), x, w)
    np.testing.assert_array_equal(moved, x * w.astype(np.float32))
    np.testing.assert_array_equal(moved, plain)
    assert (more - x.nbytes, fewer - x.nbytes) == (CORES * TOKENS * w.nbytes, CORES * w.nbytes)
    assert [note.code for note in verdicts(built)] == ["resident"]


@pytest.mark.parametrize(
    ("body", "weights_read", "others_read"), [(used_twice, 1024, 2), (by_rows, 256, 1), (other_half_written, 512, 1.5)]
)
def test_each_weight_takes_one_register(body, weights_read, others_read):
    x, w = arrays(1024)
    (_, moved, read), (_, plain, _) = both_ways(scale(body), x, w)
    np.testing.assert_array_equal(moved, plain)
    assert read == others_read * x.nbytes + CORES * 4 * weights_read


def test_a_read_under_a_branch_moves():
    x, w = arrays(1024)
    (built, moved, _), _ = both_ways(scale(under_a_branch), x, w)
    np.testing.assert_array_equal(moved, np.where(x > 0, x * w, x))
    assert [note.code for note in verdicts(built)] == ["resident"]


@pytest.mark.parametrize(
    ("body", "settings", "cause"),
    [
        (updated, {}, "writes those bytes"),
        (last_element_updated, {}, "writes those bytes"),
        (updated_through_a_view, {}, "writes those bytes"),
        (updated_atomically, {}, "writes those bytes"),
        (direct, {"after": reload}, "writes those bytes"),
        (direct, {"after": scalar_store}, "writes those bytes"),
        (rotating, {}, "its address changes with t"),
        (direct, {"after": simd_region}, "T.SimdVF"),
        (direct, {"after": narrower_region}, "64 threads"),
        (direct, {"d": 4096, "threads": 32}, "128 register slots a thread, and 123 of 123"),
        (direct, {"d": 3904, "threads": 32}, "register budget at 32 threads is 128"),
        (direct, {"d": 18432, "threads": 2048}, "register budget at 2048 threads is 16"),
    ],
)
def test_reads_that_must_stay(body, settings, cause):
    func = scale(body, tokens=5, **settings)
    built = build(func)
    with tilelang_pto.options(persist_fragments=False):
        assert built.source == build(func).source
    (note,) = verdicts(built)
    assert note.code == "not-resident"
    assert cause in note.cause
    assert note.span.path == __file__
    assert "w[" in note.span.text


def test_weights_that_change_in_an_outer_loop_leave_only_the_inner_one():
    d, groups = 256, 3

    @T.prim_func
    def main(
        X: T.Tensor((groups, 4, d), "float32"),
        W: T.Tensor((groups, d), "float32"),
        counts: T.Tensor((groups,), "int32"),
        Y: T.Tensor((groups, 4, d), "float32"),
    ):
        with T.Kernel(1):
            x = T.alloc_shared((d,), "float32")
            w = T.alloc_shared((d,), "float32")
            y = T.alloc_shared((d,), "float32")
            for group in T.serial(groups):
                T.copy(W[group, :], w)
                for t in T.serial(counts[group]):
                    T.copy(X[group, t, :], x)
                    with T.SimtVF(threads=64):
                        direct(x, w, y, t, d)
                    T.copy(y, Y[group, t, :])

    rng = np.random.default_rng(6)
    x, w = rng.standard_normal((groups, 4, d), np.float32), rng.standard_normal((groups, d), np.float32)
    counts = np.array([4, 0, 3], np.int32)  # with no token, nothing in the loop orders the init region's read
    (_, moved, read), _ = both_ways(main, x, w, counts)
    np.testing.assert_array_equal(moved, x * w[:, None] * (np.arange(4) < counts[:, None])[..., None])
    assert read == 4 * d * (counts.sum() + groups)


def test_a_second_buffer_stays_when_the_slots_run_out():
    d = 2560

    @T.prim_func
    def main(X: T.Tensor((4, d), "float32"), W: T.Tensor((2, d), "float32"), Y: T.Tensor((4, d), "float32")):
        with T.Kernel(1):
            x = T.alloc_shared((d,), "float32")
            w = T.alloc_shared((d,), "float32")
            bias = T.alloc_shared((d,), "float32")
            T.copy(W[0, :], w)
            T.copy(W[1, :], bias)
            for t in T.serial(4):
                T.copy(X[t, :], x)
                with T.SimtVF(threads=32):
                    for i in T.Parallel(d):
                        x[i] = x[i] * w[i] + bias[i]
                T.copy(x, Y[t, :])

    built = build(main)
    assert [note.code for note in verdicts(built)] == ["resident"]
    assert "43 of 123 are free" in verdicts(built, "bias")[0].cause
