"""Steers the calls in AscendC around the element types that TileLang mishandles. Their bits travel as integers."""

from __future__ import annotations

from typing import Any

from tilelang_pto import tir
from tilelang_pto.codegen.simd_writer import retyped
from tilelang_pto.tir import tirx

_MISNAMED = ("float8_e5m2", "float8_e8m0")


def stores_nothing(call: Any) -> bool:
    """Whether `simd_inst.h` compiles `call` to nothing: `vsts_pack_quarter` has a branch for some types only."""
    if tir.call_name(call) != "tl.simd.vsts" or tir.text(call.args[3]) != "PK4_B32":
        return False
    return str(dtype := call.args[1].dtype).startswith(_MISNAMED) or dtype.bits in (16, 64)


def with_working_calls(kernel: Any) -> Any:
    """`T.simd` calls, ours or hand-written. `vgatherb` is printed with the scalar's type, which is not the lanes'."""

    def on_bytes(call: Any) -> Any:
        if stores_nothing(call):
            pointer, value, *rest = call.args
            return tir.replace(call, args=[pointer, retyped(value, "ui8"), *rest])
        if tir.call_name(call) == "tl.simd.vgatherb" and str(call.dtype).startswith(_MISNAMED):
            return tirx.reinterpret(call.dtype, tir.replace(call, dtype="uint8x256"))
        return None

    return tir.rewrite(kernel, on_bytes, tirx.Call)


def with_floats_passed_as_bits(kernel: Any) -> Any:
    """The printer refuses to pass a bfloat16 or an 8-bit float to a vector function."""

    def passing(region: Any) -> Any:
        free = tirx.analysis.undefined_vars(region.body) if tir.is_region(region) else ()
        narrow = [var for var in free if str(var.dtype).startswith(("bfloat16", "float8"))]
        if not narrow:
            return None
        bits = {var: tirx.Var(f"{var.name}_bits", f"uint{var.dtype.bits}") for var in narrow}
        body = tirx.stmt_functor.substitute(region.body, {var: tirx.reinterpret(var.dtype, bits[var]) for var in bits})
        # TileLang would move a pure value back into the region.
        values = (tirx.call_extern(new.dtype, "", tirx.reinterpret(new.dtype, var)) for var, new in bits.items())
        return tir.sequence([*map(tirx.Bind, bits.values(), values), tir.replace(region, body=body)])

    return tir.rewrite(kernel, passing, tirx.SBlock)
