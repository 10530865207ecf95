"""Arguments that several commands share."""

from __future__ import annotations

import argparse
import ast
import contextlib
import dataclasses
import os
from collections.abc import Callable
from typing import Any

from .. import config
from ..transform.pipeline import PASSES

_SWITCHES = {
    "contract": "let a*b + c become one fused instruction",
    "barriers": "insert memory barriers",
    "persist_fragments": "keep loop-invariant UB reads of T.SimtVF regions in registers",
    "reassociate": "let a float sum written as a serial loop be reordered",
    "precise_division": "round float division correctly",
    "simt_to_simd": "vectorize T.SimtVF regions that use no thread id",
}


def add_kernel(parser: argparse.ArgumentParser, name: str = "kernel") -> None:
    parser.add_argument(
        name,
        metavar="FILE[:KERNEL]",
        help="a TileLang or PTODSL file. KERNEL picks one of several, or calls a factory: 'norm.py:make(4096)'",
    )


def add_compiler_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("compiler options")
    for name, meaning in _SWITCHES.items():
        default = "on" if getattr(config.Options, name) else "off"
        flag = f"--{name.replace('_', '-')}"
        group.add_argument(flag, action=argparse.BooleanOptionalAction, help=f"{meaning} ({default} by default)")
    group.add_argument("--simt-vector-bits", type=int, choices=(64, 128), help="widest SIMT access (64 by default)")
    group.add_argument(
        "--disable-pass",
        action="append",
        dest="disable_passes",
        choices=PASSES,
        metavar="NAME",
        help="skip an optional pass: %(choices)s",
    )
    group.add_argument("--dump-dir", metavar="DIR", help="write the IR after each pass to numbered files in DIR")


def compiler_options(args: argparse.Namespace) -> contextlib.AbstractContextManager[config.Options]:
    if args.dump_dir:  # Here a folder that cannot be made is one line; inside a pass it would be a traceback.
        os.makedirs(args.dump_dir, exist_ok=True)
    names = [field.name for field in dataclasses.fields(config.Options)]
    return config.options(**{name: value for name in names if (value := getattr(args, name, None)) is not None})


def named(convert: Callable[[str], Any], what: str) -> dict[str, Any]:
    """The keywords of a flag that takes NAME=VALUE and may be repeated. `dict()` of its result maps the names."""

    def parse(text: str) -> tuple[str, Any]:
        name, _, value = text.partition("=")
        with contextlib.suppress(ValueError):
            if name and value:
                return name, convert(value)
        raise argparse.ArgumentTypeError(f"expected NAME={what}, not {text!r}")

    return {"type": parse, "action": "append", "default": [], "metavar": f"NAME={what}"}


def natural(text: str) -> int:
    if (value := int(text)) < 0:
        raise ValueError(text)
    return value


def positive(text: str) -> int:
    if (value := int(text)) < 1:
        raise ValueError(text)
    return value


def tolerance(text: str) -> float:
    if not (value := float(text)) >= 0:
        raise ValueError(text)
    return value


def _literal(text: str) -> Any:
    """A number (`inf` too), a Python literal, or else the text itself."""
    for convert in (ast.literal_eval, float):
        with contextlib.suppress(ValueError, SyntaxError):
            return convert(text)
    return text


def _shape(text: str) -> tuple[int, ...]:
    return tuple(natural(size) for size in text.replace(",", "x").split("x"))


def add_settings(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--set", **named(_literal, "VALUE"), help="a scalar, a T.dynamic size or a pto.const_expr")


def add_seed(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seed", type=natural, default=0, help="seed of the inputs (0 by default)")


def add_tolerances(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rtol", type=tolerance, help="relative tolerance (by default set by the narrowest float)")
    parser.add_argument("--atol", type=tolerance, help="absolute tolerance (by default at most the relative one)")


def add_values(parser: argparse.ArgumentParser) -> None:
    """The flags that give a kernel its arguments; `files.given_values` reads them."""
    parser.add_argument("--in", dest="inputs", **named(str, "FILE"), help="read a tensor from a .npy file")
    add_settings(parser)
    parser.add_argument("--shape", **named(_shape, "4x64"), help="the shape behind a bare pointer, as in PTODSL")
    parser.add_argument("--grid", type=positive, default=1, help="cores to launch a PTODSL kernel on (1 by default)")
