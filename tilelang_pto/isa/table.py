"""One entry for each VMI instruction. The compiler and the simulator both go through `result_types`."""

from __future__ import annotations

import dataclasses
import enum
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tilelang_pto.isa import conversions, numerics, rules
from tilelang_pto.isa.types import (
    FLOATS,
    INT16,
    INT32,
    INTEGERS,
    LANE_DTYPES,
    SIGNED,
    IsaError,
    MaskType,
    PtrType,
    ScalarType,
    Type,
    VType,
    is_integer,
    itemsize,
    lane_dtype,
)


class Kind(enum.Enum):
    """What an operand may be."""

    VECTOR = "a vector"
    MASK = "a mask"
    LOGICAL = "a vector or a mask"
    SCALAR = "a scalar (a one-lane vector goes through vbrc)"
    SEED = "a typed scalar or a vector"
    INTEGER = "an integer scalar"
    POINTER = "a pointer into UB"

    def admits(self, t: object) -> bool:
        if isinstance(t, VType):
            return self in (Kind.VECTOR, Kind.LOGICAL, Kind.SEED)
        if isinstance(t, MaskType):
            return self in (Kind.MASK, Kind.LOGICAL)
        if isinstance(t, ScalarType):
            return self in (Kind.SCALAR, Kind.SEED) or (self is Kind.INTEGER and is_integer(t.dtype))
        return isinstance(t, PtrType) and self is Kind.POINTER and t.space == "ub"


class Inactive(enum.Enum):
    """What a masked-off lane of the result holds."""

    ZERO = "zero, or false"
    UNDEFINED = "nothing that a program may rely on"
    IDENTITY = "it does not take part"
    UNTOUCHED = "memory is left as it was"
    UNMASKED = "the instruction has no governing mask"


@dataclasses.dataclass(frozen=True)
class Operand:
    name: str
    kind: Kind
    optional: bool = False


#: Given a call's operand types, result types and keywords, the function from operand lanes to result lanes.
Meaning = Callable[[Sequence[Any], Sequence[Any], Mapping[str, Any]], Callable[..., Any]]


@dataclasses.dataclass(frozen=True)
class Instr:
    """One VMI instruction.

    `meaning` ignores the governing mask, which is the last operand, unless `inactive` is `IDENTITY`. Memory
    instructions have none: they only move bytes. The first `positional` keywords may also be passed by position.
    """

    name: str
    operands: tuple[Operand, ...]
    dtypes: tuple[str, ...]
    meaning: Meaning | None
    rule: Callable[[rules.Call], tuple[Type, ...]] = rules.lanewise
    inactive: Inactive = Inactive.ZERO
    keywords: tuple[str, ...] = ("pmode",)
    positional: int = 0


def _plain(function: Callable[..., Any], **keywords: Any) -> Meaning:
    """A meaning that takes the named keywords of the call, with these defaults."""

    def bind(operands: Sequence[Any], results: Sequence[Any], attrs: Mapping[str, Any]) -> Callable[..., Any]:
        return (
            functools.partial(function, **{k: attrs.get(k, v) for k, v in keywords.items()}) if keywords else function
        )

    return bind


def _retyping(function: Callable[..., Any]) -> Meaning:
    return lambda operands, results, attrs: functools.partial(function, to=lane_dtype(results[0].dtype))


def _multiply_long(operands: Sequence[Any], results: Sequence[Any], attrs: Mapping[str, Any]) -> Callable[..., Any]:
    return functools.partial(numerics.multiply_long, signed=results[0].dtype != "ui32")


def _convert(operands: Sequence[Any], results: Sequence[Any], attrs: Mapping[str, Any]) -> Callable[..., Any]:
    source, target = operands[0].dtype, results[0].dtype
    rounding, saturate = conversions.conversion_options(source, target, attrs.get("rounding"), attrs.get("saturate"))
    return functools.partial(conversions.convert, source=source, target=target, rounding=rounding, saturate=saturate)


def _vectors(*names: str, kind: Kind = Kind.VECTOR) -> tuple[Operand, ...]:
    return tuple(Operand(name, kind) for name in names)


def _wide(*sizes: int) -> tuple[str, ...]:
    return tuple(dtype for dtype in LANE_DTYPES if itemsize(dtype) in sizes)


_MASK = Operand("mask", Kind.MASK)
_ANY_MASK = Operand("mask", Kind.MASK, optional=True)
_SEED = Operand("seed", Kind.MASK)
_OFFSET = Operand("offset", Kind.INTEGER)
_FROM = Operand("source", Kind.POINTER)
_TO = Operand("destination", Kind.POINTER)
_SOURCE = _vectors("source")
_PAIR = _vectors("lhs", "rhs")
_UNARY = (*_SOURCE, _ANY_MASK)
_BINARY = (*_PAIR, _ANY_MASK)
_LOGIC = (*_vectors("lhs", "rhs", kind=Kind.LOGICAL), _ANY_MASK)
_WITH_SCALAR = (*_SOURCE, Operand("scalar", Kind.SCALAR), _MASK)
_WITH_CARRY = (*_PAIR, Operand("carry_in", Kind.MASK), _MASK)
_HISTOGRAM = (*_vectors("acc", "source"), _MASK)
_GATHER = (_FROM, *_vectors("offsets"), _MASK)
_CHANNELS = (*_vectors("a", "b"), Operand("c", Kind.VECTOR, True), Operand("d", Kind.VECTOR, True))

_NUMBERS = INTEGERS + FLOATS
_REAL = ("f16", "f32")
_WORDS = INT16 + INT32
_INDEXABLE = INTEGERS + FLOATS + ("bf16x2",)
_FORMS = ("stride", "block_stride", "dist_mode", "group")

_unmasked = functools.partial(Instr, inactive=Inactive.UNMASKED, keywords=())
_carrying = functools.partial(Instr, dtypes=INT32, rule=rules.with_carry, inactive=Inactive.UNDEFINED, keywords=())
_comparing = functools.partial(
    Instr,
    dtypes=_NUMBERS,
    meaning=_plain(numerics.compare, cmp=None),
    rule=rules.compare,
    keywords=("cmp", "pmode"),
    positional=1,
)
_reducing = functools.partial(
    Instr,
    operands=(*_SOURCE, _MASK),
    dtypes=_WORDS + _REAL,
    rule=rules.reduction,
    inactive=Inactive.IDENTITY,
    keywords=("group", "pmode"),
)
_counting = functools.partial(
    Instr, operands=_HISTOGRAM, dtypes=("ui8", "i8"), rule=rules.histogram, inactive=Inactive.IDENTITY, keywords=()
)

# fmt: off
_ENTRIES = (
    # Memory. The keyword `second` of `vstore` is the other half of a pair of values.
    _unmasked("vload", (_FROM, _OFFSET), LANE_DTYPES, None, rules.load, keywords=("size", *_FORMS)),
    Instr("vstore", (*_vectors("values"), _TO, _OFFSET, _ANY_MASK), LANE_DTYPES, None, rules.store,
          Inactive.UNTOUCHED, (*_FORMS, "second", "pmode")),
    Instr("vgather", _GATHER, _INDEXABLE, None, rules.gather),
    Instr("vgatherb", _GATHER, _INDEXABLE, None, rules.never),
    Instr("vscatter", (*_vectors("value"), _TO, *_vectors("offsets"), _MASK), _INDEXABLE, None, rules.scatter,
          Inactive.UNTOUCHED),
    # Arithmetic and logic.
    Instr("vadd", _BINARY, _NUMBERS, _plain(np.add)),
    Instr("vsub", _BINARY, _NUMBERS, _plain(np.subtract)),
    Instr("vmul", _BINARY, _WORDS + FLOATS, _plain(np.multiply)),
    Instr("vdiv", _BINARY, _REAL, _plain(numerics.flushing(np.divide))),
    Instr("vmax", _BINARY, _NUMBERS, _plain(numerics.maximum)),
    Instr("vmin", _BINARY, _NUMBERS, _plain(numerics.minimum)),
    Instr("vand", _LOGIC, INTEGERS, _plain(np.bitwise_and), rules.logic),
    Instr("vor", _LOGIC, INTEGERS, _plain(np.bitwise_or), rules.logic),
    Instr("vxor", _LOGIC, INTEGERS, _plain(np.bitwise_xor), rules.logic),
    Instr("vnot", (Operand("source", Kind.LOGICAL), _ANY_MASK), INTEGERS, _plain(np.invert), rules.logic),
    Instr("vshl", _BINARY, INTEGERS, _plain(numerics.shift_left)),
    Instr("vshr", _BINARY, INTEGERS, _plain(numerics.shift_right)),
    Instr("vabs", _UNARY, SIGNED + FLOATS, _plain(np.abs)),
    Instr("vneg", _UNARY, INTEGERS + _REAL, _plain(np.negative)),
    Instr("vrelu", _UNARY, ("si32", *_REAL), _plain(numerics.relu)),
    Instr("vexp", _UNARY, _REAL, _plain(numerics.exp)),
    Instr("vln", _UNARY, _REAL, _plain(numerics.flushing(np.log))),
    Instr("vsqrt", _UNARY, _REAL, _plain(numerics.flushing(np.sqrt))),
    # With a scalar.
    Instr("vadds", _WITH_SCALAR, _NUMBERS, _plain(np.add)),
    Instr("vmuls", _WITH_SCALAR, _WORDS + _REAL, _plain(np.multiply)),
    Instr("vmaxs", _WITH_SCALAR, _NUMBERS, _plain(numerics.maximum)),
    Instr("vmins", _WITH_SCALAR, _NUMBERS, _plain(numerics.minimum)),
    Instr("vshls", _WITH_SCALAR, INTEGERS, _plain(numerics.shift_left)),
    Instr("vshrs", _WITH_SCALAR, INTEGERS, _plain(numerics.shift_right)),
    # Fused.
    Instr("vmula", (*_vectors("acc"), *_PAIR, _MASK), _NUMBERS, _plain(numerics.fused_multiply_add),
          inactive=Inactive.UNDEFINED),
    Instr("vaxpy", (*_vectors("x", "acc"), Operand("alpha", Kind.SCALAR), _MASK), _REAL,
          _plain(lambda x, acc, alpha: numerics.fused_multiply_add(acc, x, alpha)), inactive=Inactive.UNDEFINED),
    Instr("vexpdif", (*_vectors("x", "max_value"), _MASK), _REAL, _plain(numerics.exp_difference),
          rules.exp_difference),
    Instr("vlrelu", (*_vectors("x"), Operand("slope", Kind.SCALAR), _MASK), _REAL, _plain(numerics.leaky_relu)),
    Instr("vprelu", (*_vectors("x", "alpha"), _MASK), _REAL, _plain(numerics.leaky_relu)),
    Instr("vmull", (*_vectors("a", "b"), _MASK), ("ui32", "i32"), _multiply_long, rules.multiply_long),
    _carrying("vaddc", (*_PAIR, _MASK), meaning=_plain(numerics.add_with_carry)),
    _carrying("vaddcs", _WITH_CARRY, meaning=_plain(numerics.add_with_carry)),
    _carrying("vsubc", (*_PAIR, _MASK), meaning=_plain(numerics.subtract_with_carry)),
    _carrying("vsubcs", _WITH_CARRY, meaning=_plain(numerics.subtract_with_carry)),
    # Masks.
    _unmasked("create_mask", (Operand("active_lanes", Kind.INTEGER),), (),
              _plain(numerics.first_lanes, size=None, group=None), rules.create_mask, keywords=("size", "group")),
    _comparing("vcmp", (*_PAIR, _SEED)),
    _comparing("vcmps", (*_SOURCE, Operand("scalar", Kind.SCALAR), _SEED)),
    _unmasked("vsel", (_MASK, *_vectors("true_value", "false_value")), LANE_DTYPES, _plain(numerics.select),
              keywords=("pmode",)),
    # Across lanes.
    _reducing("vcadd", meaning=_plain(numerics.reduce_add, group=1), rule=rules.sum_reduction,
              keywords=("group", "pmode", "reassoc")),
    _reducing("vcmax", meaning=_plain(numerics.reduce_max, group=1)),
    _reducing("vcmin", meaning=_plain(numerics.reduce_min, group=1)),
    _counting("vdhist", meaning=_plain(numerics.histogram, cumulative=False)),
    _counting("vchist", meaning=_plain(numerics.histogram, cumulative=True)),
    _unmasked("vbrc", (Operand("value", Kind.SEED),), LANE_DTYPES, _plain(numerics.broadcast, size=None),
              rules.broadcast, keywords=("size", "group")),
    _unmasked("vci", (Operand("base", Kind.SCALAR),), INTEGERS + _REAL,
              _plain(numerics.iota, size=None, order=None, group=None), rules.iota,
              keywords=("size", "order", "group")),
    _unmasked("vselr", _vectors("source", "index"), LANE_DTYPES, _plain(numerics.permute), rules.permute),
    Instr("vintlv", (*_PAIR, _MASK), LANE_DTYPES, _plain(numerics.interleave), rules.pair, Inactive.UNDEFINED),
    Instr("vdintlv", (*_PAIR, _MASK), LANE_DTYPES, _plain(numerics.deinterleave), rules.pair, Inactive.UNDEFINED),
    _unmasked("channel_split", _SOURCE, LANE_DTYPES, _plain(numerics.split_channels, channels=2),
              rules.split_channels, keywords=("channels",), positional=1),
    _unmasked("channel_merge", _CHANNELS, LANE_DTYPES, _plain(numerics.merge_channels), rules.merge_channels),
    # Between types.
    _unmasked("vcvt", _UNARY, LANE_DTYPES, _convert, rules.convert,
              keywords=("to_dtype", "rounding", "saturate", "pmode"), positional=1),
    _unmasked("vinterpret_cast", _SOURCE, LANE_DTYPES, _retyping(numerics.reinterpret), rules.reinterpret,
              keywords=("to_dtype",), positional=1),
    _unmasked("vunzip", _SOURCE, _wide(2, 4), _retyping(numerics.unzip), rules.unzip,
              keywords=("to_dtype",), positional=1),
    _unmasked("vzip", _vectors("low", "high"), _wide(1, 2), _retyping(numerics.zip_halves), rules.zip_halves,
              keywords=("to_dtype",), positional=1),
)
# fmt: on

INSTRUCTIONS: dict[str, Instr] = {entry.name: entry for entry in _ENTRIES}


def _checked_call(entry: Instr, operands: Sequence[Type | None], attrs: Mapping[str, Any]) -> rules.Call:
    missing = len(entry.operands) - len(operands)
    rules.require(missing >= 0, f"it takes {len(entry.operands)} operands, not {len(operands)}")
    padded = (*operands, *[None] * missing)
    for operand, t in zip(entry.operands, padded, strict=True):
        if t is None:
            rules.require(operand.optional, f"`{operand.name}` is required")
        elif not operand.kind.admits(t):
            raise IsaError(f"`{operand.name}` must be {operand.kind.value}, not {t}")
    given = {keyword: value for keyword, value in attrs.items() if value is not None}
    for keyword in given:
        rules.require(keyword in entry.keywords, f"it has no keyword {keyword}=")
    pmode = given.get("pmode", "zero")
    rules.require(pmode in ("zero", "zeroing"), f"pmode={pmode!r} never compiles; keep old lanes with vsel")
    return rules.Call(padded, given, entry.dtypes)


def result_types(name: str, operands: Sequence[Type | None], attrs: Mapping[str, Any]) -> tuple[Type, ...]:
    """The types that one VMI call gives, or `IsaError` if the assembler is certain to refuse it.

    `operands` are the types of the value arguments in PTODSL's order, with None for an absent mask. `attrs` holds
    everything else by keyword, `cmp` and `to_dtype` included. A stride that is not an int is a run-time value.
    """
    entry = INSTRUCTIONS.get(name)
    if entry is None:
        raise IsaError(f"VMI has no instruction {name}")
    try:
        return entry.rule(_checked_call(entry, operands, attrs))
    except IsaError as error:
        raise IsaError(f"{name}: {error}") from None
