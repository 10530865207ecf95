"""What each `T.simd` instruction does with lanes and with UB.

These work on physical registers. A predicate has a bit for each byte, and a lane follows the bit of its first byte.
"""

from __future__ import annotations

import re
from collections.abc import Callable

from tilelang_pto.arith.formulas import FALSE, TRUE, Formula, equal, less
from tilelang_pto.arith.terms import ZERO, Term, constant
from tilelang_pto.transform.barriers import vmi
from tilelang_pto.transform.barriers.builder import Builder, Place, Shape
from tilelang_pto.transform.barriers.lanes import Edge, Value
from tilelang_pto.transform.barriers.model import LANE, REGISTER_BYTES, Kind
from tilelang_pto.transform.barriers.vmi import BLOCK_BYTES, Call, Result

_PREDICATE = Shape(REGISTER_BYTES, 1)
_PREDICATE_BYTES = {"NORM": 32, "US": 16, "DS": 64, "PK": 16}
REGISTER_ONLY = frozenset(
    "psel ppack punpack pintlv pdintlv vpack vunpack vsqz vusqz vcpadd vmull vaddc vsubc vaddcs vsubcs dhistv2 "
    "chistv2".split()
)
"""Instructions that touch no memory, and whose lanes are not followed: any lane of an operand counts as used."""


def knows(name: str) -> bool:
    return name in _HANDLERS or name in vmi.LANEWISE or name in REGISTER_ONLY


def read(builder: Builder, call: Call) -> Result:
    if call.name in _HANDLERS:
        return _HANDLERS[call.name](builder, call)
    if call.name in vmi.LANEWISE:
        return vmi.arithmetic(builder, call, call.values[:-1], _lanes(builder, call.values[-1], call.shape.width))
    if call.name in REGISTER_ONLY:
        return builder.mixing(call.shape, call.values)
    raise vmi.unknown_instruction(builder, f"T.simd.{call.name}")


def _lanes(builder: Builder, predicate: Value, width: int) -> Value:
    """A predicate as a mask on lanes of `width` bytes."""
    byte = LANE.term * width
    shape = Shape(REGISTER_BYTES // width, width)
    may, must = (formula.substitute({LANE: byte}) for formula in (predicate.may, predicate.must))
    return builder.value(shape, [Edge(predicate, first=byte)], may=may, must=must, is_mask=True)


def _predicate(builder: Builder, mask: Value) -> Value:
    """The reverse of `_lanes`."""
    lane, first = LANE.term // mask.width, equal(LANE.term % mask.width, 0)
    may, must = (formula.substitute({LANE: lane}) & first for formula in (mask.may, mask.must))
    return builder.value(_PREDICATE, [Edge(mask, first=lane)], may=may, must=must, is_mask=True)


def _constant_predicate(builder: Builder, call: Call) -> Value:
    """`pset`, `pge` and `update_mask`."""
    *count, bits = call.values
    assert bits.term is not None
    width = bits.term.offset // 8
    lanes = REGISTER_BYTES // width
    active: Formula | None
    if count:
        active = None if count[0].term is None else less(LANE.term, count[0].term)
    elif first := re.fullmatch(r"PAT_VL(\d+)", call.words[0]):
        active = less(LANE.term, int(first[1]))
    else:
        active = {
            "PAT_ALL": TRUE,
            "PAT_ALLF": FALSE,
            "PAT_H": less(LANE.term, lanes // 2),
            "PAT_Q": less(LANE.term, lanes // 4),
            "PAT_M3": equal(LANE.term % 3, 0),
            "PAT_M4": equal(LANE.term % 4, 0),
        }.get(call.words[0])
    mask = builder.lanewise(Shape(lanes, width), count, may=active or TRUE, must=active or FALSE)
    return _predicate(builder, mask)


def _logic(builder: Builder, call: Call) -> Value:
    *operands, mask = call.values
    return vmi.logic(builder, "and", [vmi.logic(builder, call.name[1:], operands), mask])


def _compare(builder: Builder, call: Call) -> Value:
    a, b, seed = call.values
    return _predicate(builder, vmi.compare(builder, call.words[0], a, b, _lanes(builder, seed, a.width)))


def _select(builder: Builder, call: Call) -> Value:
    chosen, other, predicate = call.values
    return builder.select(call.shape, _lanes(builder, predicate, chosen.width), chosen, other)


def _duplicate(builder: Builder, call: Call) -> Value:
    scalar, predicate = call.values
    mask = _lanes(builder, predicate, call.shape.width)
    return builder.lanewise(call.shape, [scalar, mask], term=call.shape.fit(scalar.term) if mask.must is TRUE else None)


def _duplicate_lane(builder: Builder, call: Call) -> Value:
    source, predicate = call.values
    lane = ZERO if "POS_LOWEST" in call.words else constant(source.lanes - 1)
    mask = _lanes(builder, predicate, source.width)
    return builder.value(call.shape, [Edge(source, mask.may, lane), Edge(mask)])


def _convert(builder: Builder, call: Call) -> Value:
    """A conversion stays inside the bytes of the wider lane, which that lane's predicate bits govern."""
    source, predicate = call.values
    width = max(source.width, call.shape.width)
    byte = LANE.term * call.shape.width // width * width
    active = FALSE
    for offset in range(width):
        active |= predicate.may.substitute({LANE: byte + offset})
    edges = Edge(source, active, byte // source.width, width // source.width), Edge(predicate, first=byte, run=width)
    return builder.value(call.shape, edges)


def _reduce(builder: Builder, call: Call) -> Value:
    source, predicate = call.values
    total = builder.reduce(call.name, Shape(), source, _lanes(builder, predicate, source.width), 1)
    return builder.lanewise(call.shape, [total])


def _load(builder: Builder, call: Call) -> Result:
    pointer, *step = call.values
    width = call.shape.width
    form = call.words[0].partition("_")[0]
    element: Term | None = {
        "NORM": LANE.term,
        "BRC": ZERO,
        "US": LANE.term // 2,
        "DS": LANE.term * 2,
        "UNPK": LANE.term // 2,
        "UNPK4": LANE.term // 4,
        "BLK": LANE.term % (BLOCK_BYTES // width),
        "E2B": LANE.term // (BLOCK_BYTES // width),
    }.get(form)
    value = builder.load(Kind.VLD, call.shape, Place(pointer, element and element * width, width))
    return (value, vmi.advanced(builder, pointer, step[0], width)) if step else value


def _load_pair(builder: Builder, call: Call) -> tuple[Value, Value]:
    """One instruction reads both registers, so the model has one load whose lanes are pairs of elements."""
    pointer, *offset = call.values
    width = call.shape.width
    if offset:
        pointer = vmi.advanced(builder, pointer, offset[0], width)
    pairs = builder.load(Kind.VLD, call.shape, Place(pointer, LANE.term * (2 * width), 2 * width))
    return builder.lanewise(call.shape, [pairs]), builder.lanewise(call.shape, [pairs])


def _store(builder: Builder, call: Call) -> None:
    pointer, value, predicate = call.values
    form, _, suffix = call.words[0].partition("_B")
    width = int(suffix) // 8 if suffix.isdigit() else value.width
    kept = {"NORM": width, "ONEPT": width, "1PT": width, "PK": width // 2, "PK4": width // 4}.get(form)
    if form == "NORM":
        width = kept = value.width  # the printer takes the width from the value
    data = builder.lanewise(Shape(REGISTER_BYTES // width, width), [value], selects=value.selects)
    mask = _lanes(builder, predicate, width)
    if form in ("ONEPT", "1PT"):
        mask.may = less(LANE.term, 1)
    builder.store(Kind.VST, data, Place(pointer, LANE.term * kept if kept else None, kept or width), mask)


def _store_pair(builder: Builder, call: Call) -> None:
    pointer, even, odd = call.values
    pairs = builder.lanewise(Shape(even.lanes, even.width), [even, odd])
    builder.store(Kind.VST, pairs, Place(pointer, LANE.term * (2 * even.width), 2 * even.width))


def _store_blocks(builder: Builder, call: Call) -> Value:
    """`vsstb`. The low half of the stride counts blocks too: it moves the pointer afterwards, or else the store."""
    value, pointer, stride, predicate = call.values
    assert stride.term is not None
    low = builder.lanewise(Shape(), [stride], term=stride.term % (1 << 16))
    moved = vmi.advanced(builder, pointer, low, BLOCK_BYTES)
    offset = vmi.strided(BLOCK_BYTES // value.width, stride.term // (1 << 16) % (1 << 16) * BLOCK_BYTES, value.width)
    mask = vmi.any_lane_of(builder, _lanes(builder, predicate, value.width))
    builder.store(Kind.VST, value, Place(pointer if call.words else moved, offset, value.width), mask)
    return moved


def _load_predicate(builder: Builder, call: Call) -> Value:
    place = Place(call.values[0], ZERO, _PREDICATE_BYTES[call.words[0]])
    return builder.lanewise(_PREDICATE, [builder.load(Kind.VLD, Shape(), place)], is_mask=True)


def _store_predicate(builder: Builder, call: Call) -> None:
    pointer, predicate = call.values
    builder.store(Kind.VST, builder.mixing(Shape(), [predicate]), Place(pointer, ZERO, _PREDICATE_BYTES[call.words[0]]))


def _gather(builder: Builder, call: Call) -> Value:
    pointer, offsets, predicate = call.values
    mask = _lanes(builder, predicate, offsets.width)
    return builder.load(Kind.VLD, call.shape, vmi.indexed(builder, pointer, offsets, mask), [offsets, mask], mask.may)


def _gather_blocks(builder: Builder, call: Call) -> Value:
    pointer, *inputs = call.values
    for operand in inputs:
        builder.use(operand)
    return builder.load(Kind.VLD, call.shape, Place(pointer, None, BLOCK_BYTES), [builder.mixing(Shape(), inputs)])


def _scatter(builder: Builder, call: Call) -> None:
    value, pointer, offsets, predicate = call.values
    mask = _lanes(builder, predicate, offsets.width)
    data = builder.lanewise(Shape(offsets.lanes, offsets.width), [value])
    builder.store(Kind.VST, data, vmi.indexed(builder, pointer, offsets, mask), mask)


_HANDLERS: dict[str, Callable[[Builder, Call], Result]] = {
    "vld": _load,
    "vld2": _load_pair,
    "vsts": _store,
    "vst2": _store_pair,
    "vsstb": _store_blocks,
    "pld": _load_predicate,
    "pst": _store_predicate,
    "vgather2": _gather,
    "vgatherb": _gather_blocks,
    "vscatter": _scatter,
    "mem_bar": lambda builder, call: builder.barrier(call.words[0]),
    "vci": vmi.ramp,
    "vdup": _duplicate,
    "vdupv": _duplicate_lane,
    "vcvt": _convert,
    "vsel": _select,
    "vselr": vmi.select_lanes,
    **dict.fromkeys(("pset", "pge", "update_mask"), _constant_predicate),
    **dict.fromkeys(("pand", "por", "pxor", "pnot"), _logic),
    **dict.fromkeys(("vcmp", "vcmps"), _compare),
    **dict.fromkeys(("vintlv", "vdintlv"), vmi.interleave),
    **dict.fromkeys(("vcadd", "vcmax", "vcmin", "vcgadd", "vcgmax", "vcgmin"), _reduce),
}
