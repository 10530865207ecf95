"""What the suite knows about one case: its program, inputs, golden, bound and twin."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, Literal

import numpy as np
import tilelang.ascend.language as T

from st_suite.bound import Work

PrimFunc = Any
# Opens the region that a kernel's body runs in: `with frame(): ...`.
Frame = Callable[[], Any]
Arrays = tuple[np.ndarray, ...]
InputSets = dict[str, Arrays]


@dataclasses.dataclass(frozen=True)
class Sample:
    """One input set and its expected outputs. A kernel takes the inputs, then the outputs."""

    name: str
    inputs: Arrays
    expected: Arrays

    def blank_outputs(self) -> Arrays:
        """Arrays to receive the outputs, filled with a pattern that no kernel gives by doing nothing."""
        return tuple(
            np.full(want.nbytes, 0x5A, np.uint8).view(want.dtype).reshape(want.shape) for want in self.expected
        )


@dataclasses.dataclass(frozen=True)
class Case:
    """One kernel in one arm and shape.

    `group` is "st" for the 71 published cases, "extra" for the variants that show what those cannot, and "product"
    for whole operators. The first input set is the one that is timed, and launches once on each core. With no
    tolerance, outputs must match bit for bit.

    `twin` holds the settings of `twins/<kernel>.py` that make it compute this case. `not_simd` and `not_simt`
    say why the case does not run in that frame. `options` go to `tilelang_pto.options`.
    """

    kernel: str
    variant: str
    build: Callable[[Frame], PrimFunc]
    inputs: Callable[[], InputSets]
    golden: Callable[..., Arrays]
    work: Work | None = None
    rtol: float = 0.0
    atol: float = 0.0
    twin: Mapping[str, Any] | None = None
    group: Literal["st", "extra", "product"] = "st"
    threads: int = 32
    cores: int = 1
    not_simd: str = ""
    not_simt: str = ""
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def name(self) -> str:
        return f"{self.kernel}_{self.variant}"

    def simd(self, lanes: int = 64) -> PrimFunc:
        """The kernel with its body in `T.SimdVF`."""
        return self.build(functools.partial(T.SimdVF, lanes=lanes))

    def simt(self) -> PrimFunc:
        """The kernel with the same body in `T.SimtVF`."""
        return self.build(functools.partial(T.SimtVF, threads=self.threads))

    def samples(self) -> list[Sample]:
        """Fresh arrays for every input set."""
        found = []
        for name, arrays in self.inputs().items():
            inputs = tuple(np.ascontiguousarray(array) for array in arrays)
            with np.errstate(all="ignore"):  # Some sets hold zeros and infinities on purpose.
                expected = tuple(np.ascontiguousarray(array) for array in self.golden(*inputs))
            found.append(Sample(name, inputs, expected))
        return found

    def mismatch(self, sample: Sample, outputs: Arrays) -> str:
        """How `outputs` differ from the golden; empty when they agree."""
        for position, (got, want) in enumerate(zip(outputs, sample.expected, strict=True)):
            where = f"input set {sample.name!r}, output {position}"
            if (got.shape, got.dtype) != (want.shape, want.dtype):
                return f"{where}: got {got.dtype}{list(got.shape)}, expected {want.dtype}{list(want.shape)}"
            wide_got, wide_want = got.astype(np.float64), want.astype(np.float64)
            wrong = ~np.isclose(wide_got, wide_want, rtol=self.rtol, atol=self.atol, equal_nan=True)
            if want.dtype.kind in "iu":
                wrong = got != want
            elif not (self.rtol or self.atol):
                wrong |= (np.signbit(wide_got) != np.signbit(wide_want)) & ~np.isnan(wide_want)
            if wrong.any():
                first = tuple(np.argwhere(wrong)[0].tolist())
                return (
                    f"{where}: {wrong.sum()} of {wrong.size} elements differ; "
                    f"at {list(first)} got {got[first]}, expected {want[first]}"
                )
        return ""
