"""Which variables a piece of Python reads and assigns, as `ast_rewrite` needs to know."""

from __future__ import annotations

import ast
import dataclasses
import functools
from collections.abc import Iterable, Iterator

_NESTED_SCOPES = (ast.FunctionDef, ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


@dataclasses.dataclass(frozen=True)
class Effects:
    """`reads` may be read before they are assigned; `assigns` may be assigned, and `kills` are on every path.

    `updates` are lists with an element that may be assigned.
    """

    reads: frozenset[str] = frozenset()
    assigns: frozenset[str] = frozenset()
    kills: frozenset[str] = frozenset()
    updates: frozenset[str] = frozenset()

    def either(self, other: Effects) -> Effects:
        return Effects(
            self.reads | other.reads,
            self.assigns | other.assigns,
            self.kills & other.kills,
            self.updates | other.updates,
        )

    def live_before(self, live_after: frozenset[str]) -> frozenset[str]:
        return self.reads | (live_after - self.kills)


def _own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """`node` and what is under it, without looking inside nested scopes."""
    pending = [node]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Attribute):
            pending.append(node.value)
        elif not isinstance(node, ast.Constant):
            yield node
            if not isinstance(node, (ast.Name, *_NESTED_SCOPES)):
                pending.extend(ast.iter_child_nodes(node))


def _free_names(scope: ast.AST) -> set[str]:
    nodes = list(ast.walk(scope))
    bound = {node.arg for node in nodes if isinstance(node, ast.arg)}
    bound |= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    return {node.id for node in nodes if isinstance(node, ast.Name)} - bound


def _simple(root: ast.AST) -> Effects:
    reads: set[str] = set()
    assigns: set[str] = set()
    updates = set()
    for node in _own_nodes(root):
        if isinstance(node, ast.Name):
            (assigns if isinstance(node.ctx, ast.Store) else reads).add(node.id)
        elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            reads.add(node.target.id)
        elif isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store):
            base = node.value
            while isinstance(base, ast.Subscript):
                base = base.value
            if isinstance(base, ast.Name):
                updates.add(base.id)
        elif isinstance(node, _NESTED_SCOPES):
            reads |= _free_names(node)
    return Effects(frozenset(reads), frozenset(assigns), frozenset(assigns), frozenset(updates))


def is_device_loop(node: ast.AST) -> bool:
    if isinstance(node, ast.For) and isinstance(node.iter, ast.Call):
        callee = node.iter.func
        return getattr(callee, "id", None) == "range" or getattr(callee, "attr", None) == "range"
    return isinstance(node, ast.While)


class Analysis:
    """Effects of statements, cached by node."""

    def __init__(self) -> None:
        self._of_node = functools.cache(self._compute)

    def of(self, parts: Iterable[ast.AST | Effects]) -> Effects:
        """The effects of `parts` run in order."""
        reads: set[str] = set()
        assigns: set[str] = set()
        kills: set[str] = set()
        updates: set[str] = set()
        for part in parts:
            effects = part if isinstance(part, Effects) else self._of_node(part)
            reads |= effects.reads - kills
            assigns |= effects.assigns
            kills |= effects.kills
            updates |= effects.updates
        return Effects(*map(frozenset, (reads, assigns, kills, updates)))

    def _compute(self, node: ast.AST) -> Effects:
        if isinstance(node, ast.If):
            return self.of([node.test, self.of(node.body).either(self.of(node.orelse))])
        if isinstance(node, ast.While):
            return self.of([node.test, self.of(node.body).either(Effects()), *node.orelse])
        if isinstance(node, ast.For):
            body = self.of([node.target, *node.body])
            # A loop that is unrolled while tracing is taken to run.
            return self.of([node.iter, body.either(Effects()) if is_device_loop(node) else body, *node.orelse])
        if isinstance(node, ast.With):
            return self.of([*node.items, *node.body])
        return _simple(node)
