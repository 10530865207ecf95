"""Scalar float arithmetic in and around `T.vmi` code, which a vector function has to do in a vector register."""

import numpy as np
import pytest
import tilelang.ascend.language as T

import tilelang_pto
from tests.language.harness import blank, check, floats


def row(source):
    return T.vmi.vload(source, size=64)


def every_lane():
    return T.vmi.create_mask(64, size=64)


def branch(x, y, levels):
    if levels[0] > 0:
        T.vmi.vstore(row(x[0, 0]), y[0, 0])


def extent(x, y, levels):
    for k in T.serial(T.cast(levels[1] + 0.5, "int32")):
        T.vmi.vstore(row(x[0, 0]), y[k, 0])


def converted_extent(x, y, levels):
    T.vmi.vstore(row(x[0, 0]), y[3, 0])
    for k in T.serial(T.cast(levels[1], "int32")):
        T.vmi.vstore(row(x[0, 0]), y[k, 0])


def named_operand(x, y, levels):
    for k in T.serial(2):
        factor = levels[k] * 2
        T.vmi.vstore(T.vmi.vmuls(row(x[k, 0]), factor, every_lane()), y[k, 0])


def operand(x, y, levels):
    for k in T.serial(4):
        scaled = T.vmi.vmuls(row(x[k, 0]), T.abs(levels[k]) + T.cast(k, "float32"), every_lane())
        T.vmi.vstore(scaled, y[k, 0])


def guarded_operand(x, y, levels):
    for k in T.serial(4):
        T.vmi.vstore(T.vmi.vadds(row(x[k, 0]), T.if_then_else(k < 2, levels[k + 6] * 2, 0.0), every_lane()), y[k, 0])


def guarded_vector(x, y, levels):
    for k in T.serial(4):
        line = row(x[k, 0])
        T.vmi.vstore(T.if_then_else(k < 2, T.vmi.vmuls(line, levels[k + 6] * 2, every_lane()), line), y[k, 0])


def register_array(x, y, levels):
    kept = T.vmi.alloc_local((4,), T.vmi.vreg(64, "float32"))
    for k in T.unroll(4, explicit=True):
        kept[3 - k] = T.vmi.vmuls(row(x[k, 0]), levels[k] * T.cast(k, "float32"), every_lane())
    for k in T.unroll(4, explicit=True):
        T.vmi.vstore(kept[k], y[k, 0])


def address(x, y, levels):
    T.vmi.vstore(row(x[T.cast(levels[0] > 0, "int32"), 0]), y[T.cast(levels[1] + 1, "int32"), 0])


def mask_length(x, y, levels):
    T.vmi.vstore(row(x[0, 0]), y[0, 0], mask=T.vmi.create_mask(T.cast(levels[0] * 2 + 8, "int32"), size=64))


def loop_condition(x, y, levels):
    while y[3, 0] > levels[0] * 2:
        T.vmi.vstore(T.vmi.vadds(row(y[3, 0]), -4.0, every_lane()), y[3, 0])


def exit_condition(x, y, levels):
    k = T.alloc_var("int32", init=0)
    while k < 4:
        T.vmi.vstore(row(x[k, 0]), y[k, 0])
        if levels[k] > T.cast(k, "float32") - 0.5:
            break
        k += 1


@pytest.mark.parametrize("alone", [True, False])
@pytest.mark.parametrize(
    "code",
    [
        *(branch, extent, converted_extent, loop_condition, exit_condition),
        *(named_operand, operand, guarded_operand, address, mask_length),
        *(guarded_vector, register_array),
    ],
)
def test_floats(code, alone):
    macro = T.macro(code)

    def body(x, y, levels):
        if not alone:
            for i in T.Parallel(64):
                x[0, i] += 1
        macro(x, y, levels)

    for level in (-1.0, 2.5):
        check(body, floats((4, 64)), blank((4, 64)), np.full(8, level, np.float32), lanes=64)


def test_a_name_from_before_the_region():
    def body(x, y, scale):
        factor = scale * 3
        same = factor
        with T.SimdVF():
            T.vmi.vstore(T.vmi.vmuls(row(x[0]), same, every_lane()), y[0])

    check(body, floats(64), blank(64), np.float32(1.5), in_region=False)


def test_an_unchanging_operand_is_fetched_before_the_loop():
    @T.prim_func
    def main(X: T.Tensor((8, 64), "float32"), limit: T.float32):
        with T.Kernel(1):
            x = T.alloc_shared((8, 64), "float32")
            T.copy(X, x)
            with T.SimdVF():
                for k in T.serial(8):
                    T.vmi.vstore(T.vmi.vmaxs(row(x[k, 0]), -limit, every_lane()), x[k, 0])
            T.copy(x, X)

    x = floats((8, 64))
    expected = np.maximum(x, -0.5)
    assert tilelang_pto.simulate(main, x, 0.5).op_counts["mem_bar"] == 1
    assert (x == expected).all()


def test_beside_a_64_bit_index():
    def body(x, y, rows):
        T.vmi.vstore(T.vmi.vmuls(row(x[rows[0], 0]), 1 / T.sqrt(T.float32(64)), every_lane()), y[0])

    check(body, floats((4, 64)), blank(64), np.full(4, 2, np.int64), lanes=64, indexed=True)


def test_a_value_of_one_lane_is_no_scalar():
    def body(x, y):
        largest = T.vmi.vcmax(row(x[0]), every_lane())
        T.vmi.vstore(T.vmi.vbrc(largest * 2, size=64), y[0])

    with pytest.raises(tilelang_pto.VectorizeError, match="largest inside a scalar expression"):
        check(body, floats(64), blank(64))


def test_a_loaded_name_leaves_the_region_its_64_bit_scalars():
    def body(x, y, levels, rows):
        factor = levels[0] * 2
        with T.SimdVF():
            chosen = rows[0]
            T.vmi.vstore(T.vmi.vmuls(row(x[chosen, 0]), factor, every_lane()), y[0])

    check(body, floats((4, 64)), blank(64), floats(8), np.full(4, 2, np.int64), in_region=False)
