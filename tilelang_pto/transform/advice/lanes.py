"""The lane axis of loops that were merged into others, and loops that leave most lanes idle."""

from __future__ import annotations

import re
from collections.abc import Iterator

from tilelang_pto.diagnostics import Diagnostic
from tilelang_pto.ir.stmt import Block, For, expected_trips
from tilelang_pto.isa.types import LANES

_AXIS = re.compile(r"along (?P<names>.+): (?P<used>\d+) of \d+")
_REPEATS = 16
"""A short loop that runs less often than this is a small part of any vector function."""


def _loops(block: Block, runs: int = 1) -> Iterator[tuple[For, int]]:
    """Each counted loop, and how often it starts."""
    for stmt in block:
        if isinstance(stmt, For):
            yield stmt, runs
        for inner in stmt.blocks:
            yield from _loops(inner, runs * expected_trips(stmt))


def advise(source: Block, notes: list[Diagnostic]) -> Iterator[Diagnostic]:
    axes = [note for note in notes if note.code == "lanes"]
    noted = {note.span for note in axes}
    owners = {span: note for note in axes for span in note.related}
    loops = list(_loops(source))
    for loop, _ in loops:
        innermost = not any(isinstance(stmt, For) and stmt.kind != "serial" for stmt in loop.flat)
        if loop.kind != "serial" and innermost and loop.span not in noted:
            lines = tuple(dict.fromkeys(stmt.span for stmt in loop.flat))
            owner = next((owners[span] for span in lines if span in owners), None)
            message = (
                f"part of the loop on line {owner.span.line}, where {owner.message}"
                if owner
                else "no vector loop of its own: it is unrolled, or its values are computed where they are used"
            )
            yield Diagnostic("note", "lanes", loop.span, message, related=lines)
    for note in axes:
        axis = _AXIS.search(note.message)
        if axis is None or int(axis["used"]) > LANES // 2:
            continue
        names = axis["names"].split(", ")
        nest = [(loop, runs) for loop, runs in loops if loop.span == note.span and loop.var.name in names]
        if nest:
            inside = [
                runs * expected_trips(loop) for loop, runs in _loops(nest[-1][0].body) if loop.var.name not in names
            ]
            if (repeats := nest[0][1] * max(inside, default=1)) >= _REPEATS:
                yield Diagnostic(
                    "remark",
                    "idle-lanes",
                    note.span,
                    f"this loop uses {axis['used']} of {LANES} lanes, about {repeats} times over",
                    f"the lanes run along {axis['names']}, and a short vector costs as much as a full one",
                    f"handle more elements at once, so that independent iterations that lie side by side fill {LANES}",
                )
