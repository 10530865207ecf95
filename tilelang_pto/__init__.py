"""Vectorized PTODSL and a strict simulator for TileLang kernels on the Ascend 950 vector core.

Importing this package turns the plugin on, before or after TileLang's import. `docs/api.md` describes the names
below. Each is loaded at its first use.
"""

from typing import TYPE_CHECKING

from tilelang_pto import activation

__version__ = "0.1.0"
__all__ = [
    "InterpreterError", "VectorizeError", "check", "diff", "disabled", "emit", "explain", "options", "reference", "sim",
    "simulate", "tile", "transform",
]  # fmt: skip

if TYPE_CHECKING:
    from tilelang_pto import sim, tile, transform
    from tilelang_pto.config import options
    from tilelang_pto.diagnostics import VectorizeError
    from tilelang_pto.interpreter import InterpreterError, reference
    from tilelang_pto.plugin import disabled, emit, simulate
    from tilelang_pto.tools.check import check
    from tilelang_pto.tools.diff import diff
    from tilelang_pto.tools.explain import explain
else:
    #: The module of each public name that is not a module itself.
    _HOMES = {
        "VectorizeError": "diagnostics", "options": "config",
        "InterpreterError": "interpreter", "reference": "interpreter",
        "disabled": "plugin", "emit": "plugin", "simulate": "plugin",
        "check": "tools.check", "diff": "tools.diff", "explain": "tools.explain",
    }  # fmt: skip

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = activation.load(_HOMES.get(name, name))
        return globals().setdefault(name, getattr(module, name) if name in _HOMES else module)

    def __dir__():
        return sorted({*globals(), *__all__})


activation.activate_with_tilelang()
