"""TileLang's caches on the virtual NPU. They hold a device's library, and a simulated kernel has none."""

from __future__ import annotations

import json
from typing import Any

import tilelang
from tilelang import tvm
from tilelang.autotuner.param import AutotuneResult
from tilelang.backend.module import BackendContext, create_backend_context
from tilelang.cache.kernel_cache import KernelCache

from tilelang_pto.plugin.adapter import SimKernelCache
from tilelang_pto.runtime import npu

_FIGURES = ("config", "latency", "ref_latency")


def simulates(target: Any) -> bool:
    return npu.is_active() and isinstance(target, tvm.target.Target) and target.kind.name == "ascend"


def tunes_on_the_model(tuner: Any) -> bool:
    return simulates(tuner.compile_args.target) or bool(tuner.compile_args.execution_backend == "sim")


def register() -> None:
    for caches in (tilelang.cache._ascend_dispatch_map, tilelang.cache._pto_dispatch_map):
        caches.update(dict.fromkeys(["sim", *(caches if npu.is_active() else ())], SimKernelCache()))


def save_kernel(stock: Any, cache: KernelCache, key: str, kernel: Any, *args: Any, **kwargs: Any) -> Any:
    return stock(SimKernelCache() if simulates(kernel.target) else cache, key, kernel, *args, **kwargs)


def load_kernel(stock: Any, cache: KernelCache, path: str, context: BackendContext, *args: Any) -> Any:
    if simulates(context.target):
        cache, context = SimKernelCache(), create_backend_context(context.target, context.target_host, "sim")
    return stock(cache, path, context, *args)


def save_winner(stock: Any, tuner: Any, key: str, result: AutotuneResult) -> None:
    """Only the choice is kept here. Its kernel is in the simulator's cache."""
    if not tunes_on_the_model(tuner) and result.kernel.execution_backend != "sim":
        return stock(tuner, key, result)
    entry = {"func": tvm.ir.save_json(result.func), **{name: getattr(result, name) for name in _FIGURES}}
    tuner.write_cache_dir.mkdir(parents=True, exist_ok=True)
    text = json.dumps(entry, default=str)
    if json.loads(text)["config"] == result.config:  # Otherwise it would come back changed.
        KernelCache._safe_write_file(str(tuner.write_cache_dir / f"{key}.json"), "w", lambda file: file.write(text))


def load_winner(stock: Any, tuner: Any, key: str) -> AutotuneResult | None:
    if not tunes_on_the_model(tuner):
        return stock(tuner, key)
    if not (path := tuner.write_cache_dir / f"{key}.json").exists():
        return None
    figures = json.loads(path.read_text())
    func = tvm.ir.load_json(figures.pop("func"))
    kernel = tuner.compile_args.compile_program(func).update_tuner_result(**figures)
    return AutotuneResult(func=func, kernel=kernel, libcode=kernel.get_kernel_source(), **figures)
