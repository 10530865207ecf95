"""A read-modify-write at an index that comes from data counts every update, and stays vector code where it may."""

import numpy as np
import pytest
import tilelang.ascend.language as T

import tilelang_pto
from tests.language.harness import agrees, blank, check, floats, ints, kernel, shuffled
from tilelang_pto.diagnostics import collecting


@pytest.mark.parametrize("dtype", ["int32", "int16", "uint8", "float32", "float16"])
def test_histogram(dtype):
    def body(index, bins):
        T.clear(bins)
        for i in T.Parallel(256):
            bins[index[i]] += 1

    func, args = kernel(body, np.arange(256, dtype=np.int32) % 8, blank(8, dtype))
    tilelang_pto.simulate(func, *args)
    assert args[1].tolist() == [32] * 8


@agrees(floats(100), ints(100, 0, 70), floats(70), ints(70))
def test_maximum_with_its_position(x, k, best, where):
    for i in T.Parallel(100):
        if x[i] > best[k[i]]:
            best[k[i]] = x[i]
            where[k[i]] = i


@agrees(ints(100), ints(100, 0, 5), ints(5))
def test_update_that_does_not_commute(x, k, y):
    for i in T.Parallel(100):
        old = y[k[i]]
        y[k[i]] = old * 3 + x[i]


@agrees(ints(100, 0, 4), ints(4, 0, 1), blank(100, "int32"))
def test_slots_are_handed_out_in_order(k, counts, slot):
    for i in T.Parallel(100):
        slot[i] = counts[k[i]]
        counts[k[i]] += 1


@agrees(ints((5, 40), 0, 6), blank(6, "int32"))
def test_into_a_fragment_from_a_nest(k, y):
    bins = T.alloc_fragment((6,), "int32")
    T.clear(bins)
    for i, j in T.Parallel(5, 40):
        bins[k[i, j]] += j
    T.copy(bins, y)


@agrees(floats(100), blank(8, "int32"))
def test_static_index_under_a_guard_from_data(x, y):
    for i in T.Parallel(100):
        if x[i] > 0:
            y[i % 8] += 1


@agrees(blank(8, "int32"), np.int32(50))
def test_static_index_with_a_run_time_extent(y, n):
    for i in T.Parallel(n):
        y[i % 8] += i


@agrees(ints(64), blank(64, "int32"), np.int32(16))
def test_stride_from_a_parameter(x, y, step):
    for i in T.Parallel(64):
        y[i * step % 64] += x[i]


@agrees(ints(64), ints(1, 2, 3), blank(4, "int32"))
def test_one_index_for_all_iterations(x, k, y):
    for i in T.Parallel(64):
        y[k[0]] += x[i]


@agrees(floats((20, 64)), ints(20, 0, 3), floats((3, 64)), stores=20)
def test_repeated_rows_keep_their_lanes(x, k, y):
    for i, j in T.Parallel(20, 64):
        y[k[i], j] += x[i, j]


@agrees(floats((20, 64)), ints(20, 0, 100), floats(164), stores=40)
def test_windows_at_loaded_offsets_keep_their_lanes(x, start, y):
    for i, j in T.Parallel(20, 64):
        y[start[i] + j] += x[i, j]


@agrees(ints(128, 0, 70), ints((128, 70)), np.int32(100), stores=3, indexed=True)
def test_one_element_of_each_row_is_distinct(k, y, n):
    for i in T.Parallel(n):
        y[i, k[i]] += 1


@agrees(ints(128), stores=4, indexed=True)
def test_static_permutation_is_distinct(y):
    for i in T.Parallel(128):
        y[i * 7 % 128] += i


@agrees(ints(128), np.int32(37), stores=4, indexed=True)
def test_rotation_is_distinct(y, by):
    for i in T.Parallel(128):
        y[(i + by) % 128] += i


@agrees(ints(128), stores=40, indexed=True)
def test_butterflies_are_distinct(y):
    for stage in T.serial(7):
        for i in T.Parallel(64):
            half = 1 << stage
            low = i // half * 2 * half + i % half
            a, b = y[low], y[low + half]
            y[low] = a + b
            y[low + half] = a - b


@agrees(ints(128), blank(64, "int32"), stores=4, indexed=True)
def test_a_guard_makes_them_distinct(x, y):
    for i in T.Parallel(128):
        if i % 2 == 0 and x[i] > 0:
            y[i // 2] += x[i]


@agrees(ints(100, 0, 100))
def test_reading_at_an_index_from_data_what_others_write(parent):
    for i in T.Parallel(100):
        parent[i] = parent[parent[i]]


@agrees(shuffled(128), ints(128), stores=2, indexed=True)
def test_the_author_vouches_for_distinct_indices(k, y):
    for i in T.Parallel(128, annotations={"pto.independent": True}):
        y[k[i]] += i


def test_a_remark_names_the_way_back_to_vector_code():
    def body(k, y):
        for i in T.Parallel(128):
            y[k[i]] += i

    with collecting() as found:
        check(body, shuffled(128), ints(128))
    assert ["pto.independent" in remark.fix for remark in found if remark.code == "one-lane"] == [True]
