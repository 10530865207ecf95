"""What TileLang's scheduler sees of a kernel."""

from __future__ import annotations

from typing import Any

from tvm import tirx

from tilelang_pto.transform.frontend import tir

TASK, PER_CORE_TASK = "tl.ascend_task", "tl.ascend_per_core_task"


def is_one_task(stmt: Any) -> bool:
    """Whether the scheduler keeps `stmt` in one piece, as it does a region, a `T.Vector` block or a `T.Task`."""
    return isinstance(stmt, tirx.SBlock) or (isinstance(stmt, tirx.AttrStmt) and stmt.attr_key in (TASK, PER_CORE_TASK))


class Awaited:
    """The memory for which the scalar unit may wait on another pipe: UB, and global tensors that the kernel writes."""

    def __init__(self, body: Any) -> None:
        found = tir.nodes(body)
        written = [node for node in found if isinstance(node, tirx.BufferStore)]
        written += (node.args[0] for node in found if tir.call_name(node).endswith(".region") and int(node.args[1]) > 1)
        self._tensors = {use.buffer.data for use in written if use.buffer.scope() == "global"}

    def is_read_by(self, node: Any) -> bool:
        buffers = (load.buffer for load in tir.nodes(node, tirx.BufferLoad))
        return any(buffer.scope() in tir.UB_SCOPES or buffer.data in self._tensors for buffer in buffers)
