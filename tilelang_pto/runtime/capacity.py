"""Refuses a kernel whose buffers do not fit in UB. TileLang gives them addresses past its end without a word."""

from __future__ import annotations

import contextlib
import math
from contextvars import ContextVar
from typing import Any

from tilelang import ir, tvm

from tilelang_pto.config import setting
from tilelang_pto.diagnostics import refusal
from tilelang_pto.isa import machine
from tilelang_pto.runtime.errors import kernel_span
from tilelang_pto.tir import UB_SCOPES, nodes
from tilelang_pto.tir.spans import user_span

#: What SIMT threads keep at the top of UB, in a kernel that has any.
_SIMT_CONTEXT_BYTES = 32 * 1024

_RELEASED = "pto.ub_flags"
_flags: ContextVar[tuple[str, ...]] = ContextVar("tilelang_pto.ub_flags", default=())


def released_by(compile_flags: list[str]) -> contextlib.AbstractContextManager[None]:
    """Kernels compiled inside the block may use the reserved UB that these flags release."""
    return setting(_flags, tuple(flag for flag in machine.RESERVED_UB_BYTES if flag in compile_flags))


def noting_flags(kernel: Any) -> Any:
    """Record those flags on a lowered kernel, so that the simulator has them after a cache hit too."""
    return kernel.with_attr(_RELEASED, list(_flags.get())) if _flags.get() else kernel


def noted_flags(device_mod: tvm.IRModule) -> list[str]:
    return [str(flag) for kernel in device_mod.functions.values() for flag in kernel.attrs.get(_RELEASED, ())]


def _size(buffer: Any) -> int:
    return math.prod(getattr(extent, "value", 1) for extent in buffer.shape) * tvm.DataType(buffer.dtype).bits // 8


def check_ub_size(written: tvm.IRModule, lowered: tvm.IRModule) -> None:
    """`lowered` has the total, after sharing and double buffering; `written` still has the buffers' names."""
    for kernel in lowered.functions.values():
        needed = getattr(total := kernel.attrs.get("dyn_shared_memory_buf", 0), "value", total)
        if not isinstance(needed, int) or needed <= machine.UB_USABLE_BYTES - _SIMT_CONTEXT_BYTES:
            continue
        simt = any(block.name_hint == "SIMT_VF" for block in nodes(kernel, tvm.tirx.SBlock))
        available = machine.usable_ub_bytes(_flags.get()) - simt * _SIMT_CONTEXT_BYTES
        if needed <= available:
            continue
        blocks = [block for func in written.functions.values() for block in nodes(func, tvm.tirx.SBlock)]
        buffers = [buffer for block in blocks for buffer in block.alloc_buffers]
        largest = sorted((b for b in buffers if b.scope() in UB_SCOPES), key=_size, reverse=True)[:4]
        spans = [span for buffer in largest if (span := user_span(ir.get_buffer_span(buffer)))]
        advice = ""
        if needed <= machine.UB_BYTES - simt * _SIMT_CONTEXT_BYTES:
            flags = " and ".join(machine.RESERVED_UB_BYTES)
            advice = f"; the compile_flags {flags} release the rest of UB in an AscendC build, and not in a PTO build"
        raise refusal(
            "ub-overflow",
            spans[0] if spans else kernel_span(written),
            f"the kernel needs {needed} bytes of UB, and a core{' that runs T.SimtVF' * simt} has {available}",
            cause=f"the largest buffers are {', '.join(f'{b.name} ({_size(b)} bytes)' for b in largest)}; "
            "T.Pipelined keeps a copy of a buffer for each stage",
            fix="work on smaller tiles, or use fewer pipeline stages" + advice,
        )
