"""Whether two results agree, up to the rounding that the compiler is allowed to change."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np

from tilelang_pto.runtime.signature import Values
from tilelang_pto.tir import in_ub, nodes, tirx
from tilelang_pto.tir.tiles import COPIES, GEMMS, is_cube_scope
from tilelang_pto.tools.errors import UsageError
from tilelang_pto.tools.inputs import is_float
from tilelang_pto.tools.kernels import Kernel, TileLangKernel

#: In float32, room for a reordered sum and the maths expansions.
_FLOAT32_RTOL = 2e-5
#: Calls that only move or select values.
_EXACT_CALLS = ("copy", "region", "fill", "if_then_else", "reinterpret", "assume", "launch_thread_idx", "infinity")


def _rtol(dtype: np.dtype) -> float:
    """Two units in the last place. An 8-bit float is only ever rounded to, so it gets one."""
    return max(_FLOAT32_RTOL, min(dtype.itemsize, 2) * float(ml_dtypes.finfo(dtype).eps))


def _has_product(kernel: Kernel) -> bool:
    return isinstance(kernel, TileLangKernel) and any(call.op.name in GEMMS for call in nodes(kernel.func, tirx.Call))


def _computed_factors(func: Any) -> list[str]:
    """The float types in which UB sends tiles to the cube. A value that is slightly off may round the other way."""
    copies = [call for call in nodes(func, tirx.Call) if call.op.name in COPIES]
    pairs = ([tile.args[0].buffer for tile in call.args[:2]] for call in copies)
    sent = [str(to.dtype) for source, to in pairs if in_ub(source) and is_cube_scope(to.scope())]
    return [dtype for dtype in sent if "float" in dtype]


def _arithmetic_rtol(kernel: Kernel) -> float:
    """Set by the narrowest float that the kernel computes in. Loads and casts round as written, so they need none."""
    if not isinstance(kernel, TileLangKernel):
        return _FLOAT32_RTOL
    calls = [call for call in nodes(kernel.func, tirx.Call) if not call.op.name.endswith(_EXACT_CALLS)]
    dtypes = {str(node.dtype) for node in [*calls, *nodes(kernel.func, tirx.Add | tirx.Sub | tirx.Mul | tirx.Div)]}
    narrow = [name for name in ("float16", "bfloat16") if any(dtype.startswith(name) for dtype in dtypes)]
    rounds = calls or any("float" in dtype for dtype in dtypes)
    narrow += _computed_factors(kernel.func)
    return max([_FLOAT32_RTOL if rounds else 0.0, *(_rtol(np.dtype(name)) for name in narrow)])


@dataclasses.dataclass(frozen=True)
class Tolerance:
    """`rtol` and `atol` are the user's. `arithmetic` is the relative error that the kernels' own rounding explains."""

    rtol: float | None = None
    atol: float | None = None
    arithmetic: float = _FLOAT32_RTOL
    signed_zeros: bool = True
    #: Whether results are long sums, whose error goes with the size of their terms even where those cancel.
    sums: bool = False

    @classmethod
    def between(cls, kernels: Sequence[Kernel], rtol: float | None, atol: float | None) -> Tolerance:
        if not all(value is None or value >= 0 for value in (rtol, atol)):
            raise UsageError(f"a tolerance must be 0 or more, but rtol is {rtol} and atol is {atol}")
        return cls(rtol, atol, max(map(_arithmetic_rtol, kernels)), not atol, any(map(_has_product, kernels)))


@dataclasses.dataclass(frozen=True)
class Output:
    """How one tensor compares. `wrong` counts the elements out of tolerance, and `error` is the largest difference."""

    name: str
    summary: str
    wrong: int = 0
    error: float = 0
    nans: int = 0
    zero_signs: int = 0

    @property
    def agrees(self) -> bool:
        return not self.wrong

    @property
    def severity(self) -> tuple[float, ...]:
        return not self.agrees, self.zero_signs, self.nans, self.error

    def __str__(self) -> str:
        return f"{self.name} {self.summary}"


def changed(kernel: Kernel, before: Values, *after: Values) -> list[str]:
    """The tensors in which any run changed a bit."""
    return [name for name in kernel.tensors if any(run[name].tobytes() != before[name].tobytes() for run in after)]


def compare(name: str, got: np.ndarray, want: np.ndarray, tolerance: Tolerance) -> Output:
    """Integers must be equal. By default `atol` is `rtol` times the median magnitude, or times 1 if that is less.

    After a matrix product it is `rtol` times the mean magnitude.
    """
    nans = zero_signs = 0
    if is_float(want.dtype):
        ours, theirs = got.astype(np.float64), want.astype(np.float64)  # Exact for every float type.
        finite = np.isfinite(ours) & np.isfinite(theirs)
        rtol, atol = tolerance.rtol, tolerance.atol
        if rtol is None:  # A scale format holds only an exponent, so one unit is a factor of 2.
            exact = not tolerance.arithmetic or not ml_dtypes.finfo(want.dtype).nmant
            rtol = 0.0 if exact else max(tolerance.arithmetic, _rtol(want.dtype))
        if atol is None:
            sizes = np.abs(theirs[finite]) if finite.any() else np.zeros(1)
            atol = rtol * float(sizes.mean() if tolerance.sums else min(1.0, np.median(sizes)))
        flipped = (ours == 0) & (theirs == 0) & (np.signbit(ours) != np.signbit(theirs))
        wrong = ~np.isclose(ours, theirs, rtol=rtol, atol=atol, equal_nan=True) | flipped & tolerance.signed_zeros
        error = float(np.abs(ours[finite] - theirs[finite]).max(initial=0))
        nans, zero_signs = int((np.isnan(ours) & np.isnan(theirs)).sum()), int(flipped.sum())
    else:
        wrong = np.asarray(got != want)
        error = np.abs(got[wrong].astype(object) - want[wrong].astype(object)).max(initial=0)
    if wrong.any():
        first = tuple(np.argwhere(wrong)[0].tolist())
        where = f"at {list(first)} got {got[first]!s}, expected {want[first]!s}"
        summary = f"DIFFERS in {wrong.sum()} of {wrong.size} elements; {where}"
    else:
        summary = f"agrees, largest difference {error:.2g}" if error or zero_signs else "agrees exactly"
    for count, what in ((nans, "are NaN in both"), (zero_signs, "are zeros of opposite sign")):
        summary += f"; {count} of {want.size} elements {what}" if count else ""
    return Output(name, summary, int(wrong.sum()), error, nans, zero_signs)
