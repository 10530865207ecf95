"""Union-find, for layouts that must agree and for registers that merge."""

from __future__ import annotations

from typing import Generic, TypeVar

Item = TypeVar("Item")


class DisjointSets(Generic[Item]):
    def __init__(self) -> None:
        self._parents: dict[Item, Item] = {}

    def find(self, item: Item) -> Item:
        """The item that stands for the set of `item`."""
        root = item
        while root in self._parents:
            root = self._parents[root]
        while item is not root:
            self._parents[item], item = root, self._parents[item]
        return root

    def join(self, keeper: Item, other: Item) -> None:
        keeper, other = self.find(keeper), self.find(other)
        if keeper is not other:
            self._parents[other] = keeper
