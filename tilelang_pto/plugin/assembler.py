"""The real PTODSL front end and assembler, on a machine that has them."""

from __future__ import annotations

import importlib.util
import shutil
import tempfile
from pathlib import Path

from tilelang.contrib import pto_toolchain

from .. import sim


def missing() -> str:
    """Why the real tools cannot run here; empty if they can."""
    present = {"ptodsl": importlib.util.find_spec("ptodsl"), "ptoas": shutil.which("ptoas")}
    absent = [name for name, found in present.items() if not found]
    return f"{' and '.join(absent)} {'are' if absent[1:] else 'is'} not installed" if absent else ""


def complaint(source: str) -> str:
    """What the tools say against `source`; empty if they lower it. They stop at VPTO, which needs no CANN or NPU."""
    with tempfile.TemporaryDirectory(prefix="tilelang-pto-") as folder:
        text, traced, lowered = (Path(folder, f"kernel.{suffix}") for suffix in ("ptodsl.py", "pto", "vpto"))
        try:
            pto_toolchain.compile_ptodsl_to_pto(source, sim.kernel_names(source), text, traced)
            arch, flags = pto_toolchain.resolve_pto_options()
            pto_toolchain.run_ptoas(traced, lowered, arch, [*flags, "--emit-vpto"])
        except RuntimeError as error:
            return str(error).strip()
    return ""
