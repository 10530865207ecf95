"""Spares TileLang's scheduler the dependence questions whose answers are plain.

`AutoSchedule` and `InsertSync` each start a solver for every two accesses to one buffer. They take a vector register
for a buffer, and the number of pairs grows with the square of the number of tasks.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

from tilelang import ir, tvm

from tilelang_pto import tir
from tilelang_pto.tir import children, nodes, tirx
from tilelang_pto.tir.outline import Outline, outside_regions
from tilelang_pto.tir.regions import is_vectorized
from tilelang_pto.tir.tiles import extents_of, is_tile
from tilelang_pto.transform.kernel.repairs.scheduler import is_one_task

_SET_REGISTER = "pto.set_register"
_LOOP_HINTS, _KERNEL_HINTS = "conflict_hint", "tl.root_conflict_hints"
_IN_ANY_ROUND = -1


def vectorized_regions(func: Any) -> list[Any]:
    return [site.stmt for site in Outline(func).walk(outside_regions) if is_vectorized(site.stmt)]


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
    return tir.rewrite(func, hide, *tir.ACCESSES), restore


class _Use(NamedTuple):
    """`box` has, for each axis, elements that the access surely covers. It has none where the index varies."""

    view: Any
    box: tuple[range, ...]
    writes: bool
    guards: tuple[int, ...]

    def meets(self, other: _Use) -> bool:
        """The scheduler takes two views of one storage to overlap everywhere."""
        nested = all(a == b for a, b in zip(self.guards, other.guards, strict=False))
        overlap = (a.start < b.stop and b.start < a.stop for a, b in zip(self.box, other.box, strict=True))
        return nested and (not self.view.same_as(other.view) or all(overlap))


def _use(node: Any, guards: tuple[int, ...]) -> _Use | None:
    if not isinstance(node, tirx.Call):
        element, extents, writes = node, [], isinstance(node, tirx.BufferStore)
    elif is_tile(node):
        element, extents, writes = node.args[0], extents_of(node), int(node.args[1]) > 1
    elif tir.call_name(node) == "tl.access_ptr" and isinstance(node.args[0], tirx.BufferLoad):
        element, extents, writes = node.args[0], [node.args[1]], tir.constant(node.args[2]) != 1
    else:
        return None
    sizes = [1] * (len(element.indices) - len(extents)) + [tir.constant(extent) or 1 for extent in extents]
    starts = map(tir.constant, element.indices)
    box = (range(0) if at is None else range(at, at + size) for at, size in zip(starts, sizes, strict=False))
    return _Use(element.buffer, tuple(box), writes, guards)


def _always_conflicting(body: Any, conditions: dict[Any, Any]) -> list[Any]:
    """The storage in which each write in `body` meets each access, itself in another round included."""
    uses: dict[Any, set[_Use]] = defaultdict(set)
    rarely_run = set()

    def visit(stmt: Any, guards: tuple[int, ...], every_round: bool) -> None:
        def note(node: Any) -> Any:
            if (use := _use(node, guards)) is None:
                return None
            uses[use.view.data].add(use)
            if not every_round:
                rarely_run.add(use.view.data)
            return None if isinstance(node, tirx.BufferStore) else node

        if isinstance(stmt, tirx.IfThenElse):
            test = tirx.stmt_functor.substitute(stmt.condition, conditions)
            repeats = every_round and not nodes(test, tirx.EQ)  # Code under `if i == 0` runs once.
            for arm, condition in zip(children(stmt), (test, tirx.Not(test)), strict=False):
                visit(arm, (*guards, tvm.ir.structural_hash(condition)), repeats)
        elif is_one_task(stmt):
            tirx.stmt_functor.ir_transform(stmt, note, None, ["tirx.Call", "tirx.BufferLoad", "tirx.BufferStore"])
        else:
            for child in children(stmt):
                visit(child, guards, every_round)

    visit(body, (), True)
    written = {data: [use for use in found if use.writes] for data, found in uses.items() if data not in rarely_run}
    return [data for data, writes in written.items() if writes and all(w.meets(u) for w in writes for u in uses[data])]


def with_conflict_hints(func: Any) -> Any:
    """`func` with a `T.assume_conflict` for such storage in each scope, unless the author has hints there.

    A hint can only add a dependence, so it never takes a flag away.
    """
    conditions: dict[Any, Any] = {}  # TileLang has given the condition of each branch a name.

    def hinted(scope: Any, key: str) -> dict[str, Any]:
        if key in scope.annotations:
            return dict(scope.annotations)
        verdict = tirx.IntImm("int32", _IN_ANY_ROUND), tirx.IntImm("bool", True)
        hints = [[data, data, *verdict] for data in _always_conflicting(scope.body, conditions)]
        return {**scope.annotations, key: hints}

    def skip_task(stmt: Any) -> Any:
        if not (isinstance(stmt, tirx.AttrStmt) and is_one_task(stmt)):
            return None
        if isinstance(stmt.body, tirx.Bind) and str(stmt.body.var.dtype) == "bool":
            conditions[stmt.body.var] = stmt.body.value
        return stmt

    def leave(stmt: Any) -> Any:
        if isinstance(stmt, tirx.For):
            return tir.replace(stmt, annotations=hinted(stmt, _LOOP_HINTS))
        if isinstance(stmt, tirx.SBlock) and stmt.name_hint == tir.KERNEL:
            return tir.replace(stmt, annotations=hinted(stmt, _KERNEL_HINTS))
        return None

    kinds = ["tirx.AttrStmt", "tirx.For", "tirx.SBlock"]
    return func.with_body(tirx.stmt_functor.ir_transform(func.body, skip_task, leave, kinds), func.span)
