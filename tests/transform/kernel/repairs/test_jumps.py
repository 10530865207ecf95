"""`break` and `continue` in the loops around a region, which TileLang's scheduler would move."""

import numpy as np
import pytest
import tilelang.ascend.language as T

import tilelang_pto


@T.macro
def add(x, amount):
    with T.SimdVF():
        for i in T.Parallel(64):
            x[i] += amount


@T.macro
def breaks(x, n):
    for t in T.serial(8):
        add(x, 100)
        if t >= n:
            break
        add(x, 1)


@T.macro
def calls_loop_break(x, n):
    for t in T.serial(8):
        add(x, 100)
        if t >= n:
            T.loop_break()
        add(x, 1)


@T.macro
def skips(x, n):
    for t in T.serial(8):
        if t % n == 0:
            continue
        add(x, 1)


@T.macro
def skips_from_a_nested_branch(x, n):
    for t in T.serial(8):
        if t > 1:
            add(x, 100)
            if t % n == 0:
                continue
            add(x, 10)
        add(x, 1)


@T.macro
def skips_in_both_loops(x, n):
    for t in T.serial(4):
        if t == n:
            add(x, 100)
        else:
            if t == 0:
                continue
        for u in T.serial(3):
            if u == t:
                continue
            add(x, 1)


@T.macro
def loops_while(x, n):
    t = T.alloc_var("int32", init=0)
    while t < 100:
        t += 1
        if t == n:
            continue
        if t > 2 * n:
            break
        add(x, 1)


@pytest.mark.parametrize(
    ("loop", "total"),
    [
        (breaks, 403),
        (calls_loop_break, 403),
        (skips, 5),
        (skips_from_a_nested_branch, 646),
        (skips_in_both_loops, 107),
        (loops_while, 5),
    ],
    ids=lambda value: getattr(value, "name", value),
)
def test_work_between_two_copies(loop, total):
    @T.prim_func
    def main(X: T.Tensor((64,), "float32"), n: T.int32):
        with T.Kernel(1):
            x = T.alloc_shared((64,), "float32")
            T.copy(X, x)
            loop(x, n)
            T.copy(x, X)

    x = np.zeros(64, np.float32)
    tilelang_pto.simulate(main, x, 3)
    assert (x == total).all(), x[0]


@pytest.mark.parametrize("stages", [1, 2])
@pytest.mark.parametrize("stops", [False, True])
def test_rows_that_a_tile_loop_leaves_out(stops, stages):
    @T.prim_func
    def main(X: T.Tensor((8, 64), "float32"), Y: T.Tensor((8, 64), "float32"), n: T.int32):
        with T.Kernel(2) as core:
            x = T.alloc_shared((64,), "float32")
            for t in T.Pipelined(4, num_stages=stages):
                row = t * 2 + core
                if stops:
                    if row >= n:
                        break
                elif row == n:
                    continue
                T.copy(X[row, :], x)
                add(x, 1)
                T.copy(x, Y[row, :])

    for n in (0, 5, 8):
        y = np.zeros((8, 64), np.float32)
        tilelang_pto.simulate(main, np.ones_like(y), y, n)
        assert y[:, 63].tolist() == [2 * (row < n if stops else row != n) for row in range(8)]


@pytest.mark.parametrize("explicit", [False, True])
@pytest.mark.parametrize("stages", [1, 2])
def test_a_break_between_a_region_and_its_copy_out(stages, explicit):
    @T.prim_func
    def main(X: T.Tensor((6, 64), "float32"), Y: T.Tensor((6, 64), "float32")):
        with T.Kernel(1):
            x = T.alloc_shared((64,), "float32")
            for t in T.Pipelined(6, num_stages=stages):
                T.copy(X[t, :], x)
                add(x, t)
                if x[0] > 3:
                    if explicit:
                        T.loop_break()
                    else:
                        break
                T.copy(x, Y[t, :])

    y = np.zeros((6, 64), np.float32)
    tilelang_pto.simulate(main, np.ones_like(y), y)
    assert y[:, 63].tolist() == [1, 2, 3, 0, 0, 0]


def test_a_while_loop_that_a_region_ends():
    @T.prim_func
    def main(X: T.Tensor((64,), "float32")):
        with T.Kernel(1):
            x = T.alloc_shared((64,), "float32")
            T.copy(X, x)
            while x[0] < 20:
                add(x, 3)
            T.copy(x, X)

    for start, end in ((0, 21), (25, 25)):
        x = np.full(64, start, np.float32)
        tilelang_pto.simulate(main, x)
        assert (x == end).all()


@T.macro
def adds_in_a_while(X, x):
    while X[0] < 8:
        T.copy(X, x)
        add(x, 3)
        T.copy(x, X)


@T.macro
def adds_until_a_break(X, x):
    for _ in T.serial(6):
        if X[0] >= 8:
            break
        T.copy(X, x)
        add(x, 3)
        T.copy(x, X)


@pytest.mark.parametrize("loop", [adds_in_a_while, adds_until_a_break], ids=["while", "break"])
def test_a_loop_that_ends_by_what_it_copied_out(loop):
    @T.prim_func
    def main(X: T.Tensor((64,), "float32")):
        with T.Kernel(1):
            loop(X, T.alloc_shared((64,), "float32"))

    x = np.zeros(64, np.float32)
    tilelang_pto.simulate(main, x)
    assert (x == 9).all()


@T.macro
def loops_that_tilelang_removes(Y, n, explicit):
    for row in T.serial(3):
        for u in T.unroll(3, explicit=True):
            if u == n:
                if explicit:
                    T.loop_break()
                else:
                    break
            Y[row] += 1
        for _ in T.serial(1):
            if row == n:
                continue
            Y[row] += 10


@pytest.mark.parametrize("explicit", [False, True])
@pytest.mark.parametrize("place", ["scheduled", "unscheduled", "thread"])
def test_a_jump_stays_with_a_loop_that_is_expanded(place, explicit):
    @T.prim_func
    def main(Y: T.Tensor((3,), "int32"), n: T.int32):
        with T.Kernel(1):
            if place == "thread":
                with T.SimtVF(threads=1):
                    loops_that_tilelang_removes(Y, n, explicit)
            else:
                loops_that_tilelang_removes(Y, n, explicit)

    y = np.zeros(3, np.int32)
    tilelang_pto.simulate(main if place != "unscheduled" else unscheduled(main), y, 1)
    assert y.tolist() == [11, 1, 11]


def unscheduled(func):
    return func.with_attr("tilelang_pass_configs", {"tl.enable_auto_schedule": False})


@pytest.mark.parametrize("automatic", [True, False])
def test_jumps_that_the_scheduler_does_not_see_are_left_alone(automatic):
    @T.prim_func
    def main(Y: T.Tensor((4,), "int32"), n: T.int32):
        with T.Kernel(1), T.Vector(vector=1):
            for t in T.serial(4):
                if t == 1:
                    continue
                Y[t] = 1
                if t == n:
                    break

    func, y = main if automatic else unscheduled(main), np.zeros(4, np.int32)
    tilelang_pto.simulate(func, y, 2)
    assert y.tolist() == [1, 0, 1, 0]
    assert "continue" in tilelang_pto.emit(func)


@pytest.mark.parametrize("automatic", [True, False])
@pytest.mark.parametrize("threads", [True, False])
def test_loop_break_in_a_block_of_the_vector_pipe(threads, automatic):
    @T.prim_func
    def main(Y: T.Tensor((4,), "int32"), n: T.int32):
        with T.Kernel(1), T.SimtVF(threads=1) if threads else T.Vector(vector=1):
            for t in T.serial(4):
                Y[t] = 1
                if t == n:
                    T.loop_break()

    y = np.zeros(4, np.int32)
    tilelang_pto.simulate(main if automatic else unscheduled(main), y, 1)
    assert y.tolist() == [1, 1, 0, 0]
