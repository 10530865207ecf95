"""Finds the dependences that the barriers now in a function leave unordered."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Generator, Iterator

from tilelang_pto.arith.formulas import FALSE
from tilelang_pto.arith.solver import satisfiable
from tilelang_pto.transform.barriers.model import Access, Block, Dependence, Loop, Node, Part, members
from tilelang_pto.transform.barriers.order import Order, no_order
from tilelang_pto.transform.barriers.overlap import Aliases
from tilelang_pto.transform.barriers.paths import barriers_on_the_way, ordered
from tilelang_pto.transform.barriers.sweep import Sweep, repeat

_NEARBY = 12


class Hazards:
    """The quick test of `sweep` goes first, and the exact test of `paths` gets what it leaves."""

    def __init__(self, body: Block) -> None:
        nodes = list(body.walk())
        self._aliases = Aliases([part for node in nodes if isinstance(node, Access) for part in node.parts])
        near = self._aliases.near
        blocks = [body, *(block for node in nodes for block in node.blocks)]
        blocks = [block for block in blocks if any(near.get(bit, 0) & block.bits for bit in members(block.bits))]
        self.blocks = sorted(blocks, key=lambda block: -len(block.lineage))
        """Those that may hold a dependence, the innermost first."""
        self._verdicts: dict[object, bool] = {}
        self._most_verdicts = math.inf

    def first(self) -> Dependence | None:
        return next((dependence for block in self.blocks for _, dependence in self.within(block)), None)

    def near(self, node: Node) -> Dependence | None:
        """A search of the nodes around `node`, whose cost does not grow with the function."""
        nodes = node.block.nodes
        if len(nodes) <= 2 * _NEARBY:
            found = self.within(node.block)
        else:
            found = self._pass(nodes[max(node.index - _NEARBY, 0) : node.index + _NEARBY], no_order(0), None, False)
        return next((dependence for _, dependence in found), None)

    def unordered(self, dependence: Dependence) -> bool:
        key = dependence, barriers_on_the_way(dependence)
        if key not in self._verdicts:
            if len(self._verdicts) >= self._most_verdicts:
                return True
            where = ordered(dependence)
            self._verdicts[key] = where is FALSE or satisfiable(self._aliases.overlap(dependence) & ~where)
        return self._verdicts[key]

    @contextlib.contextmanager
    def limited_to(self, tests: int) -> Iterator[None]:
        """After this many new exact tests, a dependence that needs another counts as unordered."""
        self._most_verdicts = len(self._verdicts) + tests
        yield
        self._most_verdicts = math.inf

    def within(self, block: Block, reads_only: bool = False) -> Iterator[tuple[Node, Dependence]]:
        """The hazards between the nodes of `block`, and round its back edge, each with the later node.

        The caller either stops or orders each one before asking for the next.
        """
        end = yield from self._pass(block.nodes, no_order(0), None, reads_only)
        if isinstance(block.owner, Loop):
            yield from self._pass(block.nodes, repeat(block.owner, end), block.owner, reads_only)

    def _pass(
        self, nodes: list[Node], order: Order[int], carrier: Loop | None, reads_only: bool
    ) -> Generator[tuple[Node, Dependence], None, Order[int]]:
        """Each statement is swept again after a barrier was added, since that may stand before all of its nodes."""
        suspects: list[tuple[Part, int]] = []
        sweep = Sweep(lambda part, follows: suspects.append((part, follows)), fresh=carrier is None)
        earlier = carrier.body.bits if carrier else 0
        for _, group in itertools.groupby(nodes, key=lambda node: node.site):
            statement, start = list(group), (order, earlier)
            index = 0
            while index < len(statement):
                suspects.clear()
                order = sweep.run(statement[index], order if index else order.copy())
                if dependence := self._first_unordered(suspects, earlier, carrier, reads_only):
                    yield statement[index], dependence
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
                    if self.unordered(dependence):
                        return dependence
        return None
