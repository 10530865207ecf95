"""Recipes for the calls that work lane by lane: one instruction for each register, with a few exceptions."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

from tilelang_pto.isa import INSTRUCTIONS, PHYSICAL, Inactive, Kind
from tilelang_pto.isa.effects import same_lanes
from tilelang_pto.isa.types import MaskType, is_float, is_integer, itemsize
from tilelang_pto.lower.physical import PhysicalBuilder, mode_of, width_of
from tilelang_pto.lower.values import Call, Layout, Recipe, Wide, made_by, occupied, splat, unmasked
from tilelang_pto.mir.program import Value

#: The lane-wise calls that are the physical instruction of the same name.
_ONE_TO_ONE = [
    name
    for name, entry in INSTRUCTIONS.items()
    if name in PHYSICAL and entry.meaning and entry.lanes is same_lanes and entry.inactive is not Inactive.IDENTITY
    if entry.operands[-1].kind is Kind.MASK
]


def _rows(values: list[object], lanes: int, layout: Layout) -> list[tuple[object, ...]]:
    """The arguments of the instruction for each register."""
    count = layout.registers(lanes)
    columns = [value.parts(layout) if isinstance(value, Wide) else [value] * count for value in values]
    return list(zip(*columns, strict=True))


def _multiply_add(total: Value, a: Value, b: Value, mask: Value) -> tuple[Any, ...]:
    """`vmula` overwrites the addend, and so would need a copy of a constant. `vmadd` overwrites a factor instead."""
    if mode_of(total.op) != "scalar":
        return "vmula", total, a, b, mask
    newer, older = sorted((a, b), key=lambda register: -register.id)
    return "vmadd", newer, older, total, mask


def _each_register(call: Call) -> list[Wide]:
    *values, mask = call.args
    lanes, dtype, layout, builder = values[0].lanes, values[0].dtype, call.layout, call.builder
    if dtype is None:
        rows: list[tuple[Any, ...]] = _rows(values, lanes, layout)
        if call.name == "vnot" and builder.for_simd:
            rows = [(*row, there) for row, there in zip(rows, occupied(builder, lanes, layout), strict=True)]
        return [call.result([builder.one("p" + call.name[1:], f"b{8 * layout.slot}", *row, gives="p") for row in rows])]
    op = call.name
    if op == "vabs" and dtype == "bf16":
        op, values = "vand", [*values, splat(builder, "i16", 0x7FFF)]
    gives = "".join("p" if isinstance(kind, MaskType) else "v" for kind in call.types)
    governed = zip(_rows(values, lanes, layout), call.governing(mask, lanes, layout), strict=True)
    rows = [(op, *row, predicate) for row, predicate in governed]
    if op == "vmula" and builder.for_simd and is_float(dtype):
        rows = [_multiply_add(*row[1:]) for row in rows]
    results = [builder.emit(name, dtype, *inputs, gives=gives) for name, *inputs in rows]
    return [call.result(list(column), index=index) for index, column in enumerate(zip(*results, strict=True))]


def _select(call: Call) -> list[Wide]:
    kind = call.types[0]
    rows = _rows(list(call.args), kind.lanes, call.layout)
    return [call.result([call.builder.one("vsel", kind.dtype, *row) for row in rows])]


def _compare(call: Call) -> list[Wide]:
    """The assembler uses neither the form with a scalar, nor the instruction's own mask."""
    left, right, seed = call.args
    builder, layout, relation = call.builder, call.layout, call.attrs["cmp"].removeprefix("o")
    if builder.for_simd:
        rows = _rows([left, right, seed], left.lanes, layout)
        return [call.result([builder.one(call.name, left.dtype, *row, cmp=relation, gives="p") for row in rows])]
    if call.name == "vcmps":
        right = splat(builder, left.dtype, right)
    rows = _rows([left, right, builder.all_true(layout.slot)], left.lanes, layout)
    results = [builder.one("vcmp", left.dtype, *row, cmp=relation, gives="p") for row in rows]
    if not seed.full:
        pairs = zip(results, seed.parts(layout), strict=True)
        results = [builder.one("pand", f"b{8 * layout.slot}", *pair, gives="p") for pair in pairs]
    return [call.result(results)]


def _has_zero_gaps(builder: PhysicalBuilder, register: Value, width: int, wanted: int) -> bool:
    """Whether the lanes of `width` bytes are zero-extended to `wanted` already. The assembler does not see a `vand`."""
    op = register.op
    if op is None or not op.name.startswith("simd."):
        return False
    if op.name == "simd.vcvt":
        return width_of(op, result=True) == width and width_of(op) >= wanted and op.attrs["part"] == 0
    if op.bare_name.endswith("unpack") and width_of(op) > width:
        return _has_zero_gaps(builder, op.operands[0], width, width_of(op))
    if made_by(register, width, "UNPK"):
        return wanted <= width * (4 if mode_of(op) == "UNPK4_B8" else 2)
    return builder.for_simd and unmasked(register, width) is not register and width_of(op) >= wanted


def _convert(call: Call) -> list[Wide]:
    """`vcvt`, and `vexpdif`, which widens f16. Both keep the pitch, so a wider result may take more registers."""
    *values, mask = call.args
    builder, source, target = call.builder, values[0].dtype, call.types[0].dtype
    lanes, old, new = values[0].lanes, call.layout.of(source), call.layout.of(target)
    if builder.for_simd and call.name == "vexpdif" and source != target:
        widening = dataclasses.replace(call, name="vcvt")
        widened = [_convert(dataclasses.replace(widening, args=(value, None)))[0] for value in values]
        return _convert(dataclasses.replace(call, args=(*widened, mask)))
    masks = call.governing(mask, lanes, old)
    if builder.for_simd and "bf16x2" in (source, target):  # Each half of such a lane has a bit of its own.
        masks = [builder.all_true(1)] * len(masks)
    rows = list(zip(*(value.parts(old) for value in values), masks, strict=True))
    dtype = f"{source}>{target}" if call.name == "vcvt" else source
    options: dict[str, Any] = {key: call.attrs.get(key) for key in ("rounding", "saturate")}
    same_registers = is_integer(source) and is_integer(target) and old.ways == new.ways

    def piece(index: int, part: int) -> Value:
        register = rows[index][0]
        if same_registers and new.width < old.width and options["saturate"] == "NOSAT":
            return register  # the low bytes are already where a lane stride wants them
        if same_registers and new.width > old.width and source[0] != "s":
            if _has_zero_gaps(builder, register, old.width, new.width):
                return register
        if new.ways > old.ways and all(made_by(operand, old.width, "BRC", "E2B") for operand in rows[index][:-1]):
            part = 0  # neighbouring lanes are equal
        return builder.one(call.name, dtype, *rows[index], part=part, **options)

    results = []
    for start in range(0, len(rows), old.ways):
        for way in range(new.ways):
            if new.ways >= old.ways:
                results.append(piece(start + way % old.ways, way // old.ways * old.slot // old.width))
            else:
                parts = {index: index // new.ways * new.slot // new.width for index in range(way, old.ways, new.ways)}
                pieces = [piece(start + index, part) for index, part in parts.items()]
                results.append(functools.reduce(lambda a, b: builder.one("vor", target, a, b), pieces))
    return [call.result(results, new)]


def _reinterpret(call: Call) -> list[Wide]:
    (source,) = call.args
    width = itemsize(call.types[0].dtype)
    if width == itemsize(source.dtype):
        return [call.result(source.parts(call.layout))]
    return [call.result(source.parts(Layout.contiguous(itemsize(source.dtype))), Layout.contiguous(width))]


RECIPES: dict[str, Recipe] = {
    **dict.fromkeys(_ONE_TO_ONE, _each_register),
    "vsel": _select,
    "vcmp": _compare,
    "vcmps": _compare,
    "vcvt": _convert,
    "vexpdif": _convert,
    "vinterpret_cast": _reinterpret,
}
