"""Moves `T.Cube` and `T.Vector` blocks out of loops and branches, where AscendC has them and PTODSL cannot.

Before:  for i in range(n): Cube: a(i); Vector: b(i)
After:   Cube: for i in range(n): a(i)
         Vector: for i in range(n): b(i)
"""

from __future__ import annotations

from typing import Any

from tilelang import tvm

from tilelang_pto import tir
from tilelang_pto.tir import tirx
from tilelang_pto.tir.printed_calls import ptodsl_call

_PARTS = ("CUBE", "VECTOR")


def _sections(stmt: Any) -> list[Any]:
    return [block for block in tir.nodes(stmt, tirx.SBlock) if tir.is_block(block, *_PARTS)]


def _section(part: str, stmt: Any) -> Any:
    """All that one kind of core does of `stmt`. Every core runs what stands outside the blocks."""
    own = [block for block in _sections(stmt) if block.name_hint == part]
    count = max(int(block.annotations.get("vector_count", 1)) for block in own)

    def opened(block: Any) -> Any:
        if not tir.is_block(block, *_PARTS):
            return None
        if block.name_hint != part:
            return tirx.Evaluate(0)
        body = tir.sequence([*map(tirx.AllocBuffer, block.alloc_buffers), block.body])
        if int(block.annotations.get("vector_count", 1)) == count:
            return body
        return tirx.IfThenElse(ptodsl_call("int64", "pto.get_subblock_idx", pure=True) == 0, body, None)

    widest = next(block for block in own if int(block.annotations.get("vector_count", 1)) == count)
    return tir.replace(widest, body=tir.rewrite(stmt, opened, tirx.SBlock), alloc_buffers=[])


def _hoisted(body: Any) -> Any:
    """None if the sections stand in the kernel itself."""
    steps = tir.steps(body)
    holders = [place for place, step in enumerate(steps) if _sections(step)]
    if all(tir.is_block(steps[place], *_PARTS) for place in holders):
        return None
    first, rest = steps[holders[0]], steps[holders[0] + 1 :]
    if len(holders) == 1 and isinstance(first, tirx.AttrStmt):
        inner = _hoisted(first.body)
        return None if inner is None else tir.sequence([*steps[: holders[0]], tir.replace(first, body=inner), *rest])
    return tir.sequence([*steps[: holders[0]], *(_section(part, tir.sequence([first, *rest])) for part in _PARTS)])


def with_sections_outermost(kernel: Any) -> Any:
    if {block.name_hint for block in _sections(kernel)} != set(_PARTS) or (body := _hoisted(kernel.body)) is None:
        return kernel
    return tirx.transform.ConvertSSA()(tvm.IRModule({"kernel": kernel.with_body(body, kernel.span)}))["kernel"]
