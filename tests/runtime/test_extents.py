"""A compiled kernel's access that leaves its buffer at run time is an error with the author's line."""

import inspect

import numpy as np
import pytest
import tilelang
import tilelang.ascend.language as T
from tilelang import tvm

import tilelang_pto
from tests.language.harness import blank, compare, ints, kernel
from tilelang_pto.plugin import Build, build
from tilelang_pto.sim import SimError


def indices(count, limit, stray=None):
    found = (np.arange(count) * 7 % limit).astype(np.int32)
    found[5] = found[5] if stray is None else stray
    return found


def assert_faults(run, written):
    """`run` fails, and names the line of `written` that ends in a comment."""
    (line,) = (line.strip() for line in inspect.getsourcelines(written)[0] if line.endswith("# faults\n"))
    with pytest.raises(SimError, match="outside") as caught:
        run()
    assert line in str(caught.value)
    assert "pto_extent" not in str(caught.value)


def check(body, good, bad, in_region=True):
    func, args = kernel(body, *good, in_region=in_region)
    expected = kernel(body, *good)[1]
    tilelang_pto.reference(func, *expected)
    tilelang_pto.simulate(func, *args)
    assert all(map(np.array_equal, args, expected))
    assert_faults(lambda: tilelang_pto.simulate(func, *kernel(body, *bad)[1]), body)


@pytest.mark.parametrize(
    ("dtype", "size", "stray"),
    [
        ("int32", 1024, 1124),
        ("int32", 1000, -1),
        ("int32", 16, 16),
        ("int32", 16, 65),
        ("float16", 16, -64),
        ("int32", 64, 64),
        ("float16", 200, 65536 + 3),
        ("int8", 201, 201),
        ("int8", 201, 204),
    ],
)
def test_gather(dtype, size, stray):
    def body(y, x, k):
        for i in T.Parallel(100):
            y[i] = x[k[i]]  # faults

    arrays = blank(100, dtype), ints(size, dtype=dtype)
    check(body, (*arrays, indices(100, size)), (*arrays, indices(100, size, stray)))


@pytest.mark.parametrize(("dtype", "stray"), [("int32", 201), ("int32", -8), ("int16", 65536 + 200), ("int8", 201)])
def test_scatter(dtype, stray):
    def body(x, y, k):
        for i in T.Parallel(100):
            y[k[i]] = x[i]  # faults

    arrays = ints(100, dtype=dtype), blank(201, dtype)
    check(body, (*arrays, indices(100, 201)), (*arrays, indices(100, 201, stray)))


@pytest.mark.parametrize("size", [16, 200])
def test_fragment_indexed_by_data(size):
    def body(x, y, k):
        table = T.alloc_fragment((size,), "int32")
        for i in T.Parallel(size):
            table[i] = x[i] * 3
        for i in T.Parallel(64):
            y[i] = table[k[i]]  # faults

    arrays = ints(256), blank(64, "int32")
    check(body, (*arrays, indices(64, size)), (*arrays, indices(64, size, size)))


def test_local_array_indexed_by_data():
    def body(x, y, k):
        for i in T.Parallel(64):
            pair = T.alloc_local((4,), "int32")
            for j in T.serial(4):
                pair[j] = x[i] + j
            y[i] = pair[k[i]]  # faults

    arrays = ints(64), blank(64, "int32")
    check(body, (*arrays, indices(64, 4)), (*arrays, indices(64, 4, 4)))


def test_guarded_lanes_may_hold_any_index():
    def body(x, y, k):
        for i in T.Parallel(100):
            y[i] = T.if_then_else(k[i] < 200, x[k[i]], 0)
            if k[i] < 200:
                x[k[i]] = 1

    compare(*kernel(body, ints(200), blank(100, "int32"), indices(100, 200, 300)), indexed=True, scalar=True)


def loads_at_an_offset(x, y, k):
    for i in T.Parallel(100):
        y[i] = y[i] + x[i + k[0]]  # faults


def stores_at_an_offset(x, y, k):
    for i in T.Parallel(100):
        x[i + k[0]] = y[i]  # faults


def loads_one_element(x, y, k):
    for i in T.Parallel(100):
        y[i] = x[k[0] * 5 - 1]  # faults


def loads_one_element_under_a_guard(x, y, k):
    for i in T.Parallel(100):
        if y[i] > 0:
            y[i] = x[k[0] * 5 - 1]  # faults


def runs_for_a_loaded_extent(x, y, k):
    for i in T.Parallel(k[0] * 5):
        x[i] = 1  # faults


@pytest.mark.parametrize(
    "body",
    [
        loads_at_an_offset,
        stores_at_an_offset,
        loads_one_element,
        loads_one_element_under_a_guard,
        runs_for_a_loaded_extent,
    ],
)
def test_offset_from_memory(body):
    arrays = ints(125), blank(100, "int32")
    check(body, (*arrays, np.full(8, 25, np.int32)), (*arrays, np.full(8, 26, np.int32)))


def overwrites_rows(x, y, k):
    for t in T.serial(64):
        for j in T.Parallel(64):
            x[k[t], j] = y[t, j]  # faults


def copies_to_rows(x, y, k):
    for t in T.serial(64):
        T.copy(y[t, :], x[k[t], :])  # faults


def loads_rows_under_a_guard(x, y, k):
    for t, j in T.Parallel(64, 64):
        y[t, j] = T.if_then_else(k[t] >= 0, x[k[t], j], 0)  # faults


@pytest.mark.parametrize("body", [overwrites_rows, copies_to_rows, loads_rows_under_a_guard])
def test_row_from_memory(body):
    arrays = ints((16, 64)), ints((64, 64))
    check(body, (*arrays, indices(64, 16)), (*arrays, indices(64, 16, 17)))


@pytest.mark.parametrize(("good", "bad"), [((64, 0), (65, 0)), ((10, 54), (10, 55)), ((10, 0), (10, -1))])
def test_offset_and_extent_from_arguments(good, bad):
    def body(x, count, start):
        for i in T.Parallel(count):
            x[start + i] = 1  # faults

    check(body, (ints(64), *map(np.int32, good)), (ints(64), *map(np.int32, bad)))


def scalar_load(x, y, k):
    y[0] = y[1] + x[k[5]]  # faults


def scalar_store(x, y, k):
    x[k[5]] = y[k[0]]  # faults


def thread_load(x, y, k):
    with T.SimtVF(threads=64):
        for i in T.Parallel(64):
            y[i] = x[k[i]]  # faults


def thread_store(x, y, k):
    with T.SimtVF(threads=64):
        for i in T.Parallel(64):
            x[k[i]] = y[i]  # faults


def thread_atomic(x, y, k):
    with T.SimtVF(threads=64):
        for i in T.Parallel(64):
            T.atomic_add(x[k[i]], y[i])  # faults


@pytest.mark.parametrize("body", [scalar_load, scalar_store, thread_load, thread_store, thread_atomic])
def test_outside_regions(body):
    arrays = ints(100), ints(64)
    check(body, (*arrays, indices(64, 100)), (*arrays, indices(64, 100, 100)), in_region=False)


def copy_in(X, x, n):
    T.copy(X[0:64], x[n : n + 64])  # faults


def copy_out(X, x, n):
    T.copy(x[n : n + 64], X[0:64])  # faults


@pytest.mark.parametrize("body", [copy_in, copy_out])
def test_dma(body):
    macro = T.macro(body)

    @T.prim_func
    def main(X: T.Tensor((128,), "int32"), Y: T.Tensor((128,), "int32"), n: T.int32):
        with T.Kernel(1):
            x = T.alloc_shared((128,), "int32")
            y = T.alloc_shared((1024,), "int32")
            T.copy(Y, y[:128])
            T.copy(Y, x)
            macro(X, x, n * 8)
            T.copy(x, Y)
            T.copy(y[:64], X[64:])

    tilelang_pto.simulate(main, ints(128), ints(128), 9)  # TileLang cuts a copy short at the end.
    assert_faults(lambda: tilelang_pto.simulate(main, ints(128), ints(128), -1, hazards="list"), body)


@pytest.mark.parametrize(("stages", "rounds"), [(2, 4), (3, 6), (2, 2)])
def test_a_version_ends_where_the_next_begins(stages, rounds):
    shape = (rounds, 100)

    @T.prim_func
    def main(X: T.Tensor(shape, "int32"), K: T.Tensor(shape, "int32"), Y: T.Tensor(shape, "int32")):
        with T.Kernel(1):
            x = T.alloc_shared((100,), "int32")
            k = T.alloc_shared((100,), "int32")
            y = T.alloc_shared((100,), "int32")
            for r in T.Pipelined(rounds, num_stages=stages):
                T.copy(X[r, :], x)
                T.copy(K[r, :], k)
                with T.SimdVF():
                    for i in T.Parallel(100):
                        y[i] = x[k[i]]  # faults
                T.copy(y, Y[r, :])

    x, k = ints(shape), np.tile(indices(100, 100), (rounds, 1))
    compiled = tilelang.compile(main, out_idx=[-1], target="ascend")
    assert (compiled(x, k) == np.take_along_axis(x, k, 1)).all()
    for row, stray in ((0, 100), (0, 110), (1, -20)):
        wrong = k.copy()
        wrong[row, 5] = stray
        assert_faults(lambda: compiled(x, wrong), test_a_version_ends_where_the_next_begins)  # noqa: B023


def test_hand_written_code_may_run_past_the_end_until_it_matters():
    def body(x, y, z):
        with T.SimdVF():
            T.simd.vsts(y[0], T.simd.vld(x[0]), T.simd.pset(32, "PAT_VL8"))

    func, args = kernel(body, ints(8), blank(8, "int32"), ints(64), in_region=False)
    tilelang_pto.simulate(func, *args)
    assert (args[1] == args[0]).all()

    def spills(x, y, z):
        with T.SimdVF():
            T.simd.vsts(z[0], T.simd.vld(x[0]), T.simd.pset(32, "PAT_ALL"))  # faults

    func, args = kernel(spills, ints(8), blank(8, "int32"), ints(64), in_region=False)
    assert_faults(lambda: tilelang_pto.simulate(func, *args, hazards="list"), spills)


def test_a_kernel_from_the_disk_cache_is_checked_too():
    def body(y, x, k):
        for i in T.Parallel(100):
            y[i] = x[k[i]]  # faults

    func, args = kernel(body, blank(100, "int32"), ints(200), indices(100, 200, 200))
    built = build(func)
    stored = tvm.ir.load_json(tvm.ir.save_json(tvm.runtime.convert([func, built.host_mod, built.device_mod])))
    loaded = Build(stored[0], built.source, *stored[1:])
    assert_faults(lambda: loaded.run(loaded.signature.bind(args)), body)
