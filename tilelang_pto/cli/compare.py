"""Whether two results agree, up to the rounding that the compiler is allowed to change."""

from __future__ import annotations

import dataclasses

import ml_dtypes
import numpy as np

from .inputs import is_float

#: In float32, room for a reordered sum and the maths expansions. Narrower types get two units in the last place.
_FLOAT32_RTOL = 2e-5


@dataclasses.dataclass(frozen=True)
class Comparison:
    agrees: bool
    summary: str


def default_rtol(*dtypes: np.dtype) -> float:
    """The tolerance for a result that passed through these types."""
    return max([_FLOAT32_RTOL, *(2 * float(ml_dtypes.finfo(dtype).eps) for dtype in dtypes if is_float(dtype))])


def compare(got: np.ndarray, want: np.ndarray, rtol: float, atol: float | None = None) -> Comparison:
    """Integers must be equal. By default `atol` is `rtol` times the median magnitude, or times 1 if that is less."""
    error = 0.0
    if is_float(want.dtype):
        wide_got, wide_want = got.astype(np.float64), want.astype(np.float64)
        finite = np.isfinite(wide_got) & np.isfinite(wide_want)
        if atol is None:
            atol = rtol * min(1.0, float(np.median(np.abs(wide_want[finite])))) if finite.any() else 0.0
        wrong = ~np.isclose(wide_got, wide_want, rtol=rtol, atol=atol, equal_nan=True)
        error = float(np.abs(wide_got[finite] - wide_want[finite]).max(initial=0))
    else:
        wrong = got != want
    if not wrong.any():
        summary = f"agrees, largest difference {error:.2g}" if error else "agrees exactly"
        nans = int(np.isnan(wide_want).sum()) if is_float(want.dtype) else 0
        return Comparison(True, f"{summary}; {nans} of {want.size} elements are NaN in both" if nans else summary)
    first = tuple(np.argwhere(wrong)[0].tolist())
    where = f"at {list(first)} got {got[first]}, expected {want[first]}"
    return Comparison(False, f"DIFFERS in {wrong.sum()} of {wrong.size} elements; {where}")
