"""The real PTODSL front end and assembler, on a machine that has them."""

from __future__ import annotations

import importlib.util
import os
import re
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tilelang.contrib import pto_toolchain

HELPERS = "tilelang.contrib.ptodsl"
"""What the text from TileLang's printer imports. It needs the later, unified PTODSL."""

# TileLang's tracing script copies the text away from its neighbours, and gives no value to a compile-time parameter.
_IN_PLACE = """
import functools, importlib.machinery, os, sys, types
from math import inf, nan  # for the constants
from ptodsl import pto

sys.path.insert(0, os.path.dirname({path!r}))
module = sys.modules["_kernel_file"] = types.ModuleType("_kernel_file")
module.__file__ = {path!r}
importlib.machinery.SourceFileLoader("_kernel_file", {path!r}).exec_module(module)
found = [eval({name!r}, vars(module))] if {name!r} in vars(module) or not {name!r}.isidentifier() else [
    value for value in vars(module).values() if isinstance(value, pto.KernelHandle)
]
if len(found) != 1:
    sys.exit("to be assembled, one of several kernels must be a global with its function's name, " + {name!r})
kernel = found[0]
compiled = getattr(kernel, "compile", lambda **constants: kernel)  # A factory may have compiled it already.
chosen = types.SimpleNamespace(build=kernel.build, compile=functools.partial(compiled, **{constants!r}))
"""


def missing(source: str = HELPERS) -> str:
    """Why the real tools cannot judge `source`, or any text from TileLang, here. Empty if they can."""
    present = {"ptodsl": importlib.util.find_spec("ptodsl"), "ptoas": shutil.which("ptoas")}
    if absent := [name for name, found in present.items() if not found]:
        return f"{' and '.join(absent)} {'are' if absent[1:] else 'is'} not installed"
    needed = HELPERS if HELPERS in source else "ptodsl"
    with tempfile.TemporaryDirectory(prefix="tilelang-pto-") as folder:
        try:
            probe = f"import {needed}\nraise SystemExit"
            pto_toolchain.compile_ptodsl_to_pto(probe, [], Path(folder, "probe.py"), Path(folder, "probe.pto"))
        except RuntimeError as error:
            problem = "is not a release that TileLang's code works with" if needed == HELPERS else "does not load"
            return f"the installed ptodsl {problem} ({str(error).strip().splitlines()[-1]})"
    return ""


def complaint(source: str) -> str:
    """What the tools say against text from TileLang; empty if they lower it."""
    return _lower(source, pto_toolchain.parse_pto_kernel_names(source))


def complaint_about_file(path: str, name: str, constants: Mapping[str, Any]) -> str:
    """The same for a kernel of a PTODSL file, with these compile-time parameters. `name` may be a factory's call."""
    path = os.path.abspath(path)
    return _lower(_IN_PLACE.format(path=path, name=name, constants=dict(constants)), ["chosen"], path)


def _lower(source: str, names: list[str], authors_file: str = "") -> str:
    """The tools stop at VPTO, which needs no CANN or NPU."""
    try:
        arch, flags = pto_toolchain.resolve_pto_options()
    except (RuntimeError, ValueError) as error:
        raise OSError(f"PTO_ARCH or PTO_FLAGS is wrong: {error}") from None
    with tempfile.TemporaryDirectory(prefix="tilelang-pto-") as folder:
        text, traced, lowered = (Path(folder, f"kernel.{suffix}") for suffix in ("ptodsl.py", "pto", "vpto"))
        try:
            pto_toolchain.compile_ptodsl_to_pto(source, names, text, traced)
            pto_toolchain.run_ptoas(traced, lowered, arch, [*flags, "--emit-vpto"])
        except RuntimeError as error:
            return _tools_words(str(error), authors_file or str(text)).replace(folder + os.sep, "")
    return ""


def _tools_words(message: str, path: str) -> str:
    """TileLang's `message` without its command line, and without the frames of a traceback that are not in `path`."""
    said = message.partition("stderr:\n")[2].partition("\nstdout:")[0]
    noise = rf'^Traceback .*\n|^  File "(?!{re.escape(path)}").*\n(    .*\n)*'
    return re.sub(noise, "", said, flags=re.MULTILINE).strip() or message.strip()
