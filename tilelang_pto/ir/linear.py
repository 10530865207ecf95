"""Reads 32-bit integer expressions as linear forms."""

from __future__ import annotations

from tilelang_pto.arith.linear import Linear
from tilelang_pto.ir.expr import Expr, postorder

_MAX_TERMS = 12
"""A longer sum is data rather than an address, and counts as one atom."""


def fits(form: Linear[Expr]) -> bool:
    """Whether no value of the atoms makes the 32-bit sum wrap."""
    low, high = form.bounds()
    return bool(low >= -(2**31) and high < 2**31)


def _is_sum(node: Expr) -> bool:
    if node.dtype != "si32":
        return False
    return node.op in ("add", "sub", "neg") or (node.op in ("mul", "shl") and node.args[1].is_const)


def linear(root: Expr) -> Linear[Expr]:
    """`root` as a linear form, equal to it modulo 2**32."""
    if root.form is not None:
        return root.form
    if not _is_sum(root):
        form: Linear[Expr] = Linear({}, int(root.attr)) if root.is_const else Linear({root: 1})
        if not root.args:  # Elsewhere the cycle from the node to itself would keep its operands alive.
            root.form = form
        return form
    for node in postorder([root], enter=lambda node: node.form is None and _is_sum(node)):
        first, last = linear(node.args[0]), linear(node.args[-1])
        if node.op in ("add", "sub"):
            form = first.plus(last, 1 if node.op == "add" else -1)
        else:
            form = first * (-1 if node.op == "neg" else last.const if node.op == "mul" else 1 << last.const % 32)
        tame = len(form.terms) <= _MAX_TERMS and max(map(abs, (form.const, *form.terms.values()))) < 2**31
        node.form = form = form if tame else Linear({node: 1})
    return form
