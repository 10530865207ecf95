"""Converts 128 lanes of bfloat16 in two halves: to and from 8-bit floats, and from scales that it holds exactly.

A bfloat16 is the high half of an `f32`. So one interleave with zeros widens a register into two, and one deinterleave
narrows two that need no rounding. A `vcvt` would make the assembler spread all 128 lanes over two registers.
"""

from __future__ import annotations

from tilelang_pto.ir import build
from tilelang_pto.ir.expr import Expr, stamp
from tilelang_pto.ir.stmt import Block, Read, Ref, Stmt, Store, map_nodes, nodes, read, rewrite, walk
from tilelang_pto.isa import types
from tilelang_pto.isa.types import LANES

_BOTH = 2 * LANES


def _stored(value: Expr) -> Expr | None:
    """The `bf16` that the cast `value` rounds."""
    source = value.args[0] if value.op == "cast" else value
    source = source.args[0] if (source.op, source.dtype) == ("cast", "f32") else source
    return source if source.dtype == "bf16" else None


def _sites(block: Block) -> list[Read | Store]:
    return [stmt for stmt in walk(block) if isinstance(stmt, (Read, Store)) and not stmt.ref.buffer.is_register]


def _used_otherwise(block: Block) -> set[Expr]:
    """The nodes that something reads besides a cast to bfloat16."""
    used = {arg for node in nodes(block) if (node.op, node.dtype) != ("cast", "bf16") for arg in node.args}
    return used.union(*(stmt.exprs for stmt in walk(block)))


def through_bfloat16(block: Block) -> list[Read | Store]:
    """The accesses to 8-bit floats whose values come from bfloat16, or are used as that alone."""
    sites = [site for site in _sites(block) if types.is_float8(site.ref.dtype)]
    used = _used_otherwise(block) if sites else set()
    return [site for site in sites if (site.var not in used if isinstance(site, Read) else _stored(site.value))]


def _halves(ref: Ref) -> list[Ref]:
    """The two halves of a whole run of 128 elements. Any other access has none."""
    if ref.offsets is not build.lane(_BOTH) or ref.active is not build.TRUE:
        return []
    first = ref.but(lanes=LANES, count=build.const(LANES), offsets=build.lane(LANES))
    return [first, first.but(index=build.canonical(build.add(ref.index, LANES)))]


def _high_halves(values: list[Expr]) -> Expr:
    first, second = (build.make("split", (build.cast(value, "f32"),), "ui16", _BOTH) for value in values)
    return build.bitcast(build.shuffle("deinterleave", first, second, 1), "bf16")


def _store(stmt: Stmt) -> list[Stmt]:
    source = _stored(stmt.value) if isinstance(stmt, Store) and types.is_float8(stmt.ref.dtype) else None
    if not isinstance(stmt, Store) or source is None or source.lanes != _BOTH:
        return [stmt]
    out: list[Stmt] = []
    for part, half in enumerate(_halves(stmt.ref)):
        pairs = build.shuffle("interleave", build.const(0, "ui16"), build.bitcast(source, "ui16"), part)
        value = build.rebuild(stmt.value, (build.make("join", (pairs,), "f32", LANES),))
        out.append(Store(stmt.span, half, stamp(value, stmt.span)))
    return out or [stmt]


def is_wide_product(node: Expr) -> bool:
    return (node.op, node.dtype) == ("mul", "bf16") and node.lanes > LANES


def convert_in_halves(block: Block) -> Block | None:
    """None if a product of over 64 lanes has a scale that only a `vcvt` could narrow."""
    products = [node for node in nodes(block) if is_wide_product(node)]
    if not products:
        return block
    scales = {arg.args[0] for node in products for arg in node.args if build.is_exact_cast(arg)}
    wanted, used = scales.union(s.var for s in through_bfloat16(block) if isinstance(s, Read)), _used_otherwise(block)
    narrowed: dict[Expr, Expr] = {}

    def load(stmt: Stmt) -> list[Stmt]:
        if not isinstance(stmt, Read) or stmt.var not in wanted or stmt.ref.buffer.is_register:
            return [stmt]
        ref, out = stmt.ref, list[Stmt]()
        if halves := _halves(ref):
            narrowed[stmt.var] = stamp(_high_halves([read(stmt.span, half, out) for half in halves]), stmt.span)
        elif ref.lanes == 1 and ref.dtype == "f32":
            high = build.canonical(build.add(build.mul(ref.index, 2), 1))
            narrowed[stmt.var] = read(stmt.span, ref.but(index=high, dtype="bf16", reach=None), out)
        return out if out and stmt.var not in used else [stmt, *out]

    def change(old: Expr, node: Expr) -> Expr:
        if (old.op, old.dtype) == ("cast", "bf16") and old.args[0] in narrowed:
            return narrowed[old.args[0]]
        if old in products and old.lanes == _BOTH:
            factors = (_high_halves([*x.args] * 2) if build.is_exact_cast(x) and x.lanes <= 1 else x for x in node.args)
            return build.rebuild(node, tuple(factors))
        return node

    block = rewrite(map_nodes(rewrite(block, load), change), _store)
    products = [node for node in nodes(block) if is_wide_product(node)]
    return None if any(build.is_exact_cast(arg) for node in products for arg in node.args) else block
