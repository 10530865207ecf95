"""TileLang's operations on whole regions: copies, fills, reductions, scans, reducers and atomic updates."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tilelang_pto.interpreter.expressions import Expressions
from tilelang_pto.interpreter.lanes import Expression, Lanes, Slot, Value
from tilelang_pto.interpreter.loops import AMONG_THREADS
from tilelang_pto.interpreter.memory import BLOCK_BYTES, Use, View
from tilelang_pto.interpreter.numerics import COMBINERS, cast, widened
from tilelang_pto.tir import text
from tilelang_pto.tir.tiles import COPIES, is_reshape, is_tile, long_axes, transposed_axes, unstretched

MODES = Slot("modes")


@dataclasses.dataclass
class Modes:
    """The registers of a core that change what a copy or a matrix product does."""

    pad_value: Value = None
    atomic: str | None = None
    hf32: int = 0


class Region:
    """A `tl.region` operand. Its methods take a single lane."""

    def __init__(self, expressions: Expressions, call: Any, use: Use = Use.READ) -> None:
        load, _, *extents = call.args
        self.view: View = expressions.access(load.buffer, use=use)
        self._starts = expressions.indices(load.buffer, [getattr(index, "base", index) for index in load.indices])
        self._extents = expressions.each(extents)
        self.axes = long_axes(call)
        self.in_threads = expressions.in_threads

    def shape(self, lanes: Lanes) -> list[int]:
        return [max(int(extent(lanes)), 0) for extent in self._extents]

    def clamped(self, lanes: Lanes) -> list[int]:
        """The shape of the part that does not reach past the end of the buffer."""
        limits = zip(self.shape(lanes), self._starts, self.view.extents(lanes), strict=True)
        return [max(min(extent, size - int(start(lanes))), 0) for extent, start, size in limits]

    def offsets(self, lanes: Lanes, shape: Sequence[int] | None = None) -> np.ndarray:
        shape = self.shape(lanes) if shape is None else shape
        if 0 in shape:
            return np.empty(shape, np.int64)
        ranges = (int(start(lanes)) + np.arange(extent) for start, extent in zip(self._starts, shape, strict=True))
        return self.view.offsets(lanes, np.ix_(*ranges))

    def raw_offsets(self, lanes: Lanes, shape: Sequence[int]) -> np.ndarray:
        """What a DMA moves: it starts where the layout says, and then goes by rows."""
        offsets = self.offsets(lanes, shape)
        if not self.view.layout or not offsets.size:
            return offsets
        return offsets.flat[0] + dataclasses.replace(self.view, layout=None).locate(lanes, list(np.indices(shape)))

    def read(self, lanes: Lanes) -> np.ndarray:
        return self.view.read(lanes, self.offsets(lanes))

    def write(self, lanes: Lanes, value: Value) -> None:
        offsets = self.offsets(lanes)
        self.view.write(lanes, offsets, value.reshape(offsets.shape) if value.ndim else value)


def _paired(lanes: Lanes, source: Region, target: Region, reshapes: bool) -> tuple[np.ndarray, np.ndarray]:
    """The flat offsets that a copy moves from and to. With global memory on either side it stops at a buffer's end."""
    regions = (source, target)
    clamps = any(region.view.scope == "global" for region in regions)
    shapes = [region.shape(lanes) for region in regions]
    reshapes = reshapes or (_is_reshape(*shapes) if clamps else math.prod(shapes[0]) == math.prod(shapes[1]))
    if len(source.axes) == len(target.axes) and not reshapes:
        shapes = [region.clamped(lanes) if clamps else region.shape(lanes) for region in regions]
        for a, b in zip(source.axes, target.axes, strict=True):
            shapes[0][a] = shapes[1][b] = min(shapes[0][a], shapes[1][b])
        if 0 in shapes[0] + shapes[1]:
            return np.empty(0, np.int64), np.empty(0, np.int64)
    elif math.prod(shapes[0]) != math.prod(shapes[1]):
        raise lanes.fault(f"cannot copy {shapes[0]} of {source.view.name} to {shapes[1]} of {target.view.name}")
    offsets = Region.raw_offsets if clamps and not source.in_threads else Region.offsets
    return offsets(source, lanes, shapes[0]).ravel(), offsets(target, lanes, shapes[1]).ravel()


def _is_reshape(a: Sequence[int], b: Sequence[int]) -> bool:
    return math.prod(a) == math.prod(b) and [n for n in a if n != 1] != [n for n in b if n != 1]


def _pad_rows(lanes: Lanes, view: View, sources: np.ndarray, targets: np.ndarray) -> None:
    """Fill from the end of each contiguous burst up to a whole number of blocks."""
    if lanes[MODES].pad_value is None:
        raise lanes.fault("this copy pads its rows, but no pad value is set")
    gaps = np.flatnonzero((np.diff(sources) != 1) | (np.diff(targets) != 1))
    burst = gaps[0] + 1 if gaps.size else targets.size
    padding = targets[burst - 1 :: burst, None] + 1 + np.arange(-burst % (8 * BLOCK_BYTES // view.bits))
    view.write(lanes, padding[padding < view.capacity], lanes[MODES].pad_value)


def _copy(expressions: Expressions, call: Any) -> Expression:
    if int(call.annotations.get("transpose", 0)):
        return _transpose(expressions, call)
    regions = unstretched(*call.args[:2])
    reshapes = is_reshape(*regions)
    source, target = Region(expressions, regions[0]), Region(expressions, regions[1], Use.WRITE)
    pads = bool(int(call.annotations.get("data_select", 0)))
    from_global, to_global = (region.view.scope == "global" for region in (source, target))
    # Threads that load a fragment get zeros from beyond the tensor. A DMA leaves that part of UB alone.
    clears = from_global and target.view.scope.startswith("local")

    def run(lanes: Lanes) -> None:
        sources, targets = _paired(lanes, source, target, reshapes)
        values = source.view.read(lanes, sources)
        if clears:
            target.write(lanes, np.int32(0))
        if pads and targets.size:
            _pad_rows(lanes, target.view, sources, targets)
        if to_global and lanes[MODES].atomic:
            target.view.combine(lanes, targets, values, COMBINERS[lanes[MODES].atomic])
        else:
            target.view.write(lanes, targets, values)

    return run


def _transpose(expressions: Expressions, call: Any) -> Expression:
    source, target = Region(expressions, call.args[0]), Region(expressions, call.args[1], Use.WRITE)

    def run(lanes: Lanes) -> None:
        sources, targets = source.offsets(lanes), target.offsets(lanes)
        sources = sources.swapaxes(*transposed_axes(*call.args[:2]))
        if sources.squeeze().ndim == targets.squeeze().ndim:
            common = tuple(map(slice, np.minimum(sources.squeeze().shape, targets.squeeze().shape)))
            sources, targets = sources.squeeze()[common], targets.squeeze()[common]
        elif sources.size != targets.size:
            raise lanes.fault(f"cannot transpose {source.shape(lanes)} into {target.shape(lanes)}")
        target.view.write(lanes, targets.ravel(), source.view.read(lanes, sources.ravel()))

    return run


def _atomic(kind: str, expressions: Expressions, call: Any) -> Expression:
    operand, target, combiner = call.args[0], Region(expressions, call.args[1], Use.COMBINE), COMBINERS[kind]
    if not is_tile(operand):
        value = expressions(operand)
        return lambda lanes: target.view.combine(lanes, target.offsets(lanes), value(lanes), combiner)
    source, reshapes = Region(expressions, operand), is_reshape(*call.args[:2])

    def run(lanes: Lanes) -> None:
        sources, targets = _paired(lanes, source, target, reshapes)
        target.view.combine(lanes, targets, source.view.read(lanes, sources), combiner)

    return run


def _fill(expressions: Expressions, call: Any) -> Expression:
    target, value = Region(expressions, call.args[0], Use.WRITE), expressions(call.args[1])
    return lambda lanes: target.write(lanes, value(lanes))


def _reducer_init(expressions: Expressions, call: Any) -> Expression:
    if len(call.args) > 1:
        return _fill(expressions, call)
    target = Region(expressions, call.args[0], Use.WRITE)
    identity = expressions.reducers[call.args[0].args[0].buffer.data].identity(target.view.held)
    return lambda lanes: target.write(lanes, identity)


def _reduce(expressions: Expressions, call: Any) -> Expression:
    source, target = Region(expressions, call.args[0]), Region(expressions, call.args[1], Use.WRITE)
    kind, axis, clear = text(call.args[2]), int(call.args[3]), bool(int(call.args[4]))
    combiner, dtype = COMBINERS[kind.removeprefix("abs")], widened(target.view.dtype)

    def run(lanes: Lanes) -> None:
        values = cast(source.read(lanes), dtype)
        total = combiner.fold(np.abs(values) if kind.startswith("abs") else values, axis)
        if not clear:
            total = combiner(total, cast(target.read(lanes), dtype).reshape(total.shape))
        target.write(lanes, total)

    return run


def _scan(kind: str, expressions: Expressions, call: Any) -> Expression:
    source, target = Region(expressions, call.args[0]), Region(expressions, call.args[1], Use.WRITE)
    axis = int(call.args[2])
    flipped = (axis,) if int(call.args[3]) else ()

    def run(lanes: Lanes) -> None:
        values = np.flip(cast(source.read(lanes), widened(target.view.dtype)), flipped)
        target.write(lanes, np.flip(COMBINERS[kind].scan(values, axis), flipped))

    return run


def _set_pad_value(expressions: Expressions, call: Any) -> Expression:
    value = expressions(call.args[0])
    return lambda lanes: setattr(lanes[MODES], "pad_value", value(lanes))


def _set_atomic(expressions: Expressions, call: Any) -> Expression:
    kind = text(call.args[0]) if call.args else None
    return lambda lanes: setattr(lanes[MODES], "atomic", kind)


OPERATIONS: dict[str, Callable[[Expressions, Any], Expression]] = {
    **dict.fromkeys((*COPIES, "tl.tileop.finalize_reducer_v2"), _copy),
    "tl.tileop.transpose": _transpose,
    "tl.tileop.fill": _fill,
    "tl.tileop.reducer_init": _reducer_init,
    "tl.tileop.reduce": _reduce,
    "tl.tileop.cumsum": functools.partial(_scan, "sum"),
    "tl.tileop.cummax": functools.partial(_scan, "max"),
    **{f"tl.tileop.atomic{kind}": functools.partial(_atomic, kind) for kind in ("add", "max", "min")},
    "tl.ascend_set_copy_pad_value": _set_pad_value,
    "tl.ascend_set_atomic": _set_atomic,
    "tl.ascend_set_atomic_none": _set_atomic,
}


def operation(expressions: Expressions, call: Any) -> Expression:
    """For a single lane."""
    return OPERATIONS[call.op.name](expressions, call)


def translate(expressions: Expressions, call: Any) -> Expression:
    """Each iteration of a parallel loop does the operation itself, whereas SIMT threads do it once between them."""
    first_access = len(expressions.accesses)
    once = operation(expressions, call)
    is_private = any(access.view.is_private and access.writes for access in expressions.accesses[first_access:])

    def run(lanes: Lanes) -> None:
        for lane in lanes.each():
            once(lane)
            if lanes[AMONG_THREADS] and not is_private:
                break

    return run
