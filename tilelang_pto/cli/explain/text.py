"""The explanation for a terminal: the summary, the unit pressure, the lines, and the remarks."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from .model import Explanation, Line


def _line(line: Line) -> Iterator[str]:
    yield f"{line.span.line:5} | {line.span.text}"
    for note in line.notes:
        yield f"      |   {note.code}: {note.message}"
        if note.cause:
            yield f"      |     {note.cause}"
    if line.instructions:
        yield f"      |   runs: {line.work}"


def render(explanation: Explanation) -> str:
    out = [f"{explanation.name}, on its busiest core"]
    out += (f"  {label:<18} {value}" for label, value in explanation.summary())
    out += (f"  note: {limit}" for limit in explanation.limits)
    for title, rows in explanation.shares().items():
        assert explanation.profile is not None
        out += ["", title, *(f"  {name:<18} {n:7.0f} {n / explanation.profile.cycles:5.0%}" for name, n in rows)]
    shown = (line for line in explanation.lines if line.notes or line.instructions)
    for path, lines in itertools.groupby(shown, key=lambda line: line.span.path):
        out += ["", path, *(text for line in lines for text in _line(line))]
    for remark in explanation.remarks:
        out += ["", str(remark)]
    if explanation.remarks or explanation.silenced:
        count = f" Silenced here: {explanation.silenced}." if explanation.silenced else ""
        out += ["", f'To silence a remark, end its line with "# pto: allow(CODE)".{count}']
    return "\n".join(out)
