"""A code diff of two traced programs, blind to names, pointer casts and the spelling of address arithmetic."""

from __future__ import annotations

import dataclasses
import difflib
import itertools
import operator
from collections.abc import Callable, Iterator
from typing import Any

from tilelang_pto.arith.linear import Linear
from tilelang_pto.isa import PtrType, ScalarType, bits, is_integer, itemsize
from tilelang_pto.mir.program import Block, Op, Program, Value

Namer = Callable[[Value], str]

#: Where the pointer stands among the operands of an access; the element offset follows it.
_POINTER_AT = {"vmi.vload": 0, "vmi.vstore": 1, "load": 0, "store": 1}
_DERIVED_KEYWORDS = ("size", "to_dtype", "aligned", "inferred")
_SECTIONS = {"if": ("", "else"), "while": ("", "do")}
#: Above this many pairs of lines, pairing starts only from rare lines, since the full search would take too long.
_MOST_PAIRS = 1_000_000


def _is_wide_integer(value: Value) -> bool:
    return isinstance(value.type, ScalarType) and is_integer(value.type.dtype) and bits(value.type.dtype) >= 32


@dataclasses.dataclass(eq=False)
class _Row:
    """One line of a listing: an operation, the start of its second region, or what a region hands on."""

    depth: int
    op: Op
    word: str = ""
    handed_on: tuple[Value, ...] = ()

    @property
    def defines(self) -> list[Value]:
        values = [] if self.word else [*self.op.results, *(arg for region in self.op.regions for arg in region.args)]
        return list(dict.fromkeys(values))


class _Listing:
    """The operations of a program, with linear integer and pointer arithmetic folded into its users."""

    def __init__(self, program: Program) -> None:
        self._sums: dict[Value, Linear[Value]] = {}  # Pointers count bytes.
        self.rows = list(self._rows(program.body, 0))
        # Parameters go by first use, because TileLang orders them by name.
        used = (value for row in self.rows for value in (*row.op.inputs, *row.handed_on))
        read = (term for value in used for term in self._sum(value).terms)
        parameters = set(program.params.values())
        self._parameters = {p: f"arg{n}" for n, p in enumerate(dict.fromkeys(t for t in read if t in parameters))}

    def _sum(self, value: Value) -> Linear[Value]:
        if isinstance(value.const, int):
            return Linear({}, int(value.const))
        return self._sums.get(value) or Linear({value: 1})

    def _folded(self, op: Op) -> Linear[Value] | None:
        if op.name == "castptr":
            return self._sum(op.operands[0])
        if op.name == "addptr":
            return self._address(*op.operands)
        if op.name not in ("cast", "bitcast", "add", "sub", "mul", "shl"):
            return None
        if not all(map(_is_wide_integer, (*op.inputs, *op.results))):
            return None
        first, last = op.operands[0], op.operands[-1]
        if op.name in ("cast", "bitcast"):
            return self._sum(first)
        if op.name in ("add", "sub"):
            return self._sum(first).plus(self._sum(last), 1 if op.name == "add" else -1)
        if last.const is not None:
            return self._sum(first) * (last.const if op.name == "mul" else 1 << last.const)
        return self._sum(last) * first.const if op.name == "mul" and first.const is not None else None

    def _address(self, pointer: Value, offset: Value) -> Linear[Value]:
        return self._sum(pointer).plus(self._sum(offset), itemsize(pointer.type.dtype))

    def _rows(self, block: Block, depth: int) -> Iterator[_Row]:
        for op in block.ops:
            folded = self._folded(op)
            if folded is not None:
                self._sums[op.results[0]] = folded
            elif op.name != "undefined":
                yield _Row(depth, op)
            for word, region in zip(_SECTIONS.get(op.name, itertools.repeat("")), op.regions, strict=False):
                if word and (region.ops or region.results):
                    yield _Row(depth, op, word)
                yield from self._rows(region, depth + 1)
                if region.results:
                    yield _Row(depth + 1, op, "yield", tuple(region.results))

    def _show_sum(self, total: Linear[Value], kind: Any, name: Namer) -> str:
        terms = sorted((self._parameters.get(t) or name(t), n) for t, n in total.terms.items())
        parts = [term if factor == 1 else f"{factor}*{term}" for term, factor in terms]
        if total.const or not parts:
            parts.append(str(total.const))
        text = " + ".join(parts).replace("+ -", "- ")
        return f"{kind.space}[{text}]" if isinstance(kind, PtrType) else text

    def _show(self, value: Any, name: Namer) -> str:
        if isinstance(value, list | tuple):
            return f"({', '.join(self._show(item, name) for item in value)})"
        if not isinstance(value, Value):
            return str(value)
        if isinstance(value.const, float):
            return repr(value.const)
        if value.op is not None and value.op.name == "undefined":
            return "undefined"
        return self._show_sum(self._sum(value), value.type, name)

    def text(self, row: _Row, name: Namer) -> str:
        op, indent = row.op, "  " * row.depth
        if row.word:
            return f"{indent}{row.word} {', '.join(self._show(value, name) for value in row.handed_on)}".rstrip()
        arguments = [self._show(value, name) for value in op.operands if value is not None]
        at = _POINTER_AT.get(op.name)
        if at is not None and isinstance(op.operands[at].type, PtrType):
            pointer, offset = op.operands[at : at + 2]
            arguments[at : at + 2] = [self._show_sum(self._address(pointer, offset), pointer.type, name)]
        keywords = sorted(key for key in op.attrs if key not in _DERIVED_KEYWORDS)
        arguments += [f"{key}={self._show(op.attrs[key], name)}" for key in keywords]
        results = ", ".join(f"{name(value)}: {value.type}" for value in op.results)
        bound = ", ".join(name(value) for value in row.defines[len(op.results) :])
        call = f"{op.name.removeprefix('vmi.')}({', '.join(arguments)})"
        return f"{indent}{results and results + ' = '}{call}{bound and ' as ' + bound}"


def _by_maker(value: Value) -> str:
    return "" if value.op is None else value.op.name


def _aligned(a: list[str], b: list[str]) -> Iterator[tuple[slice, slice]]:
    """Both lists cut into stretches that correspond. Equal ends pair first, since unrolled code fits anywhere."""
    head = _shared_start(a, b)
    tail = _shared_start(a[head:][::-1], b[head:][::-1])
    a, b = a[head : len(a) - tail], b[head : len(b) - tail]
    yield slice(head), slice(head)
    for _, *cuts in difflib.SequenceMatcher(a=a, b=b, autojunk=len(a) * len(b) > _MOST_PAIRS).get_opcodes():
        start, stop, other_start, other_stop = (head + cut for cut in cuts)
        yield slice(start, stop), slice(other_start, other_stop)
    yield slice(head + len(a), None), slice(head + len(b), None)


def _shared_start(a: list[str], b: list[str]) -> int:
    return sum(itertools.takewhile(bool, map(operator.eq, a, b)))


def code_diff(first: Program, second: Program, labels: tuple[str, str], context: int = 3) -> list[str]:
    """A unified diff, which is empty when the programs are the same but for names and pointer casts.

    Lines are first paired with every value named after the operation that makes it. Paired lines then give their
    values the same numbers, so an added line renumbers nothing, and a changed operand still shows.
    """
    listings = _Listing(first), _Listing(second)
    shapes = [[listing.text(row, _by_maker) for row in listing.rows] for listing in listings]
    names: tuple[dict[Value, str], dict[Value, str]] = ({}, {})
    numbers = itertools.count()
    for ours, theirs in _aligned(*shapes):
        for rows in itertools.zip_longest(listings[0].rows[ours], listings[1].rows[theirs]):
            for values in itertools.zip_longest(*(row.defines if row else () for row in rows)):
                name = f"%{next(numbers)}"
                for side, value in zip(names, values, strict=True):
                    side[value] = name
    old, new = (
        [listing.text(row, side.__getitem__) for row in listing.rows]
        for listing, side in zip(listings, names, strict=True)
    )
    return list(difflib.unified_diff(old, new, *labels, n=context, lineterm=""))
