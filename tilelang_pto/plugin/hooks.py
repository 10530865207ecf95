"""Every place where the plugin hooks into TileLang. Inside `disabled()` each hook defers to what it replaced."""

from __future__ import annotations

import dataclasses
import functools
import importlib
import logging
import uuid
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any

import tilelang
import z3
from tilelang import tvm
from tilelang.ascend import target as ascend
from tilelang.ascend.transform import z3_scheduler
from tilelang.autotuner import tuner
from tilelang.backend import module as backends
from tilelang.backend.execution_backend import ExecutionBackendSpec
from tilelang.backend.pass_pipeline import PassPipeline
from tilelang.backend.target import register_target_execution_normalizer, register_target_normalizer
from tilelang.language.eager.builder import Builder

from tilelang_pto import config
from tilelang_pto.plugin import (
    allocation_sites,
    folding,
    interrupts,
    output,
    parameters,
    pipeline,
    routing,
    scheduling,
    state,
)
from tilelang_pto.plugin.adapter import SimAdapter, SimKernelCache
from tilelang_pto.runtime import errors, printer
from tilelang_pto.transform.barriers import keep_buffer_bounds

# Each of these modules is hidden behind a function of the same name.
_jit: Any = importlib.import_module("tilelang.jit")
_lower = importlib.import_module("tilelang.engine.lower")

_lowering_ours: ContextVar[bool] = ContextVar("tilelang_pto.lowering_ours", default=False)


def install() -> None:
    register_target_normalizer("ascend", _normalize_ascend, override=True)
    register_target_execution_normalizer("tilelang_pto", routing.for_execution_backend)
    backends._BACKENDS["pto"] = _extended(backends.get_backend("pto"))
    errors.carry_errors_through_tvm()
    interrupts.let_interrupts_through()
    folding.keep_float_zeros()

    _wrap(tvm.script.tirx, "sblock_alloc_buffer", allocation_sites.noting_depth)
    _wrap(tilelang._ffi_api, "Persistent", allocation_sites.noting_persistent_loop)
    _wrap(Builder, "prim_func_arg", parameters.trace_parameter)
    _wrap(Builder, "get", parameters.finish_trace)

    _wrap(tilelang.cache, "cached", routing.cached)
    _wrap(_jit, "cached", routing.cached)
    _wrap(_jit, "_par_compile_process", routing.in_processes)
    _wrap(_jit.JITKernel, "__init__", routing.make_kernel)
    _wrap(_lower, "lower_with_context", routing.lower)
    _wrap(_lower, "lower_to_host_device_ir", _lower_noting_whose)
    _wrap(_lower, "PreLowerSemanticCheck", _check_unless_ours)
    _wrap(tilelang.ascend.transform, "MergeUBAllocations", _merge_keeping_bounds)

    _wrap(tilelang.ascend.transform, "AutoSchedule", scheduling.with_fewer_questions)
    _wrap(tilelang.ascend.transform, "InsertSync", scheduling.with_fewer_questions)
    _wrap(z3_scheduler, "z3_schedule_python", scheduling.schedule_sequence)
    _wrap(z3_scheduler, "z3_schedule_loop_python", scheduling.schedule_loop)
    _wrap(z3.Solver, "check", scheduling.check_period)

    _wrap(tilelang.cache, "_resolve_cache_dispatch", _choose_execution_backend)
    _wrap(_jit.JITKernel, "_create_adapter_from_artifact", _create_adapter)
    tilelang.cache._pto_dispatch_map["sim"] = SimKernelCache()

    _jit.JITImpl._kernel_cache = _PerFingerprint("_kernel_cache")
    _jit.JITImpl._call_form_cache = _PerFingerprint("_call_form_cache")
    # par_compile makes the task of its threads or processes with `partial`, in the caller's thread.
    _jit.partial = state.WithCallerState

    tuner.AutoTuneImpl._tuner_cache = _PerFingerprint("_tuner_cache")
    _wrap(tuner.AutoTuner, "generate_cache_key", _tuning_key)
    _wrap(tuner.AutoTuner, "_prepare_compile_execution", _tune_with_caller_state)


def _wrap(owner: Any, name: str, hook: Callable[..., Any]) -> None:
    """Replace `owner.name` with `hook`, which gets the original as its first argument."""
    stock = getattr(owner, name)
    setattr(owner, name, functools.wraps(stock)(lambda *args, **kwargs: hook(stock, *args, **kwargs)))


def _is_ours(context: backends.BackendContext) -> bool:
    return state.enabled() and context.name == "pto"


def _normalize_ascend(target: Any) -> tvm.target.Target | None:
    """The name "ascend", also in a dict, is left to `output`. "asc" and a `Target` object keep their meaning."""
    if state.enabled():
        if isinstance(target, str) and target.strip() == "ascend":
            return output.undecided(ascend.normalize_ascend_target(target))
        if isinstance(target, dict) and target.get("kind") == "ascend" and "keys" not in target:
            return output.undecided(tvm.target.Target(target))
    return ascend.normalize_ascend_target(target)


def _extended(stock: backends.BackendModule) -> backends.BackendModule:
    """TileLang's PTO backend with our pipeline, the simulator, and our part of the cache key."""
    codegen = stock.device_codegens["ascend"]

    def lower(mod: tvm.IRModule, target: tvm.target.Target) -> tvm.IRModule:
        return (pipeline.lower if state.enabled() else stock.pipelines["ascend"]._lower)(mod, target)

    def print_module(mod: tvm.IRModule, target: tvm.target.Target) -> Any:
        if state.enabled():
            return printer.checked_print(codegen.build_without_compile, mod, target)
        return codegen.build_without_compile(mod, target)

    def build_module(mod: tvm.IRModule, target: tvm.target.Target) -> Any:
        if state.enabled():  # Refuse bad text with its line, before the toolchain sees it.
            print_module(mod, target)
        return codegen.build(mod, target)

    def stamp(execution_backend: str, pass_configs: Mapping[str, object]) -> dict[str, str]:
        found = {} if execution_backend == "sim" else dict(stock.get_toolchain_stamp(execution_backend, pass_configs))
        if state.enabled():
            found["tilelang_pto"] = state.fingerprint()
            if config.current().dump_dir is not None:
                found["never_cached"] = uuid.uuid4().hex  # a hit would write no dump
        return found

    printers = {"build": build_module, "build_without_compile": print_module}
    simulator = ExecutionBackendSpec("sim", supports_target=lambda _: state.enabled())
    return dataclasses.replace(
        stock,
        pipelines={"ascend": PassPipeline("ascend", lower)},
        device_codegens={"ascend": dataclasses.replace(codegen, **printers)},
        execution_backends=(*stock.execution_backends, simulator),
        toolchain_stamp=stamp,
    )


def _lower_noting_whose(stock: Any, func_or_mod: Any, context: backends.BackendContext, **kwargs: Any) -> Any:
    """Tell the next hook, which is not given the target, whether the kernel is ours."""
    token = _lowering_ours.set(_is_ours(context))
    try:
        return stock(func_or_mod, context, **kwargs)
    finally:
        _lowering_ours.reset(token)


def _check_unless_ours(stock: Any, mod: tvm.IRModule) -> None:
    """This check runs before any pipeline, and would refuse loops that we take. Our pipeline calls it later."""
    if not _lowering_ours.get():
        stock(mod)


def _merge_keeping_bounds(stock: Any, *args: Any, **kwargs: Any) -> Any:
    """The merge forgets which buffer an address is in, and barrier placement needs to know."""
    merge = stock(*args, **kwargs)
    target = tvm.target.Target.current(allow_none=True)
    return keep_buffer_bounds(merge) if state.enabled() and target and ascend.target_is_pto(target) else merge


def _choose_execution_backend(stock: Any, target: Any, target_host: Any, requested: str | None, verbose: Any) -> Any:
    """Make "auto" TileLang's own choice where it can build and run, and the simulator elsewhere."""
    if str(requested or tilelang.env.get_default_execution_backend()).lower() == "auto":
        target = tilelang.env.get_default_target() if target is None else target
        if _is_ours(backends.create_backend_context(target, target_host)):
            present = {"ptoas on PATH": output.has_ptoas(), "NPU": output.has_npu()}
            missing = " and no ".join(name for name, found in present.items() if not found)
            _log_choice(missing)
            requested = "sim" if missing else requested
    return stock(target, target_host, requested, verbose)


@functools.cache
def _log_choice(missing: str) -> None:
    logger = logging.getLogger("tilelang_pto")
    if missing:
        logger.warning("tilelang_pto: found no %s, so Ascend kernels run in the simulator", missing)
    else:
        logger.info("tilelang_pto: found ptoas and an NPU, so Ascend kernels run on the device")


def _create_adapter(stock: Any, kernel: Any, func: Any, out_idx: Any, artifact: Any, *args: Any) -> Any:
    if kernel.execution_backend == "sim":
        return SimAdapter(func, out_idx, artifact)
    return stock(kernel, func, out_idx, artifact, *args)


def _tuning_key(stock: Any, autotuner: Any, parameters: Any, extra_parameters: dict[str, Any]) -> str | None:
    """The autotuner keeps its winners in a disk cache of its own."""
    if state.enabled() and "pto" in getattr(autotuner.compile_args.target, "keys", ()):
        extra_parameters = {**extra_parameters, "tilelang_pto": f"{state.fingerprint()} {output.has_ptoas()}"}
    return stock(autotuner, parameters, extra_parameters)


def _tune_with_caller_state(stock: Any, autotuner: Any, *, compile_func: Any, **kwargs: Any) -> Any:
    return stock(autotuner, compile_func=state.WithCallerState(compile_func), **kwargs)


class _PerFingerprint:
    """Turns a cache attribute of `@tilelang.jit` or `@autotune` functions into one cache for each set of options."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._ours = f"{name}_by_fingerprint"

    def __get__(self, function: Any, _owner: type) -> Any:
        if function is None:
            return self
        stock = vars(function)[self._name]
        if not state.enabled():
            return stock
        return vars(function).setdefault(self._ours, {}).setdefault(state.fingerprint(), type(stock)())

    def __set__(self, function: Any, cache: Any) -> None:
        vars(function).update({self._name: cache, self._ours: {}})
