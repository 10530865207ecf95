"""`T.print` and `T.device_assert`, in scalar code, in threads and in regions."""

import numpy as np
import pytest
import tilelang.ascend.language as T

import tilelang_pto
from tests.language.harness import kernel
from tilelang_pto import sim
from tilelang_pto.interpreter import InterpreterError

X = np.arange(64, dtype=np.float32)


@T.prim_func
def chatty(X: T.Tensor((2, 8), "float32"), Y: T.Tensor((2, 8), "float32")):
    with T.Kernel(2) as core:
        x = T.alloc_shared((8,), "float32")
        few = T.alloc_shared((2,), "int16")
        T.copy(X[core, :], x)
        T.print(msg="100% here")
        if core == 1:
            few[0] = -3
            T.print(few)
        T.print(x[1] > 4, "big")
        with T.SimtVF(threads=32):
            thread = T.get_thread_binding()
            if thread < 2:
                T.print(x[thread], "x")
        T.device_assert(x[0] >= 0, "no negative rows")
        T.copy(x, Y[core, :])


def test_each_core_prints_in_turn_as_a_device_would(capsys):
    x = np.arange(16, dtype=np.float32).reshape(2, 8)
    tilelang_pto.simulate(chatty, x, x.copy())
    lines = capsys.readouterr().out.splitlines()
    assert ["BlockIdx=1" in line for line in lines] == [False] * 4 + [True] * 6
    in_threads = lambda line: ("BlockIdx=1" in line, line.startswith("msg='x'"))  # noqa: E731
    assert sorted(lines, key=in_threads) == [  # TileLang's scheduler may move the region.
        "msg='100% here' BlockIdx=0",
        "msg='big' BlockIdx=0: dtype=bool value=false",
        "msg='x' BlockIdx=0: dtype=float32 value=0.000000",
        "msg='x' BlockIdx=0: dtype=float32 value=1.000000",
        "msg='100% here' BlockIdx=1",
        "msg='buffer<few, int16>' BlockIdx=1: buffer=few, index=0, dtype=short value=-3",
        "msg='buffer<few, int16>' BlockIdx=1: buffer=few, index=1, dtype=short value=undefined",
        "msg='big' BlockIdx=1: dtype=bool value=true",
        "msg='x' BlockIdx=1: dtype=float32 value=8.000000",
        "msg='x' BlockIdx=1: dtype=float32 value=9.000000",
    ]


@pytest.mark.parametrize(
    ("run", "error"), [(tilelang_pto.simulate, sim.SimError), (tilelang_pto.reference, InterpreterError)]
)
def test_a_false_assertion_stops_with_its_message_and_line(run, error, capsys):
    x, y = np.ones((2, 8), np.float32), np.zeros((2, 8), np.float32)
    x[1, 0] = -1
    with pytest.raises(error, match="no negative rows") as caught:
        run(chatty, x, y)
    assert __file__ in str(caught.value) and "T.device_assert(x[0] >= 0" in str(caught.value) and not y.any()
    assert ("msg='x' BlockIdx=1" in capsys.readouterr().out) == (run is tilelang_pto.simulate)


def test_the_line_is_found_in_stock_tilelangs_code_too():
    with tilelang_pto.options(output="ascendc"), pytest.raises(sim.SimError, match=r"is from .*T.device_assert\(x"):
        tilelang_pto.simulate(chatty, -np.ones((2, 8), np.float32), np.zeros((2, 8), np.float32))


def test_check_prints_once_and_apart_from_its_report(capsys):
    assert tilelang_pto.check(chatty, {"X": np.ones((2, 8), np.float32)})
    out, err = capsys.readouterr()
    assert "msg=" not in out and err.count("100% here") == 2


def test_a_region_prints_between_its_loops_and_inside_them(capsys):
    def body(x):
        doubled = T.alloc_fragment((64,), "float32")
        kept = T.alloc_fragment((2,), "float32")
        for i in T.Parallel(64):
            doubled[i] = x[i] * 2
        for k in T.serial(2):
            for i in T.Parallel(64):
                x[i] += doubled[i]
            T.print(x[k + 1], "sum")
        for i in T.Parallel(2):
            kept[i] = doubled[i + 3]
            T.print(kept[i], "lane")
            assert kept[i] < 9, "too large"

    func, args = kernel(body, X)
    assert tilelang_pto.simulate(func, *args).op_counts["vstore"]
    assert np.array_equal(args[0], X * 5)
    values = [line.rpartition("=")[2] for line in capsys.readouterr().out.splitlines()]
    assert list(map(float, values)) == [3, 10, 6, 8]
    with pytest.raises(sim.SimError, match="too large"):
        tilelang_pto.simulate(func, *args)


def test_hand_written_code_prints_a_register_and_asserts(capsys):
    def body(x):
        register = T.simd.vld(x[0])
        T.print(register, "v")
        T.simd.vsts(x[0], T.simd.vadd(register, register))
        T.device_assert(T.reinterpret(x[1], "int32") == 0x40000000, no_stack_info=True)

    func, args = kernel(body, X)
    tilelang_pto.simulate(func, *args)
    assert list(map(float, capsys.readouterr().out.rpartition("=")[2].split())) == X.tolist()
    with pytest.raises(sim.SimError, match="T.device_assert"):
        tilelang_pto.simulate(func, *args)


def test_a_region_of_loops_and_hand_written_code_prints_and_asserts(capsys):
    def body(x):
        T.simd.vsts(x[0], T.simd.vadds(T.simd.vld(x[0]), 1.0))
        T.print(x[2], "before")
        for i in T.Parallel(64):
            x[i] *= 2
        for k in T.serial(2):
            T.print(x[k + 2], "after")
        assert T.reinterpret(x[0], "int32") == 0x40000000, "not two"

    func, args = kernel(body, X)
    tilelang_pto.simulate(func, *args)
    assert [float(line.rpartition("=")[2]) for line in capsys.readouterr().out.splitlines()] == [3, 6, 8]
    assert np.array_equal(args[0], X * 2 + 2)
    with pytest.raises(sim.SimError, match="not two"):
        tilelang_pto.simulate(func, *args)
