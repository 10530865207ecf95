"""Calling a compiled kernel: entry points, argument kinds, and the checks on them."""

import re

import ml_dtypes
import numpy as np
import pytest
import tilelang
import tilelang.ascend.language as T
import torch

import tilelang_pto
from tests.plugin import kernels
from tilelang_pto.plugin import build
from tilelang_pto.sim import HazardError, SimError

X = np.arange(300, dtype=np.float32).reshape(3, 100)


@pytest.fixture(scope="module")
def scale():
    return tilelang.compile(kernels.scale_rows(), out_idx=[-1], target="ascend")


@pytest.mark.parametrize("target", ["ascend", "pto", {"kind": "ascend"}], ids=str)
def test_every_entry_point_gives_the_same_ptodsl(target):
    func = kernels.scale_rows()
    text, source_lines = re.subn(r" *# kernels\.py:\d+: .*\n", "", tilelang_pto.emit(func))
    assert "pto.vmi." in text and source_lines
    assert tilelang.lower(func, target=target).kernel_source == text
    assert tilelang.compile(func, target=target).get_kernel_source() == text


@pytest.mark.parametrize("rows", [0, 1, 3])
def test_a_dynamic_size_sets_the_grid_and_the_output_shape(scale, rows):
    result = scale(X[:rows], 2)
    assert isinstance(result, np.ndarray)
    np.testing.assert_array_equal(result, X[:rows] * 2 + 1)


def test_tensors_in_tensors_out(scale):
    x = torch.from_numpy(X).requires_grad_()
    assert torch.equal(scale(x, torch.tensor(0.5)), x * 0.5 + 1)


def test_outputs_are_written_in_place_without_out_idx():
    y = torch.zeros(3, 100)
    x = X.copy()
    x.flags.writeable = False
    assert tilelang.compile(kernels.scale_rows(), target="ascend")(x, 3.0, y) is None
    np.testing.assert_array_equal(y.numpy(), X * 3 + 1)


def test_one_array_may_be_input_and_output():
    x = X.copy()
    report = tilelang_pto.simulate(kernels.scale_rows(), x, 2.0, x)
    np.testing.assert_array_equal(x, X * 2 + 1)
    assert report.op_counts["mte_gm_ub"] == 3


@pytest.mark.parametrize(
    "dtype",
    ["float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2", "bool", "int64"]
    + [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32)],
)
def test_each_dtype_comes_back_as_itself(dtype):
    kernel = tilelang.compile(kernels.copy(dtype), out_idx=1, target="ascend")
    array = (np.arange(256) % 3 + (dtype != "bool")).astype(getattr(ml_dtypes, dtype, dtype))
    result = kernel(array)
    assert (result.dtype, result.tobytes()) == (array.dtype, array.tobytes())
    tensor = torch.from_numpy(array.view(np.uint8)).view(getattr(torch, dtype))
    result = kernel(tensor)
    assert (result.dtype, result.view(torch.uint8).numpy().tobytes()) == (tensor.dtype, array.tobytes())


def test_four_bit_values_travel_two_to_a_byte():
    kernel = tilelang.compile(kernels.copy("float4_e2m1fn"), out_idx=1, target="ascend")
    packed = np.arange(128, dtype=np.uint8)
    np.testing.assert_array_equal(kernel(packed), packed)
    with pytest.raises(ValueError, match="two values to a byte"):
        kernel(np.zeros(256, np.uint8))


def test_lazy_jit():
    factory = tilelang.jit(out_idx=[-1], target="ascend")(kernels.scale_rows)
    np.testing.assert_array_equal(factory(3, bias=5.0)(X, 2.0), X * 2 + 5)


@pytest.mark.parametrize("wrap", [np.asarray, torch.from_numpy])
def test_eager_jit(wrap):
    @tilelang.jit(target="ascend")
    def halve_and_negate(A):
        n = T.const("n")
        A: T.Tensor[[n], T.float32]
        Half = T.empty((n,), T.float32)
        Minus = T.empty((n,), T.float32)
        with T.Kernel(1):
            a = T.alloc_shared((n,), "float32")
            half = T.alloc_shared((n,), "float32")
            T.copy(A, a)
            with T.SimdVF():
                for i in T.Parallel(n):
                    half[i] = a[i] * 0.5
                    a[i] = -a[i]
            T.copy(half, Half)
            T.copy(a, Minus)
        return Half, Minus

    for n in (100, 64):
        half, minus = halve_and_negate(wrap(X[1, :n]))
        assert type(half) is type(wrap(X))
        np.testing.assert_array_equal(half, X[1, :n] / 2)
        np.testing.assert_array_equal(minus, -X[1, :n])


@pytest.mark.parametrize("loop", ["pipelined", "persistent"])
def test_loops_over_tiles_on_several_cores(loop):
    @T.macro
    def double_row(A, B, a, b, row):
        T.copy(A[row, :], a)
        with T.SimdVF():
            for i in T.Parallel(128):
                b[i] = a[i] * 2
        T.copy(b, B[row, :])

    @T.prim_func
    def main(A: T.Tensor((12, 128), "float32"), B: T.Tensor((12, 128), "float32")):
        with T.Kernel(4) as core:
            a = T.alloc_shared((128,), "float32")
            b = T.alloc_shared((128,), "float32")
            if loop == "pipelined":
                for step in T.Pipelined(3, num_stages=2):
                    double_row(A, B, a, b, step * 4 + core)
            else:
                for row in T.Persistent([12], 4, core):
                    double_row(A, B, a, b, row)

    a = np.arange(12 * 128, dtype=np.float32).reshape(12, 128)
    np.testing.assert_array_equal(tilelang.compile(main, out_idx=-1, target="ascend")(a), a * 2)


def test_strides_and_computed_sizes():
    n, pitch = T.dynamic("n"), T.dynamic("pitch")

    @T.prim_func
    def even_rows(A: T.StridedTensor((2 * n, 64), (pitch, 1), "float32"), B: T.Tensor((n, 64), "float32")):
        with T.Kernel(n) as row:
            a = T.alloc_shared((64,), "float32")
            T.copy(A[2 * row, :], a)
            T.copy(a, B[row, :])

    kernel = tilelang.compile(even_rows, out_idx=-1, target="ascend")
    wide = np.arange(600, dtype=np.float32).reshape(6, 100)
    np.testing.assert_array_equal(kernel(wide[:, 8:72]), wide[::2, 8:72])
    with pytest.raises(ValueError, match=r"A has shape \(5, 64\)"):
        kernel(wide[:5, :64])
    with pytest.raises(ValueError, match="negative stride"):
        kernel(wide[::-1, :64])


@T.prim_func
def two_launches(
    A: T.Tensor((64,), "float32"), B: T.Tensor((64,), "float32"), C: T.Tensor((64,), "float32"), n: T.int32
):
    Staging = T.alloc_global((64,), "float32")
    if n > 0:
        with T.Kernel(1):
            a = T.alloc_shared((64,), "float32")
            T.copy(A, a)
            T.copy(a, B)
            T.copy(a, Staging)
        with T.Kernel(n):  # More than one core is a race on C.
            c = T.alloc_shared((64,), "float32")
            T.copy(Staging, c)
            T.copy(c, C)


def test_several_launches_run_in_order_or_not_at_all():
    built = build(two_launches)
    a, b, c = X[1, :64].copy(), np.zeros(64, np.float32), np.zeros(64, np.float32)
    assert not built.run(built.signature.bind((a, b, c, 0))).op_counts
    with pytest.raises(SimError):
        built.run(built.signature.bind((a, b, c, 2)))
    assert not b.any() and not c.any()
    assert built.run(built.signature.bind((a, b, c, 1))).op_counts["mte_gm_ub"] == 2
    np.testing.assert_array_equal([b, c], [a, a])


@pytest.mark.parametrize("dtype", ["float32", "bool"])
def test_parameters_and_sizes_that_share_a_name_stay_apart(dtype):
    first, second = T.dynamic("n"), T.dynamic("n")

    @T.macro
    def last_row(tensors, staging, Out, row):
        tensor = tensors[0]  # This renames the parameter.
        T.copy(tensor[tensor.shape[0] - 1, :], staging)
        T.copy(staging, Out[row, :])

    @T.prim_func
    def main(A: T.Tensor((first, 64), dtype), B: T.Tensor((second, 64), dtype), Out: T.Tensor((2, 64), dtype)):
        with T.Kernel(1):
            staging = T.alloc_shared((64,), dtype)
            last_row([A], staging, Out, 0)
            last_row([B], staging, Out, 1)

    assert len({main.buffer_map[var].name for var in main.params[:2]}) == 1
    a, b = np.split(np.random.default_rng(0).integers(0, 2, (5, 64)).astype(dtype), [2])
    for _ in ("compiled", "from disk"):
        np.testing.assert_array_equal(tilelang.compile(main, out_idx=-1, target="ascend")(a, b), [a[-1], b[-1]])
        tilelang.cache._pto_dispatch_map["sim"]._memory_cache.clear()


def test_an_output_element_that_is_never_written_is_not_zero():
    @T.prim_func
    def first_half(A: T.Tensor((64,), "float32"), B: T.Tensor((128,), "float32")):
        with T.Kernel(1):
            a = T.alloc_shared((64,), "float32")
            T.copy(A, a)
            T.copy(a, B[:64])

    result = tilelang.compile(first_half, out_idx=-1, target="ascend")(X[0, :64])
    np.testing.assert_array_equal(result, [*X[0, :64], *[np.nan] * 64])


@pytest.mark.parametrize(
    ("args", "error", "message"),
    [
        ((X,), TypeError, r"main\(X, factor\) takes 2 arguments, not 1"),
        ((X.astype(np.float64), 1), TypeError, "X has dtype float64, but the kernel declares float32"),
        ((torch.zeros(3, 100, dtype=torch.bfloat16), 1), TypeError, "X has dtype bfloat16"),
        ((X[0], 1), ValueError, r"X has shape \(100,\), but the kernel declares \(rows, 100\)"),
        ((X[:, :99].copy(), 1), ValueError, r"X has shape \(3, 99\)"),
        ((np.asfortranarray(X), 1), ValueError, "must be contiguous"),
        ((torch.zeros(100, 3).T, 1), ValueError, "must be contiguous"),
        ((X.tolist(), 1), TypeError, "X must be a NumPy array or a CPU torch tensor, not list"),
        ((X, X), TypeError, "factor must be a scalar"),
        ((torch.zeros(3, 100, device="meta"), 1), ValueError, "X is on device meta.*simulator"),
    ],
)
def test_a_wrong_argument_is_named(scale, args, error, message):
    with pytest.raises(error, match=message):
        scale(*args)


def test_sizes_must_agree_and_integers_must_fit():
    with pytest.raises(
        ValueError, match=r"B has shape \(2, 100\), but the kernel declares \(rows, 100\) with rows = 3"
    ):
        tilelang_pto.simulate(kernels.scale_rows(), X, 1.0, X[:2].copy())
    row = X[0, :64]
    with pytest.raises(ValueError, match="n = 2147483648 does not fit"):
        tilelang_pto.simulate(two_launches, row, row, row, 2**31)
    with pytest.raises(TypeError, match="n must be a scalar of dtype int32"):
        tilelang_pto.simulate(two_launches, row, row, row, 1.5)


def test_a_hazard_names_the_authors_lines_and_leaves_the_output_alone():
    y = np.zeros(64, np.float32)
    with tilelang_pto.options(barriers=False), pytest.raises(HazardError) as caught:
        tilelang_pto.simulate(kernels.unfenced(), X[1, :64], y)
    assert "kernels.py" in str(caught.value) and "again = T.vmi.vload(t[0], size=64)" in str(caught.value)
    assert not y.any()
    tilelang_pto.simulate(kernels.unfenced(), X[1, :64], y)
    np.testing.assert_array_equal(y, X[1, :64] * 3)


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn"])
def test_a_narrow_scalar_parameter_is_rounded_to_its_type(dtype):
    @T.prim_func
    def main(A: T.Tensor((100,), "float32"), factor: T.dtype(dtype)):
        with T.Kernel(1):
            a = T.alloc_shared((100,), "float32")
            T.copy(A, a)
            with T.SimdVF():
                for i in T.Parallel(100):
                    a[i] *= T.cast(factor, "float32")
            T.copy(a, A)

    a = X[1].copy()
    tilelang.compile(main, target="ascend")(a, 0.1234567)
    np.testing.assert_array_equal(a, X[1] * np.float32(getattr(ml_dtypes, dtype)(0.1234567)))


def test_a_tensor_access_outside_the_kernel_is_named():
    @T.prim_func
    def main(A: T.Tensor((64,), "float32"), Count: T.Tensor((1,), "int32")):
        if Count[0] > 0:
            with T.Kernel(1):
                A[0] = 1

    with pytest.raises(SimError, match="an access to Count is outside T.Kernel"):
        tilelang_pto.simulate(main, X[0, :64].copy(), np.ones(1, np.int32))
