"""The IR as text, the same on every run."""

from __future__ import annotations

from collections import Counter
from typing import Any

from tilelang_pto.ir import build
from tilelang_pto.ir.expr import Expr, Var, postorder
from tilelang_pto.ir.stmt import Block, Buffer, Declare, For, If, Read, Ref, Stmt, Store, While

_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/", "floordiv": "//", "floormod": "%", "lt": "<", "le": "<="}
_LONGEST_INLINE = 60


class _Printer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self._text: dict[Any, str] = {}
        self._taken: Counter[str] = Counter()

    def _name(self, thing: Expr | Buffer, hint: str) -> str:
        if thing not in self._text:
            self._text[thing] = f"{hint}.{self._taken[hint]}" if self._taken[hint] else hint
            self._taken[hint] += 1
        return self._text[thing]

    def _expr(self, root: Expr, indent: str) -> str:
        for node in postorder([root], self._text):
            args = [self._text[arg] for arg in node.args]
            if isinstance(node, Var):
                self._name(node, "%" + node.name)
                continue
            if node.is_const:
                text = repr(node.attr)
            elif node.op in _INFIX:
                text = f"({args[0]} {_INFIX[node.op]} {args[1]})"
            else:
                name = node.dtype if node.op == "cast" else node.op
                text = f"{name}({', '.join(args + ([] if node.attr is None else [str(node.attr)]))})"
            if len(text) > _LONGEST_INLINE:
                self.lines.append(f"{indent}{self._name(node, '%t')} = {text}")
            else:
                self._text[node] = text
        return self._text[root]

    def _ref(self, ref: Ref, indent: str) -> str:
        name = self._name(ref.buffer, ref.buffer.name)
        if ref.buffer.is_register:
            return name
        parts = [self._expr(ref.index, indent) + (f" + {self._expr(ref.offsets, indent)}" if ref.offsets else "")]
        if ref.lanes > 1:
            parts.append(f"{self._expr(ref.count, indent)} of {ref.lanes}")
        if ref.mask is not build.TRUE:
            parts.append(f"if {self._expr(ref.mask, indent)}")
        return f"{name}[{', '.join(parts)}]"

    def _head(self, stmt: Stmt, indent: str) -> str:
        if isinstance(stmt, Declare):
            buffer = stmt.buffer
            shape = f"x{buffer.lanes}" if buffer.is_register else f"[{buffer.size}]"
            return f"declare {self._name(buffer, buffer.name)}: {buffer.dtype}{shape}"
        if isinstance(stmt, Read):
            return f"{self._expr(stmt.var, indent)} = {self._ref(stmt.ref, indent)}"
        if isinstance(stmt, Store):
            return f"{self._ref(stmt.ref, indent)} {stmt.reduction or ''}= {self._expr(stmt.value, indent)}"
        if isinstance(stmt, If):
            return f"if {self._expr(stmt.condition, indent)}:"
        if isinstance(stmt, For):
            return f"for {self._expr(stmt.var, indent)} in {stmt.kind}({self._expr(stmt.extent, indent)}):"
        return f"while {self._name(stmt.flag, stmt.flag.name)}:" if isinstance(stmt, While) else "hand-written"

    def block(self, block: Block, indent: str) -> None:
        for stmt in block:
            self.lines.append(indent + self._head(stmt, indent))
            for number, inner in enumerate(stmt.blocks):
                if number and inner:
                    self.lines.append(indent + "else:")
                self.block(inner, indent + "  ")


def show(block: Block) -> str:
    printer = _Printer()
    printer.block(block, "")
    return "".join(line + "\n" for line in printer.lines)
