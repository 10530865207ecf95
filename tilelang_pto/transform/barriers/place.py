"""Choose the barriers: add one wherever a dependence is unordered, then drop those that others made idle."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Generator, Iterator

from tilelang_pto.arith.formulas import FALSE
from tilelang_pto.arith.solver import satisfiable
from tilelang_pto.transform.barriers.alias import Aliases
from tilelang_pto.transform.barriers.model import Access, Barrier, Block, Branch, Dependence, Loop, Node, Part, members
from tilelang_pto.transform.barriers.order import Order, Sweep, no_order, repeat
from tilelang_pto.transform.barriers.paths import barriers_on_the_way, ordered

_NEARBY = 12
# Moving a barrier into a branch only saves time, so each is worth just a few exact tests.
_TESTS_TO_SINK = 6


class Hazards:
    """Finds the dependences that the present barriers leave unordered: by `Sweep` first, then by the exact test."""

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
        sweep = Sweep(fresh=carrier is None)
        earlier = carrier.body.bits if carrier else 0
        for _, group in itertools.groupby(nodes, key=lambda node: node.site):
            statement, start = list(group), (order, earlier)
            index = 0
            while index < len(statement):
                sweep.visited.clear()
                order = sweep.run([statement[index]], order if index else order.copy())
                if dependence := self._first_unordered(sweep.visited, earlier, carrier, reads_only):
                    yield statement[index], dependence
                    (order, earlier), index = start, 0
                else:
                    earlier |= sum(1 << part.bit for part, _ in sweep.visited)
                    index += 1
        return order

    def _first_unordered(
        self, visited: list[tuple[Part, int]], earlier: int, carrier: Loop | None, reads_only: bool
    ) -> Dependence | None:
        for part, follows in visited:
            if not (reads_only and part.access.kind.stores):
                candidates = self._aliases.near.get(part.bit, 0) & earlier & ~follows
                for dependence in self._aliases.dependences(part, candidates, carrier):
                    if self.unordered(dependence):
                        return dependence
        return None


class _Move:
    """Takes a barrier to `target`, or out if that is None. A second `toggle` undoes the first."""

    def __init__(self, barrier: Barrier, target: Node | None) -> None:
        self.barrier, self.source, self.target = barrier, barrier.node, target
        self._places: list[Node | None] = [barrier.node, target]

    def toggle(self) -> None:
        old, new = self._places
        self._places.reverse()
        if old is not None:
            old.barriers.remove(self.barrier)
        if new is not None:
            new.barriers.append(self.barrier)
            self.barrier.node = new


class Placer:
    """Works on one function's model, whose nodes get the barriers."""

    def __init__(self, body: Block) -> None:
        self._body = body
        self._hazards = Hazards(body)

    def place(self) -> list[Barrier]:
        """The barriers, in program order.

        Inner blocks go first, because their barriers cannot be avoided and may serve outer dependences too. Reads
        after writes go before the rest, which a chain through such a barrier often settles.
        """
        for reads_only in (True, False):
            for block in self._hazards.blocks:
                for later, dependence in self._hazards.within(block, reads_only):
                    node = _writable(later, dependence)
                    assert dependence.orders not in node.orders, "a barrier did not help"
                    Barrier(node, "_".join(kind.name for kind in dependence.orders), dependence)
        self._prune()
        if self._sink():
            self._prune()
        return self._inserted()

    def idle_barriers(self) -> list[Barrier]:
        """Barriers of the author's that can all go. This takes them out of the model."""
        written = [barrier for node in self._body.walk() for barrier in node.barriers if barrier.explicit]
        return self._remove(written)

    def _inserted(self) -> list[Barrier]:
        return [barrier for node in self._body.walk() for barrier in node.barriers if barrier.reason]

    def _prune(self) -> None:
        self._remove(sorted(self._inserted(), key=lambda barrier: -len(barrier.node.block.lineage)))

    def _remove(self, barriers: list[Barrier]) -> list[Barrier]:
        """Take out those that are not needed, and return them."""
        moves = [move for barrier in barriers if self._plausible(move := _Move(barrier, None))]
        refused = self._attempt(moves)
        for move, hazard in refused.items():
            _explain(move.barrier, hazard)
        return [move.barrier for move in moves if move not in refused]

    def _sink(self) -> bool:
        """Move barriers into arms that hold one of their two accesses, where no other path needs them."""
        barriers, moved = self._inserted(), False
        while barriers:
            moves = []
            for barrier in barriers:
                with self._hazards.limited_to(_TESTS_TO_SINK):
                    choices = [_Move(barrier, node) for node in _places_in_arms(barrier)]
                    moves += [move for move in choices if self._plausible(move)][:1]
            with self._hazards.limited_to(_TESTS_TO_SINK * len(moves)):
                refused = self._attempt(moves)
            barriers = [move.barrier for move in moves if move not in refused]
            moved |= bool(barriers)
        return moved

    def _plausible(self, move: _Move) -> bool:
        """Most barriers are needed by the dependence that they were made for, or by one close by."""
        move.toggle()
        reason = move.barrier.reason
        hazard = reason if reason and self._hazards.unordered(reason) else self._hazards.near(move.source)
        move.toggle()
        if hazard and move.target is None:
            _explain(move.barrier, hazard)
        return hazard is None

    def _attempt(self, moves: list[_Move]) -> dict[_Move, Dependence]:
        """Make each move that causes no hazard, and return the others with theirs.

        A search of the whole function for each move would be quadratic, so they are tried together, then by halves.
        """
        for move in moves:
            move.toggle()
        hazard = self._hazards.first() if moves else None
        if hazard is None:
            return {}
        for move in moves:
            move.toggle()
        if len(moves) == 1:
            return {moves[0]: hazard}
        half = len(moves) // 2
        return self._attempt(moves[:half]) | self._attempt(moves[half:])


def _explain(barrier: Barrier, hazard: Dependence) -> None:
    """Prefer a reason that nothing else settles, if the barrier orders it directly."""
    if barrier.reason and hazard.orders == barrier.reason.orders:
        barrier.reason = hazard


def _places_in_arms(barrier: Barrier) -> Iterator[Node]:
    """One level below the barrier: just before its later access, or at the end of the arm of its earlier one."""
    block, reason = barrier.node.block, barrier.reason
    assert reason is not None
    for access in (reason.later.access, reason.earlier.access):
        if block in access.block.lineage and isinstance(access.ancestor_in(block), Branch):
            arm = access.block.lineage[len(block.lineage)]
            node = access.ancestor_in(arm) if access is reason.later.access else arm.nodes[-1]
            if not (isinstance(node, Loop) and node.tests_memory):
                yield _writable(node, reason)


def _writable(node: Node, dependence: Dependence) -> Node:
    """The nearest place to `node` at which the text can have a barrier for `dependence`."""
    if dependence.earlier.access.kind.stores:
        while node.index and node.block.nodes[node.index - 1].site is node.site:
            node = node.block.nodes[node.index - 1]  # a statement is only split to get behind its loads
    else:
        while isinstance(node, Loop) and node.tests_memory:
            node = dependence.later.access.ancestor_in(node.body)
    return node
