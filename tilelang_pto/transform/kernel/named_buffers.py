"""Gives each buffer its name back, once TileLang has merged all of UB into one array.

Before:  vload(&ub[1664 + 64 * i])
After:   x = &ub[1664];  vload(&x[64 * i])
"""

from __future__ import annotations

from typing import Any

from tilelang import tvm

from tilelang_pto import tir
from tilelang_pto.tir import tirx
from tilelang_pto.tir.regions import READABLE, VECTORIZED
from tilelang_pto.tir.ub_buffers import HAND_WRITTEN, bits, pointer_buffer

_VECTOR_COPIES = ("tl.ascend_copy_gm_to_ubuf", "tl.ascend_copy_ubuf_to_gm")


def with_named_buffers(kernel: Any) -> Any:
    """`kernel` with a pointer for each buffer and type that its vector instructions and its DMAs use."""
    definitions: dict[Any, dict[tuple[Any, ...], Any]] = {}
    analyzer = tvm.arith.Analyzer()
    # In a kernel with cube work the PTO printer takes a DMA's offset for its address, whatever the pointer.
    copies = () if any(tir.is_block(block, "CUBE") for block in tir.nodes(kernel, tirx.SBlock)) else _VECTOR_COPIES

    def named(pointer: Any, hand_written: bool) -> Any:
        if tir.call_name(pointer) != "tirx.tvm_access_ptr" or not (buffer := pointer_buffer(pointer)):
            return pointer
        element, storage, index, extent, mode = pointer.args
        if "float4" in str(element.dtype):  # The printers count these in two ways.
            return pointer
        start, known = buffer.start * 8 // bits(element.dtype), definitions.setdefault(storage, {})
        key = buffer, str(element.dtype), hand_written
        if key not in known:
            size = tirx.const((buffer.stop - buffer.start) * 8 // bits(element.dtype))
            notes = {**pointer.annotations, **({HAND_WRITTEN: tirx.const(1)} if hand_written else {})}
            whole = tirx.Call("handle", pointer.op, [element, storage, tirx.const(start), size, tirx.const(3)], notes)
            kind = tvm.ir.PointerType(tvm.ir.PrimType(element.dtype), storage.type_annotation.storage_scope)
            name = buffer.name if buffer.name.endswith("ub") else f"{buffer.name}_ub"
            known[key] = tirx.Bind(tirx.Var(name, kind), whole)
        offset = analyzer.simplify(index - start) if start else index
        return tirx.Call("handle", pointer.op, [element, known[key].var, offset, extent, mode])

    def renamed(stmt: Any, users: tuple[str, ...], hand_written: bool = False) -> Any:
        def change(call: Any) -> Any:
            if not tir.call_name(call).startswith(users):
                return None
            return tir.replace(call, args=[named(arg, hand_written) for arg in call.args])

        return tir.rewrite(stmt, change, tirx.Call)

    def enter(stmt: Any) -> Any:
        if tir.is_block(stmt, tir.SIMD):
            return renamed(stmt, ("tl.vmi.", "tl.simd."), VECTORIZED not in stmt.annotations)
        if tir.is_block(stmt, tir.SIMT, "CUBE"):
            return stmt
        return renamed(stmt, copies) if isinstance(stmt, tirx.Evaluate) else None

    def define(allocation: Any) -> Any:
        names = definitions.get(allocation.buffer.data)
        return tirx.SeqStmt([allocation, *names.values()]) if names else None

    body = tirx.stmt_functor.ir_transform(kernel.body, enter, None, ["tirx.SBlock", "tirx.Evaluate"])
    return kernel.with_body(tir.rewrite(body, define, tirx.AllocBuffer), kernel.span).with_attr(READABLE, True)
