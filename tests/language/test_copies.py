"""Copies within UB: other shapes, overlap, transposition, and places outside regions."""

import numpy as np
import pytest
import tilelang
import tilelang.ascend.language as T

import tilelang_pto
from tests.language.harness import agrees, blank, floats, ints, kernel, refused


def results(body, *values, in_region=True):
    """The arrays after the simulator, which the reference must agree with."""
    func, args = kernel(body, *values, in_region=in_region)
    expected = [np.copy(arg) if isinstance(arg, np.ndarray) else arg for arg in args]
    tilelang_pto.reference(func, *expected)
    tilelang_pto.simulate(func, *args)
    for got, wanted in zip(args, expected, strict=True):
        np.testing.assert_array_equal(got, wanted)
    return args


@pytest.mark.parametrize("in_region", [True, False])
@pytest.mark.parametrize("shapes", [((4, 128), (8, 64)), ((6, 10), (60,)), ((3, 5, 7), (21, 5)), ((8, 3), (3, 8))])
def test_other_shape(shapes, in_region):
    def body(x, y):
        T.copy(x, y)

    x, y, *_ = results(body, floats(shapes[0]), blank(shapes[1], "float16"), in_region=in_region)
    np.testing.assert_array_equal(y, x.reshape(shapes[1]))


def test_other_shape_between_slices_of_run_time_size():
    def body(x, y, n):
        T.copy(x[0:n, 8:40], y[0 : 2 * n, 4:20])

    x, y, *_ = results(body, floats((4, 48)), blank((8, 24)), np.int32(3))
    np.testing.assert_array_equal(y[:6, 4:20], x[:3, 8:40].reshape(6, 16))


@refused("shape-mismatch", floats((4, 128)), blank((8, 64)), words=["neither fits"])
def test_shapes_that_would_drop_elements(x, y):
    T.copy(x[0:4, 0:128], y[0:8, 0:32])  # refused


@pytest.mark.parametrize("dtype", ["float32", "int8", "int64"])
@pytest.mark.parametrize("source, target", [(0, 8), (8, 0), (3, 4), (5, 5)])
def test_overlap_moves_the_old_values(source, target, dtype):
    def body(x, a, b):
        T.copy(x[a : a + 200], x[b : b + 200])

    old = ints(256, dtype=dtype)
    x = results(body, old, np.int32(source), np.int32(target), in_region=dtype != "int64")[0]
    np.testing.assert_array_equal(x[target : target + 200], old[source : source + 200])


@agrees(floats((6, 100)), indexed=True)
def test_constant_overlap_on_both_axes(x):
    T.copy(x[0:5, 0:90], x[1:6, 7:97])


@agrees(floats((4, 64)), np.int32(3))
def test_overlap_through_a_view(x, k):
    flat = T.reshape(x, (256,))
    T.copy(x[0, 0:64], flat[k : k + 64])


@agrees(ints(256), np.int32(70))
def test_overlapping_scan_and_atomic(x, k):
    T.cumsum(x[0:150], x[k : k + 150])
    T.atomic_add(x[k : k + 150], x[0:150])


@agrees(floats((4, 128)), np.int32(1), np.int32(3), stores=2)
def test_whole_rows_need_no_second_buffer(x, a, b):
    T.copy(x[a, 0:128], x[b, 0:128])


@pytest.mark.parametrize("in_region", [True, False])
@pytest.mark.parametrize("shape, dtype", [((16, 16), "float32"), ((5, 70), "float16"), ((2, 8, 3), "int8")])
def test_transpose(shape, dtype, in_region):
    def body(x, y, z):
        T.copy(x, y, transpose=True)
        T.transpose(x, z)

    x = ints(shape, dtype=dtype)
    turned = blank(x.swapaxes(-1, -2).shape, dtype)
    for got in results(body, x, turned, turned, in_region=in_region)[1:3]:
        np.testing.assert_array_equal(got, x.swapaxes(-1, -2))


def test_transpose_in_place():
    def body(x):
        T.copy(x, x, transpose=True)

    np.testing.assert_array_equal(results(body, floats((12, 12)))[0], floats((12, 12)).T)


@refused("shape-mismatch", floats((4, 8)), blank((4, 8)))
def test_transpose_into_the_same_shape(x, y):
    T.copy(x, y, transpose=True)  # refused


@refused("unknown-call", floats((8, 8)), blank((8, 8)), in_region=False, words=["transpose"])
def test_threads_do_not_transpose(x, y):
    with T.SimtVF(threads=64):
        T.copy(x, y, transpose=True)  # refused


def test_a_dma_does_not_transpose():
    @T.prim_func
    def main(X: T.Tensor((8, 8), "float32")):
        with T.Kernel(1):
            x = T.alloc_shared((8, 8), "float32")
            T.copy(X, x, transpose=True)
            T.copy(x, X)

    with pytest.raises(tilelang_pto.VectorizeError, match="cannot transpose"):
        tilelang_pto.emit(main)


@refused("unknown-call", floats(64), blank(64), words=["T.copy with saturate"])
def test_unknown_annotation(x, y):
    T.copy(x, y, annotations={"saturate": 1})  # refused


@refused("unknown-call", floats(64), blank(1), words=["nan_propagate"])
def test_reduction_that_would_skip_nan(x, y):
    T.reduce_max(x, y, dim=0, annotations={"nan_propagate": False})  # refused


def test_wide_elements_outside_a_region():
    def body(x, y):
        T.copy(x[1:3, 2:7], y[0:2, 0:5])

    x, y, *_ = results(body, ints((3, 8), dtype="int64"), blank((2, 8), "int32"), in_region=False)
    np.testing.assert_array_equal(y[:, :5], x[1:, 2:7])


@pytest.mark.parametrize("dtype", ["float32", "int64"])
@pytest.mark.parametrize("pipe", ["V", "S"])
@pytest.mark.parametrize("scheduled", [True, False])
def test_flags_set_by_hand_may_name_either_unit(scheduled, pipe, dtype):
    @T.macro
    def relay(X, Y):
        x = T.alloc_shared((128,), dtype)
        y = T.alloc_shared((128,), dtype)
        T.copy(X, x)
        T.ascend_set_flag(f"MTE2_{pipe}", 0)
        T.ascend_wait_flag(f"MTE2_{pipe}", 0)
        T.copy(x, y)
        T.ascend_set_flag(f"{pipe}_MTE3", 0)
        T.ascend_wait_flag(f"{pipe}_MTE3", 0)
        T.copy(y, Y)

    @T.prim_func
    def main(X: T.Tensor((128,), dtype), Y: T.Tensor((128,), dtype)):
        with T.Kernel(1):
            if scheduled:
                with T.Vector(vector=1):
                    relay(X, Y)
            else:
                relay(X, Y)

    configs = {tilelang.PassConfigKey.TL_ENABLE_AUTO_SCHEDULE: scheduled}
    x = ints(128, dtype=dtype)
    np.testing.assert_array_equal(tilelang.compile(main, [-1], target="ascend", pass_configs=configs)(x), x)


@agrees(floats(128), blank(128), in_region=False)
def test_in_a_task(x, y):
    with T.Task():
        T.copy(x, y)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("rows", [6, 5])
def test_sizes_that_are_equal_only_at_run_time(rows, dtype):
    def body(x, y, m, n):
        T.copy(x[0:m, 0:16], y[0:n, 0:8])

    values = ints((4, 16), dtype=dtype), blank((8, 8), dtype), np.int32(3), np.int32(rows)
    x, y, *_ = results(body, *values, in_region=False)
    expected = x[:3].reshape(6, 8) if rows == 6 else x[:3, :8]
    np.testing.assert_array_equal(y[: len(expected)], expected)


def test_between_a_row_and_a_whole_tile():
    def body(x, y):
        T.copy(x[1, 0:64], y)
        T.copy(y, x[0, 64:128])

    x, y, *_ = results(body, ints((2, 128)), blank((8, 8), "int32"))
    np.testing.assert_array_equal([y.ravel(), x[0, 64:]], [x[1, :64]] * 2)


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_transpose_leaves_out_an_axis_that_an_index_picks(dtype):
    def body(x, y, z):
        T.copy(x[:, 1, :], y, transpose=True)
        T.transpose(x[:, :, 1], z)

    x, y, z, *_ = results(body, ints((8, 8, 8), dtype=dtype), *[blank((8, 8), dtype)] * 2, in_region=False)
    np.testing.assert_array_equal([y, z], [x[:, 1, :].T, x[:, :, 1].T])


def test_wide_elements_that_cross_their_target():
    def body(x, y):
        T.copy(x[0:8, 2], x[1, 0:8])
        T.copy(y, y, transpose=True)

    old = ints((8, 8), dtype="int64")
    x, y, *_ = results(body, old, old, in_region=False)
    np.testing.assert_array_equal(x[1], old[:, 2])
    np.testing.assert_array_equal(y, old.T)


def test_threads_pair_other_shapes_and_move_the_old_values():
    def body(x, y, z, k):
        with T.SimtVF(threads=64):
            T.copy(x, y)
            T.copy(z[0:200], z[k : k + 200])

    x, y, z, *_ = results(body, ints((4, 128)), blank((8, 64), "int32"), ints(256), np.int32(8), in_region=False)
    np.testing.assert_array_equal(y, x.reshape(8, 64))
    np.testing.assert_array_equal(z[8:208], ints(256)[:200])


@pytest.mark.parametrize("dtype", ["int32", "uint8", "bool"])
def test_fill_outside_a_region(dtype):
    def body(x):
        T.clear(x)
        T.fill(x[1, :], 1)

    x = results(body, blank((2, 32), dtype), in_region=False)[0]
    np.testing.assert_array_equal(x, [[0] * 32, [1] * 32])
