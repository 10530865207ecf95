"""Matrix products, and the copies that involve the cube's memories or both vector cores.

A buffer of the cube holds its elements in the order of their indices here: fractals are a matter for the compiler.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tilelang_pto.interpreter import regions
from tilelang_pto.interpreter.cores import CORE, CUBE
from tilelang_pto.interpreter.expressions import Expressions, constant
from tilelang_pto.interpreter.lanes import Expression, Lanes
from tilelang_pto.interpreter.memory import Use
from tilelang_pto.interpreter.regions import MODES, Region
from tilelang_pto.tir import UB_SCOPES, call_name, tirx
from tilelang_pto.tir.tiles import COPIES, GEMMS, extents_of, is_cube_scope

FLAGS = ("tl.ascend_cross_core_set_flag", "tl.ascend_cross_core_wait_flag")
_SCALE_GROUP = 32
_HF32_DIGITS = 11
_HF32_AWAY = 1


def _scopes(call: Any) -> list[str]:
    return [tile.args[0].buffer.scope() for tile in call.args[:2]]


def is_dual_copy(node: Any) -> bool:
    return call_name(node) in COPIES and "dual_dst_ctl" in node.annotations


def is_cube_work(node: Any) -> bool:
    """Whether the cube does it. A copy from UB to L1 is the work of a vector core."""
    node = node.value if type(node) is tirx.Evaluate else node
    if call_name(node) == "tl.tileop.fill":
        return is_cube_scope(node.args[0].args[0].buffer.scope())
    if call_name(node) in COPIES:
        return any(map(is_cube_scope, _scopes(node))) and _scopes(node)[0] not in UB_SCOPES
    return call_name(node) in GEMMS


def _matrix(region: Region, lanes: Lanes, transposed: bool = False) -> np.ndarray:
    values = region.read(lanes).reshape(region.shape(lanes)[-2:])
    return values.T if transposed else values


def _to_hf32(x: np.ndarray, mode: int) -> np.ndarray:
    """`x` is float64. Below the normal range of float32 the spacing stays the same."""
    spacing = np.ldexp(1.0, np.maximum(np.frexp(x)[1], -125) - _HF32_DIGITS)
    steps = np.abs(x) / spacing
    rounded = np.floor(steps + 0.5) if mode == _HF32_AWAY else np.rint(steps)
    return np.copysign(rounded * spacing, x).astype(np.float32).astype(np.float64)


def _gemm(expressions: Expressions, call: Any) -> Expression:
    """The sum is taken in float64, and rounded once."""
    operands, total = [Region(expressions, x) for x in call.args[:2]], Region(expressions, call.args[2], Use.WRITE)
    scales = [Region(expressions, x) for x in call.args[13:15]] if call_name(call).endswith("scaled") else []
    transposes, clears = (bool(call.args[3]), not call.args[4]), expressions(call.args[9])

    def factor(side: int, lanes: Lanes) -> np.ndarray:
        """With a row for each row, or each column, of the result."""
        x = _matrix(operands[side], lanes, transposes[side]).astype(np.float64)
        if lanes[MODES].hf32 and operands[side].view.dtype == np.float32:
            x = _to_hf32(x, lanes[MODES].hf32)
        if scales:
            codes = np.ascontiguousarray(_matrix(scales[side], lanes)).view(np.uint8)
            powers = np.where(codes == 255, np.nan, np.ldexp(1.0, codes.astype(np.int32) - 127))
            x = x * np.repeat(powers, _SCALE_GROUP, axis=1)[: len(x), : x.shape[1]]
        return x

    def run(lanes: Lanes) -> None:
        product = factor(0, lanes) @ factor(1, lanes).T
        if not clears(lanes):
            product += _matrix(total, lanes)
        total.write(lanes, product.astype(total.view.dtype))

    return run


def _load(expressions: Expressions, call: Any) -> Expression:
    """From global memory to L1. Zeros fill what the source, or the tensor, is too small for."""
    source, target = Region(expressions, call.args[0]), Region(expressions, call.args[1], Use.WRITE)
    transposes, plain = bool(int(call.annotations.get("transpose", 0))), regions.operation(expressions, call)

    def run(lanes: Lanes) -> None:
        inside, room = source.clamped(lanes), target.clamped(lanes)
        if 0 in inside:
            return
        if math.prod(inside) < math.prod(room):
            target.view.write(lanes, target.offsets(lanes, room), np.int32(0))
        if not transposes or inside == source.shape(lanes) or len(source.axes) != len(target.axes):
            plain(lanes)
            return
        sources = source.offsets(lanes, inside).reshape([inside[axis] for axis in source.axes]).swapaxes(-1, -2)
        targets = target.offsets(lanes, room).reshape([room[axis] for axis in target.axes])
        common = tuple(map(slice, np.minimum(sources.shape, targets.shape)))
        target.view.write(lanes, targets[common], source.view.read(lanes, sources[common]))

    return run


def _share(call: Any, subcore: Any) -> Any:
    """The plain copy that is one vector core's share of a dual one."""
    tiles, full = list(call.args[:2]), int("double" in call.annotations)
    axis = -1 if int(call.annotations["dual_dst_ctl"]) == 2 else -2
    element, access, *extents = tiles[full].args
    from_cube, indices = is_cube_work(call), list(element.indices)
    extents[axis] = extents[axis] // 2 if from_cube else extents_of(tiles[1 - full])[axis]
    indices[axis] = getattr(indices[axis], "base", indices[axis]) + subcore * extents[axis]
    tiles[full] = tirx.Call("handle", tiles[full].op, [tirx.BufferLoad(element.buffer, indices), access, *extents])
    return tirx.Call(call.dtype, call.op, tiles)


def _to_vector_cores(expressions: Expressions, call: Any) -> Expression:
    """From L0C to UB: half to each vector core, all to the one that is named, or all to each that asks."""
    storage, dual = expressions.view(call.args[1].args[0].buffer).storage, is_dual_copy(call)
    copies = [regions.operation(expressions, _share(call, index) if dual else call) for index in (0, 1)]
    named, chosen = "sub_blockid" in call.annotations, call.annotations.get("sub_blockid", 0)
    only = expressions(chosen) if isinstance(chosen, tirx.PrimExpr) else constant(chosen)

    def run(lanes: Lanes) -> None:
        own = lanes[CORE]
        for core in own.vector_cores:
            if dual or (core.index == only(lanes) if named or own.kind == CUBE else core is own or not own.has_turn):
                with own.reaching(core, storage):
                    copies[core.index](lanes)

    return run


def _cube_work(expressions: Expressions, call: Any) -> Expression:
    build: Callable[[Expressions, Any], Expression] = regions.operation
    if call_name(call) in GEMMS:
        build = _gemm
    elif call_name(call) in COPIES:
        source, target = _scopes(call)
        build = _load if source == "global" else _to_vector_cores if target in UB_SCOPES else build
    work = build(expressions, call)
    return lambda lanes: work(lanes) if lanes[CORE].does_cube_work() else None


def _own_half(expressions: Expressions, call: Any) -> Expression:
    halves = [regions.translate(expressions, _share(call, index)) for index in (0, 1)]
    return lambda lanes: halves[lanes[CORE].index](lanes)


def _flag(expressions: Expressions, call: Any) -> Expression:
    mode, number = int(call.args[0]), expressions(call.args[2])
    if call_name(call) == FLAGS[0]:
        return lambda lanes: lanes[CORE].sets.update([(mode, int(number(lanes)))])
    return lambda lanes: lanes[CORE].wait(mode, int(number(lanes)))


def translate(expressions: Expressions, call: Any) -> Expression | None:
    """None for a call that is none of these."""
    if is_cube_work(call):
        return _cube_work(expressions, call)
    if is_dual_copy(call):
        return _own_half(expressions, call)
    if call_name(call) in FLAGS:
        return _flag(expressions, call)
    if call_name(call) == "tl.ascend_set_hf32_mode":
        return lambda lanes: setattr(lanes[MODES], "hf32", int(call.args[0]))
    return None
