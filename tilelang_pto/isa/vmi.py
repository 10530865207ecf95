"""One entry for each VMI instruction."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tilelang_pto.isa import conversions, effects, numerics, rules
from tilelang_pto.isa.effects import Addressing, MemoryAccess
from tilelang_pto.isa.instr import Inactive, Instr, Meaning, Taint, operands, plain, stray_count
from tilelang_pto.isa.types import (
    FLOATS,
    INT8,
    INT16,
    INT32,
    INTEGERS,
    LANE_DTYPES,
    SIGNED,
    IsaError,
    Type,
    is_integer,
    itemsize,
    lane_dtype,
)

Function = Callable[..., Any]


def _retyping(function: Function) -> Meaning:
    return lambda operands, results, attrs: functools.partial(function, to=lane_dtype(results[0].dtype))


def _multiply_long(operands: Sequence[Any], results: Sequence[Any], attrs: Mapping[str, Any]) -> Function:
    return functools.partial(numerics.multiply_long, signed=results[0].dtype != "ui32")


def _convert(operands: Sequence[Any], results: Sequence[Any], attrs: Mapping[str, Any]) -> functools.partial[Any]:
    source, target = operands[0].dtype, results[0].dtype
    rounding, own = conversions.conversion_options(source, target, attrs.get("rounding"), attrs.get("saturate"))
    saturate = attrs.get("forced", own)
    return functools.partial(conversions.convert, source=source, target=target, rounding=rounding, saturate=saturate)


def _conversion_taint(operands: Sequence[Any], results: Sequence[Any], attrs: Mapping[str, Any]) -> Taint:
    integers = is_integer(operands[0].dtype) and is_integer(results[0].dtype)
    return Taint.MOVE if integers and not _convert(operands, results, attrs).keywords["saturate"] else Taint.LANE


def saturating(function: Function) -> Meaning:
    """Arithmetic whose float16 results the core's mode can saturate."""

    def saturated(*lanes: Any) -> Any:
        return conversions.to_float(function(*lanes), np.dtype(np.float16), "R", saturate=True)

    return lambda operands, results, attrs: saturated if attrs.get("forced") else function


def _masked(name: str, text: str, dtypes: tuple[str, ...], meaning: Meaning | None, **fields: Any) -> Instr:
    return Instr(name, operands(text), dtypes, meaning, **{"keywords": ("pmode",), **fields})


def _arithmetic(name: str, text: str, dtypes: tuple[str, ...], function: Function, **fields: Any) -> Instr:
    return _masked(name, text, dtypes, saturating(function), saturates=("f16",), **fields)


def _reducing(name: str, function: Function, **fields: Any) -> Instr:
    fields = {"rule": rules.reduction, "keywords": ("group", "pmode"), "inactive": Inactive.IDENTITY, **fields}
    return _masked(name, "source mask", WORDS + REAL, plain(function, group=1), taint=_by_group, **fields)


def _by_group(operands: Sequence[Any], results: Sequence[Any], attrs: Mapping[str, Any]) -> Function:
    return lambda tainted: tainted.reshape(len(tainted), results[0].lanes, -1).any(axis=2)


def _wide(*sizes: int) -> tuple[str, ...]:
    return tuple(dtype for dtype in LANE_DTYPES if itemsize(dtype) in sizes)


NUMBERS, REAL, WORDS = INTEGERS + FLOATS, ("f16", "f32"), INT16 + INT32
_INDEXABLE = (*NUMBERS, "bf16x2")
_FORMS = ("stride", "block_stride", "dist_mode", "group")
_UNARY, _BINARY, _LOGIC = "source mask?", "lhs rhs mask?", "lhs:logical rhs:logical mask?"
_WITH_SCALAR, _WITH_COUNT = "source scalar mask", "source scalar:count mask"

_unmasked = functools.partial(_masked, inactive=Inactive.UNMASKED, keywords=())
_moving = functools.partial(_unmasked, taint=Taint.MOVE)
_retyped = functools.partial(_moving, keywords=("to_dtype",), ptodsl="source to_dtype")
_logic = functools.partial(_masked, rule=rules.logic)
_shifting = functools.partial(_masked, taint=Taint.SHIFT, illegal=stray_count)
_carrying = functools.partial(_masked, rule=rules.with_carry, inactive=Inactive.UNDEFINED, keywords=(), results=2)
_comparing = functools.partial(_masked, rule=rules.compare, keywords=("cmp", "pmode"), fold="compare")
_counting = functools.partial(
    _unmasked, rule=rules.histogram, inactive=Inactive.IDENTITY, lanes=effects.binned, fold="reduce_count"
)
_pairing = functools.partial(
    _masked, rule=rules.pair, inactive=Inactive.UNDEFINED, results=2, taint=Taint.MOVE, fold="copy"
)

# fmt: off
_ENTRIES = (
    # Memory. The keyword `second` of `vstore` is the other half of a pair of values.
    _unmasked("vload", "source:pointer offset:integer", LANE_DTYPES, None, rule=rules.load, keywords=("size", *_FORMS),
              access=MemoryAccess(False, Addressing.ROWS), physical="vlds"),
    _masked("vstore", "values destination:pointer offset:integer mask?", LANE_DTYPES, None, rule=rules.store,
            inactive=Inactive.UNTOUCHED, keywords=(*_FORMS, "second", "pmode"),
            access=MemoryAccess(True, Addressing.ROWS), physical="vsts"),
    _masked("vgather", "source:pointer offsets mask", _INDEXABLE, None, rule=rules.gather, physical="vgather2",
            access=MemoryAccess(False, Addressing.INDEXED), tir=("vgather source offset offsets mask",)),
    _masked("vscatter", "value destination:pointer offsets mask", _INDEXABLE, None, rule=rules.scatter,
            inactive=Inactive.UNTOUCHED, access=MemoryAccess(True, Addressing.INDEXED),
            tir=("vscatter value destination offset offsets mask",)),
    # Arithmetic and logic.
    _arithmetic("vadd", _BINARY, NUMBERS, np.add, fold="add"),
    _arithmetic("vsub", _BINARY, NUMBERS, np.subtract, fold="sub"),
    _arithmetic("vmul", _BINARY, WORDS + FLOATS, np.multiply, fold="mul", taint=Taint.PRODUCT),
    _arithmetic("vdiv", _BINARY, REAL, numerics.flushing(np.divide)),
    _masked("vmax", _BINARY, NUMBERS, plain(numerics.maximum), fold="max"),
    _masked("vmin", _BINARY, NUMBERS, plain(numerics.minimum), fold="min"),
    _logic("vand", _LOGIC, INTEGERS, plain(np.bitwise_and), taint=Taint.AND, fold="and"),
    _logic("vor", _LOGIC, INTEGERS, plain(np.bitwise_or), taint=Taint.OR, fold="or"),
    _logic("vxor", _LOGIC, INTEGERS, plain(np.bitwise_xor), taint=Taint.BIT, fold="xor"),
    _logic("vnot", "source:logical mask?", INTEGERS, plain(np.invert), taint=Taint.BIT, fold="not"),
    _shifting("vshl", _BINARY, INTEGERS, plain(numerics.shift_left), fold="shl"),
    _shifting("vshr", _BINARY, INTEGERS, plain(numerics.shift_right), fold="shr"),
    _masked("vabs", _UNARY, SIGNED + FLOATS, plain(np.abs), fold="abs", non_negative=True),
    _masked("vneg", _UNARY, INTEGERS + REAL, plain(np.negative), fold="neg"),
    _masked("vrelu", _UNARY, ("si32", *REAL), plain(numerics.relu), fold="relu", non_negative=True),
    _arithmetic("vexp", _UNARY, REAL, numerics.exp, non_negative=True),
    _arithmetic("vln", _UNARY, REAL, numerics.flushing(np.log)),
    _arithmetic("vsqrt", _UNARY, REAL, numerics.flushing(np.sqrt), non_negative=True),
    # With a scalar.
    _arithmetic("vadds", _WITH_SCALAR, NUMBERS, np.add, fold="add"),
    _arithmetic("vmuls", _WITH_SCALAR, WORDS + REAL, np.multiply, fold="mul", taint=Taint.PRODUCT),
    _masked("vmaxs", _WITH_SCALAR, NUMBERS, plain(numerics.maximum), fold="max"),
    _masked("vmins", _WITH_SCALAR, NUMBERS, plain(numerics.minimum), fold="min"),
    _shifting("vshls", _WITH_COUNT, INTEGERS, plain(numerics.shift_left), fold="shl"),
    _shifting("vshrs", _WITH_COUNT, INTEGERS, plain(numerics.shift_right), fold="shr"),
    # Fused. An operand named `acc` may survive in the inactive lanes.
    _arithmetic("vmula", "acc lhs rhs mask", NUMBERS, numerics.fused_multiply_add, inactive=Inactive.UNDEFINED,
                taint=Taint.PRODUCT),
    _arithmetic("vaxpy", "x acc alpha:scalar mask", REAL,
                lambda x, acc, alpha: numerics.fused_multiply_add(acc, x, alpha), inactive=Inactive.UNDEFINED),
    _masked("vexpdif", "x max_value mask", REAL, plain(numerics.exp_difference), rule=rules.exp_difference,
            non_negative=True),
    _arithmetic("vlrelu", "x slope:scalar mask", REAL, numerics.leaky_relu),
    _arithmetic("vprelu", "x alpha mask", REAL, numerics.leaky_relu),
    _masked("vmull", "a b mask", ("ui32", "i32"), _multiply_long, rule=rules.multiply_long, results=2, fold="mul_long"),
    _carrying("vaddc", "lhs rhs mask", INT32, plain(numerics.add_with_carry)),
    _carrying("vaddcs", "lhs rhs carry_in:mask mask", INT32, plain(numerics.add_with_carry)),
    _carrying("vsubc", "lhs rhs mask", INT32, plain(numerics.subtract_with_carry)),
    _carrying("vsubcs", "lhs rhs carry_in:mask mask", INT32, plain(numerics.subtract_with_carry)),
    # Masks.
    _unmasked("create_mask", "active_lanes:integer", (), plain(numerics.first_lanes, size=None, group=None),
              rule=rules.create_mask, keywords=("size", "group"), fold="first", physical="plt"),
    _comparing("vcmp", "lhs rhs seed:mask", NUMBERS, plain(numerics.compare, cmp=None), ptodsl="lhs rhs seed cmp"),
    _comparing("vcmps", "source scalar seed:mask", NUMBERS, plain(numerics.compare, cmp=None),
               ptodsl="source scalar seed cmp"),
    _unmasked("vsel", "mask true_value false_value", LANE_DTYPES, plain(numerics.select), keywords=("pmode",),
              taint=Taint.SELECT, fold="select"),
    # Across lanes.
    _reducing("vcadd", numerics.reduce_add, rule=rules.sum_reduction, keywords=("group", "pmode", "reassoc"),
              fold="reduce_add"),
    _reducing("vcmax", numerics.reduce_max, fold="reduce_max"),
    _reducing("vcmin", numerics.reduce_min, fold="reduce_min"),
    _counting("vdhist", "acc source mask", INT8[1:], plain(numerics.histogram, cumulative=False), physical="dhistv2"),
    _counting("vchist", "acc source mask", INT8[1:], plain(numerics.histogram, cumulative=True), physical="chistv2"),
    _moving("vbrc", "value:seed", LANE_DTYPES, plain(numerics.broadcast, size=None), rule=rules.broadcast,
            keywords=("size", "group"), fold="copy", physical="vdup"),
    _unmasked("vci", "base:scalar", INTEGERS + REAL, plain(numerics.iota, size=None, order=None, group=None),
              rule=rules.iota, keywords=("size", "order", "group"), fold="iota"),
    _unmasked("vselr", "source index", LANE_DTYPES, plain(numerics.permute), rule=rules.permute,
              lanes=effects.permuted, taint=Taint.PERMUTE, fold="copy"),
    _pairing("vintlv", "lhs rhs mask", LANE_DTYPES, plain(numerics.interleave), lanes=effects.interleaved),
    _pairing("vdintlv", "lhs rhs mask", LANE_DTYPES, plain(numerics.deinterleave), lanes=effects.deinterleaved),
    _moving("channel_split", "source", LANE_DTYPES, plain(numerics.split_channels, channels=2), physical="vdintlv",
            rule=rules.split_channels, keywords=("channels",), ptodsl="source channels"),
    _moving("channel_merge", "a b c? d?", LANE_DTYPES, plain(numerics.merge_channels), rule=rules.merge_channels,
            physical="vintlv"),
    # Between types.
    _unmasked("vcvt", _UNARY, LANE_DTYPES, _convert, rule=rules.convert, ptodsl="source to_dtype mask",
              keywords=("to_dtype", "rounding", "saturate", "pmode"), taint=_conversion_taint, fold="convert",
              saturates=LANE_DTYPES),
    _retyped("vinterpret_cast", "source", LANE_DTYPES, _retyping(numerics.reinterpret), rule=rules.reinterpret,
             fold="reinterpret"),
    _retyped("vunzip", "source", _wide(2, 4), _retyping(numerics.unzip), rule=rules.unzip, results=2,
             physical="vdintlv"),
    _retyped("vzip", "low high", _wide(1, 2), _retyping(numerics.zip_halves), rule=rules.zip_halves,
             ptodsl="low high to_dtype", physical="vintlv"),
)
# fmt: on

INSTRUCTIONS: dict[str, Instr] = {entry.name: entry for entry in _ENTRIES}


def result_types(name: str, operands: Sequence[Type | None], attrs: Mapping[str, Any]) -> tuple[Type, ...]:
    """The types that one VMI call gives, or `IsaError` if the assembler is certain to refuse it.

    `operands` are the types of the value arguments in PTODSL's order, with None for an absent mask. `attrs` holds
    everything else by keyword, `cmp` and `to_dtype` included. A stride that is not an int is a run-time value.
    """
    if name not in INSTRUCTIONS:
        raise IsaError(f"VMI has no instruction {name}")
    return INSTRUCTIONS[name].result_types(operands, attrs)
