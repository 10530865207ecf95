"""Scales by a power of two in bfloat16, 128 lanes to a register, between types that are no wider than that.

Before:  s[g] = exp2(e[g])  ...  y[j] = fp8(f32(x[j]) * s[j // 32])
After:   s[2 * g] = s[2 * g + 1] = both halves exp2(e[g])  ...  y[j] = fp8(x[j] * half j % 2 of s[j // 16])

Only the exponent changes, so both products overflow together, and agree on zeros, infinities and NaN. Below 2**-126
the narrow one rounds: as the cast to bfloat16 would, and to a value that is still a zero of that sign in 8 or 4 bits.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

from tilelang_pto.ir import build, codes
from tilelang_pto.ir.expr import Expr, Var, stamp
from tilelang_pto.ir.stmt import Block, Buffer, Declare, Read, Ref, Stmt, Store, map_nodes, nodes, rewrite, walk
from tilelang_pto.isa import types

_LEAST_EXPONENT = -133
"""Of a bfloat16."""
_WORD_LANES = 16
"""An expanding load spreads each of 8 words over this many lanes of bfloat16."""
_GROUP_SIZES = (16, 32, 64)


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


def _signed(x: Expr) -> tuple[bool, Expr]:
    """Whether `x` is a negation, and what it is without that."""
    return (True, x.args[0]) if x.op == "neg" else (False, x)


def _is_power(value: Expr) -> bool:
    """Whether an `f32` is a power of two that bfloat16 holds, or else a zero, an infinity or the plain NaN."""
    if value.op == "select" and value.args[2] is build.const(math.nan, "f32"):
        return _is_power(value.args[1])
    if value.op == "exp2":
        negated, size = _signed(value.args[0])
        if size.op == "cast" and (n := size.args[0]).dtype == "si32":
            return bool((-n.hi if negated else n.lo) >= _LEAST_EXPONENT or _reach(n) <= -_LEAST_EXPONENT)
    shifted = value.op == "bitcast" and value.args[0].op == "shl" and value.args[0].args[1].equals(23)
    return shifted or (value.op, value.attr) == ("decode", codes.E8M0)


def _factors(node: Expr) -> Iterator[tuple[Expr, Expr]]:
    """A value that bfloat16 holds and its scale, if `node` rounds their product to bfloat16 or to fewer bits."""
    narrows = node.op == "cast" and (node.dtype == "bf16" or types.is_float8(node.dtype))
    if (narrows or (node.op, node.attr) == ("encode", codes.FP4)) and (product := node.args[0]).op == "mul":
        for value, scale in (product.args, product.args[::-1]) if product.dtype == "f32" else ():
            if value.op == "cast" and (value.args[0].dtype == "bf16" or types.is_float8(value.args[0].dtype)):
                yield value.args[0], scale


def _group(ref: Ref) -> Expr | None:
    """The number of the group, if short runs of a counter's values read one element, and the next run the next."""
    quotients = (atom for atom, step in ref.form.terms.items() if atom.op == "floordiv" and step == 1)
    groups = [atom for atom in quotients if isinstance(atom.args[0], Var) and atom.args[1].is_const]
    return groups[-1] if groups and groups[-1].args[1].attr in _GROUP_SIZES else None


def _tables(block: Block) -> dict[Buffer, int]:
    """The region's own buffers that hold such powers alone, each with the words that an element is to take.

    That is 0 for a table that is not read by short groups, which stays as it is.
    """
    sites: dict[Buffer, list[Read | Store]] = {}
    for stmt in walk(block):
        if isinstance(stmt, (Read, Store)) and stmt.ref.buffer.space == "local":
            sites.setdefault(stmt.ref.buffer, []).append(stmt)
    tables = {}
    for buffer, uses in sites.items():
        groups = (_group(use.ref) for use in uses if isinstance(use, Read))
        words = {group.args[1].attr // _WORD_LANES if group else 0 for group in groups}
        powers = all(not use.reduction and _is_power(use.value) for use in uses if isinstance(use, Store))
        if powers and len(words) == 1 and {buffer.dtype, *(use.ref.dtype for use in uses)} == {"f32"}:
            tables[buffer] = words.pop()
    return tables


def _in_words(stmt: Read | Store, table: Buffer, words: int) -> Iterator[Stmt]:
    """An access to `table`. Both halves of a word have the value, so that it is broadcast as it is."""
    ref = stmt.ref.but(buffer=table, reach=None)
    if isinstance(stmt, Store):
        bits = build.bitcast(stmt.value, "ui32")
        both = stamp(build.or_(bits, build.shr(bits, 16)), stmt.span)
        for copy in range(words):
            index = build.canonical(build.add(build.mul(ref.index, words), copy))
            yield Store(stmt.span, ref.but(index=index, dtype="ui32"), both)
    elif group := _group(ref):
        member, row = group.args[0], build.mul(build.sub(ref.index, group), words)
        word = build.add(row, build.floordiv(member, group.args[1].attr // words))
        index = build.canonical(build.add(build.mul(word, 2), build.floormod(member, 2)))
        yield stmt.but(ref=ref.but(index=index, dtype="bf16"))


def scale_in_bfloat16(block: Block, spare_bytes: int) -> Block:
    """If the tables have no room to grow, an element keeps one word, which serves all but the 8-bit floats."""
    tables = _tables(block)
    own = sum(s.buffer.nbytes for s in walk(block) if isinstance(s, Declare) and not s.buffer.is_register)
    if own + sum(old.nbytes * (words - 1) for old, words in tables.items() if words) > spare_bytes:
        has_float8 = any(types.is_float8(node.dtype) for node in nodes(block))
        tables = {old: min(words, 1) for old, words in tables.items() if words < 2 or not has_float8}
    scales = {s.var: s.ref.buffer for s in walk(block) if isinstance(s, Read) and s.ref.buffer in tables}
    found = nodes(block)
    products = {node: pair for node in found for pair in _factors(node) if pair[1] in scales or _is_power(pair[1])}
    if not products:
        return block
    used = {scales[scale] for _, scale in products.values() if isinstance(scale, Var) and tables[scales[scale]]}
    moved = {old: old.but(size=old.size * tables[old], home=None) for old in used}
    halves: dict[Expr, Var] = {var: Var(var.name, "bf16", var.lanes) for var, table in scales.items() if table in used}
    done = {var: build.cast(half, "f32") for var, half in halves.items()}
    for node in (node for node in found if node not in halves):
        if node in products:
            value, scale = (done[factor] for factor in products[node])
            product = build.mul(build.cast(value, "bf16"), build.exact_cast(scale, "bf16"))
            done[node] = stamp(build.rebuild(node, (product,)), node.span)
        else:
            done[node] = build.rebuild(node, tuple(done[arg] for arg in node.args))

    def change(stmt: Stmt) -> Iterable[Stmt]:
        stmt = stmt.map(done.__getitem__)
        if isinstance(stmt, Read):
            stmt = stmt.but(var=halves.get(stmt.var, stmt.var))
        if isinstance(stmt, (Read, Store)) and stmt.ref.buffer in used:
            return _in_words(stmt, moved[stmt.ref.buffer], tables[stmt.ref.buffer])
        return [stmt.but(buffer=moved[stmt.buffer]) if isinstance(stmt, Declare) and stmt.buffer in used else stmt]

    return rewrite(block, change)


def integer_exponents(block: Block) -> Block:
    """Takes `exp2` of a float `ceil(log2(x))`, or of its negation, through an integer. That loses only a NaN."""

    def change(_: Expr, node: Expr) -> Expr:
        if (node.op, node.dtype) != ("exp2", "f32"):
            return node
        negated, ceil = _signed(node.args[0])
        if ceil.op != "ceil" or ceil.args[0].op != "log2":
            return node
        whole = build.cast(build.cast(ceil, "si32"), "f32")
        power = build.op("exp2", build.op("neg", whole) if negated else whole)
        return stamp(build.select(build.le(0.0, ceil.args[0].args[0]), power, math.nan), node.span)

    return map_nodes(block, change)


def unrounded_exponents(block: Block) -> Block:
    """For fast maths: `si32(ceil(log2(x)))` of the true logarithm, which takes fewer instructions than of a float's."""

    def change(_: Expr, node: Expr) -> Expr:
        if (node.op, node.dtype) == ("cast", "si32") and (ceil := node.args[0]).op == "ceil":
            if (ceil.args[0].op, ceil.dtype) == ("log2", "f32"):
                return stamp(build.make("exponent_above", ceil.args[0].args, "si32"), node.span)
        return node

    return map_nodes(block, change)
