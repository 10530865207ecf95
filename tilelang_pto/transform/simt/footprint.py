"""Which UB bytes a statement of the final device TIR may touch.

Addresses are bounded by interval arithmetic on NumPy grids. Thread ids and short loops inside a region each take an
axis and are exact, so a tail guard such as `i * 16 + tx // 8 < 125` trims exactly the threads that it turns off.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tilelang_pto.isa.machine import UB_BYTES
from tilelang_pto.transform.frontend.tir import UB_SCOPES, call_name
from tilelang_pto.transform.simt.outline import (
    SIMD,
    Access,
    Outline,
    Site,
    constant,
    in_ub,
    is_block,
    is_launch,
    iterations,
    tirx,
    variables,
)

Interval = tuple[Any, Any]  # inclusive float bounds, scalars or grids

_ANY: Interval = (-math.inf, math.inf)
_MAX_GRID = 1 << 18
_WRITE_FLAG = 2


class Bounds:
    """Bounds on integer expressions at one site."""

    def __init__(self, outline: Outline, site: Site, exprs: Sequence[Any] = ()) -> None:
        """The variables of `exprs` are enumerated where that is cheap; the others are intervals."""
        self._bindings = outline.bindings
        self._known: dict[Any, Interval] = {}
        wanted = set().union(*map(variables, exprs))
        shape: tuple[int, ...] = ()
        for above in site.ancestors:
            stmt = above.stmt
            if is_launch(stmt):
                var, first, count = stmt.node.var, tirx.const(0), stmt.value
            elif isinstance(stmt, tirx.For):
                var, first, count = stmt.loop_var, stmt.min, stmt.extent
            else:
                continue
            start, extent = constant(first), constant(count)
            worthwhile = above.region is not None and var in wanted
            if worthwhile and start is not None and extent is not None and 0 < math.prod(shape) * extent <= _MAX_GRID:
                shape = (extent, *shape)
                points = start + np.arange(float(shape[0])).reshape(-1, *[1] * (len(shape) - 1))
                self._known[var] = (points, points)
            else:
                self._known[var] = (np.min(self.of(first)[0]), np.max(self.of(first + count)[1]) - 1)

    def of(self, expr: Any) -> Interval:
        if isinstance(expr, tirx.IntImm):
            return float(expr.value), float(expr.value)
        if isinstance(expr, tirx.Var):
            if expr in self._bindings:
                return self.of(self._bindings[expr].stmt.value)
            return self._known.get(expr, _ANY)
        if not str(expr.dtype).startswith(("int", "uint", "bool")) or expr.dtype.lanes != 1:
            return _ANY
        if isinstance(expr, tirx.Cast):
            return self.of(expr.value) if expr.dtype.bits >= 32 else _ANY
        if isinstance(expr, tirx.Not):
            low, high = self._truth(expr.a)
            return 1 - high, 1 - low
        if isinstance(expr, tirx.And | tirx.Or):
            combine = np.minimum if isinstance(expr, tirx.And) else np.maximum
            a, b = self._truth(expr.a), self._truth(expr.b)
            return combine(a[0], b[0]), combine(a[1], b[1])
        if call_name(expr) == "tirx.bitwise_and" and (mask := constant(expr.args[1])) is not None and mask >= 0:
            return 0.0, float(mask)
        if hasattr(expr, "b"):
            with np.errstate(invalid="ignore"):
                low, high = _binary(expr, self.of(expr.a), self.of(expr.b))
            return np.where(np.isnan(low), -math.inf, low), np.where(np.isnan(high), math.inf, high)
        return _ANY

    def _truth(self, condition: Any) -> Interval:
        low, high = self.of(condition)
        return np.clip(low, 0, 1), np.clip(high, 0, 1)

    def possible(self, guards: Sequence[Any]) -> Any:
        """Where all the conditions may hold."""
        return functools.reduce(np.logical_and, (self._truth(guard)[1] > 0 for guard in guards), np.True_)


def _binary(expr: Any, a: Interval, b: Interval) -> Interval:
    if isinstance(expr, tirx.Add):
        return a[0] + b[0], a[1] + b[1]
    if isinstance(expr, tirx.Sub):
        return a[0] - b[1], a[1] - b[0]
    if isinstance(expr, tirx.Mul):
        corners = np.broadcast_arrays(*(np.multiply(x, y) for x in a for y in b))
        return np.min(corners, axis=0), np.max(corners, axis=0)
    if isinstance(expr, tirx.Min | tirx.Max):
        pick = np.minimum if isinstance(expr, tirx.Min) else np.maximum
        return pick(a[0], b[0]), pick(a[1], b[1])
    if isinstance(expr, tirx.GT | tirx.GE):
        a, b = b, a
    if isinstance(expr, tirx.LT | tirx.GT):
        return 1.0 * (a[1] < b[0]), 1.0 * (a[0] < b[1])
    if isinstance(expr, tirx.LE | tirx.GE):
        return 1.0 * (a[1] <= b[0]), 1.0 * (a[0] <= b[1])
    if isinstance(expr, tirx.EQ | tirx.NE):
        always, maybe = (a[1] <= b[0]) & (b[1] <= a[0]), (a[0] <= b[1]) & (b[0] <= a[1])
        return (1.0 * always, 1.0 * maybe) if isinstance(expr, tirx.EQ) else (1.0 - maybe, 1.0 - always)
    divisor = constant(expr.b)
    if divisor is None or divisor <= 0 or (isinstance(expr, tirx.Div | tirx.Mod) and np.min(a[0]) < 0):
        return _ANY
    low, high = np.floor(a[0] / divisor), np.floor(a[1] / divisor)
    if isinstance(expr, tirx.FloorDiv | tirx.Div):
        return low, high
    same = low == high
    return np.where(same, a[0] - low * divisor, 0.0), np.where(same, a[1] - low * divisor, divisor - 1.0)


def covered(outline: Outline, site: Site, start: Any, width: int, count: Any, guards: Sequence[Any]) -> Any:
    """A flag for each UB byte of `count` elements from offset `start`, or None if the range is not provably in UB."""
    bounds = Bounds(outline, site, [start, *guards])
    low, high = bounds.of(start)
    low, end, runs = np.broadcast_arrays(low * width, (high + bounds.of(count)[1]) * width, bounds.possible(guards))
    low, end = low[runs], end[runs]
    if (low < 0).any() or (end > UB_BYTES).any():
        return None
    opened, closed = (np.bincount(edge.astype(np.int64), minlength=UB_BYTES + 1) for edge in (low, np.fmax(low, end)))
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
