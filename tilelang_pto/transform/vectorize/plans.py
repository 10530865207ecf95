"""The ways in which a loop nest can take the lanes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from tilelang_pto.ir import build
from tilelang_pto.ir.expr import postorder
from tilelang_pto.ir.stmt import Buffer, For, If, Loop, Read, Store, While, clone, loop_var, nodes
from tilelang_pto.isa import types
from tilelang_pto.transform.analysis.cost import code_size
from tilelang_pto.transform.analysis.dependence import accesses
from tilelang_pto.transform.optimize.interchange import sole_loop
from tilelang_pto.transform.vectorize.halves import through_bfloat16

GROUPS = 8
"""Groups that one grouped reduction or broadcast handles."""
FOLDED_LANES = 256
"""Two registers of 16-bit values, whose even and odd lanes one load tells apart."""
_FOLDED_SIZES = {FOLDED_LANES: (2, 4, 8, 16, 32), GROUPS: (64, 128, 256)}
"""For so many groups to a vector, the sizes of those that are folded. Larger ones would take too much code."""
_LONG_BODY = 32
_USE_TABLE = ("sin", "cos")
"""Their expansions look up a register, which works at 64 lanes only."""


class NoPlan(Exception):
    """The plan being tried needs an instruction that the machine lacks."""


class Plan(NamedTuple):
    """`loop` runs `step` iterations to a vector of `lanes` lanes. With 8 lanes, its inner loops fill the groups."""

    loop: For
    lanes: int
    step: int
    mixed: bool = False
    """Whether more than 64 lanes hold values of several widths. What is left over then runs 64 at a time."""
    folds: bool = False
    """Whether each lane is a group, which its inner loops reduce by combining neighbours again and again."""


def _flattened(outer: For) -> tuple[For, int] | None:
    """`outer` and the loop inside it as one loop, and the inner extent."""
    found = sole_loop(outer.body)
    if found is None or not found[0].trips or outer.limit * found[0].trips >= 2**31 and outer.trips:
        return None
    inner, body = found
    width = inner.limit
    var = loop_var(f"{outer.var.name}, {inner.var.name}", min(outer.limit * width, 2**31 - 1))
    body = clone(body, {outer.var: build.floordiv(var, width), inner.var: build.floormod(var, width)}, rename=False)
    return outer.but(var=var, extent=build.mul(outer.extent, width), body=body), width


def _element_bits(loop: For) -> int | None:
    """The width of all the data in a loop without inner loops, if it has just one and needs no widening."""
    if any(isinstance(stmt, Loop) for stmt in loop.flat):
        return None
    data = [
        stmt.value if isinstance(stmt, Store) else stmt.condition for stmt in loop.flat if isinstance(stmt, (Store, If))
    ]
    values = [node for node in postorder(data) if node.dtype != "bool"]
    refs = [stmt.ref for stmt in loop.flat if isinstance(stmt, (Read, Store))]
    widths = {
        types.bits(dtype) for dtype in {*(node.dtype for node in values), *(ref.dtype for ref in refs)} - {"bool"}
    }
    if len(widths) != 1 or any(ref.buffer.packed for ref in refs):
        return None
    branches = any(isinstance(stmt, If) or (isinstance(stmt, Store) and stmt.reduction) for stmt in loop.flat)
    native = not branches and all(not node.args or types.is_native(node.op, node.dtype) for node in values)
    return widths.pop() if native or widths == {32} else None


def _wide_lanes(loop: For, preferred: int, shared: set[Buffer]) -> int | None:
    """More than 64 lanes suit a loop of one width, unless its values would then not line up with another loop's."""
    bits = _element_bits(loop)
    if bits is None or loop.kind == "scan":
        return None
    lanes = preferred if bits == 32 else types.LANES * 32 // bits
    long_and_narrow = bits < 32 and loop.limit > 24 * types.LANES
    fills = loop.limit >= (lanes if bits == 32 else types.LANES + 1)
    return lanes if lanes > types.LANES and fills and (long_and_narrow or shared.isdisjoint(accesses(loop))) else None


def _mixed_lanes(loop: For) -> int | None:
    """Values of several widths take more than 64 lanes where that saves a shuffle, a scatter or a conversion.

    That is where 8 runs of lanes each have an address of their own, where 16-bit values are reduced as they are,
    and where 4-bit codes are converted, or 8-bit floats for the sake of arithmetic in bfloat16.
    """
    if loop.kind != "parallel" or any(isinstance(stmt, (If, While)) for stmt in loop.flat):
        return None
    sites = [stmt for stmt in loop.flat if isinstance(stmt, (Read, Store))]
    atoms = (atom for site in sites for atom in site.ref.form.terms if atom.op == "floordiv")
    runs = (atom for top in atoms for atom in postorder([top]) if atom.op == "floordiv" and loop.var in atom.free)
    wanted = {GROUPS * atom.args[1].attr for atom in runs if atom.args[1].is_const} & {128, 256}
    updates = [site for site in sites if isinstance(site, Store) and site.reduction]
    packed = [site for site in sites if site.ref.buffer.packed]
    if any((node.op, node.dtype) == ("mul", "bf16") for node in nodes(loop.body)):
        packed += through_bfloat16(loop.body)
    if not wanted and (
        packed or any(site.ref.dtype == "ui16" and site.reduction in ("min", "max") for site in updates)
    ):
        wanted = {128}
    # The assembler unpacks two registers of codes with twice the conversions, and shuffles.
    lanes = 128 if any(isinstance(site, Read) for site in packed) else max(wanted, default=0)
    if not lanes or (loop.trips or 0) < lanes or any(site.ref.mask is not build.TRUE for site in sites):
        return None
    # The assembler widens bytes to words only in one register or in four, and then not into a reduction.
    converted = {site.var if isinstance(site, Read) else site.value for site in packed}
    has_bytes = any(node.dtype != "bool" and types.bits(node.dtype) == 8 for node in {*nodes(loop.body)} - converted)
    return None if has_bytes and (lanes == 128 or updates) else lanes


def _group_size(loop: For) -> int | None:
    """The trips of the loops inside `loop`, if all are parallel and agree on them."""
    inner = (stmt for stmt in loop.body if stmt.blocks)
    sizes = {stmt.trips if isinstance(stmt, For) and stmt.kind == "parallel" else None for stmt in inner}
    return sizes.pop() if len(sizes) == 1 else None


def _groups_fit(loop: For) -> bool:
    """An integer division needs a wide multiply, which does not exist for the 8 lanes that hold the groups."""
    values = postorder(stmt.value for stmt in loop.body if isinstance(stmt, Store))
    divides = any(node.op.startswith(("floor", "trunc", "mulhi")) and types.is_integer(node.dtype) for node in values)
    return not divides and (loop.trips or 0) >= GROUPS


def _folded_groups(loop: For) -> int | None:
    """How many groups to take at a time, if all that the inner loops do is find extremes of 16-bit integers."""
    for stmt in (stmt for each in loop.body for stmt in each.flat):
        if isinstance(stmt, Store):
            fits = stmt.ref.buffer.is_register and stmt.ref.dtype == "ui16" and stmt.reduction in ("min", "max")
        else:
            fits = isinstance(stmt, Read) and types.bits(stmt.ref.dtype) == 16 and not stmt.ref.buffer.is_register
        if not fits:
            return None
    found = (groups for groups, sizes in _FOLDED_SIZES.items() if _group_size(loop) in sizes)
    return next((groups for groups in found if (loop.trips or 0) >= groups), None)


def _groups_only_spill(flat: For) -> bool:
    """Over contiguous data, groups are merely a wider vector, for which a long body lacks the registers."""
    refs = (use.ref for uses in accesses(flat).values() for use in uses)
    return all(ref.form.terms == {flat.var: 1} for ref in refs) and code_size(flat.body) > _LONG_BODY


def plans(loop: For, preferred: int, shared: set[Buffer]) -> Iterator[Plan]:
    """The plans whose lanes start at `loop`, those to prefer at equal cost first."""
    row = 1
    stored = (expr for stmt in loop.flat for expr in stmt.exprs)
    any_width = not any(node.op in _USE_TABLE for node in postorder(stored))
    while True:
        wide = _wide_lanes(loop, preferred, shared)
        if wide and any_width:
            yield Plan(loop, wide, wide)
        if any_width and (mixed := _mixed_lanes(loop)) and mixed != wide:
            yield Plan(loop, mixed, mixed, mixed=True)
        yield Plan(loop, types.LANES, types.LANES)
        if row < types.LANES and types.LANES % row:
            yield Plan(loop, types.LANES, types.LANES // row * row)
        if loop.kind != "parallel":
            return
        flat = _flattened(loop)
        if any_width and _groups_fit(loop):
            if groups := _folded_groups(loop):
                yield Plan(loop, groups, groups, folds=True)
            if _group_size(loop) in (8, 16, 32) and not (flat and _groups_only_spill(flat[0])):
                yield Plan(loop, GROUPS, GROUPS)
        if flat is None:
            return
        loop, row = flat
