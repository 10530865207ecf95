"""Simulate a kernel on .npy files.

Name each tensor with --in or --out, or with both if the kernel updates it. A failed run writes no file.
"""

from __future__ import annotations

import argparse
import json
import os
import sys

from ..plugin import arrays
from ..plugin.signature import Values
from . import files, flags, inputs, loader
from .errors import UsageError
from .kernels import Kernel, Parameter, TileLangKernel


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_kernel(parser)
    flags.add_values(parser)
    parser.add_argument("--out", dest="outputs", **flags.named(str, "FILE"), help="write a tensor to a .npy file")
    parser.add_argument("--timing", action="store_true", help="also report modelled vector-function cycles")
    parser.add_argument("--list-hazards", action="store_true", help="report every hazard, not just the first")
    parser.add_argument(
        "--stale-loads", action="store_true", help="let an unfenced load read the old value, and write the results"
    )
    parser.add_argument("--json", action="store_true", help="print the report as JSON")


def run(args: argparse.Namespace) -> int:
    kernel = loader.load(args.kernel, dict(args.set), args.grid)
    outputs = dict(args.outputs)
    files.require_names(kernel, "--out", outputs, (p.name for p in kernel.parameters if not p.is_scalar))
    if len({os.path.realpath(path) for path in outputs.values()}) < len(outputs):
        raise UsageError("two --out flags name the same file")
    values = files.given_values(kernel, args)
    missing = [p for p in kernel.parameters if p.name not in values and p.name not in outputs]
    if missing:
        hints = (f"--set {p.name}=VALUE" if p.is_scalar else f"--in or --out {p.name}=FILE" for p in missing)
        raise UsageError(f"{kernel.name} also needs {', '.join(hints)}")
    for parameter in kernel.parameters:
        if parameter.name not in values:
            shape = _output_shape(kernel, parameter, values, dict(args.shape))
            inputs.require_room(parameter.name, shape)
            values[parameter.name] = arrays.unwritten(shape, parameter.dtype)

    hazards = "list" if args.list_hazards else "raise"
    report = kernel.simulate(values, timing=args.timing, hazards=hazards, stale_loads=args.stale_loads)
    for hazard in report.hazards:
        print(hazard, file=sys.stderr)
    if report.hazards and not args.stale_loads:
        return 1
    contents = {path: files.npy_bytes(values[name]) for name, path in outputs.items()}
    files.write_all(contents, [loader.file_of(args.kernel)])

    counts = dict(sorted(report.op_counts.items()))
    if args.json:
        figures = {"op_counts": counts, "ub_bytes_read": report.ub_bytes_read, "vf_cycles": report.vf_cycles}
        print(json.dumps({"format": 1, "kernel": kernel.name, **figures, "notes": report.notes}, indent=2))
        return 0
    for name, path in outputs.items():
        print(f"wrote {name} to {path}: {values[name].dtype} {values[name].shape}")
    print(f"executed: {', '.join(f'{name} {count}' for name, count in counts.items())}")
    print(f"UB bytes read: {report.ub_bytes_read}")
    if report.vf_cycles is not None:
        print(f"modelled vector-function cycles on the busiest core: {report.vf_cycles}")
    for note in report.notes:
        print(f"note: {note}")
    return 0


def _output_shape(
    kernel: Kernel, parameter: Parameter, values: Values, shapes: dict[str, tuple[int, ...]]
) -> tuple[int, ...]:
    if parameter.has_shape and isinstance(kernel, TileLangKernel):
        return kernel.shape(parameter.name, values)
    if parameter.name not in shapes:
        raise UsageError(
            f"{parameter.name} is a bare pointer, so it needs a shape, as in --shape {parameter.name}=4x64"
        )
    return shapes[parameter.name]
