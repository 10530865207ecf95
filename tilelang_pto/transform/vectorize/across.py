"""Expressions that combine lanes."""

from __future__ import annotations

from tilelang_pto.ir import build
from tilelang_pto.ir.expr import Expr
from tilelang_pto.isa import types
from tilelang_pto.isa.types import LANES
from tilelang_pto.transform.vectorize.plans import FOLDED_LANES, GROUPS


def anywhere(mask: Expr, lanes: int) -> Expr:
    """Whether `mask` holds in some lane."""
    if mask.lanes <= 1:
        return mask
    if mask.op == "first":
        return build.lt(0, mask.args[0])
    return build.lt(0, build.reduce("max", build.cast(mask, "si32"), build.TRUE, lanes))


def chosen(value: Expr, mask: Expr, otherwise: Expr, lanes: int) -> Expr:
    """The value that the lanes of `mask` agree on, or `otherwise` if there are none."""
    if value.lanes > 1:
        wide = "si32" if value.dtype == "bool" else types.widened(value.dtype)
        bits = build.reduce("max", build.bitcast(build.cast(value, wide), "si32"), mask, lanes)
        value = build.cast(build.bitcast(bits, wide), value.dtype, saturate=False)
    return build.select(anywhere(mask, lanes), value, otherwise)


def prefix(reduction: str, value: Expr) -> Expr:
    """The inclusive scan of 64 lanes, in six steps of doubling distance."""
    lane = build.lane(LANES)
    for distance in (1, 2, 4, 8, 16, 32):
        earlier = build.permute(value, build.maximum(build.sub(lane, distance), 0))
        value = build.select(build.lt(lane, distance), value, build.op(reduction, earlier, value))
    return value


def folded(reduction: str, vectors: list[Expr], groups: int) -> Expr:
    """The reduction of each of `groups` runs of lanes, which lie one after the other in `vectors`."""
    while len(vectors) > 1:
        pairs = zip(vectors[0::2], vectors[1::2], strict=True)
        vectors = [build.op(reduction, *(build.shuffle("deinterleave", a, b, n) for n in (0, 1))) for a, b in pairs]
    if groups == FOLDED_LANES:
        return vectors[0]
    return build.reduce(reduction, vectors[0], build.TRUE, FOLDED_LANES, groups)


def within_groups(index: Expr, lanes: int) -> Expr:
    """`index` with the number of the group spelled as a function of the lane, so that rows can join up."""
    return build.at_lanes(index, GROUPS, build.floordiv(build.lane(lanes), lanes // GROUPS))
