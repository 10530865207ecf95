"""Single 8-bit floats. The PTO printer converts only pairs, from float32, so the rest is integer arithmetic."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np

from tilelang_pto import tir
from tilelang_pto.ir import build as b
from tilelang_pto.ir import codes
from tilelang_pto.ir.expr import Expr, Var
from tilelang_pto.tir import tirx
from tilelang_pto.tir.printed_calls import parenthesized, ptodsl_call, typed
from tilelang_pto.transform.kernel.scalar_code import as_tir

#: TileLang's `float8_e4m3` is the format without infinities.
_FORMATS = {
    "float8_e4m3": ml_dtypes.float8_e4m3fn,
    "float8_e4m3fn": ml_dtypes.float8_e4m3fn,
    "float8_e5m2": ml_dtypes.float8_e5m2,
}
FLOAT8 = tuple(_FORMATS)
_INFINITY, _FRACTION_BITS, _BIAS = 0x7F800000, 23, 127


class _Format:
    def __init__(self, name: str) -> None:
        info = ml_dtypes.finfo(_FORMATS[name])
        self.largest, self.smallest_normal = int(np.array(info.max).view(np.uint8)), float(info.smallest_normal)
        self.step = float(info.smallest_subnormal)
        self.dropped = _FRACTION_BITS - info.nmant
        self.rebias = _BIAS + info.minexp - 1 << _FRACTION_BITS

    def widened(self, byte: Expr) -> Expr:
        size = b.and_(byte, 0x7F)
        moved, small = b.shl(size, self.dropped), b.mul(b.cast(b.cast(size, "si32"), "f32"), self.step)
        bits = b.select(b.lt(self.largest, size), b.or_(moved, _INFINITY), b.add(moved, self.rebias))
        bits = b.select(b.lt(small, self.smallest_normal), b.bitcast(small, "ui32"), bits)
        return b.bitcast(b.or_(bits, b.shl(b.and_(byte, 0x80), 24)), "f32")

    def narrowed(self, x: Expr, saturate: bool) -> Expr:
        """To nearest even. With `saturate` it takes NaN for 0, as the instruction does."""
        bits, size = b.bitcast(x, "ui32"), b.op("abs", x)
        plain = b.bitcast(size, "ui32")
        half = b.add(b.and_(b.shr(plain, self.dropped), 1), (1 << self.dropped - 1) - 1)
        normal = b.minimum(b.shr(b.sub(b.add(plain, half), self.rebias), self.dropped), self.largest + (not saturate))
        small = b.and_(b.bitcast(b.add(size, self.step * 2**_FRACTION_BITS), "ui32"), 0x7F)
        byte = b.or_(b.select(b.lt(size, self.smallest_normal), small, normal), b.and_(b.shr(bits, 24), 0x80))
        return b.select(b.lt(_INFINITY, plain), b.const(0 if saturate else 0x7F, "ui32"), byte)


def _name(value: Any) -> str:
    return str(value.dtype).removesuffix("x2")


def is_float8(value: Any) -> bool:
    """Whether `value` is one such float, or a pair."""
    return _name(value) in _FORMATS


def is_small(value: Any) -> bool:
    """The same, or one e8m0. That is left as its byte, in threads too."""
    return is_float8(value) or str(value.dtype) == codes.E8M0


def from_byte(byte: Any, dtype: Any, in_threads: bool) -> Any:
    """In threads, TileLang's helpers hold such a float as its byte."""
    if in_threads:
        return ptodsl_call(dtype, "(lambda byte: pto.cast(byte, pto.i8))", typed(byte), pure=True)
    return tirx.reinterpret(dtype, typed(byte.astype("uint8")))


def constant(value: Any, in_threads: bool) -> Any:
    if not is_float8(value):
        return cast(typed(tirx.const(value.value, "float32")), value.dtype, in_threads)
    return from_byte(
        tirx.const(int(np.array(value.value, _FORMATS[_name(value)]).view(np.uint8))), value.dtype, in_threads
    )


def _widened(value: Any) -> Any:
    if value.dtype.lanes == 2:
        function = '(lambda pair: pto.cast(pair, pto.f32, rounding="r", saturation="nosat"))'
        return ptodsl_call("float32x2", function, value, pure=True)
    byte = Var("byte", "ui32")
    wide = _Format(_name(value)).widened(byte) if is_float8(value) else codes.decoded(byte, codes.E8M0)
    return as_tir(wide, {byte: _byte(value).astype("uint32")})


def cast(value: Any, dtype: Any, in_threads: bool, saturate: bool = True) -> Any:
    """A cast to or from such a float, by way of float32."""
    wide = "float32x2" if value.dtype.lanes == 2 else "float32"
    x, value = Var("x", "f32"), _widened(value) if is_small(value) else value.astype(wide)
    if str(dtype) == codes.E8M0:
        return tirx.reinterpret(dtype, as_tir(codes.encoded(x, codes.E8M0), {x: value}).astype("uint8"))
    if str(dtype).removesuffix("x2") not in _FORMATS or value.dtype.lanes == 2:
        return value.astype(dtype)
    return from_byte(as_tir(_Format(str(dtype)).narrowed(x, saturate), {x: value}), dtype, in_threads)


def operation(node: Any, in_threads: bool) -> Any:
    """Arithmetic or a comparison on single such floats, in float32. None if the printer has a helper for it."""
    if in_threads and is_float8(node) and isinstance(node, (tirx.Add, tirx.Sub, tirx.Mul)):
        return None
    wide = type(node)(*(_widened(operand) for operand, _ in tir.operands(node)))
    chooses = isinstance(node, (tirx.Min, tirx.Max))
    return cast(wide, node.dtype, in_threads, saturate=not chooses) if is_small(node) else parenthesized(wide)


def _byte(value: Any) -> Any:
    return tirx.reinterpret("uint8", value)


def _on_bytes(node: Any) -> Any:
    """A store to UB or a choice that moves a byte in place of one such float. None for anything else."""
    match node:
        case tirx.BufferStore(buffer=old) if str(node.value.dtype) in FLOAT8 and tir.in_ub(old):
            buffer = tirx.decl_buffer(old.shape, "uint8", old.name, old.data, scope=old.scope())
            return tir.replace(node, buffer=buffer, value=_byte(node.value))
        case tirx.Select() if str(node.dtype) in FLOAT8:
            chosen = tirx.Select(node.condition, _byte(node.true_value), _byte(node.false_value))
        case tirx.Call() if str(node.dtype) in FLOAT8 and tir.call_name(node) == "tirx.if_then_else":
            chosen = tir.replace(node, dtype="uint8", args=[node.args[0], *map(_byte, node.args[1:])])
        case _:
            return None
    return tirx.reinterpret(node.dtype, chosen)


def with_float8_as_bytes(kernel: Any) -> Any:
    """The assembler refuses a float8 constant, so variables hold bytes, and the scalar unit moves bytes."""
    buffers = (stmt.buffer for stmt in tir.nodes(kernel, tirx.AllocBuffer))
    homes = {
        old.data: tirx.decl_buffer(old.shape, "uint8", old.name, scope="local.var")
        for old in buffers
        if old.scope() == "local.var" and str(old.dtype) in FLOAT8
    }

    def in_variable(node: Any) -> Any:
        if (home := homes.get(node.buffer.data)) is None:
            return None
        if isinstance(node, tirx.BufferStore):
            return tir.replace(node, buffer=home, value=_byte(node.value))
        return tirx.AllocBuffer(home) if isinstance(node, tirx.AllocBuffer) else tirx.reinterpret(node.dtype, home[0])

    kernel = tir.rewrite(kernel, in_variable, tirx.AllocBuffer, *tir.ACCESSES) if homes else kernel
    kinds = tirx.SBlock, tirx.Select, tirx.Call, tirx.BufferStore
    return tir.rewrite(kernel, _on_bytes, *kinds, skip=(tir.SIMD, tir.SIMT))
