"""What orders one access after another: barriers, value edges, scalar order, and chains of them.

The rules are written once, over any kind of fact that has `|`. `sweep` runs them on bit sets, for all earlier
accesses at once; `paths` runs them on formulas, for one.
"""

from __future__ import annotations

import dataclasses
from typing import Generic, TypeVar

from tilelang_pto.arith.formulas import Formula
from tilelang_pto.transform.barriers.model import Access, Kind, Node, Part, members

Fact = TypeVar("Fact", int, Formula)


@dataclasses.dataclass
class Order(Generic[Fact]):
    """What is known to follow an earlier access, at one point of the function."""

    nothing: Fact
    done: list[Fact]
    """For each class: an access of it has run that is the earlier access or follows it."""
    held: list[Fact]
    """For each class: every further access of it will follow."""
    loaded: dict[int, Fact]
    """For each loaded or carried register: it follows. Copies share this, as each bit is set before it is read."""

    def copy(self) -> Order[Fact]:
        return Order(self.nothing, list(self.done), list(self.held), self.loaded)

    def fed(self, feeds: int) -> Fact:
        fact = self.nothing
        for bit in members(feeds):
            fact = fact | self.loaded.get(bit, self.nothing)
        return fact

    def follows(self, part: Part) -> Fact:
        """Whether `part`, if it ran now, would follow."""
        kind = part.access.kind
        fact = self.held[kind] | self.fed(part.feeds)
        return fact | self.done[Kind.LD] | self.done[Kind.ST] if kind.scalar else fact

    def record(self, part: Part, fact: Fact) -> None:
        access: Access = part.access
        self.done[access.kind] = self.done[access.kind] | fact
        if not access.kind.stores:
            self.loaded[part.bit] = fact

    def pass_barriers(self, node: Node) -> None:
        for earlier, later in node.barriers:
            self.held[later] = self.held[later] | self.done[earlier]


def no_order(nothing: Fact) -> Order[Fact]:
    return Order(nothing, [nothing for _ in Kind], [nothing for _ in Kind], {})
