"""Puts the `break` and `continue` of a kernel's own loops into forms that TileLang schedules correctly.

It takes both for calls with no effect, and moves them behind the work that they should skip. It does know branches,
and its own `T.loop_break()`, but leaves flags between pipes unset if that comes after any work or a wait for data. So
an author's `T.loop_break()` is a `break` like any other.

Before:  for t: if a: break;  A;  if b: break;  if c: continue;  B
After:   for t: if not alive: T.loop_break();  if a: T.loop_break();  A;  if b: alive = 0;  elif not c: B

Where it does not schedule, a jump works as written, unless TileLang removes the loop and leaves the jump to the next.
"""

from __future__ import annotations

from collections.abc import Container
from typing import Any

from tilelang import tvm
from tilelang.ir import get_stmt_span
from tvm import tirx

from tilelang_pto import tir
from tilelang_pto.tir.loops import is_expanded
from tilelang_pto.transform.kernel.repairs.scheduler import Awaited, is_one_task

_BREAK, _EXIT = "tirx.break_loop", "tl.loop_break"
_BREAKS = frozenset({_BREAK, _EXIT})


def _jumps(stmt: Any) -> set[str]:
    """The kinds of jump that leave `stmt`."""
    if isinstance(stmt, tir.LOOPS) or tir.is_region(stmt):
        return set()
    return {tir.call_name(stmt)} if tir.is_jump(stmt) else set().union(*map(_jumps, tir.children(stmt)))


def _branch(condition: Any, then: list[Any], otherwise: list[Any], origin: Any) -> Any:
    if not then:
        condition, then, otherwise = tirx.Not(condition), otherwise, []
    arms = tir.sequence(then), tir.sequence(otherwise) if otherwise else None
    return tirx.IfThenElse(condition, *arms, get_stmt_span(origin))


def _jump(kind: str) -> Any:
    return tirx.Evaluate(tirx.Call("handle", tvm.ir.Op.get(kind), []))


def _exit(condition: Any, origin: Any) -> Any:
    return _branch(condition, [_jump(_EXIT)], [], origin)


def _plain_breaks(block: Any) -> Any:
    """The scheduler takes `T.loop_break()` for work of the scalar pipe, and refuses a block that uses two pipes."""
    return tir.rewrite(block, lambda stmt: _jump(_BREAK) if tir.call_name(stmt) == _EXIT else None, tirx.Evaluate)


def _early_exits(steps: list[Any], awaited: Awaited) -> list[Any]:
    """The first of `steps`, as far as they only name scalars and leave the loop by them."""
    head = []
    for step in steps:
        leaves = isinstance(step, tirx.IfThenElse) and not step.else_case and tir.call_name(step.then_case) in _BREAKS
        if not (leaves or isinstance(step, tirx.Bind)) or awaited.is_read_by(step):
            break
        head.append(_exit(step.condition, step) if leaves else step)
    return head


class _Loops:
    """Rewrites loops, innermost first, and collects the variables that they need."""

    def __init__(self, awaited: Awaited, single: Container[Any]) -> None:
        self._awaited, self._single = awaited, single
        self._flags: list[Any] = []
        self._alive: Any = None

    def _flag(self, name: str) -> Any:
        self._flags.append(tirx.decl_buffer((1,), "int32", name, scope="local.var"))
        return self._flags[-1]

    def _inside(self, stmt: Any, going: Any) -> Any:
        if not isinstance(stmt, tirx.IfThenElse):
            return tir.with_bodies(stmt, self._structured(tir.steps(*tir.children(stmt)), going))
        then, otherwise = (self._structured(tir.steps(arm), going) for arm in (stmt.then_case, stmt.else_case))
        return _branch(stmt.condition, then, otherwise, stmt)

    def _structured(self, steps: list[Any], going: Any = None) -> list[Any]:
        """`steps` with no jump. Where one was, `going` is cleared, if a later statement needs to know."""
        at = next((at for at, step in enumerate(steps) if _jumps(step)), None)
        if at is None:
            return steps
        head, step, rest = steps[:at], steps[at], steps[at + 1 :]
        if tir.is_jump(step):
            cleared = (going, self._alive if tir.call_name(step) in _BREAKS else None)
            return [*head, *(tirx.BufferStore(flag, 0, [0]) for flag in cleared if flag is not None)]
        if isinstance(step, tirx.IfThenElse):
            arms = [tir.steps(step.then_case), tir.steps(step.else_case)]
            if any(map(tir.is_jump, arms[0] + arms[1])):  # One arm never reaches `rest`, so it is not copied.
                then, otherwise = (self._structured(arm + rest, going) for arm in arms)
                return [*head, _branch(step.condition, then, otherwise, step)]
        if not rest:
            return [*head, self._inside(step, going)]
        if going is None:
            going = self._flag("going")
            head.append(tirx.BufferStore(going, 1, [0]))
        return [*head, self._inside(step, going), _branch(going[0] != 0, self._structured(rest, going), [], step)]

    def _expanded(self, loop: Any) -> Any:
        """`loop` in a form that needs no loop to be left."""
        steps = tir.steps(loop.body)
        if not _BREAKS & _jumps(loop.body):
            return tir.with_bodies(loop, self._structured(steps))
        self._alive = alive = self._flag("alive")
        body = _branch(alive[0] != 0, self._structured(steps), [], loop)
        return tirx.SeqStmt([tirx.BufferStore(alive, 1, [0]), tir.with_bodies(loop, [body])])

    def _unscheduled(self, loop: Any) -> Any:
        goes = isinstance(loop, tirx.For) and (is_expanded(loop) or loop.loop_var in self._single)
        return self._expanded(loop) if goes and _jumps(loop.body) else None

    def _scheduled(self, loop: Any) -> Any:
        if not isinstance(loop, tir.LOOPS):
            return None
        waits = isinstance(loop, tirx.While) and self._awaited.is_read_by(loop.condition)
        if not (waits or _jumps(loop.body)):
            return None
        if is_expanded(loop):
            return self._expanded(loop)
        steps = tir.steps(loop.body)
        head = _early_exits(steps, self._awaited)
        rest = steps[len(head) :]
        if not waits and not any(_BREAKS & _jumps(step) for step in rest):
            return tir.with_bodies(loop, head + self._structured(rest))
        self._alive = alive = self._flag("alive")
        body = head + self._structured(rest)
        if not waits:
            return tirx.SeqStmt(
                [tirx.BufferStore(alive, 1, [0]), tir.with_bodies(loop, [_exit(alive[0] == 0, loop), *body])]
            )
        test = tirx.BufferStore(alive, tirx.Select(loop.condition, 1, 0), [0], None, get_stmt_span(loop))
        again = _branch(alive[0] != 0, [test], [], loop)
        return tirx.SeqStmt([test, tirx.While(alive[0] != 0, tir.sequence([*body, again]), get_stmt_span(loop))])

    def _within(self, body: Any, scheduled: bool) -> Any:
        def enter(stmt: Any) -> Any:
            if isinstance(stmt, tirx.SBlock):
                if stmt.name_hint == tir.SIMD:
                    return stmt
                return _Loops(self._awaited, self._single).block(_plain_breaks(stmt) if scheduled else stmt, False)
            return self._within(stmt, False) if scheduled and is_one_task(stmt) else None

        kinds = ["tirx.SBlock", "tirx.AttrStmt", "tirx.For", "tirx.While"]
        return tirx.stmt_functor.ir_transform(body, enter, self._scheduled if scheduled else self._unscheduled, kinds)

    def block(self, block: Any, scheduled: bool) -> Any:
        body = self._within(block.body, scheduled)
        return tir.replace(block, body=body, alloc_buffers=[*block.alloc_buffers, *self._flags])


def structured_jumps(root: Any, awaited: Awaited, scheduled: bool, single: Container[Any]) -> Any:
    """A kernel's block with its loops rewritten. `single` has the variables of those that run at most once."""
    return _Loops(awaited, single).block(root, scheduled)
