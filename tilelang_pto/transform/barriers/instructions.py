"""Reads a `T.vmi` or `T.simd` call into the value graph, by the `lanes`, `fold` and `access` of its entry."""

from __future__ import annotations

from typing import Any, NamedTuple

from tilelang_pto import isa
from tilelang_pto.arith.formulas import COMPARE, FALSE, TRUE, Formula, any_of, choose, equal, less, non_negative
from tilelang_pto.arith.terms import ARITHMETIC, ZERO, Term, apply, constant
from tilelang_pto.diagnostics import VectorizeError, refusal
from tilelang_pto.isa import BLOCK_BYTES, REGISTER_BYTES, Inactive, effects
from tilelang_pto.isa.effects import Addressing, ResultLane, Source
from tilelang_pto.transform.barriers.builder import Builder, Place, Shape, aligned
from tilelang_pto.transform.barriers.lanes import Edge, Value
from tilelang_pto.transform.barriers.model import LANE, Kind

#: For each of TileLang's operators, its entry and the names of its arguments.
OPERATORS = {
    f"tl.{family}.{name}": (entry, arguments)
    for family, table in (("vmi", isa.INSTRUCTIONS), ("simd", isa.PHYSICAL))
    for entry in table.values()
    for name, arguments in entry.operators.items()
}
_PREDICATE = Shape(REGISTER_BYTES, 1)
_LANE = LANE.term


class _Call(NamedTuple):
    """`args` has the arguments and keywords by name, each a `Value` or a string."""

    entry: isa.Instr
    shape: Shape
    is_mask: bool
    args: dict[str, Any]

    def number(self, name: str, default: int) -> int:
        return int(self.args[name].term.const) if self.args.get(name) else default


def unknown_instruction(builder: Builder, name: str) -> VectorizeError:
    return refusal(
        "unknown-call",
        builder.span,
        f"the barriers for {name} cannot be placed",
        cause="the barrier pass does not know which lanes and which bytes of UB it uses",
        fix="write it with other instructions, or place the barriers yourself under options(barriers=False)",
    )


def read(
    builder: Builder, name: str, shape: Shape, is_mask: bool, args: list[Any], keywords: dict[str, Any], old: Any = None
) -> Any:
    """The result, a pair of them, or None. `old` is what a register that the call updates in place held."""
    if name not in OPERATORS:
        raise unknown_instruction(builder, name.replace("tl.", "T.", 1))
    entry, names = OPERATORS[name]
    accumulates = old is not None and names[0] == "acc"
    call = _Call(entry, shape, is_mask, keywords | dict(zip(names, [old] * accumulates + args, strict=False)))
    if entry.name == "mem_bar":
        return builder.barrier(call.args["kind"])
    physical = name.startswith("tl.simd.")
    if "dist" in call.args:
        element = next((call.args[name].width for name in ("value", "low") if name in call.args), shape.width)
        call.args["dist"] = effects.by_element(call.args["dist"], element)
    call = _with_masks(builder, call) if physical else call
    if entry.access:
        results = _access(builder, call, entry.access)
    else:
        results = [_compute(builder, call, index) for index in range(entry.results)]
        results = [_predicate(builder, mask) for mask in results] if physical and is_mask else results
    if old is not None and not accumulates:  # The inactive lanes keep their values.
        return builder.lanewise(shape, [old, *results])
    return tuple(results) if len(results) > 1 else next(iter(results), None)


def _with_masks(builder: Builder, call: _Call) -> _Call:
    """A physical call, with each predicate as a mask on the lanes that it governs."""
    entry, args = call.entry, dict(call.args)
    kinds = {operand.name: operand.kind for operand in entry.operands if operand.name in args}
    masks = [name for name in kinds if kinds[name] is isa.Kind.MASK]
    widths = [args[name].width for name in kinds if args[name].lanes > 1 and name not in masks]
    width = call.number("bits", 8 * (widths[-1] if widths else call.shape.width)) // 8
    if entry.access and entry.access.modes and widths:
        width = entry.access.mode(args.get("dist"), width)[1]
    # It is unconfirmed which bit governs a conversion, so any bit of the wider lane may.
    wide = max(width, call.shape.width) if entry.inactive is Inactive.ZERO_SOURCE else 0
    width = call.shape.width if wide else width
    shape, byte = Shape(REGISTER_BYTES // width, width), _LANE * width // wide * wide if wide else _LANE * width
    for name in masks:
        may = any_of(args[name].may.substitute({LANE: byte + bit}) for bit in range(wide or 1))
        must = FALSE if wide else args[name].must.substitute({LANE: byte})
        args[name] = builder.value(shape, [Edge(args[name], TRUE, byte, wide or 1)], may=may, must=must, is_mask=True)
    return call._replace(args=args, shape=shape if call.is_mask else call.shape)


def _predicate(builder: Builder, mask: Value) -> Value:
    """A mask as a physical predicate, which has a bit for each byte."""
    lane, first = _LANE // mask.width, equal(_LANE % mask.width, 0)
    may, must = (formula.substitute({LANE: lane}) & first for formula in (mask.may, mask.must))
    return builder.value(_PREDICATE, [Edge(mask, first=lane)], may=may, must=must, is_mask=True)


def _compute(builder: Builder, call: _Call, index: int) -> Value:
    """Result number `index` of an instruction that touches no memory."""
    entry, shape = call.entry, call.shape
    names, mask_name = entry.split([operand.name for operand in entry.operands if operand.name in call.args])
    values, mask = [call.args[name] for name in names], call.args.get(mask_name)
    counts, terms = [value.lanes for value in values], [value.term for value in values]
    sources = entry.lanes(ResultLane(_LANE, shape.lanes, index, counts, terms, call.args))
    when, facts = _conditions(call, values)
    facts["term"] = shape.fit(_term(call, values, sources, index))
    if mask and (entry.inactive is not Inactive.UNDEFINED or "acc" in names):
        when = [reads if name == "acc" else reads & mask.may for name, reads in zip(names, when, strict=True)]
    if mask and entry.inactive is Inactive.ZERO:
        known = facts["term"] is not None and mask.may == mask.must
        facts["term"] = choose(mask.must, facts["term"], ZERO) if known else None
        facts |= {"may": facts["may"] & mask.may, "must": facts["must"] & mask.must} if "may" in facts else {}
    edges = [
        Edge(values[k], when[k] if test is None else when[k] & non_negative(test), None if first is _LANE else first, n)
        for k, first, n, test in sources
    ]
    if mask and entry.inactive is Inactive.IDENTITY:
        # The hardware reads every active lane, so these count as used whatever becomes of the result.
        builder.use(mask)
        builder.use(values[-1], mask.may)
        edges[-1:] = [edges[-1]._replace(source=source, when=FALSE) for source in (values[-1], mask)]
        group = counts[-1] // shape.lanes * values[-1].width
        facts["spread"] = entry.lanes is effects.same_lanes and shape.lanes > 1 and group >= REGISTER_BYTES
    elif mask:
        edges.append(aligned(mask, shape.lanes))
    if call.is_mask:
        shape = Shape(shape.lanes, max([shape.width, *(x.width for x in values if x.lanes == shape.lanes)]))
    return builder.value(shape, edges, is_mask=call.is_mask, **facts)


def _conditions(call: _Call, values: list[Value]) -> tuple[list[Formula], dict[str, Any]]:
    """Where each operand is read, and what is known of a mask that the call makes or selects by."""
    fold, lanes, holds = call.entry.fold, call.shape.lanes, None
    terms: list[Any] = [value.term for value in values]
    if fold == "select":
        return [TRUE, values[0].may, ~values[0].must], {"selects": tuple(values[1:])}
    if call.is_mask and fold in ARITHMETIC:
        return logic(fold, values)
    if fold == "compare" and all(term is not None for term in terms):
        holds = COMPARE[call.args["cmp"][-2:].lower()](*terms)
    elif fold == "first" and terms[0] is not None:
        lane = _LANE % (lanes // call.number("group", 1)) if call.args.get("group") else _LANE
        holds = TRUE if terms[0].lo >= lanes else less(lane, terms[0])
    elif fold == "pattern" and (pattern := effects.pattern_lanes(call.args["pattern"], lanes)):
        holds = (TRUE if pattern[0] >= lanes else less(_LANE, pattern[0])) & equal(_LANE % pattern[1], 0)
    return [TRUE] * len(values), {"may": holds or TRUE, "must": holds or FALSE} if call.is_mask else {}


def logic(name: str, operands: list[Value]) -> tuple[list[Formula], dict[str, Any]]:
    """As `_conditions`, for `and`, `or`, `xor` or `not` of masks or of scalar booleans."""
    a, b = operands[0], operands[-1]
    when = [TRUE] * len(operands)
    if name == "and":
        may, must, when = a.may & b.may, a.must & b.must, [b.may, a.may]
    elif name == "or":
        may, must, when = a.may | b.may, a.must | b.must, [~b.must, ~a.must]
    elif name == "xor":
        may, must = a.may & ~b.must | ~a.must & b.may, a.must & ~b.may | ~a.may & b.must
    else:
        may, must = ~a.must, ~a.may
    return when, {"may": may, "must": must} if may.size + must.size <= 200 else {"may": TRUE, "must": FALSE}


def _term(call: _Call, values: list[Value], sources: list[Source], index: int) -> Term | None:
    """The integer in each lane, before the mask acts and before it is cut to the lane's width."""
    fold, shape = call.entry.fold, call.shape
    terms: list[Any] = [value.term for value in values[fold == "select" :]]
    if shape.signed is None or any(term is None for term in terms):
        return None
    match fold:
        case "select" if values[0].may == values[0].must:
            return choose(values[0].must, *terms)
        case "copy":
            a, b = (terms[source.operand].substitute({LANE: source.first}) for source in (sources[0], sources[-1]))
            return a if sources[0].test is None else apply("choose", sources[0].test, a, b)
        case "iota" if str(call.args.get("order") or "ASC").upper() in ("ASC", "INC_ORDER"):
            return terms[0] + _LANE  # The documents disagree on where a descending one starts.
        case "mul_long":
            return terms[0] * terms[1] // (1 << 32 * index)
        case "convert" if shape.width < values[0].width and call.args.get("saturate") != "NOSAT":
            limit = 1 << 8 * shape.width - shape.signed
            return apply("min", apply("max", terms[0], constant(-limit * shape.signed)), constant(limit - 1))
        case "convert" | "reinterpret":
            return terms[0] if values[0].lanes == shape.lanes else _regrouped(terms[0], values[0].width, shape.width)
    return ARITHMETIC[fold](*terms) if fold in ARITHMETIC else None


def _regrouped(term: Term, old: int, new: int) -> Term:
    """The same little-endian bytes in lanes of `new` bytes rather than `old`, before they are cut to that width."""
    if new > old:
        pieces = (term.substitute({LANE: _LANE * (new // old) + k}) % (1 << 8 * old) for k in range(new // old))
        return sum((piece * (1 << 8 * old * k) for k, piece in enumerate(pieces)), ZERO)
    count = old // new
    result = whole = term.substitute({LANE: _LANE // count})
    for k in range(1, count):
        result = apply("choose", _LANE % count - k, whole // (1 << 8 * new * k), result)
    return result


def _advanced(builder: Builder, pointer: Value, offset: Value | None, width: int) -> Value:
    if offset is None or offset.term == ZERO:
        return pointer
    term = pointer.term + offset.term * width if pointer.term is not None and offset.term is not None else None
    return builder.lanewise(Shape(1, pointer.width), [pointer, offset], term=term, buffer=pointer.buffer, in_ub=True)


def _pointers(builder: Builder, args: dict[str, Any], base: Value, width: int) -> tuple[Value, list[Value]]:
    """Where an access starts, and the moved pointer of one that gives it."""
    if strides := args.get("strides"):  # The low half counts blocks too: it moves the pointer, or else the store.
        moved = _advanced(
            builder, base, builder.lanewise(Shape(), [strides], term=strides.term % (1 << 16)), BLOCK_BYTES
        )
        return base if "post_update" in args else moved, [moved]
    if "post_increment" in args:
        return base, [_advanced(builder, base, args["post_increment"], width)]
    return _advanced(builder, base, args.get("offset"), base.width if "offsets" in args else width), []


def _layout(call: _Call, access: effects.MemoryAccess, shape: Shape, element: int) -> tuple[Shape, Term | None, int]:
    """The lanes in which an access moves its data, each lane's offset if that is known, and its bytes."""
    args, size = call.args, shape.width
    if access.addressing is Addressing.MODE:
        mode, size = access.mode(args.get("dist"), size)
        if mode is None:
            return shape, None, size
        if mode.offset is None:
            return Shape(1, REGISTER_BYTES), ZERO, mode.span(size)
        return Shape(REGISTER_BYTES // size, size), mode.offset(_LANE, size), int(size * mode.scale)
    if access.addressing is Addressing.INDEXED_BLOCKS:
        return shape, None, BLOCK_BYTES
    if offsets := args.get("offsets"):
        shape = Shape(offsets.lanes, offsets.width) if access.writes else shape
        return shape, offsets.term and offsets.term * element, element
    if args.get("stride"):
        row, pitch = shape.lanes // call.number("group", 1), args["stride"].term * size
    elif args.get("block_stride"):
        row, pitch = BLOCK_BYTES // size, args["block_stride"].term * BLOCK_BYTES
    elif args.get("strides"):
        row, pitch = BLOCK_BYTES // size, args["strides"].term // (1 << 16) % (1 << 16) * BLOCK_BYTES
    else:
        return shape, _LANE * size, size
    return shape, _LANE * size + _LANE // row * (pitch - row * size), size


def _access(builder: Builder, call: _Call, access: effects.MemoryAccess) -> list[Value]:
    """Add a load or a store. The results are the loaded registers, and then a pointer that the call moves."""
    args, mask, offsets = call.args, call.args.get("mask"), call.args.get("offsets")
    names = [operand.name for operand in call.entry.operands]
    stored = [args[name] for name in names[: names.index("destination")]] if access.writes else []
    shape = Shape(stored[0].lanes, stored[0].width) if stored else call.shape
    base = args["destination" if access.writes else "source"]
    pointer, moved = _pointers(builder, args, base, shape.width)
    shape, offset, size = _layout(call, access, shape, shape.width if stored else base.width)
    if mask and access.modes and access.mode(args.get("dist"), size)[0] is effects.STORES["1PT"]:
        mask = builder.lanewise(shape, [mask], may=less(_LANE, 1), is_mask=True)
    elif mask and (args.get("block_stride") or args.get("strides") or access.addressing is Addressing.INDEXED_BLOCKS):
        # It is unconfirmed whether a mask acts on lanes or on whole blocks, so any lane may be active.
        mask = builder.lanewise(shape, [mask], is_mask=True)
    place, active = Place(pointer, offset, size), mask.may if mask else TRUE
    inputs = [value for value in (offsets, mask) if offsets and value]
    for value in inputs:
        builder.use(value, active if value is offsets else TRUE)
    if stored:
        whole = len(stored) == 1 and stored[0].lanes == shape.lanes
        builder.store(Kind.VST, stored[0] if whole else builder.lanewise(shape, stored), place, mask)
        return moved
    loaded = builder.load(Kind.VLD, shape, place, inputs, active)
    if call.entry.results == 1 and shape.lanes == call.shape.lanes:
        return [loaded, *moved]
    return [*(builder.lanewise(call.shape, [loaded]) for _ in range(call.entry.results)), *moved]
