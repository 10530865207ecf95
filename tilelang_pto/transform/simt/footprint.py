"""Which UB bytes a statement of the final device TIR may touch.

Thread ids and short loops inside a region are listed, so a tail guard such as `i * 16 + tx // 8 < 125` trims exactly
the threads that it turns off. Other variables count as intervals.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from tilelang_pto.arith.formulas import FALSE, all_of
from tilelang_pto.arith.grid import bounds_at, is_small, points_where
from tilelang_pto.arith.terms import ZERO, Var
from tilelang_pto.isa.machine import UB_BYTES
from tilelang_pto.tir import SIMD, UB_SCOPES, call_name, constant, in_ub, is_block, is_launch, tirx
from tilelang_pto.tir.loops import iterations
from tilelang_pto.tir.outline import Access, Outline, Site
from tilelang_pto.tir.terms import TirTerms

_WRITE_FLAG = 2


class Bounds(TirTerms):
    """The integer expressions at one site."""

    def __init__(self, outline: Outline, site: Site) -> None:
        super().__init__()
        self.definitions = {var: binding.stmt.value for var, binding in outline.bindings.items()}
        self.inner: list[Var] = []
        """The thread ids and the loop variables of the site's region."""
        for above in site.ancestors:
            stmt = above.stmt
            if is_launch(stmt) or isinstance(stmt, tirx.For):
                name, start = (stmt.node.var, ZERO) if is_launch(stmt) else (stmt.loop_var, self.term(stmt.min))
                stop = start + self.term(stmt.value if is_launch(stmt) else stmt.extent)
                counter = Var(start.lo, max(start.lo, stop.hi - 1))
                self.terms[name] = counter.term
                self.inner += [counter] if above.region is not None else []

    def of(self, expr: Any) -> tuple[Any, Any]:
        return self.term(expr).bounds()


def covered(outline: Outline, site: Site, start: Any, width: int, count: Any, guards: Sequence[Any]) -> Any:
    """A flag for each UB byte of `count` elements from offset `start`, or None if the range is not provably in UB."""
    bounds = Bounds(outline, site)
    first, runs = bounds.term(start) * width, all_of(map(bounds.truth, guards))
    if runs is FALSE:
        return np.zeros(UB_BYTES, bool)
    listed: list[Var] = []
    for var in bounds.inner:
        if var in (*first.variables, *runs.variables) and is_small(x.hi - x.lo + 1 for x in (*listed, var)):
            listed.append(var)
    low, high = map(np.atleast_1d, bounds_at(first, points_where(runs, listed)))
    end = high + bounds.of(count)[1] * width
    if (low < 0).any() or (end > UB_BYTES).any():
        return None
    opened, closed = (
        np.bincount(edge.astype(np.int64), minlength=UB_BYTES + 1) for edge in (low, np.maximum(low, end))
    )
    return np.cumsum(opened - closed)[:UB_BYTES] > 0


def access_bytes(outline: Outline, access: Access, guards: Sequence[Any]) -> Any:
    if access.start is None:
        return None
    count = tirx.const(access.dtype.lanes // access.node.buffer.dtype.lanes)
    return covered(outline, access.site, access.start, access.node.buffer.dtype.itemsize, count, guards)


@dataclasses.dataclass(frozen=True, eq=False)
class Write:
    """A statement that may write UB."""

    site: Site
    pipe: str  # "V", "S", "MTE2", or "ALL" when it is not known
    touched: Any  # a flag for each byte, or None for anywhere

    def overlaps(self, other: Any) -> bool:
        return self.touched is None or bool((self.touched & other).any())


def ub_writes(outline: Outline) -> list[Write]:
    """Everything in the function that may write UB. A SIMD region counts as writing anywhere."""
    writes = [Write(site, "V", None) for site in outline.sites if is_block(site.stmt, SIMD)]
    for access in outline.accesses:
        if access.is_store and in_ub(access.node.buffer) and not _in_simd(access.site):
            pipe = "S" if access.site.region is None else "V"
            writes.append(Write(access.site, pipe, access_bytes(outline, access, access.guards)))
    arenas = [site.stmt.buffer.data for site in outline.allocations(*UB_SCOPES)]
    for call, site in outline.calls:
        if _in_simd(site) or not _may_write(call, arenas):
            continue
        if call_name(call) != "tirx.tvm_access_ptr":
            writes.append(Write(site, "ALL", None))
        elif site.region is not None:  # an atomic, or the scratch of an all-reduce
            _, _, start, count, _ = call.args
            writes.append(Write(site, "V", covered(outline, site, start, _width(call), count, site.guards)))
        elif call_name(site.stmt) == "tl.ascend_copy_gm_to_ubuf":
            writes.append(Write(site, "MTE2", _dma_bytes(outline, site)))
        else:
            writes.append(Write(site, "ALL", None))
    return writes


def _in_simd(site: Site) -> bool:
    return site.region is not None and is_block(site.region.stmt, SIMD)


def _width(pointer: Any) -> int:
    return int(pointer.args[0].dtype.itemsize)


def _may_write(call: Any, arenas: list[Any]) -> bool:
    if call_name(call) == "tirx.address_of":
        return in_ub(call.args[0].buffer)
    if not any(arg.same_as(arena) for arg in call.args for arena in arenas):
        return False
    flags = constant(call.args[4]) if call_name(call) == "tirx.tvm_access_ptr" else None
    return flags is None or bool(flags & _WRITE_FLAG)


def _dma_bytes(outline: Outline, site: Site) -> Any:
    """The hull of a GM to UB copy. Padding, or filler, reaches the next 32-byte boundary."""
    pointer, _, _, rows, row_bytes, left_pad, right_pad, _, _, _, stride = site.stmt.value.args
    width = _width(pointer)
    row = (row_bytes + (left_pad + right_pad) * width + 31) // 32 * 32
    return covered(outline, site, pointer.args[2] * width, 1, (rows - 1) * stride + row, site.guards)


def loop_values(site: Site) -> dict[Any, range]:
    """The loops of constant range between a site and its region, outermost first."""
    inner = [(loop.stmt, iterations(loop.stmt)) for loop in site.loops if loop.region is not None]
    return {loop.loop_var: values for loop, values in inner if values is not None}
