"""Recipes for the calls that work lane by lane: one instruction for each register, with a few exceptions."""

from __future__ import annotations

import functools
from typing import Any

from tilelang_pto.isa import INSTRUCTIONS, PHYSICAL, Inactive, Kind
from tilelang_pto.isa.effects import same_lanes
from tilelang_pto.isa.types import MaskType, is_integer, itemsize
from tilelang_pto.lower.physical import mode_of
from tilelang_pto.lower.values import Call, Layout, Recipe, Wide, all_true, splat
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


def _each_register(call: Call) -> list[Wide]:
    *values, mask = call.args
    lanes, dtype, layout, builder = values[0].lanes, values[0].dtype, call.layout, call.builder
    if dtype is None:
        op = "p" + call.name[1:]
        return [call.result([builder.one(op, "", *row, gives="p") for row in _rows(values, lanes, layout)])]
    op = call.name
    if op == "vabs" and dtype == "bf16":
        op, values = "vand", [*values, splat(builder, "i16", 0x7FFF)]
    gives = "".join("p" if isinstance(kind, MaskType) else "v" for kind in call.types)
    rows = zip(_rows(values, lanes, layout), call.governing(mask, lanes, layout), strict=True)
    results = [builder.emit(op, dtype, *row, predicate, gives=gives) for row, predicate in rows]
    return [call.result(list(column), index=index) for index, column in enumerate(zip(*results, strict=True))]


def _select(call: Call) -> list[Wide]:
    kind = call.types[0]
    rows = _rows(list(call.args), kind.lanes, call.layout)
    return [call.result([call.builder.one("vsel", kind.dtype, *row) for row in rows])]


def _compare(call: Call) -> list[Wide]:
    left, right, seed = call.args
    builder, layout = call.builder, call.layout
    if call.name == "vcmps":
        right = splat(builder, left.dtype, right)
    everywhere = all_true(builder, layout.slot)
    relation = call.attrs["cmp"].removeprefix("o")
    rows = _rows([left, right], left.lanes, layout)
    results = [builder.one("vcmp", left.dtype, *row, everywhere, cmp=relation, gives="p") for row in rows]
    if not seed.full:
        results = [builder.one("pand", "", *pair, gives="p") for pair in zip(results, seed.parts(layout), strict=True)]
    return [call.result(results)]


def _made_by(register: Value, *modes: str) -> bool:
    return mode_of(register.op).startswith(modes)


def _convert(call: Call) -> list[Wide]:
    """`vcvt`, and `vexpdif`, which widens f16. Both keep the pitch, so a wider result may take more registers."""
    *values, mask = call.args
    builder, source, target = call.builder, values[0].dtype, call.types[0].dtype
    lanes, old, new = values[0].lanes, call.layout.of(source), call.layout.of(target)
    rows = list(zip(*(value.parts(old) for value in values), call.governing(mask, lanes, old), strict=True))
    dtype = f"{source}>{target}" if call.name == "vcvt" else source
    options: dict[str, Any] = {key: call.attrs.get(key) for key in ("rounding", "saturate")}
    same_registers = is_integer(source) and is_integer(target) and old.ways == new.ways

    def piece(index: int, part: int) -> Value:
        register = rows[index][0]
        if same_registers and itemsize(target) < itemsize(source) and options["saturate"] == "NOSAT":
            return register  # the low bytes are already where a lane stride wants them
        if same_registers and itemsize(target) > itemsize(source) and source[0] != "s" and _made_by(register, "UNPK"):
            return register  # unpacking has filled the gaps with zeros
        if new.ways > old.ways and all(_made_by(operand, "BRC", "E2B") for operand in rows[index][:-1]):
            part = 0  # neighbouring lanes are equal
        return builder.one(call.name, dtype, *rows[index], part=part, **options)

    results = []
    for start in range(0, len(rows), old.ways):
        for way in range(new.ways):
            if new.ways >= old.ways:
                results.append(piece(start + way % old.ways, way // old.ways))
            else:
                pieces = [piece(start + index, index // new.ways) for index in range(way, old.ways, new.ways)]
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
