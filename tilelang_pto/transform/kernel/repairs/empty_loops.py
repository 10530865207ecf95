"""Keeps a kernel's loop from running once when it should not run at all.

TileLang simplifies an extent on the assumption that it is positive. With 5 rows for 8 cores, it thus makes
`T.ceildiv(5 - core, 8)` the constant 1, and three cores work on rows that do not exist.

Before:  for t in serial(ceildiv(5 - core, 8)): ...
After:   if 0 < ceildiv(5 - core, 8): for t in serial(ceildiv(5 - core, 8)): ...
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from tilelang.ir import get_stmt_span
from tvm import tirx

from tilelang_pto import tir


def guarded_loops(body: Any, risky: Collection[Any]) -> Any:
    """`body` with a guard on each loop whose variable is among `risky`."""

    def guard(loop: Any) -> Any:
        return tirx.IfThenElse(loop.extent > 0, loop, None, get_stmt_span(loop)) if loop.loop_var in risky else None

    return tir.rewrite(body, guard, tirx.For) if risky else body
