"""Scales bfloat16 values by their group's power of two in bfloat16, 128 to a register and with no conversion.

Before:  s[g] = exp2(e[g])  ...  y[j] = fp4(f32(x[j]) * s[j // 32])
After:   s[g] = both halves exp2(e[g])  ...  y[j] = fp4(x[j] * half j % 2 of s[j // 32])

Only the exponent changes, so both products overflow together, and agree on zeros, infinities and NaN. Below 2**-126
the narrow one rounds: as the cast to bfloat16 would, and to a value that is still a zero of that sign in 4 bits.
"""

from __future__ import annotations

from collections.abc import Iterable

from tilelang_pto.ir import build, codes
from tilelang_pto.ir.expr import Expr, Var, stamp
from tilelang_pto.ir.stmt import Block, Buffer, Read, Ref, Stmt, Store, map_nodes, nodes, rewrite, walk

_LEAST_EXPONENT = -133
"""Of a bfloat16."""


def _reach(n: Expr) -> float:
    """An integer is at most this far from 0, or else as far as an infinity that was cast to it."""
    rounded = n.op == "cast" and n.args[0].op in ("ceil", "floor", "round") and n.args[0].args[0].op == "log2"
    if rounded or n.op == "exponent_above":
        return 128
    if n.op in ("neg", "min", "max"):
        return max(map(_reach, n.args))
    if n.op == "add" and n.args[1].is_const:
        return sum(map(_reach, n.args))
    return float(max(-n.lo, n.hi))


def _is_power(value: Expr) -> bool:
    """Whether an `f32` is a power of two that bfloat16 holds, or else a zero, an infinity or the plain NaN."""
    if value.op == "exp2" and value.args[0].op == "cast" and (n := value.args[0].args[0]).dtype == "si32":
        return bool(n.lo >= _LEAST_EXPONENT or _reach(n) <= -_LEAST_EXPONENT)
    shifted = value.op == "bitcast" and value.args[0].op == "shl" and value.args[0].args[1].equals(23)
    return shifted or (value.op, value.attr) == ("decode", codes.E8M0)


def _factors(node: Expr) -> tuple[Expr, Expr] | None:
    """The `bf16` and its scale, if `node` rounds their product to bfloat16 or to 4 bits."""
    rounds = (node.op, node.dtype) == ("cast", "bf16") or (node.op, node.attr) == ("encode", codes.FP4)
    if rounds and (node.args[0].op, node.args[0].dtype) == ("mul", "f32"):
        for value, scale in (node.args[0].args, node.args[0].args[::-1]):
            if value.op == "cast" and value.args[0].dtype == "bf16" and isinstance(scale, Var):
                return value.args[0], scale
    return None


def _members(ref: Ref) -> list[Expr]:
    """The counters whose neighbouring values give the same element, if the next such group has the next element."""
    quotients = (atom for atom, step in ref.form.terms.items() if atom.op == "floordiv" and step == 1)
    return [atom.args[0] for atom in quotients if isinstance(atom.args[0], Var) and atom.args[1].is_const]


def _tables(block: Block) -> set[Buffer]:
    """The region's own buffers that hold such powers alone, and are read for groups of lanes alone."""
    fits: dict[Buffer, bool] = {}
    for stmt in walk(block):
        if isinstance(stmt, (Read, Store)) and stmt.ref.buffer.space == "local":
            suits = bool(_members(stmt.ref)) if isinstance(stmt, Read) else not stmt.reduction and _is_power(stmt.value)
            fits[stmt.ref.buffer] = fits.get(stmt.ref.buffer, True) and suits and stmt.ref.dtype == "f32"
    return {buffer for buffer, suits in fits.items() if suits}


def scale_in_bfloat16(block: Block) -> Block:
    tables = _tables(block)
    scales = {s.var: s.ref.buffer for s in walk(block) if isinstance(s, Read) and s.ref.buffer in tables}
    found = nodes(block) if scales else []
    products = {node: pair for node in found if (pair := _factors(node)) and pair[1] in scales}
    used = {scales[scale] for _, scale in products.values() if isinstance(scale, Var)}
    if not used:
        return block
    halves: dict[Expr, Var] = {var: Var(var.name, "bf16", var.lanes) for var, table in scales.items() if table in used}
    done = {var: build.cast(half, "f32") for var, half in halves.items()}
    for node in (node for node in found if node not in halves):
        if node in products:
            product = build.mul(done[products[node][0]], halves[products[node][1]])
            done[node] = stamp(build.rebuild(node, (product,)), node.span)
        else:
            done[node] = build.rebuild(node, tuple(done[arg] for arg in node.args))

    def change(stmt: Stmt) -> Iterable[Stmt]:
        stmt = stmt.map(done.__getitem__)
        if isinstance(stmt, Read) and stmt.var in halves:  # Neighbours share a word, which is broadcast as it is.
            index = build.add(build.mul(stmt.ref.index, 2), build.floormod(_members(stmt.ref)[-1], 2))
            return [Read(stmt.span, halves[stmt.var], stmt.ref.but(index=build.canonical(index), dtype="bf16"))]
        if isinstance(stmt, Store) and stmt.ref.buffer in used:
            bits = build.bitcast(stmt.value, "ui32")
            return [
                Store(stmt.span, stmt.ref.but(dtype="ui32"), stamp(build.or_(bits, build.shr(bits, 16)), stmt.span))
            ]
        return [stmt]

    return rewrite(block, change)


def unrounded_exponents(block: Block) -> Block:
    """For fast maths: `si32(ceil(log2(x)))` of the true logarithm, which takes fewer instructions than of a float's."""

    def change(_: Expr, node: Expr) -> Expr:
        if (node.op, node.dtype) == ("cast", "si32") and (ceil := node.args[0]).op == "ceil":
            if (ceil.args[0].op, ceil.dtype) == ("log2", "f32"):
                return stamp(build.make("exponent_above", ceil.args[0].args, "si32"), node.span)
        return node

    return map_nodes(block, change)
