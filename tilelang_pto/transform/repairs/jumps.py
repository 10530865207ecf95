"""Puts the `break` and `continue` of a kernel's own loops into forms that TileLang schedules correctly.

It takes both for calls with no effect, and moves them behind the work that they should skip. It does know branches,
and its own `T.loop_break()`, but leaves flags between pipes unset if that comes after any work or after a wait for UB.

Before:  for t: if a: break;  A;  if b: break;  if c: continue;  B
After:   for t: if not alive: T.loop_break();  if a: T.loop_break();  A;  if b: alive = 0;  elif not c: B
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


def _is_jump(stmt: Any) -> bool:
    return tir.call_name(stmt) in (_BREAK, _CONTINUE)


def _jumps(stmt: Any) -> set[str]:
    return {tir.call_name(stmt)} if _is_jump(stmt) else set() if tir.is_region(stmt) else _jumps_inside(stmt)


def _jumps_inside(stmt: Any) -> set[str]:
    return set().union(*map(_jumps, tir.children(stmt)))


def _branch(condition: Any, then: list[Any], otherwise: list[Any], origin: Any) -> Any:
    if not then:
        condition, then, otherwise = tirx.Not(condition), otherwise, []
    arms = tir.sequence(then), tir.sequence(otherwise) if otherwise else None
    return tirx.IfThenElse(condition, *arms, get_stmt_span(origin))


def _exit(condition: Any, origin: Any) -> Any:
    return _branch(condition, [tirx.Evaluate(tirx.Call("handle", tvm.ir.Op.get("tl.loop_break"), []))], [], origin)


def _with_body(stmt: Any, steps: list[Any]) -> Any:
    (old,), new = tir.children(stmt), tir.sequence(steps)
    return tirx.stmt_functor.ir_transform(stmt, lambda node: new if node.same_as(old) else None, None)


def _early_exits(steps: list[Any]) -> list[Any]:
    """The first of `steps`, as far as they only name scalars and leave the loop by them."""
    head = []
    for step in steps:
        leaves = isinstance(step, tirx.IfThenElse) and tir.call_name(step.then_case) == _BREAK and not step.else_case
        if not (leaves or isinstance(step, tirx.Bind)) or tir.reads_ub(step):
            break
        head.append(_exit(step.condition, step) if leaves else step)
    return head


class _Loops:
    """Rewrites loops, innermost first, and collects the variables that they need."""

    def __init__(self) -> None:
        self.flags: list[Any] = []
        self._alive: Any = None

    def _flag(self, name: str) -> Any:
        self.flags.append(tirx.decl_buffer((1,), "int32", name, scope="local.var"))
        return self.flags[-1]

    def _inside(self, stmt: Any, going: Any) -> Any:
        if not isinstance(stmt, tirx.IfThenElse):
            return _with_body(stmt, self._structured(_steps(*tir.children(stmt)), going))
        then, otherwise = (self._structured(_steps(arm), going) for arm in (stmt.then_case, stmt.else_case))
        return _branch(stmt.condition, then, otherwise, stmt)

    def _structured(self, steps: list[Any], going: Any = None) -> list[Any]:
        """`steps` with no jump. Where one was, `going` is cleared, if a later statement needs to know."""
        at = next((at for at, step in enumerate(steps) if _jumps(step)), None)
        if at is None:
            return steps
        head, step, rest = steps[:at], steps[at], steps[at + 1 :]
        if _is_jump(step):
            cleared = (going, self._alive if tir.call_name(step) == _BREAK else None)
            return [*head, *(tirx.BufferStore(flag, 0, [0]) for flag in cleared if flag is not None)]
        if isinstance(step, tirx.IfThenElse):
            arms = [_steps(step.then_case), _steps(step.else_case)]
            if any(map(_is_jump, arms[0] + arms[1])):  # One arm never reaches `rest`, so it is not copied.
                then, otherwise = (self._structured(arm + rest, going) for arm in arms)
                return [*head, _branch(step.condition, then, otherwise, step)]
        if not rest:
            return [*head, self._inside(step, going)]
        if going is None:
            going = self._flag("going")
            head.append(tirx.BufferStore(going, 1, [0]))
        return [*head, self._inside(step, going), _branch(going[0] != 0, self._structured(rest, going), [], step)]

    def __call__(self, loop: Any) -> Any:
        if not isinstance(loop, (tirx.For, tirx.While)):
            return None
        waits = isinstance(loop, tirx.While) and tir.reads_ub(loop.condition)
        if not (waits or _jumps_inside(loop)):
            return None
        steps = _steps(loop.body)
        head = _early_exits(steps)
        rest = steps[len(head) :]
        if not waits and not any(_BREAK in _jumps(step) for step in rest):
            return _with_body(loop, head + self._structured(rest))
        self._alive = alive = self._flag("alive")
        body = head + self._structured(rest)
        if not waits:
            return tirx.SeqStmt(
                [tirx.BufferStore(alive, 1, [0]), _with_body(loop, [_exit(alive[0] == 0, loop), *body])]
            )
        test = tirx.BufferStore(alive, tirx.Select(loop.condition, 1, 0), [0], None, get_stmt_span(loop))
        again = _branch(alive[0] != 0, [test], [], loop)
        return tirx.SeqStmt([test, tirx.While(alive[0] != 0, tir.sequence([*body, again]), get_stmt_span(loop))])


def structured_jumps(body: Any) -> tuple[Any, list[Any]]:
    """A kernel's `body` with its loops outside regions rewritten, and the new variables."""
    loops, kinds = _Loops(), ["tirx.SBlock", "tirx.For", "tirx.While"]
    body = tirx.stmt_functor.ir_transform(body, lambda stmt: stmt if tir.is_region(stmt) else None, loops, kinds)
    return body, loops.flags
