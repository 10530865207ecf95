"""Builds machine IR with CSE and loop-invariant code motion, and removes dead code from it."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any

from tilelang_pto.diagnostics import Span
from tilelang_pto.mir.program import Block, Op, Value


@dataclasses.dataclass(eq=False, slots=True)
class _Scope:
    block: Block
    depth: int
    is_loop: bool
    is_open: bool = True


class Builder:
    """Adds operations to the innermost open block. With `speculate`, it also hoists out of the branches in a loop."""

    def __init__(self, *, speculate: bool = False) -> None:
        self.body = Block()
        self.line = 0
        self.span: Span | None = None
        self._speculate = speculate
        self._scopes = [_Scope(self.body, 0, False)]
        self._homes: dict[Value, _Scope] = {}
        self._computed: dict[Hashable, Op] = {}
        self._ids = itertools.count()

    @property
    def current(self) -> Block:
        return self._scopes[-1].block

    @contextlib.contextmanager
    def block(self, block: Block, *, is_loop: bool) -> Iterator[None]:
        self._scopes.append(_Scope(block, len(self._scopes), is_loop))
        yield
        self._scopes.pop().is_open = False

    def is_visible(self, value: Value | None) -> bool:
        return value is not None and self._homes[value].is_open

    def value(self, t: Any, op: Op | None = None, depth: int = -1) -> Value:
        """A new value of the open block at `depth`."""
        value = Value(next(self._ids), t, op)
        self._homes[value] = self._scopes[depth]
        return value

    def depth_of(self, values: Iterable[Any]) -> int:
        """The outermost block in which all of `values` exist."""
        return max([self._homes[value].depth for value in values if value in self._homes], default=0)

    def create(
        self, name: str, operands: tuple[Any, ...], attrs: dict[str, Any], types: Sequence[Any], depth: int = -1
    ) -> Op:
        """An operation that is not in a block yet."""
        op = Op(name, operands, attrs, self.line, span=self.span)
        op.results = tuple([self.value(t, op, depth) for t in types])
        return op

    def append(
        self, name: str, operands: tuple[Any, ...], attrs: dict[str, Any], types: Sequence[Any], depth: int = -1
    ) -> Op:
        op = self.create(name, operands, attrs, types, depth)
        self._scopes[depth].block.ops.append(op)
        return op

    def pure(
        self, name: str, operands: tuple[Any, ...], attrs: dict[str, Any], types: Callable[[], Sequence[Any]]
    ) -> Op:
        """An equal operation that is visible, or else a new one outside the loops that do not change its inputs."""
        key = (name, operands, *attrs.items())
        op = self._computed.get(key)
        if op is None or not self._homes[op.results[0]].is_open:
            depth = len(self._scopes) - 1
            for scope in self._scopes[: self.depth_of((*operands, *attrs.values())) : -1]:
                if scope.is_loop:
                    depth = scope.depth - 1
                elif not self._speculate:
                    break
            op = self._computed[key] = self.append(name, operands, attrs, types(), depth)
        return op


def _live(body: Block, has_effect: Callable[[Op], bool]) -> set[Op | Value]:
    """The operations that an effect depends on, by data or by control, and the values of their live phis."""
    parents: dict[Op | Value, Op] = {}
    phis: dict[Op | Value, tuple[Value, ...]] = {}
    work: list[Any] = []
    for op in body.walk():
        if op.regions:
            parents.update((inner, op) for region in op.regions for inner in region.ops)
            phis.update((value, phi) for phi in op.variables for value in phi if value.op is op)
        if has_effect(op):
            work.append(op)
    live: set[Op | Value] = set()
    while work:
        item = work.pop()
        if item is not None and item not in live:
            live.add(item)
            if isinstance(item, Value):
                work += (item.op, *phis.get(item, ()))
            else:
                work += (parents.get(item), *(item.conditions if item.regions else item.inputs))
    return live


def remove_dead_code(body: Block, has_effect: Callable[[Op], bool]) -> list[Op]:
    """Drop the operations and phis that no effect depends on. Dead loops and branches stay, and are returned."""
    live, dead = _live(body, has_effect), []

    def kept(values: Sequence[Any], op: Op) -> list[Any]:
        first = len(values) - len(op.results)
        return [value for at, value in enumerate(values) if at < first or op.results[at - first] in live]

    blocks = [body]
    for block in blocks:
        block.ops = [op for op in block.ops if op in live or op.regions]
        for op in (op for op in block.ops if op.regions):
            dead += [] if op in live else [op]
            blocks += op.regions
            for region in op.regions:
                region.args = kept(region.args, op)
                if op.name == "if" or region is op.regions[-1]:
                    region.results = kept(region.results, op)
            op.operands = op.operands if op.name == "if" else tuple(kept(op.operands, op))
            op.results = tuple(kept(op.results, op))
    return dead
