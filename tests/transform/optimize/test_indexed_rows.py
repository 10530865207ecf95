"""Rows that data chooses: fetched with their indices loaded ahead, and sent without a barrier for each."""

import numpy as np
import pytest
import tilelang.ascend.language as T

import tilelang_pto
from tests.language.harness import blank, check, edge_values, floats, ints
from tests.transform.optimize.test_effects import run, with_and_without


def routes(shape, rows):
    """Repeats, both ends of the table, and negative marks of any size."""
    found = ints(shape, -3, rows)
    found.flat[:6] = rows - 1, 0, -(2**31), rows - 1, -rows, 0
    return found


def poisoned(table, index):
    """NaN in each row that no index names, so that a row which is loaded but not wanted shows."""
    return np.where(np.isin(np.arange(len(table)), index)[:, None], table, np.float32("nan"))


@pytest.mark.parametrize("output", ["ptodsl", "ascendc"])
def test_indices_are_loaded_one_iteration_ahead(output):
    def body(x, index, y):
        for t, j in T.Parallel(35, 128):
            y[t, j] = x[index[t], j] * 2

    values = floats((20, 128)), ints(35, 0, 20), blank((35, 128))
    fast, slow = with_and_without("prefetch", body, *values, output=output)
    assert fast.vf_cycles < 0.9 * slow.vf_cycles


@pytest.mark.parametrize("count", [0, 9, 24])
def test_no_index_is_loaded_past_a_run_time_count(count):
    def body(x, index, y, n):
        y[23, 71] = 1.0
        for t in T.serial(n):
            for j in T.Parallel(70):
                y[t, j] = x[index[t], j]

    check(body, floats((5, 72)), ints(24, 0, 5), blank((24, 72)), np.int32(count), lanes=64)


def test_an_index_that_the_loop_writes_is_not_loaded_ahead():
    def body(x, index, y):
        for t in T.serial(19):
            for j in T.Parallel(64):
                y[t, j] = x[index[t], j]
            index[t + 1] = (index[t] + t) % 5

    check(body, floats((5, 64)), ints(20, 0, 5), blank((19, 64)))


@pytest.mark.parametrize("rows", [32, 21])
def test_a_skipped_row_takes_no_branch_and_no_shuffle(rows):
    def body(x, scale, index, y):
        total = T.alloc_fragment((128,), "float32")
        for t in T.serial(12):
            T.clear(total)
            for k in T.serial(2):
                d = index[t, k]
                if d >= 0:
                    for j in T.Parallel(128):
                        total[j] += x[d, j] * scale[d, j // 32]
            for j in T.Parallel(128):
                y[t, j] = total[j]

    index = routes((12, 2), rows)
    index[index == 0] = -1  # Row 0 stands in for the skipped ones.
    values = poisoned(floats((rows, 128)), index), poisoned(floats((rows, 4)), index), index, blank((12, 128))
    ops = tilelang_pto.sim.timing.profile(run(body, *values)).ops
    assert ops["branch"] == ops["vselr"] == ops["vldus"] == 0


def test_a_guard_may_exclude_rows_at_either_end():
    def body(x, index, y):
        for t, j in T.Parallel(20, 64):
            y[t, j] = T.if_then_else(index[t] >= -2 and index[t] < 7, x[index[t] + 2, j], -1.0)

    check(body, floats((9, 64)), np.arange(-6, 14, dtype=np.int32), blank((20, 64)))


@pytest.mark.parametrize(
    "picks, rows, columns, dtype, output",
    [(2, 32, 128, "float32", "ptodsl"), (6, 70, 100, "bfloat16", "ptodsl"), (3, 20, 72, "float32", "ascendc")],
)
def test_the_last_iteration_to_choose_a_row_wins_without_barriers(picks, rows, columns, dtype, output):
    def body(x, index, y, source):
        for t in T.serial(21):
            for k in T.serial(picks):
                d = index[t, k]
                if d >= 0:
                    for j in T.Parallel(columns):
                        y[d, j] = x[t, j]
                    source[d] = t * picks + k

    x = edge_values(dtype, 21 * columns).reshape(21, columns)
    values = x, routes((21, picks), rows), blank((rows, columns), dtype), blank(rows, "int32")
    with tilelang_pto.options(output=output):
        assert check(body, *values, indexed=True).op_counts["mem_bar"] <= 4


def test_a_parallel_loop_sends_rows_under_a_second_index():
    def body(x, index, y, n):
        for t, j in T.Parallel(n, 64):
            if index[t, 1] >= 0:
                y[index[t, 0], j] = x[index[t, 1], j] + T.cast(t, "float32")

    index = np.stack([np.arange(40, dtype=np.int32)[::-1] % 12, routes(40, 7)], axis=1)
    index[12:, 1] = -1
    assert check(body, floats((7, 64)), index, blank((12, 64)), np.int32(29)).op_counts["mem_bar"] <= 2


def adding(x, index, y):
    for t in T.serial(30):
        for j in T.Parallel(64):
            y[index[t], j] += x[t, j]


def with_columns_from_data(x, index, y):
    for t in T.serial(30):
        for j in T.Parallel(64):
            if x[t, j] > 0:
                y[index[t], j] = x[t, j]


def ever_shorter(x, index, y):
    for t in T.serial(30):
        for j in T.Parallel(64 - t):
            y[index[t], j] = x[t, j]


def with_a_running_sum(x, index, y):
    for t in T.serial(5):
        total = T.alloc_var("float32")
        for k in T.serial(6):
            total += x[t, k]
            for j in T.Parallel(64):
                y[index[t * 6 + k], j] = x[t, j] + total


def in_either_half(x, index, y):
    for t in T.serial(30):
        for j in T.Parallel(32):
            y[index[t], t % 2 * 32 + j] = x[t, j]


@pytest.mark.parametrize("body", [adding, with_columns_from_data, ever_shorter, with_a_running_sum, in_either_half])
def test_earlier_iterations_stay_where_they_leave_a_trace(body):
    check(body, floats((30, 64)), ints(30, 0, 6), blank((6, 64)), lanes=64)
