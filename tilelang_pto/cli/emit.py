"""Print a kernel's PTODSL.

A PTODSL file is traced, which finds what the assembler would refuse, and then printed as it is.
"""

from __future__ import annotations

import argparse

from . import files, flags, loader
from .kernels import PtodslKernel


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_kernel(parser)
    flags.add_settings(parser)
    parser.add_argument("-o", "--output", metavar="FILE", help="write to FILE instead of standard output")


def run(args: argparse.Namespace) -> int:
    kernel = loader.load(args.kernel, dict(args.set))
    files.require_names(
        kernel, "--set", dict(args.set), kernel.setting_names if isinstance(kernel, PtodslKernel) else ()
    )
    text = kernel.source.rstrip("\n") + "\n"
    if args.output:
        files.write_all({args.output: text.encode()}, [loader.file_of(args.kernel)])
    else:
        print(text, end="")
    return 0
