"""PTODSL's calls for the cube. Each becomes one `cube.NAME` operation, with the operands of its table entry."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from tilelang_pto import isa
from tilelang_pto.isa.cube import CUBE
from tilelang_pto.isa.machine import BLOCK_BYTES, FRACTAL_ROWS, SCALE_GROUP
from tilelang_pto.isa.types import FP4_PAIRS
from tilelang_pto.sim.tracer.builder import Namespace, builder, by_name, family, require
from tilelang_pto.sim.tracer.system import ATOMIC_DTYPES
from tilelang_pto.sim.tracer.values import integer, pointer

_SATURATIONS = {"on": "sat", "off": "nosat"}


def _emit(name: str, pointers: Sequence[Any], fields: Sequence[Any], **options: Any) -> None:
    entry = CUBE[name]
    require(builder().core == entry.core, f"{name} runs on a {entry.core} core, and this is {builder().core} code")
    ends = [pointer(x, wanted.space) for x, wanted in zip(pointers, entry.pointers, strict=True)]
    require(len(fields) == len(entry.fields), f"{name} needs {', '.join(entry.fields)}")
    options = {key: value for key, value in options.items() if value}
    try:
        entry.rule([end.type.dtype for end in ends], options)
    except isa.IsaError as error:
        raise isa.IsaError(f"{name}: {error}") from None
    builder().emit(f"cube.{name}", [*ends, *map(integer, fields)], **options)


def _choice(keyword: str, value: Any, *allowed: Any) -> Any:
    require(value is None or value in allowed, f"{keyword} is {' or '.join(map(repr, allowed))} here, not {value!r}")
    return value


def _saturation(sat: Any) -> Any:
    return _choice("sat", _SATURATIONS.get(sat, sat), *_SATURATIONS.values())


def _count(total: Any, each: int) -> Any:
    return (total + (each - 1)) // each


def mte_gm_l1_frac(
    source: Any, destination: Any, mode: str, *, shape: Any, src_layout: Any, dst_group: Any, ctrl: Any
) -> None:
    require(ctrl[1] in (False, 0), "a load with a small C0 is not simulated")
    fields = [*shape, *(*src_layout, 0)[:2], *dst_group]
    _emit("mte_gm_l1_frac", [source, destination], fields, mode=_choice("mode", mode, "nd2nz", "dn2nz"))


def raw_fill_l1(
    dst: Any,
    byte_offset: Any,
    raw_value: Any,
    *,
    repeat_times: Any,
    block_num_32b: Any,
    dst_gap_32b: Any,
    fill_word_bits: int,
) -> None:
    fields = [byte_offset, raw_value, repeat_times, block_num_32b, dst_gap_32b]
    _emit("raw_fill_l1", [dst], fields, fill_word_bits=_choice("fill_word_bits", fill_word_bits, 16, 32))


def mte_ub_l1(source: Any, destination: Any, len_burst: Any, *, nburst: Any) -> None:
    _emit("mte_ub_l1", [source, destination], [len_burst, *nburst])


def _fields_of_shape(name: str, dtype: str, rows: Any, k: Any, first: Sequence[Any], transpose: bool) -> list[Any]:
    """The fields that the assembler derives for a load of `rows` by `k` elements, which fill their tile of L1."""
    if name.endswith("_mx"):
        pairs = _count(k, 2 * SCALE_GROUP)
        return [*first, _count(rows, FRACTAL_ROWS), pairs, pairs, pairs]
    packing = 1 + (dtype in FP4_PAIRS)
    each, first = BLOCK_BYTES // isa.itemsize(dtype) * packing, [first[0], first[1] // packing]
    if not transpose:
        height = _count(rows, FRACTAL_ROWS)
        return [*first, height, _count(k, each), height, height]
    side = max(each, FRACTAL_ROWS)
    rows, k = (_count(size, side) * side for size in (rows, k))
    return [*first, k // FRACTAL_ROWS, rows // each, k // FRACTAL_ROWS, rows // FRACTAL_ROWS]


def _load(name: str, source: Any, destination: Any, *shape: Any, transpose: bool = False, **keywords: Any) -> None:
    """From L1, given either a shape or every field."""
    names, axes = list(CUBE[name].fields), ("m", "k") if "l0a" in name else ("k", "n")
    given = dict(zip(axes, shape, strict=False)) | {key: x for key, x in keywords.items() if x is not None}
    first = [given.pop(key, 0) for key in ("start_row", "start_col")]
    require(given.keys() in (set(names), set(axes)), f"{name} takes {' and '.join(axes)}, or {', '.join(names)}")
    if "k" in given:
        dtype, rows = pointer(source).type.dtype, given.get("m", given.get("n"))
        given = dict(zip(names, _fields_of_shape(name, dtype, rows, given["k"], first, transpose), strict=True))
    _emit(name, [source, destination], [given[field] for field in names], transpose=transpose)


def _mad(
    name: str,
    lhs: Any,
    rhs: Any,
    dst: Any,
    m: Any,
    n: Any,
    k: Any,
    *,
    unit_flag: Any = None,
    disable_gemv: bool = False,
    sat: Any = None,
    tf32_mode: Any = None,
    n_dir: bool = False,
) -> None:
    """`n_dir` is the order in which fractals are finished, which changes no value."""
    _emit(
        name,
        [lhs, rhs, dst],
        [m, n, k],
        unit_flag=_choice("unit_flag", unit_flag, "check_only", "check_and_set"),
        disable_gemv=disable_gemv,
        sat=_saturation(sat),
        tf32_mode=_choice("tf32_mode", tf32_mode, "round_even", "round_away"),
    )


def _store(
    name: str,
    source: Any,
    destination: Any,
    *fields: Any,
    unit_flag: Any = None,
    pre_quant: Any = None,
    pre_relu: Any = None,
    layout: Any = None,
    loop3: Any = None,
    sat: Any = None,
    split: Any = None,
    atomic: Any = None,
) -> None:
    require(pre_relu is None and loop3 is None, "pre_relu and loop3 are not simulated")
    require(layout in (None, "nz2nd"), f"the layout {layout!r} is not simulated; 'nz2nd' and the default are")
    mode = pre_quant and pre_quant[1]
    require(mode in (None, "f32_f16", "f32_bf16"), f"pre_quant {mode} is not simulated; f32_f16 and f32_bf16 are")
    require(atomic is None or name == "mte_l0c_gm", "only a store to global memory can be atomic")
    require(split is None or name == "mte_l0c_ub", "only a store to UB can be split")
    if atomic:
        dtype = ATOMIC_DTYPES[_choice("the atomic type", atomic[0], *ATOMIC_DTYPES)]
        atomic = ("dtype", dtype), ("combine", _choice("the atomic operation", atomic[1], "add", "max", "min"))
    _emit(
        name,
        [source, destination],
        fields,
        unit_flag=_choice("unit_flag", unit_flag, "check_only", "check_and_clear"),
        pre_quant=mode,
        layout=layout,
        sat=_saturation(sat),
        split=_choice("split", split and split.upper().removeprefix("SPLIT_"), "M", "N"),
        atomic=atomic,
    )


def mte_l0c_gm(
    source: Any,
    destination: Any,
    m: Any,
    n: Any,
    src_stride: Any,
    dst_stride: Any,
    sid: Any,
    l2_cache_ctrl: Any,
    **options: Any,
) -> None:
    _store("mte_l0c_gm", source, destination, m, n, src_stride, dst_stride, **options)


def mte_l0c_ub(
    source: Any,
    destination: Any,
    m: Any,
    n: Any,
    src_stride: Any,
    dst_stride: Any,
    sub_blockid: Any = 0,
    **options: Any,
) -> None:
    _store("mte_l0c_ub", source, destination, m, n, src_stride, dst_stride, sub_blockid, **options)


def _enumeration(name: str, *values: str) -> dict[str, Namespace]:
    return {name: Namespace(f"pto.{name}", **{value.upper(): value for value in values})}


PTO = {
    **by_name(mte_gm_l1_frac, raw_fill_l1, mte_ub_l1, mte_l0c_gm, mte_l0c_ub),
    **family(_load, "mte_l1_l0a", "mte_l1_l0b", "mte_l1_l0a_mx", "mte_l1_l0b_mx"),
    **family(_mad, "mad", "mad_acc", "mad_mx", "mad_mx_acc"),
    "mte_l0c_l1": functools.partial(_store, "mte_l0c_l1"),
    **_enumeration("FractalMode", "nd2nz", "dn2nz", "nz2nd", "nz2dn", "nz2nz"),
    **_enumeration("AccStoreUnitFlagCtrl", "check_only", "check_and_clear"),
    **_enumeration("MadUnitFlagMode", "check_only", "check_and_set"),
    **_enumeration("SatMode", "on", "off", "preserve_nan"),
    **_enumeration("Tf32Mode", "round_even", "round_away"),
    **_enumeration("SplitMode", "M", "N"),
}
