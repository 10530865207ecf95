"""What orders one access after another: barriers, value edges, scalar order, and chains of them.

The rules are written once, over any kind of fact that has `|`. `Sweep` runs them on bit sets, for all earlier
accesses at once; `paths` runs them on formulas, for one.
"""

from __future__ import annotations

import abc
import dataclasses
import functools
from collections.abc import Callable
from typing import Generic, TypeVar

from tilelang_pto.arith.formulas import Formula
from tilelang_pto.transform.barriers.model import Access, Branch, Carry, Kind, Loop, Node, Part, members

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

    def via(self, deps: int) -> Fact:
        """Whether a value with these data dependences follows."""
        fact = self.nothing
        for bit in members(deps):
            fact = fact | self.loaded.get(bit, self.nothing)
        return fact

    def follows(self, part: Part) -> Fact:
        """Whether `part`, if it ran now, would follow."""
        kind = part.access.kind
        fact = self.held[kind] | self.via(part.deps)
        return fact | self.done[Kind.LD] | self.done[Kind.ST] if kind.scalar else fact

    def record(self, part: Part, fact: Fact) -> None:
        kind = part.access.kind
        self.done[kind] = self.done[kind] | fact
        if not kind.stores:
            self.loaded[part.bit] = fact

    def pass_barriers(self, node: Node) -> None:
        for earlier, later in node.orders:
            self.held[later] = self.held[later] | self.done[earlier]


def no_order(nothing: Fact) -> Order[Fact]:
    return Order(nothing, [nothing for _ in Kind], [nothing for _ in Kind], {})


class Walk(abc.ABC, Generic[Fact]):
    """A forward data-flow pass over nodes in program order."""

    def run(self, nodes: list[Node], order: Order[Fact]) -> Order[Fact]:
        for node in nodes:
            order.pass_barriers(node)
            if isinstance(node, Access):
                for part, fact in [(part, order.follows(part)) for part in node.parts]:
                    order.record(part, self.visit(part, fact) | (order.nothing if node.optional else fact))
            elif isinstance(node, Branch):
                order = self._branch(node, order)
            elif isinstance(node, Loop):
                order = self.loop(node, order)
        return order

    def _branch(self, branch: Branch, order: Order[Fact]) -> Order[Fact]:
        ends: list[Order[Fact]] = [self.run(arm.nodes, order.copy()) for arm in branch.blocks]
        meet: Callable[..., Fact] = functools.partial(self.meet, branch)
        order.loaded.update({merge.bit: meet(*map(order.via, merge.deps)) for merge in branch.merges})
        done: list[Fact] = list(map(meet, ends[0].done, ends[1].done))
        return Order(order.nothing, done, list(map(meet, ends[0].held, ends[1].held)), order.loaded)

    @abc.abstractmethod
    def visit(self, part: Part, follows: Fact) -> Fact:
        """The fact that running `part` generates."""

    @abc.abstractmethod
    def meet(self, branch: Branch, a: Fact, b: Fact) -> Fact:
        """A fact after `branch`, from the facts at the end of its arms."""

    @abc.abstractmethod
    def loop(self, loop: Loop, order: Order[Fact]) -> Order[Fact]:
        """The order after `loop`."""


class Sweep(Walk[int]):
    """The quick test: which earlier accesses each part follows on every path, whatever the loop variables are.

    With `fresh`, a bit stands for an access's latest execution. Without it the bits keep standing for executions
    before the pass began, which is how the next iteration of a loop is checked.
    """

    def __init__(self, fresh: bool) -> None:
        self._fresh = fresh
        self.visited: list[tuple[Part, int]] = []
        """Each part with the set of parts that it is sure to follow."""

    def visit(self, part: Part, follows: int) -> int:
        self.visited.append((part, follows))
        return self._fresh << part.bit

    def meet(self, branch: Branch, a: int, b: int) -> int:
        """An access inside an arm has only that arm's path behind it."""
        first, second = branch.blocks
        return a & b | (a & first.bits | b & second.bits if self._fresh else 0)

    def loop(self, loop: Loop, order: Order[int]) -> Order[int]:
        """Later iterations only add order, except that they may overwrite a register."""
        kept = [_keeps(loop, carry) for carry in loop.carries]
        for carry, stays in zip(loop.carries, kept, strict=True):
            order.loaded[carry.inside] = order.via(carry.first) if stays else 0
        end = self.run(loop.body.nodes, order.copy())
        own = loop.body.bits if self._fresh else 0
        sure = 0 if loop.breaks else -1 if (loop.stop - loop.start).lo > 0 else own
        for carry, stays in zip(loop.carries, kept, strict=True):
            last = 0 if loop.breaks else order.via(carry.following) & (-1 if stays else ~own)
            order.loaded[carry.after] = last & (sure | order.via(carry.first))
        for before, after in ((order.done, end.done), (order.held, end.held)):
            before[:] = (a | b & sure for a, b in zip(before, after, strict=True))
        return _with_accesses_done(loop, order) if loop.breaks and self._fresh else order


def _with_accesses_done(loop: Loop, order: Order[int]) -> Order[int]:
    """For a loop with a `break`: its accesses count as earlier ones, but its barriers and chains may be skipped."""
    for node in loop.body.walk():
        if isinstance(node, Access):
            order.done[node.kind] |= sum(1 << part.bit for part in node.parts)
    return order


def _keeps(loop: Loop, carry: Carry) -> bool:
    """Whether the register's next value is always computed from its present one."""
    if loop.breaks or carry.following >> carry.inside & 1:
        return not loop.breaks
    reached = 1 << carry.inside
    for node in loop.body.nodes:
        if isinstance(node, Branch):
            reached |= sum(1 << merge.bit for merge in node.merges if all(bits & reached for bits in merge.deps))
        elif isinstance(node, Loop):
            reached |= sum(1 << inner.after for inner in node.carries if inner.first & reached and _keeps(node, inner))
    return bool(carry.following & reached)


def repeat(loop: Loop, end: Order[int]) -> Order[int]:
    """The order at the top of any later iteration, from that at the end of one."""
    if loop.breaks:
        return _with_accesses_done(loop, no_order(0))
    order = end.copy()
    order.loaded = {carry.inside: end.via(carry.following) for carry in loop.carries if _keeps(loop, carry)}
    return order
