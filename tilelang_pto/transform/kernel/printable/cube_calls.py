"""Spells out the cube's calls that TileLang's AscendC takes and PTODSL has, but that its PTO printer refuses.

Those that the printer takes stay as they are, so that their text is stock TileLang's.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

from tilelang import tvm
from tilelang.ir import get_stmt_span

from tilelang_pto import isa, tir
from tilelang_pto.isa.types import FROM_TVM
from tilelang_pto.tir import tirx
from tilelang_pto.tir.printed_calls import ptodsl_call, simulator_call
from tilelang_pto.tir.regions import in_region
from tilelang_pto.tir.tiles import is_shared_scalar_scope

#: The types of a transfer that is not in the elements of its buffers.
_STORED_AS = {"int8_t": "si8", "uint16_t": "ui16"}
_CONVERSIONS = {1: "f32_f16", 16: "f32_bf16"}
_STORE_FLAGS = {0: None, 2: "check_only", 3: "check_and_clear"}
#: The position of the unit-flag control, which the printer needs to see.
_UNIT_FLAGS = {"copy_matrix_cc_to_ub": 10, "copy_matrix_cc_to_gm": 9, "mad": 6, "mad_mx": 6}
_PRODUCTS = ("mad", "mad_mx", "gemm_l1", "blockscaled_gemm_l1")
_CUBE_WORK = (*_PRODUCTS, "copy_gm_to_cbuf", "fill_l1", "load_cbuf_to_ca", "load_cbuf_to_cb", "copy_ubuf_to_cbuf")


def _element(pointer: Any) -> Any:
    return pointer.args[0].dtype


def _offset(pointer: Any) -> Any:
    """In bytes. Each memory has been merged into one array, so this is an address."""
    bits = _element(pointer).bits * _element(pointer).lanes
    return pointer.args[2] * (bits // 8) if bits >= 8 else pointer.args[2] // (8 // bits)


def _at(name: str, space: str, dtype: str) -> str:
    """The text of a pointer to the byte that the parameter `name` counts."""
    return f'pto.castptr(pto.cast({name}, pto.i64), pto.ptr(pto.{dtype}, "{space}"))'


def _spelled(text: str, **arguments: Any) -> Any:
    return ptodsl_call("void", f"(lambda {', '.join(arguments)}: {text})", *arguments.values())


def _batched_load(call: Any) -> Any:
    if len(call.args) == 12:
        return None
    dst, src, _, row_stride, cache, n, d, outer, _, transposes, pitch, stored_as, count, step = call.args
    dtype = _STORED_AS.get(tir.text(stored_as)) or FROM_TVM[str(_element(dst))]
    source = "src" if FROM_TVM.get(str(_element(src))) == dtype else f'pto.castptr(src, pto.ptr(pto.{dtype}, "gm"))'
    text = (
        f"pto.mte_gm_l1_frac({source}, {_at('dst', 'mat', dtype)}, "
        f"pto.FractalMode.{'DN2NZ' if int(transposes) else 'ND2NZ'}, shape=(n, d), src_layout=(row, outer), "
        f"dst_group=(count, 1, pitch, step), ctrl=({int(cache)}, False))"
    )
    return _spelled(
        text, src=src, dst=_offset(dst), n=n, d=d, row=row_stride, outer=outer, count=count, pitch=pitch, step=step
    )


def _store(
    name: str, call: Any, target: str, dst: Any, extra: str, unit_flag: Any, conversion: Any, **more: Any
) -> Any:
    """`extra` is the text of the arguments after the strides."""
    _, src, _, n, m, dst_stride, src_stride = list(call.args)[:7]
    if int(conversion):
        extra += f', pre_quant=(pto.f32(1.0), "{_CONVERSIONS[int(conversion)]}")'
    source = _at("src", "acc", FROM_TVM[str(_element(src))])
    text = f"pto.{name}({source}, {target}, m, n, pitch, stride, {extra}, unit_flag={_STORE_FLAGS[int(unit_flag)]!r})"
    return _spelled(text, src=_offset(src), dst=dst, m=m, n=n, pitch=src_stride, stride=dst_stride, **more)


def _store_to_ub(call: Any, *, sees_product: bool) -> Any:
    """The printer wants to have seen a product, and takes the source's stride for that of a row."""
    dst, _, _, n, _, *strides, split, subcore, _, unit_flag, conversion, _, _, by_rows = list(call.args)[:15]
    short = any((tir.constant(stride) or 1 << 32) < (tir.constant(n) or 0) for stride in strides)
    taken = sees_product and not short and int(by_rows) and not int(conversion) and tir.constant(subcore) is not None
    if taken or int(conversion) not in (0, *_CONVERSIONS):
        return None
    extra = f"split=pto.SplitMode.{'MN'[int(split) - 1]}" if int(split) else "core"
    extra += ', layout="nz2nd"' * int(by_rows)
    target = _at("dst", "ub", FROM_TVM[str(_element(dst))])
    return _store("mte_l0c_ub", call, target, _offset(dst), extra, unit_flag, conversion, core=subcore)


def _store_to_global(call: Any) -> Any:
    cache, _, unit_flag, conversion = list(call.args)[7:11]
    if _CONVERSIONS.get(int(conversion)) != "f32_f16":
        return None
    return _store("mte_l0c_gm", call, "dst", call.args[0], f'0, {int(cache)}, layout="nz2nd"', unit_flag, conversion)


def _integer_product(call: Any) -> Any:
    total, a, b, m, k, n, step, transposes, clears, _, _, unit_flag = call.args
    if str(_element(a)) != "int8" or not int(transposes):
        return None
    m, k, n, step, each = int(m), int(k), int(n), int(step), isa.BLOCK_BYTES
    sizes = m, n, k, step, k // step, each, step // each, m * step, n * step
    operands = [_at(name, space, "si8") for name, space in (("a", "mat"), ("b", "mat"), ("0", "left"), ("0", "right"))]
    text = (
        f"tl.PTOGemmL1Template{sizes}.run_l1_tile({', '.join(operands)}, {_at('c', 'acc', 'si32')}, "
        "clear_accum=clears, unit_flag_ctrl=flag)"
    )
    return _spelled(text, a=_offset(a), b=_offset(b), c=_offset(total), clears=clears, flag=unit_flag)


def _converting_scatter(call: Any) -> Any:
    """Rows into panels, 64 elements at a time, between float32 and bfloat16."""
    src, dst, rows, columns, pitch, source, target = call.args
    if tir.text(source) == tir.text(target):
        return None
    place, words = f"pto.addptr(src, row * {int(columns)} + first), pto.const(0)", 'pto.pset_b32("PAT_ALL")'
    if tir.text(source) == "float":
        loaded = f"pto.vlds({place}, pto.vreg_type(64, pto.f32))"
        halves = f'pto.vbitcast(pto.vcvt({loaded}, pto.bf16, {words}, rnd="R", sat="NOSAT", part="EVEN"), pto.ui32)'
        value, mask, each = f'pto.vbitcast(pto.vpack({halves}, "LOWER"), pto.bf16)', 'pto.pset_b16("PAT_VL64")', 16
    else:
        loaded = f'pto.vlds({place}, pto.vreg_type(128, pto.bf16), dist="UNPK_B16")'
        value, mask, each = f'pto.vcvt({loaded}, pto.f32, pto.pset_b16("PAT_ALL"), part="EVEN")', words, 8
    store = f"pto.vsstb({value}, pto.addptr(dst, first * {int(pitch)} + row * {each}), {int(pitch)}, 0, {mask})"
    loops = f"for first in range(0, {int(columns)}, 64) for row in range({int(rows)})"
    return _spelled(f"[{store} {loops}]", src=src, dst=dst)


_RULES: dict[str, Callable[[Any], Any]] = {
    "copy_gm_to_cbuf": _batched_load,
    "copy_matrix_cc_to_gm": _store_to_global,
    "gemm_l1": _integer_product,
    "nd2nz_scatter": _converting_scatter,
}


def _is_choice_of_constants(value: Any) -> bool:
    if isinstance(value, tirx.Select):
        return _is_choice_of_constants(value.true_value) and _is_choice_of_constants(value.false_value)
    if tir.call_name(value) == "tirx.if_then_else":
        return all(map(_is_choice_of_constants, list(value.args)[1:]))
    return tir.constant(value) is not None


def _printable(rules: Mapping[str, Callable[[Any], Any]], stmt: Any) -> Any:
    name, call = tir.call_name(stmt).removeprefix("tl.ascend_"), stmt.value
    if name in _UNIT_FLAGS and tir.constant(control := call.args[place := _UNIT_FLAGS[name]]) is None:
        if name.startswith("mad") and _is_choice_of_constants(tvm.arith.Analyzer().simplify(control)):
            return stmt
        args = list(call.args)
        calls = (tir.replace(call, args=[*args[:place], tirx.const(mode), *args[place + 1 :]]) for mode in _STORE_FLAGS)
        without, checks, flips = (_printable(rules, tir.replace(stmt, value=each)) for each in calls)
        return tirx.IfThenElse(control == 0, without, tirx.IfThenElse(control == 3, flips, checks))
    spelled = rules[name](call) if name in rules else None
    return stmt if spelled is None else tir.replace(stmt, value=spelled)


def _shared_scalar(node: Any) -> Any:
    """PTODSL has no pointer into the scalars that a group shares, so only the simulator runs their accesses."""
    if not is_shared_scalar_scope(node.buffer.scope()):
        return None
    if isinstance(node, tirx.AllocBuffer | tirx.DeclBuffer):
        return tirx.Evaluate(0)
    dtype = node.buffer.dtype
    place = FROM_TVM[str(dtype)], node.indices[0] * (dtype.bits // 8)
    if isinstance(node, tirx.BufferLoad):
        return simulator_call(dtype, "load_shared_scalar", *place)
    return tirx.Evaluate(simulator_call("void", "store_shared_scalar", *place, node.value), get_stmt_span(node))


def idle_cube_work() -> Any:
    """The printer refuses a kernel whose cube runs only scalar code, or none. A fill of nothing satisfies it."""
    nowhere = tirx.decl_buffer((16,), "float16", "nowhere", scope="shared.l1")
    fill = tirx.call_intrin("void", tvm.ir.Op.get("tl.ascend_fill_l1"), nowhere.access_ptr("w"), 0, 0, 0, 0, 0, 16)
    return tirx.SeqStmt([tirx.AllocBuffer(nowhere), tirx.Evaluate(fill)])


def _with_cube_work(block: Any) -> Any:
    return tir.replace(block, body=tir.sequence([idle_cube_work(), block.body])) if block.name_hint == "CUBE" else None


def _in_vector_function(stmt: Any) -> Any:
    """The assembler cannot infer a function around a scatter that each sub-core has a copy of."""
    if tir.call_name(stmt) != "tl.ascend_nd2nz_scatter" or len(set(map(tir.text, list(stmt.value.args)[5:]))) == 1:
        return None
    return in_region(stmt)


def _calls(kernel: Any) -> set[str]:
    return {tir.call_name(stmt).removeprefix("tl.ascend_") for stmt in tir.nodes(kernel, tirx.Evaluate)}


def with_printable_cube(kernel: Any) -> Any:
    found = tir.nodes(kernel, (tirx.SBlock, tirx.AllocBuffer))
    if any(isinstance(node, tirx.AllocBuffer) and is_shared_scalar_scope(node.buffer.scope()) for node in found):
        kinds = (tirx.AllocBuffer, tirx.DeclBuffer, tirx.BufferLoad, tirx.BufferStore)
        kernel = tir.rewrite(kernel, _shared_scalar, *kinds)
    has_cube = any(tir.is_block(node, "CUBE") for node in found)
    if not has_cube and _calls(kernel).isdisjoint(_RULES):
        return kernel
    kernel = tir.rewrite(kernel, _in_vector_function, tirx.Evaluate, tirx.SBlock, skip=(tir.SIMD,))
    kernel = tir.rewrite(kernel, functools.partial(_printable, _RULES), tirx.Evaluate)
    calls = _calls(kernel)
    stores = {"copy_matrix_cc_to_ub": functools.partial(_store_to_ub, sees_product=not calls.isdisjoint(_PRODUCTS))}
    kernel = tir.rewrite(kernel, functools.partial(_printable, stores), tirx.Evaluate)
    return tir.rewrite(kernel, _with_cube_work, tirx.SBlock) if calls.isdisjoint(_CUBE_WORK) else kernel
