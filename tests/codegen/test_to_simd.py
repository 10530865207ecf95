"""The AscendC output: the values of the VMI that it comes from, in calls that TileLang's header takes."""

import numpy as np
import pytest
import tilelang.ascend.language as T
from tvm.tirx.script.builder.ir import bind

import tilelang_pto
from tests.codegen import headers
from tests.codegen.vmi_programs import program
from tests.fuzz import stock
from tests.language.harness import assert_refused, blank, check, floats, ints, kernel

needs_compiler = pytest.mark.skipif(headers.COMPILER is None, reason="no C++ compiler")


@pytest.fixture(autouse=True)
def ascendc():
    with tilelang_pto.options(output="ascendc"):
        yield


def results(func, args, **options):
    args = [np.copy(arg) if isinstance(arg, np.ndarray) else arg for arg in args]
    with tilelang_pto.options(**options):
        return args, tilelang_pto.simulate(func, *args, timing=options["output"] == "ascendc")


def test_hand_written_vmi_keeps_every_bit(seed):
    func, args = program(seed)
    (_, lowered, _), report = results(func, args, output="ascendc", barriers=False)
    (_, unlowered, _), _ = results(func, args, output="ptodsl", barriers=False)
    assert report.op_counts["vstore"] == 0 and report.vf_cycles > 0
    np.testing.assert_array_equal(lowered, unlowered)


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        metafunc.parametrize("seed", range(100 if metafunc.config.getoption("output") == "ascendc" else 2))


@pytest.mark.parametrize(("dtype", "lanes"), [("float32", 64), ("float16", 128), ("int8", 256)])
def test_unaligned_accesses_spare_their_neighbours(dtype, lanes):
    def body(x, y, n):
        for i in T.Parallel(512):
            y[i + n] = x[i + 3]

    counts = check(body, ints(600, dtype=dtype), blank(600, dtype), np.int32(5), lanes=lanes).op_counts
    assert counts["vselr"] > 0 and counts["vlds"] > 0


def test_a_load_that_merges_with_its_broadcast_stays_before_a_store():
    def body(x, y):
        scales = T.vmi.vload(x[0], size=8)
        T.vmi.vstore(T.vmi.vload(y[0], size=64), x[0])
        T.vmi.vstore(T.vmi.vbrc(scales, size=64, group=8), y[0])

    check(body, floats(64), floats(64, 3))


def test_an_address_that_passed_through_a_float_is_not_taken_for_aligned():
    def body(x, y, n):
        start = T.cast(T.cast(n * 8, "float32") * 0.375, "int32")
        with T.SimdVF():
            T.vmi.vstore(T.vmi.vload(x[start], size=64), y[0])

    check(body, floats(128), blank(64), np.int32(1), in_region=False)


def test_stock_ascendc_is_simulated_with_the_rounding_of_its_casts():
    def body(x, y):
        y[0] = T.cast(x[0], "float16", round="rz")

    func, args = kernel(body, np.full(8, 1 + 0.75 * 2**-10, np.float32), blank(16, "float16"), in_region=False)
    tilelang_pto.simulate(func, *args)
    assert args[1][0] == 1


def test_a_scalar_condition_chooses_a_vector_or_a_mask():
    def body(x, y):
        for k in T.serial(4):
            row = T.vmi.vload(x[k, 0], size=128)
            mask = T.if_then_else(k < 1, T.vmi.create_mask(70, size=128), T.vmi.create_mask(k, size=128))
            T.vmi.vstore(T.if_then_else(k < 2, T.vmi.vabs(row), row), y[k, 0], mask)

    check(body, floats((4, 128)), blank((4, 128)))


def test_a_counted_loop_has_a_16_bit_counter():
    def body(x):
        for row in T.serial(100):
            T.vmi.vstore(T.vmi.vabs(T.vmi.vload(x[row, 0], size=64)), x[row, 0])

    assert "for (uint16_t row = " in tilelang_pto.emit(kernel(body, floats((100, 64)))[0])


def test_what_has_no_instruction_is_refused_with_its_line():
    def body(x, y):
        T.vmi.vstore(T.vmi.vcvt(T.vmi.vload(x[0], size=64), "float32"), y[0])  # refused

    assert_refused(kernel(body, ints(64, 0, 9, "uint32"), blank(64))[0], "no-ascendc", "no conversion")


def reverse_rows(x):
    rows = [bind(T.vmi.vload(x[row, 0], size=256)) for row in range(15)]
    for at, row in enumerate(rows):
        T.evaluate(T.vmi.vstore(row, x[14 - at, 0]))


def test_a_region_that_overflows_the_stack_is_refused():
    def body(x):
        with T.SimdVF():  # refused
            reverse_rows(x)

    assert_refused(kernel(body, floats((15, 256)), in_region=False)[0], "no-ascendc", "60 registers")


def scaled_sum(x, y):
    for i in T.Parallel(1024):
        y[i] = x[i] * 0.5 + y[i]


def product(x, y):
    for i in T.Parallel(1024):
        y[i] = x[i] * y[i]


def quotient(x, y):
    for i in T.Parallel(1024):
        y[i] = y[i] / x[i]


@pytest.mark.parametrize(("body", "dtype"), [(scaled_sum, "float32"), (product, "bfloat16"), (quotient, "float16")])
def test_what_stock_vectorizes_has_its_results_and_no_more_cycles(body, dtype):
    func, args = kernel(body, floats(1024, dtype=dtype), floats(1024, 3, dtype), lanes=128)
    ours, report = results(func, args, output="ascendc", precise_division=False)
    built = stock.build(func, "simd")
    assert report.vf_cycles <= built.run(built.signature.bind(args), timing=True).vf_cycles
    assert ours[1].tobytes() == args[1].tobytes()


@needs_compiler
def test_the_calls_match_the_header_and_wrong_ones_do_not():
    with tilelang_pto.options(barriers=False):
        source = tilelang_pto.emit(program(0, stores=20)[0])
    assert headers.complaints(source) == ""
    mistakes = {"vsts_norm(": "vsts_normal(", ", MODE_ZEROING);": ");", "vlds_norm<float>": "vlds_norm<half>"}
    said = headers.complaints(*(source.replace(right, wrong) for right, wrong in mistakes.items()))
    assert all(f"kernel_{number}::" in said for number in range(len(mistakes)))


@needs_compiler
def test_names_that_are_keywords_of_cpp_compile():
    def body(x, y, long):
        for j in T.Parallel(128):
            xor = T.alloc_var("float32", init=0)
            for short in T.serial(long):
                xor = xor + x[short, j]
            y[j] = xor

    args = floats((4, 128)), blank(128), np.int32(3)
    check(body, *args)
    source = tilelang_pto.emit(kernel(body, *args)[0])
    assert "v_xor_" in source and headers.complaints(source) == ""


@needs_compiler
def test_scalar_integers_wrap_in_cpp(tmp_path):
    def body(x, y, m, n):
        for i in T.Parallel(64):
            y[0, i] = x[i] * (m * 1103515245 + 12345)
            y[1, i] = x[i] * ((m * n + 7) % 1000 - (m << (n & 31)))
            y[2, i] = x[i] * T.Select(m + 1 > m, T.abs(m), -n)
            y[3, i] = x[i] * T.Select(n != 0, m // n, 5)
            y[4, i] = x[i] * T.Select(n != 0, m % n, 6)
            y[5, i] = x[i] * T.Select(n != 0, T.truncdiv(m, n), 7)
            y[6, i] = x[i] * T.int32(T.int64(m) * T.int64(n) * T.int64(-5) >> 32)

    func, (x, y, *spare, _, _) = kernel(body, np.ones(64, np.int32), blank((7, 64), "int32"), np.int32(0), np.int32(0))
    numbers = -(2**31), -7, -1, 0, 3, 2**31 - 1
    runs = [{"m": m, "n": n} for m in numbers for n in numbers]
    for run, calls in zip(runs, headers.vendor_calls(tilelang_pto.emit(func), tmp_path, *runs), strict=True):
        tilelang_pto.reference(func, x, y, *spare, *run.values())
        assert sorted(int(call[1]) for call in calls if call[0] == "asc_mul_scalar") == sorted(y[:, 0]), run


def test_arithmetic_that_is_sure_to_fit_stays_signed():
    size = T.dynamic("size")

    @T.prim_func
    def main(X: T.Tensor((size,), "float32")):
        with T.Kernel(T.ceildiv(size, 4096)) as block:
            x = T.alloc_shared((4096,), "float32")
            T.copy(X[block * 4096], x)
            with T.SimdVF():
                for i in T.Parallel(4096):
                    x[i] = x[i] + 1
            T.copy(x, X[block * 4096])

    source = tilelang_pto.emit(main)
    assert "(size - " in source and "uint32_t" not in source


@needs_compiler
def test_a_packing_store_reaches_the_vendor_with_any_elements(tmp_path):
    def body(x, y, halves):
        with T.SimdVF():
            for i in T.Parallel(64):
                y[i] = x[i]
            T.simd.vsts(halves[0], T.simd.vld(halves[128]), dist="PK4_B32")

    func, _ = kernel(body, floats(64), blank(64, "float8_e5m2"), floats(256, dtype="float16"), in_region=False)
    (calls,) = headers.vendor_calls(tilelang_pto.emit(func), tmp_path, {})
    assert [call[0] for call in calls].count("asc_storealign_pack_quarter") == 2


def test_a_store_that_stock_ascendc_loses_gets_a_warning(caplog, monkeypatch):
    def body(x):
        T.simd.vsts(x[0], T.simd.vld(x[256]), dist="PK4_B32")

    monkeypatch.undo()  # `--output ascendc` keeps every kernel from stock TileLang.
    func, args = kernel(body, floats(512, dtype="float8_e5m2"))
    for use in (lambda: tilelang_pto.simulate(func, *args), lambda: tilelang_pto.emit(func)):
        caplog.clear()
        use()
        assert f"{__file__}:{body.__code__.co_firstlineno + 1}" in caplog.text and "stores nothing" in caplog.text


@needs_compiler
def test_narrow_floats_reach_a_region_and_a_gather_of_blocks():
    def body(x, y, z, scale):
        rounded = T.cast(scale, "bfloat16", round="rz")
        with T.SimdVF():
            for i in T.Parallel(128):
                z[i] = rounded
            T.vmi.vstore(T.vmi.vload(x[0], size=256, block_stride=2), y[0])

    codes = floats(512, dtype="float8_e5m2")
    func, _ = kernel(body, codes, codes, blank(128, "bfloat16"), np.float32(3), in_region=False)
    source = tilelang_pto.emit(func)
    assert "uint16_t rounded_bits" in source and "vgatherb<uint8_t>" in source and headers.complaints(source) == ""
