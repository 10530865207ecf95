"""Runs the hand-written twins.

A twin is a plain PTODSL file in `twins/` that stands alone. Constants at its top choose the arm and the shape, and
a case's settings replace them.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from st_suite.case import Arrays, Case, PrimFunc
from tilelang_pto import sim

FOLDER = Path(__file__).with_name("twins")


def source(kernel: str, settings: Mapping[str, Any]) -> str:
    """The text of a kernel's twin with its constants set."""
    text = (FOLDER / f"{kernel}.py").read_text(encoding="utf-8")
    for name, value in settings.items():
        text, found = re.subn(rf"(?m)^{name} = .*$", f"{name} = {value!r}", text)
        if found != 1:
            raise ValueError(f"twins/{kernel}.py has no setting named {name}")
    return text


def named_arguments(func: PrimFunc, arrays: Arrays) -> dict[str, Any]:
    """Each array, and each dynamic extent, under the name that the kernel gives it."""
    named: dict[str, Any] = {}
    for parameter, array in zip(func.params, arrays, strict=True):
        buffer = func.buffer_map[parameter]
        named[buffer.name] = array
        named.update(
            {dim.name: size for dim, size in zip(buffer.shape, array.shape, strict=True) if hasattr(dim, "name")}
        )
    return named


def run_text(case: Case, text: str, named: Mapping[str, Any], **settings: Any) -> sim.Report:
    """Run PTODSL for a case. TileLang drops the parameters that a kernel does not use, so the text picks its own."""
    return sim.run_source(text, {name: named[name] for name in sim.trace(text).params}, grid=case.cores, **settings)
