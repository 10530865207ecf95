"""Show what the compiler made of each line, what limits the kernel, and what its author could change.

Cycles are modelled, from one simulated run on the seeded inputs of `check`. The exit status is 1 if that run fails.
"""

from __future__ import annotations

import argparse
import json
import os
import sys

from .. import files, flags, inputs, loader
from ..errors import UsageError
from . import page, text, timeline
from .model import explain


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_kernel(parser)
    flags.add_values(parser)
    flags.add_seed(parser)
    parser.add_argument("--json", action="store_true", help="print the explanation as JSON")
    parser.add_argument("--html", metavar="FILE", help="write one page with source, code, unit pressure and a timeline")
    parser.add_argument("--trace", metavar="FILE", help="write the timeline as a trace for Perfetto")


def run(args: argparse.Namespace) -> int:
    if args.html and args.trace and os.path.realpath(args.html) == os.path.realpath(args.trace):
        raise UsageError("--html and --trace name the same file")
    kernel = loader.load(args.kernel, dict(args.set), args.grid)
    values = inputs.seeded(kernel, inputs.SIGNED, args.seed, files.given_values(kernel, args), dict(args.shape))
    explanation = explain(kernel, values)
    outputs = {}
    if args.html:
        outputs[args.html] = page.render(explanation).encode()
    if args.trace and explanation.profile:
        outputs[args.trace] = json.dumps(timeline.perfetto(explanation)).encode()
    files.write_all(outputs, [loader.file_of(args.kernel), *(line.span.path for line in explanation.lines)])
    print(json.dumps(explanation.as_json(), indent=2) if args.json else text.render(explanation))
    for failure in explanation.failures:
        print(failure, file=sys.stderr)
    return 1 if explanation.failures else 0
