"""Regions in pipelined and persistent loops, on several cores, and with dynamic shapes."""

import numpy as np
import pytest
import tilelang.ascend.language as T

from tests.language.harness import agrees, blank, compare, floats, ints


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


@pytest.mark.parametrize("stages", [1, 2])
def test_rows_that_data_chooses_in_a_pipelined_loop(stages):
    @T.prim_func
    def main(X: T.Tensor((4, 3, 200), "float32"), P: T.Tensor((3,), "int32"), Y: T.Tensor((4, 3, 200), "float32")):
        with T.Kernel(1):
            x = T.alloc_shared((3, 200), "float32")
            y = T.alloc_shared((3, 200), "float32")
            p = T.alloc_shared((3,), "int32")
            T.copy(P, p)
            for k in T.Pipelined(4, num_stages=stages):
                T.copy(X[k, :, :], x)
                T.copy(Y[k, :, :], y)
                with T.SimdVF():
                    for i, j in T.Parallel(3, 200):
                        y[p[i], j] += x[p[2 - i], j]
                T.copy(y, Y[k, :, :])

    compare(main, [floats((4, 3, 200)), np.array([2, 0, 1], np.int32), floats((4, 3, 200), 3)], indexed=True)


@pytest.mark.parametrize("stages", [1, 2])
def test_floats_computed_outside_the_region(stages):
    @T.prim_func
    def main(X: T.Tensor((4, 100), "float32"), Y: T.Tensor((4, 100), "float32"), s: T.float32, n: T.int32):
        square = s * s
        with T.Kernel(1):
            x = T.alloc_shared((100,), "float32")
            y = T.alloc_shared((100,), "float32")
            inverse = 1.0 / T.cast(n, "float32")
            for k in T.Pipelined(4, num_stages=stages):
                scale = inverse * T.cast(k + 1, "float32")
                large = scale > 0.5
                count = T.cast(scale * 40, "int32") * 2
                extent = count + 1
                T.copy(X[k, :], x)
                with T.SimdVF():
                    T.fill(y, square)
                    for i in T.Parallel(extent):
                        y[i] = T.if_then_else(large, x[i] * scale, x[i] * inverse)
                T.copy(y, Y[k, :])

    compare(main, [floats((4, 100)), blank((4, 100)), 1.5, 7])


@pytest.mark.parametrize("stages", [1, 2])
def test_copies_within_ub_outside_any_region(stages):
    @T.prim_func
    def main(X: T.Tensor((4, 100), "float32"), Y: T.Tensor((4, 100), "float16")):
        with T.Kernel(1):
            x = T.alloc_shared((100,), "float32")
            kept = T.alloc_shared((100,), "float32")
            y = T.alloc_shared((100,), "float16")
            for k in T.Pipelined(4, num_stages=stages):
                T.copy(X[k, :], x)
                T.copy(x, kept)
                with T.SimdVF():
                    for i in T.Parallel(100):
                        x[i] = kept[99 - i] + 1
                T.copy(x, y)
                T.copy(y, Y[k, :])

    compare(main, [floats((4, 100)), blank((4, 100), "float16")])


@agrees(floats((4, 64)), blank(64), blank(64), np.int32(3), in_region=False)
def test_tile_operations_and_shifts_outside_any_region(x, y, z, n):
    T.reduce_sum(x, y, dim=0)
    T.cumsum(y, y, dim=0)
    T.atomic_add(z, y)
    for k in T.serial(n):
        width = 64 >> k
        with T.SimdVF():
            for i in T.Parallel(width):
                z[i] += 1


def test_a_float_that_is_computed_before_the_launch():
    @T.prim_func
    def main(X: T.Tensor((64,), "float32"), n: T.int32):
        scale = 1.0 / T.cast(n, "float32")
        with T.Kernel(1):
            x = T.alloc_shared((64,), "float32")
            T.copy(X, x)
            with T.SimdVF():
                for i in T.Parallel(64):
                    x[i] *= scale
            T.copy(x, X)

    compare(main, [floats(64), 4])


@agrees(floats(128), blank(128), in_region=False, scalar=True)
def test_copy_within_ub_beside_simt_code(x, y):
    T.copy(x, y)
    with T.SimtVF(threads=64):
        for i in T.Parallel(128):
            x[i] = y[127 - i]
    T.copy(x, y)
