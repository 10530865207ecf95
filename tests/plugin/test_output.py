"""Which output `target="ascend"` takes, against stand-ins for an NPU and its toolchains."""

import logging
import re

import numpy as np
import pytest
import tilelang
import tilelang.ascend.language as T
from tilelang.autotuner import AutoTuner
from tilelang.contrib import bisheng, pto_toolchain

import tilelang_pto
from tests.plugin import kernels, toolchain
from tests.plugin.test_stock import lowered
from tilelang_pto import VectorizeError, options
from tilelang_pto.diagnostics import log_once
from tilelang_pto.plugin import routing

ALL_OF_UB = ["--cce-disable-vf-stack-reserved-ubuf", "--cce-disable-asc-reserved-ubuf"]


@pytest.fixture
def builds(tmp_path, monkeypatch):
    """A machine with an NPU and CANN, no ptoas, and an empty cache. Lists each build's toolchain and flags."""
    seen = []
    monkeypatch.setattr(tilelang.env, "is_cache_enabled", lambda: False)
    toolchain.install_npu(monkeypatch)
    monkeypatch.setattr(bisheng, "get_bisheng_version", lambda: "stand-in")
    monkeypatch.setattr(
        bisheng, "compile_ascend", lambda _, **s: seen.append(("AscendC", s["options"])) or bytearray(1)
    )
    monkeypatch.setattr(
        pto_toolchain, "compile_ptodsl_to_aibin", lambda *_, **s: seen.append(("PTO", [])) or bytearray(1)
    )
    log_once.cache_clear()
    return seen


@pytest.fixture
def ptoas(builds, tmp_path, monkeypatch):
    toolchain.install_ptoas(tmp_path, monkeypatch)


def is_ptodsl(text):
    return "from ptodsl import pto" in text


def serial_region():
    @T.prim_func
    def main(X: T.Tensor((64,), "int32")):
        with T.Kernel(1):
            x = T.alloc_shared((64,), "int32")
            T.copy(X, x)
            with T.SimdVF():
                for i in T.serial(64):
                    x[i] = x[i] + 1
            T.copy(x, X)

    return main


def beyond_stock():
    @T.prim_func
    def main(X: T.Tensor((64,), "float32")):
        with T.Kernel(1):
            x = T.alloc_shared((64,), "float32")
            T.copy(X, x)
            with T.SimdVF():
                for i in T.Parallel(64):
                    x[i] = T.if_then_else(x[i] > 0, x[i], 0)
            T.copy(x, X)

    return main


def _lazy(func, settings):
    @tilelang.jit(**settings)
    def make():
        return func

    return make()


WAYS_IN = {
    "compile": tilelang.compile,
    "jit": lambda func, **settings: _lazy(func, settings),
    "par_compile": lambda func, **settings: tilelang.par_compile([func], **settings)[0],
    "JITKernel": tilelang.JITKernel,
    "autotuner": lambda func, **settings: (
        AutoTuner(lambda: func, [{}]).set_compile_args(**settings).compile_args.compile_program(func)
    ),
}


@pytest.mark.parametrize("target", ["ascend", {"kind": "ascend"}], ids=["name", "dict"])
@pytest.mark.parametrize("way", WAYS_IN)
def test_without_ptoas_a_device_script_builds_our_ascendc(builds, way, target):
    kernel = WAYS_IN[way](kernels.add(), target=target, compile_flags=["-Ofast"])
    assert kernel.execution_backend == "tvm_ffi" and builds[0][0] == "AscendC" and builds[0][1][-1] == "-Ofast"
    assert kernel.get_kernel_source() == lowered(kernels.add(), "ascend") != lowered(kernels.add(), "asc")
    assert "simd_inst::vadd(" in kernel.get_kernel_source()


def test_a_kernel_with_nothing_to_vectorize_is_stock(builds):
    stock = lowered(kernels.copy("int8"), "asc")
    assert tilelang.compile(kernels.copy("int8"), target="ascend").get_kernel_source() == stock
    with options(output="ascendc"):
        assert tilelang_pto.emit(kernels.copy("int8")) == stock


def test_the_cache_of_an_ascendc_build_knows_our_options(builds, monkeypatch):
    monkeypatch.setattr(tilelang.env, "is_cache_enabled", lambda: True)
    fenced = tilelang.compile(kernels.unfenced(), target="ascend")
    assert tilelang.compile(kernels.unfenced(), target="ascend") is fenced and "mem_bar" in fenced.get_kernel_source()
    stock = tilelang.compile(kernels.add(), target="asc")
    with options(barriers=False):
        assert "mem_bar" not in tilelang.compile(kernels.unfenced(), target="ascend").get_kernel_source()
        assert tilelang.compile(kernels.add(), target="asc") is stock


def test_an_eager_function_too(builds):
    @tilelang.jit(target="ascend")
    def twice(X):
        X: T.Tensor((64,), "float32")
        with T.Kernel(1):
            x = T.alloc_shared((64,), "float32")
            T.copy(X, x)
            T.copy(x, X)

    assert not is_ptodsl(twice.compile().get_kernel_source())


def test_lower_and_emit_follow_the_same_rule(builds):
    ours = tilelang.lower(kernels.add(), target="ascend").kernel_source
    assert lowered(kernels.add(), "ascend") == ours and "__simd_vf__" in ours
    assert re.sub(r" *// .*\n", "", tilelang_pto.emit(kernels.add())) == ours
    assert is_ptodsl(lowered(kernels.add(), "pto"))
    with options(output="ptodsl"):
        assert is_ptodsl(tilelang_pto.emit(kernels.add()))


def test_cython_is_a_backend_of_ascendc():
    context = tilelang.backend.module.create_backend_context("ascend", None, "cython")
    assert context.name == "ascend"


@pytest.mark.parametrize(
    ("make", "settings", "toolchain_used"),
    [
        (kernels.add, {}, "PTO"),
        (kernels.unfenced, {}, "PTO"),
        (kernels.add, {"compile_flags": []}, "PTO"),
        (kernels.add, {"compile_flags": ["-O2"]}, "AscendC"),
        (kernels.add, {"pass_configs": {tilelang.PassConfigKey.TL_DEVICE_COMPILE_FLAGS: ["-O2"]}}, "AscendC"),
        (lambda: kernels.add().with_attr("tilelang_compile_flags", ["-O2"]), {}, "AscendC"),
        (lambda: kernels.copy("float16"), {}, "AscendC"),
        (lambda: kernels.add(region=T.SimtVF), {}, "AscendC"),
    ],
)
def test_with_ptoas_the_kernel_and_its_flags_decide(builds, ptoas, make, settings, toolchain_used):
    tilelang.compile(make(), target="ascend", **settings)
    assert [name for name, _ in builds] == [toolchain_used]


def test_a_kernel_that_only_ascendc_can_print_keeps_building(builds, ptoas, caplog):
    @T.prim_func
    def main(X: T.Tensor((64,), "float32")):
        with T.Kernel(1, prelude="__aicore__ inline void trace(int) {}"):
            x = T.alloc_shared((64,), "float32")
            T.call_extern("void", "trace", 1)
            T.copy(X, x)
            with T.SimdVF():
                for i in T.Parallel(64):
                    x[i] = x[i] * 2
            T.copy(x, X)

    assert "trace(1);" in tilelang.compile(main, target="ascend").get_kernel_source()
    assert "built our AscendC, because PTODSL is refused" in caplog.text
    with options(output="ptodsl"), pytest.raises(VectorizeError):
        tilelang.compile(main, target="ascend")


def test_worker_processes_get_a_batch_for_each_output(builds, ptoas):
    def stock(*, funcs, target, **settings):
        return [tilelang.compile(func, target=target) for func in funcs]

    funcs = [kernels.copy("int8"), kernels.add(), kernels.copy("int16")]
    settings = {"execution_backend": None, "pass_configs": None, "compile_flags": None}
    built = routing.in_processes(stock, funcs=funcs, target="ascend", **settings)
    assert [is_ptodsl(kernel.get_kernel_source()) for kernel in built] == [False, True, False]


def test_each_output_has_its_own_cache_entry():
    make = tilelang.jit(target="ascend")(_add)
    ours = make(128)
    with options(output="ascendc"):
        theirs = make(128)
    assert "vmi.vadd" in ours.get_kernel_source() and "vmi" not in theirs.get_kernel_source()
    assert make(128) is ours


def _add(n):
    return kernels.add(n)


@pytest.mark.parametrize("make", [serial_region, beyond_stock, kernels.unfenced])
def test_what_stock_leaves_scalar_or_refuses_is_vector_code(builds, caplog, make):
    with caplog.at_level(logging.WARNING, "tilelang_pto"):
        source = tilelang.compile(make(), target="ascend").get_kernel_source()
    assert "simd_inst::vsts_norm(" in source and not caplog.text


def test_where_we_cannot_a_region_that_stays_scalar_is_a_warning_with_its_line(builds, caplog):
    @T.prim_func
    def main(X: T.Tensor((64,), "int32")):
        with T.Kernel(1, prelude="__simd_callee__ inline int next(int);"):
            x = T.alloc_shared((64,), "int32")
            T.copy(X, x)
            with T.SimdVF():
                for i in T.serial(64):
                    x[i] = T.call_extern("int32", "next", x[i])
            T.copy(x, X)

    assert tilelang.compile(main, target="ascend").get_kernel_source() == lowered(main, "asc")
    assert "test_output.py:" in caplog.text and "stays scalar" in caplog.text
    with options(output="ascendc"), pytest.raises(VectorizeError, match=r"test_output\.py:\d+"):
        tilelang.compile(main, target="ascend")


def test_the_simulator_runs_the_vector_code_that_the_device_would(builds):
    a, c = np.arange(256, dtype=np.float32), np.zeros(256, np.float32)
    report = tilelang_pto.simulate(kernels.add(), a, a, c)
    assert "vlds" in report.op_counts and "vload" not in report.op_counts
    np.testing.assert_array_equal(c, 2 * a)
    kernel = tilelang.compile(kernels.add(), out_idx=-1, target="ascend", execution_backend="sim")
    np.testing.assert_array_equal(kernel(a, a), 2 * a)


def test_flags_that_the_pto_build_ignores_are_named(builds, ptoas, caplog):
    tilelang.compile(kernels.add(), target="pto", compile_flags=["-Ofast"])
    assert caplog.text.count("ignores the compile_flags -Ofast") == 1


def test_the_reserved_ub_is_released_by_its_flags():
    func, x = kernels.copy("int32", 64 * 1024), np.arange(64 * 1024, dtype=np.int32)
    with pytest.raises(VectorizeError, match="ub-overflow"):
        tilelang.compile(func, target="ascend", compile_flags=ALL_OF_UB[:1])
    np.testing.assert_array_equal(tilelang.compile(func, -1, target="ascend", compile_flags=ALL_OF_UB)(x), x)
    y = np.zeros_like(x)
    tilelang_pto.simulate(func.with_attr("tilelang_compile_flags", ALL_OF_UB), x, y)
    np.testing.assert_array_equal(y, x)


def test_but_not_in_a_build_that_ignores_them(builds, ptoas):
    func = kernels.copy("int32", 64 * 1024)
    tilelang.compile(func, target="ascend", compile_flags=ALL_OF_UB)
    assert builds[0][1][-2:] == ALL_OF_UB
    with pytest.raises(VectorizeError, match="not in a PTO build"):
        tilelang.compile(func, target="pto", compile_flags=ALL_OF_UB)


def test_an_unknown_output_is_refused():
    with pytest.raises(ValueError, match="ptodsl"), options(output="cuda"):
        pass
