"""The explanation as one self-contained page.

It is built as an element tree, so the serializer escapes every text, and its policy lets only our own script run.
"""

from __future__ import annotations

import ast
import base64
import hashlib
import linecache
import math
from collections.abc import Sequence
from importlib import resources
from typing import TYPE_CHECKING
from xml.etree.ElementTree import Element, tostring

from tilelang_pto.diagnostics import Span
from tilelang_pto.sim.timing import KernelTime
from tilelang_pto.tools.explain import pipes
from tilelang_pto.tools.explain.timeline import TRACKS, Timeline, timelines
from tilelang_pto.tools.record import add_element as _add

if TYPE_CHECKING:
    from tilelang_pto.tools.explain import Explanation

_TIMELINES = 3
_DRAWN_CYCLES, _DRAWN_MARKS = 4000, 400
_ROW, _LEAST_WIDTH = 22, 1100


def _kernel_lines(spans: set[Span]) -> list[Span]:
    """`spans`, and the rest of the innermost function around each."""
    shown = set(spans)
    for path in {span.path for span in spans}:
        tree = ast.parse("".join(linecache.getlines(path)))
        functions = [
            range(node.lineno, (node.end_lineno or 0) + 1)
            for node in ast.walk(tree)
            if isinstance(node, ast.FunctionDef)
        ]
        for span in (span for span in spans if span.path == path):
            around = min((lines for lines in functions if span.line in lines), key=len, default=range(0))
            shown.update(Span(path, line) for line in around)
    return sorted(shown)


def _section(parent: Element, title: str) -> Element:
    section = _add(parent, "section")
    _add(section, "h2", title)
    return section


def _facts(parent: Element, title: str, rows: Sequence[tuple[str, str]]) -> Element:
    card = _section(parent, title)
    table = _add(card, "table")
    for label, value in rows:
        row = _add(table, "tr")
        _add(row, "th", label)
        _add(row, "td", value)
    return card


def _axes(section: Element, tracks: Sequence[str], length: float, scale: float, step: float, unit: str = "") -> Element:
    """An empty timeline, with `scale` pixels for a unit of time and a line at each `step`."""
    frame, height = _add(section, "div", kind="timeline"), len(tracks) * _ROW
    labels = _add(frame, "div", kind="tracks")
    for track in tracks:
        _add(labels, "div", track, style=f"line-height: {_ROW}px")
    svg = _add(_add(frame, "div", kind="scroll"), "svg", width=round(length * scale) + 40, height=height + 18)
    for time in (number * step for number in range(int(length / step) + 1)):
        x = f"{time * scale:.1f}"
        _add(svg, "line", x1=x, x2=x, y1=0, y2=height)
        _add(svg, "text", f"{time:g}{unit}", x=x, y=height + 13)
    return svg


class _Page:
    """Elements that come from the same source line share a `data-line`, and a colour if that line runs anything."""

    def __init__(self, explanation: Explanation) -> None:
        self._explanation = explanation
        self._lines = {line.span: line for line in explanation.lines}
        self._numbers = {span: n for n, span in enumerate(_kernel_lines({*self._lines, explanation.kernel.span}))}
        running = [line.span for line in explanation.lines if line.instructions]
        self._hues = {span: (210 + 137 * number) % 360 for number, span in enumerate(running)}

    def _linked(self, element: Element, span: Span | None) -> Element:
        if span in self._numbers:
            element.set("data-line", str(self._numbers[span]))
        if span in self._hues:
            element.set("style", f"--colour: hsl({self._hues[span]} 60% 50%)")
        return element

    def overview(self, parent: Element, time: KernelTime) -> None:
        explanation, cards = self._explanation, _add(parent, "div", kind="cards")
        card = _facts(cards, "Whole kernel", explanation.overview())
        for limit in explanation.limits:
            _add(card, "p", f"Note: {limit}.", "quiet")
        table = _add(_section(cards, "Pipes of the core that ends last"), "table")
        for title, busy, waits in explanation.pipe_rows():
            row = _add(table, "tr")
            _add(row, "th", title)
            _add(row, "td", f"{busy:,.2f}\xa0us", "number")
            _add(_add(row, "td", kind="bar short"), "div", style=f"width: {busy / time.kernel_us:.1%}")
            _add(row, "td", waits and f"waits {waits}", "quiet")

    def pipe_timeline(self, parent: Element, time: KernelTime) -> None:
        if not (tracks := {title: track for title, track in pipes.working(time) if track.spans}):
            return
        section, drawn = _section(parent, "Timeline of its pipes"), pipes.known_until(time, _DRAWN_MARKS)
        marks = [
            [m for m in pipes.marks(time, x, self._explanation.kernel) if m.start < drawn] for x in tracks.values()
        ]
        scale = max(_LEAST_WIDTH, 12 * max(map(len, marks))) / drawn
        step = 10 ** math.floor(math.log10(250 / scale))
        step *= next(factor for factor in (1, 2, 5) if factor * step * scale >= 50)
        svg = _axes(section, list(tracks), drawn, scale, step, " us")
        for row, mark in ((row, mark) for row, own in enumerate(marks) for mark in own):
            height, width = 6 if mark.stalled else _ROW - 4, (min(mark.end, drawn) - mark.start) * scale
            place = {"x": f"{mark.start * scale:.1f}", "y": row * _ROW + (_ROW - height) // 2, "height": height}
            box = _add(
                svg, "rect", None, "stall" if mark.stalled else "work", **place, width=f"{max(width - 0.6, 0.4):.1f}"
            )
            box.set("data-pipe", mark.pipe)
            line = f", line {mark.span.line}" if mark.span else ""
            about = f"{mark.name}{line}: {mark.start:.2f} to {mark.end:.2f} us"
            _add(box if mark.stalled else self._linked(box, mark.span), "title", about)
        cut = f" Only the first {drawn:,.1f} us are drawn." if drawn < time.microseconds(time.cycles) else ""
        key = "Thick marks are work. Thin ones are stalls, in the colour of the pipe that they wait for"
        _add(section, "p", f"{key}, or orange for another core. Point at one for its line and times.{cut}", "quiet")

    def summary(self, parent: Element) -> None:
        explanation, cards = self._explanation, _add(parent, "div", kind="cards")
        _facts(cards, "Vector functions of the busiest core", explanation.summary())
        for title, rows in explanation.shares().items():
            table = _add(_section(cards, title), "table")
            for name, cycles in rows:
                row = _add(table, "tr")
                _add(row, "th", name)
                _add(row, "td", f"{cycles:.0f}", "number")
                share = min(1.0, cycles / (explanation.vf_cycles or 1))
                _add(_add(row, "td", kind="bar"), "div", style=f"width: {share:.1%}")
                _add(row, "td", f"{share:.0%}", "number quiet")

    def timeline(self, parent: Element, timeline: Timeline) -> None:
        section, drawn = _section(parent, f"Timeline of the {timeline.title}"), min(timeline.cycles, _DRAWN_CYCLES)
        scale = max(2.0, _LEAST_WIDTH / drawn)
        svg = _axes(section, TRACKS, drawn, scale, 10 if scale > 6 else 50)
        for slot in (slot for slot in timeline.slots if slot.start < drawn):
            place = {"x": f"{slot.start * scale:.1f}", "y": TRACKS.index(slot.track) * _ROW + 2}
            box = _add(svg, "rect", None, "", **place, width=f"{slot.cycles * scale - 0.4:.1f}", height=_ROW - 4)
            about = f"{slot.op}, line {slot.span.line}: cycles {slot.start} to {slot.done}"
            _add(self._linked(box, slot.span), "title", about)
        cut = f" Only the first {drawn} cycles are drawn; --trace has them all." if drawn < timeline.cycles else ""
        _add(section, "p", f"Each mark is an instruction as it issues, in the colour of its line.{cut}", "quiet")

    def _row(self, parent: Element, number: int, text: str, span: Span | None) -> Element:
        row = self._linked(_add(parent, "div", kind="row"), span)
        _add(row, "span", str(number), "number quiet")
        cell = _add(row, "div")
        _add(cell, "code", text or " ")
        return cell

    def source(self, parent: Element) -> None:
        listing, path = _add(_section(parent, "Source"), "div", kind="listing"), None
        for span in self._numbers:
            if span.path != path:
                _add(listing, "p", path := span.path, "quiet")
            cell, line = self._row(listing, span.line, span.text, span), self._lines.get(span)
            for note in line.notes if line else ():
                _add(cell, "p", f"{note.code}: {note.message}{f' ({note.cause})' if note.cause else ''}", "note")
            if line and line.instructions:
                _add(cell, "p", f"runs: {line.work}", "note quiet")
            for remark in (remark for remark in self._explanation.remarks if remark.span == span):
                box = _add(cell, "div", kind="remark")
                _add(box, "strong", f"{remark.code}: {remark.message}")
                _add(box, "p", f"Cause: {remark.cause}")
                _add(box, "p", f"Fix: {remark.fix}")

    def code(self, parent: Element) -> None:
        listing = _add(_section(parent, "PTODSL"), "div", kind="listing")
        for number, text in enumerate(self._explanation.kernel.source.split("\n"), 1):
            self._row(listing, number, text, self._explanation.kernel.origin(number))


def render(explanation: Explanation) -> str:
    style, script = (resources.files(__package__).joinpath(f"page.{kind}").read_text("utf-8") for kind in ("css", "js"))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    html, page = Element("html", lang="en"), _Page(explanation)
    head, body = _add(html, "head"), _add(html, "body")
    _add(head, "meta", charset="utf-8")
    _add(head, "meta", http_equiv="Content-Security-Policy", content=policy)
    _add(head, "meta", name="viewport", content="width=device-width, initial-scale=1")
    _add(head, "title", f"{explanation.name}: tilelang-pto explain")
    _add(head, "style", style)
    _add(body, "h1", explanation.name)
    hint = "Times and cycles are modelled, not measured on a device. Click a line or a mark to see what belongs to it."
    _add(body, "p", hint, "quiet")
    for failure in explanation.failures:
        _add(body, "pre", failure, "remark")
    if (time := explanation.time) and time.cycles:
        page.overview(body, time)
        page.pipe_timeline(body, time)
    page.summary(body)
    for timeline in timelines(explanation, _TIMELINES):
        page.timeline(body, timeline)
    panes = _add(body, "div", kind="panes")
    page.source(panes)
    page.code(panes)
    _add(body, "script", script)
    return f"<!DOCTYPE html>\n{tostring(html, encoding='unicode', method='html')}\n"
