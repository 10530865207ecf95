"""Shows what a `late-widening` remark costs, on inputs large enough to overflow float16."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Iterator

import numpy as np
from tilelang import tvm

from ... import sim
from ...interpreter import InterpreterError, reference
from ...plugin.signature import Values
from .. import inputs
from ..compare import compare, default_rtol
from ..kernels import TileLangKernel

_NARROW = ("float16", "bfloat16")
#: A square overflows in the first range, and a sum of a few terms in the second.
_RANGES = ((300, 1000), (20000, 60000))
#: A relative error that no rounding explains.
_RUINED = 0.25


def _in_float32(kernel: TileLangKernel, values: Values) -> Values:
    """The results of the same source with float32 in place of every narrow float."""
    text = tvm.ir.save_json(kernel.func)
    for name in _NARROW:
        text = text.replace(f'"{name}"', '"float32"')
    wide = copy.deepcopy(values)
    wide.update({n: v.astype(np.float32) for n, v in wide.items() if getattr(v, "dtype", None) in _NARROW})
    reference(tvm.ir.load_json(text), *(wide[parameter.name] for parameter in kernel.parameters))
    return wide


def _between(low: int, high: int) -> inputs.Style:
    return dataclasses.replace(inputs.SIGNED, floats=lambda rng, shape: rng.uniform(low, high, shape))


def trial(kernel: TileLangKernel, draw: Callable[[inputs.Style], Values]) -> Iterator[str]:
    """The lines of the report. It stops at the first range that ruins a result."""
    for low, high in _RANGES:
        values = draw(_between(low, high))
        yield f"large inputs, from {low} to {high}, against the same kernel in float32"
        got = copy.deepcopy(values)
        try:
            want = _in_float32(kernel, values)
            kernel.simulate(got)
        except (InterpreterError, sim.SimError) as error:
            yield f"  not compared: {str(error).splitlines()[0]}"
            return
        ruined = False
        for output in (p for p in kernel.parameters if not p.is_scalar):
            result, wide = got[output.name], want[output.name]
            if result.tobytes() != values[output.name].tobytes():
                with np.errstate(all="ignore"):
                    expected = wide.astype(result.dtype)
                summary = compare(result, expected, default_rtol(output.dtype)).summary.replace("DIFFERS", "differs")
                lost = int((~np.isfinite(result) & np.isfinite(expected)).sum())
                yield f"  {output.name} {summary}{f'; {lost} overflow to inf or NaN' if lost else ''}"
                ruined |= not compare(result, expected, _RUINED).agrees
        if ruined:
            return
