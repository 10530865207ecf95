"""Where a buffer is allocated is recorded while the kernel is traced, whatever its source looks like."""

import contextlib
import linecache
import pickle

import numpy as np
import pytest
import tilelang
import tilelang.ascend.language as T
from tilelang import tvm

import tilelang_pto
from tests.language.harness import agrees, blank, compare, floats, ints, kernel
from tests.language.test_copies import results

CELL = """
def body(x):
    for r in T.serial(2):
        for i in T.Parallel(64):
            pick = T.alloc_fragment((2,), "int32")
            pick[x[r, i]] = 1
            pick[1 - x[r, i]] = 0
            x[r, i] = 10 * pick[0] + 20 * pick[1]
"""
CHOICES = ints((2, 64), 0, 2)


@contextlib.contextmanager
def before_the_import():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tvm.script.tirx, "sblock_alloc_buffer", tvm.script.tirx.sblock_alloc_buffer.__wrapped__)
        yield


@pytest.mark.parametrize("name", ["ipykernel_1/123.py", "<ipython-input-3-abc>"])
def test_in_a_notebook_cell(name, monkeypatch):
    monkeypatch.setitem(linecache.cache, name, (len(CELL), None, CELL.splitlines(True), name))
    cell = {"T": T, "__name__": __name__}
    exec(compile(CELL, name, "exec"), cell)
    np.testing.assert_array_equal(results(cell["body"], CHOICES)[0], 10 + 10 * CHOICES)


@T.macro
def one_hot(pick, slot):
    pick[slot] = 1
    pick[1 - slot] = 0


@T.macro
def weigh(pick, x, r, i):
    x[r, i] = 10 * pick[0] + 20 * pick[1]


@T.macro
def choose(x, r, i):
    pick = T.alloc_fragment((2,), "int32")
    one_hot(pick, x[r, i])
    weigh(pick, x, r, i)


def choose_all(x):
    for r in T.serial(2):
        for i in T.Parallel(64):
            choose(x, r, i)


def test_used_only_through_macros_under_a_serial_loop():
    func, args = kernel(choose_all, CHOICES)
    report = compare(pickle.loads(pickle.dumps(func)), args, indexed=True)
    np.testing.assert_array_equal(args[0], 10 + 10 * CHOICES)
    assert report.op_counts["vstore"] + report.op_counts["vscatter"] < 16


def row_totals(x, y):
    for i in T.Parallel(64):
        for r in T.serial(3):
            total = T.alloc_var("int32")
            for k in T.serial(4):
                total += x[r, k, i]
            y[r, i] = total


def running_totals(x, y):
    for i in T.Parallel(64):
        total = T.alloc_var("int32")
        for r in T.serial(3):
            for k in T.serial(4):
                total += x[r, k, i]
            y[r, i] = total


ONES = np.ones((3, 4, 64), np.int32), blank((3, 64), "int32")


@pytest.mark.parametrize("body, totals", [(row_totals, [4, 4, 4]), (running_totals, [4, 8, 12])])
@pytest.mark.parametrize("region", [T.SimdVF, T.SimtVF])
def test_a_variable_starts_at_zero_where_it_is_allocated(region, body, totals):
    macro = T.macro(body)

    def in_region(x, y):
        with region():
            macro(x, y)

    assert results(in_region, *ONES, in_region=False)[1][:, 5].tolist() == totals


def test_the_two_places_have_different_cache_keys():
    for body, totals in ((row_totals, [4, 4, 4]), (running_totals, [4, 8, 12])):
        func, args = kernel(body, *ONES)
        tilelang.compile(func, target="ascend")(*args)
        assert args[1][:, 5].tolist() == totals


@pytest.mark.parametrize(
    "loop", [lambda: T.serial(3), lambda: T.serial(0, 6, 2), lambda: T.Pipelined(3, num_stages=2), lambda: T.unroll(3)]
)
def test_in_a_loop_of_the_kernel(loop):
    def body(x, y):
        for r in loop():
            total = T.alloc_var("int32")
            for k in T.serial(4):
                total += x[k]
            with T.SimdVF():
                for i in T.Parallel(64):
                    y[i] += total + r * 0

    assert results(body, np.ones(8, np.int32), np.zeros(64, np.int32), in_region=False)[1][0] == 12


def test_in_a_persistent_loop():
    def body(y):
        for a, b in T.Persistent([2, 2], 1, 0):
            count = T.alloc_var("int32")
            for k in T.serial(2):
                count += 1
                y[a, b, k] = count

    assert results(body, blank((2, 2, 2), "int32"), in_region=False)[0].reshape(4, 2).tolist() == [[1, 2]] * 4


def test_in_a_while_loop_and_a_branch():
    def body(y):
        for i in T.Parallel(64):
            r = T.alloc_var("int32")
            while r < 3:
                if i >= r:
                    count = T.alloc_var("int32")
                    count += 1
                    y[r, i] = count
                r += 1

    assert results(body, blank((3, 64), "int32"))[0][:, 5].tolist() == [1, 1, 1]


@agrees(floats(64), blank(64))
def test_a_variable_from_before_a_parallel_loop_is_shared(x, y):
    last = T.alloc_var("float32")
    for i in T.Parallel(64):
        if x[i] > 0:
            last = x[i]
        y[i] = last


@agrees(floats(64), ints(64, 0, 2), indexed=True)
def test_a_local_array_from_before_the_loop_keeps_its_values(x, c):
    t = T.alloc_local((2,), "float32")
    for turn in T.serial(2):
        for j in T.Parallel(64):
            if turn == 0 and j < 2:
                t[c[0] ^ j] = x[j]
            elif turn == 1:
                x[j] = t[c[j]]


@pytest.mark.parametrize("body, values", [(row_totals, ONES), (choose_all, [CHOICES])])
def test_traced_before_the_import_it_is_refused_where_the_place_matters(body, values):
    with before_the_import():
        func, _ = kernel(body, *values)
    with pytest.raises(tilelang_pto.VectorizeError, match="import tilelang_pto before") as caught:
        tilelang_pto.emit(func)
    assert caught.value.diagnostic.code == "unknown-allocation"


def test_traced_before_the_import_it_compiles_elsewhere():
    def body(x, y):
        for r, i in T.Parallel(3, 64):
            total = T.alloc_var("int32")
            for k in T.serial(4):
                total += x[r, k, i]
            y[r, i] = total

    with before_the_import():
        func, args = kernel(body, *ONES)
    compare(func, args)
    assert args[1][:, 5].tolist() == [4, 4, 4]


def test_the_record_does_not_change_ascendc():
    def body(x, y):
        for r in T.serial(3):
            total = T.alloc_var("int32")
            total += x[r, 0, 0]
            with T.SimtVF(threads=64):
                own = T.alloc_local((2,), "int32")
                for i in T.Parallel(64):
                    own[0] = total
                    y[r, i] = own[0]

    def printed():
        with tvm.target.Target("ascend"):
            return tilelang.lower(kernel(body, *ONES, in_region=False)[0], target="asc").kernel_source

    with before_the_import():
        stock = printed()
    assert printed() == stock


def test_in_a_vector_block_in_a_loop():
    @T.prim_func
    def main(Y: T.Tensor((4,), "int32")):
        with T.Kernel(1):
            for r in T.serial(4):
                with T.Vector(vector=1):
                    count = T.alloc_var("int32")
                    for _ in T.serial(2):
                        count += 1
                    Y[r] = count

    assert tilelang.compile(main, [-1], target="ascend")().tolist() == [2] * 4
