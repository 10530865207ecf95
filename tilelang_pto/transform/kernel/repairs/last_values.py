"""Has a kernel's loop read the variables that it overwrites and leaves to later code.

PTODSL carries only the names that a loop reads, and refuses such a loop otherwise.

Before:  for t: v = X[t];             use v
After:   for t: v = v | v; v = X[t];  use v
"""

from __future__ import annotations

from typing import Any

from tvm import tirx

from tilelang_pto import tir

_Lost = dict[Any, set[Any]]


def _variables(node: Any, kind: Any) -> set[Any]:
    return {use.buffer for use in tir.nodes(node, kind) if use.buffer.scope() == "local.var"}


def _live(stmt: Any, after: set[Any], lost: _Lost | None = None) -> set[Any]:
    """The variables whose values before `stmt` may be read. `lost` gets those that each loop would not carry."""
    if isinstance(stmt, tirx.For):
        exposed = _live(stmt.body, set())
        if lost is not None:
            stored = _variables(stmt, tirx.BufferStore)
            if stored & after - exposed and not any(map(tir.is_jump, tir.nodes(stmt))):  # One with a jump carries all.
                lost[stmt.loop_var] = stored & after - _live(stmt.body, stored)
            _live(stmt.body, after | exposed, lost)
        return after | exposed | _variables(stmt.min + stmt.extent, tirx.BufferLoad)
    if isinstance(stmt, tirx.While):  # It is printed as reading every variable that it holds.
        after = after | _variables(stmt, (tirx.BufferLoad, tirx.BufferStore))
        return after | _live(stmt.body, after, lost)
    if isinstance(stmt, tirx.IfThenElse):
        arms = (after if arm is None else _live(arm, after, lost) for arm in (stmt.then_case, stmt.else_case))
        return _variables(stmt.condition, tirx.BufferLoad).union(*arms)
    if tir.is_region(stmt) or not tir.children(stmt):
        overwritten = {stmt.buffer} if isinstance(stmt, tirx.BufferStore) else set()
        return after - overwritten | _variables(stmt, tirx.BufferLoad)
    for child in reversed(tir.children(stmt)):
        after = _live(child, after, lost)
    return after


def _kept(variable: Any) -> Any:
    """A store of the variable's own value, in a form that is not simplified away."""
    value = variable[0]
    if "float" not in str(variable.dtype):
        return tirx.BufferStore(variable, tirx.bitwise_or(value, value), [0])
    bits = tirx.reinterpret(f"uint{variable.dtype.bits}", value)
    return tirx.BufferStore(variable, tirx.reinterpret(variable.dtype, tirx.bitwise_or(bits, bits)), [0])


def with_carries(body: Any, variables: list[Any]) -> Any:
    """`body` with such reads of `variables` added to its loops outside regions."""
    lost: _Lost = {}
    if variables:
        _live(body, set(), lost)
    if not any(lost.values()):
        return body

    def carry(loop: Any) -> Any:
        reads = [_kept(variable) for variable in variables if variable in lost.get(loop.loop_var, ())]
        return tir.with_bodies(loop, [*reads, *tir.steps(loop.body)]) if reads else None

    return tir.rewrite(body, carry, tirx.For)


def carried_variables(root: Any) -> Any:
    """The same for a kernel's block and all its scalar variables."""
    variables = [buffer for buffer in root.alloc_buffers if buffer.scope() == "local.var" and buffer.dtype.lanes == 1]
    return tir.replace(root, body=with_carries(root.body, variables))
