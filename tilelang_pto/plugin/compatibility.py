"""Refuses, on import, a TileLang whose private names we have not checked."""

import tilelang

SUPPORTED = "0.1.16"

if tilelang.__version__.partition("+")[0] != SUPPORTED:
    raise ImportError(
        f"tilelang_pto needs TileLang {SUPPORTED}, but {tilelang.__version__} is installed. "
        f"Install the supported release with: pip install tilelang=={SUPPORTED}"
    )
