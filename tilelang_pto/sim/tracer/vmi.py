"""`pto.vmi`: one call for each entry of the instruction table, which also checks it."""

from __future__ import annotations

import operator
from typing import Any

from tilelang_pto import isa
from tilelang_pto.isa.rules import legal_lanes
from tilelang_pto.mir.program import Value
from tilelang_pto.sim.tracer.builder import Namespace, aliased, builder, family, require
from tilelang_pto.sim.tracer.values import (
    DType,
    Traced,
    coerce,
    dtype_name,
    integer,
    is_literal,
    is_scalar,
    results,
    unwrap,
)

_COMMUTATIVE = ("vadd", "vmul", "vmax", "vmin")
_SHIFTS = ("vshl", "vshr")


def bind(entry: isa.Instr, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Arguments by parameter name."""
    order = entry.parameters
    require(len(args) <= len(order), f"{entry.name} takes at most {len(order)} positional arguments")
    bound = dict(zip(order, args, strict=False))
    require(bound.keys().isdisjoint(kwargs), f"{entry.name} got an argument both by position and by keyword")
    return bound | {key: value for key, value in kwargs.items() if key not in ("loc", "ip")}


def operand_value(entry: isa.Instr, kind: isa.Kind, x: Any, before: list[Value | None]) -> Value | None:
    if x is None:
        return None
    if kind is isa.Kind.INTEGER:
        return integer(x)
    if kind in (isa.Kind.SCALAR, isa.Kind.COUNT) and before and before[0] and isinstance(before[0].type, isa.VType):
        return coerce(x, isa.ScalarType("i16" if kind is isa.Kind.COUNT else before[0].type.dtype))
    require(not is_literal(x), f"{entry.name} cannot take the bare literal {x!r}; write a typed one, as pto.f32(0.0)")
    return unwrap(x)


def _keywords(entry: isa.Instr, attrs: dict[str, Any]) -> dict[str, Any]:
    if attrs.get("to_dtype") is not None:
        attrs["to_dtype"] = dtype_name(attrs["to_dtype"])
    for keyword in ("stride", "block_stride"):
        if attrs.get(keyword) is not None:
            value = integer(attrs[keyword])
            attrs[keyword] = value if value.const is None else value.const
    for keyword in ("size", "group"):
        if attrs.get(keyword) is not None:
            attrs[keyword] = operator.index(attrs[keyword])
    for keyword in ("rounding", "saturate", "order"):
        if isinstance(attrs.get(keyword), str):
            attrs[keyword] = attrs[keyword].upper()
    if "block_stride" in attrs:
        attrs.pop("repeat_stride", None)
    if entry.name == "vstore" and attrs.get("dist_mode") == "dintlv":
        attrs["dist_mode"] = "intlv"
    return attrs


def call(name: str, /, *args: Any, **kwargs: Any) -> Any:
    entry = isa.INSTRUCTIONS[name]
    bound = bind(entry, args, kwargs)
    if name in _COMMUTATIVE and is_scalar(bound.get("lhs")):
        bound["lhs"], bound["rhs"] = bound.get("rhs"), bound["lhs"]
    if name in _COMMUTATIVE + _SHIFTS and is_scalar(bound.get("rhs")):
        return aliased(name, call)(name + "s", bound.pop("lhs", None), bound.pop("rhs"), **bound)
    if isinstance(bound.get("values"), tuple | list):
        bound["values"], second = bound["values"]
        bound["second"] = unwrap(second)
    operands: list[Value | None] = []
    for operand in entry.operands:
        operands.append(operand_value(entry, operand.kind, bound.pop(operand.name, None), operands))
    attrs = _keywords(entry, bound)
    typed = {key: value.type if isinstance(value, Value) else value for key, value in attrs.items()}
    types = isa.result_types(name, [value.type if value else None for value in operands], typed)
    if name == "create_mask" and attrs.get("group") and operands[0] and operands[0].const is not None:
        width = attrs["size"] // attrs["group"]
        require(operands[0].const <= width, f"create_mask: a group has only {width} lanes")
    return results(builder().emit("vmi." + name, operands, types, **attrs))


def _vsstb(value: Traced, destination: Traced, offset: Any, block_stride: Any, mask: Traced) -> None:
    call("vstore", value, destination, offset, mask, block_stride=block_stride)


_CALLS = {
    **family(call, *isa.INSTRUCTIONS),
    "vreg": lambda lanes, dtype: isa.VType(legal_lanes(lanes), dtype_name(dtype)),
    "mask": lambda lanes: isa.MaskType(legal_lanes(lanes)),
    "bf16x2": DType("bf16x2"),
    "vsstb": aliased("vsstb", _vsstb),
}
PTO = {"vmi": Namespace("pto.vmi", **_CALLS)}
