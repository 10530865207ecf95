"""Which cores a group has, and where its two sub-cores part ways around what they share.

The cube does a piece of work once, unless it depends on the sub-core. Then it does it for one and then for the other,
together with the whole branch or loop that makes it so. That is how TileLang schedules such a kernel.
"""

from __future__ import annotations

from typing import Any

from tilelang_pto import tir
from tilelang_pto.interpreter import cube
from tilelang_pto.interpreter.cores import BOTH, CUBE, VECTOR
from tilelang_pto.tir import tirx
from tilelang_pto.tir.tiles import is_shared_scalar_scope


def binds(node: Any, tag: str) -> bool:
    """Whether a loop or a launch counts the blocks of the grid ("blockIdx"), or sub-cores ("cthread")."""
    if isinstance(node, tirx.For):
        return node.thread_binding is not None and node.thread_binding.thread_tag.startswith(tag)
    return tir.is_launch(node) and node.node.thread_tag.startswith(tag)


def counter(launch: Any) -> tuple[Any, int]:
    """The variable of a launch of sub-cores, and their number."""
    var, count = (launch.loop_var, launch.extent) if isinstance(launch, tirx.For) else (launch.node.var, launch.value)
    return var, int(count)


def _is_shared_scalar(node: Any) -> bool:
    return type(node) in tir.ACCESSES and is_shared_scalar_scope(node.buffer.scope())


def _tells_apart(call: Any) -> bool:
    return cube.is_dual_copy(call) or "sub_blockid" in call.annotations or "atomic" in tir.call_name(call)


def _evaluated(stmt: Any) -> list[Any]:
    """The nodes of a statement's own expressions."""
    return [node for operand, _ in tir.operands(stmt) for node in tir.nodes(operand)]


class Group:
    """The cores that run each block of one launch."""

    def __init__(self, launch: Any) -> None:
        found = tir.nodes(launch)
        calls = [node for node in found if type(node) is tirx.Call]
        counters = dict(counter(node) for node in found if binds(node, "cthread"))
        self.has_flags = any(tir.call_name(call) in cube.FLAGS for call in calls)
        self.has_cube_work = any(map(cube.is_cube_work, calls))
        # Unless something tells the sub-cores apart, one stands for both.
        differ = self.has_flags or any(type(node) is tirx.Var and node in counters for node in found)
        differ = differ or any(map(_tells_apart, calls))
        mixed = self.has_cube_work and any(tir.in_ub(access.buffer) for access in tir.accesses(found))
        count = max(counters.values(), default=1 + mixed) if differ else 1
        self.roles = [(BOTH, index) for index in range(count)]
        if all(any(tir.is_block(node, part) for node in found) for part in (CUBE, VECTOR)):
            self.roles = [(CUBE, 0), *((VECTOR, index) for index in range(count))]
        self._shares = self.roles[-1] == (BOTH, 1) and (self.has_cube_work or any(map(_is_shared_scalar, found)))
        #: The variables, buffers' data and statements that depend on the sub-core.
        self._varying: set[Any] = set(counters)
        known = 0
        while self._shares and known != (known := len(self._varying) + 1):
            self._visit(launch, False, None)

    def _varies(self, node: Any) -> bool:
        if type(node) is tirx.BufferLoad:
            return tir.in_ub(node.buffer) or node.buffer.data in self._varying
        return type(node) is tirx.Var and node in self._varying

    def _visit(self, stmt: Any, inside: bool, loop: Any) -> None:
        """`inside` says whether only one sub-core may come here."""
        own = _evaluated(stmt)
        if cube.is_cube_work(stmt):  # The tiles themselves aside: their place is what counts.
            tiles = [node.args[0] for node in own if tir.call_name(node).endswith(".region")]
            own = [node for node in own if not any(map(node.same_as, tiles))]
            own += [node for value in stmt.value.annotations.values() for node in _expression_nodes(value)]
        if varies := any(map(self._varies, own)):
            self._varying.add(stmt)
        if varies and isinstance(stmt, tirx.Bind | tirx.For):
            self._varying.add(stmt.var if isinstance(stmt, tirx.Bind) else stmt.loop_var)
        elif (varies or inside) and isinstance(stmt, tirx.BufferStore) and stmt.buffer.scope().startswith("local"):
            self._varying.add(stmt.buffer.data)
        elif inside and tir.is_jump(stmt):
            self._varying.add(loop)
        loop = stmt if isinstance(stmt, tirx.For | tirx.While) else loop
        for child in () if tir.is_region(stmt) else tir.children(stmt):
            self._visit(child, inside or stmt in self._varying, loop)

    def takes_turns(self, stmt: Any) -> bool:
        """Whether the sub-cores run `stmt` one after the other."""
        if not self._shares or stmt not in self._varying:
            return False
        return any(_is_shared_scalar(node) or cube.is_cube_work(node) for node in tir.nodes(stmt))

    def meets_before(self, stmt: Any) -> bool:
        return self._shares and any(map(_is_shared_scalar, [stmt, *_evaluated(stmt)]))


def _expression_nodes(value: Any) -> list[Any]:
    return tir.nodes(value) if isinstance(value, tirx.PrimExpr) else []
