"""Checks printed vector functions against TileLang's own `simd_inst.h`, with the host's C++ compiler."""

import functools
import re
import shutil
import subprocess
from pathlib import Path

from tilelang.env import TILELANG_TEMPLATE_PATH

COMPILER = shutil.which("g++") or shutil.which("clang++")
_HEADER = "tl_templates/ascend/simd_inst.h"
_VECTOR_FUNCTION = re.compile(r"^__simd_vf__ .*?^\}", re.MULTILINE | re.DOTALL)


@functools.cache
def _vendor_functions():
    """A stand-in for each function that the header takes from CANN, those that its macros name included."""
    names = set(re.findall(r"\basc_\w*[a-z0-9]\b", Path(TILELANG_TEMPLATE_PATH, _HEADER).read_text()))
    names |= {f"{name}_postupdate" for name in names} | {"vcvt", "vmula", "vmadd"}
    names |= {f"asc_{name}_b{bits}" for name in ("intlv", "deintlv") for bits in (8, 16, 32)}
    names |= {f"asc_{name}{form}" for name in ("eq", "ne", "lt", "le", "gt", "ge") for form in ("", "_scalar")}
    return "\n".join(f"VENDOR({name})" for name in sorted(names))


def _compile(sources, *flags, main=""):
    kernels = ("\n".join(_VECTOR_FUNCTION.findall(source)) for source in sources)
    parts = ["#include <c_api/asc_simd.h>", _vendor_functions(), f"#include <{_HEADER}>"]
    parts += (f"namespace kernel_{number} {{\n{text}\n}}" for number, text in enumerate(kernels))
    folders = [f"-I{Path(__file__).with_name('cann')}", f"-I{TILELANG_TEMPLATE_PATH}"]
    command = [COMPILER, "-std=c++17", *flags, "-w", *folders, "-x", "c++", "-"]
    return subprocess.run(command, input="\n".join([*parts, main]), capture_output=True, text=True, check=False).stderr


def complaints(*sources):
    """What the compiler says of the vector functions in these AscendC texts. Empty if every call matches."""
    return _compile(sources, "-fsyntax-only")


def vendor_calls(source, folder, *runs):
    """Runs the first vector function on each dict of scalars. Undefined integer arithmetic fails it.

    Returns, for each run, the vendor's functions that it reached, each with its int32 arguments.
    """
    name, parameters = re.search(r"^__simd_vf__ inline void (\w+)\((.*)\)", source, re.MULTILINE).groups()
    pairs = [parameter.rsplit(" ", 1) for parameter in parameters.split(", ")]
    calls = (", ".join(f"({kind}){'ub' if '*' in kind else run[label]}" for kind, label in pairs) for run in runs)
    steps = "".join(f'kernel_0::{name}({arguments}); std::printf("\\n");' for arguments in calls)
    checks = "-fsanitize=signed-integer-overflow,shift,integer-divide-by-zero", "-fsanitize-undefined-trap-on-error"
    assert not _compile([source], *checks, f"-o{folder}/run", main=f"char ub[1 << 18]; int main() {{ {steps} }}")
    lines = subprocess.run([f"{folder}/run"], capture_output=True, text=True, check=True).stdout.splitlines()
    return [[call.split() for call in line.split(";")[:-1]] for line in lines]
