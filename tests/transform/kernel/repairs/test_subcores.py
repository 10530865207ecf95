"""A kernel with sub-cores and no cube work."""

import numpy as np
import pytest
import tilelang
import tilelang.ascend.language as T

import tilelang_pto


def rows(blocks, sids=2):
    @T.prim_func
    def main(X: T.Tensor((blocks, 2, 32), "int32"), Y: T.Tensor((blocks, 2, 32), "int32")):
        with T.MixedKernel(blocks, sids=sids) as (block, sid):
            row = T.alloc_shared((32,), "int32")
            T.copy(X[block, sid, :], row)
            with T.SimdVF():
                for i in T.Parallel(32):
                    row[i] += 100 * block + sid
            T.copy(row, Y[block, sid, :])

    return main


@pytest.mark.parametrize("run", [tilelang_pto.simulate, tilelang_pto.reference])
@pytest.mark.parametrize(("blocks", "sids"), [(1, 2), (3, 2), (T.dynamic("n"), 2), (3, 1)])
def test_each_sub_core_runs(run, blocks, sids):
    count = blocks if isinstance(blocks, int) else 5
    x, y = np.full((count, 2, 32), 7, np.int32), np.zeros((count, 2, 32), np.int32)
    run(rows(blocks, sids), x, y)
    assert y[:, :, 0].tolist() == [[7 + 100 * b, (8 + 100 * b) * (sids - 1)] for b in range(count)]


def test_the_device_launch_has_a_block_for_each_sub_core():
    with tilelang.backend.target.determine_target("pto", return_object=True) as target:
        artifact = tilelang.lower(rows(3), target=target)
    assert '"main_kernel", X, Y, 6,' in artifact.host_mod.script()
    assert "subblock" not in artifact.kernel_source


@pytest.mark.parametrize("run", [tilelang_pto.simulate, tilelang_pto.reference])
def test_a_vector_block_has_two_sub_cores_too(run):
    @T.prim_func
    def main(X: T.Tensor((2, 32), "int32"), Y: T.Tensor((2, 32), "int32")):
        with T.Kernel(1), T.Vector() as sid:
            row = T.alloc_shared((32,), "int32")
            T.copy(X[sid, :], row)
            T.ascend_set_flag("MTE2_MTE3", 0)
            T.ascend_wait_flag("MTE2_MTE3", 0)
            T.copy(row, Y[sid, :])

    x, y = np.arange(64, dtype=np.int32).reshape(2, 32), np.zeros((2, 32), np.int32)
    run(main, x, y)
    np.testing.assert_array_equal(y, x)


@pytest.mark.parametrize("atomic", [False, True])
def test_sub_cores_that_do_the_same_work(atomic):
    @T.prim_func
    def main(X: T.Tensor((32,), "int32"), Y: T.Tensor((32,), "int32")):
        with T.MixedKernel(1) as (_, _sid):
            row = T.alloc_shared((32,), "int32")
            T.copy(X, row)
            if atomic:
                T.set_atomic("add", "int32")
            T.copy(row, Y)

    y = np.zeros(32, np.int32)
    tilelang_pto.simulate(main, np.ones(32, np.int32), y)
    assert set(y) == {1 + atomic}


@pytest.mark.parametrize("run", [tilelang_pto.simulate, tilelang_pto.reference])
def test_a_buffer_that_two_vector_blocks_share_is_private_to_a_sub_core(run):
    @T.prim_func
    def main(X: T.Tensor((2, 32), "int32"), Y: T.Tensor((2, 32), "int32")):
        with T.Kernel(1):
            row = T.alloc_shared((32,), "int32")
            with T.Vector() as reader:
                T.copy(X[reader, :], row)
                T.ascend_set_flag("MTE2_MTE3", 0)
                T.ascend_wait_flag("MTE2_MTE3", 0)
            with T.Vector() as writer:
                T.copy(row, Y[writer, :])

    x, y = np.arange(64, dtype=np.int32).reshape(2, 32), np.zeros((2, 32), np.int32)
    run(main, x, y)
    np.testing.assert_array_equal(y, x)


def exchange(blocks, waiting_pipe="PIPE_MTE2"):
    @T.prim_func
    def main(X: T.Tensor((blocks, 2, 8), "int32"), Box: T.Tensor((blocks, 2, 8), "int32")):
        with T.MixedKernel(blocks) as (block, sid):
            mine, theirs = T.alloc_shared((8,), "int32"), T.alloc_shared((8,), "int32")
            T.copy(X[block, sid, :], mine)
            T.copy(mine, Box[block, sid, :])
            T.ascend_cross_core_set_flag(1, "PIPE_MTE3", 2)
            T.ascend_cross_core_wait_flag(1, waiting_pipe, 2)
            T.copy(Box[block, 1 - sid, :], theirs)
            T.copy(theirs, X[block, sid, :])

    return main


@pytest.mark.parametrize("run", [tilelang_pto.simulate, tilelang_pto.reference])
def test_sub_cores_signal_each_other_on_more_blocks_than_are_resident(run):
    x = np.arange(40 * 16, dtype=np.int32).reshape(40, 2, 8)
    swapped = x[:, ::-1].copy()
    run(exchange(40), x, np.zeros_like(x))
    np.testing.assert_array_equal(x, swapped)


def test_sub_cores_that_wait_on_the_wrong_pipe_race():
    x = np.zeros((1, 2, 8), np.int32)
    with pytest.raises(tilelang_pto.sim.HazardError, match="sub-core . of block 0 and sub-core . of block 0 race"):
        tilelang_pto.simulate(exchange(1, "PIPE_V"), x, x.copy())
