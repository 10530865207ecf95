"""Nests, run-time extents, branches, serial loops, `while`, `break` and `continue`."""

import numpy as np
import pytest
import tilelang.ascend.language as T

import tilelang_pto
from tests.language.harness import agrees, blank, check, edge_values, floats, ints, kernel


@agrees(floats((2, 3, 5, 7)), blank((2, 3, 5, 7)), stores=8)
def test_four_axes_are_flattened(x, y):
    for a, b, c, d in T.Parallel(2, 3, 5, 7):
        y[a, b, c, d] = x[a, b, c, d] + (a * 1000 + b * 100 + c * 10 + d)


@agrees(floats((5, 70)), floats(5), floats(70), blank((5, 70)))
def test_row_and_column_broadcasts(x, rows, columns, y):
    for i, j in T.Parallel(5, 70):
        y[i, j] = x[i, j] * rows[i] + columns[j]


@pytest.mark.parametrize(("size", "count"), [(200, -3), (200, 0), (200, 65), (200, 200), (3000, 64), (3000, 2113)])
def test_run_time_extent(size, count):
    def body(x, y, n):
        for i in T.Parallel(n):
            y[i] = x[i] + i

    check(body, floats(size), blank(size), np.int32(count))


@agrees(floats((6, 70)), blank((6, 70)), np.int32(4), np.int32(67))
def test_two_run_time_extents(x, y, m, n):
    for i, j in T.Parallel(m, n):
        y[i, j] = x[i, j] * 2


@agrees(floats((9, 12)), blank((9, 12)), np.int32(7))
def test_run_time_count_of_short_rows(x, y, n):
    for i, j in T.Parallel(n, 12):
        y[i, j] = x[i, j] - j


@agrees(floats((6, 100)), ints(6, 0, 101), blank((6, 100)))
def test_each_row_has_its_own_extent(x, lengths, y):
    for i in T.serial(6):
        for j in T.Parallel(lengths[i]):
            y[i, j] = x[i, j] + 1


@agrees(floats((12, 12)), blank((12, 12)), indexed=True)
def test_triangular_nest(x, y):
    for i in T.Parallel(12):
        for j in T.Parallel(i + 1):
            y[i, j] = x[i, j] * 2


@agrees(floats(200), blank(200), blank(1), np.int32(77))
def test_fragment_under_a_run_time_extent(x, y, total, n):
    f = T.alloc_fragment((200,), "float32")
    T.clear(f)
    for i in T.Parallel(n):
        f[i] = x[i] * 2
    T.reduce_sum(f, total, dim=0)
    for i in T.Parallel(n):
        y[i] = f[i] + total[0]


@agrees(floats((5, 70)), floats(5), blank((5, 70)), blank(5))
def test_statements_between_nested_loops(x, scale, y, z):
    for i in T.Parallel(5):
        s = scale[i] * 2
        z[i] = s
        T.fill(y[i, :], 1)
        for j in T.Parallel(60):
            y[i, j] = y[i, j] + x[i, j] * s
        z[i] = z[i] + y[i, 3]


@agrees(edge_values("float32", 150), ints(150), blank(150), blank(150, "int32"))
def test_nested_branches_and_logic(x, k, y, z):
    for i in T.Parallel(150):
        if x[i] > 0 and not (k[i] < 0 or i % 3 == 0):
            y[i] = 1
        elif x[i] != x[i]:
            z[i] = T.Select(k[i] > 5, k[i], -k[i])
        elif not x[i] <= -1:
            if k[i] % 2 == 1:
                y[i] = T.if_then_else(k[i] > 0, x[i], 3)
            else:
                z[i] = i


@pytest.mark.parametrize("flag", [0, 1])
def test_uniform_condition_stays_a_branch(flag):
    def body(x, y, n):
        for i in T.Parallel(128):
            if n > 0:
                y[i] = T.abs(x[i])
            else:
                y[i] = x[i] + 1

    counts = check(body, floats(128), blank(128), np.int32(flag)).op_counts
    assert counts["vsel"] == 0 and bool(counts["vabs"]) == bool(flag)


@agrees(floats(100), floats(1), blank(100))
def test_branch_on_a_loaded_float(x, gate, y):
    if gate[0] * gate[0] + 1 > 0.5:
        for i in T.Parallel(100):
            y[i] = x[i]
    if gate[0] > 100:
        T.clear(y)


@agrees(floats(300), ints(100, -(10**9), 10**9) // ints(100, 1, 3) ** 23, blank(100), indexed=True)
def test_guarded_gather_never_faults(x, index, y):
    for i in T.Parallel(100):
        y[i] = T.if_then_else(index[i] >= 0 and index[i] < 300 and x[index[i]] > 0, x[index[i]], -1)


@agrees(floats(100), blank(100))
def test_guarded_neighbours(x, y):
    for i in T.Parallel(100):
        y[i] = T.if_then_else(i > 0, x[i - 1], 0) + T.if_then_else(i < 99, x[i + 1], 0)


@agrees(ints(100), ints(100, -2, 3), blank(100, "int32"), np.int32(0))
def test_guarded_division_by_zero(x, d, y, n):
    for i in T.Parallel(100):
        if d[i] != 0:
            y[i] = x[i] // d[i] + T.if_then_else(n != 0, 100 // n, 1)


def test_short_chain_of_writes_stays_in_a_register():
    def body(x, y):
        for i in T.Parallel(64):
            for k in T.serial(4):
                y[i] = y[i] * 2 + x[k, i]

    counts = check(body, floats((4, 64)), floats(64)).op_counts
    assert (counts["vstore"], counts["mem_bar"]) == (1, 0)


@agrees(floats((40, 70)), blank(70), np.int32(37))
def test_serial_loops_with_starts_and_steps(x, y, n):
    for i in T.Parallel(70):
        for k in T.serial(3, n, 5):
            y[i] = y[i] + x[k, i]
        for k in T.serial(n, 2, -7):
            y[i] = y[i] * 2 - x[k, i]
        for k in T.unroll(2, 5):
            y[i] = y[i] + k


@agrees(ints(200), blank(200, "int32"), stores=4)
def test_independent_serial_loop_is_vectorized(x, y):
    for i in T.serial(200):
        y[i] = x[i] * 3


@agrees(floats(20), blank(20))
def test_dependent_serial_loop_keeps_its_order(x, y):
    for i in T.serial(1, 20):
        y[i] = y[i - 1] * 0.5 + x[i]


@agrees(floats((4, 64)), blank((4, 64)), stores=4)
def test_vectorized_loop(x, y):
    for i in T.Parallel(4):
        for j in T.vectorized(64):
            y[i, j] = x[i, j] + 1


@agrees(ints(100, -3, 40), floats(100), blank(100))
def test_trip_count_per_lane_without_a_limit(count, x, y):
    for i in T.Parallel(100):
        total = T.alloc_var("float32", init=0)
        for k in T.serial(count[i]):
            total += x[i] + k
        y[i] = total


@agrees(ints(70, 0, 20), ints(70, 0, 41), floats(40), blank(70), indexed=True)
def test_range_per_lane(first, last, x, y):
    for i in T.Parallel(70):
        for k in T.serial(first[i], last[i]):
            y[i] = y[i] + x[k]


@agrees(ints(70, 0, 6), blank((70, 8), "int32"), indexed=True)
def test_nested_trip_counts_per_lane(count, y):
    for i in T.Parallel(70):
        if i % 3 != 0:
            for a in T.serial(count[i]):
                for b in T.serial(a + i % 2):
                    y[i, a] = y[i, a] + b


@agrees(ints(100, 1, 30), blank(100, "int32"), stores=400)
def test_while_per_lane(x, steps):
    for i in T.Parallel(100):
        value = T.alloc_var("int32", init=x[i])
        count = T.alloc_var("int32", init=0)
        while value != 1:
            value = T.if_then_else(value % 2 == 0, value // 2, 3 * value + 1)
            count += 1
        steps[i] = count


@agrees(floats(100, 100), blank(100, "int16"))
def test_while_on_ub_under_a_branch(x, steps):
    for i in T.Parallel(90):
        if i % 4 != 1:
            while x[i] > 1:
                x[i] = x[i] * 0.5
                steps[i] = steps[i] + 1


@agrees(floats(100), np.int32(5))
def test_uniform_while_around_and_inside(x, n):
    k = T.alloc_var("int32", init=0)
    while k < n:
        for i in T.Parallel(100):
            left = T.alloc_var("int32", init=k)
            while left > 0:
                x[i] = x[i] + left
                left -= 2
        k += 1


@agrees(floats(100, 100), blank(1))
def test_while_on_a_reduction(x, top):
    T.reduce_absmax(x, top, dim=0)
    while top[0] > 1:
        for i in T.Parallel(100):
            x[i] = x[i] * 0.25
        T.reduce_absmax(x, top, dim=0)


@agrees(np.sort(floats(200)), floats(70), blank(70, "int32"), indexed=True)
def test_binary_search(table, x, y):
    for i in T.Parallel(70):
        low = T.alloc_var("int32", init=0)
        high = T.alloc_var("int32", init=200)
        while low < high:
            middle = (low + high) // 2
            if table[middle] < x[i]:
                low = middle + 1
            else:
                high = middle
        y[i] = low


@agrees(ints(70, 0, 60), blank(70, "int32"))
def test_nested_while_with_jumps(x, y):
    for i in T.Parallel(70):
        a = T.alloc_var("int32", init=x[i])
        while a > 0:
            a -= 7
            if a % 3 == 0:
                continue
            b = T.alloc_var("int32", init=a)
            while b > -100:
                b -= 9
                if b < 0:
                    break
                y[i] = y[i] + b
            if a == 20:
                break


@agrees(floats((20, 70)), blank(70, "int32"), blank(70))
def test_break_and_continue_per_lane(x, found, total):
    for i in T.Parallel(70):
        for k in T.serial(20):
            if x[k, i] < -3:
                continue
            if x[k, i] > 6:
                found[i] = k
                break
            total[i] = total[i] + x[k, i]


@agrees(floats((8, 70)), ints(8, 0, 4), blank(70), np.int32(6))
def test_uniform_break_and_continue(x, skip, y, n):
    for k in T.serial(100):
        if k >= n:
            break
        if skip[k] == 0:
            continue
        for i in T.Parallel(70):
            y[i] = y[i] + x[k, i]


@agrees(floats((3, 50)), blank((3, 50)))
def test_continue_in_a_parallel_loop(x, y):
    for i, j in T.Parallel(3, 50):
        if x[i, j] < 0:
            continue
        y[i, j] = x[i, j]


@agrees(floats(100), blank(100), blank(100))
def test_a_name_keeps_the_value_it_was_given(x, y, z):
    for i in T.Parallel(100):
        old = x[i]
        x[i] = y[i]
        y[i] = old
        z[i] = old - x[i]


@agrees(floats(100), blank(100))
def test_nested_regions(x, y):
    for i in T.Parallel(100):
        y[i] = x[i] + 1
    with T.SimdVF():
        f = T.alloc_fragment((100,), "float32")
        T.copy(y, f)
        for i in T.Parallel(100):
            x[i] = f[99 - i]


@agrees(floats(128), blank(128), blank(128), lanes=64)
def test_beside_hand_written_code(x, y, z):
    mask = T.vmi.create_mask(64, size=64)
    for i in T.Parallel(128):
        y[i] = x[i] + 1
    for k in T.serial(2):
        T.vmi.vstore(T.vmi.vmuls(T.vmi.vload(y[k * 64], size=64), 2.0, mask), z[k * 64], mask)
    for i in T.Parallel(100):
        x[i] = z[127 - i]


@agrees(floats((4, 64)), ints(4, 0, 4), blank((4, 64)), blank(64), lanes=128)
def test_hand_written_register_carried_past_parallel_loops(x, order, y, z):
    mask = T.vmi.create_mask(64, size=64)
    total = T.vmi.alloc_var("float32", size=64)
    total = T.vmi.vload(z[0], size=64)
    f = T.alloc_fragment((64,), "float32")
    for k in T.serial(4):
        row = order[k]
        for i in T.Parallel(64):
            f[i] = x[row, i] * 2
        T.copy(f, y[k, :])
        if row > 0:
            total = T.vmi.vadd(total, T.vmi.vload(y[k, 0], size=64), mask)
    T.vmi.vstore(total, z[0], mask)


@agrees(floats((3, 256)), floats(64), blank((3, 4)), lanes=64)
def test_hand_written_value_in_a_short_loop_with_many_accumulators(x, y, z):
    for k in T.serial(3):
        old = T.vmi.vload(y[0], size=64)
        T.vmi.vstore(T.vmi.vadd(old, old), y[0])
        T.reduce_sum(x[k : k + 1, 0:64], z[k : k + 1, 0:1], dim=1)
        T.reduce_max(x[k : k + 1, 64:128], z[k : k + 1, 1:2], dim=1)
        T.reduce_min(x[k : k + 1, 128:192], z[k : k + 1, 2:3], dim=1)
        T.reduce_abssum(x[k : k + 1, 192:256], z[k : k + 1, 3:4], dim=1)


@agrees(floats(64), blank(64), blank(64), np.float32(1.5), lanes=64)
def test_hand_written_code_takes_named_scalars(x, y, z, scale):
    factor = scale
    first = x[0]
    for i in T.Parallel(64):
        y[i] = x[i] * first
    mask = T.vmi.create_mask(64, size=64)
    T.vmi.vstore(T.vmi.vadds(T.vmi.vmuls(T.vmi.vload(y[0], size=64), factor, mask), first, mask), z[0], mask)


def test_full_chunks_do_no_mask_work_and_share_values():
    def body(x, y):
        for i in T.Parallel(64 * 40 + 5):
            y[i] = T.max(T.abs(x[i]) - 3, x[i] - T.abs(x[i]))

    counts = check(body, floats(2600), blank(2600), lanes=64).op_counts
    assert counts["create_mask"] <= 2 and counts["vbrc"] <= 1
    assert counts["vload"] == counts["vabs"] == 41


@agrees(floats(100, dtype="float16"), blank(100, "float16"), ints(100, dtype="int8"), blank(100, "bool"))
def test_variables_of_narrow_types(x, y, k, flags):
    for i in T.Parallel(100):
        half = T.alloc_var("float16", init=x[i])
        small = T.alloc_var("int8", init=k[i])
        odd = T.alloc_var("bool", init=False)
        while small > 0:
            small += 37
            half = half * half + x[i]
            odd = not odd
        y[i] = half
        k[i] = small
        flags[i] = odd


@agrees(floats((4, 64)), blank((4, 64)), lanes=64)
def test_hand_written_code_inside_a_parallel_loop(x, y):
    for i in T.Parallel(4):
        for j in T.Parallel(64):
            x[i, j] = x[i, j] + i
        T.simd.mem_bar("VST_VLD")
        T.vmi.vstore(T.vmi.vabs(T.vmi.vload(x[i, 0], size=64)), y[i, 0])


@agrees(floats(100), blank(100))
def test_empty_loops_and_hints(x, y):
    for i in T.Parallel(0):
        y[i + 500] = 1
    for i in T.Parallel(100, coalesced_width=4):
        T.assume(i < 100)
        for _ in T.serial(0):
            y[i] = 3
        y[i] = T.min(x[i], T.max_value("float32")) + T.ceildiv(i, 3)
    T.sync_threads()


@agrees(floats((3, 100)), blank(3, "int32"), blank(1), blank(100), indexed=True)
def test_race_that_only_the_data_decides_runs_in_order(x, counts, top, y):
    for i, j in T.Parallel(3, 100):
        if x[i, j] > 0:
            counts[i] += 1
    for j in T.Parallel(100):
        if x[0, j] > top[0]:
            top[0] = x[0, j]
    t = T.alloc_var("float32", init=0)
    for j in T.Parallel(100):
        if x[1, j] > 0:
            t = x[2, j]
        if x[1, j] > 1:
            y[j] = t


@agrees(floats(128), blank(128), indexed=True)
def test_butterfly(x, y):
    for s in T.serial(7):
        for i in T.Parallel(128):
            y[i] = x[i] + x[i ^ (1 << s)]
        T.copy(y, x)


@agrees(floats(128), indexed=True)
def test_tree_sum_in_place(x):
    for s in T.serial(7):
        for i in T.Parallel(64 >> s):
            x[i] += x[i + (64 >> s)]


@agrees(floats(128), indexed=True)
def test_compare_and_exchange(x):
    for s in T.serial(3):
        for i in T.Parallel(128):
            j = i ^ (1 << s)
            if j > i:
                a = x[i]
                b = x[j]
                x[i] = T.min(a, b)
                x[j] = T.max(a, b)


@agrees(floats((4, 100)), blank(4, "int32"), indexed=True)
def test_serial_argmax(x, y):
    for i in T.Parallel(4):
        best = T.alloc_var("float32", init=-T.infinity("float32"))
        at = T.alloc_var("int32", init=0)
        for j in T.serial(100):
            if x[i, j] > best:
                best = x[i, j]
                at = j
        y[i] = at


@agrees(floats(100), blank(100), blank(1, "int32"))
def test_serial_compaction(x, y, n):
    c = T.alloc_var("int32", init=0)
    for i in T.serial(100):
        if x[i] > 0:
            y[c] = x[i]
            c += 1
    n[0] = c


@agrees(ints(100, 0, 8), blank(8, "int32"), indexed=True)
def test_serial_histogram(x, y):
    for i in T.serial(100):
        y[x[i]] += 1


@agrees(ints(100, 0, 8, "uint8"), blank(8, "int32"), indexed=True)
def test_atomic_histogram(x, y):
    for i in T.Parallel(100):
        T.atomic_add(y[x[i]], 1)


@agrees(floats(64), blank(8), lanes=64)
def test_hand_written_register_of_one_lane(x, y):
    for i in T.Parallel(64):
        x[i] = x[i] + 1
    top = T.vmi.alloc_var("float32", size=1)
    top = T.vmi.vcmax(T.vmi.vload(x[0], size=64), T.vmi.create_mask(64, size=64))
    T.vmi.vstore(top, y[0])


@pytest.mark.parametrize("beside_scalar_code", [False, True])
def test_hand_written_pointer_variable(beside_scalar_code):
    def body(x, y):
        target = T.simd.make_ubuf_ptr(T.access_ptr(x[0], "w", extent=64), "float32")
        target = T.simd.vsstb(T.simd.vdup(T.float32(3), "float32"), target, (1 << 16) | 8, update=True)
        if beside_scalar_code:
            for i in T.Parallel(64):
                y[i] = x[i]

    func, (x, y, *rest) = kernel(body, blank(64), blank(64))
    tilelang_pto.simulate(func, x, y, *rest)
    assert (x == 3).all() and (y == (3 if beside_scalar_code else 7)).all()


@T.macro
def count_down_each(x):
    for i in T.Parallel(1024):
        while x[i] % 4 != 0:
            x[i] -= 1
        x[i] += 7


@agrees(ints(1024, 0, 100), np.int32(3), lanes=64)
def test_a_while_in_a_loop_in_a_while(x, n):
    rounds = T.alloc_var("int32", init=0)
    while rounds < n:
        count_down_each(x)
        rounds += 1


@agrees(ints(1024, 0, 100), np.int32(3), lanes=64, in_region=False)
def test_a_while_in_a_loop_in_a_while_of_the_kernel(x, n):
    rounds = T.alloc_var("int32", init=0)
    while rounds < n:
        with T.SimdVF(lanes=64):
            count_down_each(x)
        rounds += 1


@agrees(ints(64), np.int32(3))
def test_a_scalar_variable_of_a_loop_in_a_while(x, n):
    rounds = T.alloc_var("int32", init=0)
    while rounds < n:
        for k in T.serial(n):
            at = T.alloc_var("int32", init=k)
            for _ in T.serial(n):
                at = (at * 3 + 1) % 64
            x[at] += k
        rounds += 1
