"""The physical-register calls that `T.simd` emits: one for each entry of the table, which also checks it."""

from __future__ import annotations

import functools
from typing import Any

from tilelang_pto import isa
from tilelang_pto.isa import Kind, effects
from tilelang_pto.isa.numerics import COMPARISONS, ROUNDINGS
from tilelang_pto.isa.rules import PARTS, register
from tilelang_pto.isa.types import FP4_PAIRS
from tilelang_pto.mir.program import Value
from tilelang_pto.sim.tracer.builder import Namespace, aliased, builder, by_name, family, require
from tilelang_pto.sim.tracer.values import (
    DType,
    Traced,
    binary,
    castptr,
    dtype_name,
    integer,
    is_literal,
    pointer,
    results,
    unwrap,
)
from tilelang_pto.sim.tracer.vmi import bind, operand_value

_BITS = 8 * isa.REGISTER_BYTES
_WIDTHS = (8, 16, 32)
_POST_UPDATES = {"ON": True, "POST_UPDATE": True, "OFF": False, "NO_POST_UPDATE": False}


def _keyword(name: str, x: Any) -> Any:
    """A register stands for its dtype, and a constant for its number."""
    if name == "to_dtype":
        return x.type.dtype if isinstance(x, Traced) else dtype_name(x)
    if name == "part" and isinstance(x, Traced):
        return x.value.const
    return x.lower() if name == "cmp" else x


def _predicate_lanes(entry: isa.Instr, masks: list[Value], data: list[Any], attrs: dict[str, Any]) -> int:
    """How many lanes a call's predicates govern. `data` has the types of its other operands."""
    vectors = [t for t in data if isinstance(t, isa.VType)]
    if "bits" in attrs:
        return _BITS // int(attrs["bits"])
    if entry.access and entry.access.modes and vectors:
        return isa.REGISTER_BYTES // entry.access.mode(attrs.get("dist"), isa.itemsize(vectors[0].dtype))[1]
    if vectors:
        return vectors[-1].lanes
    if entry.access is None and (data or "to_dtype" in attrs):
        return isa.lanes_per_register(attrs.get("to_dtype") or data[0].dtype)
    return max(mask.type.lanes for mask in masks) if len(masks) > 1 else isa.REGISTER_BYTES


def call(name: str, /, *args: Any, **kwargs: Any) -> Any:
    entry = isa.PHYSICAL[name]
    bound = {"offset": 0, **bind(entry, args, kwargs)}
    attrs = {key: _keyword(key, bound[key]) for key in entry.keywords if bound.get(key) is not None}
    unknown = bound.keys() - {"offset", *entry.parameters, *entry.keywords}
    require(not unknown, f"{name} has no keyword {min(unknown, default='')}=")
    values: dict[str, Any] = {}
    for operand in entry.operands:
        require(bound.get(operand.name) is not None, f"{name}: `{operand.name}` is required")
        values[operand.name] = operand_value(entry, operand.kind, bound[operand.name], [*values.values()])
        if isinstance(t := values[operand.name].type, isa.VType) or operand.kind is Kind.LOGICAL:
            require(getattr(t, "nbytes", 0) == isa.REGISTER_BYTES, f"expected one whole vector register, not a {t}")
    masks = {key: values[key] for key in entry.parameters if key in values and Kind.MASK.admits(values[key].type)}
    if masks:
        data = [value.type for key, value in values.items() if key not in masks]
        lanes = _predicate_lanes(entry, [*masks.values()], data, attrs)
        values |= {key: pbitcast(Traced(mask), isa.MaskType(lanes)).value for key, mask in masks.items()}
    types = entry.result_types([value.type for value in values.values()], attrs)
    if entry.access and entry.access.modes:
        mode, _ = entry.access.mode(attrs.get("dist"), 1)
        require(mode, f"{name} has no distribution {attrs.get('dist')} in the simulator")
    attrs.pop("result_vreg_type", None)
    return results(builder().emit("simd." + name, [*values.values()], types, **attrs))


def _sized(name: str, width: int, *args: Any, **kwargs: Any) -> Any:
    return aliased(f"{name}_b{width}", call)(name, *args, bits=width, **kwargs)


# The calls below are more than one operation, or sometimes none.


def pbitcast(mask: Any, t: isa.MaskType) -> Traced:
    value = unwrap(mask)
    require(isinstance(value.type, isa.MaskType), f"expected a predicate, not a {value.type}")
    # A predicate keeps all its 256 bits through a chain of casts.
    if value.op is not None and value.op.name == "simd.pbitcast":
        value = value.op.operands[0]
    return Traced(value) if value.type == t else results(builder().emit("simd.pbitcast", [value], [t]))


class _Tail(Traced):
    """A tail predicate. It also unpacks into itself and the count that remains."""

    def __init__(self, width: int, count: Any) -> None:
        super().__init__(_sized("plt", width, count).value)
        self._pair = (Traced(self.value), binary("max", binary("sub", count, self.type.lanes), 0))

    def __getitem__(self, index: int) -> Traced:
        return self._pair[index]


def make_mask(dtype: Any, value: Any) -> Any:
    width = isa.bits(dtype_name(dtype))
    return _sized("pset", width, value) if isinstance(value, str) else _Tail(width, value)


def _bytes(base: Any) -> Any:
    """The offset of a predicate's load or store counts bytes."""
    return castptr(base, isa.PtrType("ui8", pointer(base, "ub").type.space))


def plds(source: Any, offset: Any = 0, **options: Any) -> Traced:
    return call("plds", _bytes(source), offset, **options)


def psts(mask: Any, destination: Any, offset: Any = 0, **options: Any) -> None:
    call("psts", mask, _bytes(destination), offset, **options)


def vcgadd(x: Any, mask: Any) -> Traced:
    """It widens 16-bit integers, but its result is typed as its source."""
    sums = call("vcgadd", x, mask)
    return sums if sums.type == x.type else call("vbitcast", sums, x)


def vdup(x: Any, mask: Any, position: str | None = None) -> Traced:
    if is_literal(x):  # it takes the predicate's width
        x = DType(f"{'f' if isinstance(x, float) else 'i'}{_BITS // unwrap(mask).type.lanes}")(x)
    return call("vdup", x, mask, position)


def vcvt(x: Any, dtype: Any, mask: Any, **options: Any) -> Traced:
    """A byte of two fp4 values converts to and from a word of two bf16 values."""
    pair, words = (getattr(unwrap(x).type, "dtype", None), dtype_name(dtype)), DType("bf16x2")
    if pair[0] == "bf16" and pair[1] in FP4_PAIRS:
        x = call("vbitcast", x, words)
    elif pair[0] in FP4_PAIRS and pair[1] == "bf16":
        return call("vbitcast", call("vcvt", x, words, mask, **options), dtype)
    return call("vcvt", x, dtype, mask, **options)


def vsstb(
    x: Any, destination: Any, block_stride: Any, repeat_stride: Any, mask: Any, *, post_update: str = "OFF"
) -> Any:
    """With `post_update` it stores at the pointer and returns the next one; otherwise it stores at the next one."""
    require(post_update in _POST_UPDATES, f"post_update is pto.PostUpdate.ON or OFF, not {post_update!r}")
    moved = destination + repeat_stride * (isa.BLOCK_BYTES // isa.itemsize(pointer(destination, "ub").type.dtype))
    call("vsstb", x, destination if _POST_UPDATES[post_update] else moved, 0, mask, block_stride=integer(block_stride))
    return moved if _POST_UPDATES[post_update] else None


def vreg_type(lanes: int, dtype: Any) -> isa.VType:
    t = register(dtype_name(dtype))
    require(lanes == t.lanes, f"a register holds {t.lanes} lanes of {t.dtype}, not {lanes}")
    return t


_OFFERED = [entry for entry in isa.PHYSICAL.values() if entry.ptodsl is not None]
_SIZED = [entry.name for entry in _OFFERED if "bits" in entry.keywords and entry.name != "pbitcast"]
_PATTERNS = ("ALL", "ALLF", "H", "Q", "M3", "M4", *(f"VL{n}" for n in range(1, 129)))
_ENUMS = {
    "CmpMode": {name.upper(): name for name in COMPARISONS},
    **dict.fromkeys(("MaskPattern", "PAT"), {name: "PAT_" + name for name in _PATTERNS}),
    **{
        title: {member: member.lstrip("_") for member in members}
        for title, members in {
            "PostUpdate": ("ON", "OFF"),
            "PredicatePart": ("LOWER", "HIGHER"),
            "VPackPart": ("LOWER", "HIGHER"),
            "PartMode": ("EVEN", "ODD"),
            "PositionMode": ("LOWEST", "HIGHEST"),
            "VcvtRoundMode": ROUNDINGS,
            "VcvtSatMode": ("SAT", "NOSAT"),
            "VcvtPartMode": PARTS,
            "PredicateDist": effects.PREDICATE_LOADS | effects.PREDICATE_STORES,
            "DeinterleaveDist": [f"DINTLV_B{width}" for width in _WIDTHS],
            "InterleaveDist": [f"INTLV_B{width}" for width in _WIDTHS],
            "VStoreDist": "NORM_B8 NORM_B16 NORM_B32 _1PT_B8 _1PT_B16 _1PT_B32 PK_B16 PK_B32 PK_B64 PK4_B32".split(),
        }.items()
    },
}

PTO: dict[str, Any] = {
    **family(call, *(entry.name for entry in _OFFERED if entry.name not in _SIZED)),
    **{f"{name}_b{width}": functools.partial(_sized, name, width) for name in _SIZED for width in _WIDTHS},
    **{f"plt_b{width}": functools.partial(_Tail, width) for width in _WIDTHS},
    **by_name(pbitcast, make_mask, plds, psts, vcgadd, vdup, vcvt, vsstb, vreg_type),
    **{f"mask_b{width}": isa.MaskType(_BITS // width) for width in _WIDTHS},
    **{title: Namespace(f"pto.{title}", **members) for title, members in _ENUMS.items()},
    "mask_type": lambda granularity="b32": isa.MaskType(_BITS // int(granularity.removeprefix("b"))),
    "unspecified_value": lambda t: t,
}
