"""A dot plot on a logarithmic axis, as SVG."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple
from xml.sax.saxutils import escape

# Marks centred on the origin. Shapes differ so that colour is not needed.
DOT = '<circle r="4.5" fill="#0969da"/>'
DIAMOND = '<path d="M0-7 7 0 0 7-7 0Z" fill="none" stroke="#d1570a" stroke-width="1.6"/>'
BAR = '<path d="M0-7V7" stroke="#1f2328" stroke-width="2"/>'
CROSS = '<path d="M-4-4 4 4M-4 4 4-4" stroke="#6e7781" stroke-width="2"/>'
WIDTH, LEFT, RIGHT, TOP, ROW_HEIGHT = 900, 220, 780, 64, 20


class Line(NamedTuple):
    name: str
    #: One for each series, or None.
    values: Sequence[float | None]
    #: Shown at the right edge.
    note: str


def dot_plot(lines: Sequence[Line], series: Sequence[tuple[str, str]], heading: str, title: str) -> str:
    """Each series is a name and a mark. `heading` stands above the notes."""
    values = [value for line in lines for value in line.values if value]
    low, high = min(values) / 1.3, max(values) * 1.3
    bottom = TOP + ROW_HEIGHT * len(lines)

    def x(value: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * math.log(value / low, high / low), 1)

    def text(left: float, top: float, words: str, anchor: str) -> str:
        return f'<text x="{left}" y="{top + 4}" text-anchor="{anchor}">{escape(words)}</text>'

    def mark(left: float, top: float, shape: str) -> str:
        return f'<g transform="translate({left} {top})">{shape}</g>'

    parts = [text(WIDTH - 12, TOP - 14, heading, "end")]
    left = LEFT + 8.0
    for name, shape in series:
        parts += [mark(left, 20, shape), text(left + 12, 20, name, "start")]
        left += 50 + 6 * len(name)
    for top in range(TOP, bottom, 2 * ROW_HEIGHT):
        parts.append(f'<rect y="{top}" width="{WIDTH}" height="{ROW_HEIGHT}" fill="#f6f8fa"/>')
    for tick in (digit * 10**power for power in range(-1, 9) for digit in (1, 2, 5)):
        if low <= tick <= high:
            parts.append(f'<path d="M{x(tick)} {TOP}V{bottom}" stroke="#d8dee4"/>')
            parts += [text(x(tick), top, f"{tick:,}", "middle") for top in (TOP - 14, bottom + 14)]
    for position, line in enumerate(lines):
        middle = TOP + ROW_HEIGHT * position + ROW_HEIGHT // 2
        parts += [text(LEFT - 8, middle, line.name, "end"), text(WIDTH - 12, middle, line.note, "end")]
        marks = [mark(x(value), middle, shape) for value, (_, shape) in zip(line.values, series, strict=True) if value]
        parts += reversed(marks)
    parts.append(text((LEFT + RIGHT) / 2, bottom + 38, title, "middle"))
    size = f'width="{WIDTH}" height="{bottom + 56}"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {WIDTH} {bottom + 56}" role="img"'
            ' font-family="Helvetica, Arial, sans-serif" font-size="12" fill="#1f2328">',
            f'<title>{escape(title)}</title><rect {size} fill="#fff"/>',
            *parts,
            "</svg>\n",
        ]
    )
