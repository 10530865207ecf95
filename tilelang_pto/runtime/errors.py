"""Makes a refusal reach the user as a `VectorizeError`, whichever side of TVM's C++ boundary raised it."""

from __future__ import annotations

import contextlib
import dataclasses
import re
from collections.abc import Iterator

from tilelang import ir, tvm

from tilelang_pto import tir
from tilelang_pto.diagnostics import Diagnostic, Span, VectorizeError
from tilelang_pto.isa import machine
from tilelang_pto.tir.outline import Outline, outside_simd
from tilelang_pto.tir.spans import in_tilelang, user_span

_LOCATION = re.compile(r"\s*-->\s+(.+?):(\d+)(?::\d+)?\s*$")
_OUT_OF_FLAGS = re.compile(r"total spilled mutex slots \((\d+)\)")
_PREAMBLE = re.compile(r"^(\[Tile[Ll]ang Semantic Check\]|(InternalError: )?Check failed: .*?(is false|\)) ?:)\s*")


class _RefusedValue(VectorizeError, ValueError):
    """TileLang's own ValueError, reworded. Code that catches the original type still works."""


class _RefusedInternally(VectorizeError, tvm.error.InternalError):
    """TileLang's own InternalError, reworded. Code that catches the original type still works."""


@contextlib.contextmanager
def without_tvm_traceback() -> Iterator[None]:
    """Raise a refusal afresh, without the C++ frames that TVM added to it."""
    try:
        yield
    except VectorizeError as error:
        raise type(error)(error.diagnostic) from None


def kernel_span(mod: tvm.IRModule) -> Span:
    """The line that stands for a whole kernel."""
    for func in mod.functions.values():
        if span := user_span(ir.get_prim_func_span(func)):
            return span
    return Span()


def _named_statement(mod: tvm.IRModule, text: str) -> Span | None:
    """The first loop outside the regions, or tile operation outside `T.SimdVF`, that the message `text` names."""
    for site in (site for func in mod.functions.values() for site in Outline(func).walk(outside_simd)):
        stmt, operation = site.stmt, tir.call_name(site.stmt).removeprefix("tl.tileop.")
        loop = isinstance(stmt, tvm.tirx.For) and stmt.kind == tvm.tirx.ForKind.PARALLEL and not site.region
        if (loop and f"loop '{stmt.loop_var.name}'" in text) or f"tl.{operation} requires" in text.replace("_", ""):
            return user_span(ir.get_stmt_span(stmt))
    return None


def tilelangs_words(error: Exception) -> str:
    """Its message, without the place and the condition that failed."""
    text = str(error).strip()
    return _PREAMBLE.sub("", _LOCATION.sub("", text)) or text


@contextlib.contextmanager
def rewording_tilelang(mod: tvm.IRModule) -> Iterator[None]:
    """Give what TileLang's own passes refuse in `mod` a place, a cause and a way out."""
    try:
        yield
    except VectorizeError:
        raise
    except (ValueError, tvm.error.InternalError) as error:
        text = str(error).strip()
        where = _LOCATION.search(text)
        stated = Span(where[1], int(where[2])) if where and not in_tilelang(where[1]) else None
        diagnostic = Diagnostic(
            "error",
            "tilelang",
            stated or _named_statement(mod, text) or kernel_span(mod),
            "TileLang cannot lower this kernel",
            cause=tilelangs_words(error),
            fix="change what the cause names; if that is code made by the vectorizer, please report it as a bug",
        )
        if spilled := _OUT_OF_FLAGS.search(text):
            diagnostic = dataclasses.replace(
                diagnostic,
                message="this kernel needs more flags between pipes than a core has",
                cause=f"each direction between two pipes has {machine.EVENT_IDS} flags, and {machine.BUFFER_IDS} "
                f"buffer ids stand in for the rest; the kernel needs {spilled[1]} of those",
                fix="write repeated copies and regions as a loop, let them share buffers, or use fewer pipeline stages",
            )
        raise reworded(error, diagnostic) from None


def reworded(error: Exception, diagnostic: Diagnostic) -> VectorizeError:
    """A refusal that an `except` clause for TileLang's own `error` still catches."""
    return (_RefusedValue if isinstance(error, ValueError) else _RefusedInternally)(diagnostic)
