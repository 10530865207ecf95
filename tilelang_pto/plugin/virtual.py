"""TileLang where no device runs its kernels: on the virtual NPU of `tilelang-pto exec`, or with no device at all."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

from tilelang import tvm
from tilelang.ascend import target as ascend
from tilelang.ascend.host_profile import maybe_wrap_host_profile
from tilelang.backend import module as backends
from tilelang.backend.execution_backend import ExecutionBackendSpec
from tilelang.backend.target import auto_detect_target, determine_target

from tilelang_pto import tir
from tilelang_pto.plugin import output, state
from tilelang_pto.runtime import npu

_DEVICE_BACKENDS = ("auto", "tvm_ffi", "cython", "pto")


def simulator(where: Callable[[], bool]) -> ExecutionBackendSpec:
    return ExecutionBackendSpec("sim", supports_target=lambda _: where(), wrap_callable=maybe_wrap_host_profile)


def with_simulator(stock: backends.BackendModule) -> backends.BackendModule:
    """TileLang's AscendC backend, whose kernels the virtual NPU must run too."""
    ways = (*stock.execution_backends, simulator(npu.is_active))
    return dataclasses.replace(stock, execution_backends=ways)


def _is_for_ascend(func: Any) -> bool:
    """A kernel of plain scalar code has no mark of its dialect, so it counts unless it has one of another's."""
    calls, blocks = list(map(tir.call_name, tir.nodes(func, tvm.tirx.Call))), tir.nodes(func, tvm.tirx.SBlock)
    if any(map(tir.is_region, blocks)) or any("ascend" in name for name in calls):
        return True
    kernels = [block for block in blocks if tir.is_block(block, tir.KERNEL)]
    has_threads = any("tl.launch_threads" in block.annotations for block in kernels)
    return bool(kernels) and not has_threads and not any(map(_needs_threads, tir.nodes(func)))


def _needs_threads(node: Any) -> bool:
    is_parallel = isinstance(node, tvm.tirx.For) and node.kind == tvm.tirx.ForKind.PARALLEL
    return is_parallel or tir.call_name(node).startswith("tl.tileop.")


def _detected_kind() -> str | None:
    try:
        return str(determine_target(auto_detect_target(), return_object=True).kind.name)
    except ValueError:
        return None


def finds_no_target(target: Any) -> bool:
    """Whether `target` is "auto", and stock TileLang would fail to make anything of that."""
    named = output.or_default(target)
    is_auto = isinstance(named, str) and named == "auto" and tvm.target.Target.current(allow_none=True) is None
    return is_auto and _detected_kind() is None


def redirected(funcs: Iterable[Any], target: Any, backend: str | None) -> tuple[Any, str | None]:
    """The target and the execution backend that the user's request means on this machine."""
    named = output.or_default(target)
    if isinstance(named, str) and named == "auto" and tvm.target.Target.current(allow_none=True) is None:
        if npu.is_active():
            is_ours = _detected_kind() == "ascend" or any(map(_is_for_ascend, funcs))
        else:
            is_ours = state.enabled() and _detected_kind() is None and any(map(_is_for_ascend, funcs))
        target = named = "ascend" if is_ours else target
    if npu.is_active() and output.backend_name(backend) in _DEVICE_BACKENDS:
        resolved = determine_target(output.or_default(named), return_object=True)
        if ascend.target_is_ascend(resolved):
            # The backend "pto" also asks for PTODSL.
            return output.for_ptodsl(resolved) if output.backend_name(backend) == "pto" else target, "sim"
    return target, backend


def validate_host_mapped(stock: Any, func: Any, target: Any, execution_backend: str, *args: Any) -> Any:
    return stock(func, target, "tvm_ffi" if execution_backend == "sim" else execution_backend, *args)
