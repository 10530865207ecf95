"""Lets a kernel file import the files beside it, and those of its package."""

from __future__ import annotations

import contextlib
import itertools
import sys
import types
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def neighbours_of(module: types.ModuleType) -> Iterator[None]:
    """What the block imports from there is forgotten at its end: the next file may have a `common.py` of its own."""
    file = Path(str(module.__file__))
    packages = list(itertools.takewhile(lambda folder: (folder / "__init__.py").is_file(), file.parents))
    folders = [file.parent, *(outermost.parent for outermost in packages[-1:])]
    module.__package__ = ".".join(folder.name for folder in reversed(packages))
    saved, known = sys.path, set(sys.modules)
    sys.path = [*map(str, folders), *sys.path]
    try:
        yield
    finally:
        imported = set(sys.modules) - known
        local = {name for name in imported if "." not in name and _is_in(sys.modules[name], folders)}
        for name in imported:
            if name.partition(".")[0] in local:
                del sys.modules[name]
        sys.path = saved


def _is_in(module: types.ModuleType, folders: list[Path]) -> bool:
    spec = getattr(module, "__spec__", None)
    places = spec and (spec.submodule_search_locations or [spec.origin])
    return any(place and Path(place).parent in folders for place in places or ())
