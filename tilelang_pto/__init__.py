"""Vectorized PTODSL and a strict simulator for TileLang kernels on the Ascend 950 vector core."""

import importlib
import sys
from typing import Any

from .config import options
from .diagnostics import VectorizeError

__version__ = "0.1.0"
__all__ = ["VectorizeError", "options"]

_HOMES = {"emit": "plugin", "simulate": "plugin", "disabled": "plugin", "reference": "interpreter"}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in ("sim", "tile", "transform"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


if "tilelang" in sys.modules:
    importlib.import_module(f"{__name__}.plugin")
