"""A flat view of TIR: every statement and memory access, with the loops, branches and regions around it."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Iterator
from typing import Any

import tilelang
from tilelang import tvm

from tilelang_pto.diagnostics import Span
from tilelang_pto.tir import nodes
from tilelang_pto.transform.frontend.tir import REGION, THREAD_REGION, UB_SCOPES, call_name, span_of

tirx = tvm.tirx

SIMT, SIMD = THREAD_REGION, REGION
_OPERANDS = ("condition", "a", "b", "value", "true_value", "false_value", "base", "stride", "body")
_OPERAND_LISTS = ("args", "indices", "vectors")


@dataclasses.dataclass(frozen=True, eq=False)
class Site:
    """One place in the statement tree. A TIR node can stand in several places, so identity belongs to the site."""

    stmt: Any
    parent: Site | None
    order: int  # position in program order
    guard: Any = None  # what the parent tests before it runs this statement

    @functools.cached_property
    def ancestors(self) -> tuple[Site, ...]:
        """The enclosing sites, outermost first."""
        return () if self.parent is None else (*self.parent.ancestors, self.parent)

    @functools.cached_property
    def region(self) -> Site | None:
        """The vector function that this site is, or is part of."""
        if is_block(self.stmt, SIMT, SIMD):
            return self
        return None if self.parent is None else self.parent.region

    @property
    def loops(self) -> list[Site]:
        return [site for site in self.ancestors if _repeats(site)]

    @property
    def guards(self) -> list[Any]:
        """The conditions that hold whenever this site runs."""
        return [site.guard for site in (*self.ancestors, self) if site.guard is not None]

    @property
    def span(self) -> Span:
        """The nearest line of the user's own source."""
        return span_of(self.stmt, Span() if self.parent is None else self.parent.span)

    def inside(self, other: Site) -> bool:
        return other in self.ancestors

    def dominates(self, other: Site) -> bool:
        """Whether every path to `other` has come through the start of this statement."""
        optional = [site for site in self.ancestors if site.guard is not None or _repeats(site)]
        if self.guard is not None:
            optional.append(self)
        return self.order < other.order and (not optional or other.inside(optional[-1]))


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
            return index.base if constant(index.stride) == 1 else None
        return index if index.dtype.lanes == 1 else None

    @property
    def guards(self) -> list[Any]:
        return [*self.site.guards, *self.lazy_guards]


class Outline:
    """The sites, accesses and calls of one function, in program order."""

    def __init__(self, body: Any) -> None:
        self.sites: list[Site] = []
        self.accesses: list[Access] = []
        self.calls: list[tuple[Any, Site]] = []
        self._add(body, None, None)
        self.regions = [site for site in self.sites if is_block(site.stmt, SIMT)]
        self.bindings = {site.stmt.var: site for site in self.sites if isinstance(site.stmt, tirx.Bind)}

    def _add(self, stmt: Any, parent: Site | None, guard: Any) -> None:
        site = Site(stmt, parent, len(self.sites), guard)
        self.sites.append(site)
        for name in ("condition", "min", "extent", "value"):
            if isinstance(getattr(stmt, name, None), tirx.PrimExpr):
                self._scan(getattr(stmt, name), site, ())
        if isinstance(stmt, tirx.BufferStore):
            for index in stmt.indices:
                self._scan(index, site, ())
            self.accesses.append(Access(stmt, site))
        elif isinstance(stmt, tirx.IfThenElse):
            self._add(stmt.then_case, site, stmt.condition)
            if stmt.else_case is not None:
                self._add(stmt.else_case, site, tirx.Not(stmt.condition))
        elif isinstance(stmt, tirx.SeqStmt):
            for child in stmt.seq:
                self._add(child, site, None)
        elif isinstance(stmt, tirx.SBlockRealize):
            self._add(stmt.block, site, None)
        elif hasattr(stmt, "body"):
            self._add(stmt.body, site, None)

    def _scan(self, expr: Any, site: Site, guards: tuple[Any, ...]) -> None:
        for operand, guard in _operands(expr):
            self._scan(operand, site, guards if guard is None else (*guards, guard))
        if isinstance(expr, tirx.BufferLoad):
            self.accesses.append(Access(expr, site, guards))
        elif isinstance(expr, tirx.Call):
            self.calls.append((expr, site))

    def threads(self, region: Site) -> list[tuple[Any, int]]:
        """The thread id variables of a SIMT region with their extents, x first."""
        launches = [site.stmt for site in self.sites if site.region is region and is_launch(site.stmt)]
        return [(launch.node.var, int(launch.value)) for launch in launches]

    def innermost_launch(self, region: Site) -> Site:
        """The statement whose body is what each thread runs."""
        return [site for site in self.sites if site.region is region and is_launch(site.stmt)][-1]

    def dims(self, region: Site) -> tuple[int, ...]:
        return tuple(extent for _, extent in self.threads(region))

    def allocations(self, *scopes: str) -> list[Site]:
        return [
            site
            for site in self.sites
            if isinstance(site.stmt, tirx.AllocBuffer) and site.stmt.buffer.scope() in scopes
        ]

    def accesses_to(self, buffer: Any) -> list[Access]:
        return [access for access in self.accesses if access.node.buffer.data.same_as(buffer.data)]


def _operands(expr: Any) -> Iterator[tuple[Any, Any]]:
    """Each operand, with the condition under which it is evaluated (None for always)."""
    if call_name(expr) == "tirx.if_then_else":
        condition, chosen, other = expr.args
        yield from ((condition, None), (chosen, condition), (other, tirx.Not(condition)))
    elif isinstance(expr, tirx.And | tirx.Or):
        yield from ((expr.a, None), (expr.b, expr.a if isinstance(expr, tirx.And) else tirx.Not(expr.a)))
    else:
        single = [getattr(expr, name, None) for name in _OPERANDS]
        listed = [item for name in _OPERAND_LISTS for item in getattr(expr, name, ())]
        yield from ((item, None) for item in (*single, *listed) if isinstance(item, tirx.PrimExpr))


def _repeats(site: Site) -> bool:
    return isinstance(site.stmt, tirx.For | tirx.While)


def is_block(stmt: Any, *names: str) -> bool:
    return isinstance(stmt, tirx.SBlock) and stmt.name_hint in names


def is_launch(stmt: Any) -> bool:
    return isinstance(stmt, tirx.AttrStmt) and stmt.attr_key == "thread_extent"


def in_ub(buffer: Any) -> bool:
    return buffer.scope() in UB_SCOPES


def constant(expr: Any) -> int | None:
    return int(expr.value) if isinstance(expr, tirx.IntImm) else None


def iterations(loop: Any) -> range | None:
    """The values of a loop's variable, if they are known at compile time."""
    if not isinstance(loop, tirx.For) or (loop.step is not None and constant(loop.step) != 1):
        return None
    first, count = constant(loop.min), constant(loop.extent)
    return None if first is None or count is None else range(first, first + count)


def variables(expr: Any) -> set[Any]:
    return set(nodes(expr, tirx.Var))


def size(buffer: Any) -> int:
    """The number of scalars in a buffer of constant shape."""
    return math.prod(int(extent) for extent in buffer.shape) * int(buffer.dtype.lanes)


def describe_dims(dims: tuple[int, ...]) -> str:
    return f"{dims[0]} threads" if math.prod(dims) == dims[0] else f"{' x '.join(map(str, dims))} threads"


def rebuild(outline: Outline, edits: dict[Site, Any]) -> Any:
    """The function's body with each edited site replaced by `edit(statement)`, inner ones first. None deletes."""
    children: dict[Site, list[Site]] = {}
    for site in outline.sites[1:]:
        children.setdefault(site.ancestors[-1], []).append(site)
    touched = {above for site in edits for above in site.ancestors}

    def visit(site: Site) -> Any:
        stmt = _with_children(site.stmt, [visit(child) for child in children[site]]) if site in touched else site.stmt
        return edits[site](stmt) if site in edits else stmt

    return visit(outline.sites[0])


def _with_children(stmt: Any, children: list[Any]) -> Any:
    span = tilelang.ir.get_stmt_span(stmt)
    body = children[0]
    if isinstance(stmt, tirx.SeqStmt):
        return sequence([child for child in children if child is not None])
    if isinstance(stmt, tirx.IfThenElse):
        return tirx.IfThenElse(stmt.condition, body, children[1] if len(children) > 1 else None, span)
    if isinstance(stmt, tirx.For):
        return with_kind(stmt, stmt.kind, body)
    if isinstance(stmt, tirx.While):
        return tirx.While(stmt.condition, body, span)
    if isinstance(stmt, tirx.AttrStmt):
        return tirx.AttrStmt(stmt.node, stmt.attr_key, stmt.value, body, span)
    if isinstance(stmt, tirx.SBlockRealize):
        return tirx.SBlockRealize(stmt.iter_values, stmt.predicate, body, span)
    header = (stmt.iter_vars, stmt.reads, stmt.writes, stmt.name_hint)
    return tirx.SBlock(*header, body, stmt.init, stmt.alloc_buffers, stmt.match_buffers, stmt.annotations, span)


def prefixed(stmts: list[Any], launch: Any, body: Any = None) -> Any:
    """A launch whose threads run `stmts` before its body, or before `body` in its place."""
    return _with_children(launch, [sequence([*stmts, launch.body if body is None else body])])


def with_kind(loop: Any, kind: Any, body: Any) -> Any:
    rest = (loop.thread_binding, loop.annotations, loop.step, tilelang.ir.get_stmt_span(loop))
    return tirx.For(loop.loop_var, loop.min, loop.extent, kind, body, *rest)


def sequence(stmts: list[Any]) -> Any:
    flat = [item for stmt in stmts for item in (stmt.seq if isinstance(stmt, tirx.SeqStmt) else (stmt,))]
    return flat[0] if len(flat) == 1 else tirx.SeqStmt(flat)
