"""One call of a compiled kernel, as TileLang's launchers take it: on the CPU's tensors, or on the virtual NPU's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from tilelang.engine.host_mapped import get_host_mapped_params

from tilelang_pto.config import Machine
from tilelang_pto.diagnostics import log_once
from tilelang_pto.runtime import arrays, clock, npu
from tilelang_pto.runtime.compiled import Build
from tilelang_pto.runtime.npu import graphs, memory
from tilelang_pto.sim import Limits

_LIMITS = Limits(steps=10_000_000_000)
"""A program on the virtual NPU was sized for a device, and has no way to raise a limit."""


def call(build: Build, args: Sequence[Any], out_idx: Sequence[int], machine: Machine | None) -> list[Any]:
    """Run the kernel and return the parameters numbered in `out_idx`, which are not in `args`.

    `machine` is the one that it was compiled for, if the options named one.
    """
    values = build.signature.bind(args, out_idx)
    outputs = [build.signature.parameters[index] for index in out_idx]
    if not (npu.is_active() and _is_on_the_npu(build, args, out_idx)):
        for output in outputs:
            arrays.mark_unwritten(values[output.name])
        clock.run_kernel(build, values, machine, poison=True)
        if npu.is_active() or any(map(arrays.is_tensor, args)):
            return [arrays.as_tensor(values[output.name], output.dtype) for output in outputs]
        return [values[output.name] for output in outputs]
    results = []
    for output in outputs:  # In torch's own memory, which is aligned and can be resized.
        results.append(memory.on_device(torch.empty_like(arrays.as_tensor(values[output.name], output.dtype))))
        values[output.name] = arrays.mark_unwritten(arrays.as_numpy(results[-1], output.name))
    live_memory = lambda: arrays.memory_of(memory.live_storages())  # noqa: E731
    graphs.run(lambda: clock.run_kernel(build, values, machine, poison=True, live_memory=live_memory, limits=_LIMITS))
    return results


def _is_on_the_npu(build: Build, args: Sequence[Any], out_idx: Sequence[int]) -> bool:
    """Checks where each tensor is, as a device's launcher does. A call with none on the NPU is simulated anyway."""
    mapped = get_host_mapped_params(build.func)
    given = [(index, parameter) for index, parameter in enumerate(build.signature.parameters) if index not in out_idx]
    on_cpu: list[str] = []
    on_npu: list[str] = []
    for (index, parameter), value in zip(given, args, strict=True):
        if parameter.is_scalar or value is None:
            continue
        is_npu = arrays.is_tensor(value) and value.device.type == "npu"
        if index not in mapped:
            (on_npu if is_npu else on_cpu).append(parameter.name)
        elif is_npu or not (arrays.is_tensor(value) and memory.is_mapped(value)):
            raise ValueError(
                f"{parameter.name} is host-mapped, so it must be a CPU tensor in registered memory: use pinned memory "
                "with PYTORCH_NPU_ALLOC_CONF=pinned_mem_register:True, or call aclrtHostRegister"
            )
    if on_cpu and (on_npu or mapped):
        raise ValueError(f"{on_cpu[0]} is on the CPU, but the kernel runs on device npu:0; move it there with .npu()")
    if on_cpu:
        kernel = build.signature.name
        log_once(f"every tensor given to {kernel} is on the CPU. The simulator takes that, but a device does not")
    return not on_cpu
