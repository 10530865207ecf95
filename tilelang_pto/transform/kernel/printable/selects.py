"""AscendC evaluates one arm of a `Select`, and TileLang leaves out the guards that this implies. PTODSL evaluates both.

Before:  Select(i < n, x[i] * 2, 0)
After:   Select(i < n, if_then_else(i < n, x[i], 0) * 2, 0)

The rest of an arm stays outside the branch, where the assembler wants a persistent fragment to be read.
"""

from __future__ import annotations

import functools
from typing import Any

from tilelang import tvm

from tilelang_pto import tir
from tilelang_pto.tir import tirx
from tilelang_pto.tir.loops import counter
from tilelang_pto.tir.printed_calls import parenthesized


def _may_fault(node: Any) -> bool:
    if isinstance(node, tirx.BufferLoad):
        return node.buffer.scope() not in (*tir.VARIABLE_SCOPES, *tir.FRAGMENT_SCOPES)
    return isinstance(node, tir.DIVISIONS) and "int" in str(node.dtype) and not tir.constant(node.b)


def _may_stray(node: Any, tested: set[Any], facts: Any) -> bool:
    """Whether it loads from a local array at an index that only a test of the `tested` variables keeps inside."""
    if not isinstance(node, tirx.BufferLoad) or node.buffer.scope() != "local":
        return False
    index, size = node.indices[0], node.buffer.shape[0]
    return not tested.isdisjoint(tir.variables(index)) and not facts.can_prove(tirx.And(index >= 0, index < size))


def _has_effect(node: Any) -> bool:
    return tir.call_name(node).startswith(("tl.atomic_", "tl.rng_"))


def _guarded(facts: Any, select: Any) -> Any:
    if not isinstance(select, tirx.Select) or select.dtype.lanes > 1:
        return None
    if any(_has_effect(node) for arm in (select.true_value, select.false_value) for node in tir.nodes(arm)):
        return tirx.if_then_else(select.condition, select.true_value, select.false_value)
    holds = tirx.Var("holds", "bool")
    tested, variables = tir.nodes(select.condition), tir.variables(select.condition)
    may_skip = any(guard is not None for node in tested for _, guard in tir.operands(node))
    loaded = [] if may_skip else [node for node in tested if isinstance(node, tirx.BufferLoad)]

    def arm(value: Any, guard: Any) -> Any:
        def protect(node: Any) -> Any:
            if not (_may_fault(node) or _may_stray(node, variables, facts)) or node.dtype.lanes > 1:
                return None
            is_safe = any(tvm.ir.structural_equal(node, load) for load in loaded)
            return node if is_safe else tirx.if_then_else(guard, node, tirx.const(0, node.dtype))

        return tirx.stmt_functor.ir_transform(tirx.Evaluate(value), protect, None).value

    arms = arm(select.true_value, holds), arm(select.false_value, tirx.Not(holds))
    if arms[0].same_as(select.true_value) and arms[1].same_as(select.false_value):
        return None
    # Without the parentheses, the simplifier would drop the guards again.
    return tirx.Let(holds, select.condition, tirx.Select(parenthesized(holds), *arms))


def with_guarded_selects(kernel: Any) -> Any:
    facts = tvm.arith.Analyzer()
    for var, start, extent in filter(None, map(counter, tir.nodes(kernel, (tirx.For, tirx.AttrStmt)))):
        facts.bind(var, tvm.ir.Range.from_min_extent(start, extent), True)
    return tir.rewrite(kernel, functools.partial(_guarded, facts), tirx.SBlock, tirx.Select, skip=(tir.SIMD,))
