"""The attributes of T.cast, and the saturation of 8-bit floats."""

import ml_dtypes
import numpy as np
import pytest
import tilelang.ascend.language as T
from tvm import tirx

import tilelang_pto
from tests.language.harness import FLOATS, INTEGERS, blank, edge_values, floats, ints, is_float, kernel, refused
from tilelang_pto import sim
from tilelang_pto.plugin import build

FLOAT8 = ("float8_e4m3fn", "float8_e5m2")
DIRECTED = ("rn", "rz", "rp", "rm")
INF, NAN = np.inf, np.nan


def bits(array):
    """The bit patterns, with one for every NaN."""
    if not is_float(array.dtype):
        return array
    return np.where(np.isnan(array.astype(np.float32)), -1, array.view(f"u{array.itemsize}").astype(np.int64))


def results(body, *values, **settings):
    """The arrays after `body`, on which the compiled code and the reference agree bit for bit."""
    func, args = kernel(body, *values, **settings)
    expected = [np.copy(arg) if isinstance(arg, np.ndarray) else arg for arg in args]
    tilelang_pto.reference(func, *expected)
    tilelang_pto.simulate(func, *args)
    for got, wanted in zip(args[:4], expected, strict=False):
        np.testing.assert_array_equal(bits(got), bits(wanted))
    return args


def store_rows(y, i, values):
    for row, value in enumerate(values):
        T.buffer_store(y, value, [row, i])


def each_mode(value, dtype, modes):
    return [T.cast(value, dtype, **mode) for mode in modes]


def converted(x, dtype, *modes):
    """One row for each of `modes`, which are keywords of T.cast."""

    def body(x, y):
        for i in T.Parallel(x.shape[0]):
            store_rows(y, i, each_mode(x[i], dtype, modes))

    return results(body, x, blank((len(modes), len(x)), dtype))[1]


def assert_values(got, expected):
    np.testing.assert_array_equal(bits(got), bits(np.array(expected, np.float64).astype(got.dtype)))


def samples(dtype):
    values = edge_values(dtype, 256)
    if is_float(dtype):  # Random bits seldom fall among the subnormals of a narrow type.
        values[128:] = (floats(128) * 2.0 ** ints(128, -26, 14) * 1.001).astype(dtype)
    return values


@pytest.mark.parametrize(
    ("source", "target"),
    [
        *(("float32", target) for target in (*FLOATS[1:], "int32", "uint32", "int8", "uint16")),
        *((source, target) for source in ("int32", "uint32") for target in ("float32", "bfloat16")),
        ("bfloat16", "float16"),
        ("float16", "bfloat16"),
        ("float16", "int16"),
        ("float8_e5m2", "float8_e4m3fn"),
        ("float8_e4m3fn", "float32"),
        ("int16", "float8_e4m3fn"),
        ("int32", "float16"),
        ("int32", "uint8"),
    ],
)
def test_every_rounding_with_and_without_saturation(source, target):
    converted(samples(source), target, *({"round": name, "sat": sat} for name in DIRECTED for sat in (True, False)))


@pytest.mark.parametrize("dtype", FLOATS[1:])
def test_directed_rounding_gives_the_neighbours(dtype):
    size = np.dtype(dtype).itemsize
    grid = np.arange(256**size).astype(f"u{size}").view(dtype).astype(np.float32)
    grid = np.unique(grid[np.isfinite(grid)])
    x = samples("float32")
    x[~(np.abs(x) <= grid[-1])] = 1.99
    down, up = grid[np.searchsorted(grid, x, "right") - 1], grid[np.searchsorted(grid, x)]
    got = converted(x, dtype, {"round": "rm"}, {"round": "rp"}, {"round": "rz"})
    np.testing.assert_array_equal(got.astype(np.float32), [down, up, np.where(x < 0, up, down)])


def test_overflow_of_float16_follows_the_rounding():
    got = converted(np.float32([1e6, -1e6, INF, NAN] * 4), "float16", {}, *({"round": name} for name in DIRECTED[1:]))
    top = 65504
    assert_values(
        got[:, :4], [[INF, -INF, INF, NAN], [top, -top, INF, NAN], [INF, -top, INF, NAN], [top, -INF, INF, NAN]]
    )


@pytest.mark.parametrize(
    ("dtype", "values", "expected"),
    [("float8_e4m3fn", [479, 480, -1e6], [448, NAN, NAN]), ("float16", [65535, 65536, -1e6], [65504, INF, -INF])],
)
def test_without_saturation_truncation_overflows_too(dtype, values, expected):
    assert_values(converted(np.float32(values), dtype, {"round": "rz", "sat": False})[0], expected)


def test_float_to_integer():
    x = np.float32([2.5, -2.5, 3.5, 0.1, 2**32 + 1024, -3e9, INF, NAN])
    got = converted(x, "int32", *({"round": name} for name in DIRECTED), {"sat": False})
    assert_values(got[:4, :4], [[2, -2, 4, 0], [2, -2, 3, 0], [3, -2, 4, 1], [2, -3, 3, 0]])
    assert_values(got[3:, 4:], [[2**31 - 1, -(2**31), 2**31 - 1, 0], [1024, 2**32 - 3e9, 2**31 - 1, 0]])


def test_an_integer_is_rounded_once():
    x = np.int32([2**24 + 2**16 + 1, -(2**30) - 2**22 - 1, 2**31 - 1, 2**24 + 1] * 4)
    assert_values(converted(x, "bfloat16", {})[0, :2], [2**24 + 2**17, -(2**30) - 2**23])
    assert_values(
        converted(x, "float32", {"round": "rz"}, {"round": "rp"})[:, 2:4], [[2**31 - 128, 2**24], [2**31, 2**24 + 2]]
    )


@pytest.mark.parametrize("value", [2**40 + 2**32 + 1, -(2**60) - 1, 5])
def test_a_64_bit_scalar_is_rounded_once(value):
    def body(y, z, n):
        for i in T.Parallel(16):
            store_rows(y, i, each_mode(n, "bfloat16", [{"round": name} for name in ("", *DIRECTED)]))
            store_rows(z, i, each_mode(n, "float32", [{"round": name} for name in DIRECTED]))

    z = results(body, blank((5, 16), "bfloat16"), blank((4, 16)), np.int64(value))[1]
    assert int(z[3, 0]) <= value <= int(z[2, 0])


@pytest.mark.parametrize("dtype", FLOAT8)
def test_float8_saturates_wherever_it_is_converted(dtype):
    def body(x, y, s):
        held = T.alloc_fragment((32,), dtype)
        T.copy(x, y[0, :])
        tilelang_pto.tile.cast(y[1, :], x)
        for i in T.Parallel(32):
            y[2, i] = x[i]
            held[i] = T.if_then_else(i < 16, T.cast(x[i], dtype), T.cast(-x[i], dtype, sat=False))
            y[3, i] = held[i]
            y[4, i] = held[i] + held[i]
            y[5, i] = s
            y[6, i] = T.cast(1e9, dtype, round="rn")
            y[8, i] = held[i] / T.cast(0.75, dtype)
            y[7, i] = T.cast(T.cast(held[i], "float32"), dtype)

    top = float(ml_dtypes.finfo(dtype).max)
    y = results(body, np.float32([1e6, -1e6, INF, NAN] * 8), blank((9, 32), dtype), np.float32(1e6))[1]
    assert_values(y[:5, :4], [[top, -top, top, 0]] * 5)
    assert_values(y[3, 16:20], [-INF, INF, -INF, NAN])
    assert_values(y[5:7, 0], [top, top])
    assert y[7, 19] == 0


@pytest.mark.parametrize(("dtype", "code", "overflow"), [("float8_e4m3fn", 0x7F, NAN), ("float8_e5m2", 0x7C, INF)])
def test_a_float8_constant_stays_nan_or_infinite(dtype, code, overflow):
    def body(y):
        held = T.alloc_var(dtype)
        held = T.cast(T.float32(1e9), dtype, sat=False)
        for i in T.Parallel(32):
            y[0, i] = T.cast(T.float32(1e9), dtype, sat=False)
            y[1, i] = T.reinterpret(T.uint8(code), dtype)
            y[2, i] = T.if_then_else(i < 16, held, T.cast(1, dtype))

    assert_values(results(body, blank((3, 32), dtype))[0][:, 0], [overflow] * 3)


@pytest.mark.parametrize("dtype", FLOAT8)
def test_moving_a_float8_keeps_nan_and_infinity(dtype):
    def body(x, y):
        last = T.alloc_var(dtype)
        for k in T.serial(2):
            last = x[k]
        for i in T.Parallel(32):
            y[i] = T.if_then_else(i < 31, x[i], last)
            if i == 2:
                y[32] = x[i]

    x = np.float32([INF, NAN, NAN, 1] * 8).astype(dtype)
    assert_values(results(body, x, blank(64, dtype))[1][:33], [*x[:31], NAN, NAN])


@pytest.mark.parametrize("dtype", FLOAT8)
def test_float8_extremes_and_reductions(dtype):
    def body(x, y, z):
        for i in T.Parallel(32):
            store_rows(
                y,
                i,
                [T.max(x[0, i], x[1, i]), T.min(x[0, i], x[1, i]), T.min(-x[0, i], x[1, i]), T.max(x[0, i], -x[0, i])],
            )
        for j, i in T.Parallel(2, 32):
            T.atomic_max(y[4, i], x[j, i])
        T.reduce_max(x, z, dim=0)

    x = np.float32([[NAN, INF, -INF, 2] * 8, [1] * 32]).astype(dtype)
    y = results(body, x, blank((5, 32), dtype), blank(32, dtype))[1]
    wide = x.astype(np.float32)
    assert_values(y[:2], [wide.max(0), wide.min(0)])


@pytest.mark.parametrize("dtype", FLOATS[1:])
def test_stochastic_rounding_has_no_bias(dtype):
    def body(x, noise, y):
        for row, i in T.Parallel(3, 1024):
            y[row, i] = T.cast(x[row, i], dtype, round="rs", rbits=noise[i])

    info = ml_dtypes.finfo(dtype)
    steps = np.float32([info.eps, -info.smallest_subnormal])
    x = np.stack([np.full(1024, 1 + 0.3 * steps[0]), np.full(1024, 2.3 * steps[1]), np.tile(samples("float32"), 4)])
    y = results(body, x.astype(np.float32), ints(1024, 0, 2**32, "uint32"), blank((3, 1024), dtype))[2]
    assert np.all(np.abs((y[:2].astype(np.float64) - x[:2]).mean(1) / steps) < 0.05)


def test_uniform_values_and_constants():
    def body(x, y, z, s, n):
        modes = [{"round": name} for name in DIRECTED]
        for i in T.Parallel(16):
            store_rows(y, i, each_mode(s, "bfloat16", modes) + each_mode(-1.999, "bfloat16", modes))
            store_rows(z, i, each_mode(x[0], "int32", modes) + each_mode(2.5, "int32", modes))
        y[8, 0] = T.cast(x[0], "bfloat16", round="rs", rbits=n)
        y[8, 1] = T.cast(n, "bfloat16", round="rz")

    values = np.float32([2.505] * 8), blank((9, 16), "bfloat16"), blank((8, 16), "int32")
    _, y, z, *_ = results(body, *values, np.float32(1.999), np.int32(65535))
    near = 2 - 2**-7
    assert_values(y[:8, 0], [2, near, 2, near, -2, -near, -near, -2])
    assert_values(y[8, :2], [2.515625, 65280])
    assert_values(z[:, 0], [3, 2, 3, 2, 2, 2, 3, 2])


@pytest.mark.parametrize(("source", "target"), [("float32", "float16"), ("float32", "int8"), ("int32", "uint8")])
def test_attributes_written_on_the_node(source, target):
    def body(x, y):
        for i in T.Parallel(256):
            y[0, i] = tirx.Cast(target, x[i], {"sat": True})
            y[1, i] = tirx.Cast(target, x[i], {"round": "A"})

    x = samples(source)
    limits = ml_dtypes.finfo(target) if is_float(target) else np.iinfo(target)
    assert (results(body, x, blank((2, 256), target))[1][0, x > 70000] == limits.max).all()


@pytest.mark.parametrize("dtype", INTEGERS[2:])
def test_narrowing_wraps_on_a_core_in_global_saturation(dtype):
    def body(x, y):
        for i in T.Parallel(64):
            y[i] = T.cast(x[i], dtype)

    func, args = kernel(body, edge_values("int32", 64), blank(64, dtype))
    source = build(func).source
    assert "pto.init_core()" in source
    sim.run_source(source.replace("pto.init_core()", "pto.set_ctrl(1 << 60)"), dict(zip("AB", args, strict=False)))
    np.testing.assert_array_equal(args[1], args[0].astype(dtype))


@refused("unknown-call", floats(64), words=["'flush'"])
def test_unknown_attribute_of_a_cast(x):
    for i in T.Parallel(64):
        x[i] = tirx.Cast("float16", x[i], {"flush": True})  # refused


@refused("unknown-call", floats(64), words=["T.exp", "'ulps'"])
def test_unknown_attribute_of_a_call(x):
    for i in T.Parallel(64):
        x[i] = tirx.Call("float32", "tirx.exp", [x[i]], {"ulps": tirx.const(4)})  # refused


@refused("unknown-call", floats(64), ints(64), words=["'rs'", "float32 to int32"])
def test_stochastic_rounding_to_an_integer(x, y):
    for i in T.Parallel(64):
        y[i] = T.cast(x[i], "int32", round="rs", rbits=y[i])  # refused


@pytest.mark.parametrize("threads", [0, 32])
@pytest.mark.parametrize(
    ("source", "target"),
    [("float32", "bfloat16"), ("float32", "float16"), ("float32", "int32"), ("int32", "float32"), ("float16", "int8")],
)
def test_rounding_in_scalar_and_simt_code(source, target, threads):
    modes = [{"round": name} for name in DIRECTED] + [{"sat": False}]

    def body(x, y):
        if threads:
            with T.SimtVF(threads=threads):
                for i in T.Parallel(128):
                    store_rows(y, i, each_mode(x[i], target, modes))
        else:
            for i in T.serial(128):
                store_rows(y, i, each_mode(x[i], target, modes))

    # C leaves open what a float beyond an integer type becomes.
    x = samples(source)[:128] if is_float(target) else floats(128, dtype=source)
    results(body, x, blank((len(modes), 128), target), in_region=False)


def test_a_value_rounded_before_a_region():
    def body(y, s, n):
        down = T.cast(s, "bfloat16", round="rz")
        either = T.cast(s, "bfloat16", round="rs", rbits=n)
        with T.SimdVF():
            for i in T.Parallel(16):
                store_rows(y, i, [down, either])

    y = results(body, blank((2, 16), "bfloat16"), np.float32(1.999), np.int32(0), in_region=False)[0]
    assert_values(y[:, 0], [2 - 2**-7] * 2)


def test_float8_saturates_in_simt_code():
    def body(x, y):
        with T.SimtVF(threads=32):
            for i in T.Parallel(64):
                y[i] = T.cast(x[i], "float8_e4m3fn", round="rn")

    y = results(body, np.float32([500, -INF, NAN, 1] * 16), blank(64, "float8_e4m3fn"), in_region=False)[1]
    assert_values(y[:4], [448, -448, 0, 1])


@refused("unknown-call", floats(64), blank(64, "float8_e5m2"), words=["ignore sat"], in_region=False)
def test_simt_code_cannot_turn_float8_saturation_off(x, y):
    with T.SimtVF(threads=32):
        for i in T.Parallel(64):
            y[i] = T.cast(x[i], "float8_e5m2", sat=False)  # refused
