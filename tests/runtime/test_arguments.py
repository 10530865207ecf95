"""Arguments as TileLang's launchers take them, with no NPU of any kind."""

import os

import numpy as np
import pytest
import tilelang
import tilelang.ascend.language as T
import tilelang.language as CUDA
import torch

import tilelang_pto
from tests.runtime import kernels
from tilelang_pto.sim import HazardError, SimError

FLAGS = torch.arange(64).view(2, 32) % 3 == 0


@pytest.fixture(scope="module")
def optional():
    return tilelang.compile(kernels.optional, out_idx=[2], target="ascend")


@pytest.fixture(scope="module")
def copy():
    kernel = tilelang.compile(kernels.through_table, target="ascend")
    return lambda pairs, y: kernel(torch.tensor([[getattr(t, "data_ptr", t.__int__)() for t in p] for p in pairs]), y)


def test_nothing_is_faked_outside_exec():
    assert not hasattr(torch, "npu") and not os.path.exists("/dev/davinci_manager")


def test_the_default_target_is_ours_only_for_an_ascend_kernel():
    @tilelang.jit(out_idx=[-1])
    def jitted():
        return kernels.doubled

    assert (jitted()(np.ones((1, 64), np.float32)) == 2).all()

    @T.prim_func
    def only_scalars(Y: T.Tensor((1,), "int32")):
        with T.Kernel(1):
            Y[0] = 11

    assert tilelang.compile(only_scalars, out_idx=[0])()[0] == 11

    @CUDA.prim_func
    def for_a_gpu(X: CUDA.Tensor((64,), "float32")):
        with CUDA.Kernel(1, threads=64):
            for i in CUDA.Parallel(64):
                X[i] = 1

    with pytest.raises(ValueError, match="No registered target detector"):
        tilelang.compile(for_a_gpu)
    with tilelang_pto.disabled(), pytest.raises(ValueError, match="No registered target detector"):
        tilelang.compile(kernels.doubled)


def test_none_stands_for_an_unused_tensor_and_no_other(optional):
    assert torch.equal(optional(None, FLAGS), FLAGS)
    with pytest.raises(TypeError, match="X is None, but the kernel uses it"):
        optional(torch.zeros(2, 1), None)


def test_the_reference_and_check_take_none_too():
    tilelang_pto.reference(kernels.optional, None, FLAGS, y := torch.zeros_like(FLAGS))
    assert torch.equal(y, FLAGS) and tilelang_pto.check(kernels.optional, [None, FLAGS])
    with pytest.raises(TypeError, match="X is None, but the kernel uses it"):
        tilelang_pto.reference(kernels.optional, None, None, y)


def test_the_reference_says_that_it_follows_no_address():
    with pytest.raises(tilelang_pto.InterpreterError, match="cannot follow the address that source is made from"):
        tilelang_pto.reference(kernels.through_table, np.zeros((1, 2), np.int64), np.zeros((1, 8), np.float32))


def test_bytes_stand_for_bools(optional):
    for dtype in (torch.int8, torch.uint8):
        assert torch.equal(optional(None, FLAGS.to(dtype)), FLAGS)
    with pytest.raises(TypeError, match="X has dtype int16"):
        optional(None, FLAGS.short())


def test_a_table_reaches_tensors_and_their_views(copy):
    first, second, out, y = torch.arange(8.0), torch.arange(100.0), torch.zeros(3, 8), torch.zeros(2, 8)
    copy([(first, out[2]), (second[40:], out[0])], y)
    assert torch.equal(y, torch.stack([first, second[40:48]]))
    assert torch.equal(out, torch.stack([y[1], torch.zeros(8), y[0]]))
    assert second.resize_(1000).shape == (1000,)


def test_a_table_and_an_argument_may_share_a_storage(copy):
    whole = torch.arange(24.0).view(3, 8)
    copy([(whole[0], whole[1])], whole[2:])
    assert torch.equal(whole, torch.arange(8.0).expand(3, 8))


def test_a_race_between_a_table_and_an_argument_is_found(copy):
    x, out, y = torch.ones(8), torch.zeros(8), torch.zeros(2, 8)
    with pytest.raises(HazardError, match="WAW hazard on global memory.*cores [01] and [01] race"):
        copy([(x, y[1]), (x, out)], y)
    assert not y.any() and not out.any()


def test_an_address_outside_every_live_tensor_is_an_error(copy):
    x, y, gone = torch.ones(8), torch.zeros(1, 8), torch.ones(1 << 24)
    address = gone[1 << 23 :].data_ptr()
    del gone
    for stray in (0, -64, address):
        with pytest.raises(SimError, match="points into none"):
            copy([(x, stray)], y)
    with pytest.raises(SimError, match="reads bytes 4 to 35 of the tensor at 0x.*, which has 32 bytes"):
        copy([(x[1:], x)], y)
