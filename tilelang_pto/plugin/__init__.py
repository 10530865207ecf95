"""The join with TileLang. Importing this package turns the plugin on.

Every private name of TileLang that the project touches is in here, and `hooks` lists each one that it replaces.
"""

# ruff: noqa: E402
from tilelang_pto.activation import require_supported_tilelang

require_supported_tilelang()  # First, so that a wrong TileLang fails with this message and no other.

from tilelang_pto.plugin.hooks import install
from tilelang_pto.plugin.state import disabled
from tilelang_pto.plugin.uncached import build, emit, simulate
from tilelang_pto.runtime.compiled import Build

__all__ = ["Build", "build", "disabled", "emit", "simulate"]

install()
