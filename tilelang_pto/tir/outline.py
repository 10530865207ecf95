"""The one walker and rebuilder of TIR: each statement with the loops, branches and region around it.

A body is read when it is first asked for, so a walk that stays out of the regions does not pay for their code.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any

from tilelang_pto import tir
from tilelang_pto.diagnostics import Span
from tilelang_pto.tir import tirx
from tilelang_pto.tir.spans import span_of


class Site:
    """One place of a statement that is no sequence. A node can stand in several, so identity belongs to the site."""

    def __init__(self, stmt: Any, parent: Site | None, arm: int, index: int) -> None:
        self.stmt, self.parent, self.arm = stmt, parent, arm
        self.order: tuple[int, ...] = (*(parent.order if parent else ()), arm, index)
        """The path from the root, which sorts in program order."""
        self.region: Site | None = self if tir.is_region(stmt) else parent and parent.region
        """The vector function that this site is, or is part of."""

    @cached_property
    def bodies(self) -> list[list[Site]]:
        """The sites of the statement's body, or of its two arms."""
        return [_sites(body, self, arm) for arm, body in enumerate(tir.bodies(self.stmt))]

    @cached_property
    def ancestors(self) -> tuple[Site, ...]:
        """The enclosing sites, outermost first."""
        return () if self.parent is None else (*self.parent.ancestors, self.parent)

    @cached_property
    def loops(self) -> list[Site]:
        return [site for site in self.ancestors if isinstance(site.stmt, tir.LOOPS)]

    @cached_property
    def guard(self) -> Any:
        """What the parent tests before it runs this statement, or None."""
        if self.parent is None or not isinstance(branch := self.parent.stmt, tirx.IfThenElse):
            return None
        return tirx.Not(branch.condition.astype("bool")) if self.arm else branch.condition

    @property
    def guards(self) -> list[Any]:
        """The conditions that hold whenever this site runs."""
        return [site.guard for site in (*self.ancestors, self) if site.guard is not None]

    @property
    def span(self) -> Span:
        """The nearest line of the user's own source."""
        return span_of(self.stmt, Span() if self.parent is None else self.parent.span)

    @cached_property
    def nodes(self) -> list[Any]:
        """The nodes that the statement evaluates itself, without those of its bodies."""
        parts = [part for part, _ in tir.operands(self.stmt)] if self.bodies else [self.stmt]
        return [node for part in parts for node in tir.nodes(part)]

    def in_region(self, kind: str) -> bool:
        return self.region is not None and self.region.stmt.name_hint == kind

    def inside(self, other: Site) -> bool:
        return other in self.ancestors

    def dominates(self, other: Site) -> bool:
        """Whether every path to `other` has come through the start of this statement."""
        optional = [site for site in self.ancestors if isinstance(site.stmt, (*tir.LOOPS, tirx.IfThenElse))]
        depth = len(optional[-1].order) + 1 if optional else 0  # down to the innermost body that may be skipped
        return self.order < other.order and self.order[:depth] == other.order[:depth]


Filter = Callable[[Site], object]


def _sites(body: Any, parent: Site | None, arm: int) -> list[Site]:
    return [Site(stmt, parent, arm, index) for index, stmt in enumerate(tir.steps(body))]


def outside_regions(site: Site) -> bool:
    return site.region is None


def outside_simd(site: Site) -> bool:
    return not site.in_region(tir.SIMD)


def walk(sites: Iterable[Site], enter: Filter | None = None) -> Iterator[Site]:
    """`sites` and those inside them, in program order. After each, `enter` says whether to go into its bodies."""
    pending = list(sites)[::-1]
    while pending:
        yield (site := pending.pop())
        if enter is None or enter(site):
            for body in reversed(site.bodies):
                pending += reversed(body)


@dataclasses.dataclass(frozen=True, eq=False)
class Access:
    """A `BufferLoad` or `BufferStore` at a site."""

    node: Any
    site: Site
    lazy_guards: tuple[Any, ...] = ()  # conditions within the statement's own expressions

    @property
    def is_store(self) -> bool:
        return isinstance(self.node, tirx.BufferStore)

    @property
    def dtype(self) -> Any:
        return self.node.value.dtype if self.is_store else self.node.dtype

    @property
    def start(self) -> Any:
        """The offset of the first element, or None if the elements are not adjacent."""
        index = self.node.indices[0]
        if isinstance(index, tirx.Ramp):
            return index.base if tir.constant(index.stride) == 1 else None
        return index if index.dtype.lanes == 1 else None

    @property
    def guards(self) -> list[Any]:
        return [*self.site.guards, *self.lazy_guards]


class Outline:
    """The sites of a function or a statement, and its accesses and calls, in program order."""

    def __init__(self, root: Any) -> None:
        self.root = root
        self.top = _sites(root.body if isinstance(root, tirx.PrimFunc) else root, None, 0)

    def walk(self, enter: Filter | None = None) -> Iterator[Site]:
        return walk(self.top, enter)

    def nodes(self, enter: Filter) -> list[Any]:
        return [node for site in self.walk(enter) for node in site.nodes]

    @cached_property
    def sites(self) -> list[Site]:
        return list(self.walk())

    @cached_property
    def bindings(self) -> dict[Any, Site]:
        return {site.stmt.var: site for site in self.sites if isinstance(site.stmt, tirx.Bind)}

    @cached_property
    def calls(self) -> list[tuple[Any, Site]]:
        return [(node, site) for site in self.sites for node in site.nodes if isinstance(node, tirx.Call)]

    @cached_property
    def accesses(self) -> list[Access]:
        found: list[Access] = []
        for site in self.sites:
            own, pending = [], [Access(site.stmt, site)]
            while pending:
                use = pending.pop()
                own += [use] * isinstance(use.node, tir.ACCESSES)
                for operand, guard in tir.operands(use.node):
                    pending.append(Access(operand, site, use.lazy_guards + (() if guard is None else (guard,))))
            found += reversed(own)
        return found

    def allocations(self, *scopes: str) -> list[Site]:
        return [
            site
            for site in self.sites
            if isinstance(site.stmt, tirx.AllocBuffer) and site.stmt.buffer.scope() in scopes
        ]

    def accesses_to(self, buffer: Any) -> list[Access]:
        return [access for access in self.accesses if access.node.buffer.data.same_as(buffer.data)]

    def rebuild(self, edits: Mapping[Site, Callable[[Any], Any]]) -> Any:
        """The root with each edited site replaced by `edit(statement)`, inner ones first. None deletes."""
        touched = {above for site in edits for above in site.ancestors}

        def rebuilt(site: Site) -> Any:
            stmt = site.stmt
            if site in touched:
                stmt = tir.with_bodies(stmt, *(list(map(rebuilt, body)) for body in site.bodies))
            return edits[site](stmt) if site in edits else stmt

        if not edits:
            return self.root
        body = tir.sequence(map(rebuilt, self.top))
        return self.root.with_body(body, self.root.span) if isinstance(self.root, tirx.PrimFunc) else body
