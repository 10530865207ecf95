"""What TileLang's scheduler sees of a kernel."""

from __future__ import annotations

from typing import Any

from tvm import tirx

from tilelang_pto import tir
from tilelang_pto.tir.outline import Outline, outside_simd
from tilelang_pto.tir.tiles import written

TASK, PER_CORE_TASK = "tl.ascend_task", "tl.ascend_per_core_task"


def is_one_task(stmt: Any) -> bool:
    """Whether the scheduler keeps `stmt` in one piece, as it does a region, a `T.Vector` block or a `T.Task`."""
    return isinstance(stmt, tirx.SBlock) or (isinstance(stmt, tirx.AttrStmt) and stmt.attr_key in (TASK, PER_CORE_TASK))


class Awaited:
    """The memory for which the scalar unit may wait on another pipe: UB, and global tensors that the kernel writes."""

    def __init__(self, body: Any) -> None:
        stored = written(Outline(body).nodes(outside_simd))
        self._tensors = {buffer.data for buffer in stored if buffer.scope() == "global"}

    def is_read_by(self, node: Any) -> bool:
        buffers = (load.buffer for load in tir.nodes(node, tirx.BufferLoad))
        return any(buffer.scope() in tir.UB_SCOPES or buffer.data in self._tensors for buffer in buffers)
