"""The `tilelang-pto` command. Each subcommand is a module with a docstring, `add_arguments` and `run`."""

from __future__ import annotations

import argparse
import io
import os
import sys
from collections.abc import Sequence

from .. import __version__
from ..diagnostics import VectorizeError
from ..interpreter import InterpreterError
from ..plugin.host import ArgumentError
from ..sim import SimError
from . import check, diff, emit, explain, flags, run
from .errors import UsageError

COMMANDS = {"emit": emit, "check": check, "run": run, "explain": explain, "diff": diff}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tilelang-pto",
        description="Compile and simulate kernels for the Ascend 950 vector core.",
        epilog="Loading a kernel file runs it as Python.",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, module in COMMANDS.items():
        summary = (module.__doc__ or "").partition("\n")[0]
        command = commands.add_parser(name, help=summary, description=module.__doc__, epilog=parser.epilog)
        module.add_arguments(command)
        flags.add_compiler_options(command)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Exit with 0 on success, 1 when the kernel is refused or wrong, and 2 when the request cannot be followed."""
    args = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # A quoted line may have characters that the terminal lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with flags.compiler_options(args):
            status: int = COMMANDS[args.command].run(args)
        sys.stdout.flush()
        return status
    except (VectorizeError, SimError, InterpreterError) as error:
        print(error, file=sys.stderr)
        return 1
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (UsageError, ArgumentError, OSError, MemoryError) as error:
        print(f"tilelang-pto: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("tilelang-pto: interrupted", file=sys.stderr)
        return 130
