"""Recipes for loads, stores, gathers and scatters."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from itertools import pairwise
from math import ceil
from typing import Any

from tilelang_pto.isa.machine import BLOCK_BYTES, BLOCKS, REGISTER_BYTES
from tilelang_pto.isa.types import itemsize
from tilelang_pto.lower.physical import file_of
from tilelang_pto.lower.sources import broadcast_groups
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
    occupied,
    permuted,
    rotation,
    splat,
    unmasked,
)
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

    def offset(self, lane: int) -> Any:
        """The distance of a lane from the address, in elements."""
        scalar = self.call.builder.scalar
        if self.strided:
            row, within = divmod(lane, self.lanes // self.groups)
            return scalar("add", scalar("mul", self.stride, row), within)
        if "block_stride" in self.call.attrs:
            block, within = divmod(lane, unit := BLOCK_BYTES // self.plain.width)
            return scalar("add", scalar("mul", self.call.attrs["block_stride"], block * unit), within)
        return lane

    def at(self, op: str, offset: Any, *inputs: Value, gives: str = "", **attrs: Any) -> list[Value]:
        """Access UB `offset` elements past the address. A store's `inputs` are its registers, and then any mask."""
        stored = [x for x in inputs if file_of(x) == "v" and op.startswith(("vst", "vsst"))]
        operands = (*stored, *self.address, *inputs[len(stored) :])
        return self.call.builder.emit(op, self.dtype, *operands, gives=gives, displacement=offset, **attrs)

    def rounded_down(self) -> _Access:
        """The same access from the start of its 32-byte block, which is `attrs["shift"]` elements earlier."""
        return _Access(self.call, self.lanes, self.dtype, (self.call.attrs["block"], 0))

    def emit(self, op: str, lane: int, *inputs: Value, gives: str = "", **attrs: Any) -> list[Value]:
        """Access the piece that starts at `lane`."""
        return self.at(op, self.offset(lane), *inputs, gives=gives, **attrs)

    @property
    def blocks_apart(self) -> Any:
        """From one row, or one block that has an address of its own, to the next."""
        if "block_stride" in self.call.attrs:
            return self.call.attrs["block_stride"]
        return self.stride * self.plain.width // BLOCK_BYTES

    def starts(self, layout: Layout) -> list[int]:
        """The first lane of each register."""
        return [held.start for held in layout.lanes_by_register(self.lanes)]

    def read(self, op: str, starts: Iterable[int], gives: str = "v", mode: str = "") -> list[Value]:
        return [register for lane in starts for register in self.emit(op, lane, gives=gives, mode=mode)]


def _unpacking(layout: Layout) -> str:
    return "UNPK4_B8" if layout.slot == 4 * layout.width else f"UNPK_B{8 * layout.width}"


def _packing(layout: Layout) -> str:
    return "PK4_B32" if layout.slot == 4 * layout.width else f"PK_B{8 * layout.slot}"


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
    if access.in_blocks and call.builder.for_simd:
        return [call.result([_load_blocks(access, lane) for lane in access.starts(plain)], plain)]
    if access.in_blocks:
        layout = layout if layout.slot == layout.width else plain
        return [call.result(access.read("vsldb", access.starts(layout)), layout)]
    if access.whole_pairs(layout) and call.attrs["aligned"]:
        pairs = access.read("vldsx2", access.starts(plain)[::2], "vv")
        return [call.result(pairs, Layout(plain.width, plain.width / 2))]
    return [_load_contiguous(access, layout)]


def _load_contiguous(access: _Access, wanted: Layout) -> Wide:
    call, lanes, plain = access.call, access.lanes, access.plain
    layout = wanted if wanted.pitch > wanted.width else plain
    if call.attrs["aligned"] or (access.strided and call.builder.for_simd):  # Rows must be aligned.
        registers = access.read("vlds", access.starts(layout), mode="" if layout == plain else _unpacking(layout))
    elif call.builder.for_simd:
        registers = _load_rotating(access, layout)
    else:
        layout, (state,), registers = plain, access.emit("vldas", 0, gives="u"), []
        for lane in access.starts(plain):
            register, state = access.emit("vldus", lane, state, gives="vu")
            registers.append(register)
    return call.result(registers, layout, lanes=lanes)


def _load_rotating(access: _Access, layout: Layout) -> list[Value]:
    """An unaligned load, from the aligned ones around it."""
    builder, shift, width = access.call.builder, access.call.attrs["shift"], layout.width

    def aligned(lane: int, mode: str = "") -> Value:
        return access.rounded_down().at("vlds", lane, gives="v", mode=mode)[0]

    if min(layout.span, access.lanes) * width + BLOCK_BYTES <= REGISTER_BYTES:
        dtype, spacing = f"i{8 * width}", layout.slot // width
        if spacing == 1 and access.lanes <= SHORT:
            index = counting(builder, width, shift)
        else:
            index = counting(builder, width)
            index = builder.one("vshrs", dtype, index, spacing.bit_length() - 1) if spacing > 1 else index
            index = builder.one("vadds", dtype, index, shift)
        return [permuted(builder, aligned(lane), width, index) for lane in access.starts(layout)]
    # The lanes before the address are replaced by those of the next register, which the rotation brings to the end.
    registers = [*map(aligned, access.starts(layout)), aligned(access.lanes, "BLK")]
    before, index = lanes_below(builder, shift, width), rotation(builder, width, shift)
    merged = (builder.one("vsel", access.dtype, before, following, own) for own, following in pairwise(registers))
    return [permuted(builder, register, width, index) for register in merged]


def _load_blocks(access: _Access, lane: int) -> Value:
    """One register of a block-strided load, or of rows that are shorter than a register, as a gather of blocks."""
    builder, apart = access.call.builder, access.blocks_apart
    if apart == 0 and not access.strided:
        return access.emit("vlds", lane, gives="v", mode="BLK")[0]
    row = access.lanes // access.groups * access.plain.width // BLOCK_BYTES if access.strided else 1
    block = counting(builder, 4)
    number = builder.one("vshrs", "i32", block, row.bit_length() - 1) if row > 1 else block
    offsets = builder.one("vmuls", "i32", number, builder.scalar("mul", builder.scalar("sub", apart, row), BLOCK_BYTES))
    offsets = builder.one("vadd", "i32", offsets, builder.one("vmuls", "i32", block, BLOCK_BYTES))
    blocks = (access.lanes - lane) * access.plain.width // BLOCK_BYTES
    mask = builder.all_true(1) if blocks >= BLOCKS else first_lanes(builder, max(blocks, 1), 4)
    return access.emit("vgatherb", lane, offsets, mask, gives="v")[0]


def _load_slots(access: _Access) -> Wide:
    call, lanes, for_simd = access.call, access.lanes, access.call.builder.for_simd
    if lanes == 1 or (call.layout.spread and not access.strided) or (access.strided and for_simd):
        registers, layout = access.read("vlds", range(lanes), mode="BRC"), access.spread
    elif access.strided:
        registers, layout = access.read("vsldb", range(lanes)), access.spread
    elif call.attrs["aligned"] and not for_simd:
        registers, layout = access.read("vsldb", [0], mode=f"VL{lanes}"), access.plain
    else:
        return _load_contiguous(access, call.layout)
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
    builder, lanes, layout, plain = call.builder, value.lanes, call.layout, access.plain
    whole = mask is None or (mask.full and (builder.for_simd or lanes <= SHORT))
    aligned = call.attrs["aligned"] or access.in_blocks or (builder.for_simd and (mask is not None or access.strided))
    if "second" in call.attrs:
        second = call.attrs["second"]
        for lane, *pair in zip(access.starts(plain), value.parts(plain), second.parts(plain), strict=True):
            access.emit("vstsx2", 2 * lane, *pair)
    elif lanes <= SHORT and whole:
        _store_slots(access, value)
    elif whole and not aligned:
        _store_unaligned(access, value)
    elif whole and layout.ways == 2 and access.whole_pairs(layout) and not access.in_blocks:
        registers = value.parts(layout)
        for index in range(0, len(registers), 2):
            access.emit("vstsx2", index * plain.span, *registers[index : index + 2])
    else:
        _store_aligned(access, value, None if whole else mask)
    return []


def _store_aligned(access: _Access, value: Wide, mask: Wide | None) -> None:
    builder, lanes, layout = access.call.builder, value.lanes, access.call.layout
    packing = layout.pitch > layout.width and not access.in_blocks and (lanes > SHORT or builder.for_simd)
    stored = layout if packing else access.plain
    if mask is None:
        masks = occupied(builder, lanes, stored)
    elif builder.for_simd:
        masks = mask.parts(stored)
    else:  # the mask is made for the value's layout, and follows the value through its shuffles
        masks = Shuffler(builder, lanes, "p").change(mask.parts(layout), layout, stored)
    for lane, register, predicate in zip(access.starts(stored), value.parts(stored), masks, strict=True):
        if access.in_blocks:
            access.emit("vsstb", lane, register, predicate, block_stride=access.blocks_apart)
        elif packing:
            low = unmasked(register, stored.width) if builder.for_simd else register
            access.emit("vsts", lane, low, predicate, mode=_packing(stored))
        else:
            access.emit("vsts", lane, register, predicate)


def _store_unaligned(access: _Access, value: Wide) -> None:
    if access.call.builder.for_simd:
        _store_rotating(access, value)
        return
    state: list[Value] = []
    for index, register in enumerate(value.parts(access.plain)):
        state = access.emit("vstus", index * access.plain.span, register, *state, gives="u")
    access.emit("vstas", access.lanes, *state)


def _store_rotating(access: _Access, value: Wide) -> None:
    """An unaligned store, as aligned ones under masks."""
    builder, shift, plain, wanted = access.call.builder, access.call.attrs["shift"], access.plain, access.call.layout
    width, dtype, layout = plain.width, f"i{8 * plain.width}", wanted if wanted.pitch > wanted.width else plain
    count = min(layout.span, access.lanes)

    def aligned(lane: int, register: Value, predicate: Value) -> None:
        access.rounded_down().at("vsts", lane, register, predicate)

    index = rotation(builder, width, builder.scalar("sub", plain.span, shift))
    if count * width + BLOCK_BYTES <= REGISTER_BYTES:
        if layout.slot > width:
            index = builder.one("vshls", dtype, index, (layout.slot // width).bit_length() - 1)
        where = lane_range(builder, shift, builder.scalar("add", shift, count), width)
        for lane, register in zip(access.starts(layout), value.parts(layout), strict=True):
            aligned(lane, permuted(builder, unmasked(register, width), width, index), where)
        return
    # The rotation brings the lanes that belong to the next register to the front.
    rotated = [permuted(builder, register, width, index) for register in value.parts(plain)]
    before = lanes_below(builder, shift, width)
    aligned(0, rotated[0], lane_range(builder, shift, plain.span, width))
    for lane, (previous, own) in zip(access.starts(plain)[1:], pairwise(rotated), strict=True):
        aligned(lane, builder.one("vsel", access.dtype, before, previous, own), builder.all_true(width))
    aligned(access.lanes, rotated[-1], before)


def _store_slots(access: _Access, value: Wide) -> None:
    call, builder, lanes, plain = access.call, access.call.builder, value.lanes, access.plain
    words, step = ceil(lanes * plain.width / 4), 1
    if lanes == 1 or access.strided or (call.layout.spread and (builder.for_simd or not call.attrs["aligned"])):
        points = value.parts(access.spread)
    elif call.attrs["aligned"]:
        _store_aligned(access, value, None)
        return
    elif words < SHORT and not builder.for_simd:
        word, step = Layout.contiguous(4), 4 // plain.width
        points = Shuffler(builder, words, "v").change(value.parts(plain), word, Layout(4, 4, spread=True))
    else:
        _store_unaligned(access, value)
        return
    for index, register in enumerate(points):
        low = unmasked(register, plain.width) if builder.for_simd else register
        access.emit("vsts", index * step, low, first_lanes(builder, 1, plain.width), mode="1PT")


def _gather(call: Call) -> list[Wide]:
    """The instruction leaves zeros in the inactive lanes, but the assembler makes sure."""
    builder, (base, offsets, mask), dtype = call.builder, call.args, call.types[0].dtype
    layout = Layout.contiguous(itemsize(dtype))
    op = "vgather2_bc" if layout.width == 4 and not builder.for_simd else "vgather2"
    results = []
    for index, predicate in zip(offsets.parts(layout), mask.parts(layout), strict=True):
        loaded = builder.one(op, dtype, base, index, predicate)
        as_it_is = mask.full or builder.for_simd
        results.append(loaded if as_it_is else builder.one("vsel", dtype, predicate, loaded, splat(builder, dtype, 0)))
    return [call.result(results, layout)]


def _scatter(call: Call) -> list[Wide]:
    value, base, offsets, mask = call.args
    layout = Layout.contiguous(itemsize(offsets.dtype))
    for data, *rest in zip(value.parts(layout.of(value.dtype)), offsets.parts(layout), mask.parts(layout), strict=True):
        call.builder.emit("vscatter", value.dtype, data, base, *rest, gives="")
    return []


RECIPES: dict[str, Recipe] = {"vload": _load, "vstore": _store, "vgather": _gather, "vscatter": _scatter}
