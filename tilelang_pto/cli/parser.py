"""The commands and their flags. Only the standard library is imported, so that `--help` is quick."""

from __future__ import annotations

import argparse
import ast
import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tilelang_pto import __version__, config

_COMMANDS = {
    "emit": """Print a kernel's PTODSL.
        A PTODSL file is traced, which finds what the assembler would refuse, and then printed as it is.""",
    "check": """Compare the simulated result with the reference, on seeded inputs.
        The reference is the scalar meaning of the TileLang source. A PTODSL file has none: it runs under the
        simulator's checks alone, or against the TileLang kernel that --reference names.""",
    "run": """Simulate a kernel on .npy files.
        Name each tensor with --in or --out, or with both if the kernel updates it. A failed run writes no file.""",
    "explain": """Show what the compiler made of each line, what limits the kernel, and what its author could change.
        Times are modelled, from one run on the seeded inputs of `check`. The exit status is 1 if that run fails.""",
    "diff": """Compare two kernels: their outputs, their code, and their modelled time with the cause of the gap.
        Both run on the same seeded inputs. Parameters pair up by name, or else outputs with outputs and inputs with
        inputs, in order. The exit status is 0 when the outputs agree, however much the code differs.""",
}
_EXEC = """Run a Python program, such as a test suite, with a virtual NPU.
    It finds torch_npu and tensors on "npu", and its Ascend kernels run in the simulator with every check on. Child
    processes inherit this. The exit status is the program's."""
_SWITCHES = {
    "contract": "let a*b + c become one fused instruction",
    "barriers": "insert memory barriers",
    "persist_fragments": "keep loop-invariant UB reads of T.SimtVF regions in registers",
    "reassociate": "let a float sum written as a serial loop be reordered",
    "precise_division": "round float division correctly",
    "simt_to_simd": "vectorize T.SimtVF regions that use no thread id",
}
_DEFAULTS = {True: "on by default", False: "off by default", None: "by default, unless the kernel enables fast math"}


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tilelang-pto",
        description="Compile and simulate kernels for the Ascend 950 vector core.",
        epilog="Loading a kernel file runs it as Python.",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    commands = {
        name: subparsers.add_parser(name, help=about.partition("\n")[0], description=about, epilog=parser.epilog)
        for name, about in _COMMANDS.items()
    }

    def add(names: str, *flags: str, **keywords: Any) -> None:
        for name in names.split():
            commands[name].add_argument(*flags, **keywords)

    def switch(names: str, flag: str, help: str) -> None:
        add(names, flag, action="store_true", help=help)

    kernel = "a TileLang or PTODSL file. KERNEL picks one of several, or calls a factory: 'norm.py:make(4096)'"
    for names, argument in (("emit check run explain", "kernel"), ("diff", "a"), ("diff", "b")):
        add(names, argument, metavar="FILE[:KERNEL]", help=kernel)
    simulating = "check run explain diff"
    add(simulating, "--in", dest="inputs", **_named(Path, "FILE"), help="read a tensor from a .npy file")
    add(f"emit {simulating}", "--set", **_named(_literal, "VALUE"), help="a scalar, T.dynamic size or pto.const_expr")
    add(simulating, "--shape", **_named(_shape, "4x64"), help="the shape behind a bare pointer, as in PTODSL")
    add(simulating, "--grid", type=_at_least(1), default=1, help="cores to launch a PTODSL kernel on (1 by default)")
    add("check explain diff", "--seed", type=_at_least(0), default=0, help="seed of the inputs (0 by default)")
    add("check diff", "--rtol", type=_at_least(0.0), help="relative tolerance (by default set by the narrowest float)")
    add("check diff", "--atol", type=_at_least(0.0), help="absolute tolerance (by default at most the relative one)")
    add("emit", "-o", dest="file", metavar="FILE", help="write to FILE instead of standard output")
    add("check", "--reference", metavar="FILE[:KERNEL]", help="take the meaning from this TileLang kernel")
    switch("check", "--assembler", "also lower the code with the real ptodsl and ptoas")
    add("run", "--out", dest="outputs", **_named(str, "FILE"), help="write a tensor to a .npy file")
    switch("run", "--timing", "also report the modelled time, and the cycles of the vector functions")
    switch("run", "--list-hazards", "report every hazard, not just the first")
    switch("run", "--stale-loads", "let an unfenced load read the old value, and write the results")
    switch("run explain diff", "--json", "print the report as JSON")
    add("check run explain diff", "--machine", choices=config.MACHINES, help="the part to model (950PR by default)")
    add("explain", "--html", metavar="FILE", help="write one page with source, code, figures and timelines")
    add("explain", "--trace", metavar="FILE", help="write the timelines as a trace for Perfetto")
    for command in commands.values():
        _add_compiler_options(command)
    usage = "%(prog)s FILE [ARGS]\n       %(prog)s -m MODULE [ARGS]"
    program = subparsers.add_parser("exec", help=_EXEC.partition("\n")[0], description=_EXEC, usage=usage)
    program.add_argument("program", metavar="FILE", help="a script, or whatever else `python` takes")
    return parser


def _add_compiler_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("compiler options").add_argument
    for name, meaning in _SWITCHES.items():
        default = _DEFAULTS[getattr(config.Options, name)]
        add(f"--{name.replace('_', '-')}", action=argparse.BooleanOptionalAction, help=f"{meaning} ({default})")
    outputs = f"{{{','.join(config.OUTPUTS)}}}"
    add("--output", action=_Output, metavar=outputs, help="the code to print, or to simulate (auto by default)")
    add("--simt-vector-bits", type=int, choices=(64, 128), help="widest SIMT access (64 by default)")
    add("--disable-pass", action="append", dest="disable_passes", type=_pass, metavar="NAME", help="skip a pass")
    add("--dump-dir", metavar="DIR", help="write the IR after each pass to numbered files in DIR")


class _Output(argparse.Action):
    """`emit` also takes the name of a file here, as it does after `-o`."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, value: Any, option: str | None = None) -> None:
        if value not in config.OUTPUTS and not (hasattr(namespace, "file") and set(value) & set("./")):
            raise argparse.ArgumentError(self, f"{value!r} is not one of {', '.join(config.OUTPUTS)}")
        setattr(namespace, "output" if value in config.OUTPUTS else "file", value)


def _pass(name: str) -> str:
    from tilelang_pto.transform.pipeline import PASSES

    if name not in PASSES:
        raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(PASSES)}")
    return name


def _named(convert: Callable[[str], Any], what: str) -> dict[str, Any]:
    """The keywords of a flag that takes NAME=VALUE and may be repeated. `dict()` of its result maps the names."""

    def parse(text: str) -> tuple[str, Any]:
        name, _, value = text.partition("=")
        with contextlib.suppress(ValueError):
            if name and value:
                return name, convert(value)
        raise argparse.ArgumentTypeError(f"expected NAME={what}, not {text!r}")

    return {"type": parse, "action": "append", "default": [], "metavar": f"NAME={what}"}


def _at_least(least: float) -> Callable[[str], Any]:
    """A parser for numbers of the type of `least`."""

    def number(text: str) -> float:
        if not (value := type(least)(text)) >= least:
            raise ValueError(text)
        return value

    return number


def _literal(text: str) -> Any:
    """A number (`inf` too), a Python literal, or else the text itself."""
    for convert in (ast.literal_eval, float):
        with contextlib.suppress(ValueError, SyntaxError):
            return convert(text)
    return text


def _shape(text: str) -> tuple[int, ...]:
    return tuple(map(_at_least(0), text.replace(",", "x").split("x")))
