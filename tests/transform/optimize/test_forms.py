"""Cheaper forms of accesses and of arithmetic: each is taken, and gives the reference's result on edge values."""

import numpy as np
import pytest
import tilelang.ascend.language as T

import tilelang_pto
from tests.language.harness import blank, check, edge_values, floats, ints, kernel
from tests.transform.optimize.test_effects import run, with_and_without


@pytest.mark.parametrize("dtype, columns", [("bfloat16", 128 + 32), ("float32", 64), ("float8_e4m3fn", 256)])
def test_strips_of_one_block_take_one_store_for_each_register(dtype, columns):
    width = 32 // np.dtype(dtype).itemsize

    def body(x, y):
        for i, j in T.Parallel(3, columns):
            y[j // width, i, j % width] = T.cast(x[i, j] * 2, dtype)

    counts = check(body, floats((3, columns)), blank((columns // width, 4, width), dtype)).op_counts
    assert counts["vstore"] == 3 * (1 + columns // width % 8) and counts["mem_bar"] == 0


def test_an_annotated_layout_of_strips_is_read_and_written_without_indices():
    def body(x, y):
        for buffer in (x, y):
            T.annotate_layout({buffer: T.Layout((4, 128), lambda i, j: [j // 16, i, j % 16])})
        with T.SimdVF():
            for i, j in T.Parallel(4, 128):
                y[i, j] = T.cast(x[i, j] + T.cast(j, "float32"), "float16")

    check(body, floats((4, 128)), blank((4, 128), "float16"), in_region=False)


def test_a_load_waits_for_the_strided_store_of_its_block():
    def body(x, y, z):
        for i, j in T.Parallel(2, 64):
            y[j // 8, i, j % 8] = x[i, j]
        for j in T.Parallel(8):
            z[j] = y[7, 1, j]

    assert check(body, floats((2, 64)), blank((8, 3, 8)), blank(8)).op_counts["mem_bar"] == 1


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_two_short_rows_share_a_register_with_no_shuffle(dtype):
    def body(x):
        for i, j in T.Parallel(15, 32):
            a, b = x[i, j], x[i, 32 + j]
            x[i, j] = (a - b) * a * b * a * b * a
            x[i, 32 + j] = (a + b) * b * a * b * a * b

    counts = check(body, floats((16, 64), dtype=dtype)).op_counts
    assert (counts["vselr"], counts["vadd"]) == (0, 8)


@pytest.mark.parametrize("dtype, stride", [("bfloat16", 2), ("int16", 2), ("int8", 4), ("uint8", 2)])
def test_narrow_elements_at_a_stride_are_cut_out_of_words(dtype, stride):
    def body(x, y):
        for j in T.Parallel(70):
            y[0, j] = T.cast(x[stride * j], "float32")
            y[1, j] = T.cast(x[stride * j + stride - 1], "float32")

    assert check(body, edge_values(dtype, 70 * stride), blank((2, 72))).op_counts["vdintlv"] == 0


@pytest.mark.parametrize("shape, axis", [((32, 32), 1), ((3, 300), 1), ((2, 160), 0)])
def test_the_largest_magnitude_is_found_on_the_bits(shape, axis):
    def body(x, y):
        T.reduce_absmax(x, y, dim=axis)

    x = edge_values("bfloat16", shape[0] * shape[1]).reshape(shape)
    x.view(np.uint16)[-1] &= 0x807F  # subnormals only
    if axis == 0:
        x.view(np.uint16)[0, 100:] &= 0x8001
    assert check(body, x, blank(shape[1 - axis])).op_counts["vabs"] == 0


def test_the_maxima_of_groups_are_widened_64_at_a_time():
    def body(x, y):
        top = T.alloc_fragment((16, 16), "float32")
        T.reduce_absmax(T.reshape(x, (16, 16, 32)), top, dim=2)
        for g in T.Parallel(256):
            y[g] = top[g // 16, g % 16] * 3

    assert check(body, edge_values("bfloat16", 8192), blank(256), lanes=64).op_counts["vshls"] == 4


def test_the_largest_magnitude_of_no_elements_is_not_zero():
    def body(x, y, n):
        for i in T.serial(1):
            top = T.alloc_var("float32", init=-T.infinity("float32"))
            for j in T.serial(n):
                top = T.max(top, T.abs(T.cast(x[j], "float32")))
            y[i] = top

    check(body, floats(128, dtype="bfloat16"), blank(1), np.int32(0))


def test_a_transpose_of_16_bits_gathers_whole_registers():
    def body(x, y):
        for i, j in T.Parallel(9, 200):
            y[i, j] = x[j, i]

    x = edge_values("bfloat16", 1800).reshape(200, 9)
    assert check(body, x, blank((9, 208), "bfloat16"), indexed=True).op_counts["vgather"] == 9 * 2


def test_a_scale_is_decoded_once_for_its_group():
    def body(q, s, y, n):
        for i, j in T.Parallel(n, 512):
            scale = T.reinterpret(T.cast(s[i, j // 32], "uint32") << 23, "float32")
            y[i, j] = T.cast(T.cast(q[i, j], "float32") * scale, "bfloat16")

    values = floats((16, 512), dtype="float8_e4m3fn"), ints((16, 16), 0, 256, "uint8"), blank((16, 512), "bfloat16")
    on, off = with_and_without("tabulate", body, *values, np.int32(15))
    assert on.op_counts["vshls"] <= 16 and off.op_counts["vshls"] == 120 and on.vf_cycles < off.vf_cycles


def test_a_value_that_the_author_hoisted_is_not_computed_again_in_each_lane():
    def body(x, s, y):
        scale = T.alloc_fragment((2048,), "float32")
        for g in T.Parallel(2048):
            scale[g] = T.reinterpret(T.cast(s[g], "uint32") << 23, "float32")
        for i, j in T.Parallel(2, 8192):
            y[i, j] = x[i, j] * scale[i * 1024 + j // 8]

    values = floats((2, 8192)), ints(2048, 100, 150, "uint8"), blank((2, 8192))
    assert run(body, *values, disable_passes="tabulate").op_counts["vshls"] <= 2048 // 64


def test_a_short_outer_axis_shares_its_loads():
    def body(x, w, y):
        for o, j in T.Parallel(4, 1024):
            y[o, j] = w[o, 0] * T.cast(x[0, j], "float32") + w[o, 1] * T.cast(x[1, j], "float32")

    counts = run(body, floats((2, 1024), dtype="bfloat16"), floats((4, 2)), blank((4, 1024))).op_counts
    assert counts["vcvt"] <= 4 * 2 * 16 // 2


def test_small_matrices_stay_in_one_register():
    def body(x, y):
        m = T.alloc_fragment((8, 4, 4), "float32")
        top = T.alloc_fragment((8, 4), "float32")
        T.copy(x, m)
        for _ in T.serial(5):
            T.reduce_max(m, top, dim=1)
            for t, i, j in T.Parallel(8, 4, 4):
                m[t, i, j] = top[t, i] - m[t, i, j] * 2
        T.copy(m, y)

    counts = check(body, floats((8, 4, 4)), blank((8, 4, 4))).op_counts
    assert (counts["vload"], counts["vstore"], counts["vselr"]) == (2, 2, 2 * 5 * 4)


def test_many_small_matrices_take_a_lane_each():
    def body(x, y):
        m = T.alloc_fragment((64, 3, 4), "float32")
        top = T.alloc_fragment((64, 4), "float32")
        T.copy(x, m)
        for _ in T.serial(16):
            T.reduce_max(m, top, dim=1)
            for t, i, j in T.Parallel(64, 3, 4):
                m[t, i, j] = top[t, j] - m[t, i, j] * 2
        T.copy(m, y)

    counts = run(body, floats((64, 3, 4)), blank((64, 3, 4))).op_counts
    assert counts["vselr"] == 0 and counts["vmax"] == 16 * 8


def test_matrices_that_meet_are_not_cut_into_strips():
    def body(x, y):
        for t, j in T.Parallel(32, 4):
            x[t, j] = x[t, j] * 2
        for t, j in T.Parallel(32, 4):
            y[t, j] = x[31 - t, j]

    check(body, floats((32, 4)), blank((32, 4)))


def simulated(body, *values, fast=False):
    func, args = kernel(body, *values)
    func = func.with_attr("tilelang_pass_configs", {"tl.enable_fast_math": fast})
    return args[1], tilelang_pto.simulate(func, *args).op_counts


@pytest.mark.parametrize("floor", [None, 2.0**-125])
@pytest.mark.parametrize("fast", [False, True])
def test_ceil_log2_is_that_of_the_rounded_logarithm_unless_maths_is_fast(floor, fast):
    def body(x, y):
        for j in T.Parallel(x.shape[0]):
            y[j] = T.cast(T.ceil(T.log2(x[j] if floor is None else T.max(x[j], floor) / 2)), "int32")

    near = (np.arange(256)[:, None] << 23) + np.array([*range(48), 2**22, 2**23 - 1])
    x = np.concatenate([near.ravel().astype(np.uint32).view(np.float32), edge_values("float32", 128)])
    got, counts = simulated(body, x, blank(x.size, "int32"), fast=fast)
    with np.errstate(all="ignore"):
        x = np.where(np.abs(x) < 2.0**-126, 0, x) if floor is None else np.maximum(x, floor) / 2
        wanted = np.ceil(np.log2(x.astype(np.float64)).astype(np.float64 if fast else np.float32)).astype(np.float64)
    np.testing.assert_array_equal(got, np.clip(np.nan_to_num(wanted), -(2**31), 2**31 - 1))
    assert floor is None or counts["vln"] == 0


@pytest.mark.parametrize("floor", [None, 2.0**-125])
def test_a_power_of_two_from_a_float_exponent_needs_no_exponential(floor):
    def body(x, y):
        for j in T.Parallel(x.shape[0]):
            e = T.ceil(T.log2(x[j] if floor is None else T.max(x[j], floor)))
            y[0, j] = T.exp2(e)
            y[1, j] = T.exp2(-e)

    near = (np.arange(256)[:, None] << 23) + np.array([0, 1, 20, 47, 2**22, 2**23 - 1])
    x = np.concatenate([near.ravel().astype(np.uint32).view(np.float32), edge_values("float32", 128)])
    x[np.abs(x) < 2.0**-126] = 0  # The machine's logarithm flushes subnormals.
    got, counts = simulated(body, x, blank((2, x.size)))
    with np.errstate(all="ignore"):
        e = np.ceil(np.log2((x if floor is None else np.maximum(x, floor)).astype(np.float64)).astype(np.float32))
        np.testing.assert_array_equal(got, np.exp2(np.stack([e, -e]).astype(np.float64)).astype(np.float32))
    assert counts["vexp"] == 0


def test_exp2_of_an_integer_is_exact_with_no_exponential():
    def body(n, y):
        for j in T.Parallel(704):
            y[0, j] = T.exp2(T.cast(n[j], "float32"))
            y[1, j] = T.exp2(-T.cast(n[j], "float32"))
            y[2, j] = T.exp2(T.cast(n[j] % 100 - 50, "float32"))
            y[3, j] = T.exp2(T.cast(T.min(n[j], 104), "float32"))
            y[5, j] = T.exp2(T.cast(-T.max(n[j], -20), "float32"))
            y[6, j] = T.exp2(T.cast(-T.max(n[j], -300), "float32"))
            y[4, j] = T.exp2(T.cast(T.max(n[j], -126), "float32"))

    n = np.concatenate([np.arange(-320, 320, dtype=np.int32), edge_values("int32", 64)])
    assert check(body, n, blank((7, 704))).op_counts["vexp"] == 0


def test_a_rounding_that_ends_in_an_integer_is_short():
    def body(x, y):
        for j in T.Parallel(128):
            y[0, j] = T.cast(T.ceil(x[j]), "int32")
            y[1, j] = T.cast(T.floor(x[j]), "int32")
            y[2, j] = T.cast(T.round(x[j]), "int32")
            y[3, j] = T.cast(T.cast(T.trunc(x[j]), "int8"), "int32")

    assert check(body, edge_values("float32", 128), blank((4, 128), "int32"), lanes=64).op_counts["vor"] == 0


def test_scaling_by_a_float_exponent_keeps_nan_and_infinities():
    def body(x, peak, y):
        factor = T.alloc_fragment((64,), "float32")
        for g in T.Parallel(64):
            factor[g] = T.exp2(-T.ceil(T.log2(peak[g])))
        for j in T.Parallel(2048):
            y[j] = T.cast(x[j] * factor[j // 32], "bfloat16")

    peak = np.resize(np.float32([np.nan, np.inf, -np.inf, 0, -0.0, -3, 1, 3, 2e-38, 1e38, 3e38]), 64)
    check(body, edge_values("bfloat16", 2048), peak, blank(2048, "bfloat16"))
