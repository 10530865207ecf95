"""Compare the simulated result with the reference, on seeded inputs.

The reference is the scalar meaning of the TileLang source. A PTODSL file has none: it runs under the simulator's
checks alone, or against the TileLang kernel that --reference names.
"""

from __future__ import annotations

import argparse
import copy
from collections.abc import Callable

from ..diagnostics import Diagnostic
from ..interpreter import reference
from ..plugin import assembler
from ..plugin.signature import Values
from . import advice, files, flags, inputs, loader
from .advice import overflow
from .compare import compare, default_rtol
from .errors import UsageError
from .kernels import Kernel, TileLangKernel


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_kernel(parser)
    flags.add_values(parser)
    parser.add_argument("--reference", metavar="FILE[:KERNEL]", help="take the meaning from this TileLang kernel")
    flags.add_seed(parser)
    flags.add_tolerances(parser)
    parser.add_argument("--assembler", action="store_true", help="also lower the code with the real ptodsl and ptoas")


def run(args: argparse.Namespace) -> int:
    kernel = loader.load(args.kernel, dict(args.set), args.grid)
    meaning = loader.load(args.reference) if args.reference else kernel
    if args.reference and not isinstance(meaning, TileLangKernel):
        raise UsageError(f"--reference needs a TileLang kernel, and {args.reference} is PTODSL")
    remarks = advice.remarks(advice.on_code(kernel))
    for remark in remarks:
        print(remark)

    given = files.given_values(meaning, args, also_settable=kernel.setting_names)
    verdicts: list[bool] = []
    from_runs: list[Diagnostic] = []
    notes: list[str] = []

    def draw(style: inputs.Style) -> Values:
        return inputs.seeded(meaning, style, args.seed, given, dict(args.shape))

    def simulate(values: Values) -> None:
        """One set of inputs is enough to find the bottleneck."""
        before = copy.deepcopy(values) if style is inputs.SIGNED else None
        report = kernel.simulate(values, timing=before is not None)
        notes.extend(report.notes)
        from_runs.extend([] if before is None else advice.on_run(kernel, before, report))

    for style in (inputs.SIGNED, inputs.POSITIVE):
        values = draw(style)
        scalars = "".join(
            f", {name} = {_shown(value)}" for name, value in values.items() if isinstance(value, int | float)
        )
        print(f"{style.name} inputs, seed {args.seed}{scalars}", flush=True)
        if isinstance(meaning, TileLangKernel):
            verdicts += _verdicts(kernel, meaning, values, simulate, args)
        else:
            simulate(values)
            print("  no hazard or fault; results not compared, since PTODSL has no reference (see --reference)")
    if isinstance(meaning, TileLangKernel) and not verdicts:
        raise UsageError(
            f"{kernel.name} changed no tensor, so nothing was checked; try other values with --set or --in"
        )
    if kernel is meaning and isinstance(kernel, TileLangKernel) and any(r.code == "late-widening" for r in remarks):
        print(*overflow.trial(kernel, draw), sep="\n")
    for remark in advice.remarks(from_runs):
        print(remark)
    for note in dict.fromkeys(notes):
        print(f"note: {note}")
    if args.assembler:
        verdicts.append(_assembles(kernel))
    print(f"{kernel.name}: {'ok' if all(verdicts) else 'FAILED'}")
    return 0 if all(verdicts) else 1


def _shown(number: float) -> str:
    return f"{number:g}" if isinstance(number, float) else f"{number:d}"


def _verdicts(
    kernel: Kernel,
    meaning: TileLangKernel,
    values: Values,
    simulate: Callable[[Values], None],
    args: argparse.Namespace,
) -> list[bool]:
    """For each tensor that either side changes, whether the two agree."""
    want, got = copy.deepcopy(meaning.checked(values)), copy.deepcopy(values)
    # The reference goes first: only it knows the buffers, so it names an index that leaves one.
    reference(meaning.func, *(want[parameter.name] for parameter in meaning.parameters))
    simulate(kernel.checked(inputs.passed_on(got, meaning, kernel)))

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
    if missing := assembler.missing(kernel.source):
        print(f"assembler: skipped, because {missing}")
        return True
    complaint = kernel.assembler_complaint()
    print(f"assembler: REFUSED\n{complaint}" if complaint else "assembler: accepted")
    return not complaint
