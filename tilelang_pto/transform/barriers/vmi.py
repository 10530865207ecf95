"""What each `T.vmi` instruction does with lanes and with UB."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from tilelang_pto.arith.formulas import COMPARE, FALSE, TRUE, less, non_negative
from tilelang_pto.arith.terms import ARITHMETIC, ZERO, Term, apply, constant
from tilelang_pto.diagnostics import VectorizeError, refusal
from tilelang_pto.transform.barriers.builder import Builder, Place, Shape, aligned
from tilelang_pto.transform.barriers.lanes import Edge, Value
from tilelang_pto.transform.barriers.model import LANE, Kind

BLOCK_BYTES = 32


class Call(NamedTuple):
    """An instruction with its operands read. The positional ones are split into `values` and text `words`."""

    name: str
    shape: Shape
    values: list[Value]
    words: list[str]
    keywords: dict[str, Any]
    is_mask: bool

    def number(self, keyword: str, default: int) -> int:
        value = self.keywords.get(keyword)
        return default if value is None else value.term.offset


Result = Value | tuple[Value, Value] | None

LANEWISE = frozenset(
    "vadd vsub vmul vdiv vmax vmin vand vor vxor vnot vshl vshr vabs vneg vrelu vexp vln vsqrt vadds vmuls vmaxs vmins "
    "vshls vshrs vexpdif vaxpy vlrelu vprelu vmula vmadd vabsdif".split()
)
WITH_KEYWORDS = frozenset(("vload", "vstore", "create_mask", "vci", "vcvt"))
"""The instructions whose keywords matter here."""
# The lane that a masked multiply-add leaves out may keep the accumulator, which is this operand.
_ACCUMULATOR = {"vmula": 0, "vaxpy": 1}


def read(builder: Builder, call: Call) -> Result:
    if call.name in _HANDLERS:
        return _HANDLERS[call.name](builder, call)
    if call.name in LANEWISE and call.is_mask:
        return logic(builder, call.name[1:], call.values)
    if call.name in LANEWISE:
        masked = call.values[-1].is_mask
        return arithmetic(builder, call, call.values[: -1 if masked else None], call.values[-1] if masked else None)
    raise unknown_instruction(builder, f"T.vmi.{call.name}")


def unknown_instruction(builder: Builder, name: str) -> VectorizeError:
    return refusal(
        "unknown-call",
        builder.span,
        f"the barriers for {name} cannot be placed",
        cause="the barrier pass does not know which lanes and which bytes of UB it uses",
        fix="write it with other instructions, or place the barriers yourself under options(barriers=False)",
    )


def arithmetic(builder: Builder, call: Call, operands: list[Value], mask: Value | None) -> Value:
    """A lane-wise instruction. The lanes that its mask leaves out become zero."""
    function = ARITHMETIC.get(call.name[1:]) or ARITHMETIC.get(call.name[1:].removesuffix("s"))
    term = None
    if function and all(operand.term is not None for operand in operands):
        term = _masked(call.shape.fit(function(*(operand.term for operand in operands))), mask)
    lanes, active = call.shape.lanes, mask.may if mask else TRUE
    edges = [aligned(x, lanes, TRUE if _ACCUMULATOR.get(call.name) == k else active) for k, x in enumerate(operands)]
    edges += [aligned(mask, lanes)] if mask else []
    return builder.value(call.shape, edges, term=term, zeroed=(call.name, ~active))


def _masked(term: Term | None, mask: Value | None) -> Term | None:
    if term is None or mask is None:
        return term
    return apply("choose", mask.must.margin(), term, ZERO) if mask.may == mask.must else None


def logic(builder: Builder, name: str, operands: list[Value]) -> Value:
    """`and`, `or`, `xor` or `not` of masks or of scalar booleans."""
    a, b = operands[0], operands[-1]
    when = [TRUE, TRUE]
    if name == "and":
        may, must, when = a.may & b.may, a.must & b.must, [b.may, a.may]
    elif name == "or":
        may, must, when = a.may | b.may, a.must | b.must, [~b.must, ~a.must]
    elif name == "xor":
        may, must = a.may & ~b.must | ~a.must & b.may, a.must & ~b.may | ~a.may & b.must
    else:
        may, must = ~a.must, ~a.may
    if may.size + must.size > 200:
        may, must = TRUE, FALSE
    shape = Shape(a.lanes, max(a.width, b.width))
    return builder.value(shape, map(Edge, operands, when), may=may, must=must, is_mask=True)


def compare(builder: Builder, name: str, a: Value, b: Value, seed: Value) -> Value:
    may, must = seed.may, FALSE
    if a.term is not None and b.term is not None:
        holds = COMPARE[name[-2:].lower()](a.term, b.term)
        may, must = seed.may & holds, seed.must & holds
    edges = aligned(a, a.lanes, seed.may), aligned(b, a.lanes, seed.may), aligned(seed, a.lanes)
    return builder.value(Shape(a.lanes, a.width), edges, may=may, must=must, is_mask=True)


def _create_mask(builder: Builder, call: Call) -> Value:
    (count,) = call.values
    lane = LANE.term % (call.shape.lanes // call.number("group", 1)) if call.keywords.get("group") else LANE.term
    assert count.term is not None
    active = TRUE if count.term.low >= call.shape.lanes else less(lane, count.term)
    return builder.lanewise(Shape(call.shape.lanes, 1), [count], may=active, must=active, is_mask=True)


def ramp(builder: Builder, call: Call) -> Value:
    """A descending ramp is left unknown: the documents disagree on where it starts."""
    base = call.values[0]
    ascending = str(call.keywords.get("order") or next(iter(call.words), "ASC")).upper() in ("ASC", "INC_ORDER")
    term = call.shape.fit(base.term + LANE.term) if base.term is not None and ascending else None
    return builder.lanewise(call.shape, [base], term=term)


def _broadcast(builder: Builder, call: Call) -> Value:
    (source,) = call.values
    edge = aligned(source, call.shape.lanes)
    term = source.term and source.term.substitute({LANE: edge.first or LANE.term})
    return builder.value(call.shape, [edge], term=call.shape.fit(term))


def convert(builder: Builder, call: Call) -> Value:
    source, term, shape = call.values[0], call.values[0].term, call.shape
    if term is None or shape.signed is None:
        term = None
    elif source.lanes != shape.lanes:
        term = _regrouped(term, source.width, shape.width)
    elif call.name == "vcvt" and shape.width < source.width and call.keywords.get("saturate") != "NOSAT":
        limit = 1 << 8 * shape.width - shape.signed
        term = apply("min", apply("max", term, constant(-limit * shape.signed)), constant(limit - 1))
    return builder.lanewise(shape, [source], term=shape.fit(term))


def _regrouped(term: Term, old: int, new: int) -> Term:
    """The same little-endian bytes in lanes of `new` bytes rather than `old`, before they are cut to that width."""
    if new > old:
        pieces = (term.substitute({LANE: LANE.term * (new // old) + k}) % (1 << 8 * old) for k in range(new // old))
        return sum((piece * (1 << 8 * old * k) for k, piece in enumerate(pieces)), ZERO)
    count = old // new
    result = whole = term.substitute({LANE: LANE.term // count})
    for k in range(1, count):
        result = apply("choose", LANE.term % count - k, whole // (1 << 8 * new * k), result)
    return result


def _multiply_long(builder: Builder, call: Call) -> tuple[Value, Value]:
    a, b, mask = call.values
    halves: list[Term | None] = [None, None]
    if a.term is not None and b.term is not None:
        halves = [a.term * b.term, a.term * b.term // (1 << 32)]
    edges = Edge(a, mask.may), Edge(b, mask.may), Edge(mask)
    low, high = (builder.value(call.shape, edges, term=_masked(call.shape.fit(half), mask)) for half in halves)
    return low, high


def _halves(builder: Builder, call: Call) -> tuple[Value, Value]:
    return builder.lanewise(call.shape, call.values), builder.lanewise(call.shape, call.values)


def select_lanes(builder: Builder, call: Call) -> Value:
    source, index = call.values
    if index.term is None:
        return builder.value(call.shape, [Edge(source, first=ZERO, run=source.lanes), Edge(index)])
    term = source.term and source.term.substitute({LANE: index.term % source.lanes})
    return builder.value(call.shape, [Edge(source, first=index.term), Edge(index)], term=call.shape.fit(term))


def interleave(builder: Builder, call: Call) -> tuple[Value, Value]:
    """`vintlv` and `vdintlv`. Lane `LANE` of a result comes from `a` where a test holds, and else from `b`."""
    a, b = call.values[:2]
    lanes, results = call.shape.lanes, []
    for half in (0, 1):
        if call.name == "vintlv":
            test = (LANE.term % 2) * -1
            from_a = from_b = LANE.term // 2 + half * lanes // 2
        else:
            test = LANE.term * -1 + (lanes // 2 - 1)
            from_a, from_b = LANE.term * 2 + half, LANE.term * 2 + (half - lanes)
        term = None
        if a.term is not None and b.term is not None:
            term = apply("choose", test, a.term.substitute({LANE: from_a}), b.term.substitute({LANE: from_b}))
        edges = [Edge(a, non_negative(test), from_a), Edge(b, ~non_negative(test), from_b)]
        edges += [Edge(mask, FALSE) for mask in call.values[2:]]
        results.append(builder.value(call.shape, edges, term=call.shape.fit(term)))
    return results[0], results[1]


def _reduce(builder: Builder, call: Call) -> Value:
    return builder.reduce(call.name, call.shape, call.values[0], call.values[1], call.shape.lanes)


def _histogram(builder: Builder, call: Call) -> Value:
    total, source, mask = call.values
    counts = builder.reduce(call.name, Shape(), source, mask, 1)
    return builder.lanewise(call.shape, [total, counts])


def _place(builder: Builder, call: Call, pointer: Value, offset: Value, lanes: int, width: int) -> Place:
    """The address of each lane of a plain, grouped or block-strided access."""
    pointer = advanced(builder, pointer, offset, width)
    stride, block_stride = call.keywords.get("stride"), call.keywords.get("block_stride")
    if stride is not None:
        each, step = lanes // call.number("group", 1), stride.term * width
    elif block_stride is not None:
        each, step = BLOCK_BYTES // width, block_stride.term * BLOCK_BYTES
    else:
        return Place(pointer, LANE.term * width, width)
    return Place(pointer, strided(each, step, width), width)


def strided(each: int, step: Term, width: int) -> Term:
    """Byte offsets of rows of `each` lanes that start `step` bytes apart."""
    return LANE.term * width + LANE.term // each * (step - each * width)


def advanced(builder: Builder, pointer: Value, offset: Value, width: int) -> Value:
    if offset.term == ZERO:
        return pointer
    term = pointer.term + offset.term * width if pointer.term is not None and offset.term is not None else None
    return builder.lanewise(Shape(1, pointer.width), [pointer, offset], term=term, buffer=pointer.buffer, in_ub=True)


def _load(builder: Builder, call: Call) -> Value:
    pointer, offset = call.values
    return builder.load(
        Kind.VLD, call.shape, _place(builder, call, pointer, offset, call.shape.lanes, call.shape.width)
    )


def _store(builder: Builder, call: Call) -> None:
    value, pointer, offset, *masks = call.values
    mask = next(iter(masks), None)
    if mask is not None and call.keywords.get("block_stride") is not None:
        mask = any_lane_of(builder, mask)
    builder.store(Kind.VST, value, _place(builder, call, pointer, offset, value.lanes, value.width), mask)


def any_lane_of(builder: Builder, mask: Value) -> Value:
    """For a store of blocks, where it is unconfirmed whether a mask acts on lanes or on whole blocks."""
    return builder.lanewise(Shape(mask.lanes, mask.width), [mask], is_mask=True)


def indexed(builder: Builder, pointer: Value, offsets: Value, mask: Value) -> Place:
    """The addresses of a gather or a scatter."""
    builder.use(mask)
    builder.use(offsets, mask.may)
    return Place(pointer, offsets.term and offsets.term * pointer.width, pointer.width)


def _gather(builder: Builder, call: Call) -> Value:
    pointer, offset, offsets, mask = call.values
    place = indexed(builder, advanced(builder, pointer, offset, pointer.width), offsets, mask)
    return builder.load(Kind.VLD, call.shape, place, [offsets, mask], mask.may)


def _scatter(builder: Builder, call: Call) -> None:
    value, pointer, offset, offsets, mask = call.values
    place = indexed(builder, advanced(builder, pointer, offset, pointer.width), offsets, mask)
    builder.store(Kind.VST, value, place, mask)


_HANDLERS: dict[str, Callable[[Builder, Call], Result]] = {
    "vload": _load,
    "vstore": _store,
    "vgather": _gather,
    "vscatter": _scatter,
    "create_mask": _create_mask,
    "vci": ramp,
    "vbrc": _broadcast,
    "vsel": lambda builder, call: builder.select(call.shape, *call.values),
    "vselr": select_lanes,
    "vmull": _multiply_long,
    "vunzip": _halves,
    "vzip": lambda builder, call: builder.lanewise(call.shape, call.values),
    **dict.fromkeys(("vcmp", "vcmps"), lambda builder, call: compare(builder, call.words[0], *call.values)),
    **dict.fromkeys(("vcvt", "vinterpret_cast"), convert),
    **dict.fromkeys(("vintlv", "vdintlv"), interleave),
    **dict.fromkeys(("vcadd", "vcmax", "vcmin"), _reduce),
    **dict.fromkeys(("vdhist", "vchist"), _histogram),
}
