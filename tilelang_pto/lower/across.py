"""Recipes for the calls that move data between lanes: reductions, permutations and interleaves."""

from __future__ import annotations

import functools

from tilelang_pto.isa.machine import BLOCK_BYTES, REGISTER_BYTES
from tilelang_pto.isa.types import INT16, itemsize
from tilelang_pto.lower.values import (
    SHORT,
    Call,
    Layout,
    Recipe,
    Wide,
    counting,
    first_lanes,
    lane_range,
    permuted,
    rotation,
)
from tilelang_pto.mir.program import Value


def block_pitch(lanes: int, groups: int, width: int) -> float | None:
    """The pitch that puts each group in one 32-byte block of a register, for groups that are reduced that way."""
    size = lanes // groups
    return BLOCK_BYTES / size if lanes > SHORT and groups > 1 and size * width < REGISTER_BYTES else None


def _reduce(call: Call) -> list[Wide]:
    builder, (source, mask), groups = call.builder, call.args, call.types[0].lanes
    dtype, width, size, kind = source.dtype, itemsize(source.dtype), source.lanes // groups, call.name[2:]

    def fold(op: str, registers: list[Value], masks: list[Value]) -> Value:
        def combine(a: Value, b: Value) -> Value:
            return builder.one(f"v{kind}", dtype, a, b, builder.all_true(width))

        if len(set(masks)) == 1:  # under equal masks the registers combine first, and one reduction does for all
            return builder.one(op, dtype, functools.reduce(combine, registers), masks[0])
        partial = [builder.one(op, dtype, *pair) for pair in zip(registers, masks, strict=True)]
        return functools.reduce(combine, partial)

    pitch = block_pitch(source.lanes, groups, width)
    if pitch is not None:
        layout = Layout(width, pitch)
        packed = fold(f"vcg{kind}", source.parts(layout), mask.parts(layout))
        widened = builder.for_simd and kind == "add" and dtype in INT16  # The sums have 32 bits.
        return [call.result([packed], Layout(width, 4 if widened else width))]
    layout = call.layout if groups == 1 or size % call.layout.span == 0 else Layout.contiguous(width)
    registers, masks = source.parts(layout), mask.parts(layout)
    each = len(registers) // groups
    results = []
    for group in range(groups):
        if each:
            own = slice(group * each, (group + 1) * each)
            results.append(fold(call.name, registers[own], masks[own]))
        else:
            where = lane_range(builder, group * size, (group + 1) * size, width)
            own_lanes = builder.one("pand", f"b{8 * width}", masks[0], where, gives="p")
            results.append(fold(call.name, registers, [own_lanes]))
    return [call.result(results, Layout(width, width, spread=True))]


def _permute(call: Call) -> list[Wide]:
    layout = Layout.contiguous(call.layout.width)
    (table,), (index,) = (value.parts(layout) for value in call.args)
    return [call.result([permuted(call.builder, table, layout.width, index)], layout)]


def _interleave_short(call: Call, left: Value, right: Value, plain: Layout) -> list[Value]:
    """The instruction works on whole registers, so both halves pass through the front of one."""
    builder, lanes, width, dtype = call.builder, call.types[0].lanes, plain.width, call.types[0].dtype
    if call.name == "vintlv":
        both = builder.emit("vintlv", dtype, left, right, gives="vv")[0]
        return [both, permuted(builder, both, width, counting(builder, width, lanes))]
    behind = permuted(builder, right, width, rotation(builder, width, plain.span - lanes))
    both = builder.one("vsel", dtype, first_lanes(builder, lanes, width), left, behind)
    return builder.emit("vdintlv", dtype, both, both, gives="vv")


def _interleave(call: Call) -> list[Wide]:
    """Over several registers nothing moves: the same registers are read in another layout."""
    left, right, _ = call.args
    width = itemsize(left.dtype)
    plain, dealt = Layout.contiguous(width), Layout(width, width / 2)
    if plain.registers(left.lanes) == 1:
        layout = call.layout if call.layout.registers(left.lanes) == 1 else plain
        if call.builder.for_simd and left.lanes <= SHORT:
            layout, pair = plain, _interleave_short(call, left.parts(plain)[0], right.parts(plain)[0], plain)
        else:
            layout = Layout(width, REGISTER_BYTES // left.lanes) if call.builder.for_simd else layout
            dtype = left.dtype if layout.slot == width else f"b{8 * layout.slot}"
            pair = call.builder.emit(call.name, dtype, *left.parts(layout), *right.parts(layout), gives="vv")
        return [call.result([register], layout, index) for index, register in enumerate(pair)]
    if call.name == "vdintlv":
        both = left.parts(dealt) + right.parts(dealt)
        return [call.result(both[way::2], plain, way) for way in range(2)]
    both = [register for pair in zip(left.parts(plain), right.parts(plain), strict=True) for register in pair]
    half = len(both) // 2
    return [call.result(both[:half], dealt, 0), call.result(both[half:], dealt, 1)]


def _split(call: Call) -> list[Wide]:
    """`channel_split` deals out lanes, and `vunzip` halves of lanes: both are the parts of a deinterleaved layout."""
    (source,), ways, width = call.args, len(call.types), itemsize(call.types[0].dtype)
    plain = Layout.contiguous(width)
    registers = source.parts(Layout.contiguous(itemsize(source.dtype)))
    whole = call.result(registers, plain, lanes=ways * call.types[0].lanes)
    dealt = whole.parts(Layout(width, width / ways))
    return [call.result(dealt[way::ways], plain, way) for way in range(ways)]


def _merge(call: Call) -> list[Wide]:
    """`channel_merge` and `vzip`, the inverses of `_split`."""
    sources = [value for value in call.args if value is not None]
    width, ways = itemsize(sources[0].dtype), len(sources)
    plain = Layout.contiguous(width)
    dealt = [register for row in zip(*(value.parts(plain) for value in sources), strict=True) for register in row]
    whole = call.result(dealt, Layout(width, width / ways), lanes=ways * sources[0].lanes)
    return [call.result(whole.parts(plain), Layout.contiguous(itemsize(call.types[0].dtype)))]


def _histogram(call: Call) -> list[Wide]:
    totals, source, mask = call.args
    op, bins, data = f"{call.name[1:]}v2", Layout.contiguous(2), Layout.contiguous(1)
    results = []
    for half, total in enumerate(totals.parts(bins)):
        for pair in zip(source.parts(data), mask.parts(data), strict=True):
            total = call.builder.one(op, "ui16", total, *pair, part=half)
        results.append(total)
    return [call.result(results, bins)]


RECIPES: dict[str, Recipe] = {
    **dict.fromkeys(("vcadd", "vcmax", "vcmin"), _reduce),
    **dict.fromkeys(("vintlv", "vdintlv"), _interleave),
    **dict.fromkeys(("channel_split", "vunzip"), _split),
    **dict.fromkeys(("channel_merge", "vzip"), _merge),
    **dict.fromkeys(("vdhist", "vchist"), _histogram),
    "vselr": _permute,
}
