"""`T.print`, `T.device_assert` and the lowering of `T.gemm`, while TileLang traces them."""

from __future__ import annotations

import importlib
from typing import Any

from tilelang_pto.plugin import state

_FILES = {importlib.import_module(f"tilelang.{name}").__file__ for name in ("ascend.debug", "cuda.language.print")}
_PRODUCTS = {
    importlib.import_module(f"tilelang.ascend.op.gemm.gemm_mad{kind}").__file__ for kind in ("", "_blockscaled")
}


class OrSimulated(int):
    """Stands in for TileLang's finding that there is an NPU, without which it drops every assertion."""

    def __bool__(self) -> bool:
        return self != 0 or state.enabled()


def on_callers_line(stock: Any, builder: Any, path: str, line: int, name: str) -> None:
    """The statements of these macros get the line that calls them.

    What a `T.gemm` is lowered to gets none here, so that TileLang gives it that of the `T.gemm`.
    """
    if path in _PRODUCTS and state.enabled():
        return
    if path in _FILES and state.enabled():
        path, line, _ = builder.macro_fileline_stack[-1]
    stock(builder, path, line, name)
