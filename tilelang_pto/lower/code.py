"""Physical code, and a builder that merges and hoists instructions as the assembler does."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Hashable, Iterator

from tilelang_pto.isa.costs import Cost, Unit, cost_of


@dataclasses.dataclass(eq=False, slots=True)
class Register:
    """A virtual register of file `v` (vector), `p` (predicate), `u` (unaligned-access state) or `s` (scalar).

    `depth` is how many loops and branches enclose its definition.
    """

    file: str
    depth: int = 0
    origin: Physical | None = None


@dataclasses.dataclass(eq=False, slots=True)
class Physical:
    """One instruction. Without a cost it is address arithmetic, which the hardware does on the side."""

    op: str
    cost: Cost | None
    results: list[Register]
    operands: list[Register]
    mode: str = ""
    line: int | None = None

    @property
    def has_effect(self) -> bool:
        return self.cost is not None and self.cost.unit in _WRITERS


@dataclasses.dataclass(eq=False)
class Loop:
    """A counted loop, or with a `test` a while loop. `kind` is "hardware", "software", or "inline" (no loop left)."""

    kind: str
    body: list[Node]
    test: list[Node] | None
    operands: list[Register]  # the scalars that decide whether it goes on
    line: int


@dataclasses.dataclass(eq=False)
class Branch:
    """A run-time `if`. It does not jump when its condition is constant or its arms only choose scalars."""

    jumps: bool
    arms: tuple[list[Node], list[Node]]
    operands: list[Register]
    line: int


Node = Physical | Loop | Branch

_WRITERS = frozenset((Unit.STORE, Unit.SCATTER, Unit.SCALAR_STORE, Unit.BARRIER))
_READERS = frozenset((Unit.LOAD, Unit.GATHER, Unit.SCALAR_LOAD))
_MOVES = {"v": "vmov", "p": "pmov"}


def blocks_of(node: Loop | Branch) -> tuple[list[Node], ...]:
    if isinstance(node, Branch):
        return node.arms
    return (node.body,) if node.test is None else (node.test, node.body)


def walk(nodes: list[Node]) -> Iterator[Node]:
    """Every node in code order, each before the ones inside it."""
    for node in nodes:
        yield node
        if not isinstance(node, Physical):
            for block in blocks_of(node):
                yield from walk(block)


def instructions(nodes: list[Node]) -> Iterator[Physical]:
    """The instructions that cost something."""
    return (node for node in walk(nodes) if isinstance(node, Physical) and node.cost is not None)


def move(target: Register, source: Register, line: int | None) -> Physical:
    """A copy between registers. Scalar copies are free."""
    op = _MOVES.get(target.file)
    return Physical(op or "copy", cost_of(op) if op else None, [target], [source], line=line)


def is_move(node: Node) -> bool:
    return isinstance(node, Physical) and node.op in _MOVES.values()


@dataclasses.dataclass
class _Block:
    is_loop: bool
    nodes: list[Node] = dataclasses.field(default_factory=list)
    computed: dict[Hashable, list[Register]] = dataclasses.field(default_factory=dict)
    loaded: dict[Hashable, list[Register]] = dataclasses.field(default_factory=dict)


class Builder:
    """Collects instructions.

    An instruction that repeats an earlier one is dropped, and one whose operands do not change in a loop moves out of
    it. A load never moves, and repeats another only in the same block with no store or barrier between them.
    """

    def __init__(self) -> None:
        self._blocks = [_Block(is_loop=False)]
        self.line: int | None = None

    @property
    def nodes(self) -> list[Node]:
        """The innermost open block."""
        return self._blocks[-1].nodes

    def register(self, file: str) -> Register:
        return Register(file, len(self._blocks) - 1)

    @contextlib.contextmanager
    def block(self, is_loop: bool) -> Iterator[list[Node]]:
        self._blocks.append(_Block(is_loop))
        yield self.nodes
        self._blocks.pop()

    def emit(self, op: str, dtype: str, *inputs: Hashable, gives: str = "v", mode: str = "") -> list[Register]:
        """Add an instruction, with a result in each register file of `gives`. Inputs may be constants of any kind."""
        return self._add(op, cost_of(op, dtype, mode), gives, inputs, mode, dtype)

    def one(self, op: str, dtype: str, *inputs: Hashable, gives: str = "v", mode: str = "") -> Register:
        return self.emit(op, dtype, *inputs, gives=gives, mode=mode)[0]

    def address(self, op: str, *inputs: Hashable) -> Register:
        """A scalar that costs nothing to compute."""
        return self._add(op, None, "s", inputs, "", "")[0]

    def _add(
        self, op: str, cost: Cost | None, gives: str, inputs: tuple[Hashable, ...], mode: str, dtype: str
    ) -> list[Register]:
        operands = [value for value in inputs if isinstance(value, Register)]
        key = (op, dtype, mode, inputs)
        unit = None if cost is None else cost.unit
        depth = len(self._blocks) - 1
        if unit in _WRITERS:
            known = {}
            for block in self._blocks:
                block.loaded.clear()
        elif unit in _READERS:
            known = self._blocks[depth].loaded
            if key in known:
                return known[key]
        else:
            for block in self._blocks:
                if key in block.computed:
                    return block.computed[key]
            defined = max((operand.depth for operand in operands), default=0)
            while depth > defined and self._blocks[depth].is_loop:
                depth -= 1
            known = self._blocks[depth].computed
        instruction = Physical(op, cost, [], operands, mode, self.line)
        known[key] = [Register(file, depth, instruction) for file in gives]
        instruction.results = list(known[key])
        self._blocks[depth].nodes.append(instruction)
        return known[key]


def remove_dead_code(nodes: list[Node]) -> None:
    """Drop the instructions that no store depends on. A loop or branch with nothing left in it costs nothing."""
    writers: dict[Register, list[Node]] = {}
    parents: dict[Node, Node] = {}
    work: list[Node] = []
    for node in walk(nodes):
        if isinstance(node, Physical):
            for result in node.results:
                writers.setdefault(result, []).append(node)
            if node.has_effect:
                work.append(node)
        else:
            parents.update((child, node) for block in blocks_of(node) for child in block)
    needed: set[Node] = set()
    while work:
        node = work.pop()
        if node not in needed:
            needed.add(node)
            work += [parents[node]] if node in parents else []
            for operand in node.operands:
                work += writers.pop(operand, ())

    def sweep(block: list[Node]) -> None:
        block[:] = [node for node in block if node in needed or not isinstance(node, Physical)]
        for node in block:
            if isinstance(node, Physical):
                continue
            if node not in needed:
                if isinstance(node, Loop):
                    node.kind = "inline"
                else:
                    node.jumps = False
            for inner in blocks_of(node):
                sweep(inner)

    sweep(nodes)
