"""Finds float16 and bfloat16 squares, products and sums whose result is widened only afterwards.

The optimizer keeps every narrow rounding, so the region as imported describes the final code here.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import NamedTuple

from tilelang_pto.diagnostics import Diagnostic, Span
from tilelang_pto.ir.expr import Expr, postorder
from tilelang_pto.ir.stmt import Block, Buffer, Declare, For, If, Loop, Read, Ref, Store, walk
from tilelang_pto.isa import types

_LOSS = {
    "f16": "float16 overflows above 65504",
    "bf16": "bfloat16 keeps only 8 significant bits",
}
_KEEPS_THE_LOSS = {"add", "sub", "mul", "div", "neg", "abs", "min", "max", "select", "sqrt", "rsqrt", "log", "cast"}
_LARGE_FACTOR = 16
"""A product with a smaller constant only overflows for values that are near the limit already."""
_SUM = "running sum"


class _Origin(NamedTuple):
    span: Span
    what: str
    dtype: str


_Origins = frozenset[_Origin]
_NONE: _Origins = frozenset()


def _widens(node: Expr) -> bool:
    return node.op == "cast" and node.dtype == "f32" and node.args[0].dtype in _LOSS


def _narrows(node: Expr) -> bool:
    return node.op == "cast" and node.dtype in _LOSS


def _narrow_totals(source: Block) -> set[Buffer]:
    """The float32 accumulators of reductions that have a narrow result. Adding to one widens nothing for good."""
    stores = [stmt for stmt in walk(source) if isinstance(stmt, Store)]
    read_from: dict[Expr, Buffer] = {stmt.var: stmt.ref.buffer for stmt in walk(source) if isinstance(stmt, Read)}
    values = [store.value for store in stores]
    used_wide = [*values, *(arg for node in postorder(values) if not _narrows(node) for arg in node.args)]
    totals = {store.ref.buffer for store in stores if store.reduction and store.ref.dtype == "f32"}
    return {total for total in totals if total.space != "ub"} - {read_from.get(value) for value in used_wide}


class _Flow:
    """Follows narrow results through expressions and buffers, in program order."""

    def __init__(self, source: Block, implicit: set[Span]) -> None:
        self.widened: dict[_Origin, Span] = {}
        self._implicit = implicit
        self._totals = _narrow_totals(source)
        self._sums: set[Buffer] = set()
        self._values: dict[Expr, _Origins] = {}
        self._reads: dict[Expr, Ref] = {}
        self._stored: dict[Buffer, dict[Hashable, _Origins]] = {}
        self._depths: dict[Buffer, int] = {}
        self.block(source, (), False)

    def block(self, block: Block, loops: tuple[Loop, ...], conditional: bool) -> None:
        for stmt in block:
            if isinstance(stmt, Declare):
                self._depths[stmt.buffer] = len(loops)
            elif isinstance(stmt, Read):
                self._reads[stmt.var] = stmt.ref
                self._values[stmt.var] = _NONE.union(*self._stored.get(stmt.ref.buffer, {}).values())
            elif isinstance(stmt, Store):
                self._store(stmt, loops[self._depths.get(stmt.ref.buffer, 0) :], conditional)
            elif isinstance(stmt, If):
                self._value(stmt.condition, stmt.span, True)
            for inner in stmt.blocks:
                self.block(
                    inner, (*loops, stmt) if isinstance(stmt, Loop) else loops, conditional or isinstance(stmt, If)
                )

    def _store(self, stmt: Store, loops: tuple[Loop, ...], conditional: bool) -> None:
        ref = stmt.ref
        origins = self._value(stmt.value, stmt.span, ref.buffer not in self._totals)
        repeats = any(not isinstance(loop, For) or loop.var not in ref.index.free for loop in loops)
        if stmt.reduction == "add" and ref.buffer in self._totals:
            self._sums.add(ref.buffer)
        elif ref.dtype in _LOSS and repeats and (stmt.reduction == "add" or self._adds_to(stmt.value, ref)):
            origins |= {_Origin(stmt.span, _SUM, ref.dtype)}
        # A store with the same steps and start as an earlier one is taken to overwrite it.
        parts, part = self._stored.setdefault(ref.buffer, {}), (ref.form.const, *sorted(ref.form.terms.values()))
        parts[part] = origins | parts.get(part, _NONE) if conditional or stmt.reduction else origins

    def _adds_to(self, value: Expr, ref: Ref) -> bool:
        sums = postorder([value], enter=lambda node: node.op in ("add", "sub"))
        return any(self._reads.get(arg) == ref for node in sums for arg in node.args)

    def _value(self, root: Expr, span: Span, casts_count: bool) -> _Origins:
        for node in postorder([root], self._values):
            origins = _NONE.union(*(self._values[arg] for arg in node.args)) if node.op in _KEEPS_THE_LOSS else _NONE
            if _widens(node) and casts_count and span not in self._implicit:
                for origin in origins:
                    self.widened.setdefault(origin, span)
                origins = _NONE
            elif what := self._risk(node):
                origins |= {_Origin(node.span or span, what, node.dtype)}
            self._values[node] = origins if types.is_float(node.dtype) else _NONE
        return self._values[root]

    def _risk(self, node: Expr) -> str:
        if _narrows(node):
            (wide,) = node.args
            if wide in self._reads and self._reads[wide].buffer in self._sums:
                return _SUM
            return "square" if wide.op == "mul" and wide.args[0] is wide.args[1] and _widens(wide.args[0]) else ""
        if node.op != "mul" or node.dtype not in _LOSS:
            return ""
        a, b = node.args
        if b.is_const and (node.dtype != "f16" or abs(b.attr) < _LARGE_FACTOR):
            return ""
        return "square" if self._reads.get(a, a) == self._reads.get(b, b) else "product"


def advise(source: Block, notes: list[Diagnostic]) -> Iterator[Diagnostic]:
    if not any(isinstance(stmt, (Read, Store)) and stmt.ref.dtype in _LOSS for stmt in walk(source)):
        return
    # Some tile operations compute in float32 and round straight back, which is no widening of the author's.
    implicit = {note.span for note in notes if note.code == "tile" and not note.message.startswith("tile.cast")}
    for origin, span in sorted(_Flow(source, implicit).widened.items()):
        name = types.TVM_NAMES[origin.dtype]
        fix = "accumulate in a float32 variable or fragment" if origin.what == _SUM else "widen before multiplying"
        yield Diagnostic(
            "remark",
            "late-widening",
            origin.span,
            f"this {origin.what} is rounded to {name}, and widened only afterwards",
            f"{_LOSS[origin.dtype]}, and the conversion to float32 on line {span.line} cannot bring back what is lost",
            f'{fix}, with T.cast(value, "float32") on each operand',
            (span,),
        )
