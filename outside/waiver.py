"""Drops a test's asserts on generated text, which is not stock TileLang's here. Its asserts on values stay."""

from __future__ import annotations

import ast
import re

_TEXT = re.compile(r"(\w+_)?source")


def _is_text(node: ast.AST) -> bool:
    return any(_TEXT.fullmatch(getattr(part, "attr", "")) for part in ast.walk(node))


class Waiver(ast.NodeTransformer):
    """Generated text is an attribute such as `get_kernel_source`, or a variable that is computed from one."""

    def __init__(self) -> None:
        self._texts: set[str] = set()

    def _reads_text(self, node: ast.AST) -> bool:
        return _is_text(node) or any(isinstance(part, ast.Name) and part.id in self._texts for part in ast.walk(node))

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        outer, self._texts = self._texts, self._texts | {a.arg for a in node.args.args if a.arg == "source"}
        self.generic_visit(node)
        self._texts = outer
        return node

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        if self._reads_text(node.value):
            self._texts |= {target.id for target in node.targets if isinstance(target, ast.Name)}
        return node

    def visit_For(self, node: ast.For) -> ast.AST:
        if self._reads_text(node.iter):
            self._texts |= {part.id for part in ast.walk(node.target) if isinstance(part, ast.Name)}
        return self.generic_visit(node)

    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        return ast.copy_location(ast.Pass(), node) if self._reads_text(node.test) else node
