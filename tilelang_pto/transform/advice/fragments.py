"""Where each fragment lives: in registers, nowhere because it is recomputed, or in scratch UB."""

from __future__ import annotations

from collections.abc import Iterator

from tilelang_pto.diagnostics import Diagnostic, Span, report
from tilelang_pto.ir.stmt import Block, Buffer, Declare, Read, Store, walk
from tilelang_pto.isa.types import LANES
from tilelang_pto.transform.analysis.residency import BUDGET

_STAGING = ("_frag", "scan_smem")
"""The endings of the names that TileLang gives its own copies of a reduction's operands."""


def advise(source: Block, final: Block, notes: list[Diagnostic]) -> Iterator[Diagnostic]:
    recomputed = {note.message for note in notes if note.code == "recomputed"}
    in_scratch: dict[tuple[str, Span], list[Read | Store]] = {}
    for stmt in walk(final):
        if isinstance(stmt, (Read, Store)) and stmt.ref.buffer.space == "local":
            in_scratch.setdefault((stmt.ref.buffer.name, stmt.ref.buffer.span), []).append(stmt)
    for buffer in (stmt.buffer for stmt in walk(source) if isinstance(stmt, Declare)):
        if buffer.is_register or buffer.home is not None:
            continue
        if uses := in_scratch.get((buffer.name, buffer.span)):
            size = max(use.ref.buffer.nbytes for use in uses)
            note, remark = _in_ub(buffer.name, buffer.span, f", {size} bytes of it", *_why(buffer, uses))
            # Collecting the results of a few rows into one vector this way is the optimizer's choice, and cheap.
            collects = buffer.size <= LANES and all(use.ref.lanes < LANES for use in uses if isinstance(use, Store))
            yield from (note,) if collects else (note, remark)
        elif not buffer.name.endswith(_STAGING):
            where = "is recomputed from its source at each use" if buffer.name in recomputed else "lives in registers"
            yield Diagnostic("note", "fragment", buffer.span, f"{buffer.name} {where}")


def report_shared(name: str, span: Span) -> None:
    """Report a fragment that is used outside one region too."""
    cause = "it is used outside one T.SimdVF region, and registers do not outlive a region"
    for diagnostic in _in_ub(name, span, "", cause, f"merge the code that uses {name} into one region"):
        report(diagnostic)


def recomputed(names: set[str]) -> list[Diagnostic]:
    """The optimizer's word to `advise` that it has replaced these fragments by their recipes."""
    return [Diagnostic("note", "recomputed", Span(), name) for name in sorted(names)]


def _in_ub(name: str, span: Span, size: str, cause: str, fix: str) -> Iterator[Diagnostic]:
    yield Diagnostic("note", "fragment", span, f"{name} lives in scratch UB{size}")
    yield Diagnostic("remark", "fragment-in-ub", span, f"{name} does not stay in registers", cause, fix)


def _why(buffer: Buffer, uses: list[Read | Store]) -> tuple[str, str]:
    """The cause and the fix."""
    name, registers = buffer.name, -(-max(use.ref.buffer.size for use in uses) // LANES)
    indexed = next((use for use in uses if use.ref.offsets is not None), None)
    if indexed is not None:
        return (
            f"line {indexed.span.line} reaches its elements by a gather or a scatter, which works on UB only",
            f"use {name} in the order in which it is written, or index the buffer that it is computed from",
        )
    if registers > BUDGET:
        return (
            f"it needs {registers} registers at once, and {BUDGET} are available for fragments",
            f"work on at most {BUDGET * LANES} elements at a time, or compute its elements where they are used",
        )
    line = next((use for use in uses if isinstance(use, Read)), uses[0]).span.line
    return (
        f"line {line} reads it in other lanes than wrote it, or other values fill the {BUDGET} registers meanwhile",
        f"read and write {name} with the same loops and indices, and keep fewer fragments live at once",
    )
