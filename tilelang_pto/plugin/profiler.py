"""TileLang's profiler and autotuner on modelled time."""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
import math
import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from tilelang.utils import device
from tilelang.utils.tensor import TensorSupplyType
from torch.utils._python_dispatch import TorchDispatchMode

from tilelang_pto import config
from tilelang_pto.diagnostics import log_once
from tilelang_pto.plugin import backend, state, virtual
from tilelang_pto.plugin.adapter import SimAdapter
from tilelang_pto.runtime import clock, npu

_tuning: ContextVar[bool] = ContextVar("tilelang_pto.tuning", default=False)
_HOST_TIME = "do_bench saw no kernel and no torch operator, so it returns the host's time"
#: The profiler's name for each pipe of a cube, and of a vector core.
_PIPES = {
    "aic": {"mad": "M", "scalar": "S", "mte1": "MTE1", "mte2": "MTE2", "mte3": "MTE3", "fixpipe": "FIX"},
    "aiv": {"vec": "V", "scalar": "S", "mte2": "MTE2", "mte3": "MTE3"},
}


@dataclasses.dataclass(frozen=True)
class _Profile:
    """What `do_bench(backend="msprof_detail")` returns. `aiv_vec` and its like are shares of the cores' cycles."""

    dur_ns: float
    _watch: clock.Stopwatch = dataclasses.field(repr=False)

    def __getattr__(self, name: str) -> float:
        kind, _, pipe = name.partition("_")
        if kind not in _PIPES or pipe not in (*_PIPES[kind], "total_cycles"):
            raise AttributeError(name)
        total = busy = 0.0
        for kernel in self._watch.kernels:
            tracks = [track for track in kernel.tracks if (track.core == "cube") == (kind == "aic")]
            total += kernel.cycles * bool(tracks)
            busy += max((track.busy for track in tracks if track.pipe == _PIPES[kind].get(pipe)), default=0)
        return round(total) if pipe == "total_cycles" else busy / (total or 1)

    @property
    def dur_us(self) -> float:
        return self.dur_ns / 1e3

    def tflops(self, flops: float) -> float:
        return flops / self.dur_ns / 1e3

    def gbps(self, size: float) -> float:
        return size / self.dur_ns


class _ChargingOperators(TorchDispatchMode):
    """Without the virtual NPU, the CPU's tensors stand for a device's."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Otherwise torch imports its compiler, which takes a second."""
        return False

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        clock.charge_operator(op, args, kwargs or {}, result)
        return result


def tune_in_the_simulator(stock: Any, *args: Any, **kwargs: Any) -> Any:
    """The autotuner settles its target and its backend before it has a kernel, and would take a device's."""
    given = inspect.signature(stock).bind(*args, **kwargs).arguments
    if state.enabled() and not npu.is_active():
        if virtual.finds_no_target(given.get("target")):
            given["target"] = "ascend"
        if backend.missing_for_a_device(*map(given.get, ("target", "target_host", "execution_backend"))):
            given["execution_backend"] = "sim"
    return stock(**given)


def time_a_candidate(stock: Any, *args: Any, **kwargs: Any) -> Any:
    with config.setting(_tuning, True):
        return stock(*args, **kwargs)


def bench_unread(stock: Any, profiler: Any, *args: Any, **kwargs: Any) -> Any:
    """Nobody reads what a kernel makes of the profiler's own inputs, or of the autotuner's, so it need not run."""
    given = inspect.signature(stock).bind(profiler, *args, **kwargs).arguments
    is_unread = given.get("func") is None and (given.get("input_tensors") is None or _tuning.get())
    if not (is_unread and isinstance(profiler.adapter, SimAdapter)) or profiler.adapter.build.needs_data:
        return stock(profiler, *args, **kwargs)
    shapes = ([getattr(size, "value", size) for size in parameter.shape] for parameter in profiler.params)
    if sum(math.prod(size for size in shape if isinstance(size, int)) for shape in shapes) > clock.MOST_BYTES_RUN:
        profiler = dataclasses.replace(profiler, supply_type=TensorSupplyType.Zero)  # Drawing takes longer than timing.
    with clock.results_unread():
        return stock(profiler, *args, **kwargs)


def modelled_bench(stock: Any, fn: Callable[[], Any], **settings: Any) -> Any:
    """The model gives the same time for every run, so one is enough."""
    if not (state.enabled() or npu.is_active()) or isinstance(settings["device_idx"], int):  # That is a CUDA device.
        return stock(fn, **settings)
    has_device = not npu.is_active() and device.get_current_device() is not None
    start = time.perf_counter()
    operators = contextlib.nullcontext() if has_device or npu.is_active() else _ChargingOperators()
    with clock.benchmark() as watch, operators:
        fn()
    if has_device and not watch.kernels:
        return stock(fn, **settings)
    if not watch.microseconds:
        log_once(_HOST_TIME)
    milliseconds, quantiles = watch.microseconds / 1e3 or (time.perf_counter() - start) * 1e3, settings["quantiles"]
    if settings["backend"] == "msprof_detail":
        return _Profile(milliseconds * 1e6, watch)
    return [milliseconds] * len(quantiles) if len(quantiles or ()) > 1 else milliseconds
