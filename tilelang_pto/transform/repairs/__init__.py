"""Rewrites the code around regions where TileLang would compile it to something else. Other code is left as it is."""

from __future__ import annotations

from typing import Any

from tvm import tirx

from tilelang_pto.transform.frontend import tir
from tilelang_pto.transform.repairs.empty_loops import guarded_loops
from tilelang_pto.transform.repairs.jumps import structured_jumps
from tilelang_pto.transform.repairs.operands import named_operands


def _kernel(root: Any) -> Any:
    if root.name_hint != tir.KERNEL:
        return None
    body, flags = structured_jumps(named_operands(root.body))
    return tir.rebuilt_block(root, body, [*root.alloc_buffers, *flags], root.annotations)


def RepairKernel() -> Any:
    """A TVM pass, to run after the vectorizer and before TileLang's own."""

    def apply(func: Any, mod: Any, context: Any) -> Any:
        body = tirx.stmt_functor.ir_transform(func.body, _kernel, None, ["tirx.SBlock"])
        return func.with_body(guarded_loops(body), func.span)

    return tirx.transform.prim_func_pass(apply, opt_level=0, name="pto.RepairKernel")
