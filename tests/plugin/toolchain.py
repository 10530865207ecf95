"""Stand-ins for ptodsl, ptoas and an NPU."""

import os
import sys
import types

import torch

_PTOAS = """#!/bin/sh
[ "$1" = --version ] && { echo stand-in 1; exit 0; }
echo "$@" >> "$0.calls"
for argument; do case $argument in *.pto) cat "$argument" >> "$0.calls"; esac; done
[ -z "$STAND_IN_REFUSES" ] || { echo "error: $STAND_IN_REFUSES" >&2; exit 1; }
"""

# Enough for TileLang's tracing script to import a kernel file and ask each kernel for its text.
_PTODSL = """
import os
import sys
from unittest.mock import MagicMock

pto = MagicMock()


def compile(**constants):
    return MagicMock(mlir_text=lambda: f"module {constants}")


pto.jit.return_value.return_value.compile = compile
sys.modules["tilelang.contrib.ptodsl"] = None if "STAND_IN_IS_OLD" in os.environ else MagicMock()
"""


def install_ptoas(folder, monkeypatch):
    """Returns the file in which the stand-in records its arguments and its input."""
    ptoas = folder / "ptoas"
    ptoas.write_text(_PTOAS)
    ptoas.chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    return folder / "ptoas.calls"


def install_ptodsl(folder, monkeypatch):
    (folder / "ptodsl.py").write_text(_PTODSL)
    (folder / "sitecustomize.py").write_text("import ptodsl")
    monkeypatch.setattr(sys, "path", [str(folder), *sys.path])
    monkeypatch.setenv("PYTHONPATH", str(folder))


def install_npu(monkeypatch, available=True):
    monkeypatch.setattr(torch, "npu", types.SimpleNamespace(is_available=lambda: available), raising=False)
