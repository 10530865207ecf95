"""Statements: every access to storage, and the control flow around it."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from tilelang_pto.arith.linear import Linear
from tilelang_pto.diagnostics import Span
from tilelang_pto.ir import build
from tilelang_pto.ir.expr import Expr, Var, postorder
from tilelang_pto.ir.linear import linear
from tilelang_pto.isa import types
from tilelang_pto.isa.machine import BLOCK_BYTES

AXIS = "axis "
"""Starts the name of a loop that the author did not write: one over an axis of a whole-tile operation."""
ANYWHERE = "any index"
"""Names a variable of `Ref.reach`."""
_UNKNOWN_TRIPS = 16
_ONE = build.const(1)


@dataclass(frozen=True, eq=False)
class Buffer:
    """Storage of `size` elements.

    A `ub` buffer exists outside the region, where `home` names it; `live_out` says whether anything can read
    what the region leaves there. A `local` one, such as a fragment, exists from its `Declare` to the end of that
    block, and takes scratch UB only if accesses to it survive optimization. A `register` holds one value of
    `lanes` lanes.
    """

    name: str
    dtype: str
    size: int = 1
    space: Literal["ub", "local", "register"] = "register"
    lanes: int = 0
    live_out: bool = False
    span: Span = dataclasses.field(default_factory=Span)
    home: Any = None
    apart: bool = False
    """Whether it is known that no two iterations of a parallel loop meet in it."""
    packed: bool = False
    """Whether its elements are 4-bit codes, which lie two to a byte in UB."""
    laid_out: bool = False
    """Whether its author has given it a layout, such as the one that the cube needs."""
    gathers: bool = True
    """Whether TileLang lets a gather read it. It does not for an allocation of 4-bit elements."""

    @functools.cached_property
    def in_bytes(self) -> Buffer:
        """The buffer that vector code sees in its place."""
        return self.but(size=-(-self.size // 2), packed=False) if self.packed and not self.is_register else self

    @property
    def nbytes(self) -> int:
        return self.size * types.itemsize(self.dtype)

    @property
    def is_register(self) -> bool:
        return self.space == "register"

    def but(self, **changes: Any) -> Buffer:
        """Another buffer like this one."""
        return dataclasses.replace(self, **changes)


@dataclass(frozen=True)
class Ref:
    """The elements that one access touches, in units of `dtype`.

    Lane l is element `index + l`, or `index + offsets[l]` where there are offsets. Only the first `count` lanes
    take part, and of those the ones where `mask` holds. The address of any other lane may be invalid.
    """

    buffer: Buffer
    index: Expr
    dtype: str
    lanes: int = 1
    count: Expr = _ONE
    mask: Expr = build.TRUE
    offsets: Expr | None = None
    reach: Expr | None = dataclasses.field(default=None, compare=False)
    """`index` with a new variable for each axis that data indexes: whatever data says, a valid index is on its axis.

    It is kept until the loops that may race have been put in order.
    """
    pitch: int = 0
    """Set if `offsets` only lay the 32-byte blocks of one whole register this many elements apart."""

    @staticmethod
    def of(register: Buffer) -> Ref:
        return Ref(register, build.ZERO, register.dtype)

    def but(self, **changes: Any) -> Ref:
        return dataclasses.replace(self, **changes)

    def map(self, change: Callable[[Expr], Expr]) -> Ref:
        index, count, mask = change(self.index), change(self.count), change(self.mask)
        offsets = self.offsets and change(self.offsets)
        if index is self.index and count is self.count and mask is self.mask and offsets is self.offsets:
            return self
        reach = self.reach and build.canonical(change(self.reach))
        return Ref(self.buffer, build.canonical(index), self.dtype, self.lanes, count, mask, offsets, reach, self.pitch)

    @property
    def exprs(self) -> tuple[Expr, ...]:
        return (self.index, self.count, self.mask, *([self.offsets] if self.offsets else []))

    @property
    def indexed(self) -> bool:
        """Whether it takes a gather or a scatter."""
        return self.offsets is not None and not self.pitch

    @property
    def capacity(self) -> int:
        """Elements of `dtype` in the buffer."""
        return self.buffer.nbytes // types.itemsize(self.dtype)

    @property
    def width(self) -> int:
        """The most lanes that can take part."""
        return max(0, min(self.lanes, self.count.hi))

    @property
    def active(self) -> Expr:
        """The lanes that take part, as one mask."""
        within = build.first(self.count, self.lanes) if self.lanes > 1 else build.lt(0, self.count)
        return build.and_(within, self.mask)

    @functools.cached_property
    def form(self) -> Linear:
        return build.address_form(self.index)

    @functools.cached_property
    def byte_span(self) -> tuple[Linear, int]:
        """The first byte that the access may touch, and the length that holds all the others."""
        unit = types.itemsize(self.dtype)
        if self.offsets is None:
            return self.form * unit, self.width * unit
        low, high = linear(self.offsets).bounds()
        if self.offsets.free or high - low >= self.capacity:
            return Linear({}), self.buffer.nbytes
        return (self.form + low) * unit, (high - low + 1) * unit

    @functools.cached_property
    def byte_range(self) -> tuple[int, int]:
        """The start and the end of the bytes that it may touch, for all values of its variables."""
        start, length = self.byte_span
        low, high = start.bounds()
        return low, high + length

    @property
    def aligned(self) -> bool:
        return self.form.multiple_of(BLOCK_BYTES // types.itemsize(self.dtype))

    @property
    def in_bounds(self) -> bool:
        """Whether the address is valid wherever the access is moved to, and whatever its mask."""
        low, high = self.form.bounds()
        if self.offsets is None:
            return low >= 0 and high + self.width <= self.capacity
        return low + self.offsets.lo >= 0 and high + self.offsets.hi < self.capacity


@dataclass(frozen=True, eq=False)
class Stmt:
    span: Span

    @property
    def exprs(self) -> tuple[Expr, ...]:
        """The expressions of this statement itself, without those of its blocks."""
        return ()

    @property
    def blocks(self) -> tuple[Block, ...]:
        return ()

    def but(self, **changes: Any) -> Any:
        """This very statement if `changes` change nothing, so that what is cached about it still serves."""
        same = all(getattr(self, name) == new for name, new in changes.items())
        return self if same and "ref" not in changes else dataclasses.replace(self, **changes)  # `==` ignores `reach`.

    def map(self, change: Callable[[Expr], Expr]) -> Any:
        """This statement with `change` applied to its own expressions."""
        return self

    def with_blocks(self, change: Callable[[Block], Iterable[Stmt]]) -> Any:
        """This statement with `change` applied to each of its blocks."""
        return self

    @functools.cached_property
    def flat(self) -> tuple[Stmt, ...]:
        """The statements nested in this one, in order."""
        return tuple(inner for block in self.blocks for inner in walk(block))


Block = tuple[Stmt, ...]


@dataclass(frozen=True, eq=False)
class Declare(Stmt):
    """`buffer` comes into being here, with undefined contents."""

    buffer: Buffer


@dataclass(frozen=True, eq=False)
class Read(Stmt):
    var: Var
    ref: Ref

    @property
    def exprs(self) -> tuple[Expr, ...]:
        return self.ref.exprs

    def map(self, change: Callable[[Expr], Expr]) -> Read:
        ref = self.ref.map(change)
        return self if ref is self.ref else Read(self.span, self.var, ref)


@dataclass(frozen=True, eq=False)
class Store(Stmt):
    """Writes `value`, or with `reduction` folds it into what is there, in any order among such updates."""

    ref: Ref
    value: Expr
    reduction: str | None = None

    @property
    def exprs(self) -> tuple[Expr, ...]:
        return (self.value, *self.ref.exprs)

    def map(self, change: Callable[[Expr], Expr]) -> Store:
        ref, value = self.ref.map(change), change(self.value)
        return self if ref is self.ref and value is self.value else Store(self.span, ref, value, self.reduction)


@dataclass(frozen=True, eq=False)
class If(Stmt):
    """`divergent` marks a condition that differs between the iterations of a `T.Parallel` loop."""

    condition: Expr
    then: Block
    otherwise: Block = ()
    divergent: bool = False

    @property
    def exprs(self) -> tuple[Expr, ...]:
        return (self.condition,)

    @property
    def blocks(self) -> tuple[Block, ...]:
        return self.then, self.otherwise

    def map(self, change: Callable[[Expr], Expr]) -> If:
        return self.but(condition=change(self.condition))

    def with_blocks(self, change: Callable[[Block], Iterable[Stmt]]) -> If:
        return self.but(then=tuple(change(self.then)), otherwise=tuple(change(self.otherwise)))


@dataclass(frozen=True, eq=False)
class Loop(Stmt):
    body: Block

    @property
    def blocks(self) -> tuple[Block, ...]:
        return (self.body,)

    def with_blocks(self, change: Callable[[Block], Iterable[Stmt]]) -> Any:
        return self.but(body=tuple(change(self.body)))


@dataclass(frozen=True, eq=False)
class For(Loop):
    """`var` runs from 0 to `extent`, and its bounds limit the trip count.

    The iterations of a `parallel` loop may run in any order; they meet only in reduction updates. Those of a
    `scan` also read the running result.
    """

    var: Var
    extent: Expr
    kind: Literal["serial", "parallel", "scan"] = "serial"
    expanded: bool = False
    """Whether TileLang is to unroll it: hand-written code in it may need `var` as a constant."""
    independent: bool = False
    """Whether the author vouches that the iterations never meet, whatever the data."""
    ordered: bool = False
    """Whether it is a parallel loop that was made serial, because data may bring its iterations to one element."""
    atomic: bool = False
    """Whether its iterations may meet in updates that are a read and a store, as those of 64-bit integers are."""

    @property
    def exprs(self) -> tuple[Expr, ...]:
        return (self.extent,)

    @property
    def trips(self) -> int | None:
        return max(0, self.extent.attr) if self.extent.is_const else None

    @property
    def limit(self) -> int:
        """The most iterations that can run."""
        return int(max(0, min(self.extent.hi, self.var.hi + 1)))

    def map(self, change: Callable[[Expr], Expr]) -> For:
        return self.but(extent=change(self.extent))


@dataclass(frozen=True, eq=False)
class While(Loop):
    """Repeats while the `bool` register `flag` holds; the body sets it again."""

    flag: Buffer


@dataclass(frozen=True, eq=False)
class Verbatim(Stmt):
    """A hand-written vector statement, which no pass moves or copies.

    It uses the scalars `operands`, and may read or write any part of `buffers`.
    """

    payload: Any
    operands: tuple[Expr, ...]
    buffers: tuple[Buffer, ...]

    @property
    def exprs(self) -> tuple[Expr, ...]:
        return self.operands

    def map(self, change: Callable[[Expr], Expr]) -> Verbatim:
        return self.but(operands=tuple(map(change, self.operands)))


def walk(block: Iterable[Stmt]) -> Iterator[Stmt]:
    """Every statement of `block`, each before the ones nested in it."""
    for stmt in block:
        yield stmt
        if stmt.blocks:
            yield from stmt.flat


def nodes(block: Iterable[Stmt]) -> list[Expr]:
    """Every expression node of `block` once, operands first."""
    return postorder(expr for stmt in walk(block) for expr in stmt.exprs)


def size(block: Block) -> int:
    """How many statements `block` has, at any depth."""
    return sum(1 + len(stmt.flat) if stmt.blocks else 1 for stmt in block)


def rewrite(block: Iterable[Stmt], change: Callable[[Stmt], Iterable[Stmt]]) -> Block:
    """Replace each statement by `change` of it, innermost first."""
    return tuple(new for stmt in block for new in change(stmt.with_blocks(lambda inner: rewrite(inner, change))))


def map_nodes(block: Block, change: Callable[[Expr, Expr], Expr]) -> Block:
    """Replace every expression node, operands first, by `change` of it and of its copy on the new operands."""
    done: dict[Expr, Expr] = {}
    for node in nodes(block):
        done[node] = change(node, build.rebuild(node, tuple(done[arg] for arg in node.args)))
    if all(new is old for old, new in done.items()):
        return block
    return rewrite(block, lambda stmt: [stmt.map(done.__getitem__)])


def scalar_unit_variables(block: Block) -> set[Var]:
    """The variables that the scalar unit needs: for an address, a branch, a loop or a scalar register."""
    found: set[Var] = set()
    for stmt in walk(block):
        exprs = stmt.exprs
        if isinstance(stmt, Store) and stmt.ref.buffer.is_register:
            exprs = () if stmt.ref.buffer.lanes else (stmt.value,)
        elif isinstance(stmt, (Read, Store)):
            exprs = () if stmt.ref.indexed else (stmt.ref.index,)
        found.update(*(expr.free for expr in exprs))
    return found


def expected_trips(stmt: Stmt) -> int:
    """How often an estimate takes the blocks of `stmt` to run."""
    if isinstance(stmt, For):
        return stmt.limit if stmt.trips is not None else min(stmt.limit, _UNKNOWN_TRIPS)
    return _UNKNOWN_TRIPS if isinstance(stmt, Loop) else 1


def loop_var(name: str, limit: int) -> Var:
    return Var(name, "si32", 0, (0, max(limit, 1) - 1))


def read(span: Span, ref: Ref, out: list[Stmt]) -> Var:
    """Append a `Read` of `ref` to `out` and return its value."""
    lanes = ref.buffer.lanes if ref.buffer.is_register else ref.lanes if ref.lanes > 1 else ref.index.lanes
    var = Var(ref.buffer.name, ref.dtype, max(lanes, int(types.is_float(ref.dtype))))
    out.append(Read(span, var, ref))
    return var


def declare(span: Span, buffer: Buffer, out: list[Stmt], initial: Expr | None = None) -> Ref:
    """Append the declaration of a register to `out`, with its first value if there is one."""
    out.append(Declare(span, buffer))
    if initial is not None:
        out.append(Store(span, Ref.of(buffer), initial))
    return Ref.of(buffer)


def retarget(block: Iterable[Stmt], old: Buffer, new: Buffer, index: Callable[[Ref], Expr] | None = None) -> Block:
    """`block` with its accesses to `old` sent to `new`, at `index` if given."""

    def change(stmt: Stmt) -> Iterable[Stmt]:
        if isinstance(stmt, (Read, Store)) and stmt.ref.buffer is old:
            moved = {"index": index(stmt.ref), "reach": None} if index else {}
            return [stmt.but(ref=stmt.ref.but(buffer=new, **moved))]
        return [stmt.but(flag=new) if isinstance(stmt, While) and stmt.flag is old else stmt]

    return rewrite(block, change)


def clone(block: Iterable[Stmt], bindings: dict[Var, Expr], rename: bool = True) -> Block:
    """`block` with `bindings` substituted. With `rename` it is a copy, with variables and buffers of its own."""
    substitute = build.Substitution(bindings)
    buffers: dict[Buffer, Buffer] = {}

    def copy(stmts: Iterable[Stmt]) -> Iterator[Stmt]:
        for stmt in stmts:
            changed = stmt.map(substitute)
            stmt = dataclasses.replace(stmt) if changed is stmt else changed  # Analyses know a statement by identity.
            if rename and isinstance(stmt, (Read, For)):
                fresh = stmt.var.fresh()
                substitute.bind(stmt.var, fresh)
                stmt = stmt.but(var=fresh)
            if rename and isinstance(stmt, Declare):
                buffers[stmt.buffer] = stmt.buffer.but()
                stmt = Declare(stmt.span, buffers[stmt.buffer])
            elif isinstance(stmt, (Read, Store)) and stmt.ref.buffer in buffers:
                stmt = stmt.but(ref=stmt.ref.but(buffer=buffers[stmt.ref.buffer]))
            elif isinstance(stmt, While) and stmt.flag in buffers:
                stmt = stmt.but(flag=buffers[stmt.flag])
            yield stmt.with_blocks(copy)

    return tuple(copy(block))
