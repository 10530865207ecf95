"""`ast_rewrite`: Python's control flow becomes calls that trace device loops and branches.

A loop's body stays in line, between a call that opens the loop and one that closes it:

    for i in range(n):            loop = For(range(n), ("acc",), locals())
        acc = f(acc, i)     ->    i, acc = loop.top()
                                  acc = f(acc, i)
                                  acc, = loop.end(locals())
"""

from __future__ import annotations

import ast
import copy
import itertools
import re
import types
from collections.abc import Callable, Iterable
from typing import Any

from tilelang_pto.sim.tracer.liveness import Analysis, is_device_loop
from tilelang_pto.sim.tracer.lowered import last_iteration_only

#: The name under which rewritten code finds the `lowered` module.
RUNTIME = "_ast_rewrite_"
_LOOPS = (ast.For, ast.While, ast.FunctionDef)


def _code(at: ast.AST, template: str, **holes: Any) -> list[ast.stmt]:
    """Parse `template`, placed at the line of `at`. A name in `holes` stands for an expression or for statements."""

    class Fill(ast.NodeTransformer):
        def visit_Expr(self, node: ast.Expr) -> Any:
            filling = holes.get(getattr(node.value, "id", ""))
            if not isinstance(filling, list):
                return self.generic_visit(node)
            return filling or [ast.copy_location(ast.Pass(), at)]

        def visit_Name(self, node: ast.Name) -> Any:
            return holes.get(node.id, node)

    module = ast.parse(template)
    for node in ast.walk(module):
        if hasattr(node, "lineno"):
            vars(node).update(lineno=at.lineno, end_lineno=at.lineno, col_offset=0, end_col_offset=0)  # type: ignore[attr-defined]
    return list(Fill().visit(module).body)


def _targets(names: Iterable[str]) -> str:
    return "[" + ", ".join(names) + "]"


def _contains(statements: Iterable[ast.AST], kinds: Any, stop: tuple[type, ...]) -> bool:
    """Whether a statement of these kinds is among or under `statements`, but not under one of the `stop` kinds."""
    for node in statements:
        if isinstance(node, kinds) or isinstance(getattr(node, "value", None), kinds):
            return True
        inner = [*getattr(node, "body", ()), *getattr(node, "orelse", ())]
        if not isinstance(node, stop) and _contains(inner, kinds, stop):
            return True
    return False


def _returns(statements: Iterable[ast.AST]) -> bool:
    return _contains(statements, ast.Return | ast.Yield, (ast.FunctionDef,))


def _jumps(statements: Iterable[ast.AST]) -> bool:
    return _contains(statements, ast.Break | ast.Continue, _LOOPS)


class _Normalize(ast.NodeTransformer):
    """Leaves only `if`, and loops without `break`, `continue` or `else`."""

    def __init__(self, text: str) -> None:
        self._numbers = itertools.count()
        lines = enumerate(re.split(r"\r\n?|\n", text), 1)
        self._boolean_lines = {number for number, line in lines if re.search(r"\b(and|or)\b", line)}

    def visit_Call(self, node: ast.Call) -> Any:
        """Calls are most of a kernel, and walking them all would double the time to trace it."""
        lines = range(node.lineno, (node.end_lineno or node.lineno) + 1)
        return node if self._boolean_lines.isdisjoint(lines) else self.generic_visit(node)

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        self.generic_visit(node)
        result = node.values[-1]
        name = "conjunction" if isinstance(node.op, ast.And) else "disjunction"
        for value in reversed(node.values[:-1]):
            (statement,) = _code(node, f"{RUNTIME}.{name}(FIRST, lambda: REST)", FIRST=value, REST=result)
            result = statement.value  # type: ignore[attr-defined]
        return result

    def visit_Assign(self, node: ast.Assign) -> Any:
        choice = node.value
        if not isinstance(choice, ast.IfExp) or not all(isinstance(target, ast.Name) for target in node.targets):
            return self.generic_visit(node)
        on, off = ([ast.copy_location(ast.Assign(node.targets, arm), node)] for arm in (choice.body, choice.orelse))
        return self.visit(ast.copy_location(ast.If(choice.test, on, off), node))  # type: ignore[arg-type]

    def _guarded(self, body: list[ast.stmt], running: str, active: str) -> list[ast.stmt]:
        """`body`, with each jump turned into flags that guard the statements after it."""
        for position, statement in enumerate(body):
            if isinstance(statement, ast.Break | ast.Continue):
                flags = f"{running} = {active}" if isinstance(statement, ast.Break) else active
                return body[:position] + _code(statement, f"{flags} = {RUNTIME}.flag(False)")
            if _jumps([statement]):
                for field in ("body", "orelse"):
                    if hasattr(statement, field):
                        setattr(statement, field, self._guarded(getattr(statement, field), running, active))
                rest = self._guarded(body[position + 1 :], running, active)
                return body[: position + 1] + (_code(statement, f"if {active}:\n REST", REST=rest) if rest else [])
        return body

    def _loop(self, node: ast.For | ast.While) -> Any:
        self.generic_visit(node)
        if not is_device_loop(node):
            return node
        orelse, node.orelse = node.orelse, []
        if not _jumps(node.body):
            return [node, *orelse]
        running, active, counter, bounds = (
            f"_{w}_{next(self._numbers)}_" for w in ("running", "active", "at", "range")
        )
        body = _code(node, f"{active} = {RUNTIME}.flag(True)") + self._guarded(node.body, running, active)
        start = f"{running} = {RUNTIME}.flag(True)\n"
        if isinstance(node, ast.While):
            loop = f"while {RUNTIME}.conjunction({running}, lambda: TEST):\n BODY"
            statements = _code(node, start + loop, TEST=node.test, BODY=body)
        else:
            loop = (
                f"{bounds} = {RUNTIME}.Stepper(RANGE)\n{counter} = {bounds}.start\n"
                f"while {running} & {bounds}.holds({counter}):\n"
                f" INDEX = {counter}\n {counter} = {counter} + {bounds}.step\n BODY"
            )
            statements = _code(node, start + loop, RANGE=_device_range(node), INDEX=node.target, BODY=body)
            vars(statements[-1])["counted_by"] = node.target
        return statements + (_code(node, f"if {running}:\n ELSE", ELSE=orelse) if orelse else [])

    visit_For = visit_While = _loop


def _device_range(loop: ast.For) -> ast.expr:
    call = copy.copy(loop.iter)
    assert isinstance(call, ast.Call)
    call.func = _code(loop, f"{RUNTIME}.DeviceRange")[0].value  # type: ignore[attr-defined]
    return call


class _Lower:
    """Rewrites statements, given the names that are live after them."""

    def __init__(self) -> None:
        self._effects = Analysis().of
        self._numbers = itertools.count()

    def block(self, body: list[ast.stmt], live: frozenset[str]) -> list[ast.stmt]:
        pieces = []
        for statement in reversed(body):
            before = self._effects([statement]).live_before(live)
            pieces.append(self._statement(statement, live))
            live = before
        return [statement for piece in reversed(pieces) for statement in piece]

    def _statement(self, node: ast.stmt, live: frozenset[str]) -> list[ast.stmt]:
        if isinstance(node, ast.If):
            return self._branch(node, live)
        if isinstance(node, ast.For | ast.While) and is_device_loop(node):
            return self._loop(node, live)
        if isinstance(node, ast.For):
            node.body = self.block(node.body, live | self._effects([node.target, *node.body, *node.orelse]).reads)
            node.orelse = self.block(node.orelse, live)
        elif isinstance(node, ast.With):
            node.body = self.block(node.body, live)
        elif isinstance(node, ast.FunctionDef):
            node.body = self.block(node.body, frozenset())
        return [node]

    def _branch(self, node: ast.If, live: frozenset[str]) -> list[ast.stmt]:
        on, off = self._effects(node.body), self._effects(node.orelse)
        # A name that only the second arm reads must also get its old value back after the first.
        names = sorted((on.assigns | off.assigns) & live | on.assigns & off.reads)
        merged, lists = sorted(live.intersection(names)), sorted(on.updates | off.updates)
        arms = node.body + node.orelse
        leaves = _jumps(arms) or _returns(arms)
        handle = f"_if_{next(self._numbers)}_"
        template = (
            f"{handle} = {RUNTIME}.If(TEST, {names}, {lists}, locals(), leaves={leaves})\n"
            f"if {handle}.runs(0):\n ON\n"
            f"if {handle}.dynamic:\n {_targets(names)} = {handle}.restore(locals())\n"
            f"if {handle}.runs(1):\n OFF\n"
            f"if {handle}.dynamic:\n {_targets(merged)} = {handle}.end({merged}, locals())"
        )
        return _code(node, template, TEST=node.test, ON=self.block(node.body, live), OFF=self.block(node.orelse, live))

    def _loop(self, node: ast.For | ast.While, live: frozenset[str]) -> list[ast.stmt]:
        head = node.target if isinstance(node, ast.For) else node.test
        body = self._effects([head, *node.body])
        names = sorted(body.assigns & (body.reads | live))
        last_only = sorted(body.kills & live - body.reads)
        index = head if isinstance(node, ast.For) else vars(node).get("counted_by")
        counted = "counted_by" in vars(node)
        problem = ""
        if _returns(node.body):
            problem = "return and yield are not allowed inside a device loop"
        elif index and not isinstance(index, ast.Name):
            problem = "a device loop needs a plain name as its target"
        elif isinstance(index, ast.Name) and index.id in live:
            problem = f"the index `{index.id}` of a device loop cannot be used after the loop"
        elif last_only and not counted:
            problem = last_iteration_only(last_only[0])
        elif isinstance(node, ast.While) and not names and not body.updates:
            problem = "a device `while` needs at least one carried value"
        if problem:
            return _code(node, f"{RUNTIME}.require(False, {problem!r})")
        handle = f"_loop_{next(self._numbers)}_"
        state = f"{names}, {sorted(body.updates)}, locals()"
        inner = self.block(node.body, body.reads.union(names))
        end = f"BODY\n{_targets(names)} = {handle}.end(locals())"
        if isinstance(node, ast.For):
            start = f"{handle} = {RUNTIME}.For(RANGE, {state})\nINDEX = {handle}.index\n"
            start += f"{_targets(names)} = {handle}.top()\n"
            return _code(node, start + end, RANGE=_device_range(node), INDEX=head, BODY=inner)
        start = (
            f"{handle} = {RUNTIME}.While({state}, {counted}, {last_only})\n"
            f"{_targets(names)} = {handle}.top()\n{handle}.loop.test(TEST)\n"
        )
        return _code(node, start + end, TEST=head, BODY=inner)


def rewritten(function: Callable[..., Any], text: str) -> Callable[..., Any]:
    """`function`, which `text` defines, with its control flow rewritten. It keeps its globals and its closure."""
    code = function.__code__
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.FunctionDef) and node.name == code.co_name:
            if (node.decorator_list[0] if node.decorator_list else node).lineno == code.co_firstlineno:
                break
    else:
        return function
    node.decorator_list = []
    node.body = _Lower().block(_Normalize(text).visit(node).body, frozenset())
    # Inside a function that takes the free variables, they compile as closure cells again.
    outer = _code(node, f"def outer({', '.join(code.co_freevars)}):\n INNER", INNER=[node])
    compiled = compile(ast.Module(outer, []), code.co_filename, "exec", dont_inherit=True)
    for name in ("outer", code.co_name):
        compiled = next(c for c in compiled.co_consts if isinstance(c, types.CodeType) and c.co_name == name)
    cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
    closure = tuple(cells.get(name) or types.CellType(function) for name in compiled.co_freevars)
    result = types.FunctionType(compiled, function.__globals__, code.co_name, function.__defaults__, closure)
    result.__kwdefaults__ = function.__kwdefaults__
    return result
