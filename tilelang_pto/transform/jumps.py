"""Puts the `break` and `continue` of a kernel's own loops into forms that TileLang's scheduler keeps in place.

It takes both for calls with no effect, and moves them behind the work that they should skip. It does know its own
`T.loop_break()`, and branches.

Before:  for t: if a: break;          if b: continue;  work
After:   for t: if a: T.loop_break(); if not b: work
"""

from __future__ import annotations

from typing import Any

from tilelang import tvm
from tilelang.ir import get_stmt_span
from tvm import tirx

from tilelang_pto.transform.frontend import tir

_BREAK, _CONTINUE = "tirx.break_loop", "tirx.continue_loop"


def _steps(stmt: Any) -> list[Any]:
    return [] if stmt is None else list(stmt.seq) if isinstance(stmt, tirx.SeqStmt) else [stmt]


def _may_continue(stmt: Any) -> bool:
    return tir.call_name(stmt) == _CONTINUE or (not tir.is_region(stmt) and any(map(_may_continue, tir.children(stmt))))


def _must_continue(steps: list[Any]) -> bool:
    return any(tir.call_name(step) == _CONTINUE for step in steps)


def _branch(condition: Any, then: list[Any], otherwise: list[Any], origin: Any) -> Any:
    if not then:
        condition, then, otherwise = tirx.Not(condition), otherwise, []
    arms = tir.sequence(then), tir.sequence(otherwise) if otherwise else None
    return tirx.IfThenElse(condition, *arms, get_stmt_span(origin))


class _Jumps:
    def __init__(self) -> None:
        self.flags: list[Any] = []

    def _inside(self, stmt: Any, going: Any) -> Any:
        """`stmt` with each `continue` in it made to clear the flag `going`."""
        if isinstance(stmt, tirx.IfThenElse):
            then, otherwise = (self._structured(_steps(arm), going) for arm in (stmt.then_case, stmt.else_case))
            return _branch(stmt.condition, then, otherwise, stmt)
        (old,) = tir.children(stmt)
        new = tir.sequence(self._structured(_steps(old), going))
        return tirx.stmt_functor.ir_transform(stmt, lambda node: new if node.same_as(old) else None, None)

    def _structured(self, steps: list[Any], going: Any = None) -> list[Any]:
        """`steps` with no `continue`. Where one was, `going` is cleared, if a later statement needs to know."""
        at = next((at for at, step in enumerate(steps) if _may_continue(step)), None)
        if at is None:
            return steps
        head, step, rest = steps[:at], steps[at], steps[at + 1 :]
        if _must_continue([step]):
            return head if going is None else [*head, tirx.BufferStore(going, 0, [0])]
        if isinstance(step, tirx.IfThenElse):
            arms = [_steps(step.then_case), _steps(step.else_case)]
            if any(map(_must_continue, arms)):
                then, otherwise = (self._structured(arm + rest, going) for arm in arms)
                return [*head, _branch(step.condition, then, otherwise, step)]
        if not rest:
            return [*head, self._inside(step, going)]
        if going is None:
            going = tirx.decl_buffer((1,), "int32", "going", scope="local.var")
            self.flags.append(going)
            head.append(tirx.BufferStore(going, 1, [0]))
        return [*head, self._inside(step, going), _branch(going[0] != 0, self._structured(rest, going), [], step)]

    def __call__(self, stmt: Any) -> Any:
        if tir.call_name(stmt) == _BREAK:
            return tirx.Evaluate(tirx.Call("handle", tvm.ir.Op.get("tl.loop_break"), []), get_stmt_span(stmt))
        if isinstance(stmt, (tirx.For, tirx.While)) and _may_continue(stmt):
            return self._inside(stmt, None)
        return None


def _kernel(root: Any) -> Any:
    if root.name_hint != tir.KERNEL:
        return None
    if not any(tir.call_name(call) in (_BREAK, _CONTINUE) for call in tir.nodes(root, tirx.Call)):
        return root
    jumps, kinds = _Jumps(), ["tirx.SBlock", "tirx.Evaluate", "tirx.For", "tirx.While"]
    body = tirx.stmt_functor.ir_transform(root.body, lambda stmt: stmt if tir.is_region(stmt) else None, jumps, kinds)
    return tir.rebuilt_block(root, body, [*root.alloc_buffers, *jumps.flags], root.annotations)


def StructureJumps() -> Any:
    """A TVM pass for the loops around regions. The scheduler does not look inside one."""

    def apply(func: Any, mod: Any, context: Any) -> Any:
        return func.with_body(tirx.stmt_functor.ir_transform(func.body, _kernel, None, ["tirx.SBlock"]))

    return tirx.transform.prim_func_pass(apply, opt_level=0, name="pto.StructureJumps")
