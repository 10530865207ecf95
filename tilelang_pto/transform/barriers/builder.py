"""Builds the model and the value graph of one vector function, an instruction at a time."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from tilelang_pto.arith.formulas import FALSE, TRUE, Formula
from tilelang_pto.arith.terms import ZERO, Term, Var, apply, manageable, wrap
from tilelang_pto.diagnostics import Span
from tilelang_pto.isa.effects import covering
from tilelang_pto.transform.barriers.lanes import Edge, Use, Value, deps_through, used_lanes
from tilelang_pto.transform.barriers.model import LANE, Access, Barrier, Block, Kind, Node, Part


class Shape(NamedTuple):
    """The type of a value. `width` is in bytes, and `signed` is None unless the value is an integer."""

    lanes: int = 1
    width: int = 4
    signed: bool | None = None

    def fit(self, term: Term | None) -> Term | None:
        """`term` as this type holds it. Like TVM, we take it that 32-bit index arithmetic does not overflow."""
        if term is None or self.signed is None or not manageable(term):
            return None
        index = self.width >= 4 and term.hi - term.lo == float("inf")
        if not index or any(abs(factor) > 1 << 20 for factor in term.terms.values()):
            return wrap(term, 8 * self.width, self.signed)
        return term if self.signed else apply("choose", term, term, term + (1 << 8 * self.width))


class Builder:
    """`block`, `span` and `site` say where the next instruction goes and where it came from."""

    def __init__(self, condition: Formula = TRUE, bits: Iterator[int] | None = None) -> None:
        self.body = self.block = Block(condition=condition)
        self.span = Span()
        self.site: Any = None
        self.evaluated: Formula = TRUE
        """Where the operand being read is evaluated."""
        self.bits = bits or itertools.count()
        self.values: list[Value] = []
        self.uses: list[Use] = []

    def finish(self) -> None:
        """Narrow each vector load to the lanes that are used."""
        used = used_lanes(self.values, self.uses)
        for value in self.values:
            if value.load is not None:
                value.load.active &= used.get(value, FALSE)

    def declare(self, var: Var, block: Block | None = None) -> Term:
        for outer in (block or self.block).lineage:
            outer.variables.append(var)
        return var.term

    def data(self, shape: Shape, block: Block | None = None) -> Term:
        """A scalar integer that only the run will know."""
        if shape.width >= 4:
            return self.declare(Var(runtime=True) if shape.signed else Var(0, runtime=True), block)
        least = -(1 << 8 * shape.width - 1) if shape.signed else 0
        return self.declare(Var(least, least + (1 << 8 * shape.width) - 1, runtime=True), block)

    def value(self, shape: Shape, edges: Iterable[Edge] = (), spread: bool = False, **facts: Any) -> Value:
        edges = list(edges)
        followed = [edge for edge in edges if edge.source.traced]
        value = Value(self.block, shape.lanes, shape.width, edges=followed, traced=bool(followed), **facts)
        value.spread = spread or any(edge.source.spread and edge.source.lanes == shape.lanes for edge in edges)
        value.deps = deps_through(edges, value.registers)
        self.values.append(value)
        return value

    def lanewise(self, shape: Shape, operands: Sequence[Value], when: Formula = TRUE, **facts: Any) -> Value:
        """Each lane of the result reads the same lane of each operand, where `when` holds."""
        return self.value(shape, (aligned(operand, shape.lanes, when) for operand in operands), **facts)

    def mixing(self, shape: Shape, operands: Sequence[Value]) -> Value:
        """Any lane of the result may read any lane of each operand."""
        return self.value(shape, (Edge(operand, first=ZERO, run=operand.lanes) for operand in operands))

    def use(self, value: Value, lanes: Formula = TRUE) -> None:
        self.uses.append(Use(value, lanes, self.block))

    def barrier(self, name: str, explicit: bool = True) -> None:
        Barrier(Node(self.block, self.span, self.site), name, explicit=explicit)

    def load(
        self, kind: Kind, shape: Shape, place: Place, inputs: Sequence[Value] = (), active: Formula = TRUE
    ) -> Value:
        """`inputs` are the registers that the instruction reads besides its pointer."""
        value = self.lanewise(shape, [place.pointer, *inputs], FALSE)
        access = self._access(kind, place, active, value.registers, [0] * len(value.deps))
        value.deps = tuple(bits | 1 << part.bit for bits, part in zip(value.deps, access.parts, strict=True))
        if kind is Kind.VLD:
            value.load, value.traced = access, True
        return value

    def store(self, kind: Kind, value: Value, place: Place, mask: Value | None = None) -> None:
        access = self._access(kind, place, mask.may if mask else TRUE, value.registers, value.deps)
        self.use(value, access.active)
        if mask is not None:
            self.use(mask)
        else:
            access.overhangs = not any(var.runtime for var in access.address.variables)
        for old in value.selects:
            if old.load is not None and old.load.address == access.address and mask is None:
                access.overhangs = old.load.overhangs = True

    def _access(self, kind: Kind, place: Place, active: Formula, lanes: list[range], deps: Sequence[int]) -> Access:
        start, offset, size = place.pointer.term, place.offset, place.size
        if start is None or offset is None:
            address = self.declare(Var(runtime=True))  # a new one for each access, so that it stands for any lane
        else:
            address = start + offset
        access = Access(self.block, self.span, self.site, kind, address, size, place.pointer.buffer)
        access.active, access.optional = active & self.evaluated, self.evaluated is not TRUE
        access.parts = [Part(access, next(self.bits), *each) for each in zip(lanes, deps, strict=True)]
        for block in self.block.lineage:
            block.bits |= sum(1 << part.bit for part in access.parts)
        return access


class Place(NamedTuple):
    """Each lane's `size` bytes lie `offset` bytes past `pointer`. An unknown offset is None."""

    pointer: Value
    offset: Term | None
    size: int


def aligned(source: Value, lanes: int, when: Formula = TRUE) -> Edge:
    """An edge between values that cover the same ground, perhaps in different numbers of lanes."""
    return (
        Edge(source, when) if source.lanes == lanes else Edge(source, when, *covering(LANE.term, lanes, source.lanes))
    )
