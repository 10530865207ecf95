"""TileLang's TIR, one node at a time: what it is, what it holds, and changed copies. `outline` walks a whole tree."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from tilelang import tvm
from tilelang.ascend.language import ascend_set_flag, ascend_wait_flag
from tilelang.ir import get_stmt_span

tirx = tvm.tirx

KERNEL, SIMD, SIMT = "tilelang_root", "SIMD_VF", "SIMT_VF"
"""The names of the blocks of `T.Kernel`, `T.SimdVF` and `T.SimtVF`."""
UB_SCOPES = ("shared", "shared.dyn")
FRAGMENT_SCOPES = ("local.fragment", "local.reducer")
VARIABLE_SCOPES = ("local", "local.var")
LOOPS = (tirx.For, tirx.While)
ACCESSES = (tirx.BufferLoad, tirx.BufferStore)
DIVISIONS = (tirx.Div, tirx.Mod, tirx.FloorDiv, tirx.FloorMod)
COMPARISONS = (tirx.EQ, tirx.NE, tirx.LT, tirx.LE, tirx.GT, tirx.GE)

_PRINTS = ("debug_print_msg", "debug_print_var", "debug_print_buffer_value")
_OPERANDS = ("condition", "min", "extent", "a", "b", "value", "true_value", "false_value", "base", "stride", "body")
_OPERAND_LISTS = ("args", "indices", "vectors")
_BODIES = {
    **dict.fromkeys((*LOOPS, tirx.AttrStmt, tirx.SBlock), ("body",)),
    tirx.IfThenElse: ("then_case", "else_case"),
    tirx.SBlockRealize: ("block",),
}
_CONSTRUCTORS = {
    tirx.AttrStmt: "node attr_key value body",
    tirx.Bind: "var value",
    tirx.BufferLoad: "buffer indices predicate",
    tirx.BufferStore: "buffer value indices predicate",
    tirx.Call: "dtype op args annotations",
    tirx.Evaluate: "value",
    tirx.For: "loop_var min extent kind body thread_binding annotations step",
    tirx.IfThenElse: "condition then_case else_case",
    tirx.SBlock: "iter_vars reads writes name_hint body init alloc_buffers match_buffers annotations",
    tirx.SBlockRealize: "iter_values predicate block",
    tirx.While: "condition body",
}


def nodes(root: Any, kind: Any = object) -> list[Any]:
    """The distinct nodes of one type in a function's body, a statement or an expression, operands first."""
    found: list[Any] = []
    tirx.stmt_functor.post_order_visit(root.body if isinstance(root, tirx.PrimFunc) else root, found.append)
    wanted = {each for each in set(map(type, found)) if issubclass(each, kind)}  # `isinstance` is slow on TVM's types.
    return [node for node in found if type(node) in wanted]


def accesses(found: Iterable[Any]) -> Iterator[Any]:
    return (node for node in found if type(node) in ACCESSES)


def call_name(node: Any) -> str:
    """The operator of a call, or of a statement that is one; otherwise empty."""
    if type(node) is tirx.Evaluate:
        node = node.value
    return str(getattr(node.op, "name", "")) if type(node) is tirx.Call else ""


def variables(expr: Any) -> set[Any]:
    return set(nodes(expr, tirx.Var))


def callee(call: Any) -> str:
    """What a call calls, in words for its author."""
    name = call_name(call).rpartition(".")[2]
    return f"the external function {text(call.args[0])}" if name.endswith("_extern") else f"T.{name}"


def is_jump(node: Any) -> bool:
    return call_name(node).endswith(("break_loop", "loop_break", "continue_loop"))


def is_print(stmt: Any) -> bool:
    calls_extern = type(stmt) is tirx.Evaluate and call_name(stmt) == "tirx.call_extern"
    return calls_extern and text(stmt.value.args[0]) in _PRINTS


def is_assertion(stmt: Any) -> bool:
    """`assert`, or `T.device_assert`."""
    return type(stmt) is tirx.AssertStmt or (type(stmt) is tirx.Evaluate and "tl.device_assert" in call_name(stmt))


def assertion_parts(stmt: Any) -> tuple[Any, str]:
    """The condition and the author's message, without the call stack that TileLang appends to it."""
    condition, *parts = (stmt.condition, *stmt.message_parts) if type(stmt) is tirx.AssertStmt else stmt.value.args
    return condition, re.sub(r"\n(  at .*\n)*\Z", "", "".join(map(text, parts)))


def text(value: Any) -> str:
    return str(getattr(value, "value", value))


def constant(expr: Any) -> int | None:
    return int(expr.value) if isinstance(expr, tirx.IntImm) else None


def is_unsigned(value: Any) -> bool:
    return str(value.dtype).startswith("uint")


def in_ub(buffer: Any) -> bool:
    return buffer.scope() in UB_SCOPES


def is_block(stmt: Any, *names: str) -> bool:
    return isinstance(stmt, tirx.SBlock) and stmt.name_hint in names


def is_region(stmt: Any) -> bool:
    """Whether `stmt` is a vector function of either kind."""
    return is_block(stmt, SIMD, SIMT)


def is_launch(stmt: Any) -> bool:
    return isinstance(stmt, tirx.AttrStmt) and stmt.attr_key == "thread_extent"


def opaque(value: Any) -> Any:
    """A signed integer that TileLang's simplifier cannot look into. It costs no instruction."""
    return tirx.reinterpret(str(value.dtype), tirx.reinterpret(f"u{value.dtype}", value))


def handshake(event: str, number: int) -> list[Any]:
    """Set a flag such as `MTE2_V`, and wait for it."""
    return [tirx.Evaluate(step(event, number)) for step in (ascend_set_flag, ascend_wait_flag)]


def operands(node: Any) -> list[tuple[Any, Any]]:
    """What an expression or a statement itself evaluates, each with its condition, or None for always."""
    if call_name(node) == "tirx.if_then_else" and isinstance(node, tirx.Call):
        condition, chosen, other = node.args
        return [(condition, None), (chosen, condition), (other, tirx.Not(condition))]
    if type(node) in (tirx.And, tirx.Or):
        return [(node.a, None), (node.b, node.a if isinstance(node, tirx.And) else tirx.Not(node.a))]
    found = [item for name in _OPERANDS if (item := getattr(node, name, None)) is not None]
    found += (item for name in _OPERAND_LISTS for item in getattr(node, name, ()))
    return [(item, None) for item in found if isinstance(item, tirx.PrimExpr)]


def bodies(stmt: Any) -> list[Any]:
    """The body of a statement, or the two arms of a branch. A missing `else` is None."""
    return [getattr(stmt, name) for name in _BODIES.get(type(stmt), ())]


def steps(stmt: Any) -> list[Any]:
    """The statements of a sequence, of a single statement, or of a missing `else`."""
    if type(stmt) is tirx.SeqStmt:
        return [step for inner in stmt.seq for step in steps(inner)]
    return [] if stmt is None else [stmt]


def children(stmt: Any) -> list[Any]:
    """The statements directly inside `stmt`."""
    return list(stmt.seq) if type(stmt) is tirx.SeqStmt else [body for body in bodies(stmt) if body is not None]


def sequence(stmts: Iterable[Any]) -> Any:
    """Any number of statements as one."""
    flat = [step for stmt in stmts for step in steps(stmt)]
    return tirx.SeqStmt(flat) if len(flat) > 1 else flat[0] if flat else tirx.Evaluate(0)


def replace(old: Any, **changes: Any) -> Any:
    """A copy of a statement, a call or a load with some fields changed. A statement keeps its line."""
    fields = (changes[name] if name in changes else getattr(old, name) for name in _CONSTRUCTORS[type(old)].split())
    return type(old)(*fields, get_stmt_span(old) if isinstance(old, tirx.Stmt) else None)


def with_bodies(stmt: Any, *new: list[Any]) -> Any:
    """`stmt` around other statements: one list for each of its `bodies`."""
    pairs = zip(_BODIES[type(stmt)], new, strict=True)
    return replace(stmt, **{name: sequence(body) if body or name != "else_case" else None for name, body in pairs})


def map_functions(mod: Any, change: Callable[[Any], Any]) -> Any:
    """A module with `change(func)` for each of its TIR functions."""
    changed = {name: change(func) if isinstance(func, tirx.PrimFunc) else func for name, func in mod.functions.items()}
    return tvm.IRModule(changed, mod.attrs, mod.global_infos)


def function_pass(name: str, change: Callable[[Any], Any]) -> Any:
    """The TVM pass `pto.NAME`, which applies `change` to each function."""
    return tirx.transform.prim_func_pass(lambda func, _mod, _context: change(func), opt_level=0, name=f"pto.{name}")


def rewrite(root: Any, change: Any, *kinds: Any, skip: tuple[str, ...] = ()) -> Any:
    """A function or statement with `change(node)` for each node of those types, innermost first. None keeps it.

    It stays out of the blocks named in `skip`, for which `kinds` must include `SBlock`.
    """
    if isinstance(root, tirx.PrimFunc):
        return root.with_body(rewrite(root.body, change, *kinds, skip=skip), root.span)
    enter = (lambda node: node if is_block(node, *skip) else None) if skip else None
    keys = [f"{'ir' if kind is tirx.FloatImm else 'tirx'}.{kind.__name__}" for kind in kinds]
    return tirx.stmt_functor.ir_transform(root, enter, change, keys)
