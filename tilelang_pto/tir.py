"""Searching and joining TIR, for every part that meets it."""

from __future__ import annotations

import os
from typing import Any

import tilelang
from tilelang import tvm

tirx = tvm.tirx

EXPLICIT_UNROLL = "pragma_unroll_explicit"
_LIBRARY = os.path.dirname(tilelang.__file__) + os.sep


def in_tilelang(path: str) -> bool:
    """Whether a line is not the author's: what a macro of TileLang's builds has that macro's lines."""
    return path.startswith(_LIBRARY)


def nodes(root: Any, kind: Any = object) -> list[Any]:
    """The distinct nodes of one type in a function's body, a statement or an expression, operands first."""
    found: list[Any] = []
    tirx.stmt_functor.post_order_visit(root.body if isinstance(root, tirx.PrimFunc) else root, found.append)
    return [node for node in found if isinstance(node, kind)]


def rounds(loop: Any) -> Any:
    """A loop's extent. That of an unsigned loop has wrapped if the loop starts past its end, and is then zero."""
    if not str(loop.extent.dtype).startswith("uint") or (isinstance(loop.min, tirx.IntImm) and not int(loop.min)):
        return loop.extent
    return tirx.max(loop.min + loop.extent, loop.min) - loop.min


def sequence(stmts: list[Any]) -> Any:
    """Any number of statements as one."""
    return tirx.SeqStmt(stmts) if len(stmts) > 1 else stmts[0] if stmts else tirx.Evaluate(0)
