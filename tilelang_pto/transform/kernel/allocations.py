"""Changes to a kernel's buffers that its regions need."""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import Any

from tilelang import tvm
from tilelang.ir import get_buffer_span
from tvm import tirx

from tilelang_pto import tir
from tilelang_pto.diagnostics import refusal
from tilelang_pto.isa.machine import BLOCK_BYTES
from tilelang_pto.tir.outline import Outline, outside_simd
from tilelang_pto.tir.regions import in_region
from tilelang_pto.tir.spans import name_of

_BASE_OPERAND = {"tl.vmi.vgather": 0, "tl.vmi.vscatter": 1}


def ub_bytes(buffer: Any) -> int:
    """The UB that an allocation takes; 0 for one elsewhere, or of a size that is not constant."""
    if buffer.scope() not in tir.UB_SCOPES or not all(isinstance(extent, tirx.IntImm) for extent in buffer.shape):
        return 0
    return int(math.prod(map(int, buffer.shape)) * buffer.dtype.bits * buffer.dtype.lanes // 8)


def _padded(buffer: Any, dtype: Any) -> Any:
    """An allocation of whole 32-byte blocks, of which `buffer` is a view."""
    shape = (-(-ub_bytes(buffer) // BLOCK_BYTES) * BLOCK_BYTES * 8 // (dtype.bits * dtype.lanes),)
    return tirx.decl_buffer(shape, dtype, buffer.name, buffer.data, scope=buffer.scope(), span=get_buffer_span(buffer))


def _is_indexable(dtype: Any) -> bool:
    return str(dtype) != "bool" and dtype.bits != 64


def fitted(allocations: list[Any], body: Any, pipelined: bool, laid_out: Collection[Any]) -> list[Any]:
    """The allocations in forms that TileLang takes for the vector accesses of `body`.

    It cannot multi-buffer a part of a block that a whole-register access reaches past. Bytes are gathered as words,
    which needs an allocation of whole words. No gather or scatter takes one of `bool`, or of 64 bits. A layout
    sets its buffer's size.
    """
    awkward = {b.data for b in allocations if ub_bytes(b) % 4 or (ub_bytes(b) and not _is_indexable(b.dtype))}
    calls = [node for node in tir.nodes(body, tirx.Call) if tir.call_name(node) in _BASE_OPERAND] if awkward else []
    bases = (node.args[_BASE_OPERAND[tir.call_name(node)]] for node in calls)
    gathered = awkward & {use.buffer.data for base in bases for use in tir.accesses(tir.nodes(base))}

    def fit(buffer: Any) -> Any:
        if any(view.data.same_as(buffer.data) for view in laid_out):
            return buffer
        if buffer.data in gathered:
            return _padded(buffer, buffer.dtype if _is_indexable(buffer.dtype) else tvm.DataType("uint8"))
        return _padded(buffer, buffer.dtype) if pipelined and ub_bytes(buffer) % BLOCK_BYTES else buffer

    return list(map(fit, allocations))


def fragments_in_ub(kernel: Outline, fragments: Collection[Any]) -> tuple[Any, dict[Any, Any]]:
    """Move to UB the `fragments` and variables that parts of a kernel share: no register outlives a region.

    Returns the new kernel, and each new allocation by its old data variable. A fill or an on-chip copy of one
    outside any region becomes a region.
    """
    homes = {
        old.data: tirx.decl_buffer(old.shape, old.dtype, name_of(old), scope="shared.dyn", span=get_buffer_span(old))
        for old in fragments
    }
    views = {old: homes[old.data] for old in fragments}
    edits = {}
    for site in kernel.walk(outside_simd):
        used = [use.buffer for use in tir.accesses(site.nodes)]
        shared = next((buffer for buffer in used if buffer.data in homes), None)
        if shared is None:
            continue
        if site.region:
            raise refusal(
                "shared-fragment",
                site.region.span,
                f"{shared.name} is used by both T.SimdVF and T.SimtVF",
                cause="the two keep a fragment in different registers",
                fix=f"make {shared.name} a T.alloc_shared buffer",
            )
        if tir.call_name(site.stmt).startswith("tl.tileop.") and all(buffer.scope() != "global" for buffer in used):
            edits[site] = in_region

    def move(use: Any) -> Any:
        old = use.buffer
        if old.data not in homes:
            return None
        if old not in views:
            home = homes[old.data]
            views[old] = tirx.decl_buffer(
                old.shape, old.dtype, old.name, home.data, old.strides, old.elem_offset, home.scope()
            )
        return tir.replace(use, buffer=views[old])

    return tir.rewrite(kernel.rebuild(edits), move, *tir.ACCESSES), homes
