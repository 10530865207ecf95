"""One entry for each physical instruction: those of `T.simd`, and those that only the assembler's lowering emits.

A register is a `VType` of 256 bytes. A predicate has a bit for each byte, and is typed as a `MaskType` with a lane
for each element that it governs; a lane follows the bit of its first byte.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tilelang_pto.isa import conversions, effects, numerics, rules
from tilelang_pto.isa.effects import Addressing, MemoryAccess, is_upper
from tilelang_pto.isa.instr import (
    Basis,
    Cost,
    IllegalOperand,
    Inactive,
    Instr,
    Meaning,
    Taint,
    Unit,
    operands,
    plain,
    zero_divisor,
)
from tilelang_pto.isa.machine import BLOCKS, REGISTER_BYTES
from tilelang_pto.isa.types import (
    FLOATS,
    INT8,
    INT16,
    INT32,
    INT64,
    INTEGERS,
    LANE_DTYPES,
    REGISTER_DTYPES,
    Array,
    MaskType,
    is_integer,
    lane_dtype,
    scalar_dtype,
)
from tilelang_pto.isa.vmi import INSTRUCTIONS, NUMBERS, REAL, WORDS, Function, saturating

Attrs = Mapping[str, Any]


def _shaped(function: Function) -> Meaning:
    """A meaning that also takes the first result's type and the call's keywords, before the operands."""
    return lambda operands, results, attrs: functools.partial(function, results[0], attrs)


def _half(x: Array, attrs: Attrs) -> Array:
    return np.split(x, 2, axis=1)[is_upper(attrs["part"])]


def _pack(t: Any, attrs: Attrs, x: Array) -> Array:
    narrow = numerics.every(x, 2) if isinstance(t, MaskType) else x.astype(lane_dtype(t.dtype))
    return numerics.placed(narrow, t.lanes, upper=is_upper(attrs["part"]))


def _unpack(t: Any, attrs: Attrs, x: Array) -> Array:
    half = _half(x, attrs)
    return numerics.spaced(half, 2) if isinstance(t, MaskType) else half.astype(lane_dtype(t.dtype))


def _duplicate(t: Any, attrs: Attrs, x: Array) -> Array:
    return numerics.broadcast(x[:, -1:] if is_upper(attrs.get("position")) else x[:, :1], size=t.lanes)


def _iota(t: Any, attrs: Attrs, base: Array) -> Array:
    """A descending sequence ends at its base."""
    ascending = numerics.iota(base, size=t.lanes, order=None, group=None)
    return np.ascontiguousarray(ascending[:, ::-1]) if attrs.get("order") == "DESC" else ascending


def _pattern(t: Any, attrs: Attrs) -> Array:
    count, step = effects.pattern_lanes(attrs["pattern"], t.lanes) or (0, 1)
    return ((np.arange(t.lanes) < count) & (np.arange(t.lanes) % step == 0))[None]


def _prefix_count(t: Any, attrs: Attrs, mask: Array) -> Array:
    return (np.cumsum(mask, axis=1) - mask).astype(lane_dtype(t.dtype))


def _to_part(t: Any, attrs: Attrs, x: Array) -> Array:
    return x if x.shape[1] == t.lanes else numerics.resampled(x, t.lanes, rules.PARTS[attrs["part"]])


def _convert(operands: Sequence[Any], results: Sequence[Any], attrs: Attrs) -> Function:
    (t,), saturate = results, attrs.get("forced", attrs.get("sat") == "SAT")
    source, target = (rules.signed(dtype) for dtype in (operands[0].dtype, t.dtype))
    options = {"source": source, "target": target, "rounding": attrs.get("rnd", "R"), "saturate": saturate}
    zero, held = np.zeros(1, lane_dtype(t.dtype)), lane_dtype(source)

    def convert(x: Array, active: Array) -> Array:
        if x.shape[1] > t.lanes:
            x, active = _to_part(t, attrs, x), _to_part(t, attrs, active)
        converted = conversions.convert(x.view(held), **options).view(zero.dtype)
        whole = len(active) == 1 and active.all()
        return _to_part(t, attrs, converted if whole else numerics.select(active, converted, zero))

    return convert


def _divide(operands: Sequence[Any], results: Sequence[Any], attrs: Attrs) -> Function:
    """Integers are signed, and round towards zero."""
    if not is_integer(results[0].dtype):
        return INSTRUCTIONS["vdiv"].meaning(operands, results, attrs)  # type: ignore[misc]
    signed = scalar_dtype(results[0].dtype)

    def divide(lhs: Array, rhs: Array) -> Array:
        quotient = lhs.view(signed) / np.where(rhs == 0, 1, rhs.view(signed)).astype(np.float64)
        return quotient.astype(np.int64).astype(lhs.dtype)

    return divide


def _shift(name: str, *costs: Cost, **fields: Any) -> Instr:
    """Unlike VMI's, these define a count beyond the width: it shifts every bit out."""
    move = numerics.shift_left if name.startswith("vshl") else numerics.shift_right
    meaning = plain(lambda x, count: move(x, np.minimum(numerics.raw(count), 8 * x.itemsize)))
    negative = IllegalOperand(lambda count: count < 0, "a shift count is negative")
    return _like(name, *costs, meaning=meaning, dtypes=INTEGERS + INT64, illegal=lambda dtype: negative, **fields)


def _histogram(t: Any, attrs: Attrs, acc: Array, source: Array, active: Array | None, *, cumulative: bool) -> Array:
    """`part` says whether the 128 bins count the values from 0 or from 128."""
    values = source.astype(np.int16) - t.lanes * is_upper(attrs["part"])
    return numerics.histogram(acc, values, active, cumulative=cumulative)


def _bitwise(name: str) -> Meaning:
    """Unlike VMI's, these take floats too."""

    def bind(*call: Any) -> Function:
        function = INSTRUCTIONS[name].meaning(*call)  # type: ignore[misc]
        return lambda *lanes: function(*map(numerics.raw, lanes)).view(lanes[0].dtype)

    return bind


def _entry(name: str, text: str, meaning: Meaning | None, *costs: Cost, **fields: Any) -> Instr:
    return Instr(name, operands(text), fields.pop("dtypes", REGISTER_DTYPES), meaning, costs=costs, **fields)


def _like(name: str, *costs: Cost, vmi: str = "", **fields: Any) -> Instr:
    """What a VMI instruction does, on one register. A mask is required, and always leaves zeros."""
    entry = INSTRUCTIONS[vmi or name]
    required = tuple(dataclasses.replace(operand, optional=False) for operand in entry.operands)
    inactive = Inactive.ZERO if entry.inactive is Inactive.UNDEFINED else entry.inactive
    keywords = tuple(keyword for keyword in entry.keywords if keyword != "pmode")
    shared = {"operands": required, "inactive": inactive, "keywords": keywords, "physical": ""}
    shared |= {"dtypes": REGISTER_DTYPES} if entry.dtypes == LANE_DTYPES else {}
    return dataclasses.replace(entry, name=name, costs=costs, **{**shared, **fields})


def _reducing(name: str, reduce: Function, groups: Callable[[int], int], *costs: Cost, **fields: Any) -> Instr:
    """The results of the groups come first, and zeros follow. One maximum or minimum also gives its lane."""

    def run(t: Any, attrs: Attrs, x: Array, active: Array | None) -> Array:
        value = reduce(x.astype(lane_dtype(t.dtype)), active, group=groups(x.shape[1]))
        if value.shape[1] == 1 and reduce is not numerics.reduce_add:
            value = numerics.with_position(value, x, active)
        return numerics.placed(value, t.lanes)

    def taint(t: Any, attrs: Attrs, tainted: Array) -> Array:
        by_group = tainted.reshape(len(tainted), groups(tainted.shape[1]), -1).max(axis=2)
        return by_group if by_group.shape[1] == 1 else numerics.placed(by_group, t.lanes)

    fields = {"dtypes": WORDS + REAL, "inactive": Inactive.IDENTITY, "lanes": effects.all_lanes, **fields}
    return _entry(name, "source mask", _shaped(run), *costs, taint=_shaped(taint), **fields)


def _memory(name: str, text: str, addressing: Any, *costs: Cost, **fields: Any) -> Instr:
    """`addressing` is an `Addressing`, or the instruction's modes."""
    writes, by_mode = "destination" in text, isinstance(addressing, dict)
    access = MemoryAccess(writes, Addressing.MODE, addressing) if by_mode else MemoryAccess(writes, addressing)
    inactive = Inactive.UNMASKED if " mask" not in text else Inactive.UNTOUCHED if writes else Inactive.ZERO
    keywords = ("dist",) * by_mode + ("result_vreg_type",) * (not writes)
    fields = {"rule": (lambda call: ()) if writes else rules.loaded, "keywords": keywords, **fields}
    return _entry(name, text, None, *costs, access=access, inactive=inactive, **fields)


def _by_half(rule: Function) -> Function:
    def checked(call: rules.Call) -> Any:
        rules.one_of(call, "part", "LOWER", "HIGHER", 0, 1)
        return rule(call)

    return checked


def _halves(name: str, text: str, function: Function, cost: Cost, rule: Function, **fields: Any) -> Instr:
    """It packs into, or unpacks from, the half of a register that `part` names."""
    fields = {"keywords": ("part",), "ptodsl": "source part", "lanes": effects.all_lanes, **fields}
    return _moving(name, text, _shaped(function), cost, rule=_by_half(rule), **fields)


def _twice(rule: Function) -> Function:
    return lambda call: rule(call) * 2


_INFERRED, _ASSUMED = Basis.INFERRED, Basis.ASSUMED
_FLOAT, _INT, _B32 = "f32|f16", r"[su]?i\d+|[su]\d+", r"\D*32|bf16x2"
_add, _cvt, _mul = (functools.partial(Cost, unit) for unit in (Unit.ADD, Unit.CONVERT, Unit.MULTIPLY))
_move, _slow = functools.partial(Cost, Unit.MOVE), functools.partial(Cost, Unit.TRANSCENDENTAL)
_load, _store = functools.partial(Cost, Unit.LOAD), functools.partial(Cost, Unit.STORE)
_across, _tree = functools.partial(_move, cross_lane=True), functools.partial(_add, cross_lane=True)

_SUM = _add(7, dtypes=_FLOAT), _add(7, 1, _INFERRED)
_PRODUCT = _mul(8, dtypes=_FLOAT), _mul(8, 2, _INFERRED, dtypes=_INT), _mul(8, 1, _INFERRED)
_FUSED = _mul(9, 2, _INFERRED, dtypes=_INT), _mul(9, 1, _INFERRED)
_DIVISION = _slow(22, 8, dtypes="f16"), _slow(17, 4)
# The assembler expands it into about 50 instructions, most of which wait for the one before.
_INTEGER_DIVISION = _slow(200, 32, _ASSUMED, dtypes=_INT)
_EXTREME = _tree(16, dtypes=_B32), _tree(17, 2)
_BLOCK_EXTREME = _tree(13, dtypes=_B32), _tree(14, 2)
_HISTOGRAM = _across(24, 8, _ASSUMED)
_SIMPLE, _LIKELY_SIMPLE, _CARRY, _PREDICATE = _add(6), _add(6, 1, _INFERRED), _add(7, 2), _move(7, 1, _INFERRED)
# The published probes, of one index pattern each. The slow rate is the PTOAS manual's for a gather of 64 lanes, scaled
# with the lane count, and with the probes' latencies: 19 cycles plus the interval for a gather, 11 for a scatter.
_gather, _scatter = (functools.partial(Cost, unit) for unit in (Unit.GATHER, Unit.SCATTER))
_B8 = r"\D*8.*"
_GATHER = (
    _gather(23, 4, dtypes=_B32, slow=(29, 10)),
    _gather(21, 2, dtypes=_B8, slow=(39, 20)),
    _gather(23, 4, slow=(39, 20)),
)
_BLOCK_GATHER = _gather(21, 2, dtypes=_B32, slow=(29, 10)), _gather(21, 2, slow=(39, 20))
_SCATTER = (
    _scatter(15, 4, dtypes=_B32, slow=(21, 10)),
    _scatter(21, 10, dtypes=_B8, slow=(31, 20)),
    _scatter(31, 20),
)

_FROM, _TO = "source:pointer offset:integer", "destination:pointer offset:integer"
_GATHERED, _LOGIC = "source:pointer offsets mask", operands("lhs:mask rhs:mask mask")
#: The fields of an instruction that neither PTODSL nor TileLang offers.
_INTERNAL: dict[str, Any] = {"ptodsl": None, "tir": ()}

_unmasked = functools.partial(_entry, inactive=Inactive.UNMASKED)
_moving = functools.partial(_unmasked, taint=Taint.MOVE)
_pairing = functools.partial(_like, operands=operands("lhs rhs"), inactive=Inactive.UNMASKED)
_predicate_pair = functools.partial(
    _pairing, operands=_LOGIC[:2], rule=_twice(rules.predicate), keywords=("bits",), lanes=effects.all_lanes, fold=""
)
_predicate_logic = functools.partial(_like, operands=_LOGIC, rule=rules.predicate)
_patterned = functools.partial(
    _unmasked, rule=rules.predicate, keywords=("bits", "pattern"), ptodsl="pattern", fold="pattern"
)
_counting = functools.partial(
    _like, rule=_by_half(rules.register_histogram), keywords=("part",), ptodsl="acc source mask part"
)

# fmt: off
_ENTRIES = (
    # Memory.
    _memory("vlds", _FROM, effects.LOADS, _load(9), ptodsl="source offset result_vreg_type",
            tir=("vld source dist post_increment",)),
    _memory("vldsx2", _FROM, effects.PAIR_LOADS, _load(9, ports=2), rule=_twice(rules.loaded), results=2,
            ptodsl="source offset dist", tir=("vld2 source dist offset",)),
    _memory("plds", _FROM, effects.PREDICATE_LOADS, _load(9), rule=lambda call: (MaskType(REGISTER_BYTES),),
            tir=("pld source dist",)),
    _memory("vsts", f"value {_TO} mask", effects.STORES, _store(9, 1, _INFERRED, dtypes=_B32, mode="1PT"),
            _store(13, 2, _INFERRED, mode="1PT"), _store(9), tir=("vsts destination value mask dist",)),
    _memory("vstsx2", f"low high {_TO}", effects.PAIR_STORES, _store(11, 2, _INFERRED),
            ptodsl="low high destination offset dist mask", tir=("vst2 destination low high",)),
    _memory("psts", f"value:mask {_TO}", effects.PREDICATE_STORES, _store(9), tir=("pst destination value dist",)),
    _memory("vsstb", f"value {_TO} mask", Addressing.ROWS, _store(10, 2), keywords=("block_stride",),
            tir=("vsstb value destination strides mask post_update",)),
    _memory("vgather2", _GATHERED, Addressing.INDEXED, *_GATHER, rule=rules.register_gather,
            ptodsl="source offsets mask result_vreg_type"),
    _memory("vgatherb", _GATHERED, Addressing.INDEXED_BLOCKS, *_BLOCK_GATHER, rule=rules.block_gather,
            ptodsl="source offsets mask result_vreg_type"),
    _memory("vscatter", "value destination:pointer offsets mask", Addressing.INDEXED, *_SCATTER,
            rule=rules.register_scatter),
    _unmasked("mem_bar", "", None, Cost(Unit.BARRIER, 7, 11, mode="VST_VLD"),
              Cost(Unit.BARRIER, 18, 21, mode="VLD_VST"), Cost(Unit.BARRIER, 18, 22, _ASSUMED),
              ptodsl=None, tir=("mem_bar kind",)),
    # Arithmetic and logic.
    *(_like(name, *_SUM, dtypes=NUMBERS + INT64) for name in ("vadd", "vsub")),
    _like("vadds", *_SUM),
    *(_like(name, *_PRODUCT, dtypes=WORDS + FLOATS) for name in ("vmul", "vmuls")),
    _like("vneg", *_PRODUCT),
    *(_like(name, _SIMPLE) for name in ("vmax", "vmin", "vmaxs", "vmins", "vcmp", "vcmps")),
    *(_shift(name, _SIMPLE) for name in ("vshls", "vshrs")),
    *(_shift(name, _LIKELY_SIMPLE, rule=rules.shift) for name in ("vshl", "vshr")),
    _like("vand", _SIMPLE, dtypes=REGISTER_DTYPES, meaning=_bitwise("vand")),
    *(_like(name, _LIKELY_SIMPLE, dtypes=REGISTER_DTYPES, meaning=_bitwise(name)) for name in ("vor", "vxor", "vnot")),
    *(_like(name, _mul(8, 1, _INFERRED)) for name in ("vlrelu", "vprelu")),
    *(_like(name, _CARRY) for name in ("vaddc", "vsubc", "vaddcs", "vsubcs")),
    _like("vdiv", _INTEGER_DIVISION, *_DIVISION, dtypes=(*REAL, "si16", "i16", "si32", "i32"), meaning=_divide,
          illegal=zero_divisor),
    _like("vsqrt", *_DIVISION),
    _like("vabs", _add(5, dtypes=_FLOAT), _add(7, 1, _INFERRED)),
    _entry("vabsdif", "lhs rhs mask", plain(lambda a, b: np.abs(a - b)), _add(7, 1, _INFERRED), dtypes=NUMBERS,
           ptodsl=None, non_negative=True),
    _like("vrelu", _add(5, 1, _INFERRED)),
    _like("vexp", _slow(21, 8, dtypes="f16"), _slow(16, 4)),
    _like("vln", _slow(23, 8, _INFERRED, dtypes="f16"), _slow(18, 4)),
    _like("vexpdif", _slow(19, 4, dtypes="f16"), _slow(18, 4), rule=rules.register_exp_difference, keywords=("part",),
          ptodsl="x max_value mask part"),
    _like("vmula", *_FUSED),
    _like("vmadd", *_FUSED, vmi="vmula", taint=Taint.LANE,
          meaning=saturating(lambda acc, a, b: numerics.fused_multiply_add(b, acc, a))),
    _like("vaxpy", *_FUSED, ptodsl="alpha x acc mask", tir=("vaxpy acc x alpha mask",)),
    _like("vmull", _mul(8, 2), dtypes=INT32),
    _like("vsel", _move(6), ptodsl="true_value false_value mask"),
    _entry("vcvt", "source mask", _convert, _cvt(7, dtypes="f32>b?f16|b?f16>f32"),
           _cvt(7, 2, dtypes=f"({_INT})>({_INT})"), _cvt(8, 2, _INFERRED, dtypes=".*f[48].*"), _cvt(8, 2),
           rule=rules.register_convert, inactive=Inactive.ZERO_SOURCE, keywords=("to_dtype", "rnd", "sat", "part"),
           taint=_shaped(_to_part), saturates=REGISTER_DTYPES, ptodsl="source to_dtype mask",
           tir=("vcvt source mask",)),
    # Across lanes.
    _reducing("vcadd", numerics.reduce_add, lambda lanes: 1, _tree(22, dtypes="f32"), _tree(16, dtypes=_INT), _tree(24),
              rule=rules.register_sum, fold="reduce_add"),
    _reducing("vcmax", numerics.reduce_max, lambda lanes: 1, *_EXTREME, fold="reduce_max"),
    _reducing("vcmin", numerics.reduce_min, lambda lanes: 1, *_EXTREME, fold="reduce_min"),
    _reducing("vcgadd", numerics.reduce_add, lambda lanes: BLOCKS, _tree(16, dtypes="f32"), _tree(13, dtypes=_INT),
              _tree(18), rule=rules.register_sum, fold="reduce_add"),
    _reducing("vcgmax", numerics.reduce_max, lambda lanes: BLOCKS, *_BLOCK_EXTREME, fold="reduce_max"),
    _reducing("vcgmin", numerics.reduce_min, lambda lanes: BLOCKS, *_BLOCK_EXTREME, fold="reduce_min"),
    _reducing("vcpadd", numerics.reduce_add, lambda lanes: lanes // 2, _tree(12), dtypes=REAL),
    _entry("vsqz", "source mask", plain(numerics.squeeze), _across(18, 4, _INFERRED), inactive=Inactive.IDENTITY,
           lanes=effects.all_lanes),
    _unmasked("vusqz", "mask", _shaped(_prefix_count), _across(15, 4, _INFERRED), rule=rules.filled,
              keywords=("to_dtype",), lanes=effects.all_lanes, taint=_shaped(_prefix_count), ptodsl="to_dtype mask",
              tir=("vusqz mask",)),
    _counting("dhistv2", _HISTOGRAM, vmi="vdhist", meaning=_shaped(functools.partial(_histogram, cumulative=False))),
    _counting("chistv2", _HISTOGRAM, vmi="vchist", meaning=_shaped(functools.partial(_histogram, cumulative=True))),
    _entry("vdup", "source:seed mask", _shaped(_duplicate), _move(6, mode="scalar"), _across(11), rule=rules.filled,
           keywords=("position",), lanes=effects.end_lane, taint=Taint.MOVE, fold="copy",
           ptodsl="source mask position", tir=("vdup source mask", "vdupv source mask position")),
    _moving("vbr", "value:scalar", _shaped(_duplicate), _move(6), rule=rules.filled, tir=()),
    _unmasked("vci", "base:scalar", _shaped(_iota), _add(7, 2), rule=rules.filled, keywords=("order",), fold="iota",
              ptodsl="base order"),
    _like("vselr", _across(16, 2, _INFERRED)),
    _pairing("vintlv", _across(11, 2)),
    _pairing("vdintlv", _across(11, 2)),
    _halves("vpack", "source", _pack, _across(11), rules.halved, dtypes=WORDS),
    _halves("vunpack", "source", _unpack, _across(11), rules.doubled, dtypes=INT8 + INT16),
    # Predicates. PTODSL spells the keyword `bits` into the name, as in `pset_b32`.
    _patterned("pset", "", _shaped(_pattern), _move(6, forward=2), tir=("pset bits pattern",)),
    _patterned("pge", "", _shaped(_pattern), _move(6, forward=2), tir=("pge bits pattern",)),
    _like("plt", _move(6, 2), vmi="create_mask", rule=rules.predicate, keywords=("bits",),
          meaning=_shaped(lambda t, attrs, count: numerics.first_lanes(count, size=t.lanes, group=None)),
          tir=("update_mask active_lanes bits",)),
    *(_predicate_logic(f"p{name}", _PREDICATE, vmi=f"v{name}") for name in ("and", "or", "xor")),
    _predicate_logic("pnot", _move(6, 1, _INFERRED), vmi="vnot", operands=operands("source:mask mask")),
    _predicate_logic("psel", _PREDICATE, vmi="vsel", operands=operands("mask true_value:mask false_value:mask"),
                     ptodsl="true_value false_value mask"),
    _predicate_pair("pintlv", _across(11, 2, _INFERRED), vmi="vintlv"),
    _predicate_pair("pdintlv", _across(11, 2, _INFERRED), vmi="vdintlv"),
    _halves("ppack", "source:mask", _pack, _across(11, 1, _INFERRED), rules.predicate),
    _halves("punpack", "source:mask", _unpack, _across(11, 1, _INFERRED), rules.predicate),
    # Casts, which cost nothing.
    _like("vbitcast", vmi="vinterpret_cast", tir=()),
    _moving("pbitcast", "source:mask", _shaped(lambda t, attrs, x: numerics.resampled(x, t.lanes)),
            rule=rules.predicate, keywords=("bits",), tir=()),
    # Only the lowering emits these. An unaligned access is a pair of instructions with a state register between them.
    _memory("vldas", _FROM, Addressing.ROWS, _load(9), **_INTERNAL),
    _memory("vldus", _FROM, Addressing.ROWS, _load(9), **_INTERNAL),
    _memory("vstus", f"value {_TO}", Addressing.ROWS, _store(13, 2, _ASSUMED), **_INTERNAL),
    _memory("vstas", _TO, Addressing.ROWS, _store(13, 2, _ASSUMED), **_INTERNAL),
    _memory("vsldb", f"{_FROM} mask", Addressing.ROWS, _load(10, 1, _INFERRED, ports=2), **_INTERNAL),
    _memory("vgather2_bc", _GATHERED, Addressing.INDEXED, *_GATHER, **_INTERNAL),
    _halves("vzunpack", "source", lambda t, attrs, x: _unpack(t, attrs, numerics.raw(x)), _across(11), rules.doubled,
            dtypes=INT8 + INT16, **_INTERNAL),
    _moving("vmov", "source", plain(np.asarray), _move(6), **_INTERNAL),
    _moving("pmov", "source:mask", plain(np.asarray), _move(6, 1, _INFERRED), rule=rules.predicate, **_INTERNAL),
    # Only the published programs that calibrate the cycle model have these.
    _memory("vld", _FROM, effects.LOADS, _load(9), **_INTERNAL),
    _entry("vdups", "source:scalar mask", None, _move(6), **_INTERNAL),
    _entry("vmulscvt", "source scalar mask", None, _mul(8, 1, _INFERRED), **_INTERNAL),
)
# fmt: on

PHYSICAL: dict[str, Instr] = {entry.name: entry for entry in _ENTRIES}
