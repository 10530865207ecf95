"""Every kind of address, in 8-, 16- and 32-bit types."""

import numpy as np
import pytest
import tilelang.ascend.language as T

from tests.language.harness import agrees, blank, check, floats, ints, shuffled

widths = pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
all_widths = pytest.mark.parametrize("dtype", ["uint32", "bfloat16", "int16", "uint8", "float8_e4m3fn", "bool"])


def data(shape, dtype):
    return ints(shape, 0, 2, dtype) if dtype == "bool" else ints(shape, -120, 120).astype(dtype)


@widths
def test_unaligned_loads_stores_and_tails(dtype):
    def body(x, y, z, n):
        for i in T.Parallel(131):
            y[i + 3] = x[i + 5]
        for i in T.Parallel(2):
            y[i + 191] = x[i + 1]
        for i in T.Parallel(n + 60):
            if x[i] > 0:
                z[i + n] = x[i + n + 1]

    check(body, data(200, dtype), blank(200, dtype), blank(200, dtype), np.int32(29))


@widths
def test_strides_and_reversal(dtype):
    def body(x, y, z):
        for i in T.Parallel(100):
            y[0, i] = x[2 * i + 1]
            y[1, i] = x[3 * i]
            y[2, i] = x[299 - i]
            y[3, 99 - i] = x[i // 4]
        for i in T.Parallel(70):
            z[2 * i + 1] = x[i]
            z[2 * i] = x[i + 70]
        for i in T.Parallel(50):
            z[141 + 3 * i] = x[i]

    check(body, data(300, dtype), blank((4, 100), dtype), blank(300, dtype), indexed=True)


@widths
def test_transpose(dtype):
    def body(x, y):
        for i, j in T.Parallel(20, 36):
            y[j, i] = x[i, j]

    check(body, data((20, 36), dtype), blank((36, 20), dtype), indexed=True)


@widths
def test_rows_of_sixteen_bytes(dtype):
    width = 16 // np.dtype(dtype).itemsize

    def body(x, y, z):
        for i, j in T.Parallel(21, width):
            y[i, j] = x[i, j]
            z[i, j + 1] = x[i, j]

    check(body, data((21, width), dtype), blank((21, width), dtype), blank((21, 3 * width), dtype), indexed=True)


@widths
def test_run_time_rows_need_no_gather(dtype):
    def body(x, rows, y, z):
        for i, j in T.Parallel(5, 70):
            y[i, j] = x[rows[i], j]
            z[rows[i], j] = x[i, j]

    check(body, data((5, 70), dtype), shuffled(5), blank((5, 70), dtype), blank((5, 70), dtype))


@all_widths
def test_gather_and_scatter(dtype):
    def body(x, index, y, z):
        for i in T.Parallel(150):
            y[i] = x[index[i]]
            if i % 5 != 0:
                z[index[i]] = x[i]

    values = data(301, dtype), shuffled(301), blank(160, dtype), blank(301, dtype)
    check(body, *values, indexed=True, scalar=np.dtype(dtype).itemsize == 1)


def test_sixteen_bit_elements_past_the_reach_of_an_offset():
    def body(x, index, y):
        for i in T.Parallel(64):
            y[i] = x[index[i]]
            x[index[i]] = i

    check(body, data(70000, "int16"), shuffled(64) * 1100 + 1, blank(64, "int16"), indexed=True)


@pytest.mark.parametrize(
    ("size", "dtype", "kind"), [(16, "float16", "uint8"), (256, "float32", "uint8"), (50, "int8", "int16")]
)
def test_table_look_up(size, dtype, kind):
    def body(table, index, y):
        for i in T.Parallel(150):
            y[i] = table[index[i]]

    check(body, data(size, dtype), ints(150, 0, size, kind), blank(150, dtype), indexed=size > 64)


@pytest.mark.parametrize(("group", "dtype"), [(8, "float32"), (32, "float16"), (24, "float32"), (128, "bfloat16")])
def test_one_scale_for_each_group(group, dtype):
    def body(x, scale, y):
        for i, j in T.Parallel(2, 384):
            y[i, j] = x[i, j] * scale[i, j // group]

    check(body, floats((2, 384)), floats((2, 384 // group), dtype=dtype), blank((2, 384)))


@agrees(floats((70, 64)), blank((70, 64)), stores=70)
def test_lanes_follow_the_contiguous_axis(x, y):
    for j, i in T.Parallel(64, 70):
        y[i, j] = x[i, j] + 1


@agrees(floats((16, 128)), blank(16))
def test_lanes_follow_a_serial_reduction(x, y):
    for i in T.Parallel(16):
        top = T.alloc_var("float32", init=-T.infinity("float32"))
        for j in T.serial(128):
            top = T.max(top, x[i, j])
        y[i] = top


@agrees(floats(300), blank(100), np.int32(3), np.int32(2), indexed=True)
def test_run_time_stride_and_rotation(x, y, stride, shift):
    for i in T.Parallel(100):
        y[(i + shift) % 100] = x[i * stride + shift]


@agrees(floats(100), blank(100))
def test_uniform_elements_and_negative_indices(x, y):
    for i in T.Parallel(100):
        y[i] = x[i] - x[7] + x[-1]
    x[3] = y[98]


@agrees(floats((4, 48)), blank((6, 32)), blank(192, "int32"))
def test_reshape_and_view(x, y, z):
    flat = T.reshape(x, (192,))
    bits = T.view(y, (192,), "int32")
    for i, j in T.Parallel(6, 32):
        y[i, j] = flat[i * 32 + j] + 1
    for i in T.Parallel(192):
        z[i] = bits[191 - i] >> 20


@agrees(ints(64, -(2**31), 2**31), blank(256, "uint8"), blank(64, "int32"))
def test_views_of_other_widths_see_earlier_stores(x, y, z):
    octets = T.view(x, (256,), "uint8")
    halves = T.view(x, (128,), "int16")
    for i in T.Parallel(64):
        x[i] = x[i] + 1
    for i in T.Parallel(256):
        y[i] = octets[i]
    for i in T.Parallel(100):
        halves[i] = i
    T.copy(x, z)


@agrees(floats(256), blank(8), blank(512, "uint16"))
def test_views_of_a_fragment(x, y, z):
    f = T.alloc_fragment((256,), "float32")
    T.copy(x, f)
    T.reduce_absmax(T.reshape(f, (8, 32)), y, dim=1)
    T.copy(T.view(f, (512,), "uint16"), z)


@agrees(floats((6, 70)), blank((8, 80), "float16"), np.int32(2))
def test_casting_copies_and_fills_of_slices(x, y, n):
    T.copy(x[1:4, 3:68], y[2:5, 9:74])
    T.copy(x[n, 0:50], y[n + 4, 1:51])
    T.fill(y[0, n : n + 5], 2)
    T.clear(y[7:8, 70:79])
    T.copy(x[n : n + 1, 0:9], y[1, 0:9])


@agrees(floats(200), ints(100, 0, 200), blank(100), np.int64(100), np.int64(3), indexed=True)
def test_sixty_four_bit_indices(x, index, y, count, offset):
    for i in T.Parallel(count):
        wide = T.cast(i, "int64")
        y[wide] = x[wide + offset] + x[T.cast(index[i], "int64")] + T.cast(count, "float32")
    for i in T.Parallel(100):
        y[i] += (T.cast(i, "int64") * 7 + 1) // 3


@pytest.mark.parametrize("value", [-3, 2**24 + 1, -(2**40) - 2**16 - 1, 2**60 + 2**36 + 1])
def test_sixty_four_bit_parameter_as_a_float(value):
    def body(y, n):
        for i in T.Parallel(64):
            y[i] = T.cast(n, "float32")

    check(body, blank(64), np.int64(value))


@pytest.mark.parametrize("limit", [-(2**40), 50, 2**32 + 5])
def test_comparison_with_a_sixty_four_bit_parameter(limit):
    def body(y, n, base):
        for i in T.Parallel(100):
            y[i] = T.if_then_else(i < n, 1, 0) + T.if_then_else(base + i >= n + 2**33, 2, 0)
            if n > 60:
                y[i] += 4

    check(body, blank(100, "int32"), np.int64(limit), np.int64(2**33))


@agrees(floats(300), blank(100), np.int64(5), np.uint32(7), in_region=False)
def test_offsets_of_other_integer_types(x, y, wide, unsigned):
    narrowed = T.cast(wide, "int32")
    doubled = wide * 2
    with T.SimdVF():
        for i in T.Parallel(100):
            y[i] = x[narrowed + i] + x[doubled + i] + x[unsigned + i]


@pytest.mark.parametrize("on", [False, True])
def test_gather_base_in_a_loop_whose_extent_passes_through_memory(on):
    def body(x, flags):
        for i, j in T.Parallel(64, T.cast(flags[7], "int32")):
            x[i, j] += 1

    check(body, ints((64, 8)), np.full(8, on), indexed=True)
