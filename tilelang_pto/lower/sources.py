"""Recipes for masks, broadcasts and lane numbers, which are built afresh in the layout of each user."""

from __future__ import annotations

import functools
import itertools
from typing import Any

from tilelang_pto.isa import PHYSICAL, REGISTER_BYTES
from tilelang_pto.isa.effects import same_lanes
from tilelang_pto.isa.types import is_float, itemsize
from tilelang_pto.lower.physical import PhysicalBuilder, file_of, mode_of, width_of
from tilelang_pto.lower.values import (
    SHORT,
    Call,
    Layout,
    Recipe,
    Shuffler,
    Wide,
    counting,
    first_lanes,
    lane_range,
    lanes_below,
    permuted,
    splat,
)
from tilelang_pto.mir.program import Value


def _constant_predicate(builder: PhysicalBuilder, on: list[bool], slot: int) -> Value:
    edges = [lane for lane, (before, here) in enumerate(itertools.pairwise([False, *on, False])) if before != here]
    runs = [lane_range(builder, start, stop, slot) for start, stop in zip(edges[::2], edges[1::2], strict=True)]
    if not runs:
        return first_lanes(builder, 0, slot)
    return functools.reduce(lambda a, b: builder.one("por", f"b{8 * slot}", a, b, gives="p"), runs)


def _lanes_before(builder: PhysicalBuilder, count: Value, held: range, slot: int) -> Any:
    """How many of the lanes `held` are below `count`. It may be too many if they fill the register."""
    if held.step > 1 or len(held) * slot < REGISTER_BYTES:
        count = builder.scalar("min", count, held[-1] + 1)
    beyond = builder.scalar("sub", builder.scalar("max", count, held[0]), held[0])
    return builder.scalar("floordiv", builder.scalar("add", beyond, held.step - 1), held.step)


def _create_mask(call: Call) -> list[Wide]:
    builder, (count,), lanes = call.builder, call.args, call.types[0].lanes
    period = lanes // call.attrs.get("group", 1)
    constant = not isinstance(count, Value)

    def clamped() -> Any:
        if builder.for_simd:
            return builder.scalar("min", builder.scalar("max", count, 0), period)
        return builder.add("clamp", (count, 0, period), {"instruction": "scalar"}, [count.type])[0]

    def predicate(held: range, slot: int) -> Value:
        if constant or not held:
            return _constant_predicate(builder, [lane % period < count for lane in held], slot)
        if held[0] // period == held[-1] // period:
            if builder.for_simd:
                within = range(held[0] % period, held[-1] % period + 1, held.step)
                return lanes_below(builder, _lanes_before(builder, count, within, slot), slot)
            return builder.one("plt", f"b{8 * slot}", clamped(), start=held[0] % period, step=held.step, gives="p")
        dtype, number, shift = f"i{8 * slot}", counting(builder, slot, held[0], held.step), period.bit_length() - 1
        group_start = builder.one("vshls", dtype, builder.one("vshrs", dtype, number, shift), shift)
        position = builder.one("vsub", dtype, number, group_start)
        below = builder.one("vcmps", dtype, position, clamped(), builder.all_true(slot), cmp="lt", gives="p")
        return builder.one("pand", f"b{8 * slot}", below, first_lanes(builder, len(held), slot), gives="p")

    def parts(layout: Layout) -> list[Value]:
        return [predicate(held, layout.slot) for held in layout.lanes_by_register(lanes)]

    return [Wide(lanes, None, parts, full=constant and count >= period)]


def _broadcast(call: Call) -> list[Wide]:
    builder, (value,), lanes, dtype = call.builder, call.args, call.types[0].lanes, call.types[0].dtype
    if isinstance(value, Wide) and value.lanes > 1:
        return [call.result(broadcast_groups(builder, value, lanes, call.layout))]
    if isinstance(value, Wide) and lanes == 1 and builder.for_simd:
        return [value]

    def parts(layout: Layout) -> list[Value]:
        if isinstance(value, Wide):
            register = _first_lane(builder, value.parts(Layout.contiguous(layout.width))[0], dtype)
        else:
            register = splat(builder, dtype, value)
        return [register] * layout.registers(lanes)

    return [Wide(lanes, dtype, parts)]


def _is_uniform(register: Value, width: int, depth: int = 8) -> bool:
    """Whether all lanes of `width` bytes are equal: it is a broadcast, or unmasked arithmetic on broadcasts."""
    op = register.op
    if op is None or not op.name.startswith("simd.") or width_of(op) != width or width_of(op, result=True) != width:
        return False
    if op.name == "simd.vlds":
        return mode_of(op).startswith("BRC")
    if not op.operands or mode_of(op.operands[-1].op) != "ALL" or width_of(op.operands[-1].op) > width:
        return False
    if op.name == "simd.vdup":
        return True
    entry, vectors = PHYSICAL[op.bare_name], [x for x in op.operands if file_of(x) == "v"]
    lane_wise = entry.lanes is same_lanes and entry.access is None
    return lane_wise and depth > 0 and all(_is_uniform(x, width, depth - 1) for x in vectors)


def _first_lane(builder: PhysicalBuilder, register: Value, dtype: str) -> Value:
    if builder.for_simd and _is_uniform(register, itemsize(dtype)):
        return register
    return builder.one("vdup", dtype, register, builder.all_true(itemsize(dtype)))


def broadcast_groups(builder: PhysicalBuilder, value: Wide, lanes: int, layout: Layout) -> list[Value]:
    """Repeat each lane of the short vector `value` over its group of a vector of `lanes`."""
    assert value.dtype is not None
    dtype, size, slot = value.dtype, lanes // value.lanes, layout.slot
    if size == 1:
        return value.parts(layout)
    results = []
    if value.layout is not None and value.layout.spread:
        sources = value.parts(value.layout)
        for held in layout.lanes_by_register(lanes):
            first, *others = range(held[0] // size, held[-1] // size + 1)
            register = _first_lane(builder, sources[first], dtype)
            for group in others:
                start = (group - first) * size // held.step
                where = lane_range(builder, start, start + size // held.step, slot)
                register = builder.one("vsel", dtype, where, _first_lane(builder, sources[group], dtype), register)
            results.append(register)
        return results
    (source,) = value.parts(Layout(layout.width, slot))
    index_type = f"i{8 * slot}"
    for held in layout.lanes_by_register(lanes):
        first = held[0] // size
        if held[-1] // size == first:
            index = splat(builder, index_type, first)
        else:
            index = builder.one("vshrs", index_type, counting(builder, slot), (size // held.step).bit_length() - 1)
            index = builder.one("vadds", index_type, index, first) if first else index
        results.append(permuted(builder, source, slot, index))
    return results


def _lane_numbers(call: Call) -> list[Wide]:
    builder, (base,), lanes, dtype = call.builder, call.args, call.types[0].lanes, call.types[0].dtype
    period, descends = lanes // call.attrs.get("group", 1), call.attrs.get("order") == "DESC"

    def ramp(first: Any, step: int = 1) -> Value:
        if step == 1:
            return builder.one("vci", dtype, first)
        return builder.one("vadds", dtype, builder.one("vmuls", dtype, ramp(0), step), first)

    def numbers(held: range) -> Value:
        if held[0] // period != held[-1] // period:
            within = builder.one("vand", dtype, ramp(0), splat(builder, dtype, period - 1))
            return builder.one("vadds", dtype, within, base)
        start = held[0] % period
        if descends and builder.for_simd:  # The instruction's own descending order ends at its base.
            return builder.one("vsub", dtype, splat(builder, dtype, base), ramp(start, held.step))
        if is_float(dtype) and (start or held.step > 1) and builder.for_simd:  # Round only once.
            return builder.one("vadds", dtype, ramp(start, held.step), base)
        return ramp(builder.scalar("add", base, start), held.step)

    def parts(layout: Layout) -> list[Value]:
        direct = layout.slot == layout.width and period == lanes and lanes > SHORT and layout.width > 1
        built = layout if direct else Layout.contiguous(layout.width)
        registers = [numbers(held) for held in built.lanes_by_register(lanes)]
        return Shuffler(builder, lanes, "v").change(registers, built, layout)

    return [Wide(lanes, dtype, parts)]


RECIPES: dict[str, Recipe] = {"create_mask": _create_mask, "vbrc": _broadcast, "vci": _lane_numbers}
