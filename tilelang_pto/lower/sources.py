"""Recipes for masks, broadcasts and lane numbers, which are built afresh in the layout of each user."""

from __future__ import annotations

import functools
import itertools

from tilelang_pto.isa.types import itemsize
from tilelang_pto.lower.physical import PhysicalBuilder
from tilelang_pto.lower.values import (
    SHORT,
    Call,
    Layout,
    Recipe,
    Shuffler,
    Wide,
    all_true,
    first_lanes,
    lane_range,
    splat,
)
from tilelang_pto.mir.program import Value


def _constant_predicate(builder: PhysicalBuilder, on: list[bool], slot: int) -> Value:
    edges = [lane for lane, (before, here) in enumerate(itertools.pairwise([False, *on, False])) if before != here]
    runs = [lane_range(builder, start, stop, slot) for start, stop in zip(edges[::2], edges[1::2], strict=True)]
    if not runs:
        return first_lanes(builder, 0, slot)
    return functools.reduce(lambda a, b: builder.one("por", "", a, b, gives="p"), runs)


def _create_mask(call: Call) -> list[Wide]:
    builder, (count,), lanes = call.builder, call.args, call.types[0].lanes
    period = lanes // call.attrs.get("group", 1)
    constant = not isinstance(count, Value)

    def predicate(held: range, slot: int) -> Value:
        if constant:
            return _constant_predicate(builder, [lane % period < count for lane in held], slot)
        clamped = builder.add("clamp", (count, 0, period), {"instruction": "scalar"}, [count.type])[0]
        dtype = f"i{8 * slot}"
        if held[0] // period == held[-1] // period:
            return builder.one("plt", f"b{8 * slot}", clamped, start=held[0] % period, step=held.step, gives="p")
        number = builder.one("vci", dtype, held[0], step=held.step)
        shift = period.bit_length() - 1
        group_start = builder.one("vshls", dtype, builder.one("vshrs", dtype, number, shift), shift)
        within = builder.one("vsub", dtype, number, group_start)
        below = builder.one("vcmps", dtype, within, clamped, cmp="lt", gives="p")
        return builder.one("pand", "", below, first_lanes(builder, len(held), slot), gives="p")

    def parts(layout: Layout) -> list[Value]:
        return [predicate(held, layout.slot) for held in layout.lanes_by_register(lanes)]

    return [Wide(lanes, None, parts, full=constant and count >= period)]


def _broadcast(call: Call) -> list[Wide]:
    builder, (value,), lanes, dtype = call.builder, call.args, call.types[0].lanes, call.types[0].dtype
    if isinstance(value, Wide) and value.lanes > 1:
        return [call.result(broadcast_groups(builder, value, lanes, call.layout))]

    def parts(layout: Layout) -> list[Value]:
        if isinstance(value, Wide):
            register = _first_lane(builder, value.parts(Layout.contiguous(layout.width))[0], dtype)
        else:
            register = splat(builder, dtype, value)
        return [register] * layout.registers(lanes)

    return [Wide(lanes, dtype, parts)]


def _first_lane(builder: PhysicalBuilder, register: Value, dtype: str) -> Value:
    return builder.one("vdup", dtype, register, all_true(builder, itemsize(dtype)))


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
                register = builder.one("vsel", dtype, _first_lane(builder, sources[group], dtype), register, where)
            results.append(register)
        return results
    (source,) = value.parts(Layout(layout.width, slot))
    index_type = f"i{8 * slot}"
    for held in layout.lanes_by_register(lanes):
        first = held[0] // size
        if held[-1] // size == first:
            index = splat(builder, index_type, first)
        else:
            shift = (size // held.step).bit_length() - 1
            index = builder.one("vshrs", index_type, builder.one("vci", index_type, 0), shift)
            index = builder.one("vadds", index_type, index, first) if first else index
        results.append(builder.one("vselr", dtype, source, index))
    return results


def _lane_numbers(call: Call) -> list[Wide]:
    builder, (base,), lanes, dtype = call.builder, call.args, call.types[0].lanes, call.types[0].dtype
    period, order = lanes // call.attrs.get("group", 1), call.attrs.get("order")

    def numbers(held: range) -> Value:
        if held[0] // period != held[-1] // period:
            within = builder.one("vand", dtype, builder.one("vci", dtype, 0), splat(builder, dtype, period - 1))
            return builder.one("vadds", dtype, within, base, order=order)
        if held.step == 1:
            return builder.one("vci", dtype, base, start=held[0] % period, order=order)
        stepped = builder.one("vmuls", dtype, builder.one("vci", dtype, 0), held.step)
        return builder.one("vadds", dtype, stepped, base, start=held[0], order=order)

    def parts(layout: Layout) -> list[Value]:
        direct = layout.slot == layout.width and period == lanes and lanes > SHORT
        built = layout if direct else Layout.contiguous(layout.width)
        registers = [numbers(held) for held in built.lanes_by_register(lanes)]
        return Shuffler(builder, lanes, "v").change(registers, built, layout)

    return [Wide(lanes, dtype, parts)]


RECIPES: dict[str, Recipe] = {"create_mask": _create_mask, "vbrc": _broadcast, "vci": _lane_numbers}
