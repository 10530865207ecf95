"""Logical values spread over physical registers, and the shuffles that change how they are spread."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from math import ceil
from typing import Any

from tilelang_pto.isa.machine import REGISTER_BYTES
from tilelang_pto.isa.types import is_float, itemsize
from tilelang_pto.lower.physical import PhysicalBuilder, mode_of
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
            return [all_true(self.builder, layout.slot)] * layout.registers(lanes)
        return mask.parts(layout)


Recipe = Callable[[Call], list[Wide]]


def first_lanes(builder: PhysicalBuilder, count: int, slot: int) -> Value:
    """A constant predicate with the first `count` lanes of `slot` bytes on."""
    if count * slot >= REGISTER_BYTES:
        return all_true(builder, slot)
    return builder.one("pset" if count in _PATTERN_LENGTHS else "plt", f"b{8 * slot}", count, gives="p")


def lane_range(builder: PhysicalBuilder, start: int, stop: int, slot: int) -> Value:
    """A constant predicate with the lanes from `start` up to `stop` on."""
    below = first_lanes(builder, stop, slot)
    if start == 0:
        return below
    above = builder.one("pnot", "", first_lanes(builder, start, slot), gives="p")
    return builder.one("pand", "", below, above, gives="p")


def all_true(builder: PhysicalBuilder, slot: int) -> Value:
    return builder.one("pset", f"b{8 * slot}", gives="p", mode="ALL")


def splat(builder: PhysicalBuilder, dtype: str, scalar: Any) -> Value:
    scalar = float(scalar) if is_float(dtype) and isinstance(scalar, int) else scalar
    return builder.one("vdup", dtype, scalar, all_true(builder, itemsize(dtype)), mode="scalar")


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
        if self.lanes == 1 or (old.spread and new.spread):
            return registers
        if old.spread:
            return self.change([self._collect(registers, old.width)], Layout.contiguous(old.width), new)
        if new.spread:
            return [self._extract(registers[0], lane) for lane in range(self.lanes)]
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
            second = registers[start + ways : start + 2 * ways] or first
            pairs = [self._pair("dintlv", slot, *pair) for pair in zip(first, second, strict=True)]
            dealt += [even for even, _ in pairs] + [odd for _, odd in pairs]
        return dealt

    def _pack(self, registers: list[Value], slot: int) -> list[Value]:
        one, file, dtype = self.builder.one, self.file, f"b{8 * slot}"
        halves = [
            one(f"{file}pack", dtype, half, gives=file, part=_HALVES[index % 2]) for index, half in enumerate(registers)
        ]
        pairs = [halves[start : start + 2] for start in range(0, len(halves), 2)]
        return [one(f"{file}or", dtype, *pair, gives=file) if len(pair) == 2 else pair[0] for pair in pairs]

    def _unpack(self, registers: list[Value], slot: int) -> list[Value]:
        op = "vzunpack" if self.file == "v" else "punpack"
        return [
            self.builder.one(
                op, f"b{8 * slot}", registers[index // 2], gives=self.file, mode="UNPK", part=_HALVES[index % 2]
            )
            for index in range(Layout.contiguous(2 * slot).registers(self.lanes))
        ]

    def _collect(self, registers: list[Value], width: int) -> Value:
        """Gather the first lane of each register into one register."""
        one, dtype = self.builder.one, f"b{8 * width}"
        if self.file == "p":
            return functools.reduce(lambda a, b: one("por", dtype, a, b, gives="p"), registers)
        packed, *others = (one("vdup", dtype, register) for register in registers)
        for lane, other in enumerate(others, 1):
            packed = one("vsel", dtype, other, packed, lane_range(self.builder, lane, lane + 1, width))
        return packed

    def _extract(self, register: Value, lane: int) -> Value:
        if lane == 0:
            return register
        if self.file == "p":
            return self.builder.one("pdintlv", "", register, lane=lane, gives="p")
        return self.builder.one("vselr", "b32", register, splat(self.builder, "i32", lane))
