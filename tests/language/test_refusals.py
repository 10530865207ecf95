"""What the compiler refuses: each error has its code, the user's line and the user's names."""

import functools
import operator

import numpy as np
import pytest
import tilelang.ascend.language as T

import tilelang_pto
from tests.language.harness import agrees, assert_refused, blank, floats, ints, kernel, refused

X = floats(128)


@refused("lane-dependence", X, words=["prefix", "i = 1"])
def test_reading_the_previous_iteration(prefix):
    for i in T.Parallel(127):
        prefix[i + 1] = prefix[i] + 1  # refused


@refused("lane-dependence", X, np.int32(0))
def test_reversal_in_place_beside_a_run_time_offset(x, n):
    for i in T.Parallel(64):
        x[n + i] = x[n + 63 - i]  # refused


@refused("lane-dependence", floats((4, 64)), in_region=False)
def test_dependence_in_the_row_of_a_kernel_loop(x):
    for k in T.serial(4):
        with T.SimdVF():
            for i in T.Parallel(63):
                x[k, i] = x[k, i + 1]  # refused


@refused("lane-dependence", X, blank(1), words=["total"])
def test_accumulating_in_a_variable(x, y):
    total = T.alloc_var("float32", init=0)
    for i in T.Parallel(128):
        total += x[i]  # refused
    y[0] = total


@refused("lane-dependence", floats((4, 64)), blank(4), words=["sums"])
def test_accumulating_in_ub(x, sums):
    for i, j in T.Parallel(4, 64):
        sums[i] += x[i, j]  # refused


@refused("lane-dependence", X)
def test_dependence_through_a_view(x):
    halves = T.view(x, (256,), "float16")
    for i in T.Parallel(64):
        halves[2 * i + 3] = x[i]  # refused


@refused("write-conflict", X, blank(64), words=["pairs"])
def test_different_values_to_one_element(x, pairs):
    for i in T.Parallel(128):
        pairs[i // 2] = x[i]  # refused


@refused("write-conflict", X, np.int32(0))
def test_different_values_to_a_run_time_element(x, n):
    for i in T.Parallel(128):
        x[n] = i  # refused


@refused("write-conflict", X, blank(128))
def test_two_stores_that_overlap(x, y):
    for i in T.Parallel(100):
        y[i] = x[i]
        y[i + 1] = 0  # refused


@refused("out-of-bounds", X, X, words=["source", "128", "i = 127"])
def test_load_past_the_end(source, y):
    for i in T.Parallel(128):
        y[i] = source[i + 1]  # refused


@refused("out-of-bounds", floats((4, 60)), words=["axis 1"])
def test_store_past_the_end_of_a_row(x):
    for i, j in T.Parallel(3, 64):
        x[i, j] = 0  # refused


@refused("out-of-bounds", X, X, words=["-1"])
def test_load_before_the_start(x, y):
    for i in T.Parallel(128):
        y[i] = x[i - 1]  # refused


@refused("out-of-bounds", X, words=["k = 2"], in_region=False)
def test_kernel_loop_runs_past_the_end(x):
    for k in T.serial(3):
        with T.SimdVF():
            for i in T.Parallel(64):
                x[k * 64 + i] = 0  # refused


@agrees(X, in_region=False)
def test_kernel_loop_that_is_guarded_in_time(x):
    for k in T.serial(3):
        if k < 2:
            with T.SimdVF():
                for i in T.Parallel(64):
                    x[k * 64 + i] = k


@refused("out-of-bounds", X, X, words=["small"])
def test_fragment_too_small(x, y):
    small = T.alloc_fragment((100,), "float32")
    for i in T.Parallel(128):
        small[i] = x[i]  # refused
        y[i] = small[i]


@refused("uninitialized", X, words=["total"])
def test_fragment_read_before_any_write(x):
    total = T.alloc_fragment((128,), "float32")
    for i in T.Parallel(128):
        total[i] += x[i]  # refused
    T.copy(total, x)


@refused("uninitialized", X, words=["later"])
def test_guarded_read_before_any_write(x):
    later = T.alloc_fragment((128,), "float32")
    for i in T.Parallel(128):
        if x[i] > 0:
            x[i] = later[i]  # refused
    T.clear(later)


@refused("uninitialized", X, words=["outer"], in_region=False)
def test_outer_fragment_that_no_region_writes(x):
    outer = T.alloc_fragment((128,), "float32")
    with T.SimdVF():
        T.copy(outer, x)  # refused
    with T.SimdVF():
        T.copy(outer, x)


@refused("uninitialized", X, blank(1), words=["scores"])
def test_reduction_of_an_unwritten_fragment(x, y):
    scores = T.alloc_fragment((128,), "float32")
    other = T.alloc_reducer((1,), "float32")
    T.reducer_init(other)
    T.reduce_max(x, y, dim=0)

    # T.reduce_sum(scores, y) in a comment is no call.
    T.reduce_sum(scores, y, dim=0)  # refused


@refused("uninitialized", X, words=["peak"])
def test_reduction_into_an_unwritten_fragment(x):
    peak = T.alloc_fragment((1,), "float32")
    T.reduce_max(x, peak, dim=0, clear=False)  # refused
    x[0] = peak[0]


@refused("uninitialized", X, words=["weights"])
def test_scan_of_an_unwritten_fragment(x):
    weights = T.alloc_fragment((128,), "float32")
    T.cumsum(weights, dim=0)  # refused
    T.copy(weights, x)


@refused("unknown-call", X, words=["my_function"])
def test_external_call(x):
    for i in T.Parallel(128):
        x[i] = T.call_extern("float32", "my_function", x[i])  # refused


@refused("unknown-call", X, words=["atan"])
def test_maths_without_a_vector_form(x):
    for i in T.Parallel(128):
        x[i] = T.if_then_else(x[i] > 0 and i > 3, T.atan(x[i]), 0)  # refused


@refused("unknown-call", X, words=["T.SimtVF"])
def test_threads_inside_a_vector_region(x):
    with T.SimtVF(threads=128):  # refused
        for i in T.Parallel(128):
            x[i] = 0


@refused("unknown-dtype", X, words=["float64"])
def test_double_precision(x):
    for i in T.Parallel(128):
        x[i] = T.cast(x[i], "float64") * 3  # refused


@refused("64-bit", ints(64, dtype="int64"), X, words=["sat=False"])
def test_wrapping_cast_to_sixty_four_bits(counts, x):
    for i in T.Parallel(64):
        counts[i] = T.cast(x[i], "int64", sat=False)  # refused


@refused("break", X)
def test_break_out_of_a_parallel_loop(x):
    for i in T.Parallel(128):
        if x[i] > 0:
            T.loop_break()  # refused
        x[i] = 0


@refused("shape-mismatch", floats((2, 64)), X)
def test_copy_between_shapes(x, y):
    T.copy(x[0:2, 0:64], y[0:100])  # refused


@refused("ub-overflow", X, words=["huge"])
def test_scratch_that_does_not_fit(x):
    huge = T.alloc_fragment((70000,), "float32")  # refused
    for i in T.Parallel(70000):
        huge[i] = x[i % 128] + i
    for i in T.Parallel(128):
        x[i] = huge[T.cast(x[i], "int32")]


@refused("ub-overflow", X, words=["huge"], in_region=False)
def test_ub_that_does_not_fit(x):
    huge = T.alloc_shared((70000,), "float32")  # refused
    with T.SimdVF():
        T.fill(huge, 1)
    with T.SimdVF():
        for i in T.Parallel(128):
            x[i] = huge[i * 500]


def test_global_memory():
    def build(body):
        macro = T.macro(body)

        @T.prim_func
        def main(Weights: T.Tensor((64,), "int32")):
            with T.Kernel(1):
                x = T.alloc_shared((64,), "int32")
                with T.SimdVF():
                    macro(Weights, x)
                T.copy(x, Weights)

        return main

    def load(Weights, x):
        for i in T.Parallel(64):
            x[i] = Weights[i]  # refused

    def store(Weights, x):
        for i in T.serial(64):
            Weights[i] = i  # refused

    def copy(Weights, x):
        T.copy(Weights, x)  # refused

    for body in (load, store, copy):
        assert_refused(build(body), "global-access", "Weights")


def test_limit_on_nesting():
    @T.macro
    def nest(x, i, depth):
        if depth == 0:
            x[i] = 0
        elif x[i] > depth:  # refused
            nest(x, i, depth - 1)

    @refused("too-deep", X)
    def run(x):
        for i in T.Parallel(128):
            nest(x, i, 60)

    run()


def test_expression_of_a_thousand_terms():
    def body(x):
        for i in T.Parallel(64):
            x[i] = functools.reduce(operator.add, [x[i] ^ k for k in range(1000)])

    func, args = kernel(body, ints(64))
    tilelang_pto.simulate(func, *args)
    np.testing.assert_array_equal(args[0], (ints(64)[:, None] ^ np.arange(1000)).sum(1))


@agrees(ints(64), np.int32(1))
def test_deep_nest_of_run_time_loops(x, n):
    for indices in T.grid(*[n] * 12):
        for i in T.Parallel(64):
            x[i] += sum(indices) + 1


@refused("too-deep", ints(64), np.int32(1))
def test_more_loops_than_python_can_nest(x, n):
    for indices in T.grid(*[n] * 24):  # refused
        for i in T.Parallel(64):
            x[i] += sum(indices) + 1


@agrees(ints(64))
def test_long_unrolled_loop_stays_a_loop(x):
    for i in T.Parallel(64):
        for k in T.unroll(3000):
            x[i] = x[i] * 3 + k


@refused("write-conflict", floats((4, 64)), blank(64))
def test_rows_written_to_one_row(x, y):
    for i, j in T.Parallel(4, 64):
        y[j] = x[i, j]  # refused


@refused("lane-dependence", floats((16, 16)))
def test_transpose_in_place(x):
    for i, j in T.Parallel(16, 16):
        x[i, j] = x[j, i]  # refused


@refused("lane-dependence", floats(128), blank(128))
def test_dependence_through_a_fragment(x, y):
    f = T.alloc_fragment((129,), "float32")
    T.clear(f)
    for i in T.Parallel(128):
        f[i + 1] = x[i]
        y[i] = f[i]  # refused


@refused("write-conflict", floats(128), blank(1))
def test_different_values_to_a_variable(x, y):
    last = T.alloc_var("float32", init=0)
    for i in T.Parallel(128):
        last = x[i]  # refused
    y[0] = last


@refused("lane-dependence", floats(128), blank(128))
def test_running_sum_in_a_variable_without_a_value(x, y):
    total = T.alloc_var("float32")
    for i in T.Parallel(128):
        total += x[i]  # refused
        y[i] = total


@refused("uninitialized", floats(128), in_region=False)
def test_fragment_that_only_a_later_region_writes(x):
    f = T.alloc_fragment((128,), "float32")
    with T.SimdVF():
        T.copy(f, x)  # refused
    with T.SimdVF():
        T.copy(x, f)


@refused("out-of-bounds", floats(128), blank(64))
def test_copy_past_the_end(x, y):
    T.copy(x[0:64], y[32:96])  # refused


def test_unwritten_ub_is_left_to_the_simulator():
    def body(x):
        junk = T.alloc_shared((64,), "float32")
        with T.SimdVF():
            for i in T.Parallel(64):
                x[i] = junk[i] + 1

    f, a = kernel(body, floats(64), in_region=False)
    with pytest.raises(tilelang_pto.sim.SimError, match="undefined|never"):
        tilelang_pto.simulate(f, *a)


@refused("uninitialized", X, words=["half"])
def test_fragment_of_which_only_a_part_is_written(x):
    half = T.alloc_fragment((128,), "float32")
    for i in T.Parallel(64):
        half[i] = x[i]
    for i in T.Parallel(128):
        x[i] = half[i] + 1  # refused


@refused("unknown-call", floats(64))
def test_value_of_an_atomic(x):
    for i in T.Parallel(64):
        x[i] = T.atomic_add(x[0], 1.0, return_prev=True)  # refused


@refused("unknown-call", floats(64))
def test_vector_stored_to_an_element(x):
    v = T.vmi.vload(x[0], size=64)
    for i in T.Parallel(64):
        x[i] = T.vmi.vcadd(v, T.vmi.create_mask(64, size=64), reassoc=True)  # refused


@refused("dynamic-buffer", floats(64), np.int32(3))
def test_run_time_shape(x, n):
    f = T.alloc_fragment((n,), "float32")
    T.clear(f)  # refused


@refused("shared-fragment", floats(64), in_region=False, words=["both"])
def test_fragment_in_both_kinds_of_region(x):
    both = T.alloc_fragment((64,), "float32")
    with T.SimdVF():
        T.copy(x, both)
    with T.SimtVF(threads=64):  # refused
        T.copy(both, x)


@refused("unknown-call", floats(64))
def test_line_of_a_condition_with_logic(x):
    for i in T.Parallel(64):
        x[i] = 2
        if x[i] > 0 and T.tan(x[i]) > 0:  # refused
            x[i] = 1


@refused("unknown-call", floats(64))
def test_line_of_a_name_with_logic(x):
    for i in T.Parallel(64):
        x[i] = 2
        v = x[i] > 0 or T.tan(x[i]) > 0  # refused
        x[i] = v


@refused("tilelang", floats(64), in_region=False, words=["must be inside"])
def test_parallel_loop_outside_any_region(x):
    for i in T.Parallel(64):  # refused
        x[i] = 0


@refused("tilelang", ints((8, 8)), blank((8, 8), "int32"), in_region=False, words=["cumsum"])
def test_operation_that_tilelang_lacks(x, y):
    with T.SimtVF(threads=32):
        T.cumsum(x, y)  # refused
