"""Traces PTODSL text into a `Program`, as PTODSL itself would. Importing a module here adds its calls to `pto`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tilelang_pto.mir.program import Program
from tilelang_pto.sim.tracer import simd, system, vmi  # noqa: F401
from tilelang_pto.sim.tracer.loader import load

DEFAULT_PATH = "<ptodsl>"


def trace(
    text: str, *, kernel: str | None = None, path: str = DEFAULT_PATH, constants: Mapping[str, Any] | None = None
) -> Program:
    """The program of one kernel of `text`. Entries of `constants` that name no compile-time parameter are ignored."""
    source = load(text, path)
    entry = source.entry(kernel)
    return source.trace(entry, {name: value for name, value in (constants or {}).items() if name in entry.constants})


def kernel_names(text: str, *, path: str = DEFAULT_PATH) -> list[str]:
    """The kernels that `text` defines, in order."""
    return list(load(text, path).entries())
