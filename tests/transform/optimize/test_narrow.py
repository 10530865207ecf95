"""Work on 16-bit lanes: each form is taken, and gives the reference's result on edge values."""

import numpy as np
import pytest
import tilelang.ascend.language as T

from tests.language.harness import blank, check, edge_values, ints
from tests.transform.optimize.test_effects import with_and_without

E4M3, E5M2, BF16 = "float8_e4m3fn", "float8_e5m2", "bfloat16"


def powers(*shape):
    """Exponents of every power of two in bfloat16, and some that overflow. Half are small, to leave finite results."""
    wild = np.resize(np.arange(140, -134, -7), shape)
    return np.where(ints(shape, 0, 2), wild, ints(shape, -9, 9)).astype(np.int32)


def test_a_loaded_bfloat16_is_widened_by_a_shift():
    def body(x, y):
        for j in T.Parallel(200):
            y[j] = T.cast(T.if_then_else(j % 3 == 0, x[j], x[208 + j]), "float32")

    assert check(body, edge_values(BF16, 416), blank(200), lanes=64).op_counts["vshls"] == 4


@pytest.mark.parametrize("groups, size, reductions", [(256 + 8 + 3, 32, 1 + 3), (512, 4, 0), (16, 128, 2), (8, 64, 1)])
def test_the_maxima_of_many_groups_are_found_by_folding_neighbours(groups, size, reductions):
    def body(x, y):
        T.reduce_absmax(x, y, dim=1)

    x = edge_values(BF16, groups * size).reshape(groups, size)
    x.view(np.uint16)[1::3] &= 0xBFFF  # no NaN
    x.view(np.uint16)[2::3] &= 0x807F  # subnormals only
    counts = check(body, x, blank(groups)).op_counts
    assert counts["vdintlv"] > 0 and counts["vcmax"] + counts["vcgmax"] == reductions


def test_groups_that_use_a_value_of_their_own_are_not_folded():
    def body(x, floor, y):
        for g in T.Parallel(256):
            least, own = T.alloc_var("uint16", init=65535), floor[g]
            for j in T.serial(16):
                least = T.min(least, x[g, j] ^ own)
            y[g] = least

    check(body, ints((256, 16), 0, 2**16, "uint16"), ints(256, 0, 2**16, "uint16"), blank(256, "uint16"), indexed=True)


@pytest.mark.parametrize(
    "source, target, size", [(BF16, E4M3, 32), (BF16, E5M2, 16), (E4M3, BF16, 64), (E5M2, E4M3, 32), (BF16, E4M3, 128)]
)
def test_a_power_of_two_scales_128_lanes_at_a_time(source, target, size):
    def body(x, n, y):
        scale = T.alloc_fragment((4096 // size,), "float32")
        for g in T.Parallel(4096 // size):
            scale[g] = T.exp2(T.cast(T.max(n[g], -133), "float32"))
        for j in T.Parallel(4096 - 40):
            y[j] = T.cast(T.cast(x[j], "float32") * scale[j // size], target)

    counts = check(body, edge_values(source, 4096), powers(4096 // size), blank(4096, target)).op_counts
    assert counts["vintlv"] + counts["vdintlv"] >= 31


def test_a_power_of_two_for_each_column_is_narrowed_once():
    def body(x, n, y):
        scale = T.alloc_fragment((256,), "float32")
        for j in T.Parallel(256):
            scale[j] = T.exp2(T.cast(T.max(n[j], -133), "float32"))
        for i, j in T.Parallel(64, 256):
            y[i, j] = T.cast(T.cast(x[i, j], "float32") * scale[j], E4M3)

    x = edge_values(BF16, 64 * 256).reshape(64, 256)
    on, off = with_and_without("narrow", body, x, powers(256), blank(x.shape, E4M3))
    assert on.op_counts["vdintlv"] == 2 and on.vf_cycles < off.vf_cycles


def test_a_power_below_those_of_bfloat16_scales_in_float32():
    def body(x, n, y):
        scale = T.alloc_fragment((64,), "float32")
        for g in T.Parallel(64):
            scale[g] = T.exp2(T.cast(T.max(n[g], -134), "float32"))
        for j in T.Parallel(2048):
            y[j] = T.cast(T.cast(x[j], "float32") * scale[j // 32], E5M2)

    check(body, np.full(2048, 2.0**127, BF16), np.full(64, -134, np.int32), blank(2048, E5M2))


@pytest.mark.parametrize("size", [32, 64])
def test_a_table_with_no_room_to_grow_keeps_one_word_for_a_group(size):
    count = 58 * 1024

    def body(x, n, y):
        scale = T.alloc_fragment((count // size,), "float32")
        for g in T.Parallel(count // size):
            scale[g] = T.exp2(T.cast(T.max(n[g], -133), "float32"))
        for j in T.Parallel(count):
            y[j] = T.cast(T.cast(x[j], "float32") * scale[j // size], BF16)

    check(body, edge_values(BF16, count), powers(count // size), blank(count, BF16))
