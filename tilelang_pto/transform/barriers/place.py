"""Choose the barriers: add one wherever a dependence is unordered, then drop those that others made idle."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import TypeVar

from tilelang_pto.transform.barriers.hazards import Hazards
from tilelang_pto.transform.barriers.model import Barrier, Block, Branch, Dependence, Fence, Kind, Loop, Node

# Moving a barrier into a branch only saves time, so each is worth just a few exact tests.
_TESTS_TO_SINK = 6


@dataclasses.dataclass(eq=False)
class _Move:
    """Takes one of our barriers to `target`, or out if that is None. Like `_Mute`, it undoes itself when repeated."""

    fence: Fence
    target: Node | None

    def __post_init__(self) -> None:
        self.node = self.fence.node
        self._place: Node | None = self.node

    def toggle(self) -> None:
        if self._place is not None:
            self._place.fences.remove(self.fence)
        self._place = self.target if self._place is self.node else self.node
        if self._place is not None:
            self._place.fences.append(self.fence)
            self.fence.node = self._place


@dataclasses.dataclass(eq=False)
class _Mute:
    """Switches off a barrier that the author wrote."""

    node: Barrier
    _orders: tuple[tuple[Kind, Kind], ...] = ()

    def toggle(self) -> None:
        self.node.orders, self._orders = self._orders, self.node.orders


Change = TypeVar("Change", _Move, _Mute)


class Placer:
    """Works on one function's model, whose nodes get the barriers as their `fences`."""

    def __init__(self, body: Block) -> None:
        self._body = body
        self._hazards = Hazards(body)

    def place(self) -> list[Fence]:
        """The barriers, in program order.

        Inner blocks go first, because their barriers cannot be avoided and may serve outer dependences too. Reads
        after writes go before the rest, which a chain through such a barrier often settles.
        """
        for reads_only in (True, False):
            for block in self._hazards.blocks:
                for later, dependence in self._hazards.within(block, reads_only):
                    node = _writable(later, dependence)
                    assert dependence.orders not in node.barriers, "a barrier did not help"
                    node.fences.append(Fence(node, dependence))
        self._prune()
        if self._sink():
            self._prune()
        return self._fences()

    def idle_barriers(self) -> list[Barrier]:
        """Barriers of the author's that can all go. This takes them out of the model."""
        mutes = [_Mute(node) for node in self._body.walk() if isinstance(node, Barrier) and node.explicit]
        mutes = [mute for mute in mutes if self._plausible(mute)]
        refused = self._attempt(mutes)
        return [mute.node for mute in mutes if mute not in refused]

    def _fences(self) -> list[Fence]:
        return [fence for node in self._body.walk() for fence in node.fences]

    def _prune(self) -> None:
        fences = sorted(self._fences(), key=lambda fence: -len(fence.node.block.lineage))
        removals = [move for fence in fences if self._plausible(move := _Move(fence, None))]
        for move, hazard in self._attempt(removals).items():
            _explain(move.fence, hazard)

    def _sink(self) -> bool:
        """Move barriers into arms that hold one of their two accesses, where no other path needs them."""
        fences, moved = self._fences(), False
        while fences:
            moves = []
            for fence in fences:
                with self._hazards.limited_to(_TESTS_TO_SINK):
                    choices = [_Move(fence, node) for node in _places_in_arms(fence)]
                    moves += [move for move in choices if self._plausible(move)][:1]
            with self._hazards.limited_to(_TESTS_TO_SINK * len(moves)):
                refused = self._attempt(moves)
            fences = [move.fence for move in moves if move not in refused]
            moved |= bool(fences)
        return moved

    def _plausible(self, change: Change) -> bool:
        """Most barriers are needed by the dependence that they were made for, or by one close by."""
        change.toggle()
        if isinstance(change, _Move) and self._hazards.unordered(change.fence.reason):
            hazard: Dependence | None = change.fence.reason
        else:
            hazard = self._hazards.near(change.node)
        change.toggle()
        if isinstance(change, _Move) and change.target is None and hazard is not None:
            _explain(change.fence, hazard)
        return hazard is None

    def _attempt(self, changes: list[Change]) -> dict[Change, Dependence]:
        """Make each change that causes no hazard, and return the others with theirs.

        A search of the whole function for each change would be quadratic, so they are tried together, then by halves.
        """
        for change in changes:
            change.toggle()
        hazard = self._hazards.first() if changes else None
        if hazard is None:
            return {}
        for change in changes:
            change.toggle()
        if len(changes) == 1:
            return {changes[0]: hazard}
        half = len(changes) // 2
        return self._attempt(changes[:half]) | self._attempt(changes[half:])


def _explain(fence: Fence, hazard: Dependence) -> None:
    """Prefer a reason that nothing else settles, if the barrier orders it directly."""
    if hazard.orders == fence.reason.orders:
        fence.reason = hazard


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
