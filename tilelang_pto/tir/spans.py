"""The user's line and name for a TIR node. Where TileLang keeps none we search the source, for messages only."""

from __future__ import annotations

import linecache
import os
import re
from typing import Any

import tilelang
from tilelang.ir import get_buffer_span, get_prim_func_span, get_stmt_span, span_to_location

from tilelang_pto.diagnostics import Span
from tilelang_pto.tir import accesses, nodes, tirx

_LIBRARY = os.path.dirname(tilelang.__file__) + os.sep
_MACRO_CALL = re.compile(r"^[^#]*\b(reduce(_[a-z]+)?|cumsum|cummax)\s*\(")
_LOGIC = re.compile(r"^[^#]*\b(and|or)\b")
_BLOCK_HEAD = re.compile(r"\s*(for|while|with|if|elif|else)\b[^#]*:\s*(#.*)?$")
_ASSERT = re.compile(r"\s*assert\b")
_FUNCTION = re.compile(r"\s*def\s")
_DECLARATION = re.compile(r"\s*(\w+)\s*=[^=]*alloc_")
_SPAN_GETTERS = {tirx.Buffer: get_buffer_span, tirx.PrimFunc: get_prim_func_span}
_MACRO_PARAMETERS = ("buffer", "out", "src_buffer", "dst_buffer")


def in_tilelang(path: str) -> bool:
    """Whether a line is not the author's: what a macro of TileLang's builds has that macro's lines."""
    return path.startswith(_LIBRARY)


def user_span(span: Any) -> Span | None:
    """A span of TVM's as ours. None unless the line is the author's."""
    place = span_to_location(span)
    return Span(*place) if place and not in_tilelang(place[0]) else None


def span_of(node: Any, fallback: Span = Span()) -> Span:  # noqa: B008
    """The line of a statement, a buffer or a function, unless it has none in the user's files."""
    return user_span(_SPAN_GETTERS.get(type(node), get_stmt_span)(node)) or fallback


def name_of(buffer: Any) -> str:
    """The author's name for a buffer, which a macro of TileLang's may have replaced with that of its parameter."""
    declared = _DECLARATION.match(span_of(buffer).text) if buffer.name in _MACRO_PARAMETERS else None
    return declared[1] if declared else str(buffer.name)


def _next_line(after: Span, wanted: re.Pattern[str]) -> Span | None:
    """The first later line of the same function that matches."""
    for number, line in enumerate(linecache.getlines(after.path)[after.line :], after.line + 1):
        if _FUNCTION.match(line):
            break
        if wanted.search(line):
            return Span(after.path, number)
    return None


def macro_call(stmt: Any, after: Span) -> Span | None:
    """The line that calls one of TileLang's macros, whose statements carry no line of the user's.

    It follows the statement before it or, at the start of a macro of the user's, the declaration of an operand.
    """
    anchors = [after, *(span_of(use.buffer) for use in accesses(nodes(stmt)))]
    return next(filter(None, (_next_line(anchor, _MACRO_CALL) for anchor in anchors)), None)


def assertion(block: Span) -> Span:
    """The line of an `assert`, to which TileLang gives that of the block around it."""
    return block if _ASSERT.match(block.text) else _next_line(block, _ASSERT) or block


def naming(function: str, kernel: Span) -> Span:
    """The line that names an external function, for a statement that has lost its own."""
    return _next_line(kernel, re.compile(rf"""["']{re.escape(function)}["']""")) or kernel


def own_line(stmt: Any, span: Span, after: Span) -> Span:
    """The line of an assignment. TileLang gives one with `and` or `or` in it the line of the block around it."""
    if not _BLOCK_HEAD.match(span.text) or not any(isinstance(node, (tirx.And, tirx.Or)) for node in nodes(stmt)):
        return span
    return _next_line(max(span, after) if span.path == after.path else span, _LOGIC) or span
