"""The iterations that run together, their variables, and the errors that name one of them."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

Value = Any
"""A NumPy scalar when every lane agrees, and otherwise an array with one entry for each lane."""


class InterpreterError(Exception):
    """A kernel has no scalar meaning on these inputs. The message starts with `path:line`."""


class Fault(Exception):
    """An `InterpreterError` that does not know its source line yet. The enclosing statement adds that."""


@dataclasses.dataclass(eq=False)
class Slot:
    """The identity of a variable. Its name only serves messages."""

    name: str


class Lanes:
    """Some iterations of the enclosing parallel loops.

    A branch hands each arm only the lanes that take it, so there are no masks and an idle lane cannot fault.
    `picks` says which of the parent's lanes these are; variables are fetched through it on first use.
    """

    def __init__(self, count: int = 1, parent: Lanes | None = None, picks: Any = None) -> None:
        self.count = count
        self.parent = parent
        self.picks = picks
        self.values: dict[Slot, Any] = {}
        self.counters: tuple[Slot, ...] = parent.counters if parent else ()

    def __getitem__(self, slot: Slot) -> Any:
        if slot not in self.values:
            if self.parent is None:
                raise Fault(f"{slot.name} has no value here")
            value = self.parent[slot]
            varies = self.picks is not None and isinstance(value, np.ndarray) and value.ndim
            self.values[slot] = value[self.picks] if varies else value
        return self.values[slot]

    def __contains__(self, slot: Slot) -> bool:
        return slot in self.values or (self.parent is not None and slot in self.parent)

    def __setitem__(self, slot: Slot, value: Any) -> None:
        self.values[slot] = value

    def scope(self) -> Lanes:
        """The same lanes, with room for variables of their own."""
        return Lanes(self.count, self)

    def set_counter(self, slot: Slot, value: Value) -> None:
        """Bind a loop variable, which messages then use to name a lane."""
        if slot not in self.counters:
            self.counters += (slot,)
        self.values[slot] = value

    def take(self, picks: np.ndarray) -> Lanes:
        return Lanes(len(picks), self, picks)

    def where(self, condition: Value) -> Lanes | None:
        """The lanes in which `condition` holds, or None if there are none."""
        if condition.all():
            return self
        return self.take(np.flatnonzero(condition)) if condition.any() else None

    def each(self) -> Iterator[Lanes]:
        """One lane at a time, in order. Every variable is a scalar there."""
        return (Lanes(1, self, lane) for lane in range(self.count))

    def spread(self, value: Value) -> np.ndarray:
        return np.broadcast_to(value, (self.count,))

    def fault(self, message: str, guilty: Value = True) -> Fault:
        """A fault in the first lane where `guilty` holds."""
        lane = int(np.argmax(guilty)) if np.shape(guilty) == (self.count,) else 0
        place = ", ".join(f"{slot.name}={self.spread(self[slot])[lane]}" for slot in self.counters)
        return Fault(f"{message}, in lane (iteration) {place}" if place else message)


Expression = Callable[[Lanes], Value]
Statement = Callable[[Lanes], object]
