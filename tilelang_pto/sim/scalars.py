"""What scalar operations mean: on Python ints, for values that all cores share, and on arrays for the rest."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tilelang_pto import isa
from tilelang_pto.isa import conversions, numerics
from tilelang_pto.isa.instr import IllegalOperand, stray_count, zero_divisor
from tilelang_pto.isa.types import Array

DIVISIONS = frozenset({"div", "floordiv", "ceildiv", "rem"})


def element(t: Any) -> str:
    """The dtype that a scalar of type `t` computes in. A pointer is a byte address."""
    return "index" if isinstance(t, isa.PtrType) else str(t.dtype)


@functools.cache
def wrapper(dtype: str) -> Callable[[int], int]:
    """Reduces any integer to the range of `dtype`."""
    ones = (1 << isa.bits(dtype)) - 1
    half = (ones + 1) >> 1 if isa.scalar_dtype(dtype).kind == "i" else 0
    return lambda x: ((x + half) & ones) - half


def fault_of(name: str, t: Any) -> IllegalOperand | None:
    """What can go wrong in operation `name` on operands of type `t`."""
    if name in DIVISIONS:
        return zero_divisor(t.dtype)
    return stray_count(t.dtype) if name in ("shl", "shr") else None


def _truncated(a: Any, b: Any) -> Any:
    return a // b + ((a % b != 0) & ((a < 0) != (b < 0)))


_SHARED: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": _truncated,
    "floordiv": operator.floordiv,
    "ceildiv": lambda a, b: a // b + (a % b != 0),
    "rem": lambda a, b: a - _truncated(a, b) * b,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "neg": operator.neg,
    "abs": abs,
    "shl": operator.lshift,
    "shr": operator.rshift,
}
_ON_INTS: dict[str, Callable[..., Any]] = {
    **_SHARED,
    "min": min,
    "max": max,
    "select": lambda c, a, b: a if c else b,
    **dict.fromkeys(("cast", "bitcast", "castptr"), int),
}
_ON_ARRAYS: dict[str, Callable[..., Any]] = {
    **_SHARED,
    "min": np.fmin,
    "max": np.fmax,
    "select": np.where,
    "castptr": lambda x: x.astype(np.int64),
}


def _rounded_once(function: Callable[..., Array]) -> Callable[..., Array]:
    return lambda *args: numerics.narrow(function(*(x.astype(np.float64) for x in args)), args[0].dtype)


#: The functions that AscendC has and PTODSL lacks.
LIBRARY: dict[str, Callable[..., Array]] = {
    **{name: getattr(np, name) for name in ("tan", "sinh", "cosh", "hypot")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    "pow": np.power,
    "exp10": lambda x: 10.0**x,
    "ldexp": lambda x, n: x * 2.0 ** np.trunc(n),
    "nextafter": lambda x, y: np.nextafter(x.astype(np.float32), y.astype(np.float32)).astype(x.dtype),
}
_ON_FLOATS: dict[str, Callable[..., Any]] = {
    "div": np.divide,
    "rem": np.fmod,
    "minimum": numerics.minimum,
    "maximum": numerics.maximum,
    **{name: _rounded_once(getattr(np, name)) for name in ("exp", "log", "sqrt")},
    "sin": numerics.sin,
    "cos": numerics.cos,
    **{name: _rounded_once(function) for name, function in LIBRARY.items()},
}
NAMES = frozenset({*_ON_INTS, *_ON_FLOATS, "cmp", "addptr"})


def on_ints(name: str, attrs: Mapping[str, Any], operands: list[Any], result: Any) -> Callable[..., int] | None:
    """The operation on Python ints for which `fault_of` does not hold, or None if it needs arrays."""
    if "saturation" in attrs or not all(isa.is_integer(element(t)) for t in (*operands, result)):
        return None
    if name == "addptr":
        size = isa.itemsize(result.dtype)
        return lambda pointer, offset: pointer + offset * size
    function = getattr(operator, attrs["cmp"]) if name == "cmp" else _ON_INTS[name]
    wrap = wrapper(element(result))
    if len(operands) == 2:
        return lambda a, b: wrap(function(a, b))
    return lambda *values: wrap(function(*values))


def _cast(x: Array, *, to: np.dtype[Any], rounding: str | None, saturate: bool) -> Array:
    if to == np.bool_:
        return x != 0 if numerics.is_floating(x) else x.astype(np.uint8) & 1 != 0
    if to.kind in "iu":
        return conversions.to_integer(x, to, (rounding or "z").upper(), saturate)
    return conversions.to_float(x, to, (rounding or "r").upper(), saturate)


def on_arrays(name: str, attrs: Mapping[str, Any], operands: list[Any], result: Any) -> Callable[..., Array]:
    """The operation on arrays that broadcast together, each in the `scalar_dtype` of its type."""
    to = isa.scalar_dtype(element(result))
    if name == "addptr":
        size = isa.itemsize(result.dtype)
        return lambda pointer, offset: pointer + offset.astype(np.int64) * size
    if name == "cast":
        saturate = attrs.get("saturation") == "sat"
        return functools.partial(_cast, to=to, rounding=attrs.get("rounding"), saturate=saturate)
    if name == "bitcast":
        return functools.partial(numerics.reinterpret, to=to)
    if name == "cmp":
        # Float comparisons are ordered, so `!=` is false on NaN.
        return (lambda a, b: (a < b) | (a > b)) if attrs["cmp"] == "ne" else numerics.COMPARISONS[attrs["cmp"]]
    if name in _ON_FLOATS and isa.is_float(element(result)):
        return _ON_FLOATS[name]
    if to == np.bool_:
        # NumPy's arithmetic on booleans is logic, or an error; `i1` wraps.
        return lambda *bits: _ON_ARRAYS[name](*(x.astype(np.int8) for x in bits)) & 1 != 0
    return _ON_ARRAYS[name]


def literal(value: int | float, dtype: str) -> Array:
    """A number as an array of one row and one lane."""
    if isa.is_float(dtype):
        with np.errstate(all="ignore"):
            return numerics.narrow(np.full((1, 1), value, np.float64), isa.scalar_dtype(dtype))
    return np.full((1, 1), wrapper(dtype)(int(value)), isa.scalar_dtype(dtype))
