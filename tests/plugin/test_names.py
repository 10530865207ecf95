"""Names and annotations that TileLang takes for granted."""

import numpy as np
import pytest
import tilelang
import tilelang.ascend.language as T
import torch
from tvm import tirx
from tvm.script.ir_builder import IRBuilder

import tilelang_pto
from tests.plugin import kernels
from tests.plugin.test_stock import lowered
from tilelang_pto.tir import nodes

X = np.arange(64, dtype=np.float32)


@pytest.mark.parametrize("name", ["rms-norm", "2nd", "a b.c", "lambda", "归一", 'x"); raise SystemExit("'])
def test_any_kernel_name(name):
    kernel = tilelang.compile(kernels.copy("float32", 64).with_attr("global_symbol", name), -1, target="ascend")
    np.testing.assert_array_equal(kernel(X), X)


@pytest.mark.parametrize(
    "name", ["range", "pto", "tl", "float", "class", "a-b", "a b", "1x", "α", "ﬁ", "__debug__", "tl_copy_pad_0", "x\ny"]
)
def test_any_name_for_parameters_buffers_and_variables(name):
    @T.prim_func
    def main(A: T.Tensor((64,), "float32"), B: T.Tensor((64,), "float32"), n: T.int32):
        with T.Kernel(1):
            x = T.alloc_shared((64,), "float32")
            total = T.alloc_var("int32")
            for r in T.serial(n):
                total += r
            T.copy(A[:60], x[:60], pad_value=0)
            with T.SimdVF():
                for i in T.Parallel(64):
                    x[i] += total
            T.copy(x, B)

    buffers = {load.buffer for load in nodes(main, tirx.BufferLoad)}
    for thing in (*buffers, *nodes(main, tirx.Var)):
        IRBuilder.name(name, thing)
    y = np.zeros_like(X)
    tilelang_pto.simulate(main, X, y, 4)
    np.testing.assert_array_equal(y, np.where(X < 60, X, 0) + 6)


def one_annotation():
    Row = T.Tensor((64,), "float32")

    @T.prim_func
    def main(A: Row, B: Row, C: Row):
        with T.Kernel(1):
            a = T.alloc_shared((64,), "float32")
            b = T.alloc_shared((8, 8), "float32")
            T.copy(A, a)
            T.copy(T.reshape(B, (8, 8)), b)
            T.copy(a, C)
            T.copy(b, T.reshape(A, (8, 8)))

    return main


@pytest.mark.parametrize(
    "run",
    [
        tilelang_pto.simulate,
        tilelang_pto.reference,
        lambda func, *args: tilelang.compile(func, target="ascend")(*args),
    ],
)
def test_parameters_with_one_annotation_stay_apart(run):
    a, b, c = X.copy(), -X, np.zeros_like(X)
    run(one_annotation(), a, b, c)
    np.testing.assert_array_equal([a, b, c], [-X, -X, X])


def test_so_do_those_of_an_eager_function():
    Row = T.Tensor((64,), "float32")

    @tilelang.jit(target="ascend")
    def move(A: Row, B: Row):
        with T.Kernel(1):
            a = T.alloc_shared((64,), "float32")
            T.copy(A, a)
            T.copy(a, B)

    a, b = torch.arange(64.0), torch.zeros(64)
    move(a, b)
    assert a.tolist() == b.tolist() == X.tolist()


def test_stock_targets_still_get_what_tilelang_traces():
    with tilelang_pto.disabled():
        stock = lowered(one_annotation(), "asc")
    assert lowered(one_annotation(), "asc") == stock


@pytest.mark.parametrize("run", [tilelang_pto.simulate, tilelang_pto.reference])
def test_one_that_was_traced_without_us_is_refused(run):
    with tilelang_pto.disabled():
        func = one_annotation()
    with pytest.raises((tilelang_pto.VectorizeError, TypeError), match="one object"):
        run(func, X.copy(), X.copy(), X.copy())
