"""TileLang kernels that use the cube, in the simulator and in the reference, against NumPy."""

import ml_dtypes
import numpy as np
import pytest
import tilelang
import tilelang.ascend.language as T

import tilelang_pto
from tilelang_pto.sim import HazardError

both = pytest.mark.parametrize("run", [tilelang_pto.simulate, tilelang_pto.reference])
BF16, FP8 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn


def small(shape, dtype, seed=0):
    """Integers whose products and sums every type holds exactly."""
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(dtype)


def product(a, b):
    return a.astype(float) @ b.astype(float).T


@both
def test_a_product_of_tiles_in_l1(run):
    @T.prim_func
    def main(A: T.Tensor((16, 16), "float16"), C: T.Tensor((16, 16), "float32")):
        with T.Kernel(1):
            left, right = T.alloc_l1((16, 16), "float16"), T.alloc_l1((16, 16), "float16")
            total = T.alloc_l0c((16, 16), "float32")
            T.copy(A, left)
            T.copy(A, right)
            T.gemm(left, right, total, transpose_B=True, clear_accum=True)
            T.copy(total, C)

    a, c = small((16, 16), np.float16), np.zeros((16, 16), np.float32)
    run(main, a, c)
    np.testing.assert_array_equal(c, product(a, a))


@both
@pytest.mark.parametrize(
    ("dtype", "m", "n", "k", "flip_a", "flip_b"),
    [
        ("bfloat16", 15, 33, 50, False, True),
        ("float32", 32, 48, 16, True, False),
        ("float8_e4m3fn", 32, 64, 96, True, True),
        ("int8", 16, 32, 64, False, False),
    ],
)
def test_types_shapes_and_transposes(run, dtype, m, n, k, flip_a, flip_b):
    left, right, sums = (
        (k, m) if flip_a else (m, k),
        (n, k) if flip_b else (k, n),
        "int32" if "int" in dtype else "float32",
    )

    @T.prim_func
    def main(A: T.Tensor(left, dtype), B: T.Tensor(right, dtype), C: T.Tensor((m, n), sums)):
        with T.Kernel(1):
            a1, b1 = T.alloc_l1(left, dtype), T.alloc_l1(right, dtype)
            a0, b0, c = T.alloc_l0a(left, dtype), T.alloc_l0b(right, dtype), T.alloc_l0c((m, n), sums)
            T.copy(A, a1)
            T.copy(B, b1)
            T.copy(a1, a0)
            T.copy(b1, b0)
            T.gemm(a0, b0, c, transpose_A=flip_a, transpose_B=flip_b, clear_accum=True)
            T.copy(c, C)

    a, b, c = small(left, dtype), small(right, dtype, 1), np.zeros((m, n), sums)
    run(main, a, b, c)
    np.testing.assert_array_equal(c, product(a.T if flip_a else a, b if flip_b else b.T))


@both
@pytest.mark.parametrize(("dtype", "sums", "result"), [("int8", "int32", "int32"), ("float16", "float32", "float16")])
def test_what_the_printer_refuses(run, dtype, sums, result):
    """A load of several matrices, int8 from L1, a unit flag that is an argument, and a store as float16."""

    @T.prim_func
    def main(A: T.Tensor((2, 16, 64), dtype), C: T.Tensor((16, 16), result), control: T.int32):
        with T.Kernel(1):
            a, c = T.alloc_l1((2, 16, 64), dtype), T.alloc_l0c((16, 16), sums)
            T.copy(A, a)
            T.gemm(a[0, :, :], a[1, :, :], c, transpose_B=True, clear_accum=True, unit_flag_ctrl=control)
            T.copy(c, C, unit_flag_ctrl=control)

    a, c = small((2, 16, 64), dtype), np.zeros((16, 16), result)
    run(main, a, c, 3)
    np.testing.assert_array_equal(c, product(*a))


@both
def test_tails_unit_flags_and_an_atomic_store_that_converts(run):
    @T.prim_func
    def main(A: T.Tensor((40, 80), "bfloat16"), B: T.Tensor((80, 32), "bfloat16"), C: T.Tensor((40, 32), "bfloat16")):
        with T.Kernel(2) as block:
            a, b = T.alloc_l1((32, 32), "bfloat16"), T.alloc_l1((32, 32), "bfloat16")
            c = T.alloc_l0c((32, 32), "float32")
            T.set_atomic("add", "bfloat16")
            for step in T.Pipelined(3, num_stages=2):
                T.copy(A[block * 32 : block * 32 + 32, step * 32 : step * 32 + 32], a)
                T.copy(B[step * 32 : step * 32 + 32, :], b, transpose=True)
                T.gemm(a, b, c, transpose_B=True, clear_accum=step == 0, unit_flag_ctrl=T.Select(step == 2, 3, 2))
            T.copy(c, C[block * 32, 0], unit_flag_ctrl=3)
            T.set_atomic_none()

    a, b, c = small((40, 80), BF16), small((80, 32), BF16, 1), np.ones((40, 32), BF16)
    run(main, a, b, c)
    np.testing.assert_array_equal(c, product(a, b.T).astype(BF16) + BF16(1))


@both
@pytest.mark.parametrize(("mode", "expected"), [("nearest_even", [0, 2, 1]), ("nearest_zero", [1, 2, 1])])
def test_hf32_keeps_ten_bits(run, mode, expected):
    """TileLang's "nearest_zero" sets the mode in which ties go away from zero."""

    @T.prim_func
    def main(A: T.Tensor((16, 16), "float32"), B: T.Tensor((16, 16), "float32"), C: T.Tensor((16, 16), "float32")):
        with T.Kernel(1):
            a, b, c = T.alloc_l1((16, 16), "float32"), T.alloc_l1((16, 16), "float32"), T.alloc_l0c((16, 16), "float32")
            T.set_hf32_mode(mode)
            T.copy(A, a)
            T.copy(B, b)
            T.gemm(a, b, c, transpose_B=True, clear_accum=True)
            T.copy(c, C)

    a, c = np.zeros((2, 16, 16), np.float32)
    a[0, :3] = 1 + np.array([0.5, 1.5, 1.25]) / 1024
    run(main, a, np.eye(16, dtype=np.float32), c)
    assert ((c[0, :3] - 1) * 1024).tolist() == expected


def test_an_error_names_the_line_of_the_product():
    @T.prim_func
    def main(A: T.Tensor((16, 16), "float16"), C: T.Tensor((16, 16), "float32")):
        with T.Kernel(1), T.Cube():
            a, c = T.alloc_l1((16, 16), "float16"), T.alloc_l0c((16, 16), "float32")
            T.copy(A, a)
            T.gemm(a, a, c, transpose_B=True, clear_accum=True)
            T.copy(c, C)

    kernel = tilelang.compile(main, -1, target="ascend", pass_configs={"tl.enable_auto_schedule": False})
    with pytest.raises(HazardError, match=r"(?s)RAW hazard on L1.*: T.copy\(A, a\).*: T.gemm\(a, a, c"):
        kernel(np.ones((16, 16), np.float16))


def block_scaled(dtype, k):
    @T.prim_func
    def main(
        A: T.Tensor((16, k), dtype),
        B: T.Tensor((32, k), dtype),
        SA: T.Tensor((k // 64, 16), "uint16"),
        SB: T.Tensor((k // 64, 32), "uint16"),
        C: T.Tensor((16, 32), "float32"),
    ):
        with T.Kernel(1):
            a, b, c = T.alloc_l1((16, k), dtype), T.alloc_l1((32, k), dtype), T.alloc_l0c((16, 32), "float32")
            sa, sb = T.alloc_l1((16, k // 64), "uint16"), T.alloc_l1((32, k // 64), "uint16")
            T.copy(A, a)
            T.copy(B, b)
            T.copy(SA, sa, transpose=True)
            T.copy(SB, sb, transpose=True)
            T.gemm_blockscaled(a, b, c, sa, sb, transpose_B=True, clear_accum=True)
            T.copy(c, C)

    return main


@both
@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float4_e2m1fn"])
def test_block_scales(run, dtype):
    values = [small((rows, 256), dtype, rows) for rows in (16, 32)]
    scales = [(small((rows, 8), int, rows + 1) // 2 + 127).astype(np.uint8) for rows in (16, 32)]
    stored = [x.view(np.uint8)[:, ::2] | x.view(np.uint8)[:, 1::2] << 4 for x in values] if "4_" in dtype else values
    c = np.zeros((16, 32), np.float32)
    run(block_scaled(dtype, 256), *stored, *(x.view(np.uint16).T.copy() for x in scales), c)
    scaled = (x.astype(float) * np.repeat(2.0 ** (s - 127.0), 32, 1) for x, s in zip(values, scales, strict=True))
    np.testing.assert_array_equal(c, product(*scaled))
