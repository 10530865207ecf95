"""Fragments, variables and UB buffers: declared anywhere, shared between regions, carried round kernel loops."""

import numpy as np
import pytest
import tilelang.ascend.language as T

from tests.language.harness import agrees, blank, check, compare, floats, ints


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


def streamed(step, width, stages, dtype="float32", keeps=T.alloc_fragment, seeded=True):
    """Six rows pass through `step(k, x, y, kept)` under `T.Pipelined`; a `seeded` y starts as the first row."""
    macro = T.macro(step)

    @T.prim_func
    def main(X: T.Tensor((6, width), dtype), Y: T.Tensor((6, width), dtype)):
        with T.Kernel(1):
            x = T.alloc_shared((width,), dtype)
            y = T.alloc_shared((width,), dtype)
            kept = keeps((width,), dtype)
            if seeded:
                T.copy(X[0, :], y)
            for k in T.Pipelined(6, num_stages=stages):
                T.copy(X[k, :], x)
                with T.SimdVF():
                    macro(k, x, y, kept)
                T.copy(y, Y[k, :])

    return main, [floats((6, width), dtype=dtype), blank((6, width), dtype)]


@pytest.mark.parametrize(("width", "stages"), [(128, 2), (100, 2), (161, 3)])
def test_pipelined_conditional_store_keeps_old_values(width, stages):
    def step(k, x, y, kept):
        for i in T.Parallel(width):
            if x[i] > 2:
                y[i] = x[i]

    compare(*streamed(step, width, stages))


def test_pipelined_partial_stores_keep_old_values():
    def scatter(k, x, y, kept):
        for i in T.Parallel(20):
            y[(i * 7 + k) % 161] = x[i]

    def shrinking(k, x, y, kept):
        for i in T.Parallel(161 - 30 * k):
            y[i] = x[i]

    def sometimes(k, x, y, kept):
        if k % 3 == 1:
            T.copy(x, y)

    for step in (scatter, shrinking, sometimes):
        compare(*streamed(step, 161, 2), indexed=True)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("width", [100, 161])
def test_pipelined_buffers_of_odd_sizes(width, dtype):
    def step(k, x, y, kept):
        for i in T.Parallel(width):
            y[i] = x[i] + x[width - 1 - i]

    compare(*streamed(step, width, 2, dtype, seeded=False))


@pytest.mark.parametrize("keeps", [T.alloc_fragment, T.alloc_shared])
@pytest.mark.parametrize("stages", [1, 2])
def test_buffer_carried_round_a_kernel_loop(keeps, stages):
    def step(k, x, y, kept):
        if k == 0:
            T.clear(kept)
        for i in T.Parallel(100):
            kept[i] += x[i]
            y[i] = kept[i]

    compare(*streamed(step, 100, stages, keeps=keeps, seeded=False))


def test_fragments_meet_global_memory_on_several_cores():
    @T.prim_func
    def main(X: T.Tensor((2, 4, 100), "float32"), Y: T.Tensor((2, 100), "float32")):
        with T.Kernel(2) as core:
            row = T.alloc_fragment((100,), "float32")
            top = T.alloc_fragment((100,), "float32")
            T.fill(top, -T.infinity("float32"))
            for k in T.Pipelined(4, num_stages=2):
                T.copy(X[core, k, :], row)
                with T.SimdVF():
                    for i in T.Parallel(100):
                        top[i] = T.max(top[i], row[i] + core)
            T.copy(top, Y[core, :])

    compare(main, [floats((2, 4, 100)), blank((2, 100))])


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_dynamic_shape_with_a_ragged_last_tile(dtype):
    n = T.dynamic("n", dtype)

    @T.prim_func
    def main(X: T.Tensor((n,), "float32"), Y: T.Tensor((n,), "float32")):
        with T.Kernel(T.ceildiv(n, 128)) as core:
            x = T.alloc_shared((128,), "float32")
            y = T.alloc_shared((128,), "float32")
            T.copy(X[core * 128], x)
            with T.SimdVF():
                for i in T.Parallel(T.min(n - core * 128, 128)):
                    y[i] = x[i] * 2
                for i in T.Parallel(128):
                    if core * 128 + i < n:
                        y[i] += x[i]
            T.copy(y, Y[core * 128])

    compare(main, [floats(300), blank(300)])


def test_scalars_loaded_outside_the_region():
    @T.prim_func
    def main(X: T.Tensor((100,), "float32"), S: T.Tensor((2,), "float16"), N: T.Tensor((2,), "int64")):
        with T.Kernel(1):
            x = T.alloc_shared((100,), "float32")
            T.copy(X, x)
            scale = S[1]
            count = N[1]
            with T.SimdVF():
                for i in T.Parallel(100):
                    if i < count:
                        x[i] = x[i] * scale
            T.copy(x, X)

    compare(main, [floats(100), floats(2, dtype="float16"), np.array([0, 70], np.int64)])


@pytest.mark.parametrize(("shape", "dtype"), [((1, 203), "float32"), ((3, 50), "float16"), ((2, 101), "int8")])
def test_pipelined_tiles_of_odd_sizes(shape, dtype):
    rows, width = shape

    @T.prim_func
    def main(X: T.Tensor((4 * rows, width), dtype), Y: T.Tensor((4 * rows, width), dtype)):
        with T.Kernel(1):
            x = T.alloc_shared(shape, dtype)
            y = T.alloc_shared(shape, dtype)
            for k in T.Pipelined(4, num_stages=2):
                T.copy(X[k * rows : (k + 1) * rows, :], x)
                with T.SimdVF():
                    for i, j in T.Parallel(rows, width):
                        y[i, j] = x[i, j] + x[0, j * 7 % width]
                T.copy(y, Y[k * rows : (k + 1) * rows, :])

    compare(main, [ints((4 * rows, width), dtype=dtype), blank((4 * rows, width), dtype)], indexed=True)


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


@pytest.mark.parametrize("keeps", [T.alloc_fragment, T.alloc_shared])
def test_table_made_in_the_first_round(keeps):
    @T.prim_func
    def main(X: T.Tensor((6, 100), "float32"), Y: T.Tensor((6, 100), "float32")):
        with T.Kernel(1):
            x = T.alloc_shared((100,), "float32")
            y = T.alloc_shared((100,), "float32")
            table = keeps((100,), "float32")
            for k in T.Pipelined(6, num_stages=2):
                T.copy(X[k, :], x)
                if k % 3 == 0:
                    with T.SimdVF():
                        T.copy(x, table)
                with T.SimdVF():
                    for i in T.Parallel(100):
                        y[i] = x[i] + table[i]
                T.copy(y, Y[k, :])

    compare(main, [floats((6, 100)), blank((6, 100))])


def test_pipelined_regions_that_each_write_a_part():
    @T.prim_func
    def main(X: T.Tensor((6, 161), "float32"), Y: T.Tensor((6, 161), "float32")):
        with T.Kernel(1):
            x = T.alloc_shared((161,), "float32")
            y = T.alloc_shared((161,), "float32")
            for k in T.Pipelined(6, num_stages=2):
                T.copy(X[k, :], x)
                with T.SimdVF():
                    f = T.alloc_fragment((161,), "float32")
                    T.cumsum(x, x, dim=0)
                    T.copy(x, f)
                    for i in T.Parallel(70):
                        y[i] = f[(i * 5 + k) % 161]
                with T.SimdVF():
                    for i in T.Parallel(91):
                        y[70 + i] = x[i]
                T.copy(y, Y[k, :])

    compare(main, [floats((6, 161)), blank((6, 161))], indexed=True)


def test_persistent_loop():
    @T.prim_func
    def main(X: T.Tensor((5, 300), "float32"), Y: T.Tensor((5, 300), "float32")):
        with T.Kernel(4) as core:
            x = T.alloc_shared((100,), "float32")
            for a, b in T.Persistent([5, 3], 4, core):
                T.copy(X[a, b * 100 : b * 100 + 100], x)
                with T.SimdVF():
                    for i in T.Parallel(100):
                        x[i] += a * 10 + b
                T.copy(x, Y[a, b * 100 : b * 100 + 100])

    compare(main, [floats((5, 300)), blank((5, 300))])


def test_online_softmax_state():
    @T.prim_func
    def main(X: T.Tensor((4, 300), "float32"), Y: T.Tensor((4,), "float32")):
        with T.Kernel(1):
            x = T.alloc_shared((4, 100), "float32")
            y = T.alloc_shared((4,), "float32")
            top = T.alloc_fragment((4,), "float32")
            old = T.alloc_fragment((4,), "float32")
            total = T.alloc_fragment((4,), "float32")
            part = T.alloc_fragment((4,), "float32")
            e = T.alloc_fragment((4, 100), "float32")
            with T.SimdVF():
                T.fill(top, -T.infinity("float32"))
                T.clear(total)
            for k in T.Pipelined(3, num_stages=2):
                T.copy(X[:, k * 100 : k * 100 + 100], x)
                with T.SimdVF():
                    T.copy(top, old)
                    T.reduce_max(x, top, dim=1, clear=False)
                    for i, j in T.Parallel(4, 100):
                        e[i, j] = T.exp(x[i, j] - top[i])
                    T.reduce_sum(e, part, dim=1)
                    for i in T.Parallel(4):
                        total[i] = total[i] * T.exp(old[i] - top[i]) + part[i]
            with T.SimdVF():
                for i in T.Parallel(4):
                    y[i] = T.log(total[i]) + top[i]
            T.copy(y, Y)

    compare(main, [floats((4, 300)), blank(4)], rtol=1e-6)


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
