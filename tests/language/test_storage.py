"""Fragments, variables and UB buffers: declared inside or outside a region, and shared between regions."""

import tilelang.ascend.language as T

from tests.language.harness import agrees, blank, check, floats, ints


def test_fragments_of_several_ranks_stay_in_registers():
    def body(x, y):
        tile = T.alloc_fragment((2, 2, 64), "float32")
        row = T.alloc_fragment((64,), "float32")
        T.copy(x, tile)
        T.clear(row)
        for a, b in T.grid(2, 2):
            for j in T.Parallel(64):
                row[j] += tile[a, b, j]
        for a, b, j in T.Parallel(2, 2, 64):
            y[a, b, j] = tile[a, b, j] - row[j]

    counts = check(body, floats((2, 2, 64)), blank((2, 2, 64)), lanes=64).op_counts
    assert (counts["vstore"], counts["mem_bar"]) == (4, 0)


@agrees(floats(4000), blank(4000))
def test_fragment_larger_than_the_registers(x, y):
    f = T.alloc_fragment((4000,), "float32")
    for i in T.Parallel(4000):
        f[i] = x[i] * 2
        x[i] = 0
    for i in T.Parallel(4000):
        y[i] = f[3999 - i] + f[i]


@agrees(floats((40, 64)), blank(64))
def test_more_live_masks_and_values_than_registers(x, y):
    for i in T.Parallel(64):
        kept = T.alloc_local((40,), "float32")
        signs = T.alloc_local((12,), "bool")
        for k in T.unroll(40):
            kept[k] = x[k, i] * 2
        for k in T.unroll(12):
            signs[k] = x[k, i] > 0
        for k in T.unroll(40):
            y[i] = y[i] + T.if_then_else(signs[(39 - k) % 12], kept[39 - k], kept[k])


@agrees(floats((4, 70)), ints(70, 0, 4), blank(70), indexed=True)
def test_local_array_with_an_index_per_lane(x, pick, y):
    for i in T.Parallel(70):
        own = T.alloc_local((4,), "float32")
        for k in T.serial(4):
            own[k] = x[k, i]
        own[3 - pick[i]] += 100
        y[i] = own[pick[i]] + own[0]


@agrees(floats(100), blank(100), blank(100, "int32"))
def test_variable_without_a_value_starts_at_zero(x, y, z):
    count = T.alloc_var("int32")
    for _ in T.serial(3):
        count += 2
    for i in T.Parallel(100):
        positive = T.alloc_var("float32")
        if x[i] > 0:
            positive = x[i]
        y[i] = positive
        z[i] = count


@agrees(floats(100), blank(100), blank(100))
def test_one_variable_is_a_temporary_of_two_loops(x, y, z):
    t = T.alloc_var("float32", init=1)
    for i in T.Parallel(100):
        t = x[i] * 2
        y[i] = t + t
    for i in T.Parallel(100):
        t = y[i] - 1
        z[i] = t * t


@agrees(floats(100), blank(1, "int32"), blank(1, "int32"), indexed=True)
def test_lanes_agree_on_a_flag(x, some, none):
    seen = T.alloc_var("int32", init=0)
    for i in T.Parallel(100):
        if x[i] > 7:
            seen = 1
        if x[i] > 100:
            none[0] = 1
    some[0] = seen


@agrees(floats(100), blank(100))
def test_shared_buffer_declared_inside(x, y):
    staging = T.alloc_shared((100,), "float32")
    for i in T.Parallel(100):
        staging[i] = x[i] + 1
    for i in T.Parallel(100):
        y[i] = staging[99 - i]


@agrees(floats((6, 70)), blank((6, 70)))
def test_fragments_declared_inside_a_parallel_loop(x, y):
    for i in T.Parallel(6):
        row = T.alloc_fragment((70,), "float32")
        top = T.alloc_fragment((1,), "float32")
        T.copy(x[i, :], row)
        T.reduce_max(row, top, dim=0)
        for j in T.Parallel(70):
            y[i, j] = row[j] - top[0]


@agrees(floats((5, 64)), blank((5, 64)))
def test_reads_that_come_before_their_write_in_the_text(x, y):
    history = T.alloc_fragment((5, 64), "float32")
    last = T.alloc_fragment((64,), "float32")
    for k in T.serial(5):
        for i in T.Parallel(64):
            y[k, i] = T.if_then_else(k > 0, last[i], 0)
            last[i] = x[k, i]
            for earlier in T.serial(k):
                y[k, i] += history[earlier, i]
            history[k, i] = x[k, i]


@agrees(floats((4, 64)), blank(8), blank((4, 4)), blank(1), indexed=True)
def test_iterations_may_write_one_value_to_one_element(x, y, z, w):
    scale = T.alloc_var("float32", init=x[0, 0])
    for j in T.Parallel(64):
        y[j // 8] = j // 8
        w[0] = scale
    for i, j in T.Parallel(4, 64):
        z[i, j // 16] = x[i, j // 16 * 16]


@agrees(floats(64), blank(200), indexed=True)
def test_an_iteration_that_never_runs_is_no_conflict(x, y):
    for k in T.serial(3):
        if k > 0:
            for i in T.Parallel(64):
                y[i * k] = x[i]


@agrees(floats(100), blank(100), in_region=False, stores=2)
def test_fragment_declared_outside(x, y):
    f = T.alloc_fragment((100,), "float32")
    with T.SimdVF():
        for i in T.Parallel(100):
            f[i] = x[i] * 2
        T.copy(f, y)


@agrees(floats((4, 70)), blank((4, 70)), in_region=False)
def test_fragments_shared_between_regions(x, y):
    f = T.alloc_fragment((4, 70), "float32")
    top = T.alloc_fragment((4,), "float32")
    with T.SimdVF():
        T.copy(x, f)
        T.reduce_max(f, top, dim=1)
    with T.SimdVF(lanes=64):
        for i, j in T.Parallel(4, 70):
            y[i, j] = f[i, j] - top[i]


@agrees(floats((5, 100)), blank(100), in_region=False)
def test_fragment_cleared_and_copied_outside_any_region(x, y):
    total = T.alloc_fragment((100,), "float32")
    T.clear(total)
    for k in T.serial(5):
        with T.SimdVF():
            for i in T.Parallel(100):
                total[i] += x[k, i]
    T.copy(total, y)


@agrees(floats(100), blank(100), blank(100), in_region=False, scalar=True)
def test_variables_declared_outside(x, y, z):
    scale = T.alloc_var("float32", init=2)
    t = T.alloc_var("float32")
    u = T.alloc_var("float32", init=0)
    pair = T.alloc_local((2,), "float32")
    with T.SimdVF():
        for i in T.Parallel(100):
            t = x[i] * scale
            u = t + 1
            pair[0] = t
            pair[1] = u
            y[i] = pair[0] * pair[1]
            z[i] = u


@agrees(floats((3, 100)), blank(100), in_region=False, scalar=True)
def test_variable_carried_from_region_to_region(x, y):
    total = T.alloc_var("float32", init=1)
    for k in T.serial(3):
        with T.SimdVF():
            part = T.alloc_fragment((1,), "float32")
            T.reduce_sum(x[k, :], part, dim=1)
            total += part[0]
    with T.SimdVF():
        for i in T.Parallel(100):
            y[i] = x[0, i] + total


@agrees(floats((4, 70)), blank((4, 70)), in_region=False)
def test_fragment_declared_in_a_kernel_loop(x, y):
    for k in T.serial(4):
        f = T.alloc_fragment((70,), "float32")
        if k % 2 == 0:
            with T.SimdVF():
                T.copy(x[k, :], f)
        else:
            with T.SimdVF():
                T.fill(f, k)
        with T.SimdVF():
            T.copy(f, y[k, :])


@agrees(floats(100), blank(100), blank(100), in_region=False)
def test_one_temporary_in_two_regions(x, y, z):
    t = T.alloc_var("float32")
    with T.SimdVF():
        for i in T.Parallel(100):
            t = x[i] * 2
            y[i] = t + t
    with T.SimdVF():
        for i in T.Parallel(100):
            t = y[i] - 1
            z[i] = t * t


@agrees(floats(100), blank(100), in_region=False)
def test_variable_that_the_kernel_steps(x, y):
    count = T.alloc_var("int32", init=0)
    for _ in T.serial(3):
        count += 16
        with T.SimdVF():
            for i in T.Parallel(count):
                y[i] += x[count + i]


@agrees(floats(128), blank(128))
def test_layout_of_a_fragment_is_ignored(x, y):
    f = T.alloc_fragment((128,), "float32")
    T.annotate_layout({f: T.Fragment((128,), forward_thread_fn=lambda i: i % 64, forward_index_fn=lambda i: i // 64)})
    T.copy(x, f)
    T.copy(f, y)


def test_carried_variable_starts_at_zero():
    def body(x, y):
        count = T.alloc_var("float32")
        for k in T.serial(3):
            with T.SimdVF():
                count += x[k]
                for i in T.Parallel(64):
                    y[k, i] = count

    check(body, floats(64), blank((3, 64)), in_region=False, scalar=True)


def test_variable_steers_the_kernel_after_the_region():
    def body(x, y):
        best = T.alloc_var("int32", init=0)
        with T.SimdVF():
            f = T.alloc_fragment((1,), "int32")
            T.reduce_max(x, f, dim=0)
            best = f[0]
        for k in T.serial(best):
            with T.SimdVF():
                for i in T.Parallel(64):
                    y[i] += k

    check(body, ints(64, 0, 5), blank(64), in_region=False, scalar=True)


def test_bool_variable_and_fragment_shared_between_regions():
    def body(x, y):
        seen = T.alloc_var("bool", init=False)
        f = T.alloc_fragment((64,), "bool")
        with T.SimdVF():
            for i in T.Parallel(64):
                f[i] = x[i] > 0
                if x[i] > 1:
                    seen = True
        with T.SimdVF():
            for i in T.Parallel(64):
                y[i] = T.if_then_else(seen and f[i], 1, 2)

    check(body, floats(64), blank(64), in_region=False, scalar=True, indexed=True)
