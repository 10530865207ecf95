"""Changes to a kernel's buffers that its regions need."""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import Any

from tilelang.ir import get_buffer_span
from tvm import tirx

from tilelang_pto import tir
from tilelang_pto.diagnostics import refusal
from tilelang_pto.isa.machine import BLOCK_BYTES
from tilelang_pto.tir.outline import Outline, outside_simd
from tilelang_pto.tir.regions import in_region
from tilelang_pto.tir.spans import name_of


def ub_bytes(buffer: Any) -> int:
    """The UB that an allocation takes; 0 for one elsewhere, or of a size that is not constant."""
    if buffer.scope() not in tir.UB_SCOPES or not all(isinstance(extent, tirx.IntImm) for extent in buffer.shape):
        return 0
    return int(math.prod(map(int, buffer.shape)) * buffer.dtype.bits * buffer.dtype.lanes // 8)


def _padded(buffer: Any, dtype: Any) -> Any:
    """An allocation of whole 32-byte blocks, of which `buffer` is a view."""
    shape = (-(-ub_bytes(buffer) // BLOCK_BYTES) * BLOCK_BYTES * 8 // (buffer.dtype.bits * buffer.dtype.lanes),)
    return tirx.decl_buffer(shape, dtype, buffer.name, buffer.data, scope=buffer.scope(), span=get_buffer_span(buffer))


def fitted(allocations: list[Any], body: Any, pipelined: bool, laid_out: Collection[Any]) -> list[Any]:
    """The allocations in forms that TileLang takes for the vector accesses of `body`.

    It cannot multi-buffer a part of a block that a whole-register access reaches past. Bytes are gathered as words,
    which needs an allocation of whole words and of a type other than `bool`. A layout sets its buffer's size.
    """
    awkward = {b.data for b in allocations if ub_bytes(b) % 4 or (ub_bytes(b) and str(b.dtype) == "bool")}
    gathers = [node for node in tir.nodes(body) if tir.call_name(node) == "tl.vmi.vgather"] if awkward else []
    gathered = awkward & {use.buffer.data for node in gathers for use in tir.accesses(tir.nodes(node.args[0]))}

    def fit(buffer: Any) -> Any:
        if any(view.data.same_as(buffer.data) for view in laid_out):
            return buffer
        if buffer.data in gathered:
            return _padded(buffer, "uint8" if str(buffer.dtype) == "bool" else buffer.dtype)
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
