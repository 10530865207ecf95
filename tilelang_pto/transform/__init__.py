"""The compiler's passes. `VectorizeParallel()` and `InsertMemBar()` are ordinary TVM passes."""

from collections.abc import Callable
from typing import Any

import tilelang  # noqa: F401  (it puts its own TVM on the path)

from tilelang_pto.transform.barriers import InsertMemBar

VectorizeParallel: Callable[[], Any]
"""Set by `plugin`, which joins these passes to the code generator."""

__all__ = ["InsertMemBar", "VectorizeParallel"]
