"""What code calls after `ast_rewrite`: it moves Python variables in and out of device loops and branches."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from tilelang_pto.sim.tracer.builder import builder, require
from tilelang_pto.sim.tracer.control import Branch, DeviceRange, OpenLoop, State, WhileLoop, counted_loop, if_then_else
from tilelang_pto.sim.tracer.values import I1, INDEX, Traced, Unbound, cast, const, select


def last_iteration_only(name: str) -> str:
    return (
        f"`{name}` is a last-iteration-only value: every iteration overwrites it without reading it, "
        "and it is read after the loop; carry it with pto.for_(...).carry(...)"
    )


def flag(value: bool) -> Traced:
    return const(value, dtype=I1)


def conjunction(first: Any, rest: Callable[[], Any]) -> Any:
    return if_then_else(first, rest, lambda: first)


def disjunction(first: Any, rest: Callable[[], Any]) -> Any:
    return if_then_else(first, lambda: first, rest)


def _elements(label: str, container: Any) -> Iterator[tuple[str, Any, Any]]:
    """Each slot of nested lists and dicts: its label, its container and its key."""
    for key in list(container) if isinstance(container, dict) else range(len(container)):
        if isinstance(container[key], list | dict):
            yield from _elements(f"{label}[{key!r}]", container[key])
        else:
            yield f"{label}[{key!r}]", container, key


class _Variables:
    """The names that a statement assigns, and the slots of the lists that it updates."""

    def __init__(self, names: list[str], lists: list[str], scope: Mapping[str, Any]) -> None:
        self.names = names
        found = [name for name in lists if isinstance(scope.get(name), list | dict)]
        self._slots = [slot for name in found for slot in _elements(name, scope[name])]

    def read(self, scope: Mapping[str, Any]) -> State:
        state = {label: container[key] for label, container, key in self._slots}
        for name in self.names:
            state[name] = scope[name] if name in scope else Unbound(f"`{name}` is read before it has a value")
        for name, x in state.items():
            if isinstance(x, Traced) and not builder().is_visible(x.value):
                state[name] = Unbound(f"`{name}` is used outside the vector function or loop that made its value")
        return state

    def write(self, state: State) -> list[Any]:
        """Fill the lists, and return the values for the names."""
        for label, container, key in self._slots:
            container[key] = state[label]
        return [state[name] for name in self.names]


class If:
    def __init__(self, test: Any, names: list[str], lists: list[str], scope: Mapping[str, Any], leaves: bool) -> None:
        self.dynamic = isinstance(test, Traced)
        if not self.dynamic:
            self._taken = 0 if test else 1
            return
        require(not leaves, "return and yield, or a jump out of an unrolled loop, cannot depend on a run-time value")
        self._variables = _Variables(names, lists, scope)
        self._before = self._variables.read(scope)
        self._branch = Branch(test)

    def runs(self, arm: int) -> bool:
        if not self.dynamic:
            return arm == self._taken
        self._arm = self._branch.arm(arm)
        self._arm.__enter__()
        return True

    def _leave(self, scope: Mapping[str, Any]) -> State:
        state = self._variables.read(scope)
        self._arm.__exit__(None, None, None)
        return state

    def restore(self, scope: Mapping[str, Any]) -> list[Any]:
        self._on = self._leave(scope)
        return self._variables.write(self._before)

    def end(self, merged: list[str], scope: Mapping[str, Any]) -> list[Any]:
        off = self._leave(scope)
        dropped = set(self._variables.names).difference(merged)
        self._variables.names = merged
        state = {}
        for name in (name for name in off if name not in dropped):
            if isinstance(self._on[name], Unbound) or isinstance(off[name], Unbound):
                state[name] = Unbound(f"`{name}` is assigned in one arm of a branch only, and has no earlier value")
            else:
                state[name] = self._branch.merge(name, self._on[name], off[name])
        return self._variables.write(state)


class _Loop(_Variables):
    loop: OpenLoop

    def top(self) -> list[Any]:
        return self.write(self.loop.state)

    def end(self, scope: Mapping[str, Any]) -> list[Any]:
        return self.write(self.loop.finish(self.read(scope)))


class For(_Loop):
    def __init__(self, bounds: DeviceRange, names: list[str], lists: list[str], scope: Mapping[str, Any]) -> None:
        super().__init__(names, lists, scope)
        self.loop, self.index = counted_loop(bounds.start, bounds.stop, bounds.step, self.read(scope), **bounds.hints)


class While(_Loop):
    """If `counted`, it replaces a `for` with `break` or `continue`. Each `overwritten` name needs an initial value."""

    def __init__(
        self, names: list[str], lists: list[str], scope: Mapping[str, Any], counted: bool, overwritten: list[str]
    ) -> None:
        super().__init__(names, lists, scope)
        state = self.read(scope)
        for name in overwritten:
            require(not isinstance(state[name], Unbound), last_iteration_only(name))
        self.loop = WhileLoop(state, counted=counted or None)


class Stepper:
    """The bounds of a `for` that has `break` or `continue`, and so runs as a `while`."""

    def __init__(self, bounds: DeviceRange) -> None:
        require(not any(bounds.hints.values()), "a loop with an unroll hint cannot have break or continue")
        self.start, self._stop, self.step = (cast(x, INDEX) for x in (bounds.start, bounds.stop, bounds.step))
        require(self.step.value.const != 0, "a loop's step cannot be zero")

    def holds(self, index: Traced) -> Any:
        if self.step.value.const is None:
            return select(self.step > 0, index < self._stop, index > self._stop)
        return index < self._stop if self.step.value.const > 0 else index > self._stop
