"""`T.print` and `T.device_assert` while a kernel is traced."""

from __future__ import annotations

import importlib
from typing import Any

from tilelang_pto.plugin import state

_FILES = {importlib.import_module(f"tilelang.{name}").__file__ for name in ("ascend.debug", "cuda.language.print")}


class OrSimulated(int):
    """Stands in for TileLang's finding that there is an NPU, without which it drops every assertion."""

    def __bool__(self) -> bool:
        return self != 0 or state.enabled()


def on_callers_line(stock: Any, builder: Any, path: str, line: int, name: str) -> None:
    """The statements of these macros get the line that calls them."""
    if path in _FILES and state.enabled():
        path, line, _ = builder.macro_fileline_stack[-1]
    stock(builder, path, line, name)
