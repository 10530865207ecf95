import numpy as np
import pytest
import tilelang.ascend.language as T

import tilelang_pto


@T.macro
def plain(x, held, n, d):
    for i in T.Parallel(d):
        x[i] = x[i] * held[i]


@T.macro
def tail(x, held, n, d):
    for i in T.Parallel(d):
        if i < n:
            x[i] = x[i] * held[i]


@T.macro
def repeated(x, held, n, d):
    for _ in T.serial(n):
        for i in T.Parallel(d):
            x[i] = x[i] * held[i]


def hoisted(body=plain, d=512, threads=(128, 128), dtype="float32", always_filled=True):
    @T.prim_func
    def main(X: T.Tensor((4, d), "float32"), W: T.Tensor((d,), dtype), n: T.int32):
        with T.Kernel(1):
            x = T.alloc_shared((d,), "float32")
            w = T.alloc_shared((d,), dtype)
            held = T.alloc_fragment((d,), dtype)
            T.copy(W, w)
            if True if always_filled else n > 0:
                with T.SimtVF(threads=threads[0]):
                    T.copy(w, held)
            for t in T.serial(4):
                T.copy(X[t, :], x)
                with T.SimtVF(threads=threads[1]):
                    body(x, held, n, d)
                T.copy(x, X[t, :])

    return main


@pytest.mark.parametrize(("d", "threads"), [(512, 128), (123 * 32, 32)])
def test_a_valid_fragment_compiles_as_in_stock_tilelang_and_runs(d, threads):
    func = hoisted(d=d, threads=(threads, threads))
    with tilelang_pto.disabled():
        stock = tilelang_pto.emit(func)
    assert tilelang_pto.emit(func) == stock
    x, w = np.full((4, d), 2, np.float32), np.arange(d, dtype=np.float32)
    report = tilelang_pto.simulate(func, x, w, 0)
    np.testing.assert_array_equal(x, np.tile(2 * w, (4, 1)))
    assert report.ub_bytes_read == x.nbytes + w.nbytes


@pytest.mark.parametrize(
    ("settings", "code", "line"),
    [
        ({"d": 124 * 32, "threads": (32, 32)}, "persistent-slots", "held = T.alloc_fragment"),
        ({"dtype": "float16"}, "persistent-dtype", "held = T.alloc_fragment"),
        ({"threads": (128, 64)}, "persistent-threads", "threads=threads[1]"),
        ({"body": tail}, "persistent-guarded", "x[i] * held[i]"),
        ({"body": repeated}, "persistent-guarded", "x[i] * held[i]"),
        ({"always_filled": False}, "persistent-init", "x[i] * held[i]"),
    ],
)
@pytest.mark.parametrize("persist", [True, False])
def test_what_the_assembler_rejects_is_refused_with_its_line(settings, code, line, persist):
    with tilelang_pto.options(persist_fragments=persist), pytest.raises(tilelang_pto.VectorizeError) as caught:
        tilelang_pto.emit(hoisted(**settings))
    found = caught.value.diagnostic
    assert (found.code, found.span.path) == (code, __file__)
    assert line in found.span.text
    assert "held" in found.message


def declared_at_the_top(d, running_total=False):
    @T.prim_func
    def main(X: T.Tensor((4, d), "float32"), W: T.Tensor((d,), "float32")):
        with T.Kernel(1):
            x = T.alloc_shared((d,), "float32")
            w = T.alloc_shared((d,), "float32")
            row = T.alloc_fragment((d,), "float32")
            weights = T.alloc_fragment((d,), "float32")
            T.copy(W, w)
            for t in T.serial(4):
                T.copy(X[t, :], x)
                with T.SimtVF(threads=32):
                    T.copy(w, weights)
                    for i in T.Parallel(d):
                        if running_total:
                            row[i] = T.Select(t == 0, 0.0, row[i]) + x[i]
                        else:
                            row[i] = x[i]
                    for i in T.Parallel(d):
                        x[i] = row[i] * weights[i]
                T.copy(x, X[t, :])

    return main


@pytest.mark.parametrize("slots_each", [50, 100])
@pytest.mark.parametrize(("persist", "weight_reads"), [(True, 1), (False, 4)])
def test_fragments_that_one_region_needs_take_no_slots_from_the_rest(slots_each, persist, weight_reads):
    d = 32 * slots_each
    x, w = np.full((4, d), 2, np.float32), np.arange(d, dtype=np.float32)
    with tilelang_pto.options(persist_fragments=persist):
        report = tilelang_pto.simulate(declared_at_the_top(d), x, w)
    np.testing.assert_array_equal(x, np.tile(2 * w, (4, 1)))
    assert report.ub_bytes_read == x.nbytes + weight_reads * w.nbytes


def test_a_fragment_that_carries_a_value_round_the_loop_is_not_moved_into_its_region():
    with pytest.raises(tilelang_pto.VectorizeError, match="row is used before it is filled"):
        tilelang_pto.emit(declared_at_the_top(64, running_total=True))
