"""Every place where the plugin hooks into TileLang. Inside `disabled()` each hook defers to what it replaced."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from typing import Any

import tilelang
import tvm_ffi
import z3
from tilelang import tvm
from tilelang.ascend import debug
from tilelang.ascend import transform as passes
from tilelang.ascend.transform import z3_scheduler
from tilelang.autotuner import tuner
from tilelang.backend import module as backends
from tilelang.backend.target import (
    register_target_detector,
    register_target_execution_normalizer,
    register_target_normalizer,
)
from tilelang.cache.kernel_cache import KernelCache
from tilelang.engine import host_mapped
from tilelang.language.eager.builder import Builder
from tilelang.profiler import Profiler, bench
from tvm.tirx.script import builder as script

from tilelang_pto.diagnostics import VectorizeError
from tilelang_pto.plugin import (
    allocation_sites,
    backend,
    debug_macros,
    folding,
    parameters,
    profiler,
    routing,
    scheduling,
    stages,
    state,
    virtual,
    virtual_caches,
)

# Each of these modules is hidden behind a function of the same name.
_jit: Any = importlib.import_module("tilelang.jit")
_lower = importlib.import_module("tilelang.engine.lower")

#: An owner, the names of its functions, and the hook that is called instead, with the original as its first argument.
_WRAPPED: list[tuple[Any, str, Callable[..., Any]]] = [
    # The operators fold `x * 0.0` and `x + 0.0` while a kernel is traced.
    (tvm.tirx._ffi_api, "_OpAdd _OpSub _OpMul _OpDiv", folding.unfolded),
    # A loop simplifies its bounds as if nothing overflowed.
    (script._ffi_api, "Serial Unroll Vectorized", folding.with_named_bounds),
    # An allocation is lifted out of its loops, so their number has to be recorded.
    (tvm.script.tirx, "sblock_alloc_buffer", allocation_sites.noting_depth),
    # T.Persistent makes one loop for all of its variables.
    (tilelang._ffi_api, "Persistent", allocation_sites.noting_persistent_loop),
    # Parameters that share an annotation object are traced as one buffer.
    (Builder, "prim_func_arg", parameters.trace_parameter),
    # A stock target has to know which parameters those were.
    (Builder, "get", parameters.finish_trace),
    # The macros that print and assert leave their own lines on their statements.
    (Builder, "set_fileline", debug_macros.on_callers_line),
    # The output of target="ascend" depends on the kernel, and must be chosen before a cache is read.
    (tilelang.cache, "cached", routing.cached),
    # This module holds its own reference to that function.
    (_jit, "cached", routing.cached),
    # Worker processes take one target for a whole batch.
    (_jit, "_par_compile_process", routing.in_processes),
    # A kernel can be built with no cache in between.
    (_jit.JITKernel, "__init__", routing.make_kernel),
    # So can its text alone.
    (_lower, "lower_with_context", routing.lower),
    # The semantic check is not told the target.
    (_lower, "lower_to_host_device_ir", backend.lower_noting_whose),
    # It runs before any pipeline, and would refuse loops that we take. Our stages call it later.
    (_lower, "PreLowerSemanticCheck", backend.check_unless_ours),
    # A fill of every version of an array can become vector code only now.
    (passes, "NormalizeBufferVersion", stages.then_fills),
    # The merge forgets which buffer an address is in, which barrier placement needs.
    (passes, "MergeUBAllocations", backend.merge_keeping_bounds),
    # Our AscendC goes through the passes for PTO, which alone know VMI.
    (passes, "VerifyPTOCodegenLegality", backend.verify_for_ptodsl),
    # A cache key must know our options, but only for a kernel that we compile.
    (backends.BackendContext, "toolchain_stamp", backend.stamp),
    # These start a solver for every two accesses to a buffer or register.
    (passes, "AutoSchedule InsertSync", scheduling.with_fewer_questions),
    # The exact solver takes seconds on a long sequence of tasks.
    (z3_scheduler, "z3_schedule_python", scheduling.schedule_sequence),
    # It also does on a long loop body.
    (z3_scheduler, "z3_schedule_loop_python", scheduling.schedule_loop),
    # On a short one it can stall, since the round of a task has no upper bound.
    (z3.Solver, "check", scheduling.check_period),
    # "auto" means the simulator where TileLang cannot build and run.
    (tilelang.cache, "_resolve_cache_dispatch", backend.choose_execution_backend),
    # The adapters are a closed list, which lacks the simulator.
    (_jit.JITKernel, "_create_adapter_from_artifact", backend.create_adapter),
    # So are the launchers that take host-mapped tensors.
    (host_mapped, "validate_host_mapped_params", virtual.validate_host_mapped),
    # The profiler needs a device's timers.
    (bench, "_do_bench_impl", profiler.modelled_bench),
    # It draws random inputs and runs the kernel, though nobody may read the results.
    (Profiler, "do_bench", profiler.bench_unread),
    # The autotuner hands it inputs, but reads no results either.
    (tuner.AutoTuner, "_benchmark_target", profiler.time_a_candidate),
    # The autotuner resolves "auto" to a backend for a device.
    (tuner.AutoTuner, "set_compile_args", profiler.tune_in_the_simulator),
    # The autotuner keeps its winners in a disk cache of its own, which must know our options.
    (tuner.AutoTuner, "generate_cache_key", routing.tuning_key),
    # That cache stores a device's library.
    (tuner.AutoTuner, "_save_result_to_disk", virtual_caches.save_winner),
    (tuner.AutoTuner, "_load_result_from_disk", virtual_caches.load_winner),
    # So does the kernel cache of each device backend.
    (KernelCache, "_publish_kernel_to_disk", virtual_caches.save_kernel),
    (KernelCache, "_load_kernel_from_path", virtual_caches.load_kernel),
    # The autotuner's threads inherit no options.
    (tuner.AutoTuner, "_prepare_compile_execution", state.tune_with_caller_state),
]

#: An owner, the name of an attribute, and its new value.
_REPLACED: list[tuple[Any, str, Any]] = [
    # T.device_assert is dropped where there is no NPU.
    (debug, "_IS_ASCEND_AVAILABLE", debug_macros.OrSimulated(debug._IS_ASCEND_AVAILABLE)),
    # @tilelang.jit keeps kernels by their arguments, whatever our options are.
    (_jit.JITImpl, "_kernel_cache", state.PerFingerprint("_kernel_cache")),
    # It also keeps them by the form of the call.
    (_jit.JITImpl, "_call_form_cache", state.PerFingerprint("_call_form_cache")),
    # @autotune does the same.
    (tuner.AutoTuneImpl, "_tuner_cache", state.PerFingerprint("_tuner_cache")),
    # par_compile's workers inherit no options. It makes their task with `partial`, in the caller's thread.
    (_jit, "partial", state.WithCallerState),
]


def _wrapped(stock: Any, hook: Callable[..., Any]) -> Callable[..., Any]:
    return functools.wraps(stock)(lambda *args, **kwargs: hook(stock, *args, **kwargs))


def install() -> None:
    register_target_normalizer("ascend", backend.normalize_ascend, override=True)
    register_target_detector("ascend", backend.detect_ascend, override=True)
    register_target_execution_normalizer("tilelang_pto", routing.for_execution_backend)
    backends._BACKENDS["pto"] = backend.extended(backends.get_backend("pto"))
    backends._BACKENDS["ascend"] = virtual.with_simulator(backend.with_our_stages(backends.get_backend("ascend")))
    virtual_caches.register()
    # TVM takes only a class name and a text through C++. The second entry says how to rebuild a refusal.
    tvm_ffi.register_error("VectorizeError", VectorizeError)
    tvm_ffi.register_error("VectorizeError", VectorizeError.from_text)
    tvm_ffi.register_error("KeyboardInterrupt", KeyboardInterrupt)
    z3.set_param("ctrl_c", False)  # Z3 would catch the signal and give up quietly. Each solve is short.
    for owner, names, hook in _WRAPPED:
        for name in names.split():
            setattr(owner, name, _wrapped(getattr(owner, name), hook))
    for owner, name, value in _REPLACED:
        setattr(owner, name, value)
