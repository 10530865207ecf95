"""Vectorized PTODSL and a strict simulator for TileLang kernels on the Ascend 950 vector core.

Importing this package turns the plugin on. `docs/api.md` describes the names below.
"""

# The plugin goes first: it checks TileLang's version before anything else relies on it.
from .plugin import disabled, emit, simulate  # isort: skip
from . import sim, tile, transform
from .config import options
from .diagnostics import VectorizeError
from .interpreter import reference

__version__ = "0.1.0"
__all__ = ["VectorizeError", "disabled", "emit", "options", "reference", "sim", "simulate", "tile", "transform"]
