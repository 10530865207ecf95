"""Scalar and SIMT code that stock TileLang prints only as AscendC gives the reference's result."""

import numpy as np
import pytest
import tilelang
import tilelang.ascend.language as T

import tilelang_pto
from tests.cases.equality import assert_same
from tests.language.harness import blank, edge_values, floats, ints, kernel

UNITS = pytest.mark.parametrize("in_threads", [True, False])


def agree(body, *values, rtol=0.0):
    """Returns the kernel's text."""
    func, args = kernel(body, *values, in_region=False)
    expected = [np.copy(arg) if isinstance(arg, np.ndarray) else arg for arg in args]
    tilelang_pto.reference(func, *expected)
    report = tilelang_pto.simulate(func, *args)
    for got, wanted in zip(args[:4], expected, strict=False):
        assert_same(got, wanted, rtol)
    text = "\n".join(report.program.lines)
    assert "~" not in text  # The simulator takes it, and PTODSL does not.
    return text


def each_element(in_threads, functions, a, b, dtype, rtol=0.0):
    """Row k of the result is `functions[k]` of `a` and `b`."""

    def store(c, a, b, i):
        for row, function in enumerate(functions):
            T.buffer_store(c, function(a[i], b[i]), [row, i])

    def body(a, b, c):
        if in_threads:
            with T.SimtVF(threads=32):
                for i in T.Parallel(a.shape[0]):
                    store(c, a, b, i)
        else:
            for i in T.serial(a.shape[0]):
                store(c, a, b, i)

    return agree(body, a, b, blank((len(functions), len(a)), dtype), rtol=rtol)


@UNITS
def test_integers(in_threads):
    functions = [
        lambda a, b: T.Select(a > 0, a, b),
        lambda a, b: (a << b) ^ (a >> b) | (1 << b) & ~a,
        lambda a, b: a // (b + 1) + T.max(a, b),
        lambda a, b: T.reinterpret((a > b).astype("bfloat16").astype("float32"), "int32"),
    ]
    assert "tl.sim" not in each_element(in_threads, functions, ints(64), ints(64, 0, 31), "int32")


@pytest.mark.parametrize(
    ("in_threads", "dtype"), [(True, "float8_e4m3fn"), (True, "float8_e5m2"), (False, "float8_e5m2")]
)
def test_float8(in_threads, dtype):
    functions = [
        lambda a, b: a.astype("float32"),
        lambda a, b: a.astype("bfloat16").astype("float32"),
        lambda a, b: T.Select(b != 7, b.astype(dtype), T.cast(1.5, dtype)).astype("float32"),
        lambda a, b: (a / T.cast(3, dtype)).astype("float32"),
    ]
    every_byte = np.arange(256, dtype=np.uint8).view(dtype)
    assert "tl.sim" not in each_element(in_threads, functions, every_byte, edge_values("float32", 256), "float32")


def test_float8_in_pairs_and_in_a_variable():
    def body(a, b):
        with T.SimtVF(threads=32):
            for i in T.Parallel(64):
                b[i] = a[i].astype("float16")
        with T.SimtVF(threads=32):
            t, kept = T.get_thread_binding(), T.alloc_var("float8_e4m3fn")
            if a[t] > 0:
                kept = a[t]
            a[t] = kept

    assert "lambda pair" in agree(body, floats(64, dtype="float8_e4m3fn"), blank(64, "float16"))


@UNITS
def test_the_largest_constants(in_threads):
    functions = [lambda a, b: (a.astype("uint64") * T.uint64(0x9E3779B97F4A7C15) >> 40).astype("int32")]
    each_element(in_threads, functions, ints(32, 0, 999), ints(32), "int32")


@UNITS
def test_maths(in_threads):
    names = "tanh erf exp2 exp10 log2 log10 log1p sin cos floor ceil round trunc".split()
    functions = [lambda a, b, name=name: getattr(T, name)(a) for name in names] + [T.pow, T.fmod, T.copysign]
    text = each_element(in_threads, functions, floats(32, 6) + np.float32(0.03), floats(32, 4), "float32", rtol=2e-6)
    assert ("tl.sim" not in text) == in_threads


def test_maths_that_only_the_simulator_has():
    functions = [T.atan2, lambda a, b: T.tan(a), lambda a, b: T.sinh(b)]
    halves = floats(32, 2, "float16"), floats(32, 4, "float16")
    assert "tl.sim.atan2" in each_element(True, functions, *halves, "float16", rtol=1e-3)


def test_pairs_at_odd_places_are_split_and_read_before_they_are_written():
    def body(a, b):
        with T.SimtVF(threads=1):
            b[T.Ramp(5, 1, 2)] = T.Broadcast(T.float32(4), 2)
            a[T.Ramp(3, 1, 2)] = a[T.Ramp(2, 1, 2)] + b[T.Ramp(1, 4, 2)]

    func, args = kernel(body, np.arange(8, dtype=np.float32), np.zeros(8, np.float32), in_region=False)
    tilelang_pto.simulate(func, *args)
    assert args[0].tolist() == [0, 1, 2, 2, 7, 5, 6, 7] and args[1].tolist() == [0, 0, 0, 0, 0, 4, 4, 0]


def test_buffers_of_short_vectors():
    def body(a, b):
        with T.SimtVF(threads=1):
            pair, sums = T.alloc_local((2,), "int32x2"), T.alloc_var("float16x4")
            pair[a[2]] = T.int32x2(a[1], a[0])
            a[T.Ramp(4, 1, 2)] = pair[1]
            for k in T.serial(2):
                sums = sums + b[T.Ramp(k * 4, 1, 4)]
            b[T.Ramp(0, 1, 4)] = sums

    func, args = kernel(
        body, np.array([5, 6, 1, 0, 0, 0, 0, 0], np.int32), np.arange(16, dtype=np.float16), in_region=False
    )
    tilelang_pto.simulate(func, *args)
    assert args[0][4:6].tolist() == [6, 5] and args[1][:5].tolist() == [4, 6, 8, 10, 4]


def test_votes_and_atomics_in_threads():
    def body(a, b, c):
        with T.SimtVF(threads=64):
            t = T.get_thread_binding()
            a[t] = T.ballot(b[t] > 9) ^ T.ballot_sync(b[t], 0xFF)
            T.sync_warp()
            if t % 32 < 5:
                b[t] = T.activemask() + a[t + 1]
            T.sync_warp(3)
            T.atomic_max(c[t % 4], t.astype("bfloat16"), memory_order="seq_cst")

    assert "tl.sim" not in agree(body, ints(64), ints(64, 0, 20), blank(16, "bfloat16"))


def test_an_atomic_in_scalar_code_hands_out_tickets():
    @T.prim_func
    def main(Counter: T.Tensor((2,), "int32"), Tickets: T.Tensor((4, 32), "int32")):
        with T.Kernel(4) as core:
            Tickets[core, 0] = T.atomic_add(Counter[0], 1, return_prev=True)
            T.atomic_max(Counter[1], core * 3)

    counter, tickets = np.zeros(2, np.int32), np.zeros((4, 32), np.int32)
    tilelang_pto.simulate(main, counter, tickets)
    assert counter.tolist() == [4, 9] and sorted(tickets[:, 0]) == [0, 1, 2, 3]


@pytest.mark.parametrize(("dtype", "threads", "reduce"), [("int64", 128, T.reduce_sum), ("int16", 32, T.reduce_bitxor)])
def test_fragments_and_reductions_of_other_types(dtype, threads, reduce):
    def body(a):
        with T.SimtVF(threads=threads):
            held, total = T.alloc_fragment((256,), dtype), T.alloc_fragment((1,), dtype)
            for i in T.Parallel(256):
                held[i] = a[i]
            reduce(held, total, dim=0)
            for i in T.Parallel(256):
                a[i] = total[0] - held[i]

    agree(body, ints(256, -(2**40), 2**40, dtype))


def test_local_arrays_of_the_scalar_unit():
    def body(a, b, n):
        counts, last = T.alloc_local((5,), "int32"), T.alloc_local((2,), "int32")
        T.clear(counts)
        T.clear(last)
        for i in T.serial(n):
            counts[b[i]] += a[i]
            last[1] = a[i]
        for k in T.unroll(5):
            a[k] = counts[k] + last[1]

    agree(body, ints(16), ints(16, 0, 5), np.int32(13))


def test_a_register_array_is_indexed_by_loops_and_at_run_time():
    def body(a, b, n):
        held, later = T.simd.alloc_local((3,), "float32"), T.simd.alloc_local((3,), "float32")
        for k in T.unroll(3):
            held[k] = T.simd.vld(a[k, 0])
        for k in T.serial(3):
            other = 2 - k
            T.simd.vsts(b[k, 0], held[other])
        for k in T.serial(n):
            later[k] = T.simd.vld(a[k, 0])
        T.simd.vsts(b[3, 0], later[n - 1])

    func, args = kernel(body, floats((3, 64)), blank((4, 64)), np.int32(2))
    tilelang_pto.simulate(func, *args)
    assert np.array_equal(args[1], args[0][[2, 1, 0, 1]])


def test_a_wide_element_is_stored_where_its_own_old_value_points():
    def body(a):
        with T.SimtVF(threads=1):
            held = T.alloc_local((4,), "int64")
            for i in T.serial(4):
                held[i] = a[i]
            held[held[0]] = a[3]
            for i in T.serial(4):
                a[i] = held[i]

    agree(body, np.array([0, -5, 6, 2 + (7 << 32)]))


@pytest.mark.parametrize(("in_threads", "dtype"), [(True, "int64"), (False, "int32")])
def test_bit_counts_and_integer_powers(in_threads, dtype):
    functions = [lambda a, b: T.popcount(a), lambda a, b: T.clz(a).astype(dtype), lambda a, b: T.pow(b, 3)]
    values = (np.int64(-0x6543210FEDCBA987) >> np.arange(32) * 2).astype(dtype)
    values[::2] = ~values[::2]
    each_element(in_threads, functions, values, ints(32, -5, 5, dtype), dtype)


@UNITS
def test_powers_and_scales(in_threads):
    functions = [
        lambda a, b: T.pow(a, 3) + T.pow(a, 2),
        lambda a, b: T.pow(a, 11),
        lambda a, b: T.ldexp(a, -3),
        lambda a, b: b.astype("float32"),
        lambda a, b: b.astype("float8_e4m3fn").astype("float32"),
        lambda a, b: T.Select(a > 0, b * T.cast(2.0, b.dtype), T.cast(0.25, b.dtype)).astype("float32"),
        lambda a, b: (b > T.cast(4.0, b.dtype)).astype("float32"),
        lambda a, b: T.reinterpret(a.astype("float8_e8m0fnu"), "uint8").astype("float32"),
    ]
    scales = np.array([*range(0, 248, 8), 255], np.uint8).view("float8_e8m0fnu")
    each_element(in_threads, functions, floats(32, 4), scales, "float32", rtol=2e-6)


def test_nextafter_takes_one_step():
    def body(a):
        a[0] = T.nextafter(a[0], a[1])

    func, args = kernel(body, np.array([1, 0], np.float32), in_region=False)
    tilelang_pto.simulate(func, *args)
    assert args[0][0] == 1 - 2.0**-24


@pytest.mark.parametrize("scheduled", [True, False])
def test_a_scalar_atomic_happens_only_where_it_is_evaluated(scheduled):
    @T.prim_func
    def main(Counter: T.Tensor((2,), "int32"), n: T.int32, Y: T.Tensor((8,), "int32")):
        with T.Kernel(1):
            for i in T.serial(4):
                Y[i] = T.if_then_else(i < n, T.atomic_add(Counter[0], 1, return_prev=True), -1)
            while n > 0 and T.atomic_add(Counter[1], 1, return_prev=True) < 3:
                Y[4] += 1

    counter, y = np.zeros(2, np.int32), np.zeros(8, np.int32)
    configs = {tilelang.PassConfigKey.TL_ENABLE_AUTO_SCHEDULE: scheduled}
    tilelang.compile(main, target="ascend", pass_configs=configs)(counter, 2, y)
    assert counter.tolist() == [2, 4] and y[:5].tolist() == [0, 1, -1, -1, 3]


@UNITS
def test_a_select_evaluates_only_its_chosen_arm(in_threads):
    def store(a, b, n, i):
        T.buffer_store(b, T.Select(i >= n, -1, T.Select(a[i] != 0, 70 // a[i], a[0] + 1)), [i])

    def body(a, b, n):
        if in_threads:
            with T.SimtVF(threads=32):
                for i in T.Parallel(64):
                    store(a, b, n, i)
        else:
            count = T.alloc_var("int32")
            while T.Select(count < 20, a[count], 99) < 99:
                count += 1
            for i in T.serial(count + 44):
                store(a, b, n, i)

    agree(body, ints(20, -2, 3), blank(64, "int32"), np.int32(20))


def test_a_select_keeps_a_thread_inside_its_array():
    def body(a, b):
        with T.SimtVF(threads=32):
            t, own = T.get_thread_binding(), T.alloc_local((4,), "float32")
            for i in T.serial(4):
                own[i] = a[t, i]
            b[t] = T.Select(t < 4, own[t], 0.0)

    agree(body, floats((32, 4)), blank(32))


def test_a_select_makes_only_its_chosen_atomic():
    def body(a, b):
        with T.SimtVF(threads=32):
            t = T.get_thread_binding()
            b[t] = T.Select(t == 3, T.atomic_add(a[0], 5, return_prev=True), -1)

    agree(body, ints(8), blank(32, "int32"))


@UNITS
def test_constants_reinterpreted_as_floats(in_threads):
    bits = {"float32": T.uint32(0xC0400000), "bfloat16": T.int16(0x4040), "float8_e4m3fn": T.uint8(0x44)}
    functions = [lambda a, b, to=to: a * T.reinterpret(bits[to], to).astype("float32") for to in bits]
    each_element(in_threads, functions, floats(32), floats(32), "float32")


def test_a_sign_bit_for_hand_written_code():
    def body(x):
        sign = T.simd.vdup(T.reinterpret(T.uint32(1 << 31), "float32"), "float32")
        T.simd.vsts(x[0], T.simd.vxor(T.simd.vld(x[0]), sign))

    func, args = kernel(body, x := floats(64))
    tilelang_pto.simulate(func, *args)
    assert np.array_equal(args[0], -x)


@pytest.mark.parametrize("threads", [32, 64])
def test_threads_copy_4_bit_floats(threads):
    @T.prim_func
    def main(X: T.Tensor((256,), "float4_e2m1fn"), Y: T.Tensor((256,), "float4_e2m1fn")):
        with T.Kernel(1), T.SimtVF(threads=threads):
            for i in T.Parallel(64):
                Y[i] = X[i]

    tilelang_pto.simulate(main, np.arange(128, dtype=np.uint8), y := np.zeros(128, np.uint8))
    assert y.tolist() == [*range(32), *[0] * 96]


@UNITS
def test_halves_and_extremes_of_bools(in_threads):
    functions = [
        lambda a, b: T.sqrt(T.float16(2)) * a,
        lambda a, b: T.sigmoid(T.min(a, T.float16(0)) - T.float16(11.5)),
        lambda a, b: T.max(a > 0, b > 0).astype("float16") + T.min(a > 0, b > 0).astype("float16"),
    ]
    each_element(in_threads, functions, floats(32, 2, "float16"), floats(32, 4, "float16")[::-1].copy(), "float16")


def test_threads_count_themselves_and_add_other_types():
    def body(a, b):
        with T.SimtVF(threads=32):
            t = T.get_thread_binding()
            T.atomic_add(a[t], T.warp_reduce_sum(T.float32(1)))
            T.atomic_add(b[t], a[t])

    agree(body, np.arange(32).astype("bfloat16"), floats(32))
