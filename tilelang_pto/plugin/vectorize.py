"""The vectorizer as a TVM pass. It is put together here because `transform` and `codegen` do not know each other."""

from __future__ import annotations

from typing import Any

from tilelang import tvm

from tilelang_pto.codegen import pipeline
from tilelang_pto.transform.kernel import vectorize_kernels


def VectorizeParallel() -> Any:
    """A TVM pass that turns the scalar code of each `T.SimdVF` region into `tl.vmi.*` calls.

    Run it before TileLang's own passes. It reads `tilelang_pto.options` when it runs, and places no barriers.
    """
    return tvm.tirx.transform.prim_func_pass(
        lambda func, mod, context: vectorize_kernels(func, pipeline), opt_level=0, name="pto.VectorizeParallel"
    )
