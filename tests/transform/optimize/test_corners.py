"""Kernels on which one pass could break what another relies on."""

import numpy as np
import pytest
import tilelang.ascend.language as T

import tilelang_pto
from tests.language.harness import agrees, blank, check, compare, floats, ints, shuffled


@agrees(floats((4, 128)), shuffled(128), blank((4, 128)), in_region=False, indexed=True)
def test_overlapped_rows_do_not_share_a_temporary_in_ub(x, order, y):
    row = T.alloc_shared((128,), "float32")
    with T.SimdVF(lanes=64):
        for r in T.serial(4):
            T.clear(row)
            for i in T.Parallel(128):
                row[order[i]] = x[r, i]
            for i in T.Parallel(128):
                y[r, i] = row[i]


@agrees(floats(128), floats(72), floats(64), np.int32(72), lanes=64)
def test_two_guarded_stores_stay_inside_their_buffer(x, y, z, n):
    for i in T.Parallel(128):
        if i < n:
            y[i] = y[i] + 1
    for i in T.Parallel(64):
        z[i] = z[i] + 1
    for i in T.Parallel(128):
        if i < n and x[i] > 0:
            y[i] = 5


@agrees(floats((4, 64)), floats(64), np.int32(0), np.int32(100000))
def test_loop_in_no_lane_keeps_to_its_limit(x, y, m, n):
    y[63] = 1
    for i in T.Parallel(m):
        for k in T.serial(n):
            y[i] = y[i] + x[k, i]


@agrees(floats(64), shuffled(64), blank(64), lanes=64)
def test_both_arms_of_a_guarded_branch_stay_inside_their_fragment(x, order, y):
    t = T.alloc_fragment((128,), "float32")
    for i in T.Parallel(64):
        if i > 7:
            if x[i] > 0:
                t[i - 8] = x[i]
            else:
                t[i - 8] = 1
    for i in T.Parallel(64):
        y[i] = t[order[i] % 56]


@agrees(ints(64), ints(64), blank(64, "int32"), np.int32(3))
def test_scalar_variable_starts_from_a_lane(x, t, y, n):
    for i in T.Parallel(64):
        t[i] = x[i] + 1
    v = T.alloc_var("int32")
    v = t[3]
    for _ in T.serial(n):
        v = v * 3 + 1
    for i in T.Parallel(64):
        y[i] = v + i


@agrees(floats((8, 8)), ints(8), blank(8), lanes=64)
def test_variable_set_under_a_condition_of_the_group(x, flags, tops):
    for g in T.Parallel(8):
        top = T.alloc_var("float32")
        top = -100.0
        for j in T.serial(8):
            weight = T.alloc_var("float32")
            weight = 1.0
            if flags[g] > 0:
                weight = 2.0
            top = T.max(top, x[g, j] * weight)
        tops[g] = top


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_narrow_extremes_of_no_elements(dtype):
    def body(x, y):
        for i in T.serial(64):
            if x[i] > 120:
                y[0] = T.max(y[0], x[i])
        for i in T.serial(64):
            if x[i] > 120:
                y[1] = T.min(y[1], x[i])

    check(body, ints(64, dtype=dtype), np.array([-5, 5], dtype))


@agrees(floats(40, dtype="float8_e4m3fn"), blank(1, "float8_e4m3fn"))
def test_maximum_of_a_type_without_infinity(x, y):
    for i in T.serial(40):
        y[0] = T.max(y[0], x[i])


@agrees(floats(16), blank(16, "uint16"), in_region=False, indexed=True)
def test_private_temporary_viewed_at_another_width(x, y):
    word = T.alloc_shared((2,), "float32")
    halves = T.view(word, (4,), "uint16")
    with T.SimdVF(lanes=64):
        for i in T.serial(16):
            word[0] = x[i]
            y[i] = halves[1]


@agrees(floats((2, 640)), floats(640), np.int32(0), np.int32(100000))
def test_interchange_keeps_an_empty_loop_empty(x, y, m, n):
    for k in T.serial(m):
        for i in T.Parallel(n):
            y[i] = y[i] + x[k, i]


@pytest.mark.parametrize(("bits", "real"), [("int32", "float32"), ("int16", "float16")])
def test_constants_that_are_nan_as_floats_keep_their_bits(bits, real):
    def body(x):
        for i in T.Parallel(64):
            ones, top = T.reinterpret(T.cast(-1, bits), real), T.reinterpret(T.max_value(bits), real)
            x[i] = T.reinterpret(T.if_then_else(x[i] > 0, ones, top), bits)

    check(body, ints(64, dtype=bits))


def test_elements_stored_back_unchanged_survive_pipelining():
    @T.prim_func
    def main(X: T.Tensor((4, 64), "float32"), Y: T.Tensor((4, 128), "float32")):
        with T.Kernel(1):
            x, y = T.alloc_shared((64,), "float32"), T.alloc_shared((128,), "float32")
            for step in T.Pipelined(4, num_stages=2):
                T.copy(X[step, :], x)
                if step == 0:
                    with T.SimdVF(lanes=64):
                        T.fill(y, 3)
                with T.SimdVF(lanes=64):
                    for i in T.Parallel(128):
                        y[i] = T.if_then_else(i < 64, x[i % 64], y[i])
                T.copy(y, Y[step, :])

    compare(main, [floats((4, 64)), blank((4, 128))])


@agrees(floats((20, 128)), lanes=64)
def test_two_loops_that_reuse_a_fragment_each_keep_only_a_row_for_a_lane(x):
    t = T.alloc_fragment((128, 20), "float32")
    for j in T.Parallel(128):
        for k in T.serial(20):
            t[j, k] = x[k, j] + 1
        for k in T.serial(20):
            x[k, j] = t[j, 19 - k]
    for j in T.Parallel(128):
        for k in T.serial(20):
            t[j, k] = x[k, j] * 2
        for k in T.serial(20):
            x[k, j] = t[j, (k + 3) % 20]


def test_a_fragment_that_is_only_written_is_not_copied_for_each_lane():
    def body(x, order):
        t = T.alloc_fragment((16, 128), "float32")
        for i, j in T.Parallel(16, 128):
            t[order[i], j] = x[i, j]
            x[i, j] += 1

    with tilelang_pto.options(disable_passes=["dead-code"]):
        check(body, floats((16, 128)), shuffled(16), indexed=True)


@agrees(floats((20, 128)), ints(128, 0, 20), lanes=64, indexed=True)
def test_rows_that_data_indexes_are_not_copied_for_each_lane(x, column):
    t = T.alloc_fragment((128, 20), "float32")
    for j in T.Parallel(128):
        for k in T.serial(20):
            t[j, k] = x[k, j] + 1
        t[j, column[j]] = 0
        for k in T.serial(20):
            x[k, j] = t[j, k]


@agrees(floats((20, 128)), lanes=64, indexed=True)
def test_rows_that_a_view_reads_are_not_copied_for_each_lane(x):
    t = T.alloc_fragment((128, 20), "float32")
    bits = T.view(t, dtype="int32")
    for j in T.Parallel(128):
        for k in T.serial(20):
            t[j, k] = x[k, j] + 1
        for k in T.serial(20):
            x[k, j] = T.cast(bits[j, 19 - k] >> 23, "float32")


def test_a_temporary_that_iterations_may_share_stays_private():
    def body(x, shift):
        t = T.alloc_fragment((72,), "float32")
        for j in T.Parallel(64):
            place = j + shift[j]
            t[place] = x[j] + 1
            x[j] = t[place]

    with tilelang_pto.options(disable_passes=["forward"]):
        check(body, floats(64), ints(64, 0, 8), indexed=True)


@agrees(floats((6, 16)), ints(16, 0, 4), lanes=64, indexed=True)
def test_data_moves_a_window_along_the_axis_of_the_loop(x, shift):
    for j in T.Parallel(16):
        t = T.alloc_local((100,), "float32")
        place = 6 * j + shift[j]
        for k in T.serial(6):
            t[place + k] = x[k, j]
        x[0, j] = t[place + (shift[j] & 3)]


@agrees(floats((16, 4, 6)), ints((16, 4), 0, 6), lanes=64, indexed=True)
def test_rows_of_an_outer_loop_that_the_inner_one_shares(x, column):
    for i, j in T.Parallel(16, 4):
        t = T.alloc_fragment((16, 6), "float32")
        for k in T.serial(6):
            t[i, k] = x[i, j, k] + 1
        t[i, column[i, j]] = 0
        for k in T.serial(6):
            x[i, j, k] = t[i, 5 - k]
