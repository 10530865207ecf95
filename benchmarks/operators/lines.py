"""Counts the lines of vector code that one variant of a kernel is traced from."""

from __future__ import annotations

import ast
import contextlib
import functools
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import FrameType
from typing import Any

#: In a kernel, most tests choose between its variants.
_UNCOUNTED = (ast.FunctionDef, ast.Assert, ast.If)


@functools.cache
def _outline(path: str) -> tuple[dict[int, int], set[int]]:
    """For each line of a file, the first line of its innermost statement; and the lines inside vector regions."""
    starts: dict[int, int] = {}
    inside: set[int] = set()
    for node in ast.walk(ast.parse(Path(path).read_bytes())):  # Outer statements come first.
        if not isinstance(node, ast.stmt):
            continue
        lines = range(node.lineno, (node.end_lineno or node.lineno) + 1)
        is_text = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        starts.update(dict.fromkeys(lines, 0 if is_text or isinstance(node, _UNCOUNTED) else node.lineno))
        if isinstance(node, ast.With) and ast.unparse(node.items[0]).startswith(("T.SimdVF", "T.SimtVF")):
            inside.update(range(node.body[0].lineno, lines.stop))
    return starts, inside


@contextlib.contextmanager
def vector_lines(folder: Path) -> Iterator[set[tuple[str, int]]]:
    """Collects each statement under `folder` that Python runs inside a vector region, or in what a region calls.

    So a statement counts once however it is wrapped, and branches for other variants do not count.
    """
    found: set[tuple[str, int]] = set()

    def counts(frame: FrameType) -> bool:
        return frame.f_code.co_filename.startswith(str(folder))

    def trace(frame: FrameType, event: str, _: Any) -> Any:
        if not counts(frame):
            return None
        stack = ((f.f_code.co_filename, line) for f, line in traceback.walk_stack(frame) if counts(f))
        if event == "line" and any(line in _outline(path)[1] for path, line in stack):
            if start := _outline(frame.f_code.co_filename)[0].get(frame.f_lineno):
                found.add((frame.f_code.co_filename, start))
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        yield found
    finally:
        sys.settrace(before)
