"""Tests that need the virtual NPU: `tilelang-pto exec -m pytest tests/runtime/npu/inside.py`."""

import copy
import ctypes
import io
import pickle

import numpy as np
import pytest
import tilelang
import tilelang.ascend.language as T
import torch
import torch_npu
from tilelang.autotuner import AutoTuner
from tilelang.profiler import do_bench
from torch import nn

import tilelang_pto
from tests.runtime import kernels
from tilelang_pto.diagnostics import log_once
from tilelang_pto.isa import numerics
from tilelang_pto.runtime import clock, npu
from tilelang_pto.sim import SimError

NPU = torch.device("npu:0")
X = torch.arange(128.0).view(2, 64)


@pytest.fixture(scope="module")
def doubled():
    return tilelang.compile(kernels.doubled, out_idx=[1])


def test_the_device():
    properties = torch_npu.npu.get_device_properties(torch.npu.current_device())
    assert (properties.cube_core_num, properties.vector_core_num) == (32, 64)
    assert torch.npu.is_available() and torch.accelerator.current_accelerator().type == "npu"
    with torch.device("npu"):
        made = [torch.ones(2), torch.tensor([1, 2]) + 1, nn.Linear(2, 2).weight]
    made += [X.npu(), X.to("npu"), torch.rand(2, device=NPU), torch.from_dlpack(X.npu())]
    assert all(tensor.device == NPU for tensor in made) and type(X.npu()) is torch.Tensor
    assert repr(made[1]) == "tensor([2, 3], device='npu:0')"
    with pytest.raises(RuntimeError, match="there is no npu:1"):
        X.to("npu:1")


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.T @ x,
        lambda x: torch.func.grad(lambda x: (x.sgn() * x).sum())(x),
        lambda x: (x.int() & 6) >> 1,
        lambda x: (x.byte() & 0x1F3) % 300,
        lambda x: x[x % 3 == 1],
        lambda x: x[torch.tensor([1, 0])].topk(3).indices,
        lambda x: x.to(torch.float8_e4m3fn).view(torch.uint8).view(torch.float4_e2m1fn_x2).clone().view(torch.uint8),
        lambda x: torch.add(x, x, out=x.new_empty(0)),
        lambda x: torch.fft.fft(x).conj() + 1,
        lambda x: nn.functional.conv1d(x[None], x[None, :, :3]),
    ],
)
def test_an_operator_gives_what_it_gives_on_the_cpu(function):
    result = function(X.npu())
    assert result.device == NPU and torch.equal(result.cpu(), function(X))


def test_views_share_memory_and_transfers_do_not():
    x = X.npu()
    x.T[3].zero_()
    x.cpu().fill_(1)
    assert x[:, 2:4].tolist() == [[2, 0], [66, 0]] and X[0, 3] == 3
    assert x[1].data_ptr() == x.data_ptr() + 256


def test_views_follow_a_resize():
    before, x = torch.npu.memory_allocated(), torch.zeros(4, device="npu")
    view = x[1:3]
    x.resize_(1000).fill_(3)
    assert view.data_ptr() == x.data_ptr() + 4 and view.tolist() == [3, 3]
    assert torch.npu.memory_allocated() == before + 4000
    x.untyped_storage().resize_(0)
    assert torch.npu.memory_allocated() == before
    x.untyped_storage().resize_(4000)
    assert x.fill_(5).sum() == 5000 and view.data_ptr() == x.data_ptr() + 4 and view.tolist() == [5, 5]


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_a_recurrent_layer_matches_the_cpu(kind):
    def run(model, x):
        (y := model.to(x.device)(x / 99)[0]).square().sum().backward()
        return [value.cpu() for value in (y, *(weight.grad for weight in model.parameters()))]

    model = kind(64, 4)
    torch.testing.assert_close(run(copy.deepcopy(model), X.npu()), run(model, X))


def test_a_stream_is_a_context():
    with torch.npu.Stream() as side:
        assert torch.npu.current_stream() is side
    assert torch.npu.current_stream() is torch.npu.default_stream()


@pytest.mark.parametrize("mix", [torch.add, lambda a, b: a @ b.T, lambda a, b: torch.cat([a, b])])
def test_devices_do_not_mix(mix):
    with pytest.raises(RuntimeError, match="same device"):
        mix(X.npu(), X)


def test_pinned_memory():
    assert X.pin_memory().is_pinned() and torch.zeros(2, pin_memory=True).is_pinned() and not X.is_pinned()
    assert torch.equal(X.pin_memory().npu(non_blocking=True).to("cpu", non_blocking=True), X)


def test_saving_and_copying_keep_the_device():
    torch.save(x := X.npu(), file := io.BytesIO())
    for again in (torch.load(io.BytesIO(file.getvalue())), pickle.loads(pickle.dumps(x)), copy.deepcopy(x)):
        assert again.device == NPU and torch.equal(again, x) and again.data_ptr() != x.data_ptr()


def test_the_npu_has_its_own_generator():
    torch.manual_seed(1)
    first, on_cpu = torch.rand(4, device="npu"), torch.rand(4)
    torch.manual_seed(1)
    assert torch.equal(torch.rand(4), on_cpu) and torch.equal(torch.rand(4, device="npu"), first)
    assert not torch.equal(torch.rand(4, device="npu"), first)
    generator = torch.Generator(device="npu").manual_seed(1)
    assert generator.device == NPU and torch.equal(torch.rand(4, device="npu", generator=generator), first)
    assert torch.Generator().device.type == "cpu" and isinstance(torch.default_generator, torch.Generator)


def test_memory_statistics():
    torch.npu.reset_peak_memory_stats()
    before, view = torch.npu.memory_allocated(), torch.empty(1000, device="npu")[1:]
    assert torch.npu.memory_allocated() == before + 4000
    del view
    assert (torch.npu.memory_allocated(), torch.npu.max_memory_allocated()) == (before, before + 4000)


def test_autocast():
    x = X.npu()
    with torch.autocast("npu", torch.bfloat16):
        product = x @ x.T
        assert (product.dtype, product.softmax(0).dtype, (X @ X.T).dtype) == (torch.bfloat16, *[torch.float32] * 2)


def test_training_through_a_kernel_matches_the_cpu(doubled):
    class Doubled(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: doubled(x))
        backward = staticmethod(lambda ctx, grad: doubled(grad.contiguous()))

    def trained(model, device, double):
        optimizer = torch.optim.SGD(model.to(device).parameters(), lr=1e-5, momentum=0.9)
        for _ in range(2):
            optimizer.zero_grad()
            double(model(X.to(device))).square().mean().backward()
            optimizer.step()
        return model.weight.cpu()

    model = nn.Linear(64, 64)
    want = trained(copy.deepcopy(model), "cpu", lambda x: x * 2)
    assert not torch.allclose(want, model.weight)
    torch.testing.assert_close(trained(model, "npu", Doubled.apply), want)


@pytest.mark.parametrize(
    "target, backend, is_ptodsl",
    [(None, "tvm_ffi", True), ("ascend", "cython", True), ("asc", "pto", True), ("asc", None, False)],
)
def test_every_target_and_backend_runs(target, backend, is_ptodsl):
    kernel = tilelang.compile(kernels.doubled, out_idx=[1], target=target, execution_backend=backend)
    assert kernel.execution_backend == "sim"  # which is a part of the cache's key
    assert ("@pto.jit" in kernel.get_kernel_source()) == is_ptodsl
    assert torch.equal(kernel(X.npu()), X.npu() * 2)


def test_outputs_are_ordinary_npu_tensors(doubled):
    assert doubled(X[:0].npu()).shape == (0, 64)
    assert doubled(X.npu()).resize_(500).device == NPU


def test_a_kernel_checks_where_its_tensors_are(doubled, caplog):
    with pytest.raises(ValueError, match="Y is on the CPU"):
        tilelang.compile(kernels.doubled)(X.npu(), X.clone())
    assert torch.equal(doubled(X), X * 2) and "a device does not" in caplog.text


def test_a_host_mapped_tensor_must_be_registered(monkeypatch):
    kernel, x, pinned = tilelang.compile(kernels.to_the_host), X[0, :8].npu(), torch.zeros(16, pin_memory=True)
    acl, mapped = ctypes.CDLL("libascendcl.so"), ctypes.c_void_p()
    assert acl.aclrtHostRegister(pinned.data_ptr(), 64, 0, ctypes.byref(mapped)) == 0
    kernel(x, pinned[8:])
    assert mapped.value == pinned.data_ptr() and acl.aclrtHostUnregister(pinned.data_ptr()) == 0
    with pytest.raises(ValueError, match="Y is host-mapped"):
        kernel(x, pinned[:8])
    monkeypatch.setenv("PYTORCH_NPU_ALLOC_CONF", "pinned_mem_register:True")
    kernel(x, pinned[:8])
    assert torch.equal(pinned, X[0, :8].repeat(2))


def test_the_autotuner_keeps_its_winner_apart_from_a_devices(monkeypatch, tmp_path):
    def tunable(size):
        return kernels.copied(size)

    monkeypatch.setattr(tilelang.env, "TILELANG_CACHE_DIR", str(tmp_path))
    tuner = AutoTuner(tunable, [{"size": 64}]).set_compile_args(out_idx=[1], target="asc")
    trials = []
    for _ in range(2):
        AutoTuner._memory_cache.clear()
        assert torch.equal(tuner.run(on_trial=trials.append).kernel(X[0].npu()).cpu(), X[0])
    assert [trial["status"] for trial in trials] == ["ok", "cache_hit"]
    ours = tuner.generate_cache_key({}, {})
    monkeypatch.setattr(npu, "_active", False)
    assert tuner.generate_cache_key({}, {}) != ours


def test_a_table_reaches_the_npu_and_not_the_cpu():
    kernel, x, out = tilelang.compile(kernels.through_table, out_idx=[1]), X.npu(), torch.zeros(8, device="npu")
    kernel(torch.tensor([[x[1].data_ptr(), out.data_ptr()]], device="npu"))
    assert torch.equal(out, x[1, :8])
    with pytest.raises(SimError, match="points into none"):
        kernel(torch.tensor([[X.data_ptr(), out.data_ptr()]], device="npu"))


def test_a_graph_does_its_work_only_when_it_is_replayed(doubled):
    x, graph, stream = X.npu(), torch.npu.NPUGraph(), torch.npu.Stream()
    with torch.npu.stream(stream), torch.npu.graph(graph):
        assert torch.npu.current_stream() is stream and torch.npu.is_current_stream_capturing()
        y = doubled(x.add_(1)).int()
        with pytest.raises(RuntimeError, match="being captured"):
            y[0, 0].item()
    assert torch.equal(x.cpu(), X)
    graph.replay()
    graph.replay()
    assert torch.equal(y.cpu(), ((X + 2) * 2).int())


@pytest.mark.parametrize("name", ["exp", "log", "sqrt"])
def test_torch_rounds_as_the_simulated_instruction_does(name):
    x = torch.linspace(0.01, 20, 4000).reshape(40, 100).t()
    wanted = torch.from_numpy(numerics.flushing(getattr(np, name))(x.numpy()))
    function, on_device = getattr(torch, name), x.npu()
    assert torch.equal(function(on_device).cpu(), wanted)
    assert torch.equal(function(on_device, out=torch.empty(0, device="npu")).cpu(), wanted)
    assert torch.equal(getattr(on_device, name + "_")().cpu(), wanted) and on_device.stride() == x.stride()


@pytest.mark.parametrize(
    "product",
    [
        lambda a, b: torch.einsum("...d,...d->...", a, b),
        lambda a, b: a[:1] @ b.T,
        lambda a, b: a @ b[0],
        lambda a, b: torch.addmm(a[0, :4], a, b[:4].T, beta=2, alpha=0.5),
        lambda a, b: torch.baddbmm(a[:, :1, None], a[:, None], b[..., None]),
    ],
)
def test_a_thin_product_keeps_its_accuracy_over_a_long_sum(product):
    a, b = torch.randn(2, 32, 4096, generator=torch.Generator().manual_seed(0))
    assert torch.equal(product(a.npu(), b.npu()).cpu(), product(a.double(), b.double()).float())


def test_benchmarks_and_events_give_the_modelled_time(doubled, caplog):
    x, results = X.npu(), []
    log_once.cache_clear()
    wanted = tilelang_pto.simulate(kernels.doubled, X, torch.empty_like(X), timing=True).kernel_us / 1e3
    assert do_bench(lambda: results.append(doubled(x)), backend="msprof", _n_repeat=50) == pytest.approx(wanted)
    assert len(results) == 1 and torch.equal(results[0].cpu(), 2 * X)
    assert "times are modelled for a 950PR" in caplog.text
    assert 0 < do_bench(lambda: doubled(x), backend="msprof_detail").aiv_vec < 1
    start, middle, end = (torch.npu.Event(enable_timing=True) for _ in range(3))
    start.record()
    y = doubled(doubled(x))
    middle.record()
    y = y + x
    end.record()
    assert start.elapsed_time(middle) == pytest.approx(2 * wanted) and torch.equal(y.cpu(), 5 * X)
    assert middle.elapsed_time(end) * 1e3 == pytest.approx(2 + 3 * X.nbytes / 1.6e6)


@pytest.mark.parametrize(
    "read", [lambda y: y.item(), lambda y: y.tolist(), lambda y: y.cpu().numpy(), lambda y: torch.zeros(()).copy_(y)]
)
def test_a_benchmark_computes_what_the_host_reads(doubled, monkeypatch, read):
    monkeypatch.setattr(clock, "MOST_BYTES_RUN", 0)
    x, seen = X.npu(), []
    do_bench(lambda: seen.append(read(doubled(x)[0, 3])))
    assert seen == [6]


def test_a_kernel_that_is_sized_for_a_device_starts():
    @T.prim_func
    def long(X: T.Tensor((1,), "int32")):
        with T.Kernel(1):
            for i in T.serial(200_000_000):
                T.device_assert(i < X[0], "it began")

    kernel = tilelang.compile(long)
    with pytest.raises(SimError, match="it began"):
        kernel(torch.ones(1, dtype=torch.int32, device="npu"))
