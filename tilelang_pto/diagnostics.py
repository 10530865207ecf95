"""Source positions, refusals and remarks: what the compiler tells a kernel's author."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import linecache
import logging
import re
import threading
import warnings
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Literal

_ALLOW = re.compile(r"#\s*pto:\s*allow\(([^)]*)\)")


@dataclasses.dataclass(frozen=True, order=True)
class Span:
    """A line of the user's source."""

    path: str = "<unknown>"
    line: int = 0
    #: The variable or buffer that the line assigns, to name its values after. It is no field of the record.
    assigns = ""

    def assigning(self, name: str) -> Span:
        span = Span(self.path, self.line)
        object.__setattr__(span, "assigns", name)
        return span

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

    @property
    def is_silenced(self) -> bool:
        """Whether this is a remark whose line has `# pto: allow(code)`."""
        allowed = re.findall(r"[\w-]+", " ".join(_ALLOW.findall(self.span.text)))
        return self.severity == "remark" and self.code in allowed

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


@functools.cache
def log_once(message: str, level: int = logging.WARNING) -> None:
    """Say something that concerns the whole process and no line of a kernel."""
    logging.getLogger("tilelang_pto").log(level, "tilelang_pto: %s", message)


_warned: set[tuple[str, Span]] = set()


def warn_once(remark: Diagnostic) -> None:
    """Show a remark to someone who did not ask. It is a warning, since pytest hides the logs of passing tests."""
    if remark.is_silenced or (remark.code, remark.span) in _warned:
        return
    _warned.add((remark.code, remark.span))
    text = f"remark[{remark.code}]: {remark.message}\n  cause: {remark.cause}\n  fix:   {remark.fix}"
    try:
        warnings.warn_explicit(text, UserWarning, remark.span.path, remark.span.line)
    except UserWarning:  # Warnings are errors here, but a remark never fails a program.
        logging.getLogger("tilelang_pto").warning("%s", remark)
