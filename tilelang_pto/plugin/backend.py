"""TileLang's two Ascend backends with our stages, and the simulator as a way to run a kernel."""

from __future__ import annotations

import dataclasses
import logging
import uuid
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any

from tilelang import tvm
from tilelang.ascend import target as ascend
from tilelang.backend import module as backends
from tilelang.backend.pass_pipeline import PassPipeline

from tilelang_pto import config
from tilelang_pto.diagnostics import log_once
from tilelang_pto.plugin import output, stages, state, virtual
from tilelang_pto.plugin.adapter import SimAdapter
from tilelang_pto.runtime import npu, printer
from tilelang_pto.tir.ub_buffers import keep_buffer_bounds

_lowering_ours: ContextVar[bool] = ContextVar("tilelang_pto.lowering_ours", default=False)


def _is_ours(context: backends.BackendContext) -> bool:
    return state.enabled() and context.name == "pto"


def normalize_ascend(target: Any) -> tvm.target.Target | None:
    """The name "ascend", also in a dict, is left to `output`. "asc" and a `Target` object keep their meaning."""
    if state.enabled():
        if isinstance(target, str) and target.strip() == "ascend":
            return output.undecided(ascend.normalize_ascend_target(target))
        if isinstance(target, dict) and target.get("kind") == "ascend" and "keys" not in target:
            return output.undecided(tvm.target.Target(target))
    return ascend.normalize_ascend_target(target)


def detect_ascend() -> tvm.target.Target | None:
    """What "auto" means on a machine with an NPU: stock TileLang on a real one, and "ascend" on the virtual one."""
    return normalize_ascend("ascend") if npu.is_active() else ascend._detect_ascend_target()


def extended(stock: backends.BackendModule) -> backends.BackendModule:
    """TileLang's PTO backend with our pipeline and the simulator."""
    codegen = stock.device_codegens["ascend"]

    def lower(mod: tvm.IRModule, target: tvm.target.Target) -> tvm.IRModule:
        return (stages.lower if state.enabled() else stock.pipelines["ascend"]._lower)(mod, target)

    def print_module(mod: tvm.IRModule, target: tvm.target.Target) -> Any:
        if state.enabled():
            return printer.checked_print(codegen.build_without_compile, mod, target)
        return codegen.build_without_compile(mod, target)

    def build_module(mod: tvm.IRModule, target: tvm.target.Target) -> Any:
        if state.enabled():  # Refuse bad text with its line, before the toolchain sees it.
            printer.check_for_device(mod, print_module(mod, target).inspect_source())
        return codegen.build(mod, target)

    printers = {"build": build_module, "build_without_compile": print_module}
    simulator = virtual.simulator(lambda: state.enabled() or npu.is_active())
    return dataclasses.replace(
        stock,
        pipelines={"ascend": PassPipeline("ascend", lower)},
        device_codegens={"ascend": dataclasses.replace(codegen, **printers)},
        execution_backends=(*stock.execution_backends, simulator),
    )


def with_our_stages(stock: backends.BackendModule) -> backends.BackendModule:
    """TileLang's AscendC backend. Only a target that `output` has marked takes our pipeline."""

    def lower(mod: tvm.IRModule, target: tvm.target.Target) -> tvm.IRModule:
        is_ours = state.enabled() and output.SIMD_CODE in target.keys
        return (stages.lower if is_ours else stock.pipelines["ascend"]._lower)(mod, target)

    return dataclasses.replace(stock, pipelines={"ascend": PassPipeline("ascend", lower)})


def _runs_our_stages(context: backends.BackendContext) -> bool:
    return _is_ours(context) or (state.enabled() and output.SIMD_CODE in context.target.keys)


def stamp(stock: Any, context: backends.BackendContext, pass_configs: Mapping[str, object] | None = None) -> Any:
    """The toolchain's part of a cache key, and ours."""
    simulated = context.execution_backend.name == "sim"
    found = {} if simulated else stock(context, pass_configs)
    if not (simulated or _runs_our_stages(context)):
        return found
    never_cached = (
        {} if config.current().dump_dir is None else {"never_cached": uuid.uuid4().hex}
    )  # A hit dumps nothing.
    return {**found, "tilelang_pto": state.fingerprint(), **never_cached}


def verify_for_ptodsl(stock: Any) -> Any:
    """The PTO printer's limits do not bind AscendC."""
    target = tvm.target.Target.current(allow_none=True)
    return (lambda mod: mod) if target and output.SIMD_CODE in target.keys else stock()


def lower_noting_whose(stock: Any, func_or_mod: Any, context: backends.BackendContext, **kwargs: Any) -> Any:
    with config.setting(_lowering_ours, _runs_our_stages(context)):
        return stock(func_or_mod, context, **kwargs)


def check_unless_ours(stock: Any, mod: tvm.IRModule) -> None:
    if not _lowering_ours.get():
        stock(mod)


def merge_keeping_bounds(stock: Any, *args: Any, **kwargs: Any) -> Any:
    merge = stock(*args, **kwargs)
    return keep_buffer_bounds(merge) if output.lowering_for_us() else merge


def missing_for_a_device(target: Any, target_host: Any, requested: str | None) -> list[str] | None:
    """What this machine lacks to run `target`, which is then simulated. None if the backend is not ours to choose."""
    if output.backend_name(requested) != "auto":
        return None
    context = backends.create_backend_context(output.or_default(target), target_host)
    if not _is_ours(context):
        return None
    may_be_ascendc = output.UNDECIDED in context.target.keys and config.current().output != "ptodsl"
    present = {"ptoas on PATH": output.has_ptoas() or may_be_ascendc, "NPU": output.has_npu()}
    return [name for name, found in present.items() if not found]


def choose_execution_backend(stock: Any, target: Any, target_host: Any, requested: str | None, verbose: Any) -> Any:
    if missing := missing_for_a_device(target, target_host, requested):
        log_once(f"found no {' and no '.join(missing)}, so Ascend kernels run in the simulator")
    elif missing is not None:
        log_once("found ptoas and an NPU, so Ascend kernels run on the device", logging.INFO)
    return stock(target, target_host, "sim" if missing else requested, verbose)


def create_adapter(stock: Any, kernel: Any, func: Any, out_idx: Any, artifact: Any, *args: Any) -> Any:
    if kernel.execution_backend == "sim":
        return SimAdapter(kernel, func, out_idx, artifact)
    if _is_ours(kernel.backend_context):  # The "pto" adapter builds from the text.
        printer.check_for_device(artifact.device_mod, artifact.kernel_source)
    return stock(kernel, func, out_idx, artifact, *args)
