"""Casts, arithmetic in every type, integer division, scalar parameters, and the options that change a rounding."""

import numpy as np
import pytest
import tilelang.ascend.language as T

import tilelang_pto
from tests.language.harness import FLOATS, INTEGERS, agrees, blank, check, edge_values, floats, ints, kernel

DTYPES = (*FLOATS, *INTEGERS, "bool")


@pytest.mark.parametrize("source", DTYPES)
def test_every_cast(source):
    @T.macro
    def cast_to(x, y, row):
        if row < len(DTYPES):
            target = DTYPES[row]
            view = T.view(y, (len(DTYPES), 640 // np.dtype(target).itemsize), target)
            for i in T.Parallel(150):
                # NaN is left out of the bytes that are compared, since it has many encodings.
                view[row, i] = T.if_then_else(T.cast(x[i], target) == T.cast(x[i], target), T.cast(x[i], target), 1)
            cast_to(x, y, row + 1)

    def body(x, y):
        cast_to(x, y, 0)

    check(body, edge_values(source, 150), blank((len(DTYPES), 640), "uint8"))


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("float32", "float8_e4m3fn"),
        ("bfloat16", "float16"),
        ("float16", "float8_e5m2"),
        ("float8_e4m3fn", "bfloat16"),
        ("int8", "float16"),
        ("uint32", "int8"),
    ],
)
def test_casting_copy(source, target):
    def body(x, y):
        T.copy(x, y)

    check(body, edge_values(source, 300), blank(300, target))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_arithmetic_wraps(dtype):
    def body(a, b, y):
        for i in T.Parallel(150):
            y[0, i] = a[i] * b[i] + a[i] - b[i]
            y[1, i] = T.max(a[i] + b[i], T.min(a[i], b[i]))
            y[2, i] = (a[i] & b[i]) ^ (~a[i] | b[i])
            y[3, i] = (a[i] << (b[i] & 7)) >> 2
            y[4, i] = T.abs(a[i]) >> (b[i] & 7)
            y[5, i] = T.if_then_else(a[i] + b[i] < b[i], 0 - a[i], T.clamp(b[i], 3, 100))

    check(body, edge_values(dtype, 150), np.roll(edge_values(dtype, 150), 17), blank((6, 150), dtype))


@pytest.mark.parametrize("dtype", FLOATS)
def test_float_arithmetic_rounds_each_step(dtype):
    def body(a, b, y):
        for i in T.Parallel(150):
            y[0, i] = (a[i] + b[i]) * a[i] - b[i]
            y[1, i] = T.max(a[i], b[i])
            y[2, i] = T.if_then_else(a[i] >= b[i], -a[i], T.abs(T.cast(b[i], "float32")))
            y[3, i] = a[i] - a[i]
            y[4, i] = a[i] * 0
            y[5, i] = T.clamp(a[i], -1, 2.5)

    with tilelang_pto.options(contract=False):
        check(body, edge_values(dtype, 150), np.roll(edge_values(dtype, 150), 17), blank((6, 150), dtype))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "int16", "uint8"])
def test_narrow_types_that_fill_their_registers(dtype):
    def body(a, b, y):
        for i in T.Parallel(600):
            y[i] = T.min(a[i] + b[i], a[i]) - b[i]

    check(body, edge_values(dtype, 600), np.roll(edge_values(dtype, 600), 17), blank(620, dtype), lanes=256)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_division_by_vectors(dtype):
    def body(a, b, y):
        for i, j in T.Parallel(64, 64):
            if b[j] != 0:
                y[0, i, j] = a[i] // b[j]
                y[1, i, j] = a[i] % b[j]
                y[2, i, j] = T.truncdiv(a[i], b[j])
                y[3, i, j] = T.truncmod(a[i], b[j])

    check(body, edge_values(dtype, 64), edge_values(dtype, 64), blank((4, 64, 64), dtype))


@pytest.mark.parametrize(
    ("dtype", "divisors"),
    [
        ("int32", (1, -1, 3, 7, -7, 16, -16, 1000003, 2**31 - 1, -(2**31))),
        ("uint32", (1, 3, 7, 16, 641, 2**31 - 1, 2**31, 2**32 - 1)),
        ("int16", (-1, 7, -10, 32767)),
        ("uint8", (3, 255)),
    ],
)
def test_division_by_constants(dtype, divisors):
    @T.macro
    def divide(x, y, row):
        if row < len(divisors):
            for i in T.Parallel(256):
                y[row, 0, i] = x[i] // T.cast(divisors[row], dtype)
                y[row, 1, i] = x[i] % T.cast(divisors[row], dtype)
                y[row, 2, i] = T.truncmod(x[i], T.cast(divisors[row], dtype))
            divide(x, y, row + 1)

    def body(x, y):
        divide(x, y, 0)

    check(body, edge_values(dtype, 256), blank((len(divisors), 3, 256), dtype))


@pytest.mark.parametrize(("m", "n"), [(-7, 2), (7, -2), (-(2**31), 3), (2**31 - 1, -(2**31))])
def test_division_of_scalars(m, n):
    def body(x, y, m, n):
        for i in T.Parallel(64):
            y[0, i] = x[i] // n
            y[1, i] = m // n + i
            y[2, i] = m % n + i
            y[3, i] = T.truncdiv(m, n) ^ T.truncmod(m, n)
            y[4, i] = (m // 4) ^ (m % 5) ^ (m >> 3)
            y[5, i] = (i - 20) // 3 + (i - 20) % 7

    check(body, edge_values("int32", 64), blank((6, 64), "int32"), np.int32(m), np.int32(n))


@agrees(edge_values("uint32", 100), blank((4, 100), "uint32"), blank(100))
def test_literals_wider_than_int32(x, y, z):
    for i in T.Parallel(100):
        y[0, i] = (x[i] & 0xFFFF0000) >> 16
        y[1, i] = x[i] * 2654435761 + 0x9E3779B9
        y[2, i] = T.if_then_else(x[i] >= 0x80000000, x[i] % 4000000007, 1)
        y[3, i] = T.popcount(x[i]) + T.clz(x[i])
        z[i] = T.cast(T.cast(x[i], "int64"), "float32")


@agrees(edge_values("float32", 100), blank(100, "uint16"), blank(100, "bfloat16"), ints(100, 0, 120, "uint8"))
def test_reinterpret(x, y, z, w):
    for i in T.Parallel(100):
        top = T.cast(T.reinterpret(x[i], "uint32") >> 16, "uint16")
        y[i] = top
        z[i] = T.reinterpret(top, "bfloat16")
        x[i] = T.reinterpret(w[i], "float8_e4m3fn")


@agrees(ints(150, 0, 2, "bool"), floats(150), blank((3, 150), "bool"), blank(150))
def test_bool_buffers(keep, x, flags, y):
    seen = T.alloc_fragment((150,), "bool")
    for i in T.Parallel(150):
        seen[i] = x[i] > 0
    for i in T.Parallel(149):
        flags[0, i] = keep[i] and not seen[i]
        flags[1, i] = keep[i] != seen[i + 1]
        flags[2, i] = keep[i] | (seen[i] & keep[0])
        if keep[i]:
            y[i] = x[i] + T.cast(seen[i], "float32")


@agrees(floats(300, dtype="float16"), blank(300), blank(300, "int8"), blank(300, "bfloat16"))
def test_one_mask_over_several_widths(x, a, b, c):
    for i in T.Parallel(290):
        if x[i] > 0:
            a[i] = x[i]
            b[i] = b[i] + 1
        else:
            c[i] = x[i]


@pytest.mark.parametrize(
    "value",
    [
        np.float32(-2.5),
        np.float16(1.5),
        np.int8(-3),
        np.uint8(200),
        np.int16(-300),
        np.uint16(40000),
        np.uint32(2**32 - 5),
        np.True_,
    ],
    ids=lambda value: value.dtype.name,
)
def test_scalar_parameters(value):
    def body(x, y, z, s):
        for i in T.Parallel(100):
            y[i] = x[i] * T.cast(s, "float32")
            z[i] = T.if_then_else(z[i] < s, s, z[i] + s)
        if s > 0:
            z[100] = s
            y[100] = s * s

    check(body, floats(100), blank(101), ints(101, 0, 2, value.dtype.name), value)


@agrees(floats(100), blank(100), np.float32(3), np.float32(0.25))
def test_uniform_float_arithmetic(x, y, a, b):
    scale = T.sqrt(a * a + 7) * b
    for i in T.Parallel(T.cast(a * 30, "int32")):
        y[i] = x[i] * scale + T.floor(a / 2)


def run(body, *values, **options):
    func, args = kernel(body, *values)
    with tilelang_pto.options(**options):
        return tilelang_pto.simulate(func, *args).op_counts, args


def test_contract_decides_whether_a_product_is_rounded():
    def body(a, c):
        for i in T.Parallel(64):
            c[i] = a[i] * a[i] + c[i]

    values = np.full(64, 1 + 2**-12, np.float32), np.full(64, -1, np.float32)
    assert run(body, *values)[1][1][0] == 2**-11 + 2**-24
    assert run(body, *values, contract=False)[1][1][0] == 2**-11


def test_serial_sum_keeps_its_order_unless_reassociated():
    def body(x, y):
        total = T.alloc_var("float32", init=0)
        for k in T.serial(256):
            total += x[k]
        y[0] = total

    x = np.array([2**24] + [1] * 255, np.float32)
    assert run(body, x, blank(1))[1][1][0] == 2**24
    counts, args = run(body, x, blank(1), reassociate=True)
    assert counts["vcadd"] == 1 and 2**24 + 250 <= args[1][0] <= 2**24 + 256


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_precise_division_is_ieee(dtype):
    def body(a, b, y):
        for i, j in T.Parallel(128, 128):
            y[i, j] = a[i] / b[j]
        for j in T.Parallel(128):
            y[0, j] = a[j] / 3

    with tilelang_pto.options(precise_division=True):
        check(body, edge_values(dtype, 128), edge_values(dtype, 128), blank((128, 128), dtype))


@pytest.mark.parametrize("dtype", DTYPES)
def test_constants_and_single_elements(dtype):
    def body(x, y, z):
        T.fill(y[0, 0:300], 1)
        for i in T.Parallel(300):
            y[1, i] = x[5]
            z[i] = T.cast(x[i // 100], "float32") + T.cast(x[7], "float32")
            y[2, i] = T.if_then_else(i % 3 == 0, x[i], x[0])
        y[3, 1] = x[2]
        y[3, 5] = 1
        y[3, 7] = z[0]

    check(body, ints(300, 0, 9).astype(dtype), blank((4, 320), dtype), blank(300), scalar=True)


@agrees(blank((32, 64), "int32"), blank((32, 64), "int32"), np.int32(-1234567891), np.int32(32))
def test_scalar_shifts_by_a_run_time_count(left, right, value, count):
    for k in T.serial(count):
        for i in T.Parallel(64):
            left[k, i] = (value << k) ^ (1 << k) ^ i
            right[k, i] = (value >> k) + i


def _nested_selects(value, other):
    for _ in range(7):
        value = T.if_then_else(other > 0, value - 1, value + 2)
        value = T.if_then_else(value > 0, value, other)
    return value


@agrees(floats(100), floats(100, 4), blank(100))
def test_a_value_shared_by_the_arms_of_many_selects(x, y, z):
    for i in T.Parallel(100):
        z[i] = _nested_selects(x[i], y[i])


@agrees(floats(100), blank(100), indexed=True)
def test_a_guarded_load_shared_by_two_guards(x, y):
    for i in T.Parallel(100):
        y[i] = _either_end(i, x[(i * 37) % 120])


def _either_end(i, loaded):
    index = (i * 37) % 120
    return T.if_then_else(index < 10, loaded, 0) + T.if_then_else(T.And(index >= 90, index < 100), loaded * 2, 0)


@agrees(ints(100, 0, 3, "uint8"), blank(100, "uint8"))
def test_equal_constants_of_two_types(x, y):
    for i in T.Parallel(100):
        y[i] = T.if_then_else(x[T.max(i, 1)] != 0, x[i], T.cast(1, "uint8"))


@agrees(floats(64), blank(64, "float16"))
def test_a_choice_of_float16_constants_whose_bits_mean_the_same_in_bfloat16(x, y):
    for i in T.Parallel(64):
        y[i] = T.Select(x[i] > 0, T.float16(2), T.float16(0))
