"""Builds machine IR with CSE and loop-invariant code motion, and removes dead code from it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any

from tilelang_pto.diagnostics import Span
from tilelang_pto.mir.program import LOOPS, Block, Op, Value, reachable

Attrs = dict[str, Any]


class Builder:
    """Adds operations to the innermost open block. With `speculate`, it also hoists out of the branches in a loop."""

    def __init__(self, *, speculate: bool = False) -> None:
        self.blocks = [Block()]
        #: The operation that owns each open block but the first.
        self.owners: list[Op] = []
        self.values: list[Value] = []
        self.line = 0
        self.span: Span | None = None
        self.label = ""
        self._speculate = speculate
        self._homes: dict[Value | None, Block] = {}
        self._computed: dict[Hashable, Op] = {}

    def enter(self, op: Op, region: Block) -> None:
        self.blocks.append(region)
        self.owners.append(op)

    def leave(self) -> None:
        del self.blocks[-1], self.owners[-1]

    @contextlib.contextmanager
    def within(self, op: Op, region: Block) -> Iterator[None]:
        self.enter(op, region)
        yield
        self.leave()

    def is_visible(self, value: Value | None) -> bool:
        return self._homes.get(value) in self.blocks

    def value(self, t: Any, op: Op | None = None, home: Block | None = None) -> Value:
        """A new value, usable while `home` is open; by default that is the current block."""
        value = Value(len(self.values), t, op)
        self.values.append(value)
        self._homes[value] = home or self.blocks[-1]
        return value

    def innermost(self, values: Iterable[Value]) -> Block:
        """The first open block in which all of `values` exist."""
        return max(map(self._homes.__getitem__, values), key=self.blocks.index, default=self.blocks[0])

    def _hoisted(self, inputs: Iterable[Any]) -> Block:
        """The open block that is outside as many loops as `inputs` allow."""
        homes, depth = set(map(self._homes.get, inputs)), len(self.owners)
        for inner in range(depth, 0, -1):
            is_loop = self.owners[inner - 1].name in LOOPS
            if self.blocks[inner] in homes or not (is_loop or self._speculate):
                break
            depth = inner - 1 if is_loop else depth
        return self.blocks[depth]

    def create(
        self, name: str, operands: Sequence[Any], attrs: Attrs, types: Sequence[Any], home: Block | None = None
    ) -> Op:
        """An operation that is not in a block yet."""
        op = Op(name, tuple(operands), attrs, self.line, span=self.span, label=self.label)
        op.results = tuple([self.value(t, op, home) for t in types])
        return op

    def append(self, name: str, operands: Sequence[Any], attrs: Attrs, types: Sequence[Any]) -> Op:
        self.blocks[-1].ops.append(op := self.create(name, operands, attrs, types))
        return op

    def pure(self, name: str, operands: tuple[Any, ...], attrs: Attrs, types: Sequence[Any]) -> Op:
        """An equal operation that is visible, or else a new one outside the loops that do not change its operands."""
        key = (name, operands, *attrs.items())
        op = self._computed.get(key)
        if op is None or not self.is_visible(op.results[0]):
            home = self._hoisted((*operands, *attrs.values()))
            op = self._computed[key] = self.create(name, operands, attrs, types, home)
            home.ops.append(op)
        return op


def remove_dead_code(body: Block, has_effect: Callable[[Op], bool]) -> list[Op]:
    """Drop the operations and phis that no effect depends on. Dead loops and branches stay, and are returned."""
    controls = [op for op in body.walk() if op.regions]
    parents = {inner: op for op in controls for region in op.regions for inner in region.ops}
    phis = {value: phi for op in controls for phi in op.phis for value in phi[:-2]}

    def needs(item: Any) -> Iterable[Any]:
        if isinstance(item, Op):
            return parents.get(item), *(item.conditions if item.regions else item.inputs)
        return (item.op, *phis.get(item, ())) if item else ()

    def kept(values: Sequence[Any], op: Op) -> list[Any]:
        first = len(values) - len(op.results)
        return [value for at, value in enumerate(values) if at < first or op.results[at - first] in live]

    live = reachable(filter(has_effect, body.walk()), needs)
    for block in (body, *(region for op in controls for region in op.regions)):
        block.ops = [op for op in block.ops if op in live or op.regions]
    for op in controls:
        for region in op.regions:
            region.args = kept(region.args, op)
            if op.name == "if" or region is op.regions[-1]:
                region.results = kept(region.results, op)
        op.operands = op.operands if op.name == "if" else tuple(kept(op.operands, op))
        op.results = tuple(kept(op.results, op))
    return [op for op in controls if op not in live]
