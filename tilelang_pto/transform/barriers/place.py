"""Choose the barriers: add one wherever a dependence is unordered, then drop those that others made idle."""

from __future__ import annotations

import itertools
import math
from collections.abc import Generator, Iterator

from .formulas import FALSE
from .model import Access, Block, Branch, Dependence, Fence, Loop, Node, Part, members
from .order import Order, no_order
from .overlap import Aliases
from .paths import barriers_on_the_way, ordered
from .solver import satisfiable
from .sweep import Sweep, repeat

# Moving a barrier into a branch only saves time, so it is not worth much of the compiler's.
_TESTS_TO_SINK = 6


class Placer:
    """Works on one function's model, whose nodes get the barriers as their `fences`."""

    def __init__(self, body: Block) -> None:
        self._body = body
        self._verdicts: dict[object, bool] = {}
        self._patience = math.inf
        """Past this many exact tests, a dependence that needs another counts as unordered."""
        nodes = list(body.walk())
        self._aliases = Aliases([part for node in nodes if isinstance(node, Access) for part in node.parts])
        blocks = [body, *(block for node in nodes for block in node.blocks)]
        self._blocks = sorted(blocks, key=lambda block: -len(block.lineage))

    def place(self) -> list[Fence]:
        """The barriers, in program order.

        Inner blocks go first, because their barriers cannot be avoided and may serve outer dependences too. Reads
        after writes go before the rest, which a chain through such a barrier often settles.
        """
        for reads_only in (True, False):
            for block in self._blocks:
                for node, dependence in self._hazards(block, reads_only):
                    self._fence(node, dependence)
        self._prune()
        moved = False
        for fence in self._fences():
            self._patience = len(self._verdicts) + _TESTS_TO_SINK
            while self._sink(fence):
                moved = True
        self._patience = math.inf
        if moved:
            self._prune()
        return self._fences()

    def any_hazard(self) -> Dependence | None:
        return next((dependence for block in self._blocks for _, dependence in self._hazards(block, False)), None)

    def _fences(self) -> list[Fence]:
        return [fence for node in self._body.walk() for fence in node.fences]

    def _fence(self, node: Node, dependence: Dependence) -> None:
        node = _writable(node, dependence)
        assert all(fence.reason.orders != dependence.orders for fence in node.fences), "a barrier did not help"
        node.fences.append(Fence(node, dependence))

    def _prune(self) -> None:
        """Most barriers are still needed by the dependence that they were made for, which is quick to check."""
        for fence in sorted(self._fences(), key=lambda fence: -len(fence.node.block.lineage)):
            fence.node.fences.remove(fence)
            reason = fence.reason if self._unordered(fence.reason) else self.any_hazard()
            if reason is not None:
                fence.node.fences.append(fence)
                if reason.orders == fence.reason.orders:
                    fence.reason = reason

    def _sink(self, fence: Fence) -> bool:
        """Move a barrier into an arm that holds one of its two accesses, if no other path needs it."""
        home = fence.node
        for node in _places_in_arms(fence):
            home.fences.remove(fence)
            fence.node = node
            node.fences.append(fence)
            if not self._unordered(fence.reason) and self.any_hazard() is None:
                return True
            node.fences.remove(fence)
            fence.node = home
            home.fences.append(fence)
        return False

    def _unordered(self, dependence: Dependence) -> bool:
        key = dependence, barriers_on_the_way(dependence)
        if key not in self._verdicts:
            if len(self._verdicts) >= self._patience:
                return True
            where = ordered(dependence)
            self._verdicts[key] = where is FALSE or satisfiable(self._aliases.overlap(dependence) & ~where)
        return self._verdicts[key]

    def _hazards(self, block: Block, reads_only: bool) -> Iterator[tuple[Node, Dependence]]:
        """The unordered dependences between the nodes of `block`, and round its back edge, with the later node.

        The caller either stops or orders each one before asking for the next.
        """
        near = self._aliases.near
        if not any(near.get(bit, 0) & block.bits for bit in members(block.bits)):
            return
        end = yield from self._pass(block, no_order(0), None, reads_only)
        if isinstance(block.owner, Loop):
            yield from self._pass(block, repeat(block.owner, end), block.owner, reads_only)

    def _pass(
        self, block: Block, order: Order[int], carrier: Loop | None, reads_only: bool
    ) -> Generator[tuple[Node, Dependence], None, Order[int]]:
        """Each statement is swept again after a barrier was added, since that may stand before all of its nodes."""
        suspects: list[tuple[Part, int]] = []
        sweep = Sweep(lambda part, follows: suspects.append((part, follows)), fresh=carrier is None)
        earlier = block.bits if carrier else 0
        for _, group in itertools.groupby(block.nodes, key=lambda node: node.site):
            nodes, start = list(group), (order, earlier)
            index = 0
            while index < len(nodes):
                suspects.clear()
                order = sweep.run(nodes[index], order if index else order.copy())
                if dependence := self._first_unordered(suspects, earlier, carrier, reads_only):
                    yield nodes[index], dependence
                    (order, earlier), index = start, 0
                else:
                    earlier |= sum(1 << part.bit for part, _ in suspects)
                    index += 1
        return order

    def _first_unordered(
        self, suspects: list[tuple[Part, int]], earlier: int, carrier: Loop | None, reads_only: bool
    ) -> Dependence | None:
        for part, follows in suspects:
            if not (reads_only and part.access.kind.stores):
                candidates = self._aliases.near.get(part.bit, 0) & earlier & ~follows
                for dependence in self._aliases.dependences(part, candidates, carrier):
                    if self._unordered(dependence):
                        return dependence
        return None


def _places_in_arms(fence: Fence) -> Iterator[Node]:
    """One level below the barrier: just before its later access, or at the end of the arm of its earlier one."""
    block = fence.node.block
    for access in (fence.reason.later.access, fence.reason.earlier.access):
        if block in access.block.lineage and isinstance(access.ancestor_in(block), Branch):
            arm = access.block.lineage[len(block.lineage)]
            node = access.ancestor_in(arm) if access is fence.reason.later.access else arm.nodes[-1]
            if not (isinstance(node, Loop) and node.tests_memory):
                yield _writable(node, fence.reason)


def _writable(node: Node, dependence: Dependence) -> Node:
    """The nearest place to `node` at which the text can have a barrier for `dependence`."""
    if dependence.earlier.access.kind.stores:
        while node.index and node.block.nodes[node.index - 1].site is node.site:
            node = node.block.nodes[node.index - 1]  # a statement is only split to get behind its loads
    else:
        while isinstance(node, Loop) and node.tests_memory:
            node = dependence.later.access.ancestor_in(node.body)
    return node
