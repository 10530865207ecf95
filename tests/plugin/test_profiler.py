"""TileLang's profiler and autotuner with no device, outside `exec`."""

from unittest import mock

import pytest
import tilelang
import tilelang.ascend.language as T
import torch
from tilelang.autotuner import AutoTuner
from tilelang.profiler import do_bench

import tilelang_pto
from tilelang_pto.diagnostics import log_once
from tilelang_pto.runtime import clock
from tilelang_pto.runtime.compiled import Build

SIZE = 1 << 16


def moved(tile):
    @T.prim_func
    def main(X: T.Tensor((SIZE,), "float32"), Y: T.Tensor((SIZE,), "float32")):
        with T.Kernel(1):
            x = T.alloc_shared((tile,), "float32")
            for i in T.serial(SIZE // tile):
                T.copy(X[i * tile], x)
                T.copy(x, Y[i * tile])

    return main


@T.prim_func
def looked_up(X: T.Tensor((SIZE,), "float32"), Y: T.Tensor((64,), "float32")):
    with T.Kernel(1):
        x = T.alloc_shared((64,), "float32")
        T.copy(X[T.cast(X[0], "int32") * 64], x)
        T.copy(x, Y)


@pytest.fixture(scope="module")
def kernel():
    return tilelang.compile(moved(8192), target="ascend", out_idx=[1])


def test_the_profiler_gives_the_modelled_time_and_says_so(kernel, caplog):
    log_once.cache_clear()
    x = torch.rand(SIZE)
    report = tilelang_pto.simulate(moved(8192), x, torch.empty(SIZE), timing=True)
    assert kernel.get_profiler().do_bench() == pytest.approx(report.kernel_us / 1e3)
    assert "times are modelled for a 950PR" in caplog.text
    assert do_bench(lambda: kernel(kernel(x)), quantiles=[0.5, 0.9]) == pytest.approx([report.kernel_us / 500] * 2)
    with tilelang_pto.options(machine={"launch_us": 12}):
        assert do_bench(lambda: kernel(x)) == pytest.approx((report.kernel_us + 10) / 1e3)
    assert do_bench(lambda: x + 1) * 1e3 == pytest.approx(2 + 2 * x.nbytes / 1.6e6)


@pytest.mark.parametrize(("dtype", "rate"), [(torch.bfloat16, 8192), (torch.float32, 512)])
def test_a_torch_product_runs_at_the_cubes_rate_for_its_type(dtype, rate):
    x = torch.empty((4096, 4096), dtype=dtype, device="meta")
    assert do_bench(lambda: x @ x) * 1e3 == pytest.approx(2 + 2 * 4096**3 / (32 * rate * 1650))


def test_a_large_kernel_is_run_only_if_its_results_can_be_read(monkeypatch):
    kernel, x, y = tilelang.compile(moved(8192), target="ascend"), torch.arange(1.0, SIZE + 1), torch.zeros(2, SIZE)
    monkeypatch.setattr(clock, "MOST_BYTES_RUN", SIZE)
    time = do_bench(lambda: kernel(x, y[0]))
    assert kernel.get_profiler().do_bench(input_tensors=[x, y[1]]) == time
    assert (y == x).all()
    second = tilelang.compile(looked_up, target="ascend", out_idx=[1])
    assert second.get_profiler(tilelang.TensorSupplyType.Zero).do_bench() > 0
    monkeypatch.setattr(torch.Tensor, "uniform_", None)  # No inputs are drawn either.
    with mock.patch.object(Build, "run", autospec=True, side_effect=Build.run) as run:
        assert kernel.get_profiler().do_bench() == time
    assert [call.kwargs.get("timing") for call in run.call_args_list] == ["only"]


def test_the_autotuner_picks_by_modelled_time_and_keeps_the_winner_from_a_device(monkeypatch, tmp_path):
    monkeypatch.setattr(tilelang.env, "TILELANG_CACHE_DIR", str(tmp_path))

    @tilelang.autotune(configs=[{"tile": 256}, {"tile": 8192}])
    @tilelang.jit(out_idx=[1])
    def tuned(tile=256):
        return moved(tile)

    best, x = tuned(), torch.rand(SIZE)
    assert best.config == {"tile": 8192} and torch.equal(best(x), x)
    assert best.latency == pytest.approx(do_bench(lambda: best(x)))

    def key():
        return AutoTuner(moved, [{"tile": 256}]).set_compile_args(target="ascend").generate_cache_key({}, {})

    modelled = key()
    monkeypatch.setattr(tilelang_pto.plugin.output, "has_npu", lambda: True)
    assert key() != modelled
