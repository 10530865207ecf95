"""Casts that name a rounding or a saturation, worked out on exact values."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from tilelang_pto.interpreter.lanes import Expression, Fault, Value
from tilelang_pto.interpreter.numerics import (
    BOOL,
    E8M0,
    F64,
    OPERATIONS,
    as_float64,
    cast,
    dtype_of,
    is_float,
    is_float8,
    power_of_two,
)
from tilelang_pto.tir import text

TO_WHOLE = {
    **dict.fromkeys(("rn", "R"), "round"),
    **dict.fromkeys(("rz", "Z"), "trunc"),
    **dict.fromkeys(("rp", "C"), "ceil"),
    **dict.fromkeys(("rm", "F"), "floor"),
    "A": "round_ties_away_from_zero",
}


def _stochastic(steps: Value, bits: Value, dtype: np.dtype) -> Value:
    """The low random bits are a fraction, which is added to the magnitude before it is truncated."""
    scale = 2 ** min(16, 23 - ml_dtypes.finfo(dtype).nmant)
    noise = np.asarray(bits).astype(np.int64) % scale
    return np.copysign(np.floor((np.floor(np.abs(steps) * scale) + noise) / scale), steps)


def spacing_at(exact: Value, dtype: np.dtype) -> Value:
    """The distance between the neighbouring floats of `dtype` around each value."""
    info = ml_dtypes.finfo(dtype)
    return 2.0 ** (np.maximum(np.frexp(exact)[1] - 1, info.minexp) - info.nmant)


def _to_float(value: Value, dtype: np.dtype, rounding: str, saturate: bool | None, bits: Value) -> Value:
    if dtype == E8M0:
        return power_of_two(value, TO_WHOLE[rounding or "rn"])
    exact, top = as_float64(value), float(ml_dtypes.finfo(dtype).max)
    spacing = spacing_at(exact, dtype)
    if rounding == "rs":
        result = _stochastic(exact / spacing, bits, dtype) * spacing
    else:
        function = TO_WHOLE[rounding or "rn"]
        result = OPERATIONS[function](exact / spacing) * spacing
        # A finite value does not overflow in the direction that it is rounded away from, unless `sat=False` says so.
        low = -top if function in ("trunc", "ceil") and saturate is not False else -np.inf
        high = top if function in ("trunc", "floor") and saturate is not False else np.inf
        result = np.where(np.isfinite(exact), np.clip(result, low, high), exact)
    if dtype.itemsize == 2 and (rounding == "rs" if saturate is None else saturate):
        result = np.clip(result, -top, top)
    return cast(result, dtype, saturate=is_float8(dtype) and saturate is not False)


def _to_integer(value: Value, dtype: np.dtype, rounding: str, saturate: bool | None) -> Value:
    limits = np.iinfo(dtype)
    if not is_float(value.dtype):
        own = np.iinfo(value.dtype)
        return cast(np.clip(value, max(limits.min, own.min), min(limits.max, own.max)) if saturate else value, dtype)
    whole = OPERATIONS[TO_WHOLE[rounding or "rz"]](value.astype(F64))
    if saturate is not False:
        return cast(np.clip(whole, limits.min, limits.max) if saturate else whole, dtype)
    low = np.fmod(np.where(np.isfinite(whole), whole, 0), 2.0**limits.bits)
    size = np.abs(low).astype(np.uint64)
    wrapped = np.where(low < 0, -size, size).astype(dtype)
    return np.where(np.isinf(whole), np.where(whole < 0, dtype.type(limits.min), dtype.type(limits.max)), wrapped)


def check_attributes(node: Any, what: str, known: tuple[str, ...] = ()) -> None:
    if unknown := sorted(set(map(str, (node.annotations or {}).keys())) - set(known)):
        raise Fault(f"the reference interpreter does not know the attribute {unknown[0]!r} of {what}")


def translate(operand: Callable[[Any], Expression], node: Any) -> Expression:
    """A `Cast` node. `operand` translates its value and its random bits."""
    check_attributes(node, "T.cast", ("round", "sat", "rbits"))
    value, source, dtype, notes = operand(node.value), dtype_of(node.value), dtype_of(node), node.annotations
    if not notes or source in (dtype, BOOL) or dtype == BOOL:
        return lambda lanes: cast(value(lanes), dtype)
    name, flag, noise = notes.get("round", ""), notes.get("sat"), notes.get("rbits", 0)
    rounding, saturate = text(name), None if flag is None else bool(getattr(flag, "value", flag))
    if not is_float(dtype) and not is_float(source):
        rounding = ""
    elif rounding == "rs" and dtype.itemsize >= 4 and is_float(dtype) and (is_float(source) or source.itemsize < 4):
        rounding = ""
    if rounding and rounding not in TO_WHOLE and not (rounding == "rs" and is_float(dtype) and dtype.itemsize < 4):
        raise Fault(f"the reference interpreter has no rounding {rounding!r} from {source} to {dtype}")
    if not is_float(dtype):
        return lambda lanes: _to_integer(value(lanes), dtype, rounding, saturate)
    bits = (lambda lanes: noise) if isinstance(noise, int) else operand(noise)
    return lambda lanes: _to_float(value(lanes), dtype, rounding, saturate, bits(lanes))
