"""`vcvt`: the pairs of types that it converts, the options that each pair takes, and the results."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from tilelang_pto.isa import numerics
from tilelang_pto.isa.types import FP4_PAIRS, FP8, INTEGERS, Array, IsaError, bits, is_float, is_integer, lane_dtype


@dataclasses.dataclass(frozen=True)
class Conversion:
    """The `rounding` and `saturate` values that a pair takes. An empty tuple means that the keyword is refused."""

    roundings: tuple[str, ...] = ()
    saturations: tuple[str, ...] = ()


_EITHER = ("SAT", "NOSAT")
_NARROW_FLOAT = Conversion(("R", "A", "Z", "H"), _EITHER)
_TO_INTEGER = Conversion(("R", "A", "Z"), _EITHER)

CONVERSIONS: dict[tuple[str, str], Conversion] = {
    (source, target): conversion
    for sources, targets, conversion in (
        (("f16", "bf16", *FP8), ("f32",), Conversion()),
        (("f32",), ("f16", "bf16", *FP8), _NARROW_FLOAT),
        (("f16", "bf16"), FP8, _NARROW_FLOAT),
        (("bf16",), ("f16",), _TO_INTEGER),
        (("f16",), ("bf16",), Conversion(("R", "A", "Z"))),
        (("f32",), ("si32", "si16"), _TO_INTEGER),
        (("f16",), ("si16", "si8", "ui8"), _TO_INTEGER),
        (("bf16",), ("si32",), _TO_INTEGER),
        (("si32",), ("f32",), Conversion()),
        (("si8",), ("f16", "si16", "si32"), Conversion()),
        (("si16",), ("si32",), Conversion()),
        (("ui8",), ("ui16", "ui32"), Conversion()),
        (("ui16",), ("ui32",), Conversion()),
        (("si32", "ui32"), ("si16", "ui16", "ui8"), Conversion((), _EITHER)),
        (("si16", "ui16"), ("ui8",), Conversion((), _EITHER)),
        (("si32", "ui32", "si16", "ui16"), ("si8",), Conversion((), ("NOSAT",))),
        (("bf16x2",), FP4_PAIRS, Conversion(("R", "A", "F", "C", "Z"))),
        (FP4_PAIRS, ("bf16x2",), Conversion()),
    )
    for source in sources
    for target in targets
}


#: What the physical `vcvt` converts each dtype to. Rounding to odd is for f32 to f16 alone.
REGISTER_CONVERSIONS = {
    "f32": ("f16", "bf16", *FP8, "si64", "si32", "si16"),
    "f16": ("f32", "bf16", *FP8, "si32", "si16", "si8", "ui8"),
    "bf16": ("f32", "f16", *FP8, "si32"),
    "bf16x2": FP4_PAIRS,
    **dict.fromkeys(FP8, ("f32",)),
    **dict.fromkeys(FP4_PAIRS, ("bf16x2",)),
    "si64": ("f32", "si32"),
    "si32": ("f32", "si64", "si16", "ui16", "ui8"),
    "ui32": ("si16", "ui16", "ui8"),
    "si16": ("f32", "f16", "si32", "ui32", "ui8"),
    "ui16": ("ui32", "ui8"),
    "si8": ("f16", "si32", "si16"),
    "ui8": ("f16", "ui32", "ui16"),
}


def _signless_as_unsigned(dtype: str) -> str:
    return "u" + dtype if dtype in INTEGERS and dtype[0] == "i" else dtype


def conversion_options(source: str, target: str, rounding: str | None, saturate: str | None) -> tuple[str, bool]:
    """Check one `vcvt`, and return the rounding mode and whether it saturates, with PTODSL's defaults filled in."""
    pair = f"{source} to {target}"
    conversion = CONVERSIONS.get((_signless_as_unsigned(source), _signless_as_unsigned(target)))
    if conversion is None:
        targets = [to for (of, to) in CONVERSIONS if of == _signless_as_unsigned(source)]
        raise IsaError(f"there is no conversion from {pair}; {source} converts to {', '.join(targets) or 'nothing'}")
    if saturate is None and "SAT" in conversion.saturations:
        if bits(target) < bits(source) or is_integer(target):
            saturate = "SAT"
    for keyword, value, allowed in (
        ("rounding", rounding, conversion.roundings),
        ("saturate", saturate, conversion.saturations),
    ):
        required = keyword == "saturate" and allowed
        if value not in allowed and (value is not None or required):
            wanted = f"{keyword}= {' or '.join(map(repr, allowed))}" if allowed else f"no {keyword}="
            raise IsaError(f"{pair} takes {wanted}, not {value!r}")
    return rounding or "R", saturate == "SAT"


def to_integer(x: Array, to: np.dtype[Any], rounding: str, saturate: bool) -> Array:
    """Floats or integers to integers. NaN gives 0, an infinity gives the limit."""
    if not (saturate or numerics.is_floating(x)):
        return x.astype(to)
    info = np.iinfo(to)
    if not numerics.is_floating(x):
        return np.clip(x.astype(np.int64), info.min, info.max).astype(to)
    whole = numerics.ROUNDINGS[rounding](x.astype(np.float64))
    if info.min <= whole.min(initial=0) and whole.max(initial=0) < float(info.max):
        return whole.astype(to)
    limited = np.isinf(whole) | saturate
    low_bits = np.fmod(np.nan_to_num(whole), 2.0**info.bits)
    size = np.abs(low_bits).astype(np.uint64)
    wrapped = np.where(low_bits < 0, -size, size).astype(to)
    wrapped = np.where(limited & (whole <= info.min), to.type(info.min), wrapped)
    return np.where(limited & (whole >= info.max), to.type(info.max), wrapped)


def _as_float64(x: Array) -> Array:
    """Exact, or for long integers rounded to odd, so that rounding the result again is as good as rounding once."""
    if x.dtype.kind in "iu" and x.itemsize == 8:
        low = x & 0x7FF
        x = np.where((x >= 1 << 53) | (x < -(1 << 53)), x - low | (low != 0).astype(x.dtype) << 11, x)
    return x.astype(np.float64)


def to_float(x: Array, to: np.dtype[Any], rounding: str, saturate: bool) -> Array:
    """Floats or integers to floats. Saturation turns NaN into 0."""
    if rounding == "R" and (numerics.is_floating(x) or (to == np.float32 and x.itemsize <= 4)):
        # The last line rounds to nearest even by itself.
        rounded = x.astype(np.float32, copy=False)
    else:
        rounded = numerics.round_to(_as_float64(x), to, rounding)
    if saturate:
        largest = float(numerics.float_info(to).max)
        if not -largest <= rounded.min(initial=0) <= rounded.max(initial=0) <= largest:
            rounded = np.where(np.isnan(rounded), 0.0, np.clip(rounded, -largest, largest))
    return rounded.astype(to)


_FP4_MAGNITUDES = {"f4e2m1x2": np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6]), "f4e1m2x2": np.arange(8) / 4}


def _unpack_fp4(x: Array, source: str) -> Array:
    codes = numerics.merge_channels(x & 15, x >> 4)
    values = np.where(codes & 8, -1.0, 1.0) * _FP4_MAGNITUDES[source][codes & 7]
    return values.astype(ml_dtypes.bfloat16).view(np.uint32)


def _fp4_codes(x: Array, target: str, rounding: str) -> Array:
    values = x.astype(np.float64)
    values = np.where(np.isnan(values), 0.0, values)
    # Codes rise with the magnitude, so rounding a value is rounding its position among them.
    position = np.copysign(np.interp(np.abs(values), _FP4_MAGNITUDES[target], np.arange(8)), values)
    codes: Array = np.abs(numerics.ROUNDINGS[rounding](position)) + 8 * np.signbit(values)
    return codes.astype(np.uint8)


@functools.cache
def _table(function: Callable[..., Array], dtype: np.dtype[Any], *options: Any) -> Array:
    """`function` of every value of a dtype of 8 or 16 bits."""
    return function(np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}").view(dtype)[None], *options)[0]


def _looked_up(function: Callable[..., Array], x: Array, *options: Any) -> Array:
    return _table(function, x.dtype, *options).take(numerics.raw(x).astype(np.intp), mode="wrap")


def _upper_half(x: Array) -> Array:
    """Float32 as bfloat16, rounded to odd: rounding that to float8 is as good as rounding once."""
    word = numerics.raw(x)
    return (((word & 0xFFFF) + 0xFFFF | word) >> 16).astype(np.uint16).view(ml_dtypes.bfloat16)


def convert(x: Array, *, source: str, target: str, rounding: str, saturate: bool) -> Array:
    """The lanes of `vcvt`. NumPy is slow on short floats, so their results come from tables."""
    if source in FP4_PAIRS:
        return _looked_up(_unpack_fp4, x, source)
    if target in FP4_PAIRS:
        codes = _looked_up(_fp4_codes, numerics.reinterpret(x, to=lane_dtype("bf16")), target, rounding)
        return (numerics.raw(codes, 2) | numerics.raw(codes, 2) >> 4).astype(np.uint8)
    if (source, target, rounding) == ("bf16", "f32", "R") and not saturate:
        return (numerics.raw(x).astype(np.uint32) << 16).view(np.float32)
    x = _upper_half(x) if source == "f32" and target in FP8 else x
    function, options = to_float if is_float(target) else to_integer, (lane_dtype(target), rounding, saturate)
    return _looked_up(function, x, *options) if x.itemsize <= 2 and is_float(source) else function(x, *options)
