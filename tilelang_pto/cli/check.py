"""Compare the simulated result with the reference, on seeded inputs.

The reference is the scalar meaning of the TileLang source. A PTODSL file has none: it runs under the simulator's
checks alone, or against the TileLang kernel that --reference names.
"""

from __future__ import annotations

import argparse

import numpy as np

from ..interpreter import reference
from ..plugin import assembler
from ..plugin.signature import Values
from . import files, flags, inputs, loader
from .compare import compare, default_rtol
from .errors import UsageError
from .kernels import Kernel, TileLangKernel


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_kernel(parser)
    flags.add_values(parser)
    parser.add_argument("--reference", metavar="FILE[:KERNEL]", help="take the meaning from this TileLang kernel")
    parser.add_argument("--seed", type=flags.natural, default=0, help="seed of the inputs (0 by default)")
    parser.add_argument("--rtol", type=float, help="relative tolerance (by default set by the narrowest float type)")
    parser.add_argument("--atol", type=float, help="absolute tolerance (by default at most the relative one)")
    parser.add_argument("--assembler", action="store_true", help="also lower the code with the real ptodsl and ptoas")


def run(args: argparse.Namespace) -> int:
    kernel = loader.load(args.kernel, dict(args.set), args.grid)
    meaning = loader.load(args.reference) if args.reference else kernel
    if args.reference and not isinstance(meaning, TileLangKernel):
        raise UsageError(f"--reference needs a TileLang kernel, and {args.reference} is PTODSL")
    for diagnostic in kernel.diagnostics:
        if diagnostic.severity == "remark":
            print(diagnostic)

    given = files.given_values(meaning, args, also_settable=kernel.setting_names)
    verdicts: list[bool] = []
    for style in (inputs.SIGNED, inputs.POSITIVE):
        values = inputs.seeded(meaning, style, args.seed, given, dict(args.shape))
        scalars = "".join(f", {name} = {value:g}" for name, value in values.items() if isinstance(value, int | float))
        print(f"{style.name} inputs, seed {args.seed}{scalars}", flush=True)
        if isinstance(meaning, TileLangKernel):
            verdicts += _verdicts(kernel, meaning, values, args)
        else:
            kernel.simulate(values)
            print("  no hazard or fault; results not compared, since PTODSL has no reference (see --reference)")
    if isinstance(meaning, TileLangKernel) and not verdicts:
        raise UsageError(
            f"{kernel.name} changed no tensor, so nothing was checked; try other values with --set or --in"
        )
    if args.assembler:
        verdicts.append(_assembles(kernel))
    print(f"{kernel.name}: {'ok' if all(verdicts) else 'FAILED'}")
    return 0 if all(verdicts) else 1


def _copied(values: Values) -> Values:
    return {name: value.copy() if isinstance(value, np.ndarray) else value for name, value in values.items()}


def _verdicts(kernel: Kernel, meaning: TileLangKernel, values: Values, args: argparse.Namespace) -> list[bool]:
    """For each tensor that either side changes, whether the two agree."""
    want, got = _copied(meaning.checked(values)), _copied(values)
    # The reference goes first: only it knows the buffers, so it names an index that leaves one.
    reference(meaning.func, *(want[parameter.name] for parameter in meaning.parameters))
    kernel.simulate(kernel.checked(inputs.passed_on(got, meaning, kernel)))

    tensors = [parameter for parameter in meaning.parameters if not parameter.is_scalar]
    written = [p for p in tensors if {got[p.name].tobytes(), want[p.name].tobytes()} != {values[p.name].tobytes()}]
    verdicts = []
    for output in written:
        rtol = default_rtol(output.dtype, *meaning.arithmetic_dtypes) if args.rtol is None else args.rtol
        result = compare(got[output.name], want[output.name], rtol, args.atol)
        print(f"  {output.name} {result.summary}")
        verdicts.append(result.agrees)
    return verdicts


def _assembles(kernel: Kernel) -> bool:
    if missing := assembler.missing():
        print(f"assembler: skipped, because {missing}")
        return True
    complaint = assembler.complaint(kernel.source)
    print(f"assembler: REFUSED\n{complaint}" if complaint else "assembler: accepted")
    return not complaint
