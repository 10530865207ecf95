"""Compare two kernels: their outputs, their code, and their modelled cycles with the cause of the gap.

Both run on the same seeded inputs. Parameters pair up by name, or else by position. The exit status is 0 when the
outputs agree, however much the code differs.
"""

from __future__ import annotations

import argparse
import copy
import json

from .. import sim
from ..codegen.diff import Diff, Output, Side
from ..plugin.signature import Values
from . import files, flags, inputs, loader
from .compare import compare, default_rtol
from .kernels import Kernel, TileLangKernel


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_kernel(parser, "a")
    flags.add_kernel(parser, "b")
    flags.add_values(parser)
    flags.add_seed(parser)
    flags.add_tolerances(parser)
    parser.add_argument("--json", action="store_true", help="print the comparison as JSON")


def run(args: argparse.Namespace) -> int:
    kernels = [loader.load(spec, dict(args.set), args.grid) for spec in (args.a, args.b)]
    # Only TileLang declares shapes and index ranges, so such a kernel says what the inputs are.
    source = next((kernel for kernel in kernels if isinstance(kernel, TileLangKernel)), kernels[0])
    given = files.given_values(source, args, also_settable=[name for k in kernels for name in k.setting_names])
    sides: list[Side] = []
    outputs: dict[str, Output] = {}
    for style in (inputs.SIGNED, inputs.POSITIVE):
        values = inputs.seeded(source, style, args.seed, given, dict(args.shape))
        (first, first_report), (second, second_report) = (_run(k, source, values, not sides) for k in kernels)
        sides = sides or [Side(args.a, first_report), Side(args.b, second_report)]
        for side, report in zip(sides, (first_report, second_report), strict=True):
            known = {(hazard.kind, hazard.lines) for hazard in side.report.hazards}
            side.report.hazards += [hazard for hazard in report.hazards if (hazard.kind, hazard.lines) not in known]
        for output in _outputs(kernels, source, values, (first, second), args):
            if output.name not in outputs or outputs[output.name].agrees:
                outputs[output.name] = output
    diff = Diff(sides[0], sides[1], list(outputs.values()))
    print(json.dumps(diff.as_json(), indent=2) if args.json else diff.text())
    return 0 if diff.agrees else 1


def _run(kernel: Kernel, source: Kernel, values: Values, timing: bool) -> tuple[Values, sim.Report]:
    results = copy.deepcopy(values)
    return results, kernel.simulate(
        kernel.checked(inputs.passed_on(results, source, kernel)), timing=timing, hazards="list"
    )


def _outputs(
    kernels: list[Kernel], source: Kernel, values: Values, results: tuple[Values, Values], args: argparse.Namespace
) -> list[Output]:
    """A comparison for each tensor that either kernel changed, with B as what is got and A as what is expected."""
    narrow = [dtype for kernel in kernels if isinstance(kernel, TileLangKernel) for dtype in kernel.arithmetic_dtypes]
    outputs = []
    for name in (parameter.name for parameter in source.parameters if not parameter.is_scalar):
        first, second = (result[name] for result in results)
        if {first.tobytes(), second.tobytes()} != {values[name].tobytes()}:
            rtol = default_rtol(first.dtype, *narrow) if args.rtol is None else args.rtol
            comparison = compare(second, first, rtol, args.atol)
            outputs.append(Output(name, comparison.agrees, comparison.summary))
    return outputs
