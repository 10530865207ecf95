"""A vector function as the barrier analysis sees it: accesses to UB, barriers, loops and branches.

Sets of accesses are bit sets. Each physical register that an access moves is a `Part` with a bit of its own, and so is
each register that a loop or a branch carries. The `deps` of a value are the bits that it has a data dependence on.
"""

from __future__ import annotations

import dataclasses
import enum
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

from tilelang_pto.arith.formulas import FALSE, TRUE, Formula, within
from tilelang_pto.arith.terms import Term, Var
from tilelang_pto.diagnostics import Span
from tilelang_pto.isa import REGISTER_BYTES
from tilelang_pto.tir.ub_buffers import Buffer

LANE = Var(0, REGISTER_BYTES - 1)
"""The lane that a vector's term, a mask's formula or an access's address speaks of."""


class Kind(enum.IntEnum):
    """The hardware's access classes."""

    VLD = 0
    VST = 1
    LD = 2
    ST = 3

    @property
    def stores(self) -> bool:
        return self in (Kind.VST, Kind.ST)

    @property
    def scalar(self) -> bool:
        return self in (Kind.LD, Kind.ST)


@dataclasses.dataclass(eq=False)
class Block:
    """A list of nodes: the function's body, a loop's body or one arm of a branch."""

    owner: Loop | Branch | None = None
    condition: Formula = TRUE
    """What holds here besides the conditions of the enclosing blocks."""
    nodes: list[Node] = dataclasses.field(default_factory=list)
    variables: list[Var] = dataclasses.field(default_factory=list)
    """The variables that get their value in this block, at any depth."""
    bits: int = 0
    """The parts in this block, at any depth."""

    @property
    def parent(self) -> Block | None:
        return self.owner.block if self.owner else None

    @functools.cached_property
    def lineage(self) -> tuple[Block, ...]:
        """From the function's body down to this block."""
        return (*(self.parent.lineage if self.parent else ()), self)

    @functools.cached_property
    def guard(self) -> Formula:
        return (self.parent.guard if self.parent else TRUE) & self.condition

    def walk(self) -> Iterator[Node]:
        for node in self.nodes:
            yield from node.walk()


@dataclasses.dataclass(eq=False)
class Node:
    """A new node goes to the end of its block. `site` is the reader's handle on the statement."""

    block: Block
    span: Span
    site: Any

    def __post_init__(self) -> None:
        self.index = len(self.block.nodes)
        self.block.nodes.append(self)
        self.blocks: list[Block] = []
        self.barriers: list[Barrier] = []
        """Those just before this node."""

    @property
    def orders(self) -> tuple[tuple[Kind, Kind], ...]:
        """The pairs of earlier and later classes that are ordered on reaching this node."""
        return tuple(pair for barrier in self.barriers for pair in _orders(barrier.name)) if self.barriers else ()

    def walk(self) -> Iterator[Node]:
        yield self
        for block in self.blocks:
            yield from block.walk()

    def ancestor_in(self, block: Block) -> Node:
        """The node of `block` that is or holds this one."""
        if block is self.block:
            return self
        owner = self.block.lineage[len(block.lineage)].owner
        assert owner is not None
        return owner


@dataclasses.dataclass(eq=False)
class Access(Node):
    """Lane `LANE` touches `size` bytes at `address` if it is `active`."""

    kind: Kind
    address: Term
    size: int
    buffer: Buffer | None
    active: Formula = FALSE
    overhangs: bool = False
    """It may run past its buffer's end, as the load and the store of a read-modify-write of a tail do."""
    optional: bool = False
    """In an operand that may not be evaluated, so it is no link in a chain."""
    parts: list[Part] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(eq=False)
class Part:
    """The lanes of an access that one physical instruction moves."""

    access: Access
    bit: int
    lanes: range
    deps: int = 0


class Merge(NamedTuple):
    """A phi node after a branch: the register's bit, and its deps at the end of each arm."""

    bit: int
    deps: tuple[int, ...]


@dataclasses.dataclass(eq=False)
class Branch(Node):
    merges: list[Merge] = dataclasses.field(default_factory=list)


class Carry(NamedTuple):
    """A loop's phi node: the register's bit inside and after the loop, and its deps on entry and on the back edge."""

    inside: int
    after: int
    first: int
    following: int


@dataclasses.dataclass(eq=False)
class Loop(Node):
    var: Var
    start: Term
    stop: Term
    breaks: bool = False
    """An iteration may end early, so nothing in the body is sure to run."""
    tests_memory: bool = False
    """A `while` whose test loads from UB: no statement can stand between that load and the loop."""
    carries: list[Carry] = dataclasses.field(default_factory=list)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.body = Block(self, within(self.var.term, self.start, self.stop), variables=[self.var])
        self.blocks.append(self.body)

    @functools.cached_property
    def later(self) -> dict[Var, Term]:
        """New names for the body's variables, to speak of a later iteration."""
        return {var: var.copy().term for var in self.body.variables}


class Dependence(NamedTuple):
    """`later` may touch bytes of `earlier`: in a later iteration of `carrier`, or else in the same one."""

    earlier: Part
    later: Part
    carrier: Loop | None

    @property
    def orders(self) -> tuple[Kind, Kind]:
        return self.earlier.access.kind, self.later.access.kind


@dataclasses.dataclass(eq=False)
class Barrier:
    """A `mem_bar(name)` just before `node`. One that this pass inserted has a `reason`."""

    node: Node
    name: str
    reason: Dependence | None = None
    explicit: bool = False
    """The author wrote it. TileLang also prints one, on entering a nested function."""

    def __post_init__(self) -> None:
        self.node.barriers.append(self)


@functools.cache
def _orders(name: str) -> list[tuple[Kind, Kind]]:
    """A name that the assembler would refuse orders nothing."""
    pairs = [(a, b) for a in Kind for b in Kind if a.stores or b.stores]
    return [(a, b) for a, b in pairs if name in (f"{a.name}_{b.name}", f"{'VS'[a.scalar]}{'VS'[b.scalar]}_ALL")]


def members(bits: int) -> Iterator[int]:
    """The bits of a set, the last first."""
    while bits:
        bit = bits.bit_length() - 1
        yield bit
        bits ^= 1 << bit
