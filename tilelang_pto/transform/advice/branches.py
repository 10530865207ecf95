"""Branches on a value that differs between lanes, where both arms are costly."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from tilelang_pto.diagnostics import Diagnostic, Span
from tilelang_pto.ir import build
from tilelang_pto.ir.expr import Expr, postorder
from tilelang_pto.ir.stmt import Block, If, Store, walk
from tilelang_pto.transform.analysis.cost import op_cycles

_COSTLY = 8
"""The weight of a costly arm: one division or maths function, or this many simple operations."""


def _weight(node: Expr) -> int:
    if node.lanes <= 1 or not node.args or not node.free:
        return 0
    return _COSTLY if op_cycles(node) >= 2 and node.op not in build.CROSS_LANE else 1


def advise(source: Block, final: Block) -> Iterator[Diagnostic]:
    stmts = list(walk(final))
    nodes = postorder(expr for stmt in stmts for expr in stmt.exprs)
    arms: defaultdict[Expr, list[tuple[Expr, Span | None]]] = defaultdict(list)
    for node in nodes:
        if node.op == "select" and node.args[0].lanes > 1:
            arms[node.args[0]].append((node.args[1], node.span))
            arms[build.not_(node.args[0])].append((node.args[2], node.span))
    for stmt in stmts:
        if isinstance(stmt, Store) and stmt.ref.mask.lanes > 1:
            terms = postorder([stmt.ref.mask], enter=lambda node: node.op == "and")
            for condition in {stmt.ref.mask, *(arg for term in terms for arg in term.args)}:
                arms[condition].append((stmt.value, None))
    if not arms:
        return

    # A node gets as many bits as it weighs, so the weight of all that a value needs is a count of bits.
    needs: dict[Expr, int] = {}
    own: dict[Expr, int] = {}
    position = 0
    for node in nodes:
        own[node] = needs[node] = ((1 << _weight(node)) - 1) << position
        position += _weight(node)
        for arg in node.args:
            needs[node] |= needs[arg]

    def work(condition: Expr) -> int:
        bits = 0
        for value, _ in arms.get(condition, ()):
            bits |= needs[value]
        return bits

    seen: set[Span | None] = {None}
    for condition, values in arms.items():
        opposite = build.not_(condition)
        taken, other, test = work(condition), work(opposite), needs.get(condition, 0) | needs.get(opposite, 0)
        sides = taken & ~other & ~test, other & ~taken & ~test
        if condition.lanes > 1 and min(side.bit_count() for side in sides) >= _COSTLY:
            first, second = (max((node for node in nodes if own[node] & side), key=_weight) for side in sides)
            span = _statement(source, first.span, second.span) or next((at for _, at in values if at), None)
            if span is not None and span not in seen:
                seen.add(span)
                yield Diagnostic(
                    "remark",
                    "both-arms",
                    span,
                    "both arms of this branch run for every element",
                    "the condition differs between lanes, so masks choose the result; "
                    f"one arm has {_described(first)}, and the other {_described(second)}",
                    "select the operands first and do the costly work once, or branch on a value that all lanes share",
                )


def _described(node: Expr) -> str:
    return node.op if _weight(node) == _COSTLY else f"{_COSTLY} or more operations"


def _statement(source: Block, first: Span | None, second: Span | None) -> Span | None:
    """The `if` that has one of these lines in each arm."""
    for stmt in walk(source):
        if isinstance(stmt, If):
            then, otherwise = ({inner.span for inner in walk(arm)} for arm in stmt.blocks)
            if (first in then and second in otherwise) or (second in then and first in otherwise):
                return stmt.span
    return None
