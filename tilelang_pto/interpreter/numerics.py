"""What each scalar operation computes, on NumPy scalars and arrays alike.

Floats narrower than 32 bits are computed in float32 and rounded after each operation. Maths functions are computed in
float64 first, so they are as good as correctly rounded. Integers wrap.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from tilelang_pto.interpreter.lanes import Fault, Value

BOOL, F32, F64 = np.dtype(np.bool_), np.dtype(np.float32), np.dtype(np.float64)
FP4, E8M0 = np.dtype(ml_dtypes.float4_e2m1fn), np.dtype(ml_dtypes.float8_e8m0fnu)


@functools.cache
def vector_type(name: str) -> tuple[np.dtype, int]:
    """The element type and the number of lanes of a TVM dtype such as "float32" or "boolx64"."""
    element, _, lanes = name.partition("x")
    # TileLang's float8_e4m3 is the finite-only format, which ml_dtypes calls float8_e4m3fn.
    element = {"float8_e4m3": "float8_e4m3fn", "uint1": "bool"}.get(element, element)
    found = getattr(ml_dtypes, element, None) or getattr(np, "bool_" if element == "bool" else element, None)
    if found is None or element.startswith("float6") or element in ("int4", "uint4", "void"):
        raise Fault(f"the reference interpreter has no dtype {name}")
    return np.dtype(found), int(lanes or 1)


def dtype_of(node: Any) -> np.dtype:
    """The element type of a TIR expression or buffer."""
    return vector_type(str(node.dtype))[0]


def is_float(dtype: np.dtype) -> bool:
    return not (dtype == BOOL or np.issubdtype(dtype, np.integer))


def widened(dtype: np.dtype) -> np.dtype:
    """The type in which arithmetic on `dtype` is done."""
    return F32 if dtype.itemsize < 4 and is_float(dtype) else dtype


def is_float8(dtype: np.dtype) -> bool:
    return dtype.itemsize == 1 and is_float(dtype)


def bits_of(dtype: np.dtype) -> int:
    """What one element takes in memory."""
    return 4 if dtype == FP4 else 8 * dtype.itemsize


def power_of_two(value: Value, rounding: str = "round") -> Value:
    """A size as float8_e8m0fnu, which has no sign, no zero and no infinity. As in torch, a tie rounds up."""
    size = np.abs(as_float64(value.astype(F32) if rounding == "round" else value))
    fraction, exponent = np.frexp(np.maximum(size, 2.0**-127))
    nearer_above = (fraction >= 0.75) | ((size < 2.0**-126) & (fraction > 0.5))
    up = {"ceil": fraction > 0.5, "floor": False, "trunc": False}.get(rounding, nearer_above)
    return np.where(np.isfinite(size), np.minimum(exponent + 126 + up, 255), 255).astype(np.uint8).view(E8M0)


def as_float64(value: Value) -> Value:
    """`value` in a float64 that rounds to any narrower float as `value` itself does."""
    if value.dtype.kind in "iu" and value.dtype.itemsize == 8:
        # The bits that a float64 would lose leave their mark in the lowest one that it keeps.
        large, low = np.abs(value.astype(F64)) >= 2.0**53, value.dtype.type(2047)
        value = np.where(large, (value | ((value & low) + low)) & ~low, value)
    return value.astype(F64)


def cast(value: Value, dtype: np.dtype, saturate: bool = True) -> Value:
    """A C-style conversion, which defines what C leaves undefined as the compiler does.

    As in TileLang, an 8-bit float saturates and takes NaN for 0, unless `saturate` is off.
    """
    if value.dtype == dtype:
        return value
    value = value.astype(widened(value.dtype))
    if dtype == BOOL:
        return value != 0
    if dtype == E8M0:
        return power_of_two(value)
    if is_float8(dtype) and (saturate or dtype == FP4):
        top = float(ml_dtypes.finfo(dtype).max)
        value = np.clip(np.nan_to_num(value.astype(F64)), -top, top)
    elif dtype == ml_dtypes.bfloat16 and not is_float(value.dtype):  # Through float32 it would round twice.
        fraction, exponent = np.frexp(as_float64(value))
        value = np.ldexp(np.rint(fraction * 256), exponent - 8)
    if is_float(dtype):
        return value.astype(widened(dtype)).astype(dtype)
    if is_float(value.dtype):
        limits = np.iinfo(dtype if dtype.itemsize >= 4 else np.dtype(np.int32))
        top = np.nextafter(float(limits.max + 1), 0)
        inside = np.clip(np.nan_to_num(value.astype(F64)), float(limits.min), top).astype(limits.dtype)
        value = np.where(value.astype(F64) > top, limits.dtype.type(limits.max), inside)
    return value.astype(dtype)


@dataclasses.dataclass(frozen=True)
class Combiner:
    """An associative operation, as a ufunc on encoded values, so that one definition serves every kind of fold.

    Float sums are encoded as float64, since no order of summation is the right one. Float max and min are encoded as
    integers that sort like the floats, with -0 below +0 and with NaN at the end that wins.
    """

    ufunc: np.ufunc

    @property
    def _orders(self) -> bool:
        return self.ufunc in (np.maximum, np.minimum)

    def encode(self, value: Value) -> Value:
        if not is_float(value.dtype):
            return value
        value = value.astype(F64)
        if not self._orders:
            return value
        limits = np.iinfo(np.int64)
        winner = limits.max if self.ufunc is np.maximum else limits.min
        return np.where(np.isnan(value), winner, _flip_negatives(value.view(np.int64)))

    def decode(self, code: Value, dtype: np.dtype) -> Value:
        if self._orders and is_float(dtype):
            code = _flip_negatives(code).view(F64)
        return cast(code, dtype, saturate=not self._orders)

    def identity(self, dtype: np.dtype) -> Value:
        if self.ufunc is np.bitwise_and:
            return ~dtype.type(0)
        if not self._orders:
            return dtype.type(0)
        if is_float(dtype):
            low, high = -math.inf, math.inf
        else:
            low, high = (0, 1) if dtype == BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        return dtype.type(low if self.ufunc is np.maximum else high)

    def __call__(self, a: Value, b: Value) -> Value:
        return self.decode(self.ufunc(self.encode(a), self.encode(b)), a.dtype)

    def fold(self, values: np.ndarray, axis: int) -> Value:
        codes = self.encode(values)
        start = self.encode(self.identity(widened(values.dtype)))[()]
        return self.decode(self.ufunc.reduce(codes, axis, codes.dtype, initial=start), values.dtype)

    def fold_into(self, totals: np.ndarray, places: np.ndarray, values: np.ndarray) -> np.ndarray:
        """`totals` with each of `values` folded into the entry that `places` names."""
        codes = np.array(self.encode(totals))
        self.ufunc.at(codes, places, self.encode(values))
        return self.decode(codes, totals.dtype)

    def scan(self, values: np.ndarray, axis: int) -> np.ndarray:
        codes = self.encode(values) if self._orders else values
        return self.decode(self.ufunc.accumulate(codes, axis, codes.dtype), values.dtype)


def _flip_negatives(bits: Value) -> Value:
    return np.where(bits < 0, bits ^ np.iinfo(np.int64).max, bits)


COMBINERS = {
    "sum": Combiner(np.add),
    "add": Combiner(np.add),
    "max": Combiner(np.maximum),
    "min": Combiner(np.minimum),
    "bitand": Combiner(np.bitwise_and),
    "bitor": Combiner(np.bitwise_or),
    "or": Combiner(np.bitwise_or),
    "bitxor": Combiner(np.bitwise_xor),
}


def _divide(a: Value, b: Value) -> Value:
    return a / b if is_float(a.dtype) else (a - np.fmod(a, b)) // b


def _floor_divide(a: Value, b: Value) -> Value:
    return np.floor(a / b) if is_float(a.dtype) else a // b


def _round_away(x: Value) -> Value:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def _bits(x: Value) -> np.ndarray:
    """The bits of each integer along a new last axis, most significant first."""
    return (x[..., None].astype(np.int64) >> np.arange(8 * x.dtype.itemsize)[::-1]) & 1


def _in_float64(function: Callable[..., Value]) -> Callable[..., Value]:
    return lambda *values: np.asarray(function(*(value.astype(F64) for value in values)))


_MATHS: dict[str, Callable[..., Value]] = {
    **{name: getattr(np, name) for name in "exp exp2 expm1 log log2 log10 log1p sqrt hypot".split()},
    **{name: getattr(np, name) for name in "sin cos tan sinh cosh tanh".split()},
    **{f"a{name}": getattr(np, f"arc{name}") for name in "sin cos tan tan2 sinh cosh tanh".split()},
    "exp10": lambda x: 10.0**x,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "pow": np.power,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "erf": np.vectorize(math.erf, otypes=[F64]),
    "ldexp": lambda x, n: x * 2.0**n,
}

OPERATIONS: dict[str, Callable[..., Value]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": _divide,
    "Mod": np.fmod,
    "FloorDiv": _floor_divide,
    "FloorMod": np.mod,
    "Max": COMBINERS["max"],
    "Min": COMBINERS["min"],
    "EQ": np.equal,
    "NE": np.not_equal,
    "LT": np.less,
    "LE": np.less_equal,
    "GT": np.greater,
    "GE": np.greater_equal,
    "Not": np.logical_not,
    **{name: _in_float64(function) for name, function in _MATHS.items()},
    **{name: getattr(np, name) for name in "floor ceil trunc fmod copysign isnan isinf isfinite".split()},
    **{f"bitwise_{name}": getattr(np, f"bitwise_{name}") for name in ("and", "or", "xor", "not")},
    "pow_of_int": lambda x, n: np.power(x.astype(F64) if is_float(x.dtype) else x, n),
    "fabs": np.abs,
    "round": np.rint,
    "nearbyint": np.rint,
    "round_ties_away_from_zero": _round_away,
    "shift_left": np.left_shift,
    "shift_right": np.right_shift,
    "popcount": lambda x: _bits(x).sum(-1),
    "clz": lambda x: (_bits(x).cumsum(-1) == 0).sum(-1),
    "likely": lambda x: x,
}
"""By the name of the TIR node class, or of the call without its namespace."""

DIVISIONS = ("Div", "Mod", "FloorDiv", "FloorMod")


def apply(name: str, dtype: np.dtype, *operands: Value) -> Value:
    """The result of one operation, rounded to `dtype`."""
    wide = (cast(operand, widened(operand.dtype)) for operand in operands)
    return cast(OPERATIONS[name](*wide), dtype, saturate=name not in ("Max", "Min", "fabs"))
