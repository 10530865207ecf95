"""Each command calls its tool, prints the record, and gives the exit status."""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import json
import os
import sys
from collections.abc import Iterable
from typing import Any

from tilelang_pto import config, sim
from tilelang_pto.cli import files
from tilelang_pto.diagnostics import VectorizeError
from tilelang_pto.plugin import emit
from tilelang_pto.runtime.host import ArgumentError
from tilelang_pto.tools import loader
from tilelang_pto.tools.check import check
from tilelang_pto.tools.diff import diff
from tilelang_pto.tools.errors import UsageError
from tilelang_pto.tools.explain import explain
from tilelang_pto.tools.inputs import require_names
from tilelang_pto.tools.kernels import PtodslKernel, TileLangKernel
from tilelang_pto.tools.run import run


def execute(args: argparse.Namespace) -> int:
    command = {"emit": _emit, "check": _check, "run": _run, "explain": _explain, "diff": _diff}[args.command]
    options = {field.name: getattr(args, field.name, None) for field in dataclasses.fields(config.Options)}
    try:
        if args.dump_dir:  # Here a folder that cannot be made is one line; inside a pass it would be a traceback.
            os.makedirs(args.dump_dir, exist_ok=True)
        with config.options(**{name: value for name, value in options.items() if value is not None}):
            ok = command(args)
        sys.stdout.flush()
        return 0 if ok else 1
    except (VectorizeError, sim.SimError) as error:
        _complain([error])
        return 1
    except BrokenPipeError:
        raise
    except (UsageError, ArgumentError, OSError, MemoryError) as error:
        _complain([f"tilelang-pto: {error}"])
        return 2


def _complain(failures: Iterable[object]) -> None:
    sys.stdout.flush()
    for failure in failures:
        print(failure, file=sys.stderr)


def _arguments(args: argparse.Namespace) -> dict[str, Any]:
    return {"inputs": dict(args.set + args.inputs), "shapes": dict(args.shape), "grid": args.grid}


def _emit(args: argparse.Namespace) -> bool:
    kernel = loader.load(args.kernel, dict(args.set))
    require_names(kernel, "constant", dict(args.set), kernel.scalar_names if isinstance(kernel, PtodslKernel) else ())
    with contextlib.redirect_stdout(sys.stderr):  # TileLang logs to standard output.
        text = (emit(kernel.func) if isinstance(kernel, TileLangKernel) else kernel.source).rstrip("\n") + "\n"
    if args.file:
        files.write_all({args.file: text.encode()}, [loader.file_of(args.kernel)])
    else:
        print(text, end="")
    return True


def _check(args: argparse.Namespace) -> bool:
    settings = {name: getattr(args, name) for name in ("reference", "seed", "rtol", "atol", "assembler")}
    result = check(args.kernel, **_arguments(args), **settings)
    print(result.text(failures=False))
    _complain(result.failures)
    return result.ok


def _run(args: argparse.Namespace) -> bool:
    paths = dict(args.outputs)
    if len({os.path.realpath(path) for path in paths.values()}) < len(paths):
        raise UsageError("two --out flags name the same file")
    settings = {"timing": args.timing, "hazards": "list" if args.list_hazards else "raise"}
    result = run(args.kernel, outputs=paths, **_arguments(args), **settings, stale_loads=args.stale_loads)
    _complain(result.report.hazards)
    if result.report.hazards and not args.stale_loads:
        return False
    outputs = result.outputs.items()
    files.write_all({paths[name]: files.npy_bytes(array) for name, array in outputs}, [loader.file_of(args.kernel)])
    written = "".join(f"wrote {name} to {paths[name]}: {array.dtype} {array.shape}\n" for name, array in outputs)
    print(json.dumps(result.as_json(), indent=2) if args.json else f"{written}{result}")
    return True


def _explain(args: argparse.Namespace) -> bool:
    if args.html and args.trace and os.path.realpath(args.html) == os.path.realpath(args.trace):
        raise UsageError("--html and --trace name the same file")
    result = explain(args.kernel, **_arguments(args), seed=args.seed)
    contents = {args.html: result.as_html().encode()} if args.html else {}
    if args.trace and result.profile:
        contents[args.trace] = json.dumps(result.as_trace()).encode()
    files.write_all(contents, [loader.file_of(args.kernel), *(line.span.path for line in result.lines)])
    print(json.dumps(result.as_json(), indent=2) if args.json else result.text(failures=False))
    _complain(result.failures)
    return result.ok


def _diff(args: argparse.Namespace) -> bool:
    result = diff(args.a, args.b, **_arguments(args), seed=args.seed, rtol=args.rtol, atol=args.atol)
    print(json.dumps(result.as_json(), indent=2) if args.json else result)
    return result.ok
