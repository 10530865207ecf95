"""Source positions, refusals and remarks: what the compiler tells a kernel's author."""

from __future__ import annotations

import contextlib
import dataclasses
import linecache
import threading
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Literal


@dataclasses.dataclass(frozen=True, order=True)
class Span:
    """A line of the user's source."""

    path: str = "<unknown>"
    line: int = 0

    def __str__(self) -> str:
        return f"{self.path}:{self.line}"

    @property
    def text(self) -> str:
        return linecache.getline(self.path, self.line).rstrip()


@dataclasses.dataclass(frozen=True)
class Diagnostic:
    """One message about one line.

    An `error` refuses the kernel, a `remark` is advice that has a fix, and a `note` records a decision.
    `related` holds the other lines involved, such as the two accesses that a barrier separates.
    """

    severity: Literal["error", "remark", "note"]
    code: str
    span: Span
    message: str
    cause: str = ""
    fix: str = ""
    related: tuple[Span, ...] = ()

    def __str__(self) -> str:
        lines = [f"{self.span}: {self.severity}[{self.code}]: {self.message}"]
        if self.span.text:
            lines.append(f"{self.span.line:5} | {self.span.text}")
        if self.cause:
            lines.append(f"  cause: {self.cause}")
        if self.fix:
            lines.append(f"  fix:   {self.fix}")
        return "\n".join(lines)


class VectorizeError(Exception):
    """The compiler refuses a kernel. The message has `path:line`, the cause and the way out."""

    _last_printed = threading.local()

    def __init__(self, diagnostic: Diagnostic) -> None:
        super().__init__(diagnostic)
        self.diagnostic = diagnostic

    def __str__(self) -> str:
        self._last_printed.diagnostic = self.diagnostic
        return str(self.diagnostic)

    @classmethod
    def from_text(cls, _text: str) -> VectorizeError:
        """The error that this thread has just printed. TVM carries only the text of an error through its C++ code."""
        return cls(cls._last_printed.diagnostic)


def refusal(code: str, span: Span, message: str, *, cause: str, fix: str) -> VectorizeError:
    """The error to raise for a kernel that cannot be compiled."""
    return VectorizeError(Diagnostic("error", code, span, message, cause, fix))


_SINK: ContextVar[list[Diagnostic] | None] = ContextVar("tilelang_pto.diagnostics", default=None)


@contextlib.contextmanager
def collecting() -> Iterator[list[Diagnostic]]:
    """Gather the remarks and notes reported inside the `with` block."""
    found: list[Diagnostic] = []
    token = _SINK.set(found)
    try:
        yield found
    finally:
        _SINK.reset(token)


def is_collecting() -> bool:
    """Whether anything would receive a report."""
    return _SINK.get() is not None


def report(diagnostic: Diagnostic) -> None:
    """Hand a remark or note to the innermost `collecting` block, once."""
    sink = _SINK.get()
    if sink is not None and diagnostic not in sink:
        sink.append(diagnostic)
