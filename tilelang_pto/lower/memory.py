"""Recipes for loads, stores, gathers and scatters."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from math import ceil
from typing import Any

from tilelang_pto.isa.machine import BLOCK_BYTES, REGISTER_BYTES
from tilelang_pto.isa.types import itemsize
from tilelang_pto.lower.sources import broadcast_groups
from tilelang_pto.lower.values import SHORT, Call, Layout, Recipe, Shuffler, Wide, first_lanes, splat
from tilelang_pto.mir.program import Value


def expanding_pitch(lanes: int, groups: int, width: int, stride: object) -> float | None:
    """The pitch in which one load repeats eight neighbouring elements over a block each, if the shape allows that."""
    size = lanes // groups
    fits = groups == SHORT and stride == 1 and width > 1 and BLOCK_BYTES <= size * width < REGISTER_BYTES
    return BLOCK_BYTES / size if fits else None


class _Access:
    """What loads and stores have in common."""

    def __init__(self, call: Call, lanes: int, dtype: str, address: tuple[Any, ...]) -> None:
        self.call, self.lanes, self.dtype, self.address = call, lanes, dtype, address
        self.plain = Layout.contiguous(itemsize(dtype))
        self.spread = dataclasses.replace(self.plain, spread=True)
        self.groups: int = call.attrs.get("group", 1)
        self.stride = call.attrs.get("stride", 1)
        #: Whether the groups lie apart in memory.
        self.strided = self.groups > 1 and self.stride != lanes // self.groups
        short_rows = self.strided and lanes // self.groups * self.plain.width < REGISTER_BYTES
        #: Whether each 32-byte block has an address of its own.
        self.in_blocks = short_rows or "block_stride" in call.attrs

    def whole_pairs(self, layout: Layout) -> bool:
        return layout.ways > 1 and self.lanes % layout.span == 0 and not self.strided

    def emit(self, op: str, lane: int, *inputs: Value, gives: str = "", mode: str = "") -> list[Value]:
        """Access the piece that starts at `lane`. Its offset is `displacement` elements, plus whole strides."""
        place: dict[str, Any] = {"displacement": lane}
        if self.strided:
            row, displacement = divmod(lane, self.lanes // self.groups)
            place = {"displacement": displacement, "row": row, "stride": self.stride}
        elif "block_stride" in self.call.attrs:
            block, displacement = divmod(lane, BLOCK_BYTES // self.plain.width)
            place = {"displacement": displacement, "block": block, "block_stride": self.call.attrs["block_stride"]}
        return self.call.builder.emit(op, self.dtype, *self.address, *inputs, gives=gives, mode=mode, **place)

    def starts(self, layout: Layout) -> list[int]:
        """The first lane of each register."""
        return [held.start for held in layout.lanes_by_register(self.lanes)]

    def read(self, op: str, starts: Iterable[int], gives: str = "v", mode: str = "") -> list[Value]:
        return [register for lane in starts for register in self.emit(op, lane, gives=gives, mode=mode)]


def _load(call: Call) -> list[Wide]:
    access = _Access(call, call.types[0].lanes, call.types[0].dtype, tuple(call.args))
    lanes, layout, plain = access.lanes, call.layout, access.plain
    if call.attrs.get("dist_mode") == "brc":
        return [_load_broadcast(access)]
    if call.attrs.get("dist_mode") == "dintlv":
        both = access.read("vldsx2", [2 * lane for lane in access.starts(plain)], "vv")
        return [call.result(both[way::2], plain, way) for way in range(2)]
    if lanes <= SHORT and lanes == call.attrs.get("group", lanes):
        return [_load_slots(access)]
    if access.in_blocks:
        layout = layout if layout.slot == layout.width else plain
        return [call.result(access.read("vsldb", access.starts(layout)), layout)]
    if not call.attrs["aligned"]:
        return [call.result(_load_unaligned(access), plain)]
    if access.whole_pairs(layout):
        pairs = access.read("vldsx2", access.starts(plain)[::2], "vv")
        return [call.result(pairs, Layout(plain.width, plain.width / 2))]
    if layout.pitch > layout.width:
        return [call.result(access.read("vlds", access.starts(layout), mode=f"UNPK{layout.slot}"))]
    return [call.result(access.read("vlds", access.starts(plain)), plain)]


def _load_unaligned(access: _Access) -> list[Value]:
    (state,), registers = access.emit("vldas", 0, gives="u"), []
    for lane in access.starts(access.plain):
        register, state = access.emit("vldus", lane, state, gives="vu")
        registers.append(register)
    return registers


def _load_slots(access: _Access) -> Wide:
    call, lanes = access.call, access.lanes
    if lanes == 1 or (call.layout.spread and not access.strided):
        registers, layout = access.read("vlds", range(lanes), mode="BRC"), access.spread
    elif access.strided:
        registers, layout = access.read("vsldb", range(lanes)), access.spread
    elif call.attrs["aligned"]:
        registers, layout = access.read("vsldb", [0], mode=f"VL{lanes}"), access.plain
    else:
        registers, layout = _load_unaligned(access), access.plain
    return call.result(registers, layout, lanes=lanes)


def _load_broadcast(access: _Access) -> Wide:
    call, lanes, groups, width = access.call, access.lanes, access.groups, access.plain.width
    size = lanes // groups
    if groups == 1:
        return call.result(access.read("vlds", [0], mode="BRC") * call.layout.registers(lanes))
    if size * width >= REGISTER_BYTES:
        layout = call.layout if size % call.layout.span == 0 else access.plain
        loaded = access.read("vlds", range(0, lanes, size), mode="BRC")
        return call.result([loaded[held[0] // size] for held in layout.lanes_by_register(lanes)], layout)
    pitch = expanding_pitch(lanes, groups, width, access.stride)
    if pitch is not None and call.attrs["aligned"]:
        layout = Layout(width, pitch)
        return call.result(access.read("vlds", [0], mode="E2B") * layout.ways, layout)
    slots = _load_slots(_Access(call, groups, access.dtype, access.address))
    return call.result(broadcast_groups(call.builder, slots, lanes, call.layout))


def _store(call: Call) -> list[Wide]:
    value, *address, mask = call.args
    access = _Access(call, value.lanes, value.dtype, tuple(address))
    lanes, layout, plain = value.lanes, call.layout, access.plain
    if "second" in call.attrs:
        second = call.attrs["second"]
        for lane, *pair in zip(access.starts(plain), value.parts(plain), second.parts(plain), strict=True):
            access.emit("vstsx2", 2 * lane, *pair)
    elif lanes <= SHORT and (mask is None or mask.full):
        _store_slots(access, value)
    elif mask is None and not call.attrs["aligned"] and not access.in_blocks:
        _store_unaligned(access, value.parts(plain))
    elif mask is None and layout.ways == 2 and access.whole_pairs(layout) and not access.in_blocks:
        registers = value.parts(layout)
        for index in range(0, len(registers), 2):
            access.emit("vstsx2", index * plain.span, *registers[index : index + 2])
    else:
        packing = layout.pitch > layout.width and not access.in_blocks and lanes > SHORT
        stored = layout if packing else plain
        if mask is None:
            masks = [first_lanes(call.builder, len(held), stored.slot) for held in stored.lanes_by_register(lanes)]
        else:  # the mask is made for the value's layout, and follows the value through its shuffles
            masks = Shuffler(call.builder, lanes, "p").change(mask.parts(layout), layout, stored)
        op, mode = "vsstb" if access.in_blocks else "vsts", f"PK_{stored.slot}" if packing else ""
        for lane, *pair in zip(access.starts(stored), value.parts(stored), masks, strict=True):
            access.emit(op, lane, *pair, mode=mode)
    return []


def _store_unaligned(access: _Access, registers: list[Value]) -> None:
    state: list[Value] = []
    for index, register in enumerate(registers):
        state = access.emit("vstus", index * access.plain.span, register, *state, gives="u")
    access.emit("vstas", access.lanes, *state)


def _store_slots(access: _Access, value: Wide) -> None:
    call, lanes, plain = access.call, value.lanes, access.plain
    words = ceil(lanes * plain.width / 4)
    if lanes == 1 or access.strided or (call.layout.spread and not call.attrs["aligned"]):
        points = value.parts(access.spread)
    elif call.attrs["aligned"]:
        access.emit("vsts", 0, *value.parts(plain), first_lanes(call.builder, lanes, plain.width))
        return
    elif words < SHORT:
        points = Shuffler(call.builder, words, "v").change(value.parts(plain), plain, access.spread)
    else:
        _store_unaligned(access, value.parts(plain))
        return
    for index, register in enumerate(points):
        access.emit("vsts", index, register, first_lanes(call.builder, 1, plain.width), mode="1PT")


def _gather(call: Call) -> list[Wide]:
    builder, (base, offsets, mask), dtype = call.builder, call.args, call.types[0].dtype
    layout = Layout.contiguous(itemsize(dtype))
    results = []
    for index, predicate in zip(offsets.parts(layout), mask.parts(layout), strict=True):
        loaded = builder.one("vgather2_bc" if layout.width == 4 else "vgather2", dtype, base, index, predicate)
        results.append(loaded if mask.full else builder.one("vsel", dtype, loaded, splat(builder, dtype, 0), predicate))
    return [call.result(results, layout)]


def _scatter(call: Call) -> list[Wide]:
    value, base, offsets, mask = call.args
    layout = Layout.contiguous(itemsize(offsets.dtype))
    for row in zip(value.parts(layout.of(value.dtype)), offsets.parts(layout), mask.parts(layout), strict=True):
        call.builder.emit("vscatter", value.dtype, base, *row, gives="")
    return []


RECIPES: dict[str, Recipe] = {"vload": _load, "vstore": _store, "vgather": _gather, "vscatter": _scatter}
