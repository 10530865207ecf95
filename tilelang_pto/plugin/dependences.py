"""Spares TileLang's scheduler the dependence questions whose answers are plain.

`AutoSchedule` and `InsertSync` each start a solver for every two accesses to one buffer. They take a vector register
for a buffer, and the number of pairs grows with the square of the number of tasks.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from tilelang import ir, tvm

from tilelang_pto import tir
from tilelang_pto.tir import children, nodes
from tilelang_pto.tir.regions import VECTORIZED
from tilelang_pto.transform.kernel.repairs.scheduler import is_one_task

tirx = tvm.tirx

_SET_REGISTER = "pto.set_register"
_LOOP_HINTS, _KERNEL_HINTS = "conflict_hint", "tl.root_conflict_hints"
_IN_ANY_ROUND = -1


def vectorized_regions(func: Any) -> list[Any]:
    found = []

    def visit(block: Any) -> Any:
        if VECTORIZED in block.annotations:
            found.append(block)
        return block if tir.is_region(block) else None

    tirx.stmt_functor.ir_transform(func.body, visit, None, ["tirx.SBlock"])
    return found


def without_registers(func: Any) -> tuple[Any, Callable[[Any], Any]]:
    """`func` with a plain name for each vector register of our regions, and the function that undoes this.

    A register lives inside one region, so it orders no tasks. Every access to memory stays as it is.
    """
    names = {
        buffer.data: (tirx.Var(buffer.name, buffer.dtype), tirx.BufferLoad(buffer, [0]))
        for region in vectorized_regions(func)
        for buffer in region.alloc_buffers
        if buffer.scope() == "local.var" and buffer.dtype.lanes > 1
    }

    def hide(access: Any) -> Any:
        if (entry := names.get(access.buffer.data)) is None:
            return None
        if isinstance(access, tirx.BufferLoad):
            return entry[0]
        return tirx.Evaluate(tirx.call_extern("void", _SET_REGISTER, entry[0], access.value), ir.get_stmt_span(access))

    def store(stmt: Any) -> Any:
        if tir.call_name(stmt) != "tirx.call_extern" or tir.text(stmt.value.args[0]) != _SET_REGISTER:
            return None
        _, register, value = stmt.value.args
        return tirx.BufferStore(register.buffer, value, register.indices, None, ir.get_stmt_span(stmt))

    def restore(func: Any) -> Any:
        body = tirx.stmt_functor.substitute(func.body, dict(names.values()))
        return func.with_body(tirx.stmt_functor.ir_transform(body, store, None, ["tirx.Evaluate"]), func.span)

    if not names:
        return func, lambda func: func
    body = tirx.stmt_functor.ir_transform(func.body, None, hide, ["tirx.BufferLoad", "tirx.BufferStore"])
    return func.with_body(body, func.span), restore


def _starts_at_zero(access: Any) -> bool:
    return all(isinstance(index, tirx.IntImm) and index.value == 0 for index in access.indices)


def _always_conflicting(body: Any) -> list[Any]:
    """The on-chip storage in which any two accesses in `body` meet: all start at element 0, under the same guards."""
    guards_of: dict[Any, set[tuple[int, ...]]] = defaultdict(set)
    undecided = set()

    def visit(stmt: Any, guards: tuple[int, ...], every_round: bool) -> None:
        if isinstance(stmt, tirx.IfThenElse):
            every_round &= not nodes(stmt.condition, tirx.EQ)  # As `if i == 0`, which cannot meet itself.
            for arm, condition in zip(children(stmt), (stmt.condition, tirx.Not(stmt.condition)), strict=False):
                visit(arm, (*guards, tvm.ir.structural_hash(condition)), every_round)
        elif not is_one_task(stmt):
            for child in children(stmt):
                visit(child, guards, every_round)
        else:

            def note(access: Any) -> None:
                buffer = access.buffer
                guards_of[buffer.data].add(guards)
                if not (every_round and _starts_at_zero(access)) or buffer.scope() == "global":
                    undecided.add(buffer.data)

            tirx.stmt_functor.ir_transform(stmt, note, None, ["tirx.BufferLoad", "tirx.BufferStore"])

    visit(body, (), True)
    return [data for data, guards in guards_of.items() if len(guards) == 1 and data not in undecided]


def with_conflict_hints(func: Any) -> Any:
    """`func` with a `T.assume_conflict` for such storage in each scope, unless the author has hints there.

    A hint can only add a dependence, so it never takes a flag away.
    """

    def hinted(scope: Any, key: str) -> dict[str, Any]:
        if key in scope.annotations:
            return dict(scope.annotations)
        verdict = tirx.IntImm("int32", _IN_ANY_ROUND), tirx.IntImm("bool", True)
        return {**scope.annotations, key: [[data, data, *verdict] for data in _always_conflicting(scope.body)]}

    def skip_task(stmt: Any) -> Any:
        return stmt if isinstance(stmt, tirx.AttrStmt) and is_one_task(stmt) else None

    def leave(stmt: Any) -> Any:
        if isinstance(stmt, tirx.For):
            parts = stmt.loop_var, stmt.min, stmt.extent, stmt.kind, stmt.body, stmt.thread_binding
            return tirx.For(*parts, hinted(stmt, _LOOP_HINTS), stmt.step, ir.get_stmt_span(stmt))
        if isinstance(stmt, tirx.SBlock) and stmt.name_hint == tir.KERNEL:
            return tir.replace(stmt, annotations=hinted(stmt, _KERNEL_HINTS))
        return None

    kinds = ["tirx.AttrStmt", "tirx.For", "tirx.SBlock"]
    return func.with_body(tirx.stmt_functor.ir_transform(func.body, skip_task, leave, kinds), func.span)
