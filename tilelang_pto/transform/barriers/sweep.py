"""The quick test: which earlier accesses are ordered on every path, whatever the loop variables are."""

from __future__ import annotations

from collections.abc import Callable

from tilelang_pto.transform.barriers.model import Access, Branch, Carry, Loop, Node, Part
from tilelang_pto.transform.barriers.order import Order, no_order

Visitor = Callable[[Part, int], None]
"""Gets each part with the set of parts that it is sure to follow."""


class Sweep:
    """One pass over nodes in program order.

    With `fresh`, a bit stands for an access's latest execution. Without it the bits keep standing for executions
    before the pass began, which is how the next iteration of a loop is checked.
    """

    def __init__(self, visit: Visitor, fresh: bool) -> None:
        self._visit, self._fresh = visit, fresh

    def run(self, node: Node, order: Order[int]) -> Order[int]:
        order.pass_barriers(node)
        if isinstance(node, Access):
            facts = [order.follows(part) for part in node.parts]
            for part, fact in zip(node.parts, facts, strict=True):
                self._visit(part, fact)
                order.record(part, (0 if node.optional else fact) | self._fresh << part.bit)
        elif isinstance(node, Branch):
            return self._branch(node, order)
        elif isinstance(node, Loop):
            return self._loop(node, order)
        return order

    def _run_all(self, nodes: list[Node], order: Order[int]) -> Order[int]:
        for node in nodes:
            order = self.run(node, order)
        return order

    def _branch(self, branch: Branch, order: Order[int]) -> Order[int]:
        first, second = (self._run_all(arm.nodes, order.copy()) for arm in branch.blocks)
        own_first, own_second = (arm.bits if self._fresh else 0 for arm in branch.blocks)

        def meet(a: int, b: int) -> int:
            """An access inside an arm has only that arm's path behind it."""
            return a & b | a & own_first | b & own_second

        for merge in branch.merges:
            order.loaded[merge.bit] = meet(*map(order.fed, merge.feeds))
        return Order(0, [*map(meet, first.done, second.done)], [*map(meet, first.held, second.held)], order.loaded)

    def _loop(self, loop: Loop, order: Order[int]) -> Order[int]:
        """Later iterations only add order, except that they may overwrite a register."""
        kept = [keeps(loop, carry) for carry in loop.carries]
        for carry, stays in zip(loop.carries, kept, strict=True):
            order.loaded[carry.inside] = order.fed(carry.first) if stays else 0
        end = self._run_all(loop.body.nodes, order.copy())
        own = loop.body.bits if self._fresh else 0
        sure = 0 if loop.breaks else -1 if (loop.stop - loop.start).lo > 0 else own
        for carry, stays in zip(loop.carries, kept, strict=True):
            last = 0 if loop.breaks else order.fed(carry.following) & (-1 if stays else ~own)
            order.loaded[carry.after] = last & (sure | order.fed(carry.first))
        for before, after in ((order.done, end.done), (order.held, end.held)):
            before[:] = (a | b & sure for a, b in zip(before, after, strict=True))
        return _having_run(loop, order) if loop.breaks and self._fresh else order


def _having_run(loop: Loop, order: Order[int]) -> Order[int]:
    """All that is known of an access in an iteration that may end early."""
    for node in loop.body.walk():
        if isinstance(node, Access):
            order.done[node.kind] |= sum(1 << part.bit for part in node.parts)
    return order


def keeps(loop: Loop, carry: Carry) -> bool:
    """Whether the register's next value is always computed from its present one."""
    if loop.breaks or carry.following >> carry.inside & 1:
        return not loop.breaks
    reached = 1 << carry.inside
    for node in loop.body.nodes:
        if isinstance(node, Branch):
            reached |= sum(1 << merge.bit for merge in node.merges if all(fed & reached for fed in merge.feeds))
        elif isinstance(node, Loop):
            reached |= sum(1 << inner.after for inner in node.carries if inner.first & reached and keeps(node, inner))
    return bool(carry.following & reached)


def repeat(loop: Loop, end: Order[int]) -> Order[int]:
    """The order at the top of any later iteration, from that at the end of one."""
    if loop.breaks:
        return _having_run(loop, no_order(0))
    order = end.copy()
    order.loaded = {carry.inside: end.fed(carry.following) for carry in loop.carries if keeps(loop, carry)}
    return order
