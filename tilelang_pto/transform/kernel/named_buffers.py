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
from tilelang_pto.tir.ub_buffers import (
    HAND_WRITTEN,
    Buffer,
    bits,
    identity,
    pointer_buffer,
    pointer_notes,
    scalar_buffers,
)

_POINTER = "tirx.tvm_access_ptr"
_PLAIN_SCALARS = ("float32", "int32", "uint32", "int16", "uint16", "int8", "uint8")
_VECTOR_COPIES = ("tl.ascend_copy_gm_to_ubuf", "tl.ascend_copy_ubuf_to_gm")


def with_named_buffers(kernel: Any) -> Any:
    """`kernel` with a pointer for each buffer and type that its vector functions and its DMAs use."""
    definitions: dict[Any, dict[tuple[Any, ...], Any]] = {}
    analyzer = tvm.arith.Analyzer()
    # In a kernel with cube work the PTO printer takes some offsets for addresses, whatever the pointer.
    has_cube = any(tir.is_block(block, "CUBE") for block in tir.nodes(kernel, tirx.SBlock))
    copies, scalars = ((), {}) if has_cube else (_VECTOR_COPIES, scalar_buffers(kernel))

    def base(storage: Any, buffer: Buffer, dtype: Any, hand_written: bool) -> Any:
        known, key = definitions.setdefault(storage, {}), (buffer, str(dtype), hand_written)
        if key not in known:
            notes = {**pointer_notes(buffer), **({HAND_WRITTEN: tirx.const(1)} if hand_written else {})}
            start, size = (tirx.const(count * 8 // bits(dtype)) for count in (buffer.start, buffer.stop - buffer.start))
            args = [tirx.type_annotation(dtype), storage, start, size, tirx.const(3)]
            kind = tvm.ir.PointerType(tvm.ir.PrimType(dtype), storage.type_annotation.storage_scope)
            name = buffer.name if buffer.name.endswith("ub") else f"{buffer.name}_ub"
            whole = tirx.Call("handle", tvm.ir.Op.get(_POINTER), args, notes)
            known[key] = tirx.Bind(tirx.Var(name, kind), whole)
        return known[key].var

    def within(index: Any, buffer: Buffer, dtype: Any) -> Any:
        return analyzer.simplify(index - buffer.start * 8 // bits(dtype)) if buffer.start else index

    def named(pointer: Any, hand_written: bool) -> Any:
        if tir.call_name(pointer) != _POINTER or not (buffer := pointer_buffer(pointer)):
            return pointer
        element, storage, index, *rest = pointer.args
        if "float4" in str(element.dtype):  # The printers count these in two ways.
            return pointer
        place = base(storage, buffer, element.dtype, hand_written), within(index, buffer, element.dtype)
        return tirx.Call("handle", pointer.op, [element, *place, *rest])

    def renamed(stmt: Any, users: tuple[str, ...], hand_written: bool = False) -> Any:
        def change(node: Any) -> Any:
            if tir.call_name(node).startswith(users):
                return tir.replace(node, args=[named(arg, hand_written) for arg in node.args])
            if isinstance(node, tirx.Call) or not tir.is_block(stmt, tir.SIMD):
                return None
            old, buffer = node.buffer, scalars.get(identity(node.buffer))
            if buffer is None or str(old.dtype) not in _PLAIN_SCALARS:
                return None
            data = base(old.data, buffer, old.dtype, hand_written)
            view = tirx.decl_buffer(old.shape, old.dtype, old.name, data, scope=old.scope())
            return tir.replace(node, buffer=view, indices=[within(node.indices[0], buffer, old.dtype)])

        return tir.rewrite(stmt, change, tirx.Call, *tir.ACCESSES)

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
