"""`run`: one simulation on the user's own data."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection
from typing import Any

import numpy as np

from tilelang_pto import sim
from tilelang_pto.runtime import arrays
from tilelang_pto.tools import loader
from tilelang_pto.tools.errors import UsageError
from tilelang_pto.tools.inputs import Inputs, Shapes, given_values, require_names, require_room
from tilelang_pto.tools.kernels import TileLangKernel


@dataclasses.dataclass
class Run:
    name: str
    outputs: dict[str, np.ndarray]
    report: sim.Report

    def as_json(self) -> dict[str, Any]:
        report = self.report
        figures: dict[str, Any]
        figures = {"ub_bytes_read": report.ub_bytes_read, "vf_cycles": report.vf_cycles, "notes": report.notes}
        figures |= {"kernel_us": report.kernel_us, "pipe_us": report.pipe_us}
        return {"format": 1, "kernel": self.name, "op_counts": dict(sorted(report.op_counts.items())), **figures}

    def __str__(self) -> str:
        report = self.report
        lines = [f"executed: {', '.join(f'{name} {count}' for name, count in sorted(report.op_counts.items()))}"]
        lines.append(f"UB bytes read: {report.ub_bytes_read}")
        if report.vf_cycles is not None:
            lines.append(f"modelled time on a {report.times[-1].machine}: {report.kernel_us:,.2f} us")
            lines.append(f"modelled vector-function cycles on the busiest core: {report.vf_cycles}")
        return "\n".join([*lines, *(f"note: {note}" for note in report.notes)])


def run(kernel: Any, inputs: Inputs, outputs: Collection[str], *, shapes: Shapes, grid: int, **settings: Any) -> Run:
    """The `outputs` that are not among the `inputs` are allocated. `settings` go to the simulator."""
    kernel = loader.load(kernel, inputs, grid)
    require_names(kernel, "tensor", outputs, kernel.tensors)
    values = given_values(kernel, inputs, shapes)
    absent = [parameter for parameter in kernel.parameters if parameter.name not in values]
    if missing := [parameter for parameter in absent if parameter.name not in outputs]:
        hints = (f"--set {p.name}=VALUE" if p.is_scalar else f"--in or --out {p.name}=FILE" for p in missing)
        raise UsageError(f"{kernel.name} also needs {', '.join(hints)}")
    for parameter in absent:
        name = parameter.name
        if parameter.has_shape and isinstance(kernel, TileLangKernel):
            shape = kernel.shape(name, values)
        elif shapes and name in shapes:
            shape = shapes[name]
        else:
            raise UsageError(f"{name} is a bare pointer, so it needs a shape, as in --shape {name}=4x64")
        require_room(name, shape)
        values[name] = arrays.unwritten(shape, parameter.dtype)
    report = kernel.simulate(values, print_to="stderr", **settings)
    return Run(kernel.name, {name: values[name] for name in outputs}, report)
