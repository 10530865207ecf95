"""Shows what a `late-widening` remark costs, on inputs large enough to overflow float16."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Iterator

import numpy as np
from tilelang import tvm

from tilelang_pto import sim
from tilelang_pto.interpreter import InterpreterError, reference
from tilelang_pto.runtime.signature import Values
from tilelang_pto.tools import inputs
from tilelang_pto.tools.compare import Tolerance, changed, compare
from tilelang_pto.tools.kernels import TileLangKernel
from tilelang_pto.tools.record import Section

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


def trials(kernel: TileLangKernel, draw: Callable[[inputs.Style], Values]) -> Iterator[Section]:
    """Stops at the first range that ruins a result."""
    for low, high in _RANGES:
        values = draw(dataclasses.replace(inputs.SIGNED, floats=inputs.uniform(low, high)))
        title = f"large inputs, from {low} to {high}, against the same kernel in float32"
        got = copy.deepcopy(values)
        try:
            want = _in_float32(kernel, values)
            kernel.simulate(got)
        except (InterpreterError, sim.SimError) as error:
            yield Section(title, [f"  not compared: {str(error).splitlines()[0]}"])
            return
        lines, ruined = [], False
        for name in changed(kernel, values, got):
            with np.errstate(all="ignore"):
                result, expected = got[name], want[name].astype(got[name].dtype)
            summary = compare(name, result, expected, Tolerance(signed_zeros=False)).summary
            lost = int((~np.isfinite(result) & np.isfinite(expected)).sum())
            lines.append(
                f"  {name} {summary.replace('DIFFERS', 'differs')}" + f"; {lost} overflow to inf or NaN" * (lost > 0)
            )
            ruined |= not compare(name, result, expected, Tolerance(_RUINED, signed_zeros=False)).agrees
        yield Section(title, lines)
        if ruined:
            return
