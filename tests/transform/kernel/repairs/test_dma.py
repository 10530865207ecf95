"""DMAs that break the device's rules as written. The simulator refuses those, so each result shows a repair."""

import numpy as np
import pytest
import tilelang.ascend.language as T

import tilelang_pto


def tiles(dtype="float32", columns=250, width=100, region=T.SimdVF):
    @T.prim_func
    def main(X: T.Tensor((5, columns), dtype), Y: T.Tensor((5, columns), dtype)):
        with T.Kernel(T.ceildiv(columns, width)) as b:
            x = T.alloc_shared((5, width), dtype)
            T.copy(X[:, b * width : b * width + width], x)
            with region():
                for i, j in T.Parallel(5, width):
                    x[i, j] = x[i, j] + x[i, j]
            T.copy(x, Y[:, b * width : b * width + width])

    return main


def run(func, shape, dtype="float32", *scalars):
    x = (np.arange(np.prod(shape)) % 61).astype(dtype).reshape(shape)
    y = np.zeros_like(x)
    tilelang_pto.simulate(func, x, y, *scalars)
    return x, y


@pytest.mark.parametrize(
    ("dtype", "settings"),
    [
        ("float32", {}),
        ("float16", {}),
        ("int8", {}),
        ("float32", {"columns": T.dynamic("n")}),
        ("float32", {"region": T.SimtVF}),
    ],
)
def test_a_tail_tile(dtype, settings):
    x, y = run(tiles(dtype, **settings), (5, 250), dtype)
    np.testing.assert_array_equal(y, 2 * x)


def test_whole_tiles_stay_packed():
    assert "nburst=(5, 1200, 400)" in tilelang_pto.emit(tiles(columns=300))


@pytest.mark.parametrize("run_time", [False, True])
def test_a_part_of_each_row_keeps_the_rest(run_time):
    @T.prim_func
    def main(X: T.Tensor((5, 100), "float32"), Y: T.Tensor((5, 100), "float32"), n: T.int32):
        with T.Kernel(1):
            x = T.alloc_shared((5, 100), "float32")
            with T.SimdVF():
                T.fill(x, -1)
            if run_time:
                T.copy(X[:, :n], x[:, :n])
            else:
                T.copy(X[:, :50], x[:, :50])
            T.copy(x, Y)

    x, y = run(main, (5, 100), "float32", 50)
    np.testing.assert_array_equal(y, np.where(np.arange(100) < 50, x, -1))


def test_parts_that_start_in_mid_row():
    @T.prim_func
    def main(X: T.Tensor((5, 100), "float32"), Y: T.Tensor((5, 100), "float32")):
        with T.Kernel(1):
            x = T.alloc_shared((5, 100), "float32")
            T.copy(X[:, :50], x[:, 50:])
            T.copy(X[:, 50:], x[:, :50])
            T.copy(x, Y)

    x, y = run(main, (5, 100))
    np.testing.assert_array_equal(y, np.roll(x, 50, axis=1))


def test_a_buffer_that_is_also_used_flat():
    @T.prim_func
    def main(X: T.Tensor((5, 250), "float32"), Y: T.Tensor((5, 250), "float32")):
        with T.Kernel(3) as b:
            x = T.alloc_shared((5, 100), "float32")
            flat = T.reshape(x, (500,))
            T.copy(X[:, b * 100 : b * 100 + 100], x)
            with T.SimdVF():
                for i in T.Parallel(500):
                    flat[i] += i
            T.copy(x, Y[:, b * 100 : b * 100 + 100])

    x, y = run(main, (5, 250))
    np.testing.assert_array_equal(y, x + np.arange(250) % 100 + 100 * np.arange(5)[:, None])


def test_hand_written_code_keeps_its_addresses():
    @T.prim_func
    def main(X: T.Tensor((16, 3), "float32"), Y: T.Tensor((16, 3), "float32")):
        with T.Kernel(1):
            x = T.alloc_shared((16, 4), "float32")
            T.copy(X, x[:, :3])
            with T.SimdVF():
                T.simd.vsts(x[0, 0], T.simd.vmuls(T.simd.vld(x[0, 0]), T.float32(2)))
            T.copy(x[:, :3], Y)

    x, y = run(main, (16, 3))
    np.testing.assert_array_equal(y, 2 * x)


def test_a_part_of_each_plane_in_a_pipeline():
    @T.prim_func
    def main(X: T.Tensor((4, 2, 3, 5), "float32"), Y: T.Tensor((4, 2, 3, 5), "float32")):
        with T.Kernel(1):
            x = T.alloc_shared((2, 5, 5), "float32")
            for t in T.Pipelined(4, num_stages=2):
                T.copy(X[t, :, :, :], x[:, :3, :])
                with T.SimdVF():
                    for i, j, k in T.Parallel(2, 3, 5):
                        x[i, j, k] += t
                T.copy(x[:, :3, :], Y[t, :, :, :])

    x, y = run(main, (4, 2, 3, 5))
    np.testing.assert_array_equal(y, x + np.arange(4).reshape(4, 1, 1, 1))


def test_a_negative_index_still_counts_from_the_end_of_the_row():
    @T.prim_func
    def main(X: T.Tensor((5, 10), "float32"), Y: T.Tensor((5, 10), "float32")):
        with T.Kernel(1):
            x = T.alloc_shared((5, 10), "float32")
            T.copy(X, x)
            with T.SimdVF():
                for i in T.Parallel(5):
                    x[i, 0] = x[i, -1]
            T.copy(x[:, :1], Y[:, :1])

    x, y = run(main, (5, 10))
    np.testing.assert_array_equal(y[:, 0], x[:, -1])


def test_what_can_be_neither_grown_nor_staged_is_refused():
    @T.prim_func
    def main(X: T.Tensor((5, 50), "int64")):
        with T.Kernel(1):
            x = T.alloc_shared((505,), "int64")
            T.copy(X, T.reshape(x, (5, 101))[:, :50])
            T.copy(x[:50], X[0, :])

    with pytest.raises(tilelang_pto.VectorizeError, match=r"(?s)dma-pitch.*808 bytes.*T.copy\(X, .*multiple of 32"):
        tilelang_pto.emit(main)


@pytest.mark.parametrize(("rows", "count"), [(4096, 4096), (9000, 9000), (T.dynamic("n"), 5000), (T.dynamic("n"), 7)])
def test_many_rows_are_split(rows, count):
    @T.prim_func
    def main(X: T.Tensor((rows, 5), "float16"), Y: T.Tensor((rows, 5), "float16")):
        with T.Kernel(1):
            x = T.alloc_shared((9000, 3), "float16")
            T.copy(X[:, 1:4], x[:rows, :])
            T.copy(x[:rows, :], Y[:, :3])

    x, y = run(main, (count, 5), "float16")
    np.testing.assert_array_equal(y, np.pad(x[:, 1:4], ((0, 0), (0, 2))))


def test_an_index_still_runs_on_into_the_next_row():
    @T.prim_func
    def main(X: T.Tensor((4, 10), "float32"), Y: T.Tensor((4, 10), "float32")):
        with T.Kernel(1):
            x = T.alloc_shared((4, 10), "float32")
            T.copy(X, x)
            with T.SimtVF(threads=64):
                for i in T.Parallel(40):
                    x[0, i] = -1
            T.copy(x[:, :7], Y[:, :7])

    assert run(main, (4, 10))[1].tolist() == [[-1] * 7 + [0] * 3] * 4


def test_rows_that_an_index_runs_over_do_not_grow():
    @T.prim_func
    def main(X: T.Tensor((4, 5), "int64"), Y: T.Tensor((4, 5), "int64")):
        with T.Kernel(1):
            x = T.alloc_shared((4, 5), "int64")
            for i in T.serial(20):
                x[0, i] = i
            T.copy(x[:, :3], Y[:, :3])

    with pytest.raises(tilelang_pto.VectorizeError, match="dma-pitch"):
        tilelang_pto.emit(main)
