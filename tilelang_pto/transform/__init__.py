"""The compiler's passes. `VectorizeParallel()` and `InsertMemBar()` are ordinary TVM passes."""

import tilelang  # noqa: F401  (it puts its own TVM on the path)

from tilelang_pto.transform.barriers import InsertMemBar
from tilelang_pto.transform.kernel.regions import VectorizeParallel

__all__ = ["InsertMemBar", "VectorizeParallel"]
