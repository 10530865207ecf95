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
    """A declaration for each function that the header takes from CANN, those that its macros name included."""
    names = set(re.findall(r"\basc_\w*[a-z0-9]\b", Path(TILELANG_TEMPLATE_PATH, _HEADER).read_text()))
    names |= {f"{name}_postupdate" for name in names} | {"vcvt", "vmula", "vmadd"}
    names |= {f"asc_{name}_b{bits}" for name in ("intlv", "deintlv") for bits in (8, 16, 32)}
    names |= {f"asc_{name}{form}" for name in ("eq", "ne", "lt", "le", "gt", "ge") for form in ("", "_scalar")}
    return "\n".join(f"template <typename... Any> vector_bool {name}(Any &&...);" for name in sorted(names))


def complaints(*sources):
    """What the compiler says of the vector functions in these AscendC texts. Empty if every call matches."""
    kernels = ("\n".join(_VECTOR_FUNCTION.findall(source)) for source in sources)
    parts = ["#include <c_api/asc_simd.h>", _vendor_functions(), f"#include <{_HEADER}>"]
    parts += (f"namespace kernel_{number} {{\n{text}\n}}" for number, text in enumerate(kernels))
    folders = [f"-I{Path(__file__).with_name('cann')}", f"-I{TILELANG_TEMPLATE_PATH}"]
    command = [COMPILER, "-std=c++17", "-fsyntax-only", "-w", *folders, "-x", "c++", "-"]
    return subprocess.run(command, input="\n".join(parts), capture_output=True, text=True, check=False).stderr
