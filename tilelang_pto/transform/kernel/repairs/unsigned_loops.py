"""Counts a kernel's unsigned loops with signed variables.

TileLang misjudges which round of such a loop is the last, and sets in every round the flag that is meant for that one.
A loop whose count may have wrapped gets its true count here too.

Before:  for k in serial(uint32(1), uint32(64)): use k
After:   for k in serial(63): use uint32(1) + uint32(k)
"""

from __future__ import annotations

from typing import Any

from tilelang.ir import get_stmt_span
from tvm import tirx

from tilelang_pto import tir
from tilelang_pto.tir import is_unsigned
from tilelang_pto.tir.loops import bounded_count, rounds


def signed_counters(body: Any) -> Any:
    def signed(loop: Any) -> Any:
        if not isinstance(loop, tirx.For) or loop.kind == tirx.ForKind.THREAD_BINDING or loop.step is not None:
            return None
        old, count = loop.loop_var, rounds(loop)
        if not is_unsigned(old) and count.same_as(loop.extent):
            return None
        var = tirx.Var(old.name, "int32")
        inside = tirx.stmt_functor.substitute(loop.body, {old: loop.min + var.astype(old.dtype)})
        extent = bounded_count(count).astype("int32")  # TileLang refuses accesses under a cast that may wrap.
        return tirx.For(var, 0, extent, loop.kind, inside, annotations=loop.annotations, span=get_stmt_span(loop))

    return tir.rewrite(body, signed, tirx.SBlock, tirx.For, skip=(tir.SIMD, tir.SIMT))
