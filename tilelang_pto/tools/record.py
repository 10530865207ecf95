"""What the tools return: records whose sections show as text in a terminal and as HTML in a notebook."""

from __future__ import annotations

import abc
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring


class Table(NamedTuple):
    """The first column names the rows, and `align` is for the others."""

    rows: Sequence[Sequence[object]] = ()
    align: Literal["<", ">"] = ">"

    def cells(self) -> list[list[str]]:
        return [[cell if isinstance(cell, str) else f"{cell:,.0f}" for cell in row] for row in self.rows]

    def lines(self) -> Iterator[str]:
        widths = [max(map(len, column)) for column in zip(*self.cells(), strict=True)]
        for name, *figures in self.cells():
            padded = (f"{figure:{self.align}{width}}" for figure, width in zip(figures, widths[1:], strict=True))
            yield "  " + "   ".join([name.ljust(widths[0]), *padded]).rstrip()


class Section(NamedTuple):
    title: str
    lines: Sequence[str] = ()
    table: Table = Table()


def add_element(parent: Element, tag: str, text: str | None = None, kind: str = "", **attributes: object) -> Element:
    """HTML is built as an element tree, so that the serializer escapes every text."""
    named = {name.replace("_", "-"): str(value) for name, value in attributes.items()}
    element = SubElement(parent, tag, {**named, "class": kind} if kind else named)
    element.text = text
    return element


class Record(abc.ABC):
    """A record is true when it is `ok`, so that `assert check(kernel)` can fail."""

    _between_sections = "\n\n"

    @property
    @abc.abstractmethod
    def ok(self) -> bool: ...

    @abc.abstractmethod
    def sections(self) -> Iterator[Section]:
        """All that the record shows, but for its `failures`, which the command line sends to standard error."""

    def _shown(self, failures: bool = True) -> list[Section]:
        failed = [Section("the run failed", [failure]) for failure in getattr(self, "failures", ()) if failures]
        return [
            section for section in (*self.sections(), *failed) if section.title or section.lines or section.table.rows
        ]

    def text(self, failures: bool = True) -> str:
        parts = ([title] * bool(title) + [*table.lines(), *lines] for title, lines, table in self._shown(failures))
        return self._between_sections.join(map("\n".join, parts))

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        return self.text()

    def _repr_html_(self) -> str:
        root = Element("div")
        for title, lines, table in self._shown():
            if title:
                add_element(add_element(root, "p"), "strong", title)
            if table.rows:
                grid = add_element(root, "table")
                for cells in table.cells():
                    row = add_element(grid, "tr")
                    for column, cell in enumerate(cells):
                        side = "right" if column and table.align == ">" else "left"
                        add_element(row, "td", cell, style=f"text-align: {side}; white-space: pre")
            if lines:
                add_element(root, "pre", "\n".join(lines), style="max-height: 40em; overflow: auto")
        return tostring(root, encoding="unicode", method="html")
