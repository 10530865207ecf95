"""Buffers and slices as tiles: their shapes, how they broadcast, and whether two of them overlap."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from tilelang import tvm
from tilelang.language.frame import get_let_value

from tilelang_pto.tir import UB_SCOPES, nodes, tirx

_STORAGES = {"local.fragment": "fragment", **dict.fromkeys(UB_SCOPES, "UB"), "global": "global memory"}


def _unfolded(expression: Any) -> Any:
    """`expression` with each named index, such as `first = t * 64`, replaced by its arithmetic."""
    values = {var: get_let_value(var) for var in nodes(expression, tirx.Var)}
    pure = {
        var: _unfolded(value)
        for var, value in values.items()
        if isinstance(value, tirx.PrimExpr) and not nodes(value, tirx.BufferLoad)
    }
    return tirx.stmt_functor.substitute(expression, pure) if pure else expression


def provable(condition: Any) -> bool:
    return bool(tvm.arith.Analyzer().can_prove(_unfolded(tirx.convert(condition))))


def _same(a: Any, b: Any) -> bool:
    return provable(tirx.convert(a - b).equal(0))


@dataclasses.dataclass(frozen=True, eq=False)
class Tile:
    """A box of a buffer. `axes` has, for each dimension, the dimension of `dst` that it follows, or None if fixed."""

    buffer: Any
    starts: Sequence[Any]
    extents: Sequence[Any]
    axes: Sequence[int | None]

    @staticmethod
    def of(operand: Any) -> Tile | None:
        """The tile that a buffer or a slice stands for, or None for anything else."""
        if isinstance(operand, tirx.Var) and isinstance(get_let_value(operand), tirx.BufferRegion):
            operand = get_let_value(operand)
        if isinstance(operand, tirx.Buffer):
            return Tile.box(operand, [tirx.const(0, size.dtype) for size in operand.shape], operand.shape)
        if isinstance(operand, tirx.BufferRegion):
            return Tile.box(operand.buffer, [r.min for r in operand.region], [r.extent for r in operand.region])
        return None

    @staticmethod
    def box(buffer: Any, starts: Sequence[Any], extents: Sequence[Any]) -> Tile:
        return Tile(buffer, list(starts), list(extents), [None if _same(e, 1) else k for k, e in enumerate(extents)])

    @property
    def storage(self) -> str:
        return _STORAGES.get(self.buffer.scope(), "local")

    @property
    def shape(self) -> str:
        return f"({', '.join(map(str, self.extents))})"

    @property
    def moving(self) -> list[int]:
        """The dimensions that are longer than one element."""
        return [k for k, axis in enumerate(self.axes) if axis is not None]

    def indices(self, position: dict[int, Any]) -> list[Any]:
        """The element at `position`, which maps dimensions of `dst` to loop variables."""
        pairs = zip(self.starts, self.axes, strict=True)
        return [start if axis is None else start + position[axis] for start, axis in pairs]

    def is_whole(self) -> bool:
        return all(map(_same, self.extents, self.buffer.shape))

    def is_placed_like(self, other: Tile) -> bool:
        """Whether the two are the same part of buffers of one shape."""
        mine, theirs = ([*tile.starts, *tile.extents, *tile.buffer.shape] for tile in (self, other))
        return self.axes == other.axes and all(map(_same, mine, theirs))

    def is_outside(self) -> bool:
        bounds = zip(self.starts, self.extents, self.buffer.shape, strict=True)
        return any(provable(start < 0) or provable(n < 0) or provable(start + n > size) for start, n, size in bounds)

    def broadcast_to(self, dst: Tile) -> Tile | None:
        """This tile with its axes aligned to the right with those of `dst`, or None if the shapes do not fit.

        TIR keeps `x[:, 3]` as the shape (m, 1), where NumPy has (m,). So a tile also fits when it equals `dst` once the
        dimensions that an index may have dropped are left out.
        """
        mine, theirs = list(range(len(self.extents))), list(range(len(dst.extents)))
        attempts = [(mine, theirs), (mine, dst._undropped())]
        if len(self.moving) == len(dst.moving):
            attempts.append((self._undropped(), dst._undropped()))
        for own, other in attempts:
            partner = dict(zip(reversed(own), reversed(other), strict=False))
            if all(k in partner and _same(self.extents[k], dst.extents[partner[k]]) for k in self.moving):
                return dataclasses.replace(self, axes=[partner[k] if k in self.moving else None for k in mine])
        return None

    def _undropped(self) -> list[int]:
        return [k for k, size in enumerate(self.buffer.shape) if k in self.moving or _same(size, 1)]

    def may_race_with(self, dst: Tile) -> bool:
        """Whether one element of `dst` may be computed from bytes that another element of it overwrites."""
        if not self.buffer.data.same_as(dst.buffer.data) or not dst.moving:
            return False
        if self.buffer.same_as(dst.buffer) and self._same_or_apart(dst):
            return False
        try:
            reads, writes = self._bytes(dst), dst._bytes(dst)
        except TypeError:  # A start or an extent is only known at run time.
            return True
        writer = np.full(max(reads.max(initial=0), writes.max(initial=0)) + 1, -1)
        elements = np.arange(len(writes))[:, None]
        writer[writes] = elements
        return bool(((writer[reads] != -1) & (writer[reads] != elements)).any())

    def _same_or_apart(self, dst: Tile) -> bool:
        """Whether two boxes of one buffer are disjoint, or can only meet element for element, as two rows do."""
        in_step = True
        for k, (mine, theirs) in enumerate(zip(self.starts, dst.starts, strict=True)):
            if provable(mine + self.extents[k] <= theirs) or provable(theirs + dst.extents[k] <= mine):
                return True
            whole_tiles = _same(mine, theirs) or _same((mine - theirs) % tirx.max(dst.extents[k], 1), 0)
            in_step = in_step and self.axes[k] == dst.axes[k] and whole_tiles
        return in_step

    def _bytes(self, dst: Tile) -> np.ndarray:
        """A row of byte addresses for each element of `dst`."""
        shape = [_constant(extent) for extent in dst.extents]
        sizes = [_constant(size) for size in self.buffer.shape]
        strides = list(map(_constant, self.buffer.strides)) or [math.prod(sizes[k + 1 :]) for k in range(len(sizes))]
        grid, offsets = np.indices(shape), np.zeros(shape, np.int64)
        for start, axis, stride in zip(self.starts, self.axes, strides, strict=True):
            offsets += (_constant(start) + (0 if axis is None else grid[axis])) * stride
        itemsize = (self.buffer.dtype.bits + 7) // 8
        return offsets.reshape(-1, 1) * itemsize + np.arange(itemsize)


def _constant(expression: Any) -> int:
    simplified = tvm.arith.Analyzer().simplify(_unfolded(tirx.convert(expression)))
    if not isinstance(simplified, tirx.IntImm):
        raise TypeError(f"{expression} is not a constant")
    return simplified.value
