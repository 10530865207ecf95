"""Kernels with both cube and vector work, in the simulator and in the reference."""

import numpy as np
import pytest
import tilelang
import tilelang.ascend.language as T

import tilelang_pto
from tests.sim.cube.test_products import BF16, both, product, small
from tilelang_pto.interpreter import InterpreterError


@both
def test_a_scalar_epilogue_on_both_vector_cores(run):
    @T.prim_func
    def main(
        A: T.Tensor((64, 128), "float16"),
        W: T.Tensor((64, 128), "float16"),
        B: T.Tensor((64,), "float32"),
        Y: T.Tensor((64, 64), "float32"),
    ):
        with T.Kernel(1):
            a, w = T.alloc_l1((64, 128), "float16"), T.alloc_l1((64, 128), "float16")
            total = T.alloc_l0c((64, 64), "float32")
            half, b = T.alloc_shared((32, 64), "float32"), T.alloc_shared((64,), "float32")
            T.copy(A, a)
            T.copy(W, w)
            T.copy(B, b)
            T.gemm(a, w, total, transpose_B=True, clear_accum=True)
            T.dual_copy(total, half)
            with T.SimdVF():
                for i, j in T.Parallel(32, 64):
                    half[i, j] = T.max(half[i, j] + b[j], 0)
            T.dual_copy(half, Y)

    (a, w), b, y = small((2, 64, 128), np.float16), small(64, np.float32, 1), np.zeros((64, 64), np.float32)
    run(main, a, w, b, y)
    np.testing.assert_array_equal(y, np.maximum(product(a, w) + b, 0))


@both
def test_from_ub_to_the_cube_and_back_by_columns(run):
    """The rows change type on their way into panels, and the result has fewer rows than columns."""

    @T.prim_func
    def main(
        A: T.Tensor((2, 32, 64), "float32"), W: T.Tensor((64, 64), "bfloat16"), Y: T.Tensor((2, 32, 64), "float32")
    ):
        with T.MixedKernel(2) as (block, core):
            rows, columns = T.alloc_shared((16, 64), "float32"), T.alloc_shared((32, 32), "float32")
            a, w = T.alloc_l1((32, 64), "bfloat16"), T.alloc_l1((64, 64), "bfloat16")
            total = T.alloc_l0c((32, 64), "float32")
            T.dual_copy(A[block, :, :], rows)
            T.dual_copy(rows, a)
            T.copy(W, w)
            T.gemm(a, w, total, transpose_B=True, clear_accum=True)
            T.dual_copy(total, columns)
            with T.SimdVF():
                for i, j in T.Parallel(32, 32):
                    columns[i, j] += core
            T.dual_copy(columns, Y[block, :, :])

    a, w, y = small((2, 32, 64), np.float32), small((64, 64), BF16, 1), np.zeros((2, 32, 64), np.float32)
    run(main, a + np.float32(1e-4) * a, w, y)
    np.testing.assert_array_equal(y, product(a, w) + np.arange(64) // 32)


@both
def test_blocks_meet_before_they_add_to_one_tile(run):
    @T.prim_func
    def main(A: T.Tensor((16, 48), "float16"), C: T.Tensor((16, 16), "float32")):
        with T.Kernel(3) as block:
            a, c = T.alloc_l1((16, 16), "float16"), T.alloc_l0c((16, 16), "float32")
            if block != 2:
                T.set_atomic("add", "float32")
            T.copy(A[:, block * 16 : block * 16 + 16], a)
            T.gemm(a, a, c, transpose_B=True, clear_accum=True)
            with T.PerCoreTask():
                if block == 2:
                    T.copy(c, C)
                T.ascend_sync_inter_arrive("PIPE_FIX", 0)
                T.ascend_sync_inter_wait("PIPE_FIX", 0)
                if block != 2:
                    T.copy(c, C)
            T.set_atomic_none()

    a, c = small((16, 48), np.float16), np.ones((16, 16), np.float32)
    run(main, a, c)
    np.testing.assert_array_equal(c, product(a, a))


def with_parts(signals):
    """The vector part stands first, so that only the flags give the order."""

    @T.prim_func
    def main(A: T.Tensor((32, 32), "float16"), C: T.Tensor((32, 32), "float32")):
        with T.Kernel(1):
            a, c = T.alloc_l1((32, 32), "float16"), T.alloc_l0c((32, 32), "float32")
            half = T.alloc_shared((16, 32), "float32")
            with T.Vector():
                T.ascend_cross_core_wait_flag(4, "PIPE_MTE3", 1)
                T.dual_copy(half, C)
            with T.Cube():
                T.copy(A, a)
                T.ascend_set_flag("MTE2_MTE1", 0)
                T.ascend_wait_flag("MTE2_MTE1", 0)
                T.gemm(a, a, c, transpose_B=True, clear_accum=True, unit_flag_ctrl=3)
                T.dual_copy(c, half, unit_flag_ctrl=3)
                for core in T.serial(signals):
                    T.ascend_cross_core_set_flag(4, "PIPE_FIX", 1 + 16 * core)

    return main


def test_parts_that_flags_order():
    a, c = small((32, 32), np.float16), np.zeros((32, 32), np.float32)
    tilelang_pto.reference(with_parts(2), a, c)
    np.testing.assert_array_equal(c, product(a, a))
    kernel = tilelang.compile(with_parts(2), -1, target="ascend", pass_configs={"tl.enable_auto_schedule": False})
    np.testing.assert_array_equal(kernel(a), c)


def test_parts_in_a_loop():
    @T.prim_func
    def main(Y: T.Tensor((4,), "uint32")):
        with T.Kernel(1):
            word = T.alloc_ss((1,), "uint32")
            for step in T.serial(4):
                with T.Cube():
                    T.ascend_cross_core_wait_flag(4, "PIPE_S", 0)
                    Y[step] = word[0]
                    T.ascend_cross_core_set_flag(4, "PIPE_S", 1)
                with T.Vector() as core:
                    if core == 0:
                        word[0] = T.cast(step * 3, "uint32")
                        T.ascend_cross_core_set_flag(4, "PIPE_S", 0)
                        T.ascend_cross_core_wait_flag(4, "PIPE_S", 1)

    y = np.zeros(4, np.uint32)
    tilelang_pto.reference(main, y)
    kernel = tilelang.compile(main, -1, target="ascend", pass_configs={"tl.enable_auto_schedule": False})
    assert y.tolist() == np.asarray(kernel()).tolist() == [0, 3, 6, 9]


def test_the_reference_names_a_wait_that_never_ends():
    with pytest.raises(InterpreterError, match=r"no core is left to set flag 1\n.*cross_core_wait_flag"):
        tilelang_pto.reference(with_parts(1), small((32, 32), np.float16), np.zeros((32, 32), np.float32))


@both
def test_the_cube_reads_scalars_that_the_vector_cores_write(run):
    @T.prim_func
    def main(A: T.Tensor((16, 16), "float16"), Y: T.Tensor((3,), "uint64")):
        with T.MixedKernel(1) as (_, core):
            words, steps = T.alloc_ss((2,), "uint32"), T.alloc_ss((2,), "uint32")
            T.copy(A, T.alloc_l1((16, 16), "float16"))
            for step in T.serial(3):
                words[core] = T.cast(step + core, "uint32")
                steps[core] = T.uint32(10)
                Y[step] = T.view(words, shape=(1,), dtype="uint64")[0] + steps[1]

    y = np.zeros(3, np.uint64)
    run(main, np.zeros((16, 16), np.float16), y)
    assert y.tolist() == [10 + step + (step + 1 << 32) for step in range(3)]


@both
def test_cube_work_for_one_sub_core_and_for_both(run):
    @T.prim_func
    def main(A: T.Tensor((3, 16, 16), "float16"), Y: T.Tensor((2, 2, 16, 16), "float32")):
        with T.MixedKernel(1) as (_, core):
            a, c = T.alloc_l1((16, 16), "float16"), T.alloc_l0c((16, 16), "float32")
            tile = T.alloc_shared((16, 16), "float32")
            T.copy(A[0, :, :], a)
            T.gemm(a, a, c, transpose_B=True, clear_accum=True)
            T.copy(c, tile)
            T.copy(tile, Y[0, core, :, :])
            for step in T.serial(core + 1):
                T.copy(A[1 + step, :, :], a)
                T.gemm(a, a, c, transpose_B=True)
                T.copy(c, tile)
            T.copy(tile, Y[1, core, :, :])

    a, y = small((3, 16, 16), np.float16), np.zeros((2, 2, 16, 16), np.float32)
    run(main, a, y)
    first, second, third = (product(x, x) for x in a)
    np.testing.assert_array_equal(y, [[first, first], [first + second, first + 2 * second + third]])
