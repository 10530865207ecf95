"""Expressions of the region IR as scalar TIR, so that code outside `T.SimdVF` shares the regions' algorithms."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from tilelang_pto.ir.expr import Expr, postorder
from tilelang_pto.isa import types
from tilelang_pto.tir import is_unsigned, tirx
from tilelang_pto.tir.printed_calls import parenthesized


def _logic(boolean: Callable[..., Any], bitwise: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args: (boolean if str(args[0].dtype) == "bool" else bitwise)(*args)


def _complement(word: Any) -> Any:
    """PTODSL has no `~`."""
    return word ^ tirx.const(2**word.dtype.bits - 1 if is_unsigned(word) else -1, word.dtype)


_NODES: dict[str, Callable[..., Any]] = {
    "add": tirx.Add, "sub": tirx.Sub, "mul": tirx.Mul, "div": tirx.Div, "min": tirx.Min, "max": tirx.Max,
    "eq": tirx.EQ, "lt": tirx.LT, "le": tirx.LE, "select": tirx.Select, "abs": tirx.abs, "truncdiv": tirx.truncdiv,
    "shl": tirx.shift_left, "shr": tirx.shift_right, "xor": tirx.bitwise_xor,
    "and": _logic(tirx.And, tirx.bitwise_and), "or": _logic(tirx.Or, tirx.bitwise_or),
    "not": _logic(tirx.Not, _complement), "exp": tirx.exp, "log": tirx.log, "sqrt": tirx.sqrt,
    "ne": lambda a, b: tirx.Not(parenthesized(tirx.EQ(a, b))),
    "neg": lambda x: tirx.Mul(x, tirx.const(-1, x.dtype)),
    "fma": lambda x, y, z: tirx.Add(parenthesized(tirx.Mul(x, y)), z),
}  # fmt: skip


def as_tir(root: Expr, operands: Mapping[Expr, Any], **spellings: Callable[..., Any]) -> Any:
    """`root` with TIR `operands` for its variables. Each operand, and each part that is shared, is computed once.

    Floats stand in parentheses, where TileLang neither simplifies them as real numbers nor makes pairs of them.
    """
    nodes = list(postorder([root], {}))
    uses = Counter(arg for node in nodes for arg in node.args)
    known: dict[Expr, Any] = {}
    names = []
    for node in nodes:
        args, dtype = [known[arg] for arg in node.args], types.TVM_NAMES[node.dtype]
        if node.is_const:
            known[node] = tirx.const(node.attr, dtype)
            continue
        if node in operands:
            value = operands[node]
        elif node.op in ("cast", "bitcast"):
            value = (tirx.Cast if node.op == "cast" else tirx.reinterpret)(dtype, args[0])
        else:
            value = (spellings.get(node.op) or _NODES[node.op])(*args)
        is_named = node in operands or uses[node] > 1
        if is_named or any(types.is_float(arg.dtype) for arg in node.args):
            value = parenthesized(value)
        known[node] = tirx.Var("part", dtype) if is_named else value
        names += [(known[node], value)] * is_named
    return functools.reduce(lambda body, name: tirx.Let(*name, body), reversed(names), known[root])
