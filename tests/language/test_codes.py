"""float4_e2m1fn and float8_e8m0fnu, against ml_dtypes and torch as well as the reference."""

import ml_dtypes
import numpy as np
import pytest
import tilelang.ascend.language as T
import torch

import tilelang_pto
from tests.language.harness import assert_refused, assert_same, edge_values, ints

FP4, E8M0 = "float4_e2m1fn", "float8_e8m0fnu"


def kernel(body, *pairs):
    """Three buffers, each a shape and a dtype. All are copied in, and the last is copied out."""
    (sa, ta), (sb, tb), (sc, tc) = (*pairs[:-1], ((32,), "uint8"), pairs[-1]) if len(pairs) == 2 else pairs
    macro = T.macro(body)

    @T.prim_func
    def main(A: T.Tensor(sa, ta), B: T.Tensor(sb, tb), C: T.Tensor(sc, tc)):
        with T.Kernel(1):
            a, b, c = T.alloc_shared(sa, ta), T.alloc_shared(sb, tb), T.alloc_shared(sc, tc)
            T.copy(A, a)
            T.copy(B, b)
            T.copy(C, c)
            with T.SimdVF():
                macro(*((a, c) if len(pairs) == 2 else (a, b, c)))
            T.copy(c, C)

    return main


def run(func, *arrays):
    """The last array and the counts, once the reference agrees."""
    args = [*arrays[:-1], *[np.zeros(32, np.uint8)] * (3 - len(arrays)), arrays[-1].copy()]
    expected = [arg.copy() for arg in args]
    tilelang_pto.reference(func, *expected)
    counts = tilelang_pto.simulate(func, *args).op_counts
    assert_same(*(x.view(np.uint8) if x.itemsize == 1 else x for x in (args[-1], expected[-1])))
    return args[-1], counts


def packed(values):
    codes = np.nan_to_num(values.astype(np.float32)).astype(ml_dtypes.float4_e2m1fn).view(np.uint8)
    return codes[..., 0::2] | codes[..., 1::2] << 4


def unpacked(data):
    codes = np.stack([data & 15, data >> 4], -1).reshape(*data.shape[:-1], -1)
    return codes.view(ml_dtypes.float4_e2m1fn).astype(np.float32)


def around_ties(count):
    ties = np.arange(-28, 29, dtype=np.float32) / 4
    near = np.concatenate([ties, np.nextafter(ties, 9), np.nextafter(ties, -9)])
    return np.concatenate([near, edge_values("float32", count - near.size)])


@pytest.mark.parametrize("count", [256, 63])
def test_a_cast_to_four_bits_rounds_once_by_the_machine_and_by_arithmetic(count):
    def body(x, q):
        for i in T.serial(256 // count):
            for j in T.Parallel(count):
                q[i * count + j] = T.cast(x[i * count + j], FP4)

    x, done = around_ties(256), 256 // count * count // 2
    got, counts = run(kernel(body, ((256,), "float32"), ((256,), FP4)), x, ints(128, 0, 256, "uint8"))
    np.testing.assert_array_equal(got[:done], packed(x)[:done])
    assert counts["vstore"] <= (2 if count == 256 else 8)


@pytest.mark.parametrize("rounding", ["rz", "rp", "rs"])
def test_other_roundings_to_four_bits(rounding):
    def body(x, q):
        for j in T.Parallel(256):
            q[j] = T.cast(x[j], FP4, round=rounding, rbits=j * 7919 if rounding == "rs" else None)

    run(kernel(body, ((256,), "float32"), ((256,), FP4)), around_ties(256), np.zeros(128, np.uint8))


def test_four_bit_loads_at_any_address():
    def body(q, y):
        for j in T.Parallel(256):
            y[0, j] = T.cast(q[j], "float32")
        for j in T.Parallel(100):
            y[1, j] = T.cast(q[j + 3], "float32") + T.cast(q[255 - 2 * j], "float32") * T.cast(q[5], "float32")

    q = ints(128, 0, 256, "uint8")
    got, _ = run(kernel(body, ((256,), FP4), ((2, 256), "float32")), q, np.zeros((2, 256), np.float32))
    assert_same(got[0], unpacked(q))


def test_four_bit_gather():
    def body(q, y):
        for j in T.Parallel(64):
            y[j] = T.cast(q[j * 37 % 2048], "float32")

    q = ints(1024, 0, 256, "uint8")
    got, _ = run(kernel(body, ((2048,), FP4), ((64,), "float32")), q, np.zeros(64, np.float32))
    assert_same(got, unpacked(q)[np.arange(64) * 37 % 2048])


def test_masked_and_scattered_four_bit_stores_keep_the_other_half():
    def body(x, q):
        for j in T.Parallel(70):
            if x[j] > 0:
                q[j + 1] = q[j + 1] * T.cast(x[j], FP4)
        for j in T.Parallel(5):
            q[100 + 3 * j] = T.cast(x[j], FP4)

    x = ints(72, -8, 8).astype(np.float32) / 2
    run(kernel(body, ((72,), "float32"), ((128,), FP4)), x, ints(64, 0, 256, "uint8"))


def test_bfloat16_is_scaled_by_a_power_of_two_as_it_is():
    def body(x, s, q):
        for i, j in T.Parallel(32, 256):
            q[i, j] = T.cast(T.cast(x[i, j], "float32") * T.cast(s[i, j // 32], "float32"), FP4)

    x = edge_values("bfloat16", 32 * 256).reshape(32, 256)
    s = np.arange(256, dtype=np.uint8).reshape(32, 8).view(ml_dtypes.float8_e8m0fnu)
    func = kernel(body, ((32, 256), "bfloat16"), ((32, 8), E8M0), ((32, 256), FP4))
    _, counts = run(func, x, s, np.zeros((32, 128), np.uint8))
    assert counts["vmul"] <= 64 and counts["vand"] == 0


def test_four_bits_are_scaled_back_to_bfloat16_as_they_are():
    def body(q, s, y):
        for i, j in T.Parallel(32, 256):
            y[i, j] = T.cast(T.cast(q[i, j], "float32") * T.cast(s[i, j // 32], "float32"), "bfloat16")

    s = np.arange(256, dtype=np.uint8).reshape(32, 8).view(ml_dtypes.float8_e8m0fnu)
    func = kernel(body, ((32, 256), FP4), ((32, 8), E8M0), ((32, 256), "bfloat16"))
    _, counts = run(func, ints((32, 128), 0, 256, "uint8"), s, np.zeros((32, 256), ml_dtypes.bfloat16))
    assert counts["vcvt"] <= 64 + 8


def test_a_cast_to_e8m0_is_torchs_and_rounds_up_on_request():
    def body(x, s):
        for j in T.Parallel(128):
            s[0, j] = T.cast(x[j], E8M0)
            s[1, j] = T.cast(x[j], E8M0, round="rp")
            s[2, j] = T.cast(x[j], E8M0, round="rz")

    x = edge_values("float32", 128)
    x[-6:].view(np.uint32)[:] = 0x400000, 0x400001, 0x7FFFFF, 0xC00000, 0x3F800001, 0x7F400000
    got, _ = run(kernel(body, ((128,), "float32"), ((3, 128), E8M0)), x, np.ones((3, 128), ml_dtypes.float8_e8m0fnu))
    wanted = torch.from_numpy(x).to(torch.float8_e8m0fnu).view(torch.uint8).numpy()
    np.testing.assert_array_equal(got[0].view(np.uint8), wanted)
    assert got[:, -2].astype(np.float32).tolist() == [1, 2, 1]


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_a_long_integer_rounds_to_e8m0_once(dtype):
    def body(x, s):
        for j in T.Parallel(64):
            s[0, j] = T.cast(x[j], E8M0, round="rp")
            s[1, j] = T.cast(x[j], E8M0, round="rz")

    x = np.resize([2**24 + 1, 2**26 - 1, -(2**28) - 1, 2**27], 64).astype(dtype)
    got, _ = run(kernel(body, ((64,), dtype), ((2, 64), E8M0)), x, np.ones((2, 64), ml_dtypes.float8_e8m0fnu))
    assert (got[:, :4].view(np.uint8) - 127).tolist() == [[25, 26, 29, 27], [24, 25, 28, 27]]


def test_two_views_of_four_bit_data_in_one_region_are_refused():
    def body(x, q):
        for j in T.Parallel(32):
            q[j] = T.cast(x[j], FP4)
            x[j] = T.cast(T.view(q, (32,), "uint8")[j], "float32")  # refused

    assert_refused(kernel(body, ((32,), "float32"), ((64,), FP4)), "unknown-dtype", "4-bit")
