"""Keeps a kernel's loop from running once when it should not run at all.

TileLang simplifies an extent on the assumption that it is positive. With 5 rows for 8 cores, it thus makes
`T.ceildiv(5 - core, 8)` the constant 1, and three cores work on rows that do not exist.

Before:  for t in serial(ceildiv(5 - core, 8)): ...
After:   if 0 < ceildiv(5 - core, 8): for t in serial(ceildiv(5 - core, 8)): ...
"""

from __future__ import annotations

import contextlib
from typing import Any, NamedTuple

from tilelang import tvm
from tilelang.ir import get_stmt_span
from tvm import tirx

from tilelang_pto.tir import rewrite
from tilelang_pto.tir.loops import walk_with_facts
from tilelang_pto.tir.outline import Outline
from tilelang_pto.tir.regions import is_vectorized


class ShortLoops(NamedTuple):
    """Loops outside vectorized regions, by their variables."""

    single: set[Any]
    """Those of at most one trip, which TileLang replaces by their bodies."""
    misjudged: set[Any]
    """Those whose extent, simplified as if it were positive, may be positive where it was not."""


def _gains_trips(extent: Any, facts: Any) -> bool:
    rewritten = facts.simplify(extent > 0)
    with facts.constraint_scope(extent > 0), facts.constraint_scope(rewritten):
        assumed = facts.simplify(extent)
    with facts.constraint_scope(extent <= 0):
        return not (tvm.ir.structural_equal(assumed, extent) or facts.can_prove(assumed <= 0))


def _is_integer(value: Any) -> bool:
    return value.dtype.lanes == 1 and str(value.dtype).startswith(("int", "uint", "bool"))


def short_loops(func: Outline) -> ShortLoops:
    loops = [site for site in func.walk(lambda site: not is_vectorized(site.stmt)) if isinstance(site.stmt, tirx.For)]
    if all(isinstance(site.stmt.extent, tirx.IntImm) for site in loops):
        return ShortLoops({site.stmt.loop_var for site in loops if int(site.stmt.extent) == 1}, set())
    found, facts = ShortLoops(set(), set()), tvm.arith.Analyzer()
    holders = {above for site in loops for above in site.ancestors}
    sizes = {size for buffer in func.root.buffer_map.values() for size in buffer.shape}
    with contextlib.ExitStack() as scope:
        for size in (size for size in sizes if not isinstance(size, tirx.IntImm)):
            scope.enter_context(facts.constraint_scope(size >= 0))
        for loop in (site.stmt for site in walk_with_facts(func.top, facts, holders.__contains__, _is_integer)):
            if not isinstance(loop, tirx.For) or loop.kind != tirx.ForKind.SERIAL:
                continue
            extent = facts.simplify(loop.extent)
            single = facts.can_prove(extent <= 1)
            if single:
                found.single.add(loop.loop_var)
            decided = facts.can_prove(extent > 0) or facts.can_prove(extent <= 0)
            if not decided and (single or _gains_trips(extent, facts)):
                found.misjudged.add(loop.loop_var)
    return found


def guarded_loops(func: Any) -> Any:
    risky = short_loops(Outline(func)).misjudged

    def guard(loop: Any) -> Any:
        return tirx.IfThenElse(loop.extent > 0, loop, None, get_stmt_span(loop)) if loop.loop_var in risky else None

    return rewrite(func, guard, tirx.For) if risky else func
