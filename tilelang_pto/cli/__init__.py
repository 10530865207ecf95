"""The `tilelang-pto` command. It parses and prints, and `tools` does the work."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from tilelang_pto.cli.parser import make_parser
from tilelang_pto.runtime import npu


def _become_python(arguments: list[str]) -> NoReturn:
    """This process turns into the program, so its arguments, signals and exit status are as under `python`."""
    print("tilelang-pto: the NPU is virtual, and kernels run in the simulator", file=sys.stderr, flush=True)
    os.execve(sys.executable, [sys.executable, *arguments], npu.environment(os.environ))


def main(argv: Sequence[str] | None = None) -> int:
    """Exit with 0 on success, 1 when the kernel is refused or wrong, and 2 when the request cannot be followed."""
    argv = sys.argv[1:] if argv is None else list(argv)
    if argv[:1] == ["exec"] and argv[1:2] not in ([], ["-h"], ["--help"]):
        _become_python(argv[1:])
    if isinstance(sys.stdout, io.TextIOWrapper):  # A quoted line may have characters that the terminal lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        args = make_parser().parse_args(argv)
        from tilelang_pto.cli import commands  # It loads TileLang, which `--help` does not wait for.

        return commands.execute(args)
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        print("tilelang-pto: interrupted", file=sys.stderr)
        return 130
