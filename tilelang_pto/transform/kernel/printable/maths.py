"""Maths functions outside `T.SimdVF`, where the PTO printer has only `exp`, `log`, `sqrt`, `rsqrt` and `abs`."""

from __future__ import annotations

import functools
from typing import Any

from tilelang_pto import tir
from tilelang_pto.codegen import integers
from tilelang_pto.codegen.maths import EXPANSIONS
from tilelang_pto.ir import build as b
from tilelang_pto.ir.expr import Expr, Var
from tilelang_pto.isa.types import FROM_TVM
from tilelang_pto.tir import tirx
from tilelang_pto.tir.printed_calls import ptodsl_call, simulator_call, typed
from tilelang_pto.transform.frontend.expressions import integer_power
from tilelang_pto.transform.kernel.scalar_code import as_tir

PRINTED_MATHS = ("exp", "log", "sqrt", "rsqrt", "fabs")
_SYNONYMS = {"nearbyint": "round", "round_ties_away_from_zero": "round_away"}
_IN_THREADS = {
    "floor": "floor",
    "ceil": "ceil",
    "round": "rint",
    "round_away": "round",
    "pow": "pow",
    "sin": "sin",
    "cos": "cos",
}
#: Our expansions of these need a fused multiply-add or a vector register, which the scalar unit lacks.
_NOT_ON_THE_SCALAR_UNIT = ("pow", "exp10", "sin", "cos")
_SIMULATOR_ONLY = "tan asin acos atan atan2 sinh cosh asinh acosh atanh hypot ldexp nextafter".split()
_FLOATS = ("float16", "bfloat16", "float32")


def _ptodsl(name: str, *args: Any) -> Any:
    return ptodsl_call("float32", f"pto.{name}", *map(typed, args), pure=True)


def _bit_count(name: str, value: Any) -> Any:
    """`popcount` or `clz`, a word at a time."""
    bits, x, whole = value.dtype.bits, Var("word", "ui32"), tirx.Var("whole", f"uint{value.dtype.bits}")
    count = lambda word: as_tir(integers.EXPANSIONS[name](x), {x: word.astype("uint32")})  # noqa: E731
    if bits <= 32:
        total = count(whole)
    elif name == "popcount":
        total = count(whole) + count(whole >> 32)
    else:
        total = tirx.Select(whole >> 32 == 0, count(whole) + 32, count(whole >> 32))
    return tirx.Let(whole, value.astype(whole.dtype), total)


def _integer_power(base: Any, exponent: int, in_threads: bool) -> Any:
    x = Var("base", FROM_TVM[str(base.dtype)])
    general = lambda *args: maths_call(tirx.call_intrin("float32", "tirx.pow", *args), in_threads)  # noqa: E731
    return as_tir(integer_power(x, b.const(exponent)), {x: base}, pow=general)


def maths_call(call: Any, in_threads: bool) -> Any:
    """A function of scalars in a printable form, or None. Narrow floats are computed in float32."""
    name = tir.call_name(call).rpartition(".")[2]
    name, dtype = _SYNONYMS.get(name, name), str(call.dtype)
    if name in ("popcount", "clz"):
        return _bit_count(name, call.args[0]).astype(dtype)
    if name == "pow_of_int" and ("int" in dtype or dtype in _FLOATS):
        return _integer_power(call.args[0], int(call.args[1]), in_threads)
    if name not in (*PRINTED_MATHS, *EXPANSIONS, *_SIMULATOR_ONLY, "fmod") or dtype not in _FLOATS:
        return None
    if name == "nextafter" and dtype != "float32":  # A step in float32 would round away.
        return None
    args = [arg.astype("float32") for arg in call.args]
    if name in (*PRINTED_MATHS, "sigmoid"):
        misprinted = dtype == "float16" and name == "sigmoid"  # It is spelled out, and the exponential overflows.
        if not (misprinted or (dtype == "bfloat16" and in_threads)):
            return None
        wide = tir.replace(call, dtype="float32", args=args)
    elif name == "fmod":
        wide = _ptodsl("rem", *args)
    elif in_threads and name in _IN_THREADS:
        wide = _ptodsl(_IN_THREADS[name], *args)
    elif name in _SIMULATOR_ONLY or (name in _NOT_ON_THE_SCALAR_UNIT and not in_threads):
        wide = simulator_call("float32", name, *map(typed, args), pure=True)
    else:
        operands: dict[Expr, Any] = {Var("operand", "f32"): arg for arg in args}
        fused = {"fma": functools.partial(_ptodsl, "fma")} if in_threads else {}
        wide = as_tir(EXPANSIONS[name](*operands), operands, **fused)
    return tirx.Cast(dtype, wide) if dtype != "float32" else wide
