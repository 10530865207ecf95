import ml_dtypes
import numpy as np
import pytest
import tilelang
import tilelang.ascend.language as T

import tilelang_pto


@T.macro
def plain(x, held, n, d):
    for i in T.Parallel(d):
        x[i] = x[i] * T.cast(held[i], "float32")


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
        ({"dtype": "float8_e8m0fnu"}, "persistent-dtype", "held = T.alloc_fragment"),
        ({"dtype": "int64", "d": 62 * 32, "threads": (32, 32)}, "persistent-slots", "held = T.alloc_fragment"),
        ({"threads": (128, 64)}, "persistent-threads", "threads=threads[1]"),
        ({"body": tail}, "persistent-guarded", "x[i] * held[i]"),
        ({"body": repeated}, "persistent-guarded", "x[i] * held[i]"),
        ({"always_filled": False}, "persistent-init", "x[i] * T.cast(held[i]"),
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


def handed_out(dtype, d, by_hand):
    """Every row of `Y` gets `W`, through a fragment or through the residency pass."""

    @T.prim_func
    def main(W: T.Tensor((d,), dtype), Y: T.Tensor((3, d), dtype)):
        with T.Kernel(1):
            w, y = T.alloc_shared((d,), dtype), T.alloc_shared((d,), dtype)
            T.copy(W, w)
            if by_hand:
                held = T.alloc_fragment((d,), dtype)
                with T.SimtVF(threads=32):
                    T.copy(w, held)
            for t in T.serial(3):
                with T.SimtVF(threads=32):
                    T.copy(held if by_hand else w, y)
                T.copy(y, Y[t, :])

    return main


ONE_SLOT = [np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, np.bool_]
ONE_SLOT += [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32]


def patterns(kind, count):
    """Every byte occurs, so there are NaNs and infinities among the floats, and among the integers' bits."""
    size = np.dtype(kind).itemsize
    data = np.random.default_rng(0).permutation(count * size).astype(np.uint8)
    return data % 2 == 1 if kind is np.bool_ else data.view(kind)


def assert_rows_equal(y, w):
    if w.dtype.itemsize == 2 and w.dtype.kind not in "iu":  # A NaN's payload may change.
        y, w = y.astype(np.float32), w.astype(np.float32)
        np.testing.assert_array_equal(y, np.tile(w, (3, 1)))
    else:
        assert y.tobytes() == 3 * w.tobytes()


@pytest.mark.parametrize(
    ("kind", "by_hand"), [*((kind, True) for kind in [*ONE_SLOT, np.int64]), *((kind, False) for kind in ONE_SLOT)]
)
def test_other_types_stay_in_registers_between_regions(kind, by_hand):
    w = patterns(kind, 256)
    y = np.zeros((3, 256), kind)
    report = tilelang_pto.simulate(handed_out(w.dtype.name, 256, by_hand), w, y)
    assert_rows_equal(y, w)
    assert report.ub_bytes_read == w.nbytes


@pytest.mark.parametrize("dtype", ["int64", "int32", "int16", "float16"])
def test_a_fragment_of_another_type_is_updated_from_launch_to_launch(dtype):
    @T.prim_func
    def main(X: T.Tensor((4, 128), dtype), Y: T.Tensor((128,), dtype)):
        with T.Kernel(1):
            x, total = T.alloc_shared((128,), dtype), T.alloc_fragment((128,), dtype)
            with T.SimtVF(threads=32):
                T.clear(total)
            for t in T.serial(4):
                T.copy(X[t, :], x)
                with T.SimtVF(threads=32):
                    for i in T.Parallel(128):
                        total[i] += x[i]
            with T.SimtVF(threads=32):
                T.copy(total, x)
            T.copy(x, Y)

    most = 500 if dtype == "float16" else np.iinfo(dtype).max // 4
    x, y = np.random.default_rng(0).integers(-most, most, (4, 128)).astype(dtype), np.zeros(128, dtype)
    tilelang.compile(main, target="ascend")(x, y)
    np.testing.assert_array_equal(y, x.sum(axis=0))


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
