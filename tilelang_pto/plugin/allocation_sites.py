"""Records, while a kernel is traced, how many loops stand around each allocation. TIR lifts it out of them all."""

from __future__ import annotations

from typing import Any

from tilelang.ascend.language.frame import SimdVFFrame, SimtVFFrame
from tilelang.language.eager.builder import Builder
from tvm.script.ir_builder import IRBuilder
from tvm.tirx.script.builder import frame as frames
from tvm.tirx.script.builder.ir import sblock_attr

from tilelang_pto.tir.allocations import ALLOCATION_DEPTHS


def _persistent_frames() -> list[Any]:
    builder = Builder.current()
    return [] if builder is None else vars(builder).setdefault("_pto_persistent_frames", [])


def noting_persistent_loop(stock: Any, *args: Any) -> Any:
    """The frame of `T.Persistent` makes one loop, where any other makes one for each of its variables."""
    _persistent_frames().append(frame := stock(*args))
    return frame


def _loop_count(frame: Any) -> int:
    if isinstance(frame, frames.ForFrame):
        return 1 if any(map(frame.same_as, _persistent_frames())) else len(frame.vars)
    return int(isinstance(frame, frames.WhileFrame))


def noting_depth(stock: Any, *args: Any, **kwargs: Any) -> Any:
    """The record is an annotation of the kernel's block, so it is part of cache keys and survives pickling.

    It is kept where the place can change a result: for a variable, and for whatever a region allocates.
    """
    buffer, depth, in_region = stock(*args, **kwargs), 0, False
    for frame in reversed(IRBuilder.current().frames):
        if isinstance(frame, frames.SBlockFrame):
            if in_region or buffer.scope() == "local.var":
                sblock_attr({ALLOCATION_DEPTHS: {buffer.data: depth}})
            break
        depth += _loop_count(frame)
        in_region |= isinstance(frame, (SimdVFFrame, SimtVFFrame))
    return buffer
