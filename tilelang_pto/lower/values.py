"""Logical values spread over physical registers, and the shuffles that change how they are spread."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from math import ceil
from typing import Any

from tilelang_pto.isa.machine import REGISTER_BYTES
from tilelang_pto.isa.types import is_float, itemsize
from tilelang_pto.lower.physical import PhysicalBuilder, mode_of, width_of
from tilelang_pto.mir.program import Value

#: Vectors up to this many lanes hold one value for each group of a wider vector.
SHORT = 8
_HALVES = ("LOWER", "HIGHER")
_PATTERN_LENGTHS = (0, 1, 2, 3, 4, 8, 16, 32, 64, 128)


@dataclasses.dataclass(frozen=True)
class Layout:
    """Where the lanes of a value sit. Elements are `width` bytes, and a register advances by `pitch` bytes a lane.

    A pitch equal to the width is contiguous, a larger one is a lane stride, and a smaller one deals the lanes over two
    or four registers (deinterleaved). A conversion keeps the pitch and changes the width. A `spread` short vector has
    a register for each lane.
    """

    width: int
    pitch: float
    spread: bool = False

    @staticmethod
    def contiguous(width: int) -> Layout:
        return Layout(width, width)

    @property
    def ways(self) -> int:
        return max(1, int(self.width / self.pitch))

    @property
    def slot(self) -> int:
        """Bytes from one lane to the next in the same register."""
        return int(max(self.width, self.pitch))

    @property
    def span(self) -> int:
        """Consecutive lanes that `ways` registers hold between them."""
        return 1 if self.spread else int(REGISTER_BYTES / self.pitch)

    def lanes_by_register(self, lanes: int) -> list[range]:
        """The logical lanes in each register, in the order in which the registers are listed."""
        return [
            range(first + way, min(first + self.span, lanes), self.ways)
            for first in range(0, lanes, self.span)
            for way in range(self.ways)
        ]

    def registers(self, lanes: int) -> int:
        return ceil(lanes / self.span) * self.ways

    def of(self, dtype: str) -> Layout:
        """The layout that a conversion to `dtype` gives."""
        width = itemsize(dtype)
        return Layout(width, width if self.spread else self.pitch, self.spread)


@dataclasses.dataclass(frozen=True)
class Wide:
    """A logical vector, or with no `dtype` a mask. `parts` gives its registers in any layout, emitting what that takes.

    Constants, broadcasts and lane numbers have no layout of their own: each user builds them as it needs them.
    """

    lanes: int
    dtype: str | None
    parts: Callable[[Layout], list[Value]]
    layout: Layout | None = None
    full: bool = False  # a constant mask with every lane on


@dataclasses.dataclass(frozen=True)
class Call:
    """One VMI call. Scalar arguments are registers or constants. `layout` is the one chosen for its vectors."""

    builder: PhysicalBuilder
    name: str
    args: Sequence[Any]
    attrs: Mapping[str, Any]
    types: Sequence[Any]
    layout: Layout

    def result(self, registers: list[Value], layout: Layout | None = None, index: int = 0, lanes: int = 0) -> Wide:
        """Result `index` of the call, held in `registers`; or with `lanes`, a step on the way to it."""
        kind = self.types[index]
        return held(self.builder, registers, lanes or kind.lanes, getattr(kind, "dtype", None), layout or self.layout)

    def governing(self, mask: Wide | None, lanes: int, layout: Layout) -> list[Value]:
        """A predicate for each register. An operation without a mask takes an all-true one."""
        if mask is None or mask.full:
            return [self.builder.all_true(layout.slot)] * layout.registers(lanes)
        return mask.parts(layout)


Recipe = Callable[[Call], list[Wide]]


def first_lanes(builder: PhysicalBuilder, count: int, slot: int) -> Value:
    """A constant predicate with the first `count` lanes of `slot` bytes on."""
    if count * slot >= REGISTER_BYTES:
        return builder.all_true(slot)
    return builder.one("pset" if count in _PATTERN_LENGTHS else "plt", f"b{8 * slot}", count, gives="p")


def lanes_below(builder: PhysicalBuilder, count: Any, slot: int) -> Value:
    """A predicate with the first `count` lanes on. It may be a run-time number, but not a negative one."""
    if isinstance(count, Value):
        return builder.one("plt", f"b{8 * slot}", count, gives="p")
    return first_lanes(builder, count, slot)


def lane_range(builder: PhysicalBuilder, start: Any, stop: Any, slot: int) -> Value:
    """A predicate with the lanes from `start` up to `stop` on."""
    below, dtype = lanes_below(builder, stop, slot), f"b{8 * slot}"
    if start == 0:
        return below
    if builder.for_simd:
        return builder.one("pnot", dtype, lanes_below(builder, start, slot), below, gives="p")
    above = builder.one("pnot", dtype, lanes_below(builder, start, slot), gives="p")
    return builder.one("pand", dtype, below, above, gives="p")


def occupied(builder: PhysicalBuilder, lanes: int, layout: Layout) -> list[Value]:
    """For each register, the predicate of the lanes that hold a value."""
    return [first_lanes(builder, len(held), layout.slot) for held in layout.lanes_by_register(lanes)]


def splat(builder: PhysicalBuilder, dtype: str, scalar: Any) -> Value:
    scalar = float(scalar) if is_float(dtype) and isinstance(scalar, int) else scalar
    return builder.one("vdup", dtype, scalar, builder.all_true(itemsize(dtype)), mode="scalar")


def counting(builder: PhysicalBuilder, slot: int, first: Any = 0, step: int = 1) -> Value:
    """Unsigned integers of `slot` bytes, from `first` in steps of a power of two."""
    dtype = f"i{8 * slot}"
    if step == 1:
        return builder.one("vci", dtype, first)
    numbers = builder.one("vshls", dtype, counting(builder, slot), step.bit_length() - 1)
    return numbers if first == 0 else builder.one("vadds", dtype, numbers, first)


def permuted(builder: PhysicalBuilder, register: Value, slot: int, index: Value) -> Value:
    return builder.one("vselr", f"b{8 * slot}", register, index)


def rotation(builder: PhysicalBuilder, width: int, first: Any) -> Value:
    """The index that brings lane `first` to the front, and the lanes before it to the end."""
    dtype, index = f"i{8 * width}", counting(builder, width, first)
    return (
        index if width == 1 else builder.one("vand", dtype, index, splat(builder, dtype, REGISTER_BYTES // width - 1))
    )


def made_by(register: Value, width: int, *modes: str) -> bool:
    """Whether an instruction in one of these modes made `register` from elements of `width` bytes."""
    return register.op is not None and mode_of(register.op).startswith(modes) and width_of(register.op) == width


def unmasked(register: Value, width: int) -> Value:
    """`register`, or the one that it comes from by clearing all but the low `width` bytes of each wider lane."""
    if (op := register.op) and op.name == "simd.vand" and width_of(op) > width and mode_of(op.operands[-1].op) == "ALL":
        for value, bits in (op.operands[:2], op.operands[1::-1]):
            if made_by(bits, width_of(op), "scalar") and bits.op.operands[0].const == (1 << 8 * width) - 1:
                return value
    return register


def held(builder: PhysicalBuilder, registers: list[Value], lanes: int, dtype: str | None, layout: Layout) -> Wide:
    """A value that sits in `registers`, and is shuffled for a user that needs another layout."""
    shuffler = Shuffler(builder, lanes, "p" if dtype is None else "v")
    return Wide(lanes, dtype, lambda wanted: shuffler.change(registers, layout, wanted), layout)


@dataclasses.dataclass(frozen=True)
class Shuffler:
    """Changes the layout of a vector (`file` is "v") or of a mask ("p"), one factor of two at a time."""

    builder: PhysicalBuilder
    lanes: int
    file: str

    def change(self, registers: list[Value], old: Layout, new: Layout) -> list[Value]:
        if self.lanes == 1:
            return registers[:1] * new.registers(1)
        if old.spread and new.spread:
            return registers
        if old.spread or new.spread:
            return (self._respread if self.file == "v" else self._respread_mask)(registers, old, new)
        slot, ways = old.slot, old.ways
        while ways > (new.ways if slot == new.slot else 1):
            registers, ways = self._interleave(registers, slot, ways), ways // 2
        while slot > new.slot:
            registers, slot = self._pack(registers, slot), slot // 2
        while slot < new.slot:
            registers, slot = self._unpack(registers, slot), slot * 2
        while ways < new.ways:
            registers, ways = self._deinterleave(registers, slot, ways), ways * 2
        return registers

    def _pair(self, op: str, slot: int, first: Value, second: Value) -> list[Value]:
        if first is second and mode_of(first.op) == "ALL":
            return [first, first]
        return self.builder.emit(self.file + op, f"b{8 * slot}", first, second, gives=self.file * 2)

    def _interleave(self, registers: list[Value], slot: int, ways: int) -> list[Value]:
        half, merged = ways // 2, []
        for start in range(0, len(registers), ways):
            pairs = [self._pair("intlv", slot, *registers[start + way : start + ways : half]) for way in range(half)]
            merged += [low for low, _ in pairs] + [high for _, high in pairs]
        return merged[: Layout(slot, slot / half).registers(self.lanes)]

    def _deinterleave(self, registers: list[Value], slot: int, ways: int) -> list[Value]:
        dealt = []
        for start in range(0, len(registers), 2 * ways):
            first = registers[start : start + ways]
            second = registers[start + ways : start + 2 * ways] or self._padding(first, slot)
            pairs = [self._pair("dintlv", slot, *pair) for pair in zip(first, second, strict=True)]
            dealt += [even for even, _ in pairs] + [odd for _, odd in pairs]
        return dealt

    def _padding(self, registers: list[Value], slot: int) -> list[Value]:
        """What stands for the lanes past the end. Those of an exact mask are off."""
        exact = self.file == "p" and self.builder.for_simd
        return [first_lanes(self.builder, 0, slot)] * len(registers) if exact else registers

    def _pack(self, registers: list[Value], slot: int) -> list[Value]:
        one, file, narrow = self.builder.one, self.file, f"b{4 * slot}"
        halves = [
            one(f"{file}pack", f"b{8 * slot}>{narrow}", half, gives=file, part=_HALVES[index % 2])
            for index, half in enumerate(registers)
        ]
        pairs = [halves[start : start + 2] for start in range(0, len(halves), 2)]
        return [one(f"{file}or", narrow, *pair, gives=file) if len(pair) == 2 else pair[0] for pair in pairs]

    def _unpack(self, registers: list[Value], slot: int) -> list[Value]:
        op = "punpack" if self.file == "p" else "vunpack" if self.builder.for_simd else "vzunpack"
        dtype = f"b{8 * slot}>b{16 * slot}"
        return [
            self.builder.one(op, dtype, registers[index // 2], gives=self.file, mode="UNPK", part=_HALVES[index % 2])
            for index in range(Layout.contiguous(2 * slot).registers(self.lanes))
        ]

    def _respread(self, registers: list[Value], old: Layout, new: Layout) -> list[Value]:
        """To or from a register for each lane."""
        builder = self.builder
        if new.spread:
            held = old.lanes_by_register(self.lanes)
            places = sorted((lane, at, index) for index, lanes in enumerate(held) for at, lane in enumerate(lanes))
            return [self._to_front(registers[index], at, old.slot) for _, at, index in places]
        direct = builder.for_simd and new.ways == 1
        layout = new if direct else Layout.contiguous(old.width)
        dtype = f"b{8 * layout.slot}"
        packed, *others = (builder.one("vdup", dtype, register) for register in registers)
        for lane, other in enumerate(others, 1):
            if builder.for_simd:  # Each lane overwrites all those from it on, so the last one stays.
                packed = builder.one("vsel", dtype, first_lanes(builder, lane, layout.slot), packed, other)
            else:
                packed = builder.one("vsel", dtype, lane_range(builder, lane, lane + 1, layout.slot), other, packed)
        return self.change([packed], layout, new)

    def _to_front(self, register: Value, lane: int, slot: int) -> Value:
        return permuted(self.builder, register, slot, splat(self.builder, f"i{8 * slot}", lane)) if lane else register

    def _respread_mask(self, predicates: list[Value], old: Layout, new: Layout) -> list[Value]:
        """No instruction moves one lane of a predicate, so the lanes travel as ones and zeros."""
        builder, dtype, plain = self.builder, f"i{8 * old.slot}", Layout.contiguous(old.slot)
        if not new.spread and new != plain:
            return self.change(self._respread_mask(predicates, old, plain), plain, new)
        before, after = old.of(dtype), new.of(dtype)
        ones = [builder.one("vdup", dtype, 1, predicate, mode="scalar") for predicate in predicates]
        moved = Shuffler(builder, self.lanes, "v").change(ones, before, after)
        rows = zip(moved, occupied(builder, self.lanes, after), strict=True)
        return [builder.one("vcmps", dtype, register, 0, lanes, cmp="ne", gives="p") for register, lanes in rows]
