"""The machine IR: structured SSA, with the source line of every operation.

The tracer and the selector produce it, and `lower` turns its `vmi` operations into `simd` ones.

| Operation | Operands | Regions | Results |
|---|---|---|---|
| `for` | start, stop, step, initial values | body: index and carried values in, next values out | final values |
| `while` | initial values | test: carried values in, `i1` out; body: the same in, next values out | final values |
| `if` | condition | then, else: merged values out | merged values |
| `vecscope` | | body | |
| `section` | | body, which only cores of its `kind` run | |
| `undefined` | | | a placeholder that nothing has assigned yet |
| `vmi.NAME` | as in the instruction table, None for an absent mask | | |
| `simd.NAME` | those of one physical instruction | | |
| any other | the value arguments of `pto.NAME`; operators go by that name too (`add`, `cmp`) | | |

A function that is read from TIR keeps its scalar code and its control flow as they are, in `attrs["source"]`. It has
no phis: `get` and `set` read and write the `Variable` in `attrs["variable"]`.
"""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

from tilelang_pto.diagnostics import Span

Item = TypeVar("Item")

LOOPS = ("for", "while")
CONTROL_FLOW = (*LOOPS, "if")
#: The operations whose result points into the same buffer as their first operand.
POINTER_OPS = ("addptr", "castptr", "cast", "bitcast")

_VECTOR, _SCALAR = ("VLD", "VST"), ("LD", "ST")
#: For each kind of `mem_bar`: the classes of earlier accesses that it waits for, and of later ones that it holds.
BARRIERS: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    **{
        f"{earlier}_{later}": ((earlier,), (later,))
        for earlier in _VECTOR + _SCALAR
        for later in _VECTOR + _SCALAR
        if "ST" in earlier + later
    },
    "VV_ALL": (_VECTOR, _VECTOR),
    "VS_ALL": (_VECTOR, _SCALAR),
    "SV_ALL": (_SCALAR, _VECTOR),
    "SS_ALL": (_SCALAR, _SCALAR),
}


class Extent(NamedTuple):
    """Where a buffer of the compiled kernel is in UB: `versions` copies of `size` bytes, `pitch` bytes apart."""

    name: str
    start: int
    size: int
    versions: int
    pitch: int
    #: Whether the accesses are the author's own vector instructions, which may run past the end.
    hand_written: bool


@dataclasses.dataclass(eq=False, slots=True)
class Value:
    """A run-time value. A constant has `const` and no operation.

    `op` gives the value, as a result or as an argument of one of its regions. A pointer is a byte address.
    """

    id: int
    type: Any
    op: Op | None = None
    const: int | float | None = None
    #: For a constant pointer, the buffer that it was derived from.
    extent: Extent | None = None

    def __repr__(self) -> str:
        return f"%{self.id}" if self.const is None else f"{self.const}:{self.type}"

    @property
    def phi(self) -> tuple[Value, ...]:
        """The phi that gives this value, if one does."""
        return next((phi for phi in self.op.phis if self in phi[:-2]), ()) if self.op else ()


@dataclasses.dataclass(eq=False, slots=True)
class Variable:
    """A vector that loops carry and branches merge by assignment."""

    name: str
    type: Any


@dataclasses.dataclass(eq=False, slots=True)
class Block:
    args: list[Value] = dataclasses.field(default_factory=list)
    ops: list[Op] = dataclasses.field(default_factory=list)
    results: list[Value] = dataclasses.field(default_factory=list)

    def walk(self) -> Iterator[Op]:
        """Every operation, in source order, each before the ones inside it."""
        for op in self.ops:
            yield op
            for region in op.regions:
                yield from region.walk()

    def use_counts(self) -> Counter[Value]:
        yields = (value for op in self.walk() for region in op.regions for value in region.results)
        return Counter([*yields, *(value for op in self.walk() for value in op.inputs)])


@dataclasses.dataclass(eq=False, slots=True, repr=False)
class Op:
    """One operation. `attrs` holds the keywords that are set; a run-time one is a `Value`."""

    name: str
    operands: tuple[Any, ...]
    attrs: dict[str, Any]
    line: int
    results: tuple[Value, ...] = ()
    regions: tuple[Block, ...] = ()
    #: The name that the text calls it by, if that is another one: `vadd` with a scalar is `vmi.vadds`.
    alias: str | None = None
    #: Its place in the TileLang source, unless it was traced.
    span: Span | None = None
    #: What to call its result in the printed code.
    label: str = ""

    @property
    def bare_name(self) -> str:
        return self.name.rpartition(".")[2]

    @property
    def inputs(self) -> list[Value]:
        """Every value that the operation itself reads."""
        return [value for value in (*self.operands, *self.attrs.values()) if isinstance(value, Value)]

    @property
    def conditions(self) -> list[Value]:
        """The values that decide which way a loop or branch goes."""
        if self.name == "while":
            return self.regions[0].results
        return list(self.operands[: 3 if self.name == "for" else 1])

    @property
    def phis(self) -> list[tuple[Value, ...]]:
        """For each result of a loop or branch: that result, a loop's argument, and the two values that it may take."""
        if not (self.regions and self.results):
            return []
        if self.name == "if":
            return list(zip(self.results, *(region.results for region in self.regions), strict=True))
        count, body = len(self.results), self.regions[-1]
        carried, initial = body.args[len(body.args) - count :], self.operands[len(self.operands) - count :]
        return list(zip(self.results, carried, initial, body.results, strict=True))

    def replace_inputs(self, change: Callable[[Value], Value]) -> None:
        """Apply `change` to every value that the operation reads, or that its regions give."""
        self.operands = tuple(change(x) if x else x for x in self.operands)
        self.attrs = {key: change(x) if isinstance(x, Value) else x for key, x in self.attrs.items()}
        for region in self.regions:
            region.results = list(map(change, region.results))

    def __repr__(self) -> str:
        arguments = [*map(repr, self.operands), *(f"{key}={value!r}" for key, value in self.attrs.items())]
        results = ", ".join(f"{value!r}: {value.type}" for value in self.results)
        return f"{results + ' = ' if results else ''}{self.name}({', '.join(arguments)})"


@dataclasses.dataclass(eq=False)
class Program:
    """One kernel. `values` lists every value by its id, and `lines` is the text it was traced from."""

    name: str
    path: str
    lines: list[str]
    params: dict[str, Value] = dataclasses.field(default_factory=dict)
    body: Block = dataclasses.field(default_factory=Block)
    values: list[Value] = dataclasses.field(default_factory=list)
    #: Whether the assembler is asked to place the flags between pipes.
    auto_sync: bool = False
    #: Whether it is written under `mode="explicit"`.
    explicit: bool = False
    #: The kinds of core that run it in each block.
    cores: tuple[str, ...] = ("vector",)
    #: What tracing has for the report's notes.
    notes: list[str] = dataclasses.field(default_factory=list)

    def scopes(self) -> list[Op]:
        """The SIMD vector functions, written or inferred."""
        return [op for op in self.body.walk() if op.name == "vecscope"]

    def source(self, line: int) -> str:
        return self.lines[line - 1].strip() if 0 < line <= len(self.lines) else ""

    def __str__(self) -> str:
        params = ", ".join(f"{name} {value!r}: {value.type}" for name, value in self.params.items())
        return "\n".join([f"kernel {self.name}({params})", *_listing(self.body, "  ")])


def reachable(roots: Iterable[Item], successors: Callable[[Item], Iterable[Item]]) -> dict[Item, None]:
    """`roots` and all that follows from them, in depth-first order."""
    found: dict[Item, None] = {}
    work = list(roots)
    while work:
        if (item := work.pop()) not in found:
            found[item] = None
            work += successors(item)
    return found


def _listing(block: Block, indent: str) -> Iterator[str]:
    for op in block.ops:
        yield f"{indent}{op!r}  # line {op.line}"
        for region in op.regions:
            yield f"{indent}  region{region.args}"
            yield from _listing(region, indent + "    ")
    if block.results:
        yield f"{indent}yield {block.results}"


@dataclasses.dataclass(frozen=True)
class Launch:
    """One way through a vector function, which is all that its timing needs from execution.

    `decisions` has, in execution order, the trip count of each `for` as it starts, and 1 or 0 for each test of an
    `if` or a `while`. For SIMT code it has two numbers for each block: the most passes of one warp, and those of all.
    """

    scope: Op
    decisions: tuple[int, ...]
