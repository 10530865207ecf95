"""Calls other than arithmetic: which module gives each its meaning, and the ones that act on single values."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from tilelang_pto.interpreter import cube, regions, vmi
from tilelang_pto.interpreter.expressions import Expressions, constant
from tilelang_pto.interpreter.lanes import Expression, Fault, Lanes, Value
from tilelang_pto.interpreter.loops import THREAD
from tilelang_pto.interpreter.memory import Use
from tilelang_pto.interpreter.numerics import COMBINERS, Combiner, dtype_of
from tilelang_pto.tir import assertion_parts, text

_WARP = 32

# Statements already run in order, so synchronization and scheduling hints change nothing.
_NO_EFFECT = re.compile(
    r"tirx\.(assume|tvm_storage_sync)|tl\.(simd\.mem_bar|sync_warp|tileop\.finalize_reducer|assume\w*|\w*conflict\w*)"
    r"|tl\.ascend_(pipe_barrier|set_flag|wait_flag|get_buf|rls_buf|threadfence|set_mmad_direction)"
)


def translate(expressions: Expressions, call: Any) -> Expression:
    name, args = call.op.name, call.args
    if _NO_EFFECT.fullmatch(name) or (name == "tirx.call_extern" and text(args[0]).startswith("debug_print")):
        return constant(None)
    if work := cube.translate(expressions, call):
        return work
    if name in regions.OPERATIONS:
        return regions.translate(expressions, call)
    if name.startswith("tl.vmi."):
        return vmi.translate(expressions, call)
    if name == "tl.reducer_update":
        return accumulation(expressions, args[0], args[1], expressions.reducers[args[0].buffer.data])
    if atomic := re.fullmatch(r"tl\.atomic_(add|max|min|or)(_ret)?_elem_op", name):
        expressions.used.append(THREAD)
        update = _fetch_and_update if atomic[2] else accumulation
        return update(expressions, expressions.pointee(args[0]), args[1], COMBINERS[atomic[1]])
    if name.startswith("tl.warp_reduce_"):
        expressions.used.append(THREAD)
        return _warp_reduction(expressions(args[0]), COMBINERS[name.removeprefix("tl.warp_reduce_")])
    if name in ("tl.ballot", "tl.ballot_sync", "tl.activemask"):
        expressions.used.append(THREAD)
        return _ballot(expressions, call)
    if name == "tirx.call_extern":
        name = text(args[0])
    raise Fault(f"the reference interpreter does not know the call {name}")


def assertion(expressions: Expressions, stmt: Any) -> Expression:
    test, message = assertion_parts(stmt)
    condition, complaint = expressions(test), f"the assertion {test} fails{f' ({message})' if message else ''}"

    def run(lanes: Lanes) -> None:
        holds = condition(lanes) != 0
        if not holds.all():
            raise lanes.fault(complaint, ~holds)

    return run


def accumulation(expressions: Expressions, target: Any, term: Any, combiner: Combiner) -> Expression:
    """Every lane folds `term` into the element `target`."""
    value = expressions(term)
    view, offsets = expressions.element(target, Use.COMBINE)
    return lambda lanes: view.combine(lanes, lanes.spread(offsets(lanes)), value(lanes), combiner)


def _fetch_and_update(expressions: Expressions, target: Any, term: Any, combiner: Combiner) -> Expression:
    fetch, update = expressions(target), accumulation(expressions, target, term, combiner)

    def run(lanes: Lanes) -> Value:
        seen = []
        for lane in lanes.each():
            seen.append(fetch(lane))
            update(lane)
        return np.array(seen) if len(seen) > 1 else seen[0]

    return run


def _warp_reduction(value: Expression, combiner: Combiner) -> Expression:
    def run(lanes: Lanes) -> Value:
        values, warps = lanes.spread(value(lanes)), lanes.spread(lanes[THREAD]) // _WARP
        totals = np.full(warps.max() + 1, combiner.identity(values.dtype))
        return combiner.fold_into(totals, warps, values)[warps]

    return run


def _ballot(expressions: Expressions, call: Any) -> Expression:
    """A bit for each running thread of the warp in which the predicate holds, under an optional mask."""
    *masks, votes = [expressions(arg) for arg in call.args] or [constant(np.True_)]

    def run(lanes: Lanes) -> Value:
        warps, places = np.divmod(lanes.spread(lanes[THREAD]), _WARP)
        words = np.zeros(warps.max() + 1, np.uint32)
        np.bitwise_or.at(words, warps, (lanes.spread(votes(lanes)) != 0).astype(np.uint32) << places.astype(np.uint32))
        return (words[warps] & masks[0](lanes).astype(np.uint32) if masks else words[warps]).astype(dtype_of(call))

    return run
