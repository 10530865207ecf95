"""Turns the plugin on as soon as TileLang is imported, without importing it: that takes seconds."""

from __future__ import annotations

import contextlib
import importlib
import importlib.metadata
import sys
import threading
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

SUPPORTED = "0.1.16"
_PLUGIN = "tilelang_pto.plugin"
#: What loads on demand, in the one order in which every thread loads it. The first parts need no TileLang.
_PARTS = (
    "diagnostics", "config", "sim",
    "plugin", "transform", "interpreter", "tile", "tools.check", "tools.diff", "tools.explain",
)  # fmt: skip


def require_supported_tilelang() -> None:
    """Import TileLang, and refuse a release whose private names we have not checked."""
    version = importlib.import_module("tilelang").__version__
    if version.partition("+")[0] != SUPPORTED:
        raise ImportError(
            f"tilelang_pto needs TileLang {SUPPORTED}, but {version} is installed. "
            f"Install the supported release with: pip install tilelang=={SUPPORTED}"
        )


def load(part: str) -> ModuleType:
    """Import one of `_PARTS`, after those before it.

    Two threads that enter a package by different modules wait for each other, and Python then gives one of them a
    module that has only half run. In one order they queue for the same module instead. A lock of our own would not
    do: Python cannot see it, so a thread that waits for it during an import could wait for ever.
    """
    for name in _PARTS[: _PARTS.index(part) + 1]:
        if name == "plugin":
            require_supported_tilelang()
        module = importlib.import_module(f"tilelang_pto.{name}")
    return module


def activate_with_tilelang() -> None:
    if not sys.modules.get("tilelang"):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            if importlib.metadata.version("tilelang").partition("+")[0] != SUPPORTED:
                require_supported_tilelang()  # A checkout on the path may shadow the installed release.
    if sys.modules.get("tilelang"):
        importlib.import_module(_PLUGIN)
    else:
        sys.meta_path.insert(0, _Finder())


class _Imports(threading.local):
    """How many watched modules this thread is running, and whether it has run TileLang's."""

    depth = 0
    ran_tilelang = False


_imports = _Imports()


class _Finder:
    """Until the plugin is on, hands TileLang and our own modules to `_Loader`."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if _PLUGIN in sys.modules or not (name == "tilelang" or name.startswith("tilelang_pto.")):
            return None
        later = (finder for finder in sys.meta_path[sys.meta_path.index(self) + 1 :] if hasattr(finder, "find_spec"))
        spec: Any = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec and spec.loader:
            spec.loader = _Loader(spec.loader)
        return spec


class _Loader:
    """Runs a module and then turns the plugin on, if this thread has just imported TileLang.

    When a module of ours is what imports TileLang, the plugin waits for that module, because it may need it.
    """

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        if module.__name__ == "tilelang":
            load("sim")  # A thread that starts with TileLang keeps to the order too.
        _imports.depth += 1
        try:
            self._loader.exec_module(module)
            _imports.ran_tilelang |= module.__name__ == "tilelang"
        finally:  # Also if our module failed, since TileLang is not imported twice.
            _imports.depth -= 1
            if _imports.ran_tilelang and not _imports.depth:
                _imports.ran_tilelang = False
                importlib.import_module(_PLUGIN)
